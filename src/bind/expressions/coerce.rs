//! The conversions that happen by themselves: widening to a common type, and literals that suit what they stand beside.

use crate::compute::functions::Function;
use crate::compute::parse::{parse_date, parse_timestamp};
use crate::data::{Field, MAX_DECIMAL_DIGITS, Type, Value};
use crate::plan::{Expr, ExprOp};
use crate::support::diagnostic::Diagnostic;

/// The digits and scale of an int literal, or of one with a point.
pub(super) fn exact_digits(expr: &Expr) -> Option<(i128, u8)> {
    match expr.op {
        ExprOp::Exact { digits, scale } => Some((digits, scale)),
        ExprOp::Literal(Value::Int(value)) => Some((value.into(), 0)),
        // `-0.0` stays a negation, so that as a float it keeps its sign.
        ExprOp::Call(Function::Negate) => exact_digits(&expr.args[0]).filter(|(digits, _)| *digits == 0),
        _ => None,
    }
}

/// The same number with a larger scale, if a decimal can hold it.
pub(super) fn rescale((digits, scale): (i128, u8), new_scale: u8) -> Option<i128> {
    let digits = digits.checked_mul(10i128.checked_pow(new_scale.checked_sub(scale)?.into())?)?;
    let fits = digits.unsigned_abs() < 10u128.pow(MAX_DECIMAL_DIGITS.into()) && new_scale <= MAX_DECIMAL_DIGITS;
    if fits { Some(digits) } else { None }
}

/// An expression's type when it stands beside `other`: its exact literals are decimals where that has decimals.
///
/// `1.19` is a float, but beside a decimal it is a `decimal(3, 2)`.
pub(super) fn type_beside(expr: &Expr, other: &Type) -> Type {
    match (&expr.op, &expr.ty, other) {
        (_, Type::Float, Type::Decimal { .. }) => {
            let Some((digits, scale)) = exact_digits(expr) else { return Type::Float };
            let length = digits.unsigned_abs().checked_ilog10().map_or(1, |log| log as u8 + 1);
            Type::Decimal { precision: length.max(scale), scale }
        }
        (ExprOp::Call(Function::MakeList), _, Type::List(element)) => {
            let common = expr.args.iter().try_fold(Type::Null, |common, arg| common.common(&type_beside(arg, element)));
            common.map_or_else(|| expr.ty.clone(), Type::list)
        }
        (ExprOp::Call(Function::MakeRecord), Type::Record(own), Type::Record(others)) => {
            Type::record(own.iter().zip(&expr.args).map(|(field, arg)| {
                let namesake = others.iter().find(|other| other.name == field.name).unwrap_or(field);
                Field::new(&field.name, type_beside(arg, &namesake.ty))
            }))
        }
        _ => expr.ty.clone(),
    }
}

/// A type that has a decimal wherever either has one.
fn decimals_of_both(a: &Type, b: &Type) -> Type {
    match (a, b) {
        (Type::List(a), Type::List(b)) => Type::list(decimals_of_both(a, b)),
        (Type::Record(own), Type::Record(others)) => Type::record(own.iter().map(|field| {
            let namesake = others.iter().find(|other| other.name == field.name).unwrap_or(field);
            Field::new(&field.name, decimals_of_both(&field.ty, &namesake.ty))
        })),
        (Type::Decimal { .. } | Type::List(_) | Type::Record(_), _) => a.clone(),
        _ => b.clone(),
    }
}

/// The common type. `what` names the expressions in a message, as in "the elements of a list".
pub(super) fn common_type(exprs: &[&Expr], what: &str) -> Result<Type, Diagnostic> {
    let has_decimal = |ty: &&Type| ty.contains(&|part| matches!(part, Type::Decimal { .. }));
    let decimals =
        exprs.iter().map(|expr| &expr.ty).filter(has_decimal).cloned().reduce(|a, b| decimals_of_both(&a, &b));
    let mut common = Type::Null;
    for expr in exprs {
        let ty = match &decimals {
            Some(decimals) => type_beside(expr, decimals),
            None => expr.ty.clone(),
        };
        let Some(wider) = common.common(&ty) else {
            let first = exprs.iter().find(|first| first.ty != Type::Null).unwrap_or(expr);
            return Err(Diagnostic::at(
                expr.span,
                format!("{what} must have a common type, but {common} and {ty} have none"),
            )
            .label(format!("this is {ty}"))
            .related(first.span, format!("this is {}", first.ty))
            .maybe_help(conversion_help(&common, &ty)));
        };
        common = wider;
    }
    Ok(common)
}

