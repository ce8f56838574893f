//! Strict parsers from text to values. Each takes the whole text or nothing, and skips no white space.

use super::calendar::{TIMESTAMPS, days_from_civil, days_in_month};
use crate::data::{MICROS_PER_DAY, MICROS_PER_SECOND};

/// Whether there is a minus sign, and the text after any sign.
#[inline]
fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

#[inline]
fn digit(byte: u8) -> Option<u8> {
    Some(byte.wrapping_sub(b'0')).filter(|&digit| digit < 10)
}

/// The value of at most 19 digits.
#[inline]
fn digits(text: &[u8]) -> Option<u64> {
    text.iter().try_fold(0, |value, &byte| Some(value * 10 + digit(byte)? as u64))
}

#[inline]
fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// Digits with an optional sign.
#[inline]
pub fn parse_int(text: &[u8]) -> Option<i64> {
    let (negative, unsigned) = split_sign(text);
    if !(1..=18).contains(&unsigned.len()) {
        return parse_long_int(text);
    }
    let magnitude = digits(unsigned)? as i64;
    Some(if negative { -magnitude } else { magnitude })
}

#[cold]
fn parse_long_int(text: &[u8]) -> Option<i64> {
    std::str::from_utf8(text).ok()?.parse().ok()
}

/// A number with an optional point and exponent, or `NaN`, `inf` or `infinity` in any case.
#[inline]
pub fn parse_float(text: &[u8]) -> Option<f64> {
    fast_float2::parse(text).ok()
}

/// `true` or `false` in any case.
#[inline]
pub fn parse_bool(text: &[u8]) -> Option<bool> {
    if text.eq_ignore_ascii_case(b"true") {
        Some(true)
    } else if text.eq_ignore_ascii_case(b"false") {
        Some(false)
    } else {
        None
    }
}

/// A number with an optional point and exponent, unless it has digits that the type cannot hold.
#[inline]
pub fn parse_decimal(text: &[u8], precision: u8, scale: u8) -> Option<i128> {
    let number = Scaled::parse(text, scale)?;
    if number.is_exact { number.within(precision, 0) } else { None }
}

/// As [`parse_decimal`], but digits past the scale are rounded, with halves away from zero.
pub fn parse_rounded_decimal(text: &[u8], precision: u8, scale: u8) -> Option<i128> {
    let number = Scaled::parse(text, scale)?;
    number.within(precision, number.rounds_up as u128)
}

/// A number cut off after some places: at scale 2, `-1.257` has the magnitude 125, is not exact, and rounds up.
struct Scaled {
    negative: bool,
    magnitude: u128,
    is_exact: bool,
    rounds_up: bool,
}

impl Scaled {
    #[inline]
    fn parse(text: &[u8], scale: u8) -> Option<Scaled> {
        let (negative, text) = split_sign(text);
        let (whole, rest) = split_digits(text);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', exponent @ ..] => parse_int(exponent)?,
            _ => return None,
        };
        let count = whole.len() + fraction.len();
        if count == 0 {
            return None;
        }
        // How many digits stand before the cut. If that is all of them, and they fit 64 bits, no check is needed.
        let kept = exponent.saturating_add(whole.len() as i64 + scale as i64);
        let mut number = Scaled { negative, magnitude: 0, is_exact: true, rounds_up: false };
        if (count as i64..=19).contains(&kept) {
            let value = whole.iter().chain(fraction).fold(0, |value, byte| value * 10 + (byte - b'0') as u64);
            number.magnitude = (value * 10u64.pow(kept as u32 - count as u32)) as u128;
            return Some(number);
        }
        for (place, byte) in (0..).zip(whole.iter().chain(fraction)) {
            if place < kept {
                number.magnitude = number.magnitude.checked_mul(10)?.checked_add((byte - b'0') as u128)?;
            } else {
                number.is_exact &= *byte == b'0';
                number.rounds_up |= place == kept && *byte >= b'5';
            }
        }
        if number.magnitude != 0 && kept > count as i64 {
            let zeros = u32::try_from(kept - count as i64).ok()?;
            number.magnitude = number.magnitude.checked_mul(10u128.checked_pow(zeros)?)?;
        }
        Some(number)
    }

    #[inline]
    fn within(&self, precision: u8, carry: u128) -> Option<i128> {
        let magnitude = i128::try_from(self.magnitude.checked_add(carry)?).ok()?;
        if magnitude >= POWERS_OF_TEN[precision as usize] {
            return None;
        }
        Some(if self.negative { -magnitude } else { magnitude })
    }
}

