//! Neighbouring row-by-row operators become one, which copies a field only when a step needs it, and only once.
//!
//! ```text
//! filter a > 0 | each b = a * 2 | filter b < 9
//! fused (filter a > 0, each b = a * 2, filter b < 9)
//! ```
//!
//! An operator that has several readers ends a run, since fusing it into one of them would hide its rows from the rest.

use crate::optimize::{Rule, Walk};
use crate::plan::{NodeId, Op, Plan, Verb};

pub const RULE: Rule = Rule { name: "fuse_local", walk: Walk::FromSources, apply };

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Some(input) = plan.own_input(id) else { return false };
    if !can_fuse(&plan[input].op) || !can_fuse(&plan[id].op) {
        return false;
    }
    let first = plan.splice_out(input);
    let mut steps = if let Op::Fused(steps) = first.op { steps } else { vec![first] };
    steps.extend_from_slice(plan[id].steps());
    plan[id].op = Op::Fused(steps);
    plan[id].verb = Verb::Fused;
    true
}

fn can_fuse(op: &Op) -> bool {
    // The properties of a fused operator come from all of its steps, so asking for them would make a long run
    // quadratic.
    matches!(op, Op::Fused(_)) || op.properties().is_row_by_row
}
