//! `abs`, rounding, and the functions of floats.

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;

use super::arithmetic;
use super::call::{Body, Call, OVERFLOW, Values, body, bools};
use super::decimal::{Digits, divide_rounding, power_of_ten};
use super::definition::{CallSite, FunctionDef, FunctionProperties, Intrinsic, never};
use super::loops::{map, zip};
use crate::compute::parse::parse_rounded_decimal;
use crate::compute::signature::UncheckedCall;
use crate::data::{MAX_DECIMAL_DIGITS, Type, Value};
use crate::support::diagnostic::Diagnostic;

pub const FUNCTIONS: &[FunctionDef] = &[
    FunctionDef {
        name: "abs",
        usage: &["abs(x)"],
        help: "A number or a duration without its sign.",
        arity: 1..=1,
        signature: abs_signature,
        can_fail: arithmetic::sign_change_can_fail,
        kernel: |site| arithmetic::abs(site.ty(0)),
        properties: FunctionProperties::intrinsic(Intrinsic::Abs),
    },
    FunctionDef {
        name: "round",
        usage: &["round(x)", "round(x, digits)"],
        help: "The number rounded to so many digits after the point, or to none. Halves go away from zero.",
        arity: 1..=2,
        signature: number_signature,
        can_fail: rounding_can_fail,
        kernel: |site| round(site.ty(0)),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "floor",
        usage: &["floor(x)"],
        help: "The greatest whole number that is not above x, in the type of x.",
        arity: 1..=1,
        signature: number_signature,
        can_fail: rounding_can_fail,
        kernel: |site| floor(site.ty(0)),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "ceil",
        usage: &["ceil(x)"],
        help: "The least whole number that is not below x, in the type of x.",
        arity: 1..=1,
        signature: number_signature,
        can_fail: rounding_can_fail,
        kernel: |site| ceil(site.ty(0)),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "sqrt",
        usage: &["sqrt(x)"],
        help: "The square root, or NaN for a negative number.",
        arity: 1..=1,
        signature: |call| call.fixed(&[Type::Float], Type::Float),
        can_fail: never,
        kernel: |_| of_float(f64::sqrt),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "ln",
        usage: &["ln(x)"],
        help: "The natural logarithm.",
        arity: 1..=1,
        signature: |call| call.fixed(&[Type::Float], Type::Float),
        can_fail: never,
        kernel: |_| of_float(f64::ln),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "log10",
        usage: &["log10(x)"],
        help: "The logarithm to base 10.",
        arity: 1..=1,
        signature: |call| call.fixed(&[Type::Float], Type::Float),
        can_fail: never,
        kernel: |_| of_float(f64::log10),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "log2",
        usage: &["log2(x)"],
        help: "The logarithm to base 2.",
        arity: 1..=1,
        signature: |call| call.fixed(&[Type::Float], Type::Float),
        can_fail: never,
        kernel: |_| of_float(f64::log2),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "exp",
        usage: &["exp(x)"],
        help: "The number e to the power of x.",
        arity: 1..=1,
        signature: |call| call.fixed(&[Type::Float], Type::Float),
        can_fail: never,
        kernel: |_| of_float(f64::exp),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "pow",
        usage: &["pow(x, y)"],
        help: "The number x to the power of y, as a float.",
        arity: 2..=2,
        signature: |call| call.fixed(&[Type::Float, Type::Float], Type::Float),
        can_fail: never,
        kernel: |_| body(pow),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "sign",
        usage: &["sign(x)"],
        help: "The int -1, 0 or 1, for a number or a duration below, at or above zero.",
        arity: 1..=1,
        signature: |call| abs_signature(call).and(Ok(Type::Int)),
        can_fail: never,
        kernel: |site| sign(site.ty(0)),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "is_nan",
        usage: &["is_nan(x)"],
        help: "Whether the float is NaN.",
        arity: 1..=1,
        signature: |call| call.fixed(&[Type::Float], Type::Bool),
        can_fail: never,
        kernel: |_| body(is_nan),
        properties: FunctionProperties::DEFAULT,
    },
];

fn abs_signature(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    if call.ty(0) == Type::Duration { Ok(Type::Duration) } else { number_signature(call) }
}

/// Takes a number, and perhaps a count of digits. The result keeps the number's type.
fn number_signature(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    let ty = call.ty(0);
    let result = match ty {
        // Rounding up can add a digit, and every computed decimal has room for it.
        Type::Decimal { scale, .. } => Type::wide_decimal(scale),
        Type::Int | Type::Float | Type::Null => ty.clone(),
        _ => return Err(call.mistyped(0, "number")),
    };
    call.fixed(&[ty, Type::Int], result)
}

