//! A part of a join's `where` that tests one side only becomes a filter of that side.
//!
//! ```text
//! left | left_join right on k where b > 0 and a != b
//! left | left_join (right | filter b > 0) on k where a != b
//! ```
//!
//! A side whose unmatched rows are kept cannot be filtered: a row that fails the test must still come out. Nor can the
//! right side of an `asof_join`, where the next nearest row would take its place. A part that can fail stays, since it
//! would meet rows that have no partner.

use crate::optimize::{Rule, Walk};
use crate::plan::join::{JoinOutput, LEFT, RIGHT};
use crate::plan::{Expr, Join, Node, NodeId, Op, Plan, Verb};

pub const RULE: Rule = Rule { name: "push_join_condition", walk: Walk::FromSources, apply };

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Op::Join(join) = &plan[id].op else { return false };
    let Some(condition) = &join.condition else { return false };
    if join.output == JoinOutput::Nearest || join.is_saved() {
        return false;
    }
    let (mut moved, mut stayed) = ([Vec::new(), Vec::new()], Vec::new());
    for part in condition.conjuncts() {
        match [LEFT, RIGHT].into_iter().find_map(|port| Some((port, as_filter(plan, join, part, port)?))) {
            Some((port, filter)) => moved[port].push(filter),
            None => stayed.push(part.clone()),
        }
    }
    if moved.iter().all(Vec::is_empty) {
        return false;
    }
    if let Op::Join(join) = &mut plan[id].op {
        join.condition = Expr::all_of(stayed);
    }
    for (port, parts) in moved.into_iter().enumerate() {
        let Some(filter) = Expr::all_of(parts) else { continue };
        let fields = plan[plan.inputs(id)[port]].fields.clone();
        plan.insert_before(id, port, Node { op: Op::Filter(filter), verb: Verb::Filter, fields, ..plan[id] });
    }
    true
}

/// The same test of the input at `port`, if it may be made there.
fn as_filter(plan: &Plan, join: &Join, part: &Expr, port: usize) -> Option<Expr> {
    if join.keeps_unmatched[port] || part.can_fail() {
        return None;
    }
    join.on_side(part, port, &plan.fields)
}
