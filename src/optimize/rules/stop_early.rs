//! A `take` that has its rows stops its source.
//!
//! ```text
//! scan | filter x > 0 | global | take 3
//! scan | filter x > 0 | global | take 3 · then stops the source
//! ```
//!
//! The source must be one batch, since each batch has its own first rows. Nothing else may read or show the rows on the
//! way, and they must come in the order that they are read, which they do not after a repartition to several partitions.

use crate::optimize::{REACH, Rule, Walk};
use crate::plan::{NodeId, Op, Plan, TopRole};

pub const RULE: Rule = Rule { name: "stop_early", walk: Walk::FromSources, apply };

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    if !matches!(&plan[id].op, Op::Top(take) if take.is_prefix() && take.role == TopRole::Whole) {
        return false;
    }
    let streams = |node: &NodeId| match &plan[*node].op {
        Op::Each(_) | Op::Filter(_) | Op::Expand { .. } | Op::Project => true,
        Op::Repartition(repartition) => repartition.gathers() || plan[*node].partitions == 1,
        Op::Top(take) => take.is_prefix(),
        _ => false,
    };
    let inputs = std::iter::successors(plan.own_input(id), |&node| plan.own_input(node));
    let origin = inputs.take(REACH).find(|node| !streams(node));
    let can_stop =
        origin.is_some_and(|origin| matches!(&plan[origin].op, Op::Scan(scan) if !scan.source.has_several_batches()));
    if let (true, Op::Top(take)) = (can_stop, &mut plan[id].op) {
        take.role = TopRole::StopsSource;
    }
    can_stop
}
