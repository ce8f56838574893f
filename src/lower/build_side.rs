//! Runs first the side of each join that is expected to be smaller, so that the join builds its table on that side.
//!
//! A wrong estimate costs only memory and time: a join that has both sides whole builds on the one that is smaller.

use foldhash::HashMap;

use crate::plan::join::{JoinOutput, LEFT, RIGHT};
use crate::plan::statistics::Estimates;
use crate::plan::{Op, Plan};

pub fn choose(plan: &mut Plan, estimates: &Estimates) {
    for id in plan.upstream_first() {
        let inputs = plan.inputs(id);
        let Op::Join(join) = &mut plan[id].op else { continue };
        let rows = [LEFT, RIGHT].map(|port| estimates.by_node[&inputs[port]].rows);
        // The nearest match can be found only in a table of the right side.
        let builds_on_left = rows[LEFT] < rows[RIGHT] && join.output != JoinOutput::Nearest;
        join.first = if builds_on_left { LEFT } else { RIGHT };
        join.second_rows = rows[1 - join.first] as u64;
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
