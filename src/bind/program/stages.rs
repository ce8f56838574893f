//! Gives every operator the partition count of its stage.

use foldhash::HashMap;

use crate::bind::expressions::registered::set_partitioner_counts;
use crate::plan::{NodeId, Op, Plan};

pub const MAX_PARTITIONS: i64 = 4096;

/// A `parallelism_hint`.
pub struct Hint {
    /// The operator that it follows.
    pub node: NodeId,
    pub partitions: u32,
}

/// The largest hint of a stage wins, up to the least `max_parallelism` of its sources.
pub fn count_partitions(plan: &mut Plan, hints: &[Hint]) {
    let stages = plan.stages();
    let mut hinted: HashMap<NodeId, u32> = HashMap::default();
    for hint in hints {
        let largest = hinted.entry(hint.node).or_default();
        *largest = hint.partitions.max(*largest);
    }
    for stage in stages {
        let mut partitions = stage.iter().filter_map(|node| hinted.get(node).copied()).max().unwrap_or(1);
        for &node in &stage {
            if let Op::Scan(scan) = &plan[node].op
                && let Some(most) = scan.source.max_parallelism
            {
                partitions = partitions.min(most);
            }
        }
        for node in stage {
            plan[node].partitions = partitions;
        }
    }
    set_partitioner_counts(plan);
}
