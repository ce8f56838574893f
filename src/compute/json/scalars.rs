//! Converts one simple JSON value. Each function takes where the value starts, and gives it with where it ends.

use super::error::{JsonErrorKind, JsonResult};
use super::search::end_of_digits;
use super::syntax::JsonText;
use crate::compute::parse::{parse_decimal, parse_float, parse_int, parse_timestamp};

#[inline(always)]
pub fn int(text: &JsonText, at: usize, depth: usize) -> JsonResult<(i64, usize)> {
    let end = text.skip_value(at, depth)?;
    let word = &text.bytes()[at..end];
    let int = parse_int(word).or_else(|| whole_number(word));
    Ok((int.ok_or_else(|| JsonErrorKind::Misfit("expected a whole number within 64 bits").at(at))?, end))
}

/// An int that is written like `2.0` or `1e3`.
#[cold]
fn whole_number(word: &[u8]) -> Option<i64> {
    parse_decimal(word, 19, 0)?.try_into().ok()
}

#[inline(always)]
pub fn float(text: &JsonText, at: usize, depth: usize, may_round: bool) -> JsonResult<(f64, usize)> {
    let end = text.skip_value(at, depth)?;
    let word = &text.bytes()[at..end];
    match parse_float(word) {
        Some(float) if float.abs() < EXACT_INTEGERS => Ok((float, end)),
        parsed => {
            Ok((unusual_float(word, parsed, may_round).map_err(|reason| JsonErrorKind::Misfit(reason).at(at))?, end))
        }
    }
}

/// A float holds every integer below this.
const EXACT_INTEGERS: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

#[cold]
fn unusual_float(word: &[u8], parsed: Option<f64>, may_round: bool) -> Result<f64, &'static str> {
    if let Some(float) = non_finite(word) {
        return Ok(float);
    }
    let float = parsed.ok_or("expected a number")?;
    if float.is_infinite() {
        Err("the number is too large for a float")
    } else if !may_round && is_integer(word) && !parse_int(word).is_some_and(is_exact_float) {
        Err("a float could not keep every digit")
    } else {
        Ok(float)
    }
}

pub fn non_finite(word: &[u8]) -> Option<f64> {
    match word {
        b"\"NaN\"" | b"NaN" => Some(f64::NAN),
        b"\"inf\"" | b"Infinity" => Some(f64::INFINITY),
        b"\"-inf\"" | b"-Infinity" => Some(f64::NEG_INFINITY),
        _ => None,
    }
}

/// Whether a JSON value is a number with no point and no exponent.
pub fn is_integer(word: &[u8]) -> bool {
    end_of_digits(word, usize::from(word.starts_with(b"-"))) == word.len()
}

pub fn is_exact_float(int: i64) -> bool {
    int as f64 as i128 == i128::from(int)
}

/// From a number, or from a string, which is how many programs keep a decimal from being read as a float.
pub fn decimal(text: &JsonText, at: usize, depth: usize, precision: u8, scale: u8) -> JsonResult<(i128, usize)> {
    const REASON: &str = "expected a number with no more digits than the decimal has";
    let parse = |digits: &[u8]| parse_decimal(digits, precision, scale);
    if text.byte(at) == b'"' {
        return quoted(text, at, parse, REASON);
    }
    let end = text.skip_value(at, depth)?;
    Ok((parse(&text.bytes()[at..end]).ok_or_else(|| JsonErrorKind::Misfit(REASON).at(at))?, end))
}

pub fn timestamp(text: &JsonText, at: usize, may_round: bool) -> JsonResult<(i64, usize)> {
    if may_round {
        quoted(text, at, parse_timestamp, "expected a timestamp")
    } else {
        quoted(text, at, parse_exact_timestamp, "expected a timestamp in whole microseconds")
    }
}

#[inline]
pub fn parse_exact_timestamp(string: &[u8]) -> Option<i64> {
    const POINT: usize = "2024-01-31T08:00:00".len();
    let loses_digits = matches!(string.get(POINT), Some(b'.' | b','))
        && string[POINT + 1..end_of_digits(string, POINT + 1)].iter().skip(6).any(|&digit| digit != b'0');
    if loses_digits { None } else { parse_timestamp(string) }
}

/// A value that is written as a string.
#[inline]
pub fn quoted<T>(
    text: &JsonText,
    at: usize,
    parse: impl Fn(&[u8]) -> Option<T>,
    reason: &'static str,
) -> JsonResult<(T, usize)> {
    let string = text.string(at)?;
    let value = parse(text.unquote(string)?.as_bytes()).ok_or_else(|| JsonErrorKind::Misfit(reason).at(at))?;
    Ok((value, string.end))
}
