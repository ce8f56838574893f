//! Adds the tests that follow from an `or` over several inputs, and that can be made sooner than it can.
//!
//! `(a == b and x == 1 and y == 2) or (a == b and x == 3)` implies the key `a == b`, and `x == 1 or x == 3`, which tests one
//! input. The `or` itself stays.

use super::graph::{InputSet, JoinGraph, StepKind};
use crate::data::Type;
use crate::plan::{Expr, ExprOp, Fields};

/// A test that keeps more of its input than this is not worth making twice.
const MAX_SELECTIVITY: f64 = 0.7;

pub fn add_tests(graph: &mut JoinGraph, fields: &mut Fields) {
    for position in 0..graph.steps.len() {
        let step = &graph.steps[position];
        if !matches!(step.kind, StepKind::Test { .. }) || step.expr.op != ExprOp::Or {
            continue;
        }
        let (test, inputs) = (step.expr.clone(), graph.needs_of(&step.expr));
        if inputs.count_ones() < 2 {
            continue;
        }
        let mut branches = Vec::new();
        add_branches(&test, &mut branches);
        // The share of the rows that is dropped before the `or` is tried, and so not by it.
        let mut kept = 1.0;
        for part in branches[0].iter().filter(|part| branches.iter().all(|branch| branch.contains(part))) {
            if graph.try_add_key(part, fields) {
                kept *= graph.statistics.selectivity(part);
            }
        }
        for input in (0..graph.inputs.len()).map(|input| 1 << input).filter(|input| inputs & input != 0) {
            let Some(implied) = test_of_input(graph, &branches, input) else { continue };
            let selectivity = graph.statistics.selectivity(&implied);
            if selectivity <= MAX_SELECTIVITY {
                kept *= selectivity;
                graph.add_test(implied, input, false);
                graph.has_implied_tests = true;
            }
        }
        if let StepKind::Test { selectivity, .. } = &mut graph.steps[position].kind {
            *selectivity = (*selectivity / kept).min(1.0);
        }
    }
}

/// For each branch of an `or`, the parts of its `and` that cannot fail.
fn add_branches<'a>(test: &'a Expr, branches: &mut Vec<Vec<&'a Expr>>) {
    if test.op == ExprOp::Or {
        test.args.iter().for_each(|branch| add_branches(branch, branches));
    } else {
        branches.push(test.conjuncts().into_iter().filter(|part| !part.can_fail()).collect());
    }
}

/// The `or` of what each branch asks of one input, if each asks something.
fn test_of_input(graph: &JoinGraph, branches: &[Vec<&Expr>], input: InputSet) -> Option<Expr> {
    let mut tests = Vec::new();
    for branch in branches {
        tests.push(Expr::all_of(branch.iter().copied().filter(|part| graph.needs_of(part) == input).cloned())?);
    }
    tests.into_iter().reduce(|any, next| {
        let span = any.span.to(next.span);
        Expr::new(ExprOp::Or, vec![any, next], Type::Bool, span)
    })
}