/// Every power of ten that a decimal's precision or scale can name.
pub static POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// `2024-01-31`, as days since 1970. A year before 0 is written `-0044` or `-000044`.
#[inline]
pub fn parse_date(text: &[u8]) -> Option<i32> {
    let (days, rest) = split_date(text)?;
    if rest.is_empty() { Some(days) } else { None }
}

#[inline]
fn split_date(text: &[u8]) -> Option<(i32, &[u8])> {
    let (sign, text) = match text {
        [b'-', b'0', b'0', rest @ ..] if rest.get(4) == Some(&b'-') && rest.get(2) != Some(&b'-') => (-1, rest),
        [b'-', rest @ ..] => (-1, rest),
        _ => (1, text),
    };
    let (date @ [_, _, _, _, b'-', _, _, b'-', _, _], rest) = text.split_first_chunk::<10>()? else { return None };
    let year = sign * digits(&date[..4])? as i32;
    let (month, day) = (digits(&date[5..7])? as u32, digits(&date[8..])? as u32);
    let exists = (1..=12).contains(&month) && (1..=days_in_month(year, month)).contains(&day);
    if exists { Some((days_from_civil(year, month, day), rest)) } else { None }
}

/// An ISO 8601 date, with or without a time, as microseconds since 1970. It is in UTC if it has no offset.
/// Digits past the microsecond are dropped.
#[inline]
pub fn parse_timestamp(text: &[u8]) -> Option<i64> {
    let (clock, offset) = parse_clock_and_offset(text)?;
    Some(clock - offset.unwrap_or(0)).filter(|micros| TIMESTAMPS.contains(micros))
}

/// What the clock in a timestamp's text shows, and its offset from UTC if it has one, both in microseconds.
#[inline]
pub fn parse_clock_and_offset(text: &[u8]) -> Option<(i64, Option<i64>)> {
    let (days, rest) = split_date(text)?;
    let midnight = days as i64 * MICROS_PER_DAY;
    let (time, rest) = match rest {
        [] => return Some((midnight, None)),
        [b'T' | b't' | b' ', rest @ ..] => split_time(rest)?,
        _ => return None,
    };
    let offset = if rest.is_empty() { None } else { Some(parse_offset(rest)?) };
    Some((midnight + time, offset))
}

/// Whether the text of a time states an offset from UTC after its clock, as `+01:00`, `Z`, `UTC` or `GMT`.
#[inline]
pub fn has_offset(time: &[u8]) -> bool {
    let Some(clock) = time.iter().position(|&byte| byte == b':') else { return false };
    time[clock..].iter().any(|byte| matches!(byte, b'+' | b'-' | b'Z' | b'z' | b'T'))
}

#[inline]
fn two_digits(tens: u8, ones: u8, limit: i64) -> Option<i64> {
    Some((digit(tens)? * 10 + digit(ones)?) as i64).filter(|&value| value < limit)
}

#[inline]
fn split_time(text: &[u8]) -> Option<(i64, &[u8])> {
    let &[h1, h2, b':', m1, m2, ref rest @ ..] = text else { return None };
    let minutes = two_digits(h1, h2, 24)? * 60 + two_digits(m1, m2, 60)?;
    let &[b':', s1, s2, ref rest @ ..] = rest else { return Some((minutes * 60 * MICROS_PER_SECOND, rest)) };
    // A leap second counts as the second before it.
    let micros = (minutes * 60 + two_digits(s1, s2, 61)?.min(59)) * MICROS_PER_SECOND;
    let [b'.' | b',', rest @ ..] = rest else { return Some((micros, rest)) };
    let (fraction, rest) = split_digits(rest);
    let kept = fraction.get(..fraction.len().clamp(1, 6))?;
    Some((micros + digits(kept)? as i64 * POWERS_OF_TEN[6 - kept.len()] as i64, rest))
}

#[inline]
fn parse_offset(text: &[u8]) -> Option<i64> {
    let (sign, rest) = match text.strip_prefix(b" ").unwrap_or(text) {
        b"Z" | b"z" | b"UTC" => return Some(0),
        [b'+', rest @ ..] => (1, rest),
        [b'-', rest @ ..] => (-1, rest),
        _ => return None,
    };
    let minutes = match *rest {
        [h1, h2] => two_digits(h1, h2, 24)? * 60,
        [h1, h2, m1, m2] | [h1, h2, b':', m1, m2] => two_digits(h1, h2, 24)? * 60 + two_digits(m1, m2, 60)?,
        _ => return None,
    };
    Some(sign * minutes * 60 * MICROS_PER_SECOND)
}

