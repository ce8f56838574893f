//! Neighbouring row-by-row operators become one, which copies a field only when a step needs it, and only once.
//!
//! ```text
//! filter a > 0 | each b = a * 2 | filter b < 9
//! fused (filter a > 0, each b = a * 2, filter b < 9)
//! ```
//!
//! An operator that has several readers ends a run, since fusing it into one of them would hide its rows from the rest.
//!
//! The words of a `split` go straight into a grouping that follows, in no order and with no lists made. That would show if
//! another field of their row were read, if a reducer or a `peek` saw them, or if a step could fail on one before another.

use crate::compute::functions::Intrinsic;
use crate::optimize::{Rule, Walk};
use crate::plan::aggregate::{AggregateCall, AggregateFunction};
use crate::plan::{Expr, ExprOp, Node, NodeId, Op, Plan, Verb};

pub const RULE: Rule = Rule { name: "fuse_local", walk: Walk::FromSources, apply };

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Some(input) = plan.own_input(id) else { return false };
    if takes_any_order(&plan[id].op) {
        return mark_split(&mut plan[input]);
    }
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

fn takes_any_order(op: &Op) -> bool {
    let Op::Aggregate(aggregate) = op else { return false };
    let is_builtin = |call: &AggregateCall| matches!(call.function, AggregateFunction::Builtin(_));
    !aggregate.has_reducer() && aggregate.calls.iter().all(is_builtin)
}

/// `node` is the input of a grouping.
fn mark_split(node: &mut Node) -> bool {
    let steps = match node {
        Node { op: Op::Fused(steps), .. } => &mut steps[..],
        node => std::slice::from_mut(node),
    };
    let Some(Node { op, fields, .. }) = steps.iter_mut().rfind(|step| !ignores_order(&step.op)) else { return false };
    let Op::Expand { list, into, feeds_grouping: feeds_grouping @ false } = op else { return false };
    *feeds_grouping = splits_words(list) && fields.iter().all(|field| into.fields().contains(field));
    *feeds_grouping
}

fn ignores_order(op: &Op) -> bool {
    matches!(op, Op::Filter(_) | Op::Each(_) | Op::Project) && !op.expressions().into_iter().any(Expr::can_fail)
}

fn splits_words(list: &Expr) -> bool {
    let ExprOp::Call(function) = &list.op else { return false };
    function.properties().intrinsic == Some(Intrinsic::Split) && list.args.len() == 1
}
