//! The functions of regular expressions. What they extract points into the searched strings.

use arrow::array::ArrayRef;
use arrow::buffer::{BooleanBuffer, NullBuffer};
use parking_lot::Mutex;

use super::call::{Body, Call, Texts, body, bools};
use super::definition::{CallSite, FunctionDef, FunctionProperties, InvalidConstant, always};
use super::lists;
use super::searcher::{Searcher, SearcherCache, capture_names};
use super::split::lists_of_pieces;
use super::writer::TextWriter;
use crate::compute::signature::UncheckedCall;
use crate::compute::views::ViewBuilder;
use crate::data::{Field, Type};
use crate::support::diagnostic::Diagnostic;

pub const FUNCTIONS: &[FunctionDef] = &[
    FunctionDef {
        name: "matches",
        usage: &["matches(s, re)"],
        help: "Whether the regular expression matches anywhere in the string.",
        arity: 2..=2,
        signature: |call| call.fixed(&[Type::String, Type::String], Type::Bool),
        can_fail: pattern_can_fail,
        kernel: |_| with_searchers(matches),
        properties: FunctionProperties { check_constants: check_pattern, ..FunctionProperties::DEFAULT },
    },
    FunctionDef {
        name: "extract",
        usage: &["extract(s, re)"],
        help: "The first match's group 1, or all of it if the pattern has no group. Null without a match.",
        arity: 2..=2,
        signature: |call| call.fixed(&[Type::String, Type::String], Type::String),
        can_fail: pattern_can_fail,
        kernel: |_| with_searchers(extract),
        properties: FunctionProperties { check_constants: check_pattern, ..FunctionProperties::DEFAULT },
    },
    FunctionDef {
        name: "extract_all",
        usage: &["extract_all(s, re)"],
        help: "A list of every match's group 1, or of the whole matches if the pattern has no group.",
        arity: 2..=2,
        signature: |call| call.fixed(&[Type::String, Type::String], Type::list(Type::String)),
        can_fail: pattern_can_fail,
        kernel: |_| with_searchers(extract_all),
        properties: FunctionProperties { check_constants: check_pattern, ..FunctionProperties::DEFAULT },
    },
    FunctionDef {
        name: "captures",
        usage: &["captures(s, re)"],
        help: "A record of strings, one for each named group of a constant pattern. Null without a match.",
        arity: 2..=2,
        signature: captures_signature,
        can_fail: pattern_can_fail,
        kernel: |_| with_searchers(captures),
        properties: FunctionProperties { check_constants: check_named_groups, ..FunctionProperties::DEFAULT },
    },
    FunctionDef {
        name: "replace_all",
        usage: &["replace_all(s, re, new)"],
        help: "The string with every match replaced by `new`, in which `$1` and `$name` stand for groups.",
        arity: 3..=3,
        signature: |call| call.fixed(&[Type::String, Type::String, Type::String], Type::String),
        can_fail: always,
        kernel: |_| with_searchers(replace_all),
        properties: FunctionProperties { check_constants: check_replacement, ..FunctionProperties::HUGE },
    },
];

const UNKNOWN_GROUP: &str = "the replacement names a group that the regular expression lacks (write $$ for a $)";

fn captures_signature(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    let pattern = call.constant(1, &Type::String, "the regex of `captures`")?;
    let names = capture_names(pattern.as_str().unwrap_or_default());
    if !call.has_secret(1) {
        call.replace_with_literal(1, pattern, Type::String);
    }
    let fields = names.into_iter().map(|name| Field::new(name, Type::String));
    call.fixed(&[Type::String, Type::String], Type::record(fields))
}

/// Only a bad pattern fails. The optimizer may have folded one into a constant since the binder checked the call.
fn pattern_can_fail(site: &CallSite) -> bool {
    site.constant(1).is_none() || check_pattern(site).is_err()
}

/// The compiled pattern, if it is a constant.
fn constant_pattern(site: &CallSite) -> Result<Option<Searcher>, InvalidConstant> {
    let Some(pattern) = site.constant_text(1) else { return Ok(None) };
    Searcher::new(pattern).map(Some).map_err(|message| InvalidConstant::at(1, message))
}

fn check_pattern(site: &CallSite) -> Result<(), InvalidConstant> {
    constant_pattern(site)?;
    Ok(())
}

fn check_named_groups(site: &CallSite) -> Result<(), InvalidConstant> {
    if let Some(searcher) = constant_pattern(site)?
        && searcher.named_groups().next().is_none()
    {
        return Err(InvalidConstant::at(1, "the regular expression has no named group, such as (?P<name>\\w+)"));
    }
    Ok(())
}

fn check_replacement(site: &CallSite) -> Result<(), InvalidConstant> {
    let (Some(searcher), Some(replacement)) = (constant_pattern(site)?, site.constant_text(2)) else { return Ok(()) };
    parse_replacement(replacement, &searcher, &mut Vec::new()).map_err(|reason| InvalidConstant::at(2, reason))
}

/// Lends each call a cache of searchers. They outlive the call, since a regex builds its automaton as it goes.
fn with_searchers(compute: fn(&mut Call, &mut SearcherCache) -> ArrayRef) -> Body {
    let idle = Mutex::new(Vec::<SearcherCache>::new());
    body(move |call| {
        let mut searchers = idle.lock().pop().unwrap_or_default();
        searchers.prepare(call.texts(1));
        let values = compute(call, &mut searchers);
        idle.lock().push(searchers);
        values
    })
}

