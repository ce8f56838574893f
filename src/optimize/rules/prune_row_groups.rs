//! A Parquet scan is told what the filters just after it will ask, and skips the row groups that cannot pass.
//!
//! ```text
//! scan parquet | filter day >= "2024-06-01" and lower(city) == "oslo"
//! scan parquet · skips row groups unless day >= "2024-06-01" | filter day >= "2024-06-01" and lower(city) == "oslo"
//! ```
//!
//! The filters stay, since statistics only rule rows out. Where the stream has several readers, a row is wanted if any
//! of them wants it. A part that statistics cannot judge, but that reads one column, becomes a test of that column,
//! by which the scan drops rows before it decodes their other fields.

use crate::compute::functions::{Comparison, Function};
use crate::data::{Type, Value};
use crate::eval::{EvalContext, Evaluator};
use crate::optimize::{REACH, Rule, Walk};
use crate::plan::endpoint::Condition;
use crate::plan::source::Scan;
use crate::plan::{ContextParts, Expr, ExprOp, NodeId, Op, Plan};

pub const RULE: Rule = Rule { name: "prune_row_groups", walk: Walk::FromSources, apply };

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Op::Scan(scan) = &plan[id].op else { return false };
    if !scan.source.takes_predicates() || !scan.conditions.is_empty() || !scan.tests.is_empty() {
        return false;
    }
    let conditions = wanted_after(plan, id, REACH, &|conjunct| condition(scan, conjunct), any_of);
    let mut tests = Vec::new();
    for reader in plan.chain_after(id).take(REACH) {
        let Some(conjuncts) = conjuncts_of(&plan[reader].op) else { break };
        tests.extend(conjuncts.into_iter().filter_map(|conjunct| column_test(scan, conjunct)));
    }
    let fires = !conditions.is_empty() || !tests.is_empty();
    if let Op::Scan(scan) = &mut plan[id].op {
        (scan.conditions, scan.tests) = (conditions, tests);
    }
    fires
}

/// What an operator asks of each row. `None` unless it is one that would not miss a row that a later filter drops.
fn conjuncts_of(op: &Op) -> Option<Vec<&Expr>> {
    match op {
        Op::Filter(filter) => Some(filter.conjuncts()),
        Op::Each(_) | Op::Project => Some(Vec::new()),
        _ => None,
    }
}

/// Conditions that all hold for each row of this node that some reader wants. `convert` makes one of a filter's part, if
/// it can, and `any_of` makes one of the conditions of several readers.
pub fn wanted_after<T>(
    plan: &Plan,
    id: NodeId,
    reach: usize,
    convert: &dyn Fn(&Expr) -> Option<T>,
    any_of: fn(Vec<Vec<T>>) -> T,
) -> Vec<T> {
    let mut by_reader = Vec::new();
    for (reader, _) in plan.readers(id) {
        let Some(conjuncts) = conjuncts_of(&plan[reader].op) else { return Vec::new() };
        let mut own: Vec<T> = conjuncts.into_iter().filter_map(convert).collect();
        if reach > 0 {
            own.extend(wanted_after(plan, reader, reach - 1, convert, any_of));
        }
        if own.is_empty() {
            return Vec::new();
        }
        by_reader.push(own);
    }
    if by_reader.len() < 2 {
        return by_reader.pop().unwrap_or_default();
    }
    vec![any_of(by_reader)]
}

fn any_of(by_reader: Vec<Vec<Condition>>) -> Condition {
    let all_of = |mut all: Vec<Condition>| if all.len() == 1 { all.remove(0) } else { Condition::All(all) };
    Condition::Any(by_reader.into_iter().map(all_of).collect())
}

fn column_test(scan: &Scan, expr: &Expr) -> Option<(usize, Expr)> {
    let [field] = expr.fields()[..] else { return None };
    let column = scan.flat_column(field)?;
    if condition(scan, expr).is_some() || expr.can_fail() || expr.reads_context() != ContextParts::default() {
        return None;
    }
    // A dictionary has no entry for null, so the scan could not tell that such a row passes.
    let of_null = Evaluator::new(expr).value(&[Value::Null], EvalContext::default()).ok()?;
    if of_null == Value::Bool(true) { None } else { Some((column, expr.clone())) }
}

/// A condition that holds for every row for which the expression is true.
fn condition(scan: &Scan, expr: &Expr) -> Option<Condition> {
    let column = |expr: &Expr| scan.stored().iter().position(|&field| Some(field) == expr.as_field());
    let args = &expr.args;
    match &expr.op {
        ExprOp::And => {
            let known: Vec<Condition> = args.iter().filter_map(|side| condition(scan, side)).collect();
            if known.is_empty() { None } else { Some(Condition::All(known)) }
        }
        ExprOp::Or => args.iter().map(|side| condition(scan, side)).collect::<Option<_>>().map(Condition::Any),
        ExprOp::Field(_) => Some(Condition::Compare(column(expr)?, Comparison::Equal, Value::Bool(true))),
        ExprOp::Call(Function::IsNull) => column(&args[0]).map(Condition::IsNull),
        ExprOp::Call(Function::Not) if args[0].op == ExprOp::Call(Function::IsNull) => {
            column(&args[0].args[0]).map(Condition::IsNotNull)
        }
        ExprOp::Call(Function::Compare(comparison)) => {
            [(0, *comparison), (1, comparison.flipped())].into_iter().find_map(|(side, comparison)| {
                let (field, constant) = (&args[side], &args[1 - side]);
                // The condition is shown in the plan.
                if constant.has_secret() {
                    return None;
                }
                let value = constant.leaf_value()?;
                Some(Condition::Compare(column(field)?, comparison, in_type(value, &constant.ty, &field.ty)?))
            })
        }
        ExprOp::Call(Function::In) => {
            let (position, elements) = (column(&args[0])?, args[1].as_literal()?.parts().iter());
            let equal = |value: &Value| Condition::Compare(position, Comparison::Equal, value.clone());
            Some(Condition::Any(elements.filter(|value| !value.is_null()).map(equal).collect()))
        }
        _ => None,
    }
}

/// A constant as a value of the field's type. Only decimals are compared in two types.
fn in_type(value: Value, from: &Type, to: &Type) -> Option<Value> {
    match (value, from, to) {
        (Value::Null, ..) => None,
        (Value::Decimal(digits), Type::Decimal { scale: from, .. }, Type::Decimal { scale: to, .. }) => {
            digits.checked_mul(10i128.checked_pow(to.checked_sub(*from)?.into())?).map(Value::Decimal)
        }
        (value, ..) => Some(value),
    }
}
