//! Functions of strings. Those that give a part of their argument point into it and copy nothing.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::buffer::BooleanBuffer;
use memchr::memmem::Finder;
use unicode_segmentation::UnicodeSegmentation;

use super::call::{Call, Texts, Values, body, bools};
use super::contiguous::ContiguousText;
use super::definition::{FunctionDef, FunctionProperties, Intrinsic, always, never};
use super::loops::test_each;
use super::writer::{STRING_TOO_LONG, TextWriter};
use super::{list_elements, lists, membership};
use crate::compute::signature::UncheckedCall;
use crate::compute::simd::for_each_position;
use crate::compute::views::{INLINE_BYTES, MAX_STRING_BYTES, ViewBuilder};
use crate::data::Type;
use crate::support::diagnostic::Diagnostic;

pub const FUNCTIONS: &[FunctionDef] = &[
    FunctionDef {
        name: "trim",
        usage: &["trim(s)"],
        help: "The string without the white space at its ends.",
        arity: 1..=1,
        signature: |call| call.fixed(&[Type::String], Type::String),
        can_fail: never,
        kernel: |_| body(trim),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "ltrim",
        usage: &["ltrim(s)"],
        help: "The string without the white space at its start.",
        arity: 1..=1,
        signature: |call| call.fixed(&[Type::String], Type::String),
        can_fail: never,
        kernel: |_| body(|call| parts(call, |text, _| text.trim_start())),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "rtrim",
        usage: &["rtrim(s)"],
        help: "The string without the white space at its end.",
        arity: 1..=1,
        signature: |call| call.fixed(&[Type::String], Type::String),
        can_fail: never,
        kernel: |_| body(|call| parts(call, |text, _| text.trim_end())),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "byte_length",
        usage: &["byte_length(s)"],
        help: "The number of bytes that the string takes in UTF-8.",
        arity: 1..=1,
        signature: |call| call.fixed(&[Type::String], Type::Int),
        can_fail: never,
        kernel: |_| body(byte_length),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "length",
        usage: &["length(x)"],
        help: "The number of code points in a string, or of elements in a list.",
        arity: 1..=1,
        signature: length_signature,
        can_fail: never,
        kernel: |site| if *site.ty(0) == Type::String { body(length) } else { body(lists::length) },
        properties: FunctionProperties::intrinsic(Intrinsic::Length),
    },
    FunctionDef {
        name: "substring",
        usage: &["substring(s, start)", "substring(s, start, length)"],
        help: "A part of the string, in code points from 0. A negative start counts from the end.",
        arity: 2..=3,
        signature: |call| call.fixed(&[Type::String, Type::Int, Type::Int], Type::String),
        can_fail: never,
        kernel: |_| body(substring),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "contains",
        usage: &["contains(s, part)", "contains(list, x)"],
        help: "Whether the string has this part, or the list this element.",
        arity: 2..=2,
        signature: contains_signature,
        can_fail: never,
        kernel: |site| match site.ty(0) {
            Type::String => body(contains),
            _ => membership::is_in(site.arguments, 1, 0),
        },
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "index_of",
        usage: &["index_of(s, part)", "index_of(list, x)"],
        help: "The first position of this part of the string, or this element of the list, or null.",
        arity: 2..=2,
        signature: |call| contains_signature(call).and(Ok(Type::Int)),
        can_fail: never,
        kernel: |site| if *site.ty(0) == Type::String { body(index_of) } else { body(list_elements::index_of) },
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "reverse",
        usage: &["reverse(x)"],
        help: "A string or a list, from its end to its start.",
        arity: 1..=1,
        signature: reverse_signature,
        can_fail: never,
        kernel: |site| if *site.ty(0) == Type::String { body(reverse) } else { body(list_elements::reverse) },
        properties: FunctionProperties { guesses_type_of_null: true, ..FunctionProperties::PICKING },
    },
    FunctionDef {
        name: "starts_with",
        usage: &["starts_with(s, part)"],
        help: "Whether the string starts with this part.",
        arity: 2..=2,
        signature: |call| call.fixed(&[Type::String, Type::String], Type::Bool),
        can_fail: never,
        kernel: |_| body(starts_with),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "ends_with",
        usage: &["ends_with(s, part)"],
        help: "Whether the string ends with this part.",
        arity: 2..=2,
        signature: |call| call.fixed(&[Type::String, Type::String], Type::Bool),
        can_fail: never,
        kernel: |_| body(ends_with),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "replace",
        usage: &["replace(s, old, new)"],
        help: "The string with every `old` replaced by `new`. An empty `old` changes nothing.",
        arity: 3..=3,
        signature: |call| call.fixed(&[Type::String, Type::String, Type::String], Type::String),
        can_fail: always,
        kernel: |_| body(replace),
        properties: FunctionProperties::HUGE,
    },
    FunctionDef {
        name: "join",
        usage: &["join(list, separator)"],
        help: "The strings of the list with the separator between them, leaving out null elements.",
        arity: 2..=2,
        signature: |call| call.fixed(&[Type::list(Type::String), Type::String], Type::String),
        can_fail: always,
        kernel: |_| body(join),
        properties: FunctionProperties::HUGE,
    },
];

