//! Which operators are shared out by key among the processes, and what that does to order and to watermarks.
//!
//! Each process keeps the keys that it owns. So it sees each key's rows in their order, but no process sees the order between
//! two keys. That is no loss for a window or a join, which promise none. `dedupe` and a timed `running` do promise one.

use foldhash::HashSet;

use crate::plan::distribution::Distribution;
use crate::plan::properties::{Dependence, InputDistribution, InputOrder};
use crate::plan::{FieldId, NodeId, Op, Plan};

/// What the order between an operator's keys can change. The greater comes later.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum OrderUse {
    None,
    /// Only the order in which rows are written.
    Output,
    Results,
}

/// The keys in each of the operator's inputs, if it runs in their owners.
pub fn owning_keys(plan: &Plan, id: NodeId) -> Option<Vec<Vec<FieldId>>> {
    let op = &plan[id].op;
    let keys = match op.properties().distribution {
        InputDistribution::Owner(keys) => vec![keys.to_vec()],
        InputDistribution::CommonOwner(keys) => {
            (0..2).map(|port| keys.iter().filter_map(|key| key.sources[port]).collect()).collect()
        }
        _ => return None,
    };
    // Its rows can be put back in order of time, but not those of one time in order of arrival.
    let would_change_results =
        matches!(op, Op::Running(_)) && gives_rows_in_order(op) && use_of_order(plan, id) == OrderUse::Results;
    if keys[0].is_empty() || would_change_results { None } else { Some(keys) }
}

pub fn gives_rows_in_order(op: &Op) -> bool {
    match op {
        Op::Dedupe(_) => true,
        Op::Running(running) => !running.has_lead(),
        _ => false,
    }
}

pub fn use_of_order(plan: &Plan, id: NodeId) -> OrderUse {
    let Dependence::Group(keys) = plan[id].op.properties().depends_on else { return OrderUse::Results };
    let (mut unvisited, mut seen, mut greatest) = (vec![id], HashSet::default(), OrderUse::None);
    while let Some(id) = unvisited.pop() {
        for (reader, _) in plan.readers(id).into_iter().filter(|(reader, _)| seen.insert(*reader)) {
            let (op, properties) = (&plan[reader].op, plan[reader].op.properties());
            let compares_only_equal_keys = matches!(properties.depends_on, Dependence::Group(own)
                if keys.iter().all(|key| own.contains(key)));
            match properties.input_order {
                InputOrder::Ignored => continue,
                InputOrder::AsReaders => {}
                InputOrder::Needed if matches!(op, Op::Sink(_)) || properties.logs_rows => {
                    greatest = greatest.max(OrderUse::Output);
                }
                InputOrder::Needed if compares_only_equal_keys => {}
                InputOrder::Needed => return OrderUse::Results,
            }
            unvisited.push(reader);
        }
    }
    greatest
}

/// Whether it stores the results of an aggregate that has just run in the owners of the same keys.
pub fn has_rows_already(plan: &Plan, id: NodeId, distribution: &Distribution) -> bool {
    let Op::Persist(persist) = &plan[id].op else { return false };
    let mut input = plan.input(id);
    while plan[input].op.properties().is_row_by_row && !distribution.moves.contains_key(&(input, 0)) {
        input = plan.input(input);
    }
    let Op::Aggregate(aggregate) = &plan[input].op else { return false };
    aggregate.resumes.as_ref().is_some_and(|resume| resume.state == persist.state)
}

/// The operators that produce a watermark or hold one back, and have a reader of it. A plan that keeps all its timed
/// operators in the leader has none.
pub fn agreeing_on_watermark(plan: &Plan, by_owner: &HashSet<NodeId>) -> HashSet<NodeId> {
    let mut agreeing = HashSet::default();
    if !by_owner.iter().any(|&id| plan[id].op.properties().spans_batches) {
        return agreeing;
    }
    let mut is_read = HashSet::default();
    for id in plan.upstream_first().into_iter().rev() {
        let reads_it =
            |(reader, _): &(NodeId, usize)| is_read.contains(reader) || plan[*reader].op.properties().spans_batches;
        if !plan.readers(id).iter().any(reads_it) {
            continue;
        }
        is_read.insert(id);
        let op = &plan[id].op;
        let may_hold_back = matches!(op, Op::Join(_) | Op::Running(_)) && op.properties().spans_batches;
        if may_hold_back || matches!(op, Op::EventTime(_) | Op::AssignTimestamps(_)) {
            agreeing.insert(id);
        }
    }
    agreeing
}
