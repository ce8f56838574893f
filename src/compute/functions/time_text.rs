//! Times to and from text, in ISO 8601 or by a strftime format.

use arrow::datatypes::DataType;
use jiff::Timestamp;
use jiff::civil::Time;
use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
use jiff::tz::Offset;

use super::call::{Body, Values, body};
use super::clock::{Clock, from_civil, micros_of, to_civil};
use super::definition::{CallSite, FunctionDef, FunctionProperties, InvalidConstant, always};
use super::time::{self, OUT_OF_RANGE, day_of, in_range, is_date, midnight, time_type};
use super::writer::TextWriter;
use crate::compute::parse::parse_clock_and_offset;
use crate::compute::signature::UncheckedCall;
use crate::data::{MICROS_PER_SECOND, Type};
use crate::support::diagnostic::Diagnostic;

pub const FUNCTIONS: &[FunctionDef] = &[
    FunctionDef {
        name: "date",
        usage: &["date(x)", "date(s, format)"],
        help: "A date from a time, from ISO 8601 text, or from text by a strftime format.",
        arity: 1..=2,
        signature: |call| to_time_signature(call, Type::Date),
        can_fail: to_time_can_fail,
        kernel: to_time,
        properties: FunctionProperties {
            check_constants: |site| check_format(site, check_for_parsing),
            ..FunctionProperties::ZONED
        },
    },
    FunctionDef {
        name: "timestamp",
        usage: &["timestamp(x)", "timestamp(s, format)"],
        help: "A timestamp from a time, from ISO 8601 text, or from text by a strftime format.",
        arity: 1..=2,
        signature: |call| to_time_signature(call, Type::Timestamp),
        can_fail: to_time_can_fail,
        kernel: to_time,
        properties: FunctionProperties {
            check_constants: |site| check_format(site, check_for_parsing),
            ..FunctionProperties::ZONED
        },
    },
    FunctionDef {
        name: "format_time",
        usage: &["format_time(t, format)"],
        help: "The time as text, by a strftime format such as `%F %T`.",
        arity: 2..=2,
        signature: format_signature,
        can_fail: always,
        kernel: |site| format(site.clock()),
        properties: FunctionProperties {
            check_constants: |site| check_format(site, check_for_writing),
            constants_warning: |site| check_format(site, check_has_directive).err(),
            ..FunctionProperties::ZONED
        },
    },
];

fn to_time_signature(call: &mut dyn UncheckedCall, result: Type) -> Result<Type, Diagnostic> {
    match call.ty(0) {
        Type::Date | Type::Timestamp if call.argument_count() == 1 => Ok(result),
        ty if ty.is_number() => Err(call.mistyped(0, "string").help("for seconds since 1970, use `from_unix`")),
        _ => call.fixed(&[Type::String, Type::String], result),
    }
}

/// Text may be no time, and a zone's offset can take a time out of range.
fn to_time_can_fail(site: &CallSite) -> bool {
    *site.ty(0) == Type::String || (site.zone.is_some() && site.ty(0) != site.result)
}

fn to_time(site: &CallSite) -> Body {
    match site.ty(0) {
        Type::String => parse(site.clock()),
        from => time::convert(from, site.result, site.clock()),
    }
}

fn format_signature(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    let time = time_type(call);
    call.fixed(&[time, Type::String], Type::String)
}

/// Checks the format, if it is given and is a constant.
fn check_format(site: &CallSite, check: fn(&str) -> Result<(), String>) -> Result<(), InvalidConstant> {
    let Some(format) = site.constant_text(1) else { return Ok(()) };
    check(format).map_err(|message| InvalidConstant::at(1, message))
}

/// 2001-11-22T13:44:55.123456Z, whose every field fills its width.
const SAMPLE: i64 = 1_006_436_695_123_456;

/// The time that a text names.
#[derive(Clone, Copy)]
enum ParsedTime {
    Instant(i64),
    /// A time with no offset, to be read by some zone's clock.
    Reading(i64),
}