/// A number and one of the units `ms s m h d`, if that is a whole number of microseconds.
pub fn parse_duration(text: &[u8]) -> Option<i64> {
    // No unit has more than 13 factors of two or of five, so further places never give whole microseconds.
    const PLACES: u8 = 13;
    let (number, unit) = match text {
        [number @ .., b'm', b's'] => (number, 1000),
        [number @ .., b's'] => (number, MICROS_PER_SECOND),
        [number @ .., b'm'] => (number, 60 * MICROS_PER_SECOND),
        [number @ .., b'h'] => (number, 3600 * MICROS_PER_SECOND),
        [number @ .., b'd'] => (number, MICROS_PER_DAY),
        _ => return None,
    };
    let scaled = parse_decimal(number, 38, PLACES)?.checked_mul(unit as i128)?;
    let one = POWERS_OF_TEN[PLACES as usize];
    if scaled % one == 0 { i64::try_from(scaled / one).ok() } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check<T: PartialEq + std::fmt::Debug>(parse: impl Fn(&[u8]) -> Option<T>, good: &[(&str, T)], bad: &[&str]) {
        good.iter().for_each(|(text, value)| assert_eq!(parse(text.as_bytes()).as_ref(), Some(value), "{text}"));
        bad.iter().for_each(|text| assert_eq!(parse(text.as_bytes()), None, "{text}"));
    }

    #[test]
    fn ints_floats_and_bools() {
        let ints = [("0", 0), ("+7", 7), ("-042", -42), ("-9223372036854775808", i64::MIN)];
        check(parse_int, &ints, &["", "-", " 1", "1.0", "9223372036854775808", "--1"]);
        check(parse_float, &[("1e3", 1000.0), (".5", 0.5), ("-inf", f64::NEG_INFINITY)], &["", ".", "1x", "1 "]);
        assert!(parse_float(b"NaN").unwrap().is_nan());
        check(parse_bool, &[("TRUE", true), ("False", false)], &["", "1", "t"]);
    }

    #[test]
    fn decimals() {
        let exact = [("1.5", 150), ("-.25", -25), ("999.9900", 99999), ("12e-2", 12), ("1E2", 10000), ("0e999", 0)];
        check(|text| parse_decimal(text, 5, 2), &exact, &["", ".", "1.234", "1000", "1e", "1e99", "1e-99", "1.2.3"]);
        let rounded = [("1.005", 101), ("-1.005", -101), ("1.0049", 100), ("5e-3", 1), ("5e-4", 0)];
        check(|text| parse_rounded_decimal(text, 5, 2), &rounded, &["999.995"]);
        check(|text| parse_decimal(text, 38, 0), &[(&"9".repeat(38), POWERS_OF_TEN[38] - 1)], &[&"9".repeat(39)]);
    }

    #[test]
    fn dates_and_timestamps() {
        let bc = days_from_civil(-44, 3, 15);
        let dates = [("1970-01-02", 1), ("2024-02-29", 19782), ("-0044-03-15", bc), ("-000044-03-15", bc)];
        check(parse_date, &dates, &["2023-02-29", "2024-13-01", "2024-1-1", "2024-01-00", "2024-01-01T00:00"]);
        let times = [
            ("1970-01-02", MICROS_PER_DAY),
            ("1970-01-01 00:01", 60_000_000),
            ("1970-01-01T00:00:01.5Z", 1_500_000),
            ("1970-01-01T00:00:00.123456789", 123_456),
            ("1970-01-01T01:00:00+01:00", 0),
            ("1969-12-31 22:30:00 -0130", 0),
        ];
        let bad = ["1970-01-01T", "1970-01-01T24:00", "1970-01-01T00:00:00.", "9999-12-31T23:00-02", "1970-01-01Z"];
        check(parse_timestamp, &times, &bad);
    }

    #[test]
    fn durations() {
        let good = [("90s", 90_000_000), ("1.5s", 1_500_000), ("-2h", -7_200_000_000), ("0.001ms", 1)];
        check(parse_duration, &good, &["", "s", "5", "1w", "0.0000001s", "999999999999d"]);
    }
}
