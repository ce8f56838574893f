//! A Parquet scan is told what the filters just after it will ask, and skips the row groups that cannot pass.
//!
//! ```text
//! scan parquet | filter day >= "2024-06-01" and lower(city) == "oslo"
//! scan parquet · skips row groups unless day >= "2024-06-01" | filter day >= "2024-06-01" and lower(city) == "oslo"
//! ```
//!
//! The filters stay, since statistics only rule rows out. A scan that has another reader must give all its rows.

use crate::compute::functions::{Comparison, Function};
use crate::data::{Type, Value};
use crate::optimize::{Rule, Walk};
use crate::plan::endpoint::Condition;
use crate::plan::source::Scan;
use crate::plan::{Expr, ExprOp, NodeId, Op, Plan};

pub const RULE: Rule = Rule { name: "prune_row_groups", walk: Walk::FromSources, apply };

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Op::Scan(scan) = &plan[id].op else { return false };
    if !scan.source.takes_predicates() || !scan.conditions.is_empty() {
        return false;
    }
    let mut conditions = Vec::new();
    for reader in plan.chain_after(id) {
        let Op::Filter(filter) = &plan[reader].op else { break };
        conditions.extend(filter.conjuncts().into_iter().filter_map(|conjunct| condition(scan, conjunct)));
    }
    let fires = !conditions.is_empty();
    if let Op::Scan(scan) = &mut plan[id].op {
        scan.conditions = conditions;
    }
    fires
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