/// The searcher for a row, unless the row is null or fails.
#[inline]
fn searcher_for<'s>(
    call: &mut Call,
    searchers: &'s mut SearcherCache,
    patterns: Texts,
    row: usize,
) -> Option<&'s mut Searcher> {
    if call.is_null(row) {
        return None;
    }
    match searchers.get(patterns, row) {
        Ok(searcher) => Some(searcher),
        Err(reason) => {
            call.fail(row, reason);
            None
        }
    }
}

fn matches(call: &mut Call, searchers: &mut SearcherCache) -> ArrayRef {
    let (texts, patterns) = (call.texts(0), call.texts(1));
    bools(BooleanBuffer::collect_bool(call.rows, |row| {
        searcher_for(call, searchers, patterns, row).is_some_and(|searcher| searcher.is_match(texts.get(row)))
    }))
}

/// Group 1 of the latest match, or all of it if the regex has no group.
#[inline]
fn extracted<'a>(searcher: &Searcher, text: &'a str) -> Option<&'a str> {
    let group = if searcher.group_count() > 1 { 1 } else { 0 };
    searcher.group(group).map(|range| &text[range])
}

fn extract(call: &mut Call, searchers: &mut SearcherCache) -> ArrayRef {
    let (texts, patterns) = (call.texts(0), call.texts(1));
    let mut views = ViewBuilder::sharing(texts.array, call.rows);
    for row in 0..call.rows {
        let text = views.enter(texts.array, texts.index(row));
        if let Some(searcher) = searcher_for(call, searchers, patterns, row)
            && searcher.find(text)
        {
            views.push_option(extracted(searcher, text));
        } else {
            views.push_null();
        }
    }
    views.finish_ref()
}

fn extract_all(call: &mut Call, searchers: &mut SearcherCache) -> ArrayRef {
    let patterns = call.texts(1);
    lists_of_pieces(call, call.rows, |pieces, text, row| {
        searchers.get(patterns, row)?.find_all(text, |searcher| pieces.push_option(extracted(searcher, text)));
        Ok(())
    })
}

fn captures(call: &mut Call, searchers: &mut SearcherCache) -> ArrayRef {
    let texts = call.texts(0);
    let searcher = searchers.get(call.texts(1), 0).expect("the regex is a constant and has been checked");
    let field = |(group, _)| (group, ViewBuilder::sharing(texts.array, call.rows));
    let mut fields: Vec<(usize, ViewBuilder)> = searcher.named_groups().map(field).collect();
    let matched = BooleanBuffer::collect_bool(call.rows, |row| {
        let is_match = !call.is_null(row) && searcher.find(texts.get(row));
        for (group, views) in &mut fields {
            let text = views.enter(texts.array, texts.index(row));
            let range = if is_match { searcher.group(*group) } else { None };
            views.push_option(range.map(|range| &text[range]));
        }
        is_match
    });
    let columns = fields.into_iter().map(|(_, views)| views.finish_ref()).collect();
    lists::record(call, columns, Some(NullBuffer::new(matched)).filter(|nulls| nulls.null_count() > 0))
}

fn replace_all(call: &mut Call, searchers: &mut SearcherCache) -> ArrayRef {
    let (texts, patterns, replacements) = (call.texts(0), call.texts(1), call.texts(2));
    let is_constant = patterns.constant().is_some() && replacements.constant().is_some();
    let (mut parts, mut is_parsed) = (Vec::new(), false);
    let write = |writer: &mut TextWriter, row| {
        let (text, searcher) = (texts.get(row), searchers.get(patterns, row)?);
        if !is_parsed {
            parse_replacement(replacements.get(row), searcher, &mut parts)?;
            is_parsed = is_constant;
        }
        let mut written = 0;
        searcher.find_all(text, |searcher| {
            let whole = searcher.group(0).expect("there is a match");
            writer.push(&text[written..whole.start]);
            for part in &parts {
                writer.push(match *part {
                    ReplacementPart::Text(literal) => literal,
                    ReplacementPart::Group(group) => searcher.group(group).map_or("", |range| &text[range]),
                });
            }
            written = whole.end;
        });
        writer.push(&text[written..]);
        Ok(())
    };
    TextWriter::write_rows(call, texts.array.total_bytes_len(), write).finish()
}

enum ReplacementPart<'a> {
    Text(&'a str),
    Group(usize),
}

/// `$1`, `${1}`, `$name` and `${name}` stand for groups, and `$$` for a `$`. Any other `$` stands for itself.
fn parse_replacement<'a>(
    text: &'a str,
    searcher: &Searcher,
    parts: &mut Vec<ReplacementPart<'a>>,
) -> Result<(), &'static str> {
    parts.clear();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        parts.push(ReplacementPart::Text(before));
        let (name, after_name) = split_group_name(after);
        if name.is_empty() {
            parts.push(ReplacementPart::Text("$"));
            rest = after.strip_prefix('$').unwrap_or(after);
        } else {
            let by_number = name.parse().ok().filter(|&group| group < searcher.group_count());
            let by_name = || searcher.named_groups().find(|&(_, known)| known == name).map(|(group, _)| group);
            parts.push(ReplacementPart::Group(by_number.or_else(by_name).ok_or(UNKNOWN_GROUP)?));
            rest = after_name;
        }
    }
    parts.push(ReplacementPart::Text(rest));
    Ok(())
}

/// A number ends with its digits, so `$1st` is group 1 and then `st`.
fn split_group_name(text: &str) -> (&str, &str) {
    if let Some(braced) = text.strip_prefix('{').and_then(|rest| rest.split_once('}')) {
        return braced;
    }
    let is_number = text.starts_with(|letter: char| letter.is_ascii_digit());
    let is_in_name =
        |letter: char| letter.is_ascii_digit() || (!is_number && (letter.is_alphabetic() || letter == '_'));
    text.split_at(text.find(|letter| !is_in_name(letter)).unwrap_or(text.len()))
}
