//! `lower` and `upper`. ASCII letters are changed last, in one pass over all rows.

use arrow::array::ArrayRef;
use arrow::buffer::Buffer;

use super::call::{Call, Texts, body};
use super::contiguous::ContiguousText;
use super::definition::{FunctionDef, FunctionProperties, never};
use super::writer::TextWriter;
use crate::compute::views::ViewBuilder;
use crate::data::Type;

pub const FUNCTIONS: &[FunctionDef] = &[
    FunctionDef {
        name: "lower",
        usage: &["lower(s)"],
        help: "The string in lower case, by Unicode's rules.",
        arity: 1..=1,
        signature: |call| call.fixed(&[Type::String], Type::String),
        can_fail: never,
        kernel: |_| body(lower),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "upper",
        usage: &["upper(s)"],
        help: "The string in upper case, by Unicode's rules.",
        arity: 1..=1,
        signature: |call| call.fixed(&[Type::String], Type::String),
        can_fail: never,
        kernel: |_| body(upper),
        properties: FunctionProperties::DEFAULT,
    },
];

fn lower(call: &mut Call) -> ArrayRef {
    change_case(call, str::make_ascii_lowercase, |writer, text| {
        // The only letter whose lower case depends on its neighbours.
        if text.contains('Σ') {
            writer.push(&text.to_lowercase());
        } else {
            change_all_but_ascii(writer, text, char::to_lowercase);
        }
    })
}

fn upper(call: &mut Call) -> ArrayRef {
    change_case(call, str::make_ascii_uppercase, |writer, text| change_all_but_ascii(writer, text, char::to_uppercase))
}

fn change_case(call: &mut Call, of_ascii: fn(&mut str), of_others: impl Fn(&mut TextWriter, &str)) -> ArrayRef {
    let texts = call.texts(0);
    if let Some(changed) = change_contiguous_ascii(texts, call.rows, of_ascii) {
        return changed;
    }
    let mut writer = TextWriter::write_rows(call, texts.array.total_bytes_len(), |writer, row| {
        match texts.get(row) {
            text if text.is_ascii() => writer.push(text),
            text => of_others(writer, text),
        }
        Ok(())
    });
    of_ascii(writer.all_text());
    writer.finish()
}

/// Copies and changes all rows at once, if they are ASCII and lie together.
fn change_contiguous_ascii(texts: Texts, rows: usize, of_ascii: fn(&mut str)) -> Option<ArrayRef> {
    let contiguous = ContiguousText::of(texts.array).filter(|contiguous| contiguous.bytes.is_ascii())?;
    let mut changed = simdutf8::basic::from_utf8(contiguous.bytes).ok()?.to_owned();
    of_ascii(&mut changed);
    let buffer = Buffer::from_vec(changed.into_bytes());
    let changed = simdutf8::basic::from_utf8(&buffer).ok()?;
    let (mut views, mut short) = (ViewBuilder::with_capacity(rows), String::new());
    views.share(buffer.clone());
    for row in 0..rows {
        if let Some(range) = contiguous.range_of(row) {
            views.push(&changed[range]);
        } else {
            let text = texts.get(row);
            if !text.is_ascii() {
                return None;
            }
            text.clone_into(&mut short);
            of_ascii(&mut short);
            views.push(&short);
        }
    }
    Some(views.finish_ref())
}

fn change_all_but_ascii<I: Iterator<Item = char>>(writer: &mut TextWriter, text: &str, change: impl Fn(char) -> I) {
    let mut written = 0;
    for (start, letter) in text.char_indices().filter(|(_, letter)| !letter.is_ascii()) {
        writer.push(&text[written..start]);
        change(letter).for_each(|changed| writer.push(changed.encode_utf8(&mut [0; 4])));
        written = start + letter.len_utf8();
    }
    writer.push(&text[written..]);
}
