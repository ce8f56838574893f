//! Formats one number, time or string, and appends it to a buffer.

use crate::data::{MICROS_PER_DAY, MICROS_PER_SECOND};

#[inline]
pub fn int(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// The shortest digits that read back as the same float, always with a point or an exponent; or `NaN`, `inf`, `-inf`.
#[inline]
pub fn float(value: f64, out: &mut Vec<u8>) {
    out.extend_from_slice(ryu::Buffer::new().format(value).as_bytes());
}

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

/// `2024-01-31`. A year outside 0 to 9999 has a sign and six digits or more, as ISO 8601 extends them.
pub fn date(days: i64, out: &mut Vec<u8>) {
    let (year, month, day) = civil_date(days);
    if (0..=9999).contains(&year) {
        out.extend_from_slice(&padded::<4>(year as u32));
    } else {
        out.extend_from_slice(format!("{year:+07}").as_bytes());
    }
    let ([m1, m2], [d1, d2]) = (padded(month), padded(day));
    out.extend_from_slice(&[b'-', m1, m2, b'-', d1, d2]);
}

/// `2024-01-31T08:00:00Z`, with three or six decimals when they are needed.
pub fn timestamp(micros: i64, out: &mut Vec<u8>) {
    date(micros.div_euclid(MICROS_PER_DAY), out);
    let seconds = (micros.rem_euclid(MICROS_PER_DAY) / MICROS_PER_SECOND) as u32;
    let ([h1, h2], [m1, m2], [s1, s2]) = (padded(seconds / 3600), padded(seconds / 60 % 60), padded(seconds % 60));
    out.extend_from_slice(&[b'T', h1, h2, b':', m1, m2, b':', s1, s2]);
    let fraction = micros.rem_euclid(MICROS_PER_SECOND) as u32;
    if fraction != 0 {
        out.push(b'.');
        out.extend_from_slice(&padded::<6>(fraction)[..if fraction.is_multiple_of(1000) { 3 } else { 6 }]);
    }
    out.push(b'Z');
}

/// `90s` or `1.5s`.
pub fn duration(micros: i64, out: &mut Vec<u8>) {
    decimal(micros.into(), 6, out);
    while out.pop_if(|last| *last == b'0').is_some() {}
    out.pop_if(|last| *last == b'.');
    out.push(b's');
}

#[inline]
pub fn json_string(text: &str, out: &mut Vec<u8>) {
    // With no early exit, the compiler makes vector code of this test.
    let is_plain = !text.bytes().fold(false, |found, byte| found | (byte < 0x20) | (byte == b'"') | (byte == b'\\'));
    if is_plain {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    } else {
        serde_json::to_writer(out, text).expect("writing to a vector cannot fail");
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

/// The year, month and day. Unlike `jiff`, it takes every day that a Parquet file can hold.
fn civil_date(days_since_1970: i64) -> (i64, u32, u32) {
    const DAYS_IN_400_YEARS: i64 = 146_097;
    // Years that start in March, counted from the year 0, have their leap day last.
    let days = days_since_1970 + 719_468;
    let quarter_days = 4 * days.rem_euclid(DAYS_IN_400_YEARS) as u32 + 3;
    let (century, day_of_century) = (quarter_days / 146_097, quarter_days % 146_097 / 4);
    let (year_of_century, day_of_year) = ((4 * day_of_century + 3) / 1461, (4 * day_of_century + 3) % 1461 / 4);
    let year = 400 * days.div_euclid(DAYS_IN_400_YEARS) + i64::from(100 * century + year_of_century);
    // From March on, every five months have 153 days.
    let (months_since_march, day) = ((5 * day_of_year + 2) / 153, (5 * day_of_year + 2) % 153 / 5 + 1);
    if months_since_march < 10 { (year, months_since_march + 3, day) } else { (year + 1, months_since_march - 9, day) }
}
