//! The manual lists every way to call a built-in function or aggregate, and no other.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use crate::bind::expressions::special_forms::SPECIAL_FORMS;
use crate::compute::aggregates::AggregateDef;
use crate::compute::functions::FunctionDef;

/// The calls in the first column of each table that has this heading.
fn documented<'a>(page: &'a str, heading: &str) -> BTreeSet<&'a str> {
    let tables = page.split("\n\n").filter(|paragraph| paragraph.starts_with(&format!("| {heading} |")));
    let cells = tables.flat_map(str::lines).filter_map(|row| row.split('|').nth(1));
    cells.flat_map(|cell| cell.split('`')).filter(|code| code.contains('(')).collect()
}

/// The usage must show the name and the numbers of arguments, and the help must fit a line.
fn check_help(name: &str, usage: &[&str], help: &str, arity: &RangeInclusive<usize>) {
    let count = |call: &&str| {
        let arguments = call.strip_prefix(&format!("{name}(")).expect(call);
        match arguments {
            ")" => 0,
            _ if arguments.contains('…') => usize::MAX,
            _ => arguments.split(',').count(),
        }
    };
    let counts: Vec<usize> = usage.iter().map(count).collect();
    assert!(counts.iter().all(|count| arity.contains(count)) && counts.contains(arity.end()), "the usage of `{name}`");
    assert!(help.starts_with(char::is_uppercase) && help.ends_with('.') && help.len() <= 100, "the help of `{name}`");
}

#[test]
fn every_function_is_documented() {
    let mut calls = BTreeSet::new();
    for function in FunctionDef::all() {
        check_help(function.name, function.usage, function.help, &function.arity);
        calls.extend(function.usage);
    }
    for form in SPECIAL_FORMS {
        check_help(form.name, form.usage, form.help, &(form.arity..=form.arity));
        calls.extend(form.usage);
    }
    assert_eq!(documented(include_str!("../../../../docs/expressions.md"), "Function"), calls);
}

#[test]
fn every_aggregate_is_documented() {
    let mut calls = BTreeSet::new();
    for aggregate in AggregateDef::all() {
        check_help(aggregate.name, aggregate.usage, aggregate.help, &aggregate.arity);
        calls.extend(aggregate.usage);
    }
    assert_eq!(documented(include_str!("../../../../docs/language.md"), "Aggregate"), calls);
}
