//! The messages for a file, a row or a cell that cannot be read.

use std::ops::Range;

use super::columns::{FileColumn, TypeOrigin};
use super::dates::TimeCandidates;
use super::decode::CsvFormat;
use super::notation::{DecimalMark, Notation};
use super::numbers::{fits_float, lossless_float, lossless_int};
use crate::compute::functions::{SHORT_YEAR, has_short_year};
use crate::compute::parse::{parse_bool, parse_float};
use crate::data::{Field, Type, quote_name};
use crate::formats::text::{MAX_FIELDS, RowError, without_byte_order_mark};
use crate::plan::endpoint::ReadOptions;

pub const LONG_ROW_HELP: &str = "a quote that opens in this row may never close";
pub const MARK_HELP: &str = "give the source `decimal_comma: true` or `decimal_comma: false`";
const QUOTING_HELP: &str = "a cell that starts with a quote must end with one, and each quote within it is written twice; `escape:` and `quote:` give other rules";

/// What a file is, if its start shows that it is not CSV. A layout option says that text is CSV after all.
pub fn other_format(start: &[u8], options: &ReadOptions) -> Option<&'static str> {
    let text = without_byte_order_mark(start).trim_ascii_start();
    let object = text.strip_prefix(b"[").unwrap_or(text).trim_ascii_start().strip_prefix(b"{");
    let is_json = object.is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\""));
    let has_layout = options.delimiter.is_some() || options.header.is_some() || options.skip.is_some();
    Some(match start {
        [b'P', b'A', b'R', b'1', 0x15 | 0x19, ..] => "this is Parquet, not CSV; read it with `parquet(…)`",
        _ if start.starts_with(b"ARROW1\0") => "this is Arrow, not CSV; read it with `arrow(…)`",
        [b'P', b'K', 3, 4, ..] => {
            "this is a zip archive or a workbook such as .xlsx, not CSV; unpack it, or save it as CSV"
        }
        // Its first bytes, as they are or as they are decoded from Windows-1252.
        _ if start.starts_with(b"\xd0\xcf\x11\xe0") || start.starts_with("ÐÏ\x11à".as_bytes()) => {
            "this is an Office file such as .xls, not CSV; save it as CSV"
        }
        _ if is_json && !has_layout => {
            "this is JSON, not CSV; read it with `jsonl(…)`, or give the source `delimiter:`"
        }
        _ => return None,
    })
}

pub fn open_quote(text: &[u8], position: usize) -> RowError {
    let message = format!("a quote opens and never closes: {}", excerpt(first_line(&text[position..])));
    RowError::new(position, message, Some(QUOTING_HELP.into()))
}

pub fn wrong_width(text: &[u8], position: usize, cells: usize, width: usize) -> RowError {
    let count = match cells {
        1 => "1 cell".into(),
        ..=MAX_FIELDS => format!("{cells} cells"),
        _ => format!("more than {MAX_FIELDS} cells"),
    };
    let row = excerpt(first_line(&text[position..]));
    let help = if cells > width {
        "a cell that holds the delimiter must be in quotes; `skip:` leaves out titles above the header, and `rejects:` can set such rows aside"
    } else {
        "`rejects:` can set such rows aside"
    };
    RowError::new(position, format!("the row has {count}, but the header has {width}: {row}"), Some(help.into()))
}

pub fn text_after_quote(subject: &str, cell: &str) -> String {
    format!("{subject} has text after its closing quote: {}", excerpt(cell.as_bytes()))
}

/// For the cell at `text[span]`, which does not fit its column.
pub fn bad_cell(text: &str, span: Range<usize>, column: &FileColumn, format: &CsvFormat) -> RowError {
    let FileColumn { field: Field { name, ty }, notation, .. } = column;
    let (position, cell, field) = (span.start, &text[span], format!("field {}", quote_name(name)));
    let Some(text) = format.dialect.unquote(cell) else {
        return RowError::new(position, text_after_quote(&field, cell), Some(QUOTING_HELP.into()));
    };
    let value = text.trim_ascii();
    let notation_help = notation_help(value, ty, notation);
    let (expected, so_far) = match column.origin {
        _ if notation_help.is_some() => ("is not surely spelled like those of the first rows".into(), ty),
        TypeOrigin::Declared => (format!("does not fit {ty}, its type in `schema:`"), ty),
        TypeOrigin::Inferred { .. } if *ty != Type::Null => {
            (format!("does not fit {ty}, the type of the first rows"), ty)
        }
        TypeOrigin::Inferred { .. } | TypeOrigin::OnlyNulls => ("follows rows that had only nulls".into(), &Type::Null),
    };
    let may_fit_later = column.origin != TypeOrigin::Declared || notation_help.is_some();
    let wider = so_far
        .common(&value_type(so_far, value.as_bytes(), notation))
        .filter(|wider| wider != ty)
        .unwrap_or(Type::String);
    RowError {
        position,
        message: format!("{field} has the value \"{}\", which {expected}", excerpt(text.as_bytes())),
        help: notation_help.or_else(|| Some(format!("give the source `schema: {{{}}}`", Field::new(name, wider)))),
        is_sample_mismatch: may_fit_later && format.is_partly_sampled,
    }
}

/// The type that a value needs, in a column that has had the type `so_far`.
fn value_type(so_far: &Type, value: &[u8], notation: &Notation) -> Type {
    match (notation.numbers.read(value, lossless_int), notation.dates.read(value)) {
        (Some(int), _) if *so_far == Type::Float && !fits_float(int) => Type::String,
        (Some(_), _) => Type::Int,
        (_, Some(time)) => time.ty(),
        _ if notation.numbers.read(value, lossless_float).is_some() => Type::Float,
        _ if parse_bool(value).is_some() => Type::Bool,
        _ => Type::String,
    }
}

pub fn order_help(example: &str) -> String {
    let between = example.chars().find(|char| matches!(char, '/' | '.' | '-')).unwrap_or('/');
    let format = |first, second| format!("`date_format: \"%{first}{between}%{second}{between}%Y\"`");
    format!("give the source {} or {}", format('d', 'm'), format('m', 'd'))
}

/// For a value that is a number or a time in some notation, but not in the column's.
fn notation_help(value: &str, ty: &Type, notation: &Notation) -> Option<String> {
    let bytes = value.as_bytes();
    if matches!(ty, Type::Date | Type::Timestamp) {
        let format = notation.dates.format.as_deref();
        if format.is_some_and(|format| has_short_year(value, format)) {
            return Some(SHORT_YEAR.into());
        }
        let is_other_time = notation.dates.read(bytes).is_none() && TimeCandidates::of(bytes, None).0 != [None; 2];
        return if is_other_time { Some(order_help(value)) } else { None };
    }
    let is_other_number = DecimalMark::fits_either(bytes) && notation.numbers.read(bytes, parse_float).is_none();
    if ty.is_number() && is_other_number { Some(MARK_HELP.into()) } else { None }
}

fn first_line(text: &[u8]) -> &[u8] {
    text[..memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len())].trim_ascii_end()
}

/// The start of some text, fit to show on a terminal.
fn excerpt(text: &[u8]) -> String {
    const MAX_CHARS: usize = 80;
    let mut shown = String::new();
    for (count, char) in String::from_utf8_lossy(&text[..text.len().min(4 * MAX_CHARS + 1)]).chars().enumerate() {
        match char {
            _ if count == MAX_CHARS => return shown + "…",
            _ if char.is_control() => shown.extend(char.escape_default()),
            _ => shown.push(char),
        }
    }
    shown
}
