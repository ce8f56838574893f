//! The scalar evaluator and the vector one give the same values and the same errors, on random expressions.
//!
//! `TRQ_SEEDS=500 cargo test --lib evaluators` is a longer run.

use super::*;
use crate::compute::functions::FunctionDef;

/// Each `#` stands for an operand.
#[rustfmt::skip]
const OPERATORS: &[&str] = &[
    "# + #", "# - #", "# * #", "# / #", "# // #", "# % #", "-#", "# == #", "# != #", "# < #", "# <= #", "# > #",
    "# >= #", "# and #", "# or #", "not #", "# is null", "# in #", "# ?? #", "if # then # else #", "try(#)",
    "[#, #]", "{n: #, s: #}", "#.n", "#[#]", "least(#, #)", "greatest(#, #)", "txid() + #", "now() - #",
    "[# for x in #]", "[x for x in # if #]", "[x + # for x in #]", "[# // x for x in # if x != #]", "[# for i in #]",
    "[[x == y or # for y in #] for x in #]", "[7 // i for i in ints if #]", "hour(#, zone: #)",
];

/// Parts that fail for some rows, so that the guards have something to forgive.
const FALLIBLE: &[&str] = &["(7 // i)", "(i + 1 > 0)", "(1 / f < 1)", "bool(s)", "int(s)", "(1 // 0 == 0)"];

const EXPRESSIONS_PER_SEED: usize = 250;

#[test]
fn the_evaluators_agree_on_random_expressions() {
    let seeds = std::env::var("TRQ_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    let (mut values, mut nulls, mut failures) = (0, 0, 0);
    for seed in 0..seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut rows = SampleRows::new(24, &mut random);
        let mut parts: Vec<String> = FALLIBLE.iter().map(|part| part.to_string()).collect();
        for _ in 0..EXPRESSIONS_PER_SEED {
            let Some((text, expr)) = random_expression(&mut rows, &parts, &mut random) else { continue };
            for outcome in compare(&rows, &expr, &format!("{text} with seed {seed}")) {
                match outcome {
                    Ok(Value::Null) => nulls += 1,
                    Ok(_) => values += 1,
                    Err(_) => failures += 1,
                }
            }
            if text.len() < 100 {
                parts.push(format!("({text})"));
            }
        }
    }
    let fewest = values.min(nulls).min(failures);
    assert!(20 * fewest > values + nulls + failures, "{values} values, {nulls} nulls, {failures} failures");
}

/// Picks an operator or a function, and tries leaves and earlier expressions as its operands until the binder agrees.
fn random_expression(rows: &mut SampleRows, parts: &[String], random: &mut fastrand::Rng) -> Option<(String, Expr)> {
    let mut takes_only_leaves = false;
    let template = if random.u8(..3) == 0 {
        let function = random.choice(FunctionDef::all().collect::<Vec<_>>()).unwrap();
        // A computed int could ask `range` for millions of elements.
        takes_only_leaves = function.properties.can_be_huge;
        let fewest = *function.arity.start();
        let count = random.usize(fewest..=fewest.max(3).min(*function.arity.end()));
        format!("{}({})", function.name, vec!["#"; count].join(", "))
    } else {
        random.choice(OPERATORS).unwrap().to_string()
    };
    for _ in 0..40 {
        let mut pieces = template.split('#');
        let mut text = pieces.next().unwrap().to_owned();
        for piece in pieces {
            match random.u8(..8) {
                0 if !takes_only_leaves => text += random.choice(FALLIBLE).unwrap(),
                1..4 if !takes_only_leaves => text += random.choice(parts).unwrap(),
                _ => text += &format!("({})", random_leaf(random)),
            }
            text += piece;
        }
        if let Ok(expr) = rows.bind(&text) {
            return Some((text, expr));
        }
    }
    None
}

/// Gives what the scalar evaluator made of each row.
fn compare(rows: &SampleRows, expr: &Expr, text: &str) -> Vec<Result<Value, Diagnostic>> {
    let evaluator = Evaluator::new(expr);
    let outcomes: Vec<_> = (0..rows.len).map(|row| rows.value(&evaluator, row)).collect();
    let (good, failed): (Vec<usize>, Vec<usize>) = (0..rows.len).partition(|&row| outcomes[row].is_ok());
    assert!(failed.is_empty() || expr.can_fail(), "{text} is said not to fail");

    let expected: Vec<Value> = outcomes.iter().flatten().cloned().collect();
    if !good.is_empty() {
        let array = rows.array(&evaluator, &good).unwrap_or_else(|error| panic!("{text} fails on arrays: {error}"));
        assert_same(&values_of(&array, &expr.ty), &expected, text);
    }
    if !good.is_empty() && expr.ty == Type::Bool {
        let mask = evaluator.mask(&rows.inputs(&evaluator, &good), good.len(), CONTEXT, None).expect(text);
        assert!(mask.iter().eq(expected.iter().map(|value| *value == Value::Bool(true))), "{text} as a filter");
    }

    // A run stops with the error of its first failed row, whatever rows come before and after it.
    for first in 0..failed.len().min(6) {
        let error = rows.array(&evaluator, &[&good[..], &failed[first..]].concat()).expect_err(text);
        assert_eq!(error.details(), outcomes[failed[first]].as_ref().unwrap_err().details(), "{text}");
    }
    outcomes
}