/// `date` or `timestamp` of a string, with or without a format.
fn parse(clock: Clock) -> Body {
    body(move |call| {
        let texts = call.texts(0);
        let formats = if call.arguments.len() == 2 { Some(call.texts(1)) } else { None };
        // Neighbouring lines of a log often have the same time.
        let mut previous = None;
        let mut parse_row = |row| {
            let text = texts.get(row);
            let Some(formats) = formats else { return parse_iso(text).ok_or("not an ISO 8601 date or time") };
            let input = (text, formats.get(row));
            let parsed = match previous {
                Some((known, parsed)) if known == input => parsed,
                _ => parse_formatted(text, input.1).or_else(|| parse_formatted(text.trim(), input.1)),
            };
            previous = Some((input, parsed));
            parsed.ok_or_else(|| {
                if has_short_year(text.trim(), input.1) { SHORT_YEAR } else { "not a time in this format" }
            })
        };
        if *call.result == DataType::Date32 {
            call.try_numbers(|row| match parse_row(row)? {
                ParsedTime::Instant(instant) => in_range(clock.reading(instant)).map(day_of),
                ParsedTime::Reading(reading) => Ok(day_of(reading)),
            })
        } else {
            call.try_numbers(|row| match parse_row(row)? {
                ParsedTime::Instant(instant) => in_range(instant),
                ParsedTime::Reading(reading) => in_range(clock.instant(reading)),
            })
        }
    })
}

fn parse_iso(text: &str) -> Option<ParsedTime> {
    let (reading, offset) = parse_clock_and_offset(text.trim().as_bytes())?;
    Some(match offset {
        Some(offset) => ParsedTime::Instant(reading - offset),
        None => ParsedTime::Reading(reading),
    })
}

fn parse_formatted(text: &str, format: &str) -> Option<ParsedTime> {
    resolve(parse_fields(text, format)?)
}

fn parse_fields(text: &str, format: &str) -> Option<BrokenDownTime> {
    let mut fields = BrokenDownTime::parse(format, text).ok().or_else(|| parse_any_offset(text, format))?;
    if is_year_short(&fields, text) {
        return None;
    }
    // Jiff keeps the fraction of `%s%.f` apart from the seconds, and without their sign.
    if let (Some(seconds), Some(nanos)) = (fields.timestamp().map(Timestamp::as_second), fields.subsec_nanosecond()) {
        let is_negative = seconds < 0 || (seconds == 0 && text.contains("-0"));
        fields.set_timestamp(Some(Timestamp::new(seconds, if is_negative { -nanos } else { nanos }).ok()?));
    }
    Some(fields)
}

/// To jiff, `%z` is only `+0100` and `%:z` only `+01:00`. As in other languages, each takes both, `+01` and `Z` here.
fn parse_any_offset(text: &str, format: &str) -> Option<BrokenDownTime> {
    let (before, after) = format.split_once("%z").or_else(|| format.split_once("%:z"))?;
    ["%:z", "Z", "%z", "%:::z"].into_iter().find_map(|offset| {
        let mut fields = BrokenDownTime::parse([before, offset, after].concat(), text).ok()?;
        fields.set_offset(fields.offset().or(Some(Offset::UTC)));
        Some(fields)
    })
}

pub const SHORT_YEAR: &str = "`%Y` needs a year of four digits; `%y` reads one of two";

/// Whether a text that does not fit its format would fit with a year of two digits.
pub fn has_short_year(text: &str, format: &str) -> bool {
    match BrokenDownTime::parse(format, text) {
        Ok(fields) => is_year_short(&fields, text),
        Err(_) => format.contains("%Y") && BrokenDownTime::parse(format.replace("%Y", "%y"), text).is_ok(),
    }
}

/// Jiff takes as many digits as there are, so that `24` is the year 24.
fn is_year_short(fields: &BrokenDownTime, text: &str) -> bool {
    let year = fields.year().or(fields.iso_week_year()).map(i16::abs);
    year.is_some_and(|year| year < 1000 && !text.contains(&format!("{year:04}")))
}

/// The instant in UTC, and whether the text has a time of day.
pub fn read_formatted_time(text: &str, format: &str) -> Option<(i64, bool)> {
    let fields = parse_fields(text, format)?;
    let has_time = fields.hour().is_some() || fields.timestamp().is_some() || fields.offset().is_some();
    let (ParsedTime::Instant(micros) | ParsedTime::Reading(micros)) = resolve(fields)?;
    Some((in_range(micros).ok()?, has_time))
}

