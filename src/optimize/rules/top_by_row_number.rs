//! Where a filter keeps only the first rows of each group of a `running`, only those are sorted and numbered.
//!
//! ```text
//! running by k · n = row_number(), ordered by x | filter n <= 3
//! take 3 by x, for each k | running by k · n = row_number(), ordered by x | filter n <= 3
//! ```
//!
//! Every other result must depend only on earlier rows, so `lead` stops it. So does another reader of the rows, and so
//! does `rank()` in place of `row_number()`, since any number of rows may tie.

use crate::compute::functions::{Comparison, Function};
use crate::optimize::{REACH, Rule, Walk};
use crate::plan::running::{Positional, Running};
use crate::plan::{Expr, ExprOp, Node, NodeId, Op, Plan, Top, TopRole, Verb};

pub const RULE: Rule = Rule { name: "top_by_row_number", walk: Walk::FromSources, apply };

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Op::Running(running) = &plan[id].op else { return false };
    if running.rows_ahead() > 0 || running.timed.is_some() {
        return false;
    }
    let Some(limit) = highest_number_kept(plan, id, running) else { return false };
    let input = &plan[plan.input(id)];
    if matches!(&input.op, Op::Top(top) if top.groups == running.groups && top.limit <= limit) {
        return false;
    }
    let top = Top { groups: running.groups.clone(), order: running.order.clone(), limit, role: TopRole::Whole };
    let node = Node { op: Op::Top(top), verb: Verb::Take, fields: input.fields.clone(), ..plan[id] };
    plan.insert_before(id, 0, node);
    true
}

/// By the filters that follow the operator, with nothing between that sees the rows that they drop.
fn highest_number_kept(plan: &Plan, id: NodeId, running: &Running) -> Option<u64> {
    let after = plan.chain_after(id).take(REACH).map(|next| &plan[next].op).take_while(|op| op.properties().is_pure());
    let conditions = after.filter_map(|op| if let Op::Filter(condition) = op { Some(condition) } else { None });
    let bounds = conditions.flat_map(Expr::conjuncts).filter_map(|part| upper_bound(part, running));
    bounds.min().map(|bound| bound.max(1) as u64)
}

/// The highest row number for which the condition can be true, if it is one such as `n <= 3` or `4 > n`.
fn upper_bound(condition: &Expr, running: &Running) -> Option<i64> {
    let ExprOp::Call(Function::Compare(comparison)) = condition.op else { return None };
    let is_row_number =
        |side: &Expr| side.as_field().is_some_and(|field| running.positional.contains(&(field, Positional::RowNumber)));
    let (comparison, bound) = match &condition.args[..] {
        [number, bound] if is_row_number(number) => (comparison, bound),
        [bound, number] if is_row_number(number) => (comparison.flipped(), bound),
        _ => return None,
    };
    let bound = bound.as_literal()?.as_int()?;
    match comparison {
        Comparison::Equal | Comparison::LessOrEqual => Some(bound),
        Comparison::Less => Some(bound.saturating_sub(1)),
        Comparison::NotEqual | Comparison::Greater | Comparison::GreaterOrEqual => None,
    }
}
