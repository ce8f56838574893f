//! Which text counts as a number in a column whose type is inferred, and a fast path for short numbers.
//!
//! An inferred type must lose nothing of a cell, so `007` and `9007199254740993` beside `0.5` stay text. The fast path
//! parses all the bytes of a cell at once, in one register.

use std::ops::Range;

use super::dialect::NULL_WORDS;
use crate::compute::parse::{parse_bool, parse_date, parse_float, parse_int, parse_timestamp};
use crate::data::Type;

/// Whether it starts as a number is written, and not as a code or a telephone number is: `007`, `+44`.
fn starts_like_a_number(text: &[u8]) -> bool {
    !matches!(text.strip_prefix(b"-").unwrap_or(text), [b'0', b'0'..=b'9', ..] | [b'+', ..])
}

/// An int, if reading it as one loses nothing.
pub fn lossless_int(text: &[u8]) -> Option<i64> {
    if starts_like_a_number(text) { parse_int(text) } else { None }
}

pub fn fits_float(int: i64) -> bool {
    int as f64 as i128 == i128::from(int)
}

/// A float, unless that loses zeros in front or digits of an integer, is out of range, or is a word such as `Nan`.
pub fn lossless_float(text: &[u8]) -> Option<f64> {
    let value = if starts_like_a_number(text) { parse_float(text)? } else { return None };
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let is_lossless = if !value.is_finite() {
        matches!(unsigned, b"NaN" | b"nan" | b"inf" | b"Inf" | b"Infinity")
    } else if value == 0.0 {
        !unsigned.iter().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e')).any(|byte| matches!(byte, b'1'..=b'9'))
    } else {
        value.abs() < 1e15 || !unsigned.iter().all(u8::is_ascii_digit) || parse_int(text).is_some_and(fits_float)
    };
    if is_lossless { Some(value) } else { None }
}

/// A timestamp, unless it has digits past the microsecond.
#[inline]
pub fn lossless_timestamp(text: &[u8]) -> Option<i64> {
    const WITH_MICROSECONDS: usize = "2024-01-31T08:00:00.000000".len();
    let is_too_fine = text.len() > WITH_MICROSECONDS
        && text.iter().position(|byte| matches!(byte, b'.' | b',')).is_some_and(|point| {
            text[point + 1..].iter().take_while(|byte| byte.is_ascii_digit()).skip(6).any(|&digit| digit != b'0')
        });
    if is_too_fine { None } else { parse_timestamp(text) }
}

/// The type that loses nothing of cells which are in the standard notation, and have no quotes.
pub fn type_of_cells<'a>(cells: impl Iterator<Item = &'a str>) -> Type {
    let values: Vec<&[u8]> =
        cells.filter(|cell| !cell.is_empty() && !NULL_WORDS.contains(cell)).map(str::as_bytes).collect();
    let all = |fits: fn(&[u8]) -> bool| !values.is_empty() && values.iter().all(|value| fits(value));
    if all(|value| lossless_int(value).is_some()) {
        Type::Int
    } else if all(|value| lossless_float(value).is_some()) {
        Type::Float
    } else if all(|value| parse_bool(value).is_some()) {
        Type::Bool
    } else if all(|value| parse_date(value).is_some()) {
        Type::Date
    } else if all(|value| lossless_timestamp(value).is_some()) {
        Type::Timestamp
    } else {
        Type::String
    }
}

