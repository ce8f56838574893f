//! Sums of ints that differ only by a constant are found from one of them and a count.
//!
//! ```text
//! aggregate a = sum(x), b = sum(x + 1), c = sum(x - 2)
//! aggregate a = sum(x), _count = count(x) | each b = a + 1 * _count, c = a + -2 * _count
//! ```
//!
//! One of the sums stays as it was written, so the new expressions overflow only where their sums would have. Floats are
//! left alone, since they would round differently.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::compute::aggregates::{BuiltinAggregate, COUNT, SUM};
use crate::compute::functions::{Arithmetic, Function};
use crate::data::{Type, Value};
use crate::optimize::{REACH, Rule, Walk};
use crate::plan::aggregate::{Aggregate, AggregateCall, AggregateFunction, Phase};
use crate::plan::{Expr, ExprOp, FieldId, Node, NodeId, Op, Plan, Verb};

pub const RULE: Rule = Rule { name: "share_sums", walk: Walk::FromSources, apply };

/// Two sums cost no more than a sum and a count.
const MIN_SUMS: usize = 3;
/// The difference of two such constants, times any count of rows that a run can read, fits an int.
const MAX_CONSTANT: i64 = 1 << 14;

/// A call, and the constant that its argument adds to a field.
type ShiftedSum = (AggregateCall, i64);

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Op::Aggregate(aggregate @ Aggregate { phase: Phase::Whole, resumes: None, .. }) = &plan[id].op else {
        return false;
    };
    let Some(sums) = sums_of_one_field(plan, id, &aggregate.calls) else { return false };
    let ((base, base_constant), others) = sums.split_first().expect("there are several sums");
    let mut aggregate = aggregate.clone();
    let count = plan.fields.add("_count", Type::Int);
    let replaced: Vec<FieldId> = others.iter().map(|(call, _)| call.output).collect();
    aggregate.calls.retain(|call| !replaced.contains(&call.output));
    let function = AggregateFunction::Builtin(BuiltinAggregate::new(&COUNT));
    aggregate.calls.push(AggregateCall { function, output: count, ..base.clone() });

    let mut assignments = Vec::new();
    for (AggregateCall { output, span, .. }, constant) in others {
        let compute = |operator, a, b| Expr::call(Function::Arithmetic(operator), vec![a, b], Type::Int, *span);
        let difference = Expr::literal(Value::Int(constant - base_constant), Type::Int, *span);
        let excess = compute(Arithmetic::Multiply, difference, plan.fields.read(count, *span));
        assignments.push((*output, compute(Arithmetic::Add, plan.fields.read(base.output, *span), excess)));
    }
    let fields = aggregate.keys.iter().copied().chain(aggregate.calls.iter().map(|call| call.output)).collect();
    let node = Node { op: Op::Aggregate(aggregate), fields, ..plan[id] };
    plan.insert_before(id, 0, node);
    (plan[id].op, plan[id].verb) = (Op::Each(assignments), Verb::Each);
    true
}

fn sums_of_one_field(plan: &Plan, id: NodeId, calls: &[AggregateCall]) -> Option<Vec<ShiftedSum>> {
    let is_int_sum = |call: &&AggregateCall| {
        matches!(call.function, AggregateFunction::Builtin(builtin) if *builtin.definition == SUM)
            && plan.fields[call.arguments[0]].ty == Type::Int
    };
    if calls.iter().filter(is_int_sum).count() < MIN_SUMS {
        return None;
    }
    let shifts = shifted_fields(plan, id);
    let mut by_field: BTreeMap<FieldId, Vec<ShiftedSum>> = BTreeMap::new();
    for call in calls.iter().filter(is_int_sum) {
        let (field, constant) = shifts.get(&call.arguments[0]).copied().unwrap_or((call.arguments[0], 0));
        by_field.entry(field).or_default().push((call.clone(), constant));
    }
    by_field.into_values().find(|sums| sums.len() >= MIN_SUMS)
}

/// Each field that the operators just before this one compute as another field plus a constant.
fn shifted_fields(plan: &Plan, id: NodeId) -> HashMap<FieldId, (FieldId, i64)> {
    let keeps_values = |op: &&Op| op.is_repartition() || op.properties().is_row_by_row;
    let mut shifts = HashMap::default();
    for op in plan.chain_before(id).take(REACH).map(|node| &plan[node].op).take_while(keeps_values) {
        if let Op::Each(assignments) = op {
            shifts.extend(assignments.iter().filter_map(|(field, value)| Some((*field, as_shift(value)?))));
        }
    }
    shifts
}

fn as_shift(expr: &Expr) -> Option<(FieldId, i64)> {
    let constant = |expr: &Expr| match expr.as_literal()? {
        Value::Int(constant) if (-MAX_CONSTANT..=MAX_CONSTANT).contains(constant) => Some(*constant),
        _ => None,
    };
    let (ExprOp::Call(Function::Arithmetic(operator)), [a, b]) = (&expr.op, &expr.args[..]) else { return None };
    match operator {
        Arithmetic::Add => a.as_field().zip(constant(b)).or(b.as_field().zip(constant(a))),
        Arithmetic::Subtract => Some((a.as_field()?, -constant(b)?)),
        _ => None,
    }
}
