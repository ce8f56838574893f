//! An aggregate whose groups go to a top-N by their count need not finish those that are too rare to win.
//!
//! ```text
//! aggregate by url · n = count() | take 10 by n desc
//! aggregate by url · n = count() · skips groups too rare for the top 10 | take 10 by n desc
//! ```
//!
//! The `take` stays. Only projections and a `global` may be on the way: after `filter n < 100`, the winners are not the
//! commonest. A state needs every group.

use crate::compute::aggregates::{COUNT, COUNT_IF};
use crate::optimize::{REACH, Rule, Walk};
use crate::plan::aggregate::{Aggregate, AggregateCall, AggregateFunction, Commonest, Phase};
use crate::plan::{NodeId, Op, Plan, SortKey};

pub const RULE: Rule = Rule { name: "skip_rare_groups", walk: Walk::FromSources, apply };

/// With more winners, the least count among them is seldom high enough to rule anything out.
const MAX_GROUPS: u64 = 10_000;

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Some(commonest) = wanted_groups(plan, id) else { return false };
    let Op::Aggregate(aggregate) = &mut plan[id].op else { return false };
    aggregate.commonest = Some(commonest);
    true
}

fn wanted_groups(plan: &Plan, id: NodeId) -> Option<Commonest> {
    let Op::Aggregate(aggregate @ Aggregate { resumes: None, commonest: None, .. }) = &plan[id].op else { return None };
    if aggregate.phase == Phase::Partial || aggregate.keys.is_empty() || aggregate.has_reducer() {
        return None;
    }
    let reader = plan.chain_after(id).take(REACH).find(|&reader| !keeps_rows_together(&plan[reader].op))?;
    let Op::Top(top) = &plan[reader].op else { return None };
    let Some(SortKey { value, descending: true }) = top.order.first() else { return None };
    if !top.groups.is_empty() || !(1..=MAX_GROUPS).contains(&top.limit) {
        return None;
    }
    let call = aggregate.calls.iter().position(|call| value.as_field() == Some(call.output) && is_count(call))?;
    Some(Commonest { call, limit: top.limit as usize })
}

/// Whether all the rows of one partition go on, and to one partition.
fn keeps_rows_together(op: &Op) -> bool {
    match op {
        Op::Repartition(repartition) => repartition.gathers(),
        op => matches!(op, Op::Project),
    }
}

/// A sum will not do, since negative values could hide a large group among those that share its counter.
fn is_count(call: &AggregateCall) -> bool {
    let AggregateFunction::Builtin(builtin) = call.function else { return false };
    *builtin.definition == COUNT || *builtin.definition == COUNT_IF
}
