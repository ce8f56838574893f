//! The types of the unary and binary operators, of `if`, and of `.` and `[]`.

use super::coerce::{self, exact_digits, expect, mistyped, rescale, unify, widen};
use super::row::find_name;
use crate::compute::functions::{Arithmetic, Comparison, Function};
use crate::data::{MAX_DECIMAL_DIGITS, Type, Value};
use crate::plan::{Expr, ExprOp};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, BinaryOp, ExprKind, Literal, Name, UnaryOp};

pub(super) fn literal(literal: &Literal, span: Span) -> Result<Expr, Diagnostic> {
    let (value, ty) = match literal {
        Literal::Null => (Value::Null, Type::Null),
        Literal::Bool(value) => (Value::Bool(*value), Type::Bool),
        Literal::Int(value) => {
            let too_large = |_| {
                Diagnostic::at(span, "this number is too large for an int")
                    .help("write it with a point to make it a float or a decimal")
            };
            (Value::Int(i64::try_from(*value).map_err(too_large)?), Type::Int)
        }
        Literal::Exact { digits, scale } => return Ok(exact(*digits, *scale, span)),
        Literal::Float(value) => (Value::Float(*value), Type::Float),
        Literal::String(text) => (Value::String(text.as_str().into()), Type::String),
        Literal::Duration(micros) => (Value::Duration(*micros), Type::Duration),
    };
    Ok(Expr::literal(value, ty, span))
}

fn exact(digits: i128, scale: u8, span: Span) -> Expr {
    Expr::new(ExprOp::Exact { digits, scale }, Vec::new(), Type::Float, span)
}

pub(super) fn unary(op: UnaryOp, operand: Expr, span: Span) -> Result<Expr, Diagnostic> {
    let test = |function, operand| Expr::call(function, vec![operand], Type::Bool, span);
    Ok(match op {
        UnaryOp::Not => test(Function::Not, expect(operand, &Type::Bool, "`not`")?),
        UnaryOp::IsNull => test(Function::IsNull, operand),
        UnaryOp::IsNotNull => test(Function::Not, test(Function::IsNull, operand)),
        UnaryOp::Negate => match (&operand.op, operand.ty.clone()) {
            // `-0.0` is a float that has no exact digits.
            (ExprOp::Exact { digits, scale }, _) if *digits != 0 => exact(-digits, *scale, span),
            (ExprOp::Literal(Value::Int(value)), ty) if *value != i64::MIN => {
                Expr::literal(Value::Int(-value), ty, span)
            }
            (_, ty) if ty.is_number() || matches!(ty, Type::Duration | Type::Null) => {
                Expr::call(Function::Negate, vec![operand], ty, span)
            }
            _ => return Err(mistyped(&operand, "`-`", "number or a duration")),
        },
    })
}

/// Refuses `x == null` and `a ?? 0 + 1`, which parse but do not mean what they seem to.
pub(super) fn check_misleading(
    op: BinaryOp,
    left: &ast::Expr,
    right: &ast::Expr,
    span: Span,
) -> Result<(), Diagnostic> {
    let is_null = |side: &ast::Expr| matches!(side.kind, ExprKind::Literal(Literal::Null));
    let is_bare_arithmetic =
        |side: &ast::Expr| !side.bracketed && matches!(side.kind, ExprKind::Binary(op, ..) if op.is_arithmetic());
    match op {
        BinaryOp::Equal | BinaryOp::NotEqual if is_null(left) || is_null(right) => {
            let test = if op == BinaryOp::Equal {
                "write `x is null`"
            } else {
                "write `x is not null`, the opposite of `x is null`"
            };
            Err(Diagnostic::at(span, "comparing with null always gives null").help(test))
        }
        BinaryOp::Coalesce if is_bare_arithmetic(left) || is_bare_arithmetic(right) => {
            Err(Diagnostic::at(span, "arithmetic beside `??` needs brackets")
                .help("write `(a ?? 0) + 1` or `a ?? (0 + 1)`"))
        }
        _ => Ok(()),
    }
}

