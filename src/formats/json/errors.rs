//! Words the errors of bad rows. A malformed row shows its text. A value that does not fit shows its field, and the
//! `schema:` that would read it, which comes from adding the row to the observed types.

use memchr::{memchr2, memrchr2};

use super::decode::JsonScan;
use super::framing::{Framing, RowScanner};
use crate::compute::json::{JsonError, JsonErrorKind, ObservedType};
use crate::data::{Field, quote_name};
use crate::formats::text::RowError;

const EXCERPT_CHARS: usize = 80;

pub fn bad_row(scanner: &RowScanner, error: &JsonError, scan: &JsonScan) -> RowError {
    let (JsonErrorKind::Misfit(_) | JsonErrorKind::NewKey, Some(name)) = (error.problem, error.path.first()) else {
        return malformed(scanner, error);
    };
    // This also checks the rest of the row, since no schema would help one that is malformed.
    let mut widened = ObservedType::clone(&scan.observed);
    if let Err(error) = widened.observe(&scanner.text, scanner.row_start) {
        return malformed(scanner, &error);
    }
    let wanted = Field::new(name, widened.member(name).ty().nulls_as_strings());
    let kept = scan.declared.iter().filter(|field| field.name != *name);
    let schema: Vec<String> = kept.chain([&wanted]).map(Field::to_string).collect();
    let mut help = format!("read it with `schema: {{{}}}`", schema.join(", "));
    if error.problem == JsonErrorKind::NewKey {
        help += r#", or leave new keys out with `unknown: "ignore"`"#;
    }
    RowError {
        position: error.at,
        message: message(scanner, error, scan),
        help: if scan.fields.contains(&wanted) { None } else { Some(help) },
        is_sample_mismatch: !scan.declared_names.contains(name) || error.problem == JsonErrorKind::NewKey,
    }
}

pub fn message(scanner: &RowScanner, error: &JsonError, scan: &JsonScan) -> String {
    if let JsonErrorKind::Malformed(_) = error.problem {
        return malformed(scanner, error).message;
    }
    let current = scan.fields.iter().find(|field| error.path.first() == Some(&field.name));
    let path = error.path.iter().map(|key| quote_name(key)).collect::<Vec<_>>().join(".");
    let value = excerpt(scanner.text.value(error.at, 0).unwrap_or_default(), 0);
    match (error.problem, current) {
        (JsonErrorKind::Misfit(reason), Some(current)) => {
            format!("field {path} cannot hold {value}: {reason} (it is read as {current})")
        }
        _ => format!("field {path} is not in the rows that were sampled, but here it has the value {value}"),
    }
}

/// The error for text that is not UTF-8, is not JSON, or does not fit the file's framing.
pub fn malformed(scanner: &RowScanner, error: &JsonError) -> RowError {
    let valid = scanner.text.bytes();
    if error.at >= valid.len() && valid.len() < scanner.chunk.bytes.len() {
        return scanner.chunk.bad_encoding(valid.len());
    }
    let (at, reason) = (error.at.min(valid.len()), error.problem.reason());
    // How much of an array's line is in the chunk depends on where it was cut, so none of it is shown.
    if scanner.framing == Framing::Array {
        return RowError::new(at, reason.to_owned(), None);
    }
    let line_start = memrchr2(b'\n', b'\r', &valid[..at]).map_or(0, |end| end + 1);
    let line_end = memchr2(b'\n', b'\r', &valid[at..]).map_or(valid.len(), |end| at + end);
    let column = String::from_utf8_lossy(&valid[line_start..at]).chars().count() + 1;
    let shown = excerpt(&String::from_utf8_lossy(&valid[line_start..line_end]), column);
    let help = "each object must be on one line, unless the file is one array";
    let help = if at == line_end { Some(help.to_owned()) } else { None };
    RowError::new(at, format!("{reason}, at column {column}: {shown}"), help)
}

/// The part of a text around a column, on one line and safe to print.
fn excerpt(text: &str, column: usize) -> String {
    let skipped = column.saturating_sub(EXCERPT_CHARS * 3 / 4);
    let mut rest = text.chars().skip(skipped).map(|c| if c.is_control() { ' ' } else { c });
    let shown: String = rest.by_ref().take(EXCERPT_CHARS).collect();
    format!("{}{shown}{}", if skipped > 0 { "…" } else { "" }, if rest.next().is_some() { "…" } else { "" })
}