fn length_signature(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    match call.ty(0) {
        Type::List(_) => Ok(Type::Int),
        _ => call.fixed(&[Type::String], Type::Int),
    }
}

fn reverse_signature(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    match call.ty(0) {
        list @ Type::List(_) => Ok(list),
        Type::String | Type::Null => call.fixed(&[Type::String], Type::String),
        _ => Err(call.mistyped(0, "string or a list")),
    }
}

fn contains_signature(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    let searches_list = match call.ty(0) {
        Type::List(_) => true,
        Type::Null => call.ty(1) != Type::String,
        _ => false,
    };
    if !searches_list {
        return call.fixed(&[Type::String, Type::String], Type::Bool);
    }
    call.coerce_value_and_list(1, 0)?;
    Ok(Type::Bool)
}

/// Searches for the strings of an argument. One that is a constant is prepared only once.
pub struct Needles<'a> {
    texts: Texts<'a>,
    finder: Finder<'a>,
}

impl<'a> Needles<'a> {
    pub fn new(texts: Texts<'a>) -> Self {
        Needles { texts, finder: Finder::new(texts.get(0)) }
    }

    #[inline]
    pub fn finder(&mut self, row: usize) -> &Finder<'a> {
        if self.texts.index(row) != 0 && self.finder.needle() != self.texts.get(row).as_bytes() {
            self.finder = Finder::new(self.texts.get(row));
        }
        &self.finder
    }
}

/// Calls `visit` with the pieces of `text` between the matches of a needle that is not empty, and says which is last.
#[inline]
pub fn for_each_piece<'a>(text: &'a str, finder: &Finder, mut visit: impl FnMut(&'a str, bool)) {
    if let &[byte] = finder.needle() {
        let mut start = 0;
        for_each_position(text.as_bytes(), byte, |position| {
            visit(&text[start..position], false);
            start = position + 1;
        });
        return visit(&text[start..], true);
    }
    let mut rest = text;
    while let Some(found) = finder.find(rest.as_bytes()) {
        visit(&rest[..found], false);
        rest = &rest[found + finder.needle().len()..];
    }
    visit(rest, true);
}

/// A part of each string of the first argument.
fn parts(call: &Call, part: impl Fn(&str, usize) -> &str) -> ArrayRef {
    let texts = call.texts(0);
    let mut views = ViewBuilder::sharing(texts.array, call.rows);
    for row in 0..call.rows {
        let text = views.enter(texts.array, texts.index(row));
        views.push(part(text, row));
    }
    views.finish_ref()
}

fn trim(call: &mut Call) -> ArrayRef {
    parts(call, |text, _| text.trim())
}

/// A negative start counts from the end, as a list's index does. Whatever lies outside the string is left out.
fn substring(call: &mut Call) -> ArrayRef {
    let starts = call.values::<i64>(1);
    let lengths = if call.arguments.len() == 3 { call.values(2) } else { Values(&[i64::MAX]) };
    parts(call, |text, row| {
        let start = match starts.get(row) {
            start @ 0.. => skip_chars(text, start as usize),
            back => text.char_indices().nth_back(!back as usize).map_or(0, |(start, _)| start),
        };
        let rest = &text[start..];
        &rest[..skip_chars(rest, lengths.get(row).max(0) as usize)]
    })
}

/// How many bytes the first `count` code points take.
#[inline]
pub fn skip_chars(text: &str, count: usize) -> usize {
    match text.as_bytes().get(..count) {
        None => text.len(),
        Some(head) if head.is_ascii() => count,
        Some(_) => text.char_indices().nth(count).map_or(text.len(), |(start, _)| start),
    }
}

#[inline]
pub fn count_chars(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.chars().count() }
}

fn length(call: &mut Call) -> ArrayRef {
    let texts = call.texts(0);
    let views = texts.views().0;
    let mut lengths: Vec<i64> = views.iter().map(|&view| i64::from(view as u32)).collect();
    // A short string is in its view, and has a character for each byte if those are ASCII.
    const HIGH_BITS: u128 = u128::from_le_bytes([0x80; 16]) << 32;
    if texts.array.data_buffers().is_empty() && views.iter().fold(0, |bits, view| bits | view) & HIGH_BITS == 0 {
        return call.numbers(lengths);
    }
    let needs_counting = |view: u128| (view as u32 as usize > INLINE_BYTES) | (view & HIGH_BITS != 0);
    for row in test_each(views, needs_counting).set_indices() {
        lengths[row] = count_chars(texts.get(row)) as i64;
    }
    call.numbers(lengths)
}

fn byte_length(call: &mut Call) -> ArrayRef {
    let views = call.texts(0).views();
    call.numbers((0..call.rows).map(|row| i64::from(views.get(row) as u32)).collect())
}

fn index_of(call: &mut Call) -> ArrayRef {
    let (texts, mut needles) = (call.texts(0), Needles::new(call.texts(1)));
    let position = |row| {
        let text = texts.get(row);
        let found = needles.finder(row).find(text.as_bytes())?;
        Some(count_chars(&text[..found]) as i64)
    };
    Arc::new((0..call.rows).map(position).collect::<Int64Array>())
}

