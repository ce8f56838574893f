//! Errors that name the field, show the value, and give the `schema:` that would read it.

use super::decode::Scan;
use super::layout::Walk;
use crate::compute::json::{Fault, Problem, Shape};
use crate::data::{Field, quote_name};
use crate::formats::text::RowError;

const EXCERPT_CHARS: usize = 80;

pub fn bad_row(walk: &Walk, fault: &Fault, scan: &Scan) -> RowError {
    let (Problem::Misfit(_) | Problem::NewKey, Some(name)) = (fault.problem, fault.path.first()) else {
        return walk.malformed(fault);
    };
    // This also checks the rest of the row, since no schema would help one that is malformed.
    let mut widened = Shape::clone(&scan.shape);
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
    let is_unforeseen = !scan.declared.contains(name) || fault.problem == Problem::NewKey;
    RowError { position: fault.at, message: message(walk, fault, scan), help, is_unforeseen }
}

pub fn message(walk: &Walk, fault: &Fault, scan: &Scan) -> String {
    let current = scan.fields.iter().find(|field| fault.path.first() == Some(&field.name));
    let path = fault.path.iter().map(|key| quote_name(key)).collect::<Vec<_>>().join(".");
    let value = excerpt(walk.text.value(fault.at, 0).unwrap_or_default(), 0);
    match (fault.problem, current) {
        (Problem::Malformed(_), _) => walk.malformed(fault).message,
        (Problem::Misfit(reason), Some(current)) => {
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
