//! How a stream's rows came to be in their partitions, and whether a result can tell which partitions those are.

use foldhash::HashSet;

use super::REACH;
use crate::plan::properties::PartitionUse;
use crate::plan::{Expr, FieldId, Join, NodeId, Op, Plan, Repartition};

/// The repartition that put all of an operator's rows where they are, if there is one within reach.
///
/// Each of `fields` is traced back too: it becomes the field that had its value at that repartition, or `None`.
pub fn last_repartition<'a>(plan: &'a Plan, mut id: NodeId, fields: &mut [Option<FieldId>]) -> Option<&'a Repartition> {
    for _ in 0..REACH {
        let op = &plan[id].op;
        if let Op::Repartition(repartition) = op {
            return Some(repartition);
        }
        if let Op::Join(join) = op {
            id = plan.inputs(id)[trace_through_join(join, fields)?];
            continue;
        }
        if !op.properties().keeps_partitioning {
            return None;
        }
        if let Op::Each(assignments) = op {
            trace_through_each(assignments, fields);
        }
        id = plan.input(id);
    }
    None
}

fn trace_through_each(assignments: &[(FieldId, Expr)], fields: &mut [Option<FieldId>]) {
    for (defined, value) in assignments.iter().rev() {
        for field in fields.iter_mut().filter(|field| **field == Some(*defined)) {
            *field = value.as_field();
        }
    }
}

/// Gives the port of a side that has a part in every output row, and so says where each is. A full join has none.
fn trace_through_join(join: &Join, fields: &mut [Option<FieldId>]) -> Option<usize> {
    let port = match join.keeps_unmatched {
        [true, true] => return None,
        [false, true] => 1,
        [_, false] => 0,
    };
    for field in fields {
        let key = join.keys.iter().find(|key| Some(key.field) == *field);
        *field = key.and_then(|key| key.sources[port]);
    }
    Some(port)
}

/// Whether anything in the stage after this repartition depends on which partition a row is in.
pub fn is_observed(plan: &Plan, repartition: NodeId) -> bool {
    any_in_stage(plan, repartition, |op| observes_partitions(op, false))
}

/// The same, given that each group of the operator after it is in one partition.
pub fn is_observed_after_grouping(plan: &Plan, repartition: NodeId) -> bool {
    any_in_stage(plan, repartition, |op| observes_partitions(op, true))
}

fn observes_partitions(op: &Op, groups_are_together: bool) -> bool {
    let calls_partition_function = || op.expressions().iter().any(|expr| expr.reads_context().placement);
    // No rule runs after fusing. Only `explain` asks then, and its notes do not mention a fused `peek`.
    if matches!(op, Op::Fused(_)) {
        return calls_partition_function();
    }
    match op.properties().partition_use {
        PartitionUse::Ignored => calls_partition_function(),
        PartitionUse::SeesSplitGroups => !groups_are_together,
        PartitionUse::Observed => true,
    }
}

/// The exchange that ends a stage is tested too, since its expressions are evaluated in that stage. What is out of
/// reach is taken to pass the test.
fn any_in_stage(plan: &Plan, repartition: NodeId, test: impl Fn(&Op) -> bool) -> bool {
    let (mut pending, mut seen) = (plan.readers(repartition), HashSet::default());
    while let Some((id, _)) = pending.pop() {
        if !seen.insert(id) {
            continue;
        }
        if seen.len() > REACH || test(&plan[id].op) {
            return true;
        }
        if !plan[id].op.is_repartition() {
            pending.extend(plan.readers(id));
        }
    }
    false
}
