//! A `take` that has its rows stops its source.
//!
//! ```text
//! scan | filter x > 0 | global | take 3
//! scan | filter x > 0 | global | take 3 · then stops the source
//! ```
//!
//! The source must be one batch, since each batch has its own first rows. Nothing else may read or show the rows on the
//! way, and they must come in the order that they are read, which they do not after a repartition to several
//! partitions.

use crate::optimize::{REACH, Rule, Walk};
use crate::plan::{Node, NodeId, Op, Plan, TopRole};

pub const RULE: Rule = Rule { name: "stop_early", walk: Walk::FromSources, apply };

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    if !matches!(&plan[id].op, Op::Top(take) if take.is_prefix() && take.role == TopRole::Whole) {
        return false;
    }
    let Some(origin) = plan.chain_before(id).take(REACH).find(|&node| !streams_in_order(&plan[node])) else {
        return false;
    };
    let reads_one_batch = matches!(&plan[origin].op, Op::Scan(scan) if !scan.source.has_several_batches());
    if reads_one_batch && let Op::Top(take) = &mut plan[id].op {
        take.role = TopRole::StopsSource;
    }
    reads_one_batch
}

/// Whether the node's first output rows need only its first input rows, and nothing would miss the rest.
fn streams_in_order(node: &Node) -> bool {
    match &node.op {
        Op::Repartition(repartition) => repartition.gathers() || node.partitions == 1,
        Op::Top(take) => take.is_prefix(),
        Op::Skip(_) => true,
        op => op.properties().is_pure(),
    }
}
