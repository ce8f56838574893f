//! A repartition is dropped when its rows are already where it would put them, in as many partitions.
//!
//! ```text
//! partition_by a | parallelism_hint 4 | filter x > 0 | group_by a, b | aggregate count() | parallelism_hint 4
//! ```
//!
//! loses its second exchange. The same keys give the same places, so nothing can tell. Fewer keys keep each group
//! together, but elsewhere: that is enough only for an operator that groups, and only if nothing in its stage depends
//! on which partition a group is in. A field that has been replaced has a new id, so rows are never taken to be placed
//! by it.

use crate::optimize::{Rule, Walk, placement};
use crate::plan::properties::Dependence;
use crate::plan::{Expr, FieldId, NodeId, Op, Plan, Repartition};

pub const RULE: Rule = Rule { name: "drop_repartition", walk: Walk::FromSources, apply };

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Op::Repartition(wanted) = &plan[id].op else { return false };
    let (input, partitions) = (plan.input(id), plan[id].partitions);
    if plan[input].partitions != partitions {
        return false;
    }
    let is_needless = match wanted {
        Repartition::Shuffle | Repartition::Broadcast | Repartition::Custom(_) => false,
        Repartition::Global | Repartition::BatchGlobal => placement::last_repartition(plan, input, &mut [])
            .is_some_and(|last| last == wanted || (last.gathers() && partitions == 1)),
        Repartition::By(keys) => keys_of(keys).is_some_and(|keys| is_placed_by(plan, id, keys)),
    };
    if is_needless {
        plan.splice_out(id);
    }
    is_needless
}

fn keys_of(keys: &[Expr]) -> Option<Vec<FieldId>> {
    keys.iter().map(Expr::as_field).collect()
}

fn is_placed_by(plan: &Plan, id: NodeId, keys: Vec<FieldId>) -> bool {
    let mut traced: Vec<Option<FieldId>> = keys.into_iter().map(Some).collect();
    let earlier = match placement::last_repartition(plan, plan.input(id), &mut traced) {
        Some(Repartition::By(earlier)) => keys_of(earlier).unwrap_or_default(),
        Some(last) => return last.gathers() && plan[id].partitions == 1,
        None => return false,
    };
    let is_same = traced.iter().copied().eq(earlier.iter().copied().map(Some));
    let keeps_groups_together = !earlier.is_empty() && earlier.iter().all(|key| traced.contains(&Some(*key)));
    is_same || (keeps_groups_together && only_needs_groups_together(plan, id))
}

/// Whether the repartition is only there for the grouping operator that implied it. One that the program asks for
/// outright must put rows exactly where it says.
fn only_needs_groups_together(plan: &Plan, id: NodeId) -> bool {
    let Some(reader) = plan.sole_reader(id) else { return false };
    let is_implied_by_reader = plan[reader].verb == plan[id].verb;
    let properties = plan[reader].op.properties();
    // Saved rows are restored to the partition of their key, so later rows must go exactly there.
    let reader_groups = matches!(properties.depends_on, Dependence::Group([_, ..])) && !properties.spans_batches;
    is_implied_by_reader && reader_groups && !placement::is_observed_after_grouping(plan, id)
}
