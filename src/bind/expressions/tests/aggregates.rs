//! What every [`AggregateDef`] promises, tried on arguments of every type.

use super::*;
use crate::compute::aggregates::{Accumulator, AggregateDef, BuiltinAggregate, Groups};
use crate::plan::aggregate::AggregateFunction;

/// The rows fall in all groups but the last, which stays empty.
const GROUPS: usize = 4;

/// Besides the fields, whose totals mostly overflow or are NaN.
const SMALL_NUMBERS: [&str; 3] = ["i % 100", "i % 100 / 4", "1s * (i % 100)"];

struct Trial<'a> {
    rows: &'a SampleRows,
    builtin: BuiltinAggregate,
    arguments: Vec<Expr>,
}

impl Trial<'_> {
    fn types(&self) -> Vec<Type> {
        self.arguments.iter().map(|argument| argument.ty.clone()).collect()
    }

    /// An accumulator that has merged these partial results, and then been given these rows.
    fn accumulate(&self, partials: &[&[ArrayRef]], rows: &[usize]) -> Box<dyn Accumulator> {
        let mut accumulator = self.builtin.accumulator(&self.types());
        let every_group: Vec<u32> = (0..GROUPS as u32).collect();
        for partial in partials {
            accumulator.merge(Groups { ids: &every_group, count: GROUPS }, partial).unwrap();
        }
        if !rows.is_empty() {
            let ids: Vec<u32> = rows.iter().map(|row| (row % (GROUPS - 1)) as u32).collect();
            let arguments: Vec<ArrayRef> = self
                .arguments
                .iter()
                .map(|argument| self.rows.array(&Evaluator::new(argument), rows).unwrap())
                .collect();
            accumulator.update(Groups { ids: &ids, count: GROUPS }, &arguments).unwrap();
        }
        accumulator
    }
}

/// Merging in another order may round floats differently.
fn is_close(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Float(a), Value::Float(b)) if a.is_finite() && b.is_finite() => {
            (a - b).abs() <= 1e-9 * a.abs().max(1.0)
        }
        (Value::Float(a), Value::Float(b)) => !a.is_finite() && !b.is_finite(),
        _ => crate::compute::order::compare_values(a, b).is_eq(),
    }
}

/// Says whether there was a result to check.
fn check(trial: &Trial, result: &Type, text: &str) -> bool {
    let (definition, all) = (trial.builtin.definition, trial.rows.all());
    let Ok(whole) = trial.accumulate(&[], &all).finish(GROUPS) else { return false };
    let expected = values_of(&whole, result);
    assert_eq!(expected.len(), GROUPS, "{text}");
    let assert_gives_the_same = |mut accumulator: Box<dyn Accumulator>, how: &str| {
        let actual = values_of(&accumulator.finish(GROUPS).unwrap(), result);
        assert!(
            actual.iter().zip(&expected).all(|(a, b)| is_close(a, b)),
            "{text} {how}: {actual:?}, not {expected:?}"
        );
    };

    let (early, late) = all.split_at(all.len() / 2);
    let [first, second] = [early, late].map(|rows| trial.accumulate(&[], rows).partial(GROUPS).unwrap());
    let fields = (definition.partial_fields)(&trial.types());
    assert_eq!(first.len(), fields.len(), "{text}");
    for (array, field) in first.iter().zip(&fields) {
        assert_eq!(values_of(array, &field.ty).len(), GROUPS, "{text}");
    }

    assert_gives_the_same(trial.accumulate(&[&first], late), "resumed from its partial result");
    if !definition.depends_on_order {
        assert_gives_the_same(trial.accumulate(&[&second, &first], &[]), "merged in reverse");
    }
    if let Some(recover) = definition.partial_from_result
        && let Ok(result) = trial.accumulate(&[], early).finish(GROUPS)
    {
        assert_gives_the_same(trial.accumulate(&[&recover(result)], late), "resumed from its result");
    }
    true
}

#[test]
fn every_aggregate_keeps_the_promises_of_its_definition() {
    let mut rows = SampleRows::new(60, &mut fastrand::Rng::with_seed(1));
    for definition in AggregateDef::all() {
        let mut checked = 0;
        for argument in SAMPLES.iter().map(|(field, _)| *field).chain(SMALL_NUMBERS) {
            let mut written = vec![argument; *definition.arity.end()];
            if definition.properties.parameter.is_some() {
                *written.last_mut().unwrap() = "0.25";
            }
            let text = format!("{}({})", definition.name, written.join(", "));
            let Ok((call, arguments)) = rows.bind_aggregate(&text) else { continue };
            let AggregateFunction::Builtin(builtin) = call.function else { panic!("{text} is not built in") };
            let trial = Trial { rows: &rows, builtin, arguments };
            checked += usize::from(check(&trial, &rows.fields[call.output].ty, &text));
        }
        assert!(checked > 1, "no sample suits `{}`: add one", definition.name);
    }
}

/// Checkpoints of earlier releases hold these fields.
#[test]
fn the_stored_fields_of_released_aggregates_do_not_change() {
    let money = Type::Decimal { precision: 5, scale: 2 };
    // The last column is whether a state stores only the result.
    let released = [
        ("count count_if", Type::Bool, "n: int", true),
        ("sum", Type::Int, "sum: decimal(38, 0)", true),
        ("sum", Type::Float, "sum: float", true),
        ("sum", money.clone(), "sum: decimal(38, 2), carry: int", true),
        ("avg", Type::Duration, "sum: decimal(38, 0), n: int", false),
        ("avg", money, "sum: decimal(38, 2), carry: int, n: int", false),
        ("min max any all", Type::Bool, "value: bool", true),
        ("mode", Type::Date, "values: [date], counts: [int]", false),
        ("arg_min arg_max", Type::Date, "value: date, by: date", false),
        (
            "corr covariance",
            Type::Float,
            "n: int, mean_x: float, mean_y: float, squares_x: float, squares_y: float, products: float",
            false,
        ),
        ("variance stddev variance_pop stddev_pop", Type::Float, "n: int, mean: float, squares: float", false),
        ("count_distinct first last median quantile", Type::Float, "values: [float]", false),
        ("collect", Type::Date, "values: [date]", true),
        ("approx_distinct", Type::String, "hashes: [int], registers: [int]", false),
        ("approx_quantile", Type::Float, "lows: [float], highs: [float], counts: [int]", false),
    ];
    for (names, argument, fields, stores_only_result) in released {
        for definition in names.split(' ').map(|name| AggregateDef::named(name).unwrap()) {
            let partial = Type::record((definition.partial_fields)(&[argument.clone(), argument.clone()]));
            assert_eq!(partial.to_string(), format!("{{{fields}}}"), "{definition:?}");
            assert_eq!(definition.partial_from_result.is_some(), stores_only_result, "{definition:?}");
        }
    }
}
