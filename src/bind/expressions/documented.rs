//! The manual has every built-in function and aggregate, and no other.

use std::collections::BTreeSet;

use super::functions::NAMES;
use crate::compute::aggregates::Builtin;

/// The names of the calls in the first column of each table that has this heading.
fn documented<'a>(page: &'a str, heading: &str) -> BTreeSet<&'a str> {
    let tables = page.split("\n\n").filter(|paragraph| paragraph.starts_with(&format!("| {heading} |")));
    let cells = tables.flat_map(str::lines).filter_map(|row| row.split('|').nth(1));
    cells.flat_map(|cell| cell.split('`')).filter_map(|code| Some(code.split_once('(')?.0)).collect()
}

#[test]
fn every_function_is_documented() {
    let documented = documented(include_str!("../../../docs/expressions.md"), "Function");
    assert_eq!(documented, NAMES.iter().copied().collect());
}

#[test]
fn every_aggregate_is_documented() {
    let documented = documented(include_str!("../../../docs/language.md"), "Aggregate");
    assert_eq!(documented, Builtin::ALL.map(Builtin::name).into());
}
