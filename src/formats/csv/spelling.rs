//! How one column of one file spells its numbers and dates, if not as trq does.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::dates::{Moment, Order, Readings};
use crate::compute::parse::parse_float;

#[derive(Clone, Debug, PartialEq)]
pub struct Spelling {
    pub numbers: Numbers,
    pub dates: Dates,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Numbers {
    /// Digits may be in groups of three.
    Marked(Mark),
    /// The mark is not known, so a number that has a meaning by each does not fit.
    Unsure,
    /// As `Unsure`, but a lone point is a decimal point.
    Plain,
}

impl Numbers {
    /// Whether `1.234` is what it is to trq.
    pub fn has_points(self) -> bool {
        matches!(self, Numbers::Plain | Numbers::Marked(Mark::Point))
    }

    #[inline]
    pub fn read<T>(self, text: &[u8], parse: impl Fn(&[u8]) -> Option<T>) -> Option<T> {
        if self.has_points()
            && let Some(value) = parse(text)
        {
            return Some(value);
        }
        match self {
            Numbers::Marked(mark) => mark.read(text, parse),
            _ if Mark::is_ambiguous(text) => None,
            Numbers::Plain => Mark::Point.read(text, parse),
            Numbers::Unsure => Mark::BOTH.into_iter().find_map(|mark| mark.read(text, &parse)),
        }
    }
}

/// What comes between the whole part of a number and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mark {
    Point,
    Comma,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dates {
    /// From `date_format:`. It is tried before the common spellings.
    pub format: Option<Arc<str>>,
    /// Without one, a date that fits both orders does not fit at all.
    pub order: Option<Order>,
}

impl Dates {
    /// Tries `iso` first, since that is quick, unless a format could give the same text another meaning.
    #[inline]
    pub fn read_as<T>(
        &self,
        text: &[u8],
        iso: impl Fn(&[u8]) -> Option<T>,
        part: fn(Moment) -> Option<T>,
    ) -> Option<T> {
        let spelled = || self.read(text).and_then(part);
        if self.format.is_some() { spelled().or_else(|| iso(text)) } else { iso(text).or_else(spelled) }
    }

    pub fn read(&self, text: &[u8]) -> Option<Moment> {
        Readings::of(text, self.format.as_deref()).in_order(self.order)
    }
}

/// Room for the longest decimal, and more.
const MAX_NUMBER_BYTES: usize = 80;

/// Besides the point or comma that is not the mark: spaces, which may be no-break or thin, and apostrophes.
const GROUP_SEPARATORS: [&str; 6] = [" ", "\u{a0}", "\u{202f}", "\u{2009}", "'", "\u{2019}"];
const MINUS_SIGN: &str = "\u{2212}";

impl Mark {
    pub const BOTH: [Mark; 2] = [Mark::Point, Mark::Comma];

    pub fn is_ambiguous(text: &[u8]) -> bool {
        let has_mark = text.iter().any(|byte| matches!(byte, b'.' | b','));
        has_mark && Mark::BOTH.iter().all(|mark| mark.read(text, parse_float).is_some())
    }

    /// Has `parse` read a number with this mark as if it had a decimal point and no groups.
    pub fn read<T>(self, text: &[u8], parse: impl Fn(&[u8]) -> Option<T>) -> Option<T> {
        let (mark, other) = if self == Mark::Point { (b'.', ",") } else { (b',', ".") };
        if text.len() > MAX_NUMBER_BYTES {
            return parse(text).filter(|_| self == Mark::Point);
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
                push(Some(group).filter(|group| group.len() == 3)?);
                rest = after;
            }
        }
        if let Some(fraction) = rest.strip_prefix(&[mark]) {
            push(b".");
            rest = fraction;
            if self == Mark::Comma && (first.is_empty() || split_digits(rest).0.is_empty()) {
                return None;
            }
        }
        push(Some(rest).filter(|rest| !rest.contains(&b'.'))?);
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
            ("5,", [None, None]),
            ("", [None, None]),
        ];
        for (text, values) in cases {
            assert_eq!(Mark::BOTH.map(|mark| mark.read(text.as_bytes(), parse_float)), values, "{text}");
        }
    }
}
