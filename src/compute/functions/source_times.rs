//! Functions that a program cannot name. The binder calls them on a source's times, where their type alone would mislead.

use super::call::{Body, body};
use super::convert::try_map;
use super::definition::{CallSite, FunctionDef, FunctionProperties, always};
use super::time::in_range;
use crate::compute::parse::parse_timestamp;
use crate::data::Type;

/// The digits that [`EXACT_TIME`] keeps after those of the microseconds.
const FINE_DIGITS: usize = 12;

pub static EXACT_TIME: FunctionDef = FunctionDef {
    name: "exact_time",
    usage: &["exact_time(s)"],
    help: "The microseconds since 1970 of ISO 8601 text, with their fraction.",
    arity: 1..=1,
    signature: |call| call.fixed(&[Type::String], Type::wide_decimal(FINE_DIGITS as u8)),
    can_fail: always,
    kernel: exact_time,
    properties: FunctionProperties::DEFAULT,
};

pub static LOCAL_TIMESTAMP: FunctionDef = FunctionDef {
    name: "local_timestamp",
    usage: &["local_timestamp(t)"],
    help: "The instant at which the zone's clocks show what a clock in UTC shows at `t`.",
    arity: 1..=1,
    signature: |call| call.fixed(&[Type::Timestamp], Type::Timestamp),
    can_fail: always,
    kernel: |site| {
        let clock = site.clock();
        try_map(move |reading: i64| in_range(clock.instant(reading)))
    },
    properties: FunctionProperties::ZONED,
};

fn exact_time(_: &CallSite) -> Body {
    body(|call| {
        let texts = call.texts(0);
        call.try_numbers(|row| parse_exact(texts.get(row).trim().as_bytes()).ok_or("not an ISO 8601 date or time"))
    })
}

fn parse_exact(text: &[u8]) -> Option<i128> {
    let mut time = i128::from(parse_timestamp(text)?);
    let fraction = memchr::memchr2(b'.', b',', text).map_or(&[][..], |point| &text[point + 1..]);
    let mut fine_digits = fraction.iter().take_while(|byte| byte.is_ascii_digit()).skip(6).fuse();
    for _ in 0..FINE_DIGITS {
        time = time * 10 + fine_digits.next().map_or(0, |digit| i128::from(digit - b'0'));
    }
    Some(time)
}