/// For `city == Oslo`, where `Oslo` is no field.
pub(super) fn quotes_help(op: BinaryOp, left: &Expr, right: &ast::Expr) -> Option<String> {
    let compares_text = matches!(op, BinaryOp::Equal | BinaryOp::NotEqual) && left.ty == Type::String;
    if !compares_text {
        return None;
    }
    Some(format!("if it is text, it needs quotes: {:?}", right.as_name()?.text))
}

pub fn binary(op: BinaryOp, left: Expr, right: Expr, span: Span) -> Result<Expr, Diagnostic> {
    let connect = |op, needed_by, left, right| {
        Ok(Expr::new(
            op,
            vec![expect(left, &Type::Bool, needed_by)?, expect(right, &Type::Bool, needed_by)?],
            Type::Bool,
            span,
        ))
    };
    match op {
        BinaryOp::Or => connect(ExprOp::Or, "`or`", left, right),
        BinaryOp::And => connect(ExprOp::And, "`and`", left, right),
        BinaryOp::Equal => compare(Comparison::Equal, left, right, span),
        BinaryOp::NotEqual => compare(Comparison::NotEqual, left, right, span),
        BinaryOp::Less => compare(Comparison::Less, left, right, span),
        BinaryOp::LessOrEqual => compare(Comparison::LessOrEqual, left, right, span),
        BinaryOp::Greater => compare(Comparison::Greater, left, right, span),
        BinaryOp::GreaterOrEqual => compare(Comparison::GreaterOrEqual, left, right, span),
        BinaryOp::In | BinaryOp::NotIn => {
            let (value, list) = value_and_list(left, right, "`in`")?;
            let is_in = Expr::call(Function::In, vec![value, list], Type::Bool, span);
            if op == BinaryOp::In { Ok(is_in) } else { unary(UnaryOp::Not, is_in, span) }
        }
        BinaryOp::Coalesce => {
            let (sides, ty) = unify(vec![left, right], "the sides of `??`")?;
            Ok(Expr::new(ExprOp::Coalesce, sides, ty, span))
        }
        BinaryOp::Add => arithmetic(Arithmetic::Add, "+", left, right, span),
        BinaryOp::Subtract => arithmetic(Arithmetic::Subtract, "-", left, right, span),
        BinaryOp::Multiply => arithmetic(Arithmetic::Multiply, "*", left, right, span),
        BinaryOp::Divide => arithmetic(Arithmetic::Divide, "/", left, right, span),
        BinaryOp::FloorDivide => arithmetic(Arithmetic::FloorDivide, "//", left, right, span),
        BinaryOp::Modulo => arithmetic(Arithmetic::Modulo, "%", left, right, span),
    }
}

pub(super) fn conditional(condition: Expr, then: Expr, otherwise: Expr, span: Span) -> Result<Expr, Diagnostic> {
    let condition = expect(condition, &Type::Bool, "`if`")?;
    let (mut args, ty) = unify(vec![then, otherwise], "the branches of `if`")?;
    args.insert(0, condition);
    Ok(Expr::new(ExprOp::If, args, ty, span))
}

pub(super) fn record_field(record: Expr, name: &Name, span: Span) -> Result<Expr, Diagnostic> {
    let Type::Record(fields) = record.ty.clone() else {
        if record.ty == Type::Null {
            return Ok(Expr { span, ..record });
        }
        let error = mistyped(&record, &format!("`.{}`", name.text), "record");
        return Err(match record.ty {
            Type::String => error.help("to read JSON text, use `parse_json(text, {name: type})`"),
            _ => error,
        });
    };
    let position =
        find_name(&name.text, name.span, &fields.iter().map(|field| field.name.as_str()).collect::<Vec<_>>())?;
    Ok(Expr::call(Function::RecordField(position), vec![record], fields[position].ty.clone(), span))
}

