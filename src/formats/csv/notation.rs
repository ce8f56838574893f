//! How one column of one file writes its numbers and dates: `1,234.5` or `1.234,5`, and `1/31/2024` or `31/1/2024`.
//!
//! A number in another notation is rewritten as `1234.5` on the stack, and then goes to the usual parser.

use std::sync::Arc;

use super::dates::{DateOrder, ParsedTime, TimeCandidates};
use crate::compute::parse::parse_float;

#[derive(Clone, Debug, Default)]
pub struct Notation {
    pub numbers: NumberNotation,
    pub dates: DateNotation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum NumberNotation {
    /// The mark is known, and digits may be in groups of three.
    Known(DecimalMark),
    /// The mark is not known, so a number that has a meaning by each does not fit.
    #[default]
    Unknown,
    /// As `Unknown`, but a lone point is a decimal point.
    AssumePoint,
}

impl NumberNotation {
    /// Whether the point in `1.234` is a decimal point.
    pub fn has_points(self) -> bool {
        matches!(self, NumberNotation::AssumePoint | NumberNotation::Known(DecimalMark::Point))
    }

    #[inline]
    pub fn read<T>(self, text: &[u8], parse: impl Fn(&[u8]) -> Option<T>) -> Option<T> {
        if self.has_points()
            && let Some(value) = parse(text)
        {
            return Some(value);
        }
        match self {
            NumberNotation::Known(mark) => mark.read(text, parse),
            _ if DecimalMark::is_ambiguous(text) => None,
            NumberNotation::AssumePoint => DecimalMark::Point.read(text, parse),
            NumberNotation::Unknown => DecimalMark::BOTH.into_iter().find_map(|mark| mark.read(text, &parse)),
        }
    }
}

/// What comes between the whole part of a number and its fraction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecimalMark {
    Point,
    Comma,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DateNotation {
    /// From `date_format:`. It is tried before the common notations.
    pub format: Option<Arc<str>>,
    /// Without one, a date that fits both orders does not fit at all.
    pub order: Option<DateOrder>,
}

impl DateNotation {
    /// Tries `iso` first, since that is quick, unless a format could give the same text another meaning.
    #[inline]
    pub fn read_as<T>(
        &self,
        text: &[u8],
        iso: impl Fn(&[u8]) -> Option<T>,
        convert: fn(ParsedTime) -> Option<T>,
    ) -> Option<T> {
        let other = || self.read(text).and_then(convert);
        if self.format.is_some() { other().or_else(|| iso(text)) } else { iso(text).or_else(other) }
    }

    pub fn read(&self, text: &[u8]) -> Option<ParsedTime> {
        TimeCandidates::of(text, self.format.as_deref()).in_order(self.order)
    }
}

/// Room for the longest decimal, and more.
const MAX_NUMBER_BYTES: usize = 80;

/// Besides the point or comma that is not the mark: spaces, which may be no-break or thin, and apostrophes.
const GROUP_SEPARATORS: [&str; 6] = [" ", "\u{a0}", "\u{202f}", "\u{2009}", "'", "\u{2019}"];
const MINUS_SIGN: &str = "\u{2212}";

impl DecimalMark {
    pub const BOTH: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];

    pub fn fits_either(text: &[u8]) -> bool {
        DecimalMark::BOTH.iter().any(|mark| mark.read(text, parse_float).is_some())
    }

    fn is_ambiguous(text: &[u8]) -> bool {
        let has_mark = text.iter().any(|byte| matches!(byte, b'.' | b','));
        has_mark && DecimalMark::BOTH.iter().all(|mark| mark.read(text, parse_float).is_some())
    }

    /// Has `parse` read a number with this mark as if it had a decimal point and no groups.
    pub fn read<T>(self, text: &[u8], parse: impl Fn(&[u8]) -> Option<T>) -> Option<T> {
        let (mark, other) = if self == DecimalMark::Point { (b'.', ",") } else { (b',', ".") };
        if text.len() > MAX_NUMBER_BYTES {
            return if self == DecimalMark::Point { parse(text) } else { None };
        }
        let mut plain = [0; MAX_NUMBER_BYTES];
        let mut len = 0;
        let mut push = |bytes: &[u8]| {
            plain[len..len + bytes.len()].copy_from_slice(bytes);
            len += bytes.len();
        };
        let (sign, rest) = match text {
            [b'-' | b'+', ..] => text.split_at(1),
            _ => text.strip_prefix(MINUS_SIGN.as_bytes()).map_or((&[][..], text), |rest| (b"-", rest)),
        };
        let (first, mut rest) = split_digits(rest);
        push(sign);
        push(first);
        let mut separators = [other].into_iter().chain(GROUP_SEPARATORS).map(str::as_bytes);
        if let Some(separator) = separators.find(|separator| rest.starts_with(separator)) {
            if !matches!(first, [b'1'..=b'9', more @ ..] if more.len() <= 2) {
                return None;
            }
            while let Some((group, after)) = rest.strip_prefix(separator).map(split_digits) {
                if group.len() != 3 {
                    return None;
                }
                push(group);
                rest = after;
            }
        }
        if let Some(fraction) = rest.strip_prefix(&[mark]) {
            push(b".");
            rest = fraction;
            if self == DecimalMark::Comma && split_digits(rest).0.is_empty() {
                return None;
            }
        }
        if rest.contains(&b'.') {
            return None;
        }
        push(rest);
        parse(&plain[..len])
    }
}

pub fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_by_their_mark() {
        let cases = [
            ("12", [Some(12.0), Some(12.0)]),
            ("1,234", [Some(1234.0), Some(1.234)]),
            ("-1.234", [Some(-1.234), Some(-1234.0)]),
            ("0,234", [None, Some(0.234)]),
            ("1234,567", [None, Some(1234.567)]),
            ("1,234,567.5", [Some(1_234_567.5), None]),
            ("\u{2212}1\u{a0}234,5", [None, Some(-1234.5)]),
            ("1'234.5", [Some(1234.5), None]),
            ("1,5E+03", [None, Some(1500.0)]),
            ("1 234.567,5", [None, None]),
            ("1,23,456", [None, None]),
            ("31.01.2024", [None, None]),
            ("-,25", [None, Some(-0.25)]),
            ("5,", [None, None]),
            ("", [None, None]),
        ];
        for (text, values) in cases {
            assert_eq!(DecimalMark::BOTH.map(|mark| mark.read(text.as_bytes(), parse_float)), values, "{text}");
        }
    }
}
