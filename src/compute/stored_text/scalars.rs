//! The stored text of one number, time or string, appended to a buffer. No byte of it may change.

use std::ops::RangeInclusive;

use crate::compute::calendar::{civil_from_days, days_from_civil};
use crate::data::{MICROS_PER_DAY, MICROS_PER_SECOND};

/// The days that are stored as calendar dates. Only a Parquet or Arrow file can bring others, which stay numbers.
const CALENDAR_DAYS: RangeInclusive<i64> = days_from_civil(-9999, 1, 1) as i64..=days_from_civil(9999, 12, 31) as i64;

#[inline]
pub fn int(value: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// The shortest digits that read back as the same float, always with a point or an exponent; or `NaN`, `inf`, `-inf`.
#[inline]
pub fn float(value: f64, out: &mut Vec<u8>) {
    out.extend_from_slice(ryu::Buffer::new().format(value).as_bytes());
}

/// `-0.50`, with all of the scale's places.
pub fn decimal(value: i128, scale: usize, out: &mut Vec<u8>) {
    if value < 0 {
        out.push(b'-');
    }
    let mut buffer = itoa::Buffer::new();
    // Most decimals fit 64 bits, where division is far cheaper.
    let digits = match u64::try_from(value.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(value.unsigned_abs()),
    };
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

/// `2024-01-31`, or `-000044-03-15` before the year 0.
pub fn date(days: i64, out: &mut Vec<u8>) {
    if !CALENDAR_DAYS.contains(&days) {
        return int(days, out);
    }
    let (year, month, day) = civil_from_days(days as i32);
    if year < 0 {
        out.extend_from_slice(b"-00");
    }
    out.extend_from_slice(&padded::<4>(year.unsigned_abs()));
    let ([m1, m2], [d1, d2]) = (padded(month), padded(day));
    out.extend_from_slice(&[b'-', m1, m2, b'-', d1, d2]);
}

/// `2024-01-31T08:00:00Z`, with three or six decimals when they are needed.
pub fn timestamp(micros: i64, out: &mut Vec<u8>) {
    let days = micros.div_euclid(MICROS_PER_DAY);
    if !CALENDAR_DAYS.contains(&days) {
        return int(micros, out);
    }
    date(days, out);
    let seconds = (micros.rem_euclid(MICROS_PER_DAY) / MICROS_PER_SECOND) as u32;
    let ([h1, h2], [m1, m2], [s1, s2]) = (padded(seconds / 3600), padded(seconds / 60 % 60), padded(seconds % 60));
    out.extend_from_slice(&[b'T', h1, h2, b':', m1, m2, b':', s1, s2]);
    let fraction = micros.rem_euclid(MICROS_PER_SECOND) as u32;
    if fraction != 0 {
        let places = if fraction.is_multiple_of(1000) { 3 } else { 6 };
        out.push(b'.');
        out.extend_from_slice(&padded::<6>(fraction)[..places]);
    }
    out.push(b'Z');
}

/// Escapes only quotes, backslashes and the characters below the space.
#[inline]
pub fn json_string(text: &str, out: &mut Vec<u8>) {
    // With no early exit, the compiler makes vector code of this test.
    let needs_escapes =
        text.bytes().fold(false, |found, byte| found | (byte < 0x20) | (byte == b'"') | (byte == b'\\'));
    if needs_escapes {
        serde_json::to_writer(out, text).expect("writing to a vector cannot fail");
    } else {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    }
}

/// The last `N` digits of a number.
fn padded<const N: usize>(mut value: u32) -> [u8; N] {
    let mut digits = [b'0'; N];
    for digit in digits.iter_mut().rev() {
        *digit += (value % 10) as u8;
        value /= 10;
    }
    digits
}
