//! Tries the laws that a `combiner` promises on sample values, and warns of each that it breaks.
//!
//! The engine combines in any order and grouping, and gives `zero` for a partition with no rows. Samples can show that
//! a law is broken, but not that it holds.
//!
//! `combine(a, b) = a - b` is caught by the samples 1 and 2, since `combine(1, 2)` is -1 but `combine(2, 1)` is 1.

mod samples;

use crate::data::{Type, Value};
use crate::eval::{EvalContext, Evaluator};
use crate::plan::aggregate::{AggregateFunction, Combiner};
use crate::plan::{Op, Plan, describe};
use crate::support::diagnostic::Diagnostic;

const CONTEXT: EvalContext = EvalContext { txid: 1, now: 0, partition: 0, partitions: 1 };
/// Associativity is tried on every triple, so there must be few.
const MAX_ACCUMULATORS: usize = 20;
/// Floats that differ by less than this share differ only by rounding.
const ROUNDING: f64 = 1e-9;

/// At most one warning for each law of each definition.
pub fn warnings(plan: &Plan) -> Vec<Diagnostic> {
    let mut tried: Vec<(&str, Vec<Type>)> = Vec::new();
    let mut warnings: Vec<Diagnostic> = Vec::new();
    for combiner in combiners(plan) {
        let usage = (combiner.name.as_str(), plan.fields.types(&combiner.init.variables));
        if tried.contains(&usage) {
            continue;
        }
        let check = LawCheck::new(combiner, &usage.1);
        for warning in [check.associativity(), check.commutativity(), check.identity()].into_iter().flatten() {
            if !warnings.iter().any(|earlier| earlier.details().message == warning.details().message) {
                warnings.push(warning);
            }
        }
        tried.push(usage);
    }
    warnings
}

/// The combiner of each call, and then those that nothing calls.
fn combiners(plan: &Plan) -> Vec<&Combiner> {
    let calls = plan.upstream_first().into_iter().flat_map(|node| match &plan[node].op {
        Op::Aggregate(aggregate) | Op::Annotate(aggregate) => &aggregate.calls[..],
        Op::Running(running) => &running.aggregates[..],
        Op::Window(window) => &window.aggregate.calls[..],
        _ => &[],
    });
    let mut combiners: Vec<&Combiner> = Vec::new();
    for call in calls {
        if let AggregateFunction::Combiner(combiner) = &call.function {
            combiners.push(combiner);
        }
    }
    for combiner in &plan.combiners_on_ints {
        if combiners.iter().all(|called| called.name != combiner.name) {
            combiners.push(combiner);
        }
    }
    combiners
}

/// A combiner for one list of argument types. A sample on which a clause fails is passed over.
struct LawCheck<'a> {
    combiner: &'a Combiner,
    combine: Evaluator,
    finish: Evaluator,
    accumulators: Vec<Value>,
}