pub(super) fn index(list: Expr, position: Expr, span: Span) -> Result<Expr, Diagnostic> {
    if list.ty == Type::String {
        let help = "for a part of a string, use `substring(s, start, length)`";
        return Err(mistyped(&list, "an index", "list").help(help));
    }
    let (list, element) = expect_list(list, "an index")?;
    Ok(Expr::call(Function::Index, vec![list, expect(position, &Type::Int, "an index")?], element, span))
}

/// A list, with the type of its elements.
pub fn expect_list(list: Expr, needed_by: &str) -> Result<(Expr, Type), Diagnostic> {
    match list.ty.clone() {
        Type::List(element) => Ok((list, (*element).clone())),
        Type::Null => Ok((widen(list, &Type::list(Type::Null)), Type::Null)),
        _ => Err(mistyped(&list, needed_by, "list")),
    }
}

/// Brings a value and the elements of a list to one type.
pub(super) fn value_and_list(value: Expr, list: Expr, needed_by: &str) -> Result<(Expr, Expr), Diagnostic> {
    let (mut list, element) = expect_list(list, needed_by).map_err(|error| error.help("a list is written `[1, 2]`"))?;
    let value = coerce::literal_as_time(value, &element)?;
    // As in `day in ["2024-01-31", "2024-02-29"]`.
    if list.op == ExprOp::Call(Function::MakeList) && element == Type::String && value.ty != Type::String {
        let times = list.args.into_iter().map(|element| match element.as_literal() {
            Some(Value::Null) => Ok(Expr { ty: Type::Null, ..element }),
            _ => coerce::literal_as_time(element, &value.ty),
        });
        list = make_list(times.collect::<Result<_, _>>()?, list.span)?;
    }
    let alone = Expr::call(Function::MakeList, vec![value.clone()], Type::list(value.ty.clone()), value.span);
    let Ok(Type::List(element)) = coerce::common_type(&[&alone, &list], "") else {
        return Err(mismatch(&format!("look for {} in {}", value.ty, list.ty), &value, &list));
    };
    Ok((widen(value, &element), widen(list, &Type::List(element))))
}

pub fn make_list(elements: Vec<Expr>, span: Span) -> Result<Expr, Diagnostic> {
    let (elements, ty) = unify(elements, "the elements of a list")?;
    Ok(Expr::call(Function::MakeList, elements, Type::list(ty), span))
}

fn mismatch(action: &str, left: &Expr, right: &Expr) -> Diagnostic {
    Diagnostic::at(left.span, format!("cannot {action}"))
        .label(format!("this is {}", left.ty))
        .related(right.span, format!("this is {}", right.ty))
        .maybe_help(coerce::conversion_help(&left.ty, &right.ty))
}

/// Decimals of different scales need no common type, and widening to one could overflow.
fn as_decimal(expr: Expr) -> Expr {
    let ty = match coerce::type_beside(&expr, &Type::wide_decimal(0)) {
        decimal @ Type::Decimal { .. } => decimal,
        _ => Type::wide_decimal(0),
    };
    widen(expr, &ty)
}

fn compare(comparison: Comparison, left: Expr, right: Expr, span: Span) -> Result<Expr, Diagnostic> {
    let left = coerce::literal_as_time(left, &right.ty)?;
    let right = coerce::literal_as_time(right, &left.ty)?;
    let sides = match coerce::common_type(&[&left, &right], "") {
        Ok(Type::Decimal { .. }) => vec![as_decimal(left), as_decimal(right)],
        Ok(ty) => vec![widen(left, &ty), widen(right, &ty)],
        Err(_) => return Err(mismatch(&format!("compare {} with {}", left.ty, right.ty), &left, &right)),
    };
    Ok(Expr::call(Function::Compare(comparison), sides, Type::Bool, span))
}

