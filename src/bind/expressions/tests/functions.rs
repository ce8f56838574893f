//! What every [`FunctionDef`] promises, tried on arguments of every type.

use std::collections::BTreeSet;

use super::*;
use crate::bind::expressions::functions::BuiltinFunction;
use crate::compute::aggregates::AggregateDef;
use crate::compute::functions::FunctionDef;
use crate::plan::{ExprOp, describe};

/// The calls that the signature accepts, of those whose arguments are fields or literals.
fn accepted_calls(function: &FunctionDef, rows: &mut SampleRows, random: &mut fastrand::Rng) -> Vec<(String, Expr)> {
    // Later arguments are mostly counts, patterns or units, and some must be constants.
    let mut later = vec!["i", "f", "s", "span", "ints", "2", "5", "-1", "1h", "7d", "'(?<k>a+)'", "'week'", "'%F'"];
    if function.properties.takes_type {
        later = vec!["int", "[string]", "{n: int}"];
    }
    match function.name {
        "ip_in" => later.push("'10.0.0.0/8'"),
        "json_get" => later.push("'$'"),
        _ => {}
    }
    let mut lists: Vec<String> = SAMPLES.iter().map(|(field, _)| field.to_string()).collect();
    let mut calls = vec![format!("{}()", function.name)];
    if function.name == "make_timestamp" {
        calls.extend(["i, 2, 5, 2, i, f", "2024, i, 5, i, 5, 0"].map(|list| format!("make_timestamp({list})")));
    }
    for count in 1..=3.min(*function.arity.end()) {
        if count > 1 {
            lists = lists.iter().flat_map(|list| later.iter().map(move |last| format!("{list}, {last}"))).collect();
        }
        for list in &lists {
            calls.push(format!("{}({list})", function.name));
            if function.properties.takes_zone {
                calls.push(format!("{}({list}, zone: 'Asia/Tokyo')", function.name));
                calls.push(format!("{}({list}, zone: s)", function.name));
            }
        }
    }
    let mut accepted: Vec<_> =
        calls.into_iter().filter_map(|text| Some((text.clone(), rows.bind(&text).ok()?))).collect();
    random.shuffle(&mut accepted);
    accepted.truncate(90);
    accepted
}

#[test]
fn every_function_keeps_the_promises_of_its_definition() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut rows = SampleRows::new(60, &mut random);
    for function in FunctionDef::all() {
        let calls = accepted_calls(function, &mut rows, &mut random);
        let mut has_given_a_value = false;
        for (text, call) in calls {
            let ExprOp::Call(callee) = &call.op else { panic!("{text} is no call") };
            let can_fail = call.with_arguments(|arguments| callee.can_fail(arguments, &call.ty));
            let (evaluator, arguments) =
                (Evaluator::new(&call), call.args.iter().map(Evaluator::new).collect::<Vec<_>>());
            let (mut good, mut expected) = (Vec::new(), Vec::new());
            for row in 0..rows.len {
                let Ok(arguments) =
                    arguments.iter().map(|argument| rows.value(argument, row)).collect::<Result<Vec<_>, _>>()
                else {
                    continue;
                };
                let outcome = rows.value(&evaluator, row);
                assert!(outcome.is_ok() || can_fail, "{text} is said not to fail, but does for {arguments:?}");
                if let Ok(value) = outcome {
                    let must_be_null = function.properties.is_strict && arguments.iter().any(Value::is_null);
                    assert!(value.is_null() || !must_be_null, "{text} is said to be strict");
                    has_given_a_value |= !value.is_null();
                    good.push(row);
                    expected.push(value);
                }
            }
            // The result has the signature's type, and a row's value does not depend on the rows beside it.
            assert_same(&values_of(&rows.array(&evaluator, &good).expect(&text), &call.ty), &expected, &text);

            let shown = describe::expression(&call, &rows.fields);
            assert!(rows.bind(&shown).is_ok(), "a plan shows {text} as {shown}");
            assert!(shown.starts_with(&format!("{}(", function.name)), "a plan shows {text} as {shown}");
            assert_eq!(shown.contains("zone:"), text.contains("zone:"), "a plan shows {text} as {shown}");
        }
        assert!(has_given_a_value, "no sample suits `{}`: add one", function.name);
    }
}

#[test]
fn no_two_built_ins_have_one_name() {
    let functions = BuiltinFunction::all().map(|function| function.name());
    let aggregates = AggregateDef::all().map(|aggregate| aggregate.name);
    let mut seen = BTreeSet::new();
    for name in functions.chain(aggregates) {
        assert!(seen.insert(name), "`{name}` is defined twice");
    }
}