impl<'a> LawCheck<'a> {
    fn new(combiner: &'a Combiner, arguments: &[Type]) -> LawCheck<'a> {
        let [init, combine, finish] = [&combiner.init, &combiner.combine, &combiner.finish].map(Evaluator::of_clause);
        let mut check = LawCheck { combiner, combine, finish, accumulators: Vec::new() };
        for row in samples::arguments(arguments) {
            check.add(init.value(&row, CONTEXT).ok());
        }
        // Some laws break only for an accumulator that stands for several rows.
        for pair in check.accumulators.clone().windows(2) {
            check.add(check.combined(&pair[0], &pair[1]));
        }
        check
    }

    fn add(&mut self, accumulator: Option<Value>) {
        if let Some(accumulator) = accumulator
            && self.accumulators.len() < MAX_ACCUMULATORS
            && !self.accumulators.contains(&accumulator)
        {
            self.accumulators.push(accumulator);
        }
    }

    fn combined(&self, a: &Value, b: &Value) -> Option<Value> {
        self.combine.value(&[a.clone(), b.clone()], CONTEXT).ok()
    }

    fn pairs(&self) -> impl Iterator<Item = (&Value, &Value)> {
        self.accumulators.iter().flat_map(|a| self.accumulators.iter().map(move |b| (a, b)))
    }

    fn associativity(&self) -> Option<Diagnostic> {
        let mut triples = self.pairs().flat_map(|(a, b)| self.accumulators.iter().map(move |c| (a, b, c)));
        let example = triples.find_map(|(a, b, c)| {
            let (left, right) = (self.combined(&self.combined(a, b)?, c)?, self.combined(a, &self.combined(b, c)?)?);
            if !self.differ(&left, &right) {
                return None;
            }
            let [a, b, c, left, right] = [a, b, c, &left, &right].map(|value| self.shown(value));
            Some(format!("combine(combine({a}, {b}), {c}) is {left}, but combine({a}, combine({b}, {c})) is {right}"))
        })?;
        let remedy = "keep totals that can be merged, such as a sum and a count, and work the result out in `finish`";
        Some(self.broken_combine("associative", example).help(remedy))
    }

    fn commutativity(&self) -> Option<Diagnostic> {
        let example = self.pairs().find_map(|(a, b)| {
            let (forward, backward) = (self.combined(a, b)?, self.combined(b, a)?);
            if !self.differ(&forward, &backward) {
                return None;
            }
            let [a, b, forward, backward] = [a, b, &forward, &backward].map(|value| self.shown(value));
            Some(format!("combine({a}, {b}) is {forward}, but combine({b}, {a}) is {backward}"))
        })?;
        Some(self.broken_combine("commutative", example).help("if the order of the rows matters, write a `reducer`"))
    }

    fn identity(&self) -> Option<Diagnostic> {
        let zero = Evaluator::of_clause(&self.combiner.zero).value(&[], CONTEXT).ok()?;
        let mut sides = self.accumulators.iter().flat_map(|other| [(&zero, other, other), (other, &zero, other)]);
        let example = sides.find_map(|(a, b, expected)| {
            let found = self.combined(a, b)?;
            if !self.differ(&found, expected) {
                return None;
            }
            let [a, b, found, expected] = [a, b, &found, expected].map(|value| self.shown(value));
            Some(format!("combine({a}, {b}) is {found}, not {expected}"))
        })?;
        let message = format!("the `zero` of `{}` is not an identity, {CONSEQUENCE}", self.combiner.name);
        let remedy = "a partition with no rows gives `zero`, so combining with it must change nothing";
        Some(Diagnostic::at(self.combiner.zero.body.span, message).label(example).help(remedy))
    }

    fn broken_combine(&self, law: &str, example: String) -> Diagnostic {
        let message = format!("the `combine` of `{}` is not {law}, {CONSEQUENCE}", self.combiner.name);
        Diagnostic::at(self.combiner.combine.body.span, message).label(example)
    }

    /// Two accumulators may differ in a way that no answer shows, as two orders of a list that is only counted. So they
    /// must also finish differently, as they are or after one more step.
    fn differ(&self, a: &Value, b: &Value) -> bool {
        let finished = |accumulator: &Value| self.finish.value(std::slice::from_ref(accumulator), CONTEXT).ok();
        let finish_apart = |a: &Value, b: &Value| match (finished(a), finished(b)) {
            (Some(a), Some(b)) => !is_close(&a, &b),
            _ => false,
        };
        let go_on_apart = |next| match (self.combined(a, next), self.combined(b, next)) {
            (Some(a), Some(b)) => finish_apart(&a, &b),
            _ => false,
        };
        !is_close(a, b) && (finish_apart(a, b) || self.accumulators.iter().take(4).any(go_on_apart))
    }

    fn shown(&self, accumulator: &Value) -> String {
        describe::value(accumulator, self.combine.ty())
    }
}

const CONSEQUENCE: &str = "so the answer will depend on partitioning";

fn is_close(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Float(a), Value::Float(b)) if a.is_finite() && b.is_finite() => {
            (a - b).abs() <= ROUNDING * a.abs().max(b.abs()).max(1.0)
        }
        (Value::Float(a), Value::Float(b)) => a == b || (a.is_nan() && b.is_nan()),
        (Value::List(a), Value::List(b)) | (Value::Record(a), Value::Record(b)) => {
            a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| is_close(a, b))
        }
        _ => a == b,
    }
}
