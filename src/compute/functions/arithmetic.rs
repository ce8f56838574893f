//! `+ - * / // %`, negation and `abs`. Ints, timestamps and durations are all 64-bit numbers here.

use arrow::array::ArrayRef;

use super::call::{Body, Call, OVERFLOW, body};
use super::decimal::Digits;
use super::definition::CallSite;
use super::loops::{Divisor, map, map_checked, zip, zip_checked};
use super::time::OUT_OF_RANGE;
use super::{Arithmetic, decimal};
use crate::compute::calendar::TIMESTAMPS;
use crate::data::{Type, Value};

const DIVISION_BY_ZERO: &str = "division by zero";

pub fn binary(operator: Arithmetic, left: &Type, right: &Type, result: &Type) -> Body {
    use Arithmetic::*;
    match (operator, result) {
        (Divide, _) if *left == Type::Duration => {
            body(|call| zip_checked(call, DIVISION_BY_ZERO, |a: i64, b| (a as f64 / b as f64, b == 0)))
        }
        (Divide, _) => body(|call| zip_checked(call, DIVISION_BY_ZERO, |a: f64, b| (a / b, b == 0.0))),
        (FloorDivide, _) => body(floor_divide),
        (Modulo, _) => body(modulo),
        (_, Type::Decimal { .. }) => decimal::binary(operator, left, right, result),
        (Add, Type::Float) => body(|call| zip(call, |a: f64, b| a + b)),
        (Subtract, Type::Float) => body(|call| zip(call, |a: f64, b| a - b)),
        (Multiply, Type::Float) => body(|call| zip(call, |a: f64, b| a * b)),
        (Add, Type::Timestamp) => body(|call| zip_checked(call, OUT_OF_RANGE, |a, b| as_timestamp(add(a, b)))),
        (Subtract, Type::Timestamp) => {
            body(|call| zip_checked(call, OUT_OF_RANGE, |a, b| as_timestamp(subtract(a, b))))
        }
        (Add, _) => body(|call| zip_checked(call, OVERFLOW, add)),
        (Subtract, _) => body(|call| zip_checked(call, OVERFLOW, subtract)),
        (Multiply, _) => body(|call| zip_checked(call, OVERFLOW, i64::overflowing_mul)),
    }
}

pub fn binary_can_fail(operator: Arithmetic, site: &CallSite) -> bool {
    use Arithmetic::*;
    let (left, right) = (Digits::of(site.ty(0)), Digits::of(site.ty(1)));
    let result = site.result;
    match (operator, result) {
        (Divide | FloorDivide | Modulo, _) => match site.constant(1) {
            Some(&Value::Float(divisor)) => divisor == 0.0,
            Some(&Value::Int(divisor) | &Value::Duration(divisor)) => {
                divisor == 0 || (divisor == -1 && operator == FloorDivide)
            }
            _ => true,
        },
        (_, Type::Float) => false,
        (Multiply, &Type::Decimal { scale, .. }) => {
            scale != left.scale + right.scale || left.whole() + right.whole() > Digits::of(result).whole()
        }
        (_, Type::Decimal { .. }) => left.whole().max(right.whole()) >= Digits::of(result).whole(),
        // Two timestamps are never further apart than a duration can say.
        (Subtract, Type::Duration) => *site.ty(0) != Type::Timestamp,
        _ => true,
    }
}

/// Finds overflow from the signs, since the processor's flag keeps a loop from being vectorised.
#[inline]
fn add(a: i64, b: i64) -> (i64, bool) {
    let sum = a.wrapping_add(b);
    (sum, (a ^ sum) & (b ^ sum) < 0)
}

#[inline]
fn subtract(a: i64, b: i64) -> (i64, bool) {
    let difference = a.wrapping_sub(b);
    (difference, (a ^ b) & (a ^ difference) < 0)
}

#[inline]
fn as_timestamp((micros, overflowed): (i64, bool)) -> (i64, bool) {
    (micros, overflowed | !TIMESTAMPS.contains(&micros))
}

fn floor_divide(call: &mut Call) -> ArrayRef {
    let (left, right) = (call.values::<i64>(0), call.values::<i64>(1));
    if let Some(divisor) = right.constant().and_then(Divisor::new) {
        return call.numbers(divisor.map_quotients(left.0, |_, quotient| quotient));
    }
    call.try_numbers(|row| {
        let (a, b) = (left.get(row), right.get(row));
        let quotient = a.checked_div(b).ok_or(if b == 0 { DIVISION_BY_ZERO } else { OVERFLOW })?;
        Ok(quotient - (a % b != 0 && (a ^ b) < 0) as i64)
    })
}

fn modulo(call: &mut Call) -> ArrayRef {
    let (left, right) = (call.values::<i64>(0), call.values::<i64>(1));
    if let Some(divisor) = right.constant().and_then(Divisor::new) {
        return call.numbers(divisor.map_quotients(left.0, |a, quotient| divisor.remainder(a, quotient)));
    }
    call.try_numbers(|row| {
        let (a, b) = (left.get(row), right.get(row));
        if b == 0 {
            return Err(DIVISION_BY_ZERO);
        }
        let remainder = a.wrapping_rem(b);
        Ok(if remainder != 0 && (remainder ^ b) < 0 { remainder + b } else { remainder })
    })
}

/// For negation and `abs`. The least 64-bit number has no opposite.
pub fn sign_change_can_fail(site: &CallSite) -> bool {
    matches!(site.ty(0), Type::Int | Type::Duration)
}

pub fn negate(ty: &Type) -> Body {
    match ty {
        Type::Float => body(|call| map(call, |value: f64| -value)),
        Type::Decimal { .. } => body(|call| map(call, i128::wrapping_neg)),
        _ => body(|call| map_checked(call, OVERFLOW, i64::overflowing_neg)),
    }
}

pub fn abs(ty: &Type) -> Body {
    match ty {
        Type::Float => body(|call| map(call, f64::abs)),
        Type::Decimal { .. } => body(|call| map(call, i128::wrapping_abs)),
        _ => body(|call| map_checked(call, OVERFLOW, i64::overflowing_abs)),
    }
}
