//! Tries the laws that a `combiner` promises on sample values, and warns of each that it breaks.
//!
//! The engine combines in any order and grouping, and gives `zero` for a partition with no rows. Samples can show that
//! a law is broken, but not that it holds.

mod samples;

use crate::data::{Type, Value};
use crate::eval::{EvalContext, Evaluator};
use crate::plan::aggregate::{AggregateFunction, Combiner};
use crate::plan::{Op, Plan, describe};
use crate::support::diagnostic::Diagnostic;

const CONTEXT: EvalContext = EvalContext { txid: 1, partition: 0, partitions: 1 };
/// Every three of the accumulators are tried.
const MOST_ACCUMULATORS: usize = 20;
/// Floats that differ by less than this share differ only by rounding.
const ROUNDING: f64 = 1e-9;

/// At most one for each law of each definition.
pub fn warnings(plan: &Plan) -> Vec<Diagnostic> {
    let mut tried: Vec<(&str, Vec<Type>)> = Vec::new();
    let mut warnings: Vec<Diagnostic> = Vec::new();
    for combiner in combiners(plan) {
        let usage = (combiner.name.as_str(), plan.fields.types(&combiner.init.variables));
        if tried.contains(&usage) {
            continue;
        }
        let trial = Trial::new(combiner, &usage.1);
        for warning in [trial.associativity(), trial.commutativity(), trial.identity()].into_iter().flatten() {
            if !warnings.iter().any(|earlier| earlier.details().message == warning.details().message) {
                warnings.push(warning);
            }
        }
        tried.push(usage);
    }
    warnings
}

/// Those of each call, and then those that nothing calls.
fn combiners(plan: &Plan) -> Vec<&Combiner> {
    let calls = plan.upstream_first().into_iter().flat_map(|node| match &plan[node].op {
        Op::Aggregate(aggregate) => &aggregate.calls[..],
        Op::Window(window) => &window.aggregate.calls[..],
        _ => &[],
    });
    let used: Vec<&Combiner> = calls
        .filter_map(|call| if let AggregateFunction::Combiner(it) = &call.function { Some(&**it) } else { None })
        .collect();
    let unused = plan.combiners_on_ints.iter().filter(|it| used.iter().all(|used| used.name != it.name));
    used.iter().copied().chain(unused.map(|it| &**it)).collect()
}

/// A combiner for one list of argument types. A sample on which a clause fails is passed over.
struct Trial<'a> {
    combiner: &'a Combiner,
    combine: Evaluator,
    finish: Evaluator,
    accumulators: Vec<Value>,
}

impl<'a> Trial<'a> {
    fn new(combiner: &'a Combiner, arguments: &[Type]) -> Trial<'a> {
        let [init, combine, finish] = [&combiner.init, &combiner.combine, &combiner.finish].map(Evaluator::of_clause);
        let mut trial = Trial { combiner, combine, finish, accumulators: Vec::new() };
        for row in samples::arguments(arguments) {
            trial.add(init.value(&row, CONTEXT).ok());
        }
        // Some laws break only for an accumulator that stands for several rows.
        for pair in trial.accumulators.clone().windows(2) {
            trial.add(trial.combined(&pair[0], &pair[1]));
        }
        trial
    }

    fn add(&mut self, accumulator: Option<Value>) {
        let is_wanted = |it: &Value| self.accumulators.len() < MOST_ACCUMULATORS && !self.accumulators.contains(it);
        self.accumulators.extend(accumulator.filter(is_wanted));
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
            self.differ(&left, &right).then(|| {
                let [a, b, c, left, right] = [a, b, c, &left, &right].map(|it| self.shown(it));
                format!("combine(combine({a}, {b}), {c}) is {left}, but combine({a}, combine({b}, {c})) is {right}")
            })
        })?;
        let remedy = "keep totals that can be merged, such as a sum and a count, and work the result out in `finish`";
        Some(self.broken_combine("associative", example).help(remedy))
    }

    fn commutativity(&self) -> Option<Diagnostic> {
        let example = self.pairs().find_map(|(a, b)| {
            let (forward, backward) = (self.combined(a, b)?, self.combined(b, a)?);
            self.differ(&forward, &backward).then(|| {
                let [a, b, forward, backward] = [a, b, &forward, &backward].map(|it| self.shown(it));
                format!("combine({a}, {b}) is {forward}, but combine({b}, {a}) is {backward}")
            })
        })?;
        Some(self.broken_combine("commutative", example).help("if the order of the rows matters, write a `reducer`"))
    }

    fn identity(&self) -> Option<Diagnostic> {
        let zero = Evaluator::of_clause(&self.combiner.zero).value(&[], CONTEXT).ok()?;
        let mut sides = self.accumulators.iter().flat_map(|it| [(&zero, it, it), (it, &zero, it)]);
        let example = sides.find_map(|(a, b, expected)| {
            let found = self.combined(a, b)?;
            self.differ(&found, expected).then(|| {
                let [a, b, found, expected] = [a, b, &found, expected].map(|it| self.shown(it));
                format!("combine({a}, {b}) is {found}, not {expected}")
            })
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
        let finish_apart = |a: &Value, b: &Value| finished(a).zip(finished(b)).is_some_and(|(a, b)| !is_close(&a, &b));
        let go_on_apart =
            |next| self.combined(a, next).zip(self.combined(b, next)).is_some_and(|(a, b)| finish_apart(&a, &b));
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
