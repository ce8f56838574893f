//! The common ways to write a date, with or without a time. A year of two digits is not among them: its century, and
//! even which number it is, would be a guess.

use super::notation::split_digits;
use super::numbers::lossless_timestamp;
use crate::compute::calendar::{TIMESTAMPS, days_from_civil, days_in_month};
use crate::compute::functions::read_formatted_time;
use crate::compute::parse::{parse_date, parse_int};
use crate::data::{MICROS_PER_DAY, Type};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl DateOrder {
    pub const BOTH: [DateOrder; 2] = [DateOrder::DayFirst, DateOrder::MonthFirst];

    /// The order in a `date_format:` that has the day and the month before the year.
    pub fn of_format(format: &str) -> Option<DateOrder> {
        let mut letters = format.split('%').skip(1).filter_map(|part| part.chars().find(char::is_ascii_alphabetic));
        match letters.find(|letter| "dembBDYyF".contains(*letter))? {
            'd' | 'e' => Some(DateOrder::DayFirst),
            'm' | 'D' => Some(DateOrder::MonthFirst),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ParsedTime {
    pub micros: i64,
    pub has_time: bool,
}

impl ParsedTime {
    pub fn ty(self) -> Type {
        if self.has_time { Type::Timestamp } else { Type::Date }
    }

    pub fn date(self) -> Option<i32> {
        if self.has_time { None } else { Some((self.micros / MICROS_PER_DAY) as i32) }
    }
}

/// What a text means in each of [`DateOrder::BOTH`]. Most notations mean the same in both.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeCandidates(pub [Option<ParsedTime>; 2]);

impl TimeCandidates {
    pub fn of(text: &[u8], format: Option<&str>) -> TimeCandidates {
        let formatted = format.and_then(|format| read_formatted_time(str::from_utf8(text).ok()?, format));
        let iso = || Some((lossless_timestamp(text)?, parse_date(text).is_none()));
        match formatted.or_else(iso) {
            Some((micros, has_time)) => TimeCandidates([Some(ParsedTime { micros, has_time }); 2]),
            None => TimeCandidates(parse_common_date(text).unwrap_or_default()),
        }
    }

    pub fn in_order(self, order: Option<DateOrder>) -> Option<ParsedTime> {
        match (order, self.0) {
            (Some(order), times) => times[order as usize],
            (None, _) if self.is_ambiguous() => None,
            (None, [day_first, month_first]) => day_first.or(month_first),
        }
    }

    pub fn is_ambiguous(self) -> bool {
        matches!(self.0, [Some(day_first), Some(month_first)] if day_first != month_first)
    }
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Takes a name, or three or more of its first letters, and gives its number from 1.
fn take_name(text: &mut &[u8], names: &[&str]) -> Option<u32> {
    let (word, rest) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
    let has_prefix =
        |name: &&str| name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    if word.len() < 3 {
        return None;
    }
    let position = names.iter().position(has_prefix)?;
    *text = rest;
    Some(position as u32 + 1)
}

#[derive(Clone, Copy)]
enum DatePart {
    /// Its number, and whether it has two digits.
    DayOrMonth(u32, bool),
    Year(u32),
    Month(u32),
}

fn take_part(text: &mut &[u8]) -> Option<DatePart> {
    let (digits, rest) = split_digits(text);
    if digits.is_empty() {
        return take_name(text, &MONTHS).map(DatePart::Month);
    }
    *text = rest;
    match (digits.len(), parse_int(digits)? as u32) {
        (len @ (1 | 2), number) => Some(DatePart::DayOrMonth(number, len == 2)),
        (4, year @ (1500..=2999 | 9999)) => Some(DatePart::Year(year)),
        _ => None,
    }
}

fn take_separator<'a>(text: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = match text {
        [b',' | b'.', b' ', ..] => 2,
        [b'/' | b'-' | b'.' | b' ', ..] => 1,
        _ => return None,
    };
    text.split_off(..len)
}

fn parse_common_date(mut text: &[u8]) -> Option<[Option<ParsedTime>; 2]> {
    use DatePart::*;
    let text = &mut text;
    if take_name(text, &WEEKDAYS).is_some() {
        take_separator(text)?;
    }
    let (first, separator, second) = (take_part(text)?, take_separator(text)?, take_part(text)?);
    let is_regular = take_separator(text)? == separator && separator != b" " && separator != b", ";
    let (year, days_and_months) = match (first, second, take_part(text)?) {
        // `2024.1.5` is more likely a version.
        (Year(_), DayOrMonth(_, a), DayOrMonth(_, b)) if separator == b"." && !(a && b) => return None,
        (Year(year), DayOrMonth(month, _), DayOrMonth(day, _)) if is_regular => (year, [(day, month); 2]),
        (DayOrMonth(a, _), DayOrMonth(b, _), Year(year)) if is_regular => (year, [(a, b), (b, a)]),
        (DayOrMonth(day, _), Month(month), Year(year))
        | (Month(month), DayOrMonth(day, _), Year(year))
        | (Year(year), Month(month), DayOrMonth(day, _)) => (year, [(day, month); 2]),
        _ => return None,
    };
    let (year, has_time) = (year as i32, !text.is_empty());
    let time = if has_time { time_of_day(text)? } else { 0 };
    Some(days_and_months.map(|(day, month)| {
        if !(1..=12).contains(&month) || !(1..=days_in_month(year, month)).contains(&day) {
            return None;
        }
        let micros = i64::from(days_from_civil(year, month, day)) * MICROS_PER_DAY + time;
        if TIMESTAMPS.contains(&micros) { Some(ParsedTime { micros, has_time }) } else { None }
    }))
}

/// From what follows a date, such as `, 8:05 PM`, to microseconds after midnight in UTC.
fn time_of_day(text: &[u8]) -> Option<i64> {
    let ([b',', b' ', text @ ..] | [b' ' | b'T' | b':', text @ ..]) = text else { return None };
    let (hour, rest) = split_digits(text.trim_ascii_start());
    let hour = if hour.len() <= 2 { parse_int(hour)? } else { return None };
    let (clock, rest) = rest.split_at(rest.iter().take_while(|byte| matches!(byte, b'0'..=b':' | b'.' | b',')).count());
    let (hour, zone) = match rest.strip_prefix("\u{202f}".as_bytes()).unwrap_or(rest.trim_ascii_start()) {
        [b'A' | b'a', b'M' | b'm', zone @ ..] if (1..=12).contains(&hour) => (hour % 12, zone),
        [b'P' | b'p', b'M' | b'm', zone @ ..] if (1..=12).contains(&hour) => (hour % 12 + 12, zone),
        _ => (hour, rest),
    };
    let zone = zone.strip_prefix(b" GMT").unwrap_or(zone);
    let hour = [b'0' + (hour / 10) as u8, b'0' + (hour % 10) as u8];
    lossless_timestamp(&[b"1970-01-01T", &hour[..], clock, zone].concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compute::parse::parse_timestamp;

    #[test]
    fn common_notations() {
        let read = |text: &str| TimeCandidates::of(text.as_bytes(), None).in_order(None).map(|time| time.micros);
        let cases = [
            ("2024-01-31", "31.01.2024|31/1/2024|1/31/2024|01-31-2024|2024/1/31|2024.01.31|31. 1. 2024|31-JAN-2024"),
            ("2024-01-31", "31 Jan 2024|January 31, 2024|Jan. 31 2024|Wednesday, 31 January 2024"),
            ("2024-01-31T20:05", "1/31/2024 8:05 PM|31.01.2024, 20:05:00|31/Jan/2024:21:05:00 +0100"),
            ("2024-01-31T00:05", "Wed, 31 Jan 2024 00:05:00 GMT|2024-01-31 0:05|1/31/2024 12:05am"),
        ];
        for (iso, texts) in cases {
            texts.split('|').for_each(|text| assert_eq!(read(text), parse_timestamp(iso.as_bytes()), "{text}"));
        }
        let others = "01/02/2024|31/01/24|30/02/2024|31/01-2024|2024.1.5|31 1 2024|31 Ja 2024|31/01/2024 8|May|\
                      31/01/2024 13:00 PM|31/01/2024 08:00 EST|31/01/2024 08:00:00.1234567|0/0/2024";
        others.split('|').for_each(|text| assert_eq!(read(text), None, "{text}"));
    }
}
