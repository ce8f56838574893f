//! What rules need to know of where rows are, and of who can tell.

use foldhash::HashSet;

use super::REACH;
use crate::plan::aggregate::Scope;
use crate::plan::state::Repeats;
use crate::plan::window::Window;
use crate::plan::{FieldId, NodeId, Op, Plan, Repartition};

/// The repartition that put an operator's rows where they are, if one within reach did for all of them. Each of
/// `fields` becomes the field that had its value there, or `None`.
pub fn last_repartition<'a>(plan: &'a Plan, mut id: NodeId, fields: &mut [Option<FieldId>]) -> Option<&'a Repartition> {
    for _ in 0..REACH {
        let mut port = 0;
        match &plan[id].op {
            Op::Repartition(repartition) => return Some(repartition),
            Op::Scan(_) | Op::Merge(_) | Op::Fused(_) => return None,
            // Every partition gives a row, whether or not it got any.
            Op::Aggregate(aggregate) if aggregate.scope == Scope::Partition && aggregate.keys.is_empty() => {
                return None;
            }
            Op::Emit(emit) if emit.scope == Scope::Partition && emit.keys.is_empty() => return None,
            Op::Each(assignments) => {
                for (defined, value) in assignments.iter().rev() {
                    fields
                        .iter_mut()
                        .filter(|field| **field == Some(*defined))
                        .for_each(|field| *field = value.as_field());
                }
            }
            // A row stays in the partition of its side, unless it has none: then that side's fields are null.
            Op::Join(join) if join.keeps_unmatched == [true, true] => return None,
            Op::Join(join) => {
                port = usize::from(join.keeps_unmatched[1]);
                let source = |field: FieldId| join.keys.iter().find(|key| key.field == field)?.sources[port];
                fields.iter_mut().for_each(|field| *field = field.and_then(source));
            }
            _ => {}
        }
        id = plan.inputs(id)[port];
    }
    None
}

/// Whether anything in the stage after this repartition depends on which partition a row is in.
pub fn is_observed(plan: &Plan, repartition: NodeId) -> bool {
    any_in_stage(plan, repartition, observes)
}

/// The same, given that each group of the operator after it is in one partition.
pub fn is_observed_after_grouping(plan: &Plan, repartition: NodeId) -> bool {
    any_in_stage(plan, repartition, |op| observes(op) && !matches!(op, Op::Top(top) if !top.groups.is_empty()))
}

fn observes(op: &Op) -> bool {
    let groups_by_partition = match op {
        Op::Stamp(stamp) => stamp.tells_order(),
        Op::Aggregate(aggregate) | Op::Window(Window { aggregate, .. }) => {
            aggregate.scope == Scope::Partition
                || aggregate.calls.iter().any(|call| call.function.reads_placement(true))
        }
        Op::Emit(emit) => emit.scope == Scope::Partition || emit.aggregator.reads_placement(),
        Op::Persist(persist) => persist.repeats == Repeats::LastWins,
        Op::Top(_) | Op::Peek { .. } | Op::Join(_) => true,
        _ => false,
    };
    groups_by_partition || op.expressions().iter().any(|expr| expr.reads_placement())
}

/// The expressions of the exchange that ends a stage stand in it too. What is out of reach is taken to pass the test.
fn any_in_stage(plan: &Plan, repartition: NodeId, test: impl Fn(&Op) -> bool) -> bool {
    let (mut pending, mut seen) = (plan.readers(repartition), HashSet::default());
    while let Some((id, _)) = pending.pop() {
        if !seen.insert(id) {
            continue;
        }
        if seen.len() > REACH || test(&plan[id].op) {
            return true;
        }
        if !matches!(plan[id].op, Op::Repartition(_)) {
            pending.extend(plan.readers(id));
        }
    }
    false
}
