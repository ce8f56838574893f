//! Errors that name the field, show the value, and give the `schema:` that would read it.

use super::decode::Scan;
use super::layout::Walk;
use crate::compute::json::{JsonError, JsonErrorKind, ObservedType};
use crate::data::{Field, quote_name};
use crate::formats::text::RowError;

const EXCERPT_CHARS: usize = 80;

pub fn bad_row(walk: &Walk, fault: &JsonError, scan: &Scan) -> RowError {
    let (JsonErrorKind::Misfit(_) | JsonErrorKind::NewKey, Some(name)) = (fault.problem, fault.path.first()) else {
        return walk.malformed(fault);
    };
    // This also checks the rest of the row, since no schema would help one that is malformed.
    let mut widened = ObservedType::clone(&scan.shape);
    if let Err(fault) = widened.observe(&walk.text, walk.row_start) {
        return walk.malformed(&fault);
    }
    let wanted = Field::new(name, widened.member(name).ty());
    let current = scan.fields.iter().find(|field| field.name == *name);
    let help = (current != Some(&wanted)).then(|| {
        let kept = scan.schema.iter().filter(|field| field.name != *name);
        let fields: Vec<String> = kept.chain([&wanted]).map(Field::to_string).collect();
        format!("read it with `schema: {{{}}}`", fields.join(", "))
    });
    let is_sample_mismatch = !scan.declared.contains(name) || fault.problem == JsonErrorKind::NewKey;
    RowError { position: fault.at, message: message(walk, fault, scan), help, is_sample_mismatch }
}

pub fn message(walk: &Walk, fault: &JsonError, scan: &Scan) -> String {
    let current = scan.fields.iter().find(|field| fault.path.first() == Some(&field.name));
    let path = fault.path.iter().map(|key| quote_name(key)).collect::<Vec<_>>().join(".");
    let value = excerpt(walk.text.value(fault.at, 0).unwrap_or_default(), 0);
    match (fault.problem, current) {
        (JsonErrorKind::Malformed(_), _) => walk.malformed(fault).message,
        (JsonErrorKind::Misfit(reason), Some(current)) => {
            format!("field {path} cannot hold {value}: {reason} (it is read as {current})")
        }
        _ => format!("field {path} is not in the rows that were sampled, but here it has the value {value}"),
    }
}

/// The part of a text around a column, on one line and safe to print.
pub fn excerpt(text: &str, column: usize) -> String {
    let skipped = column.saturating_sub(EXCERPT_CHARS * 3 / 4);
    let mut rest = text.chars().skip(skipped).map(|c| if c.is_control() { ' ' } else { c });
    let shown: String = rest.by_ref().take(EXCERPT_CHARS).collect();
    format!("{}{shown}{}", if skipped > 0 { "…" } else { "" }, if rest.next().is_some() { "…" } else { "" })
}
