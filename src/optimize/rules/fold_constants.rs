//! What is the same for every row is computed once, by the compiler.
//!
//! ```text
//! filter at < date("2024-01-31") + 1d and (1 < 2 or x > 0)
//! filter at < timestamp("2024-02-01T00:00:00Z")
//! ```
//!
//! A call that fails stays, since no row may need it: `if x > 0 then x else 1 // 0`. There is no algebra on fields,
//! since `x * 0` and `x == x` are null for a null x. A secret is never folded, as that would show it.

use crate::data::Value;
use crate::eval;
use crate::optimize::{Rule, Walk};
use crate::plan::{Expr, ExprOp, NodeId, Plan};

pub const RULE: Rule = Rule { name: "fold_constants", walk: Walk::FromSources, apply };

/// A call whose result can far outgrow its arguments is folded only when those are smaller than this.
const SMALL: u64 = 1000;

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    fold_all(plan[id].op.expressions_mut())
}

/// Says whether any of the expressions changed.
fn fold_all<'a>(exprs: impl IntoIterator<Item = &'a mut Expr>) -> bool {
    let mut changed = false;
    for expr in exprs {
        changed |= fold(expr);
    }
    changed
}

fn fold(expr: &mut Expr) -> bool {
    let changed = fold_all(&mut expr.args);
    if let Some(position) = deciding_argument(expr) {
        *expr = expr.args.swap_remove(position);
        return true;
    }
    let is_known = |arg: &Expr| matches!(arg.op, ExprOp::Literal(_) | ExprOp::Exact { .. });
    let is_computed = !expr.args.is_empty() || matches!(expr.op, ExprOp::Call(_));
    if is_computed
        && expr.args.iter().all(is_known)
        && !may_be_huge(expr)
        && let Ok(value) = eval::constant(expr)
    {
        *expr = Expr::literal(value, expr.ty.clone(), expr.span);
        return true;
    }
    changed
}

/// The position of the argument that an `if`, `??`, `and` or `or` always gives, when a constant settles that.
fn deciding_argument(expr: &Expr) -> Option<usize> {
    let literal = |position: usize| expr.args.get(position).and_then(Expr::as_literal);
    match expr.op {
        ExprOp::If => literal(0).map(|condition| if *condition == Value::Bool(true) { 1 } else { 2 }),
        ExprOp::Coalesce => literal(0).map(|first| if first.is_null() { 1 } else { 0 }),
        // `true` decides an `or` and `false` an `and`. The opposite constant leaves it to the other side.
        ExprOp::And | ExprOp::Or => (0..2).find_map(|side| match literal(side)? {
            Value::Bool(value) if *value == (expr.op == ExprOp::Or) => Some(side),
            Value::Bool(_) => Some(1 - side),
            _ => None,
        }),
        _ => None,
    }
}

fn may_be_huge(expr: &Expr) -> bool {
    let size = |value: &Value| match value {
        Value::Int(bound) => bound.unsigned_abs(),
        Value::String(text) => text.len() as u64,
        other => other.parts().len() as u64,
    };
    matches!(&expr.op, ExprOp::Call(function) if function.properties().can_be_huge)
        && expr.args.iter().filter_map(Expr::as_literal).any(|value| size(value) > SMALL)
}