/// Widens all to their common type.
pub fn unify(exprs: Vec<Expr>, what: &str) -> Result<(Vec<Expr>, Type), Diagnostic> {
    let ty = common_type(&exprs.iter().collect::<Vec<_>>(), what)?;
    Ok((exprs.into_iter().map(|expr| widen(expr, &ty)).collect(), ty))
}

/// Advice for two types that have no common type.
pub fn conversion_help(a: &Type, b: &Type) -> Option<String> {
    let other = match (a, b) {
        (Type::String, other) | (other, Type::String) => other,
        (Type::Bool, Type::Int) | (Type::Int, Type::Bool) => return Some("convert with `int(…)` or `bool(…)`".into()),
        (Type::Int, Type::Date | Type::Timestamp | Type::Duration)
        | (Type::Date | Type::Timestamp | Type::Duration, Type::Int) => {
            return Some(
                "a duration has a unit, as in `1d` or `90s`, and a date is written `date(\"2024-01-31\")`".into(),
            );
        }
        _ => return None,
    };
    let converts = matches!(other, Type::Int | Type::Float | Type::Bool | Type::Date | Type::Timestamp);
    if converts {
        Some(format!("text is never converted by itself: use `{other}(…)` or `string(…)`"))
    } else {
        None
    }
}

/// Widens to a type that [`common_type`] could have given. Literals are rewritten, so that they keep their digits.
pub fn widen(expr: Expr, ty: &Type) -> Expr {
    if expr.ty == *ty {
        return expr;
    }
    let span = expr.span;
    match (&expr.op, ty, exact_digits(&expr)) {
        (ExprOp::Literal(Value::Null), ..) => return Expr::literal(Value::Null, ty.clone(), span),
        (_, Type::Float, Some((digits, scale))) => {
            return Expr::new(ExprOp::Exact { digits, scale }, Vec::new(), Type::Float, span);
        }
        (_, Type::Decimal { scale, .. }, Some(exact)) => {
            return match rescale(exact, *scale) {
                Some(digits) => Expr::literal(Value::Decimal(digits), ty.clone(), span),
                None => {
                    let decimal = Expr::literal(Value::Decimal(exact.0), Type::wide_decimal(exact.1), span);
                    Expr::call(Function::Widen, vec![decimal], ty.clone(), span)
                }
            };
        }
        (ExprOp::Call(Function::MakeList), Type::List(element), _) => {
            let elements = expr.args.into_iter().map(|arg| widen(arg, element)).collect();
            return Expr::call(Function::MakeList, elements, ty.clone(), span);
        }
        _ => {}
    }
    let (ExprOp::Call(Function::MakeRecord), Type::Record(own), Type::Record(wanted)) = (&expr.op, &expr.ty, ty) else {
        return Expr::call(Function::Widen, vec![expr], ty.clone(), span);
    };
    let mut parts: foldhash::HashMap<&str, Expr> = own.iter().map(|field| field.name.as_str()).zip(expr.args).collect();
    let parts = wanted.iter().filter_map(|field| Some(widen(parts.remove(field.name.as_str())?, &field.ty)));
    Expr::call(Function::MakeRecord, parts.collect(), ty.clone(), span)
}

/// An expression that must have this type, or widen to it. `needed_by` is what needs it, as in "`filter`".
pub fn expect(expr: Expr, ty: &Type, needed_by: &str) -> Result<Expr, Diagnostic> {
    if expr.ty.common(ty).as_ref() == Some(ty) {
        return Ok(widen(expr, ty));
    }
    Err(mistyped(&expr, needed_by, &ty.to_string()).maybe_help(conversion_help(&expr.ty, ty)))
}

pub fn mistyped(expr: &Expr, needed_by: &str, wanted: &str) -> Diagnostic {
    let article = if wanted.starts_with('i') { "an" } else { "a" };
    Diagnostic::at(expr.span, format!("{needed_by} needs {article} {wanted} here, but this is {}", expr.ty))
}

/// A string literal that is compared with a date or a timestamp is read as one.
pub(super) fn literal_as_time(expr: Expr, other: &Type) -> Result<Expr, Diagnostic> {
    let (Some(text), Type::Date | Type::Timestamp) = (expr.as_literal().and_then(Value::as_str), other) else {
        return Ok(expr);
    };
    if *other == Type::Date
        && let Some(days) = parse_date(text.as_bytes())
    {
        return Ok(Expr::literal(Value::Date(days), Type::Date, expr.span));
    }
    match parse_timestamp(text.as_bytes()) {
        Some(micros) => Ok(Expr::literal(Value::Timestamp(micros), Type::Timestamp, expr.span)),
        None => Err(Diagnostic::at(expr.span, format!("{text:?} is compared with a {other}, but is not one"))
            .help(r#"write it as "2024-01-31" or "2024-01-31T08:00:00Z""#)),
    }
}