/// Rounding up can add a digit, for which an int or a decimal may have no room.
fn rounding_can_fail(site: &CallSite) -> bool {
    let has_digits = site.arguments.len() == 2;
    match site.ty(0) {
        Type::Int => has_digits && !matches!(site.constant(1), Some(Value::Int(0..))),
        decimal @ Type::Decimal { .. } => has_digits || Digits::of(site.result).whole() <= Digits::of(decimal).whole(),
        _ => false,
    }
}

pub fn of_float(compute: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Body {
    body(move |call| map(call, &compute))
}

fn pow(call: &mut Call) -> ArrayRef {
    zip(call, f64::powf)
}

fn sign(ty: &Type) -> Body {
    match ty {
        Type::Float => body(|call| map(call, |value: f64| i64::from(value > 0.0) - i64::from(value < 0.0))),
        Type::Decimal { .. } => body(|call| map(call, |value: i128| value.signum() as i64)),
        _ => body(|call| map(call, i64::signum)),
    }
}

fn is_nan(call: &mut Call) -> ArrayRef {
    let values = call.values::<f64>(0);
    bools(BooleanBuffer::collect_bool(call.rows, |row| values.get(row).is_nan()))
}

fn floor(ty: &Type) -> Body {
    to_whole(ty, f64::floor, |value, one| value.div_euclid(one))
}

fn ceil(ty: &Type) -> Body {
    to_whole(ty, f64::ceil, |value, one| -(-value).div_euclid(one))
}

/// `count_ones` divides a decimal's digits by those of 1, rounding as `of_floats` does.
fn to_whole(ty: &Type, of_floats: fn(f64) -> f64, count_ones: fn(i128, i128) -> i128) -> Body {
    match *ty {
        Type::Float => of_float(of_floats),
        Type::Decimal { scale, .. } => body(move |call| {
            let (values, result) = (call.values(0), result_digits(call));
            call.try_numbers(|row| result.rescale(count_ones(values.get(row), power_of_ten(scale)), 0))
        }),
        _ => body(|call| call.array(0)),
    }
}

fn result_digits(call: &Call) -> Digits {
    match *call.result {
        arrow::datatypes::DataType::Decimal128(precision, scale) => Digits { precision, scale: scale as u8 },
        _ => Digits::INT,
    }
}

fn round(ty: &Type) -> Body {
    fn places<'a>(call: &Call<'a>) -> Values<'a, i64> {
        if call.arguments.len() == 2 { call.values(1) } else { Values(&[0]) }
    }
    match *ty {
        Type::Float => body(|call| {
            let (values, places) = (call.values(0), places(call));
            call.try_numbers(|row| Ok(round_float(values.get(row), places.get(row))))
        }),
        Type::Decimal { scale, .. } => body(move |call| {
            let (values, places, result) = (call.values(0), places(call), result_digits(call));
            call.try_numbers(|row| {
                result.rescale(round_off(values.get(row), (scale as i64).saturating_sub(places.get(row))), scale)
            })
        }),
        _ => body(|call| {
            let (values, places) = (call.values::<i64>(0), places(call));
            call.try_numbers(|row| {
                i64::try_from(round_off(values.get(row) as i128, places.get(row).saturating_neg())).or(Err(OVERFLOW))
            })
        }),
    }
}

/// Rounds so that the last `zeros` digits are zero.
#[inline]
fn round_off(value: i128, zeros: i64) -> i128 {
    if zeros <= 0 {
        return value;
    }
    if zeros > MAX_DECIMAL_DIGITS as i64 {
        return 0;
    }
    let unit = power_of_ten(zeros as u8);
    divide_rounding(value, unit).saturating_mul(unit)
}

/// Rounds the digits that the float is shown with: 2.675 is a half, although the float is a little less.
#[inline]
fn round_float(value: f64, places: i64) -> f64 {
    if places == 0 {
        return value.round();
    }
    if (1..=18).contains(&places) {
        let factor = power_of_ten(places as u8) as i64 as f64;
        let scaled = value.abs() * factor;
        // Below this a float has digits to spare, so the half is a different float from both of its neighbours.
        if scaled < 1e14 {
            let below = scaled as i64 as f64;
            let rounds_up = value.abs() >= (below + 0.5) / factor;
            return ((below + rounds_up as u8 as f64) / factor).copysign(value);
        }
    }
    round_float_by_text(value, places.clamp(-400, 400))
}

fn round_float_by_text(value: f64, places: i64) -> f64 {
    let rounded = || {
        let text = format!("{value:e}");
        let (digits, exponent) = text.split_once('e')?;
        let shifted = format!("{digits}e{}", exponent.parse::<i64>().ok()? + places);
        let units = parse_rounded_decimal(shifted.as_bytes(), MAX_DECIMAL_DIGITS, 0)?;
        format!("{units}e{}", -places).parse::<f64>().ok()
    };
    // What is left is not finite, or has no digits that far down.
    rounded().map_or(value, |rounded| rounded.copysign(value))
}
