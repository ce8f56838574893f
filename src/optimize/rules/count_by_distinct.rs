//! An aggregate that only counts the different values of one field becomes a `distinct` and a `count`.
//!
//! ```text
//! aggregate by k · count_distinct(x)
//! distinct by k, x | aggregate by k · count(x)
//! ```
//!
//! One thread must merge all of a group's values, but every thread takes a share of the pairs. With another call beside
//! it, such as `sum(y)`, the repeats are needed. A state keeps the values itself.

use crate::compute::aggregates::{BuiltinAggregate, COUNT, COUNT_DISTINCT};
use crate::optimize::{Rule, Walk};
use crate::plan::aggregate::{Aggregate, AggregateCall, AggregateFunction, Phase};
use crate::plan::{Node, NodeId, Op, Plan, Verb};

pub const RULE: Rule = Rule { name: "count_by_distinct", walk: Walk::FromSources, apply };

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Op::Aggregate(aggregate @ Aggregate { phase: Phase::Whole, resumes: None, .. }) = &mut plan[id].op else {
        return false;
    };
    let [call] = &mut aggregate.calls[..] else { return false };
    if !is_count_distinct(call) {
        return false;
    }
    call.function = AggregateFunction::Builtin(BuiltinAggregate::new(&COUNT));
    let (counted, mut keys) = (call.arguments[0], aggregate.keys.clone());
    if !keys.contains(&counted) {
        keys.push(counted);
    }
    let distinct = Op::Aggregate(Aggregate { keys: keys.clone(), calls: Vec::new(), ..aggregate.clone() });
    let (partitions, span) = (plan[id].partitions, plan[id].span);
    plan.insert_before(id, 0, Node { op: distinct, verb: Verb::Distinct, fields: keys, partitions, span });
    true
}

fn is_count_distinct(call: &AggregateCall) -> bool {
    matches!(call.function, AggregateFunction::Builtin(builtin) if *builtin.definition == COUNT_DISTINCT)
}
