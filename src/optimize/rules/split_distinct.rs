//! `distinct` drops the repeats that it can see before its exchange, so that they need not cross it.
//!
//! ```text
//! partition_by a, b | distinct
//! partial distinct | partition_by a, b | final distinct
//! ```
//!
//! With no exchange before it there is nothing to save.

use super::split_combiner::split;
use crate::optimize::{Rule, Walk};
use crate::plan::{NodeId, Op, Plan};

pub const RULE: Rule = Rule { name: "split_distinct", walk: Walk::FromSources, apply };

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Op::Aggregate(aggregate) = &plan[id].op else { return false };
    let is_distinct = aggregate.calls.is_empty() && !aggregate.keys.is_empty();
    is_distinct && split(plan, id)
}
