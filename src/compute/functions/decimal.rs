//! Exact arithmetic on decimals. Values that fit 64 bits, as nearly all do, take a path that cannot overflow.

use arrow::datatypes::i256;

use super::Arithmetic;
use super::call::{Body, OVERFLOW, body};
use super::loops::zip_or_redo;
use crate::compute::parse::{POWERS_OF_TEN, parse_float};
use crate::data::{MAX_DECIMAL_DIGITS, Type};

/// The precision and scale of a decimal, or of the decimal that holds every int.
#[derive(Clone, Copy)]
pub struct Digits {
    pub precision: u8,
    pub scale: u8,
}

impl Digits {
    pub const INT: Digits = Digits { precision: 19, scale: 0 };

    pub fn of(ty: &Type) -> Digits {
        if let &Type::Decimal { precision, scale } = ty { Digits { precision, scale } } else { Digits::INT }
    }

    /// How many digits there are before the point.
    pub fn whole(self) -> u8 {
        self.precision - self.scale
    }

    /// Refuses a value with too many digits.
    #[inline]
    pub fn check(self, value: i128) -> Result<i128, &'static str> {
        if value.unsigned_abs() < power_of_ten(self.precision) as u128 { Ok(value) } else { Err(OVERFLOW) }
    }

    /// A value of another scale at this one, with halves rounded away from zero.
    #[inline]
    pub fn rescale(self, value: i128, scale: u8) -> Result<i128, &'static str> {
        self.check(match self.scale.checked_sub(scale) {
            Some(zeros) => scale_up(value, zeros),
            None => divide_rounding(value, power_of_ten(scale - self.scale)),
        })
    }
}

#[inline]
pub fn power_of_ten(exponent: u8) -> i128 {
    POWERS_OF_TEN[exponent as usize]
}

#[inline]
fn exceeds_64_bits(value: i128) -> bool {
    value as i64 as i128 != value
}

#[inline]
fn product_of_64_bits(a: i128, b: i128) -> i128 {
    a as i64 as i128 * b as i64 as i128
}

/// Appends zeros. A value that gets too large becomes one that is beyond every decimal.
#[inline]
pub fn scale_up(value: i128, zeros: u8) -> i128 {
    let factor = power_of_ten(zeros);
    if exceeds_64_bits(value) | exceeds_64_bits(factor) {
        value.saturating_mul(factor)
    } else {
        product_of_64_bits(value, factor)
    }
}

/// Divides by a positive number, with halves rounded away from zero.
#[inline]
pub fn divide_rounding(value: i128, divisor: i128) -> i128 {
    let magnitude = (value.unsigned_abs() + divisor as u128 / 2) / divisor as u128;
    (magnitude as i128).wrapping_mul(value.signum())
}

/// The float nearest to a decimal.
#[inline]
pub fn to_float(value: i128, scale: u8) -> f64 {
    // A division of two exact floats is correctly rounded.
    if value.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS && scale <= 18 {
        value as i64 as f64 / power_of_ten(scale) as i64 as f64
    } else {
        to_float_by_text(value, scale)
    }
}

fn to_float_by_text(value: i128, scale: u8) -> f64 {
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(value).as_bytes();
    let mut text = [0; 44];
    text[..digits.len()].copy_from_slice(digits);
    text[digits.len()..][..4].copy_from_slice(&[b'e', b'-', b'0' + scale / 10, b'0' + scale % 10]);
    parse_float(&text[..digits.len() + 4]).expect("digits and an exponent are a float")
}

/// `+`, `-` or `*`.
pub fn binary(operator: Arithmetic, left: &Type, right: &Type, result: &Type) -> Body {
    let (left, right, result) = (Digits::of(left), Digits::of(right), Digits::of(result));
    let wide = i256::from_i128;
    if operator == Arithmetic::Multiply {
        let scale = left.scale + right.scale;
        let exact = move |a, b| fit_to_result(wide(a).wrapping_mul(wide(b)), scale, result);
        return with_fast_path(result, scale, true, product_of_64_bits, exact);
    }
    let scale = left.scale.max(right.scale);
    let sign = if operator == Arithmetic::Subtract { -1 } else { 1 };
    // The factors that bring each side to the common scale.
    let (x, y) = (power_of_ten(scale - left.scale), sign * power_of_ten(scale - right.scale));
    let exact = move |a, b| fit_to_result(wide(a) * wide(x) + wide(b) * wide(y), scale, result);
    if left.scale == right.scale {
        let fast = move |a: i128, b: i128| if sign < 0 { a.wrapping_sub(b) } else { a.wrapping_add(b) };
        return with_fast_path(result, scale, true, fast, exact);
    }
    let fast = move |a, b| product_of_64_bits(a, x).wrapping_add(product_of_64_bits(b, y));
    with_fast_path(result, scale, !exceeds_64_bits(x) && !exceeds_64_bits(y), fast, exact)
}

/// `fast` gives at most 38 digits at `scale`. It is right for values of 64 bits, if `is_usable`.
fn with_fast_path(
    result: Digits,
    scale: u8,
    is_usable: bool,
    fast: impl Fn(i128, i128) -> i128 + Send + Sync + 'static,
    exact: impl Fn(i128, i128) -> Result<i128, &'static str> + Send + Sync + 'static,
) -> Body {
    let is_usable = is_usable && result.precision == MAX_DECIMAL_DIGITS && result.scale == scale;
    body(move |call| {
        let (left, right) = (call.values(0), call.values(1));
        zip_or_redo(
            call,
            left,
            right,
            |a, b| (fast(a, b), !is_usable | exceeds_64_bits(a) | exceeds_64_bits(b)),
            &exact,
        )
    })
}

/// Rounds an exact value of this scale to the result's, and checks its size.
fn fit_to_result(value: i256, scale: u8, result: Digits) -> Result<i128, &'static str> {
    if scale <= result.scale {
        return result.rescale(value.to_i128().ok_or(OVERFLOW)?, scale);
    }
    let divisor = i256::from_i128(10).wrapping_pow((scale - result.scale) as u32);
    let half = divisor / i256::from_i128(2) * value.signum();
    result.check(((value + half) / divisor).to_i128().ok_or(OVERFLOW)?)
}