/// A missing month or day is the first, and a missing time is midnight.
fn resolve(mut fields: BrokenDownTime) -> Option<ParsedTime> {
    if let Some(timestamp) = fields.timestamp() {
        return Some(ParsedTime::Instant(timestamp.as_microsecond()));
    }
    let week = fields.iso_week().or(fields.sunday_based_week()).or(fields.monday_based_week());
    if fields.day().is_none() && fields.day_of_year().is_none() && week.is_none() {
        fields.set_month(fields.month().or(Some(1))).ok()?;
        fields.set_day(Some(1)).ok()?;
    }
    let has_time = fields.hour().or(fields.minute()).or(fields.second()).is_some();
    let time = if has_time { fields.to_time().ok()? } else { Time::midnight() };
    let reading = from_civil(fields.to_date().ok()?, time);
    Some(match (fields.offset(), fields.iana_time_zone()) {
        (Some(offset), _) => ParsedTime::Instant(reading - micros_of(offset)),
        (None, Some(zone)) => ParsedTime::Instant(Clock::new(Some(zone)).ok()?.instant(reading)),
        (None, None) => ParsedTime::Reading(reading),
    })
}

#[derive(Clone, Copy)]
enum Times<'a> {
    Dates(Values<'a, i32>),
    Instants(Values<'a, i64>),
}

/// `format_time`. A date is written as its first instant.
fn format(clock: Clock) -> Body {
    body(move |call| {
        let formats = call.texts(1);
        let times = if is_date(call) { Times::Dates(call.values(0)) } else { Times::Instants(call.values(0)) };
        let mut text = String::new();
        let write = |writer: &mut TextWriter, row| {
            let instant = match times {
                Times::Dates(dates) => clock.first_instant(midnight(dates.get(row))),
                Times::Instants(instants) => instants.get(row),
            };
            let fields = fields_of(instant, &clock).ok_or(OUT_OF_RANGE)?;
            write_fields(&fields, formats.get(row), &mut text).or(Err("the time cannot be written in this format"))?;
            writer.push(&text);
            Ok(())
        };
        TextWriter::write_rows(call, 0, write).finish()
    })
}

fn fields_of(instant: i64, clock: &Clock) -> Option<BrokenDownTime> {
    if let Ok(timestamp) = Timestamp::from_microsecond(instant) {
        return Some(BrokenDownTime::from(&timestamp.to_zoned_datetime(clock.zone())));
    }
    // Jiff has no timestamp for 9999-12-31, which is a common stand-in for "never".
    let reading = in_range(clock.reading(instant)).ok()?;
    let mut fields = BrokenDownTime::from(to_civil(reading));
    fields.set_offset(Offset::from_seconds(((reading - instant) / MICROS_PER_SECOND) as i32).ok());
    Some(fields)
}

fn write_fields(fields: &BrokenDownTime, format: &str, text: &mut String) -> Result<(), jiff::Error> {
    text.clear();
    fields.format_with_config(&Config::new().custom(PosixCustom::new()), format, text)
}

fn write_sample(format: &str) -> Result<String, String> {
    let fields = fields_of(SAMPLE, &Clock::UTC).expect("the sample is in range");
    let mut text = String::new();
    write_fields(&fields, format, &mut text).map_err(|error| format!("bad time format: {error}"))?;
    Ok(text)
}

fn check_for_writing(format: &str) -> Result<(), String> {
    write_sample(format).map(drop)
}

/// Other languages write a format as `yyyy-MM-dd`, which strftime only copies.
fn check_has_directive(format: &str) -> Result<(), String> {
    if format.contains('%') {
        return Ok(());
    }
    Err("this time format has no `%`, so it is the same text for every time; a format looks like \"%Y-%m-%d %H:%M\""
        .into())
}

/// A format must be able to read what it writes.
pub fn check_for_parsing(format: &str) -> Result<(), String> {
    check_has_directive(format)?;
    let fields = BrokenDownTime::parse(format, write_sample(format)?);
    let fields = fields.map_err(|error| format!("this time format cannot be read: {error}"))?;
    let message = "this time format leaves a part of the time open: it needs a year, and no gap below that";
    resolve(fields).map(drop).ok_or_else(|| message.into())
}