const fn each_byte(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// A cell of one to eight bytes after any minus sign, in a register, so that no branch depends on its length.
struct ShortNumber {
    /// Each byte less `'0'`, the last in the highest column, with zeros before the first.
    digits: u64,
    is_negative: bool,
}

impl ShortNumber {
    #[inline(always)]
    fn load(text: &[u8], span: Range<usize>) -> Option<ShortNumber> {
        let bytes: &[u8; 9] = text.get(span.start..)?.first_chunk()?;
        let is_negative = bytes[0] == b'-';
        let len = span.len().wrapping_sub(is_negative.into());
        let word = u64::from_le_bytes(*bytes[is_negative.into()..].first_chunk()?) ^ each_byte(b'0');
        let has_leading_zero = (word & 0xf0ff == 0) & (len > 1);
        if !(1..=8).contains(&len) || has_leading_zero {
            return None;
        }
        Some(ShortNumber { digits: word << (64 - 8 * len), is_negative })
    }
}

/// The high bit of each byte that is not 0 to 9.
#[inline(always)]
fn non_digits(digits: u64) -> u64 {
    (((digits & each_byte(0x7f)) + each_byte(0x76)) | digits) & each_byte(0x80)
}

/// Joins neighbouring digits into pairs, then fours, then all eight.
#[inline(always)]
fn value_of(digits: u64) -> i64 {
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    (fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i64
}

/// What [`lossless_int`] gives for `text[span]`, or `None` if that is not a simple case.
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub fn short_int(text: &[u8], span: Range<usize>) -> Option<i64> {
    let ShortNumber { digits, is_negative } = ShortNumber::load(text, span)?;
    if non_digits(digits) == 0 { Some(value_of(digits) * (1 - 2 * i64::from(is_negative))) } else { None }
}

/// What [`lossless_int`] gives for `text[span]`, or `None` if that is not a simple case. It takes up to sixteen digits,
/// which is enough for a Unix time.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn short_int(text: &[u8], span: Range<usize>) -> Option<i64> {
    use std::arch::x86_64::*;
    /// The sixteen bytes from N on keep the last N of another sixteen.
    static MASKS: [[u8; 16]; 2] = [[0; 16], [0xff; 16]];

    let bytes: &[u8; 16] = text.get(..span.end)?.last_chunk()?;
    let is_negative = *bytes.get(16usize.wrapping_sub(span.len()))? == b'-';
    let len = span.len() - usize::from(is_negative);
    if (*bytes.get(16 - len)? == b'0') & (len > 1) {
        return None;
    }
    let mask: &[u8; 16] = MASKS.as_flattened()[len..].first_chunk()?;
    // SAFETY: every x86-64 processor has SSE2, and each load is of the sixteen bytes given.
    let (is_all_digits, eights) = unsafe {
        let digits = _mm_xor_si128(_mm_loadu_si128(bytes.as_ptr().cast()), _mm_set1_epi8(b'0' as i8));
        let digits = _mm_and_si128(digits, _mm_loadu_si128(mask.as_ptr().cast()));
        let pairs = _mm_srli_epi16::<8>(_mm_mullo_epi16(digits, _mm_set1_epi16(10 << 8 | 1)));
        let fours = _mm_madd_epi16(pairs, _mm_set1_epi32(1 << 16 | 100));
        let eights = _mm_madd_epi16(_mm_packs_epi32(fours, fours), _mm_set1_epi32(1 << 16 | 10_000));
        (_mm_movemask_epi8(_mm_adds_epu8(digits, _mm_set1_epi8(0x76))) == 0, _mm_cvtsi128_si64(eights))
    };
    let magnitude = (eights & 0xffff_ffff) * 100_000_000 + (eights >> 32);
    if is_all_digits { Some(if is_negative { -magnitude } else { magnitude }) } else { None }
}

/// What [`lossless_float`] gives for `text[span]`, or `None` if that is not a simple case.
#[inline(always)]
pub fn short_float(text: &[u8], span: Range<usize>) -> Option<f64> {
    /// By the byte that the point is in. The last is for no point.
    const DIVISORS: [f64; 9] = [1e7, 1e6, 1e5, 1e4, 1e3, 1e2, 1e1, 1.0, 1.0];
    let ShortNumber { digits, is_negative } = ShortNumber::load(text, span)?;
    let point = non_digits(digits) >> 7;
    let is_point = digits & point.wrapping_mul(0xff) == point * u64::from(b'.' ^ b'0');
    if !is_point || point & point.wrapping_sub(1) != 0 || point >> 56 != 0 {
        return None;
    }
    let before_point = point.saturating_sub(1);
    let without_point = (digits & before_point) << 8 | digits & !(before_point | (point * 0xff));
    // Both are exact, so the quotient is correctly rounded.
    let magnitude = value_of(without_point) as f64 / DIVISORS[point.trailing_zeros() as usize / 8];
    Some(f64::from_bits(magnitude.to_bits() | u64::from(is_negative) << 63))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_numbers_agree_with_the_general_parsers() {
        let mut random = fastrand::Rng::with_seed(2);
        let (mut ints, mut long_ints, mut floats) = (0, 0, 0);
        for _ in 0..200_000 {
            let text: Vec<u8> =
                (0..40).map(|_| *random.choice(b"00112345678990123456789..--:/e\xb1").unwrap()).collect();
            let span = 16..16 + random.usize(..19);
            let cell = &text[span.clone()];
            if let Some(int) = short_int(&text, span.clone()) {
                assert_eq!(Some(int), lossless_int(cell), "{}", cell.escape_ascii());
                *(if cell.len() > 8 { &mut long_ints } else { &mut ints }) += 1;
            }
            if let Some(float) = short_float(&text, span) {
                assert_eq!(Some(float.to_bits()), lossless_float(cell).map(f64::to_bits), "{}", cell.escape_ascii());
                floats += 1;
            }
        }
        assert!(ints > 10_000 && floats > ints + 3_000, "{ints} {floats}");
        assert!(long_ints > 1_000 || !cfg!(target_arch = "x86_64"), "{long_ints}");
    }
}
