//! Guesses how many rows each operator gives, to run the smaller side of each join first.
//!
//! A wrong guess costs only memory and time: a join that has both sides whole builds on the one that is smaller.

use foldhash::HashMap;

use crate::plan::join::{JoinOutput, LEFT, RIGHT};
use crate::plan::properties::Cardinality;
use crate::plan::{Node, NodeId, Op, Plan};

/// Standard input, say, is taken to be larger than any file.
const UNKNOWN_SOURCE_ROWS: f64 = 1e15;
const KEPT_BY_FILTER: f64 = 0.3;
const KEPT_BY_GROUPING: f64 = 0.2;
const LIST_LENGTH: f64 = 5.0;

/// Returns the rows of each step of each operator, but for those after a source of unknown size.
pub fn order_joins(plan: &mut Plan) -> HashMap<NodeId, Vec<u64>> {
    let mut by_step: HashMap<NodeId, Vec<u64>> = HashMap::default();
    let mut estimates: HashMap<NodeId, f64> = HashMap::default();
    for id in plan.upstream_first() {
        let mut rows: Vec<f64> = plan.inputs(id).iter().map(|input| estimates[input]).collect();
        if let Op::Join(join) = &mut plan[id].op {
            // The nearest match can be found only in a table of the right side.
            let builds_on_left = rows[LEFT] < rows[RIGHT] && join.output != JoinOutput::Nearest;
            join.first = if builds_on_left { LEFT } else { RIGHT };
            join.second_rows = rows[1 - join.first] as u64;
        }
        let is_known = match &plan[id].op {
            Op::Scan(scan) => scan.source.estimated_rows.is_some() || scan.source.batch_rows.is_some(),
            _ => plan.inputs(id).iter().all(|input| by_step.contains_key(input)),
        };
        for step in plan[id].steps() {
            rows = vec![output_rows(step, &rows)];
            if is_known {
                by_step.entry(id).or_default().push(rows[0].ceil() as u64);
            }
        }
        estimates.insert(id, rows[0]);
    }
    by_step
}

/// `inputs` has the rows of each of the node's inputs. All counts are for one batch.
fn output_rows(node: &Node, inputs: &[f64]) -> f64 {
    let rows: f64 = inputs.iter().sum();
    let partitions = f64::from(node.partitions);
    match node.op.properties().cardinality {
        Cardinality::Scanned(source) => {
            let all = source.estimated_rows.map_or(UNKNOWN_SOURCE_ROWS, |rows| rows as f64);
            source.batch_rows.map_or(all, |most| all.min(most as f64))
        }
        Cardinality::OnePerRow | Cardinality::Unknown => rows,
        Cardinality::Filtered => rows * KEPT_BY_FILTER,
        Cardinality::Expanded => rows * LIST_LENGTH,
        Cardinality::Broadcast => rows * partitions,
        Cardinality::Grouped => rows * KEPT_BY_GROUPING,
        Cardinality::OnePerPartition => partitions,
        Cardinality::AtMostPerPartition(limit) => rows.min(limit as f64 * partitions),
        Cardinality::Joined => inputs[0].max(inputs[1]),
        Cardinality::Crossed => inputs[0] * inputs[1],
        Cardinality::AtMostLeft => inputs[0],
    }
}

/// Takes back what `push_join_keys` told a scan that runs before the join's table is built, and so cannot use it.
pub fn keep_joins_built_first(plan: &mut Plan) {
    let ids = plan.upstream_first();
    // A join is known by the field of its first key.
    let mut first_sides = HashMap::default();
    for &id in &ids {
        if let Op::Join(join) = &plan[id].op
            && let Some(key) = join.keys.first()
        {
            first_sides.insert(key.field, join.first);
        }
    }
    for id in ids {
        if let Op::Scan(scan) = &mut plan[id].op {
            scan.joined.retain(|joined| first_sides.get(&joined.key) == Some(&(1 - joined.port)));
        }
    }
}