/// Grapheme clusters stay whole, so that an accent stays on its letter.
fn reverse(call: &mut Call) -> ArrayRef {
    let texts = call.texts(0);
    let write = |writer: &mut TextWriter, row| {
        let text = texts.get(row);
        if text.is_ascii() {
            (0..text.len()).rev().for_each(|at| writer.push(&text[at..=at]));
        } else {
            text.graphemes(true).rev().for_each(|cluster| writer.push(cluster));
        }
        Ok(())
    };
    TextWriter::write_rows(call, texts.array.total_bytes_len(), write).finish()
}

fn contains(call: &mut Call) -> ArrayRef {
    let (texts, mut needles) = (call.texts(0), Needles::new(call.texts(1)));
    let has_one_needle = call.texts(1).constant().is_some();
    let contiguous = if has_one_needle { ContiguousText::of(texts.array) } else { None };
    // One search in contiguous text passes over all the rows up to the next match.
    let mut next_match = None;
    bools(BooleanBuffer::collect_bool(call.rows, |row| {
        let finder = needles.finder(row);
        let Some((bytes, range)) = contiguous.as_ref().and_then(|all| Some((all.bytes, all.range_of(row)?))) else {
            return finder.find(texts.get(row).as_bytes()).is_some();
        };
        let found = match next_match {
            Some(found) if found >= range.start => found,
            _ => finder.find(&bytes[range.start..]).map_or(bytes.len(), |found| range.start + found),
        };
        next_match = Some(found);
        found + finder.needle().len() <= range.end
    }))
}

fn starts_with(call: &mut Call) -> ArrayRef {
    let (texts, prefixes) = (call.texts(0), call.texts(1));
    bools(BooleanBuffer::collect_bool(call.rows, |row| {
        // A view holds its length and first four bytes, which settle most rows without a look at the buffers.
        let (text, prefix) = (texts.views().get(row), prefixes.views().get(row));
        let known_bits = (1u64 << (8 * (prefix as u32).min(4))) - 1;
        let may_start = (((text ^ prefix) >> 32) as u64 & known_bits == 0) & (text as u32 >= prefix as u32);
        may_start && (prefix as u32 <= 4 || texts.get(row).starts_with(prefixes.get(row)))
    }))
}

fn ends_with(call: &mut Call) -> ArrayRef {
    let (texts, suffixes) = (call.texts(0), call.texts(1));
    bools(BooleanBuffer::collect_bool(call.rows, |row| texts.get(row).ends_with(suffixes.get(row))))
}

pub fn concat(call: &mut Call) -> ArrayRef {
    let (left, right) = (call.texts(0), call.texts(1));
    let bytes = |texts: Texts| match texts.constant() {
        Some(text) => text.len() * call.rows,
        None => texts.array.total_bytes_len(),
    };
    let bytes = bytes(left) + bytes(right);
    let write = |writer: &mut TextWriter, row| {
        writer.push(left.get(row));
        writer.push(right.get(row));
        Ok(())
    };
    TextWriter::write_rows(call, bytes, write).finish()
}

/// An empty string is found nowhere.
fn replace(call: &mut Call) -> ArrayRef {
    let (texts, mut needles, replacements) = (call.texts(0), Needles::new(call.texts(1)), call.texts(2));
    let write = |writer: &mut TextWriter, row| {
        let (text, finder, new) = (texts.get(row), needles.finder(row), replacements.get(row));
        if finder.needle().is_empty() {
            writer.push(text);
            return Ok(());
        }
        let is_too_long = |matches: usize| matches * new.len() > MAX_STRING_BYTES;
        // The matches are counted only if a match at every byte would be too many.
        if is_too_long(text.len()) && is_too_long(finder.find_iter(text.as_bytes()).count()) {
            return Err(STRING_TOO_LONG);
        }
        for_each_piece(text, finder, |piece, is_last| {
            writer.push(piece);
            if !is_last {
                writer.push(new);
            }
        });
        Ok(())
    };
    TextWriter::write_rows(call, texts.array.total_bytes_len(), write).finish()
}

fn join(call: &mut Call) -> ArrayRef {
    let (lists, separators) = (call.lists(0), call.texts(1));
    let elements = lists.elements.as_string_view_opt();
    let write = |writer: &mut TextWriter, row| {
        // The elements of `[]` and `[null]` have no type.
        let Some(elements) = elements else { return Ok(()) };
        let fewest_separators = lists.get(row).len().saturating_sub(1 + elements.null_count());
        if fewest_separators * separators.get(row).len() > MAX_STRING_BYTES {
            return Err(STRING_TOO_LONG);
        }
        let mut separator = "";
        for element in lists.get(row).filter(|&element| elements.is_valid(element)) {
            writer.push(separator);
            writer.push(elements.value(element));
            separator = separators.get(row);
        }
        Ok(())
    };
    TextWriter::write_rows(call, 0, write).finish()
}
