//! Guesses how many rows each operator gives, to run the smaller side of each join first.
//!
//! A wrong guess costs only memory and time: a join that has both sides whole builds on the one that is smaller.

use foldhash::HashMap;

use crate::plan::{NodeId, Op, Plan, Repartition};

/// Standard input, say, is taken to be larger than any file.
const UNKNOWN: f64 = 1e15;
const KEPT_BY_FILTER: f64 = 0.3;
const KEPT_BY_GROUPING: f64 = 0.2;
const LIST_LENGTH: f64 = 5.0;

pub fn order_joins(plan: &mut Plan) {
    let mut rows: HashMap<NodeId, f64> = HashMap::default();
    for id in plan.upstream_first() {
        let inputs: Vec<f64> = plan.inputs(id).iter().map(|input| rows[input]).collect();
        let node = &mut plan[id];
        if let Op::Join(join) = &mut node.op {
            join.first = usize::from(inputs[1] <= inputs[0]);
            join.second_rows = inputs[1 - join.first] as u64;
        }
        let input = if matches!(node.op, Op::Join(_)) { inputs[0].max(inputs[1]) } else { inputs.iter().sum() };
        rows.insert(
            id,
            node.steps().iter().fold(input, |rows, step| rows_after(&step.op, rows, step.partitions.into())),
        );
    }
}

fn rows_after(op: &Op, rows: f64, partitions: f64) -> f64 {
    match op {
        Op::Scan(scan) => {
            let all = scan.source.estimated_rows.map_or(UNKNOWN, |rows| rows as f64);
            scan.source.batch_rows.map_or(all, |most| all.min(most as f64))
        }
        Op::Filter(_) => rows * KEPT_BY_FILTER,
        Op::Expand { .. } => rows * LIST_LENGTH,
        Op::Repartition(Repartition::Broadcast) => rows * partitions,
        Op::Aggregate(aggregate) if aggregate.keys.is_empty() => partitions,
        Op::Aggregate(aggregate) if aggregate.phase != crate::plan::aggregate::Phase::Final => rows * KEPT_BY_GROUPING,
        Op::Top(top) if top.groups.is_empty() => rows.min(top.limit as f64 * partitions),
        _ => rows,
    }
}

/// A scan that runs before a join's table is built can learn nothing from it.
pub fn keep_joins_built_first(plan: &mut Plan) {
    let ids = plan.upstream_first();
    let first_side = |&id: &NodeId| match &plan[id].op {
        Op::Join(join) => Some((join.keys.first()?.field, join.first)),
        _ => None,
    };
    let first_sides: HashMap<_, _> = ids.iter().filter_map(first_side).collect();
    for id in ids {
        if let Op::Scan(scan) = &mut plan[id].op {
            scan.joined.retain(|joined| first_sides.get(&joined.key) == Some(&(1 - joined.port)));
        }
    }
}