fn arithmetic(op: Arithmetic, symbol: &str, left: Expr, right: Expr, span: Span) -> Result<Expr, Diagnostic> {
    use Arithmetic::*;
    use Type::{Date, Duration, Float, Int, Null, Timestamp};
    if let Some(exact) = fold_exact_literals(op, &left, &right, span) {
        return Ok(exact);
    }
    let common = coerce::common_type(&[&left, &right], "").ok();
    let (left_type, right_type, result) = match (op, &left.ty, &right.ty, common) {
        (FloorDivide | Modulo, .., Some(Int | Null)) | (Add | Subtract | Multiply, .., Some(Int)) => (Int, Int, Int),
        (Divide, .., Some(Int | Float | Type::Decimal { .. } | Null)) => (Float, Float, Float),
        (Divide, .., Some(Duration)) => (Duration, Duration, Float),
        (Add | Subtract | Multiply, .., Some(Type::Decimal { .. })) => {
            return decimal_arithmetic(op, left, right, span);
        }
        (Add | Subtract | Multiply, .., Some(ty @ (Float | Null))) | (Add | Subtract, .., Some(ty @ Duration)) => {
            (ty.clone(), ty.clone(), ty)
        }
        (Add, .., Some(ty @ (Type::String | Type::List(_)))) => {
            return Ok(Expr::call(Function::Concat, vec![widen(left, &ty), widen(right, &ty)], ty, span));
        }
        (Subtract, .., Some(Date | Timestamp)) => (Timestamp, Timestamp, Duration),
        (Add | Subtract, Date | Timestamp, Duration | Null, _) => (Timestamp, Duration, Timestamp),
        (Add, Duration | Null, Date | Timestamp, _) => (Duration, Timestamp, Timestamp),
        (Multiply, Duration, Int | Null, _) => (Duration, Int, Duration),
        (Multiply, Int | Null, Duration, _) => (Int, Duration, Duration),
        _ => {
            let error = mismatch(&format!("apply `{symbol}` to {} and {}", left.ty, right.ty), &left, &right);
            let takes_only_ints = matches!(op, FloorDivide | Modulo);
            return Err(if takes_only_ints { error.help(format!("`{symbol}` takes ints")) } else { error });
        }
    };
    Ok(Expr::call(Function::Arithmetic(op), vec![widen(left, &left_type), widen(right, &right_type)], result, span))
}

fn decimal_arithmetic(op: Arithmetic, left: Expr, right: Expr, span: Span) -> Result<Expr, Diagnostic> {
    let sides = vec![as_decimal(left), as_decimal(right)];
    let scales = sides.iter().map(|side| if let Type::Decimal { scale, .. } = side.ty { scale } else { 0 });
    let scale = if op == Arithmetic::Multiply { scales.sum() } else { scales.max().unwrap_or(0) };
    if scale > MAX_DECIMAL_DIGITS {
        let message =
            format!("this product has {scale} digits after the point, and a decimal has at most {MAX_DECIMAL_DIGITS}");
        return Err(Diagnostic::at(span, message).help("round a factor with `decimal(x, 38, 6)`, or use `float(x)`"));
    }
    Ok(Expr::call(Function::Arithmetic(op), sides, Type::wide_decimal(scale), span))
}

/// `+ - *` on literals alone give a literal, as long as its digits fit.
fn fold_exact_literals(op: Arithmetic, left: &Expr, right: &Expr, span: Span) -> Option<Expr> {
    let (a, b) = (exact_digits(left)?, exact_digits(right)?);
    let wider = a.1.max(b.1);
    let (digits, scale) = match op {
        Arithmetic::Add => (rescale(a, wider)?.checked_add(rescale(b, wider)?)?, wider),
        Arithmetic::Subtract => (rescale(a, wider)?.checked_sub(rescale(b, wider)?)?, wider),
        Arithmetic::Multiply => (a.0.checked_mul(b.0)?, a.1 + b.1),
        _ => return None,
    };
    if left.ty == Type::Int && right.ty == Type::Int {
        return Some(Expr::literal(Value::Int(digits.try_into().ok()?), Type::Int, span));
    }
    Some(exact(rescale((digits, scale), scale)?, scale, span))
}
