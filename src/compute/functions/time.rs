//! The parts of dates and timestamps, truncation, and Unix time. A date is the same in every zone.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::call::{Body, Call, Values, body};
use super::clock::Clock;
use super::convert::{float_to_decimal, scale_exactly, try_map};
use super::decimal::{Digits, to_float};
use super::definition::{CallSite, FunctionDef, FunctionProperties, always, never};
use super::loops::{Divisor, map, zip_or_redo};
use crate::compute::calendar::{TIMESTAMPS, civil_from_days, days_from_civil};
use crate::compute::signature::UncheckedCall;
use crate::data::{MICROS_PER_DAY, MICROS_PER_SECOND, Type, Value};
use crate::support::diagnostic::Diagnostic;

pub const FUNCTIONS: &[FunctionDef] = &[
    FunctionDef {
        name: "year",
        usage: &["year(t)"],
        help: "The year of a date or a timestamp.",
        arity: 1..=1,
        signature: part_signature,
        can_fail: never,
        kernel: |site| part_of_date(site.clock(), |date| civil_from_days(date).0 as i64),
        properties: FunctionProperties::ZONED,
    },
    FunctionDef {
        name: "month",
        usage: &["month(t)"],
        help: "The month, from 1 to 12.",
        arity: 1..=1,
        signature: part_signature,
        can_fail: never,
        kernel: |site| part_of_date(site.clock(), |date| civil_from_days(date).1 as i64),
        properties: FunctionProperties::ZONED,
    },
    FunctionDef {
        name: "day",
        usage: &["day(t)"],
        help: "The day of the month, from 1 to 31.",
        arity: 1..=1,
        signature: part_signature,
        can_fail: never,
        kernel: |site| part_of_date(site.clock(), |date| civil_from_days(date).2 as i64),
        properties: FunctionProperties::ZONED,
    },
    FunctionDef {
        name: "weekday",
        usage: &["weekday(t)"],
        help: "The day of the week, from 1 for Monday to 7 for Sunday.",
        arity: 1..=1,
        signature: part_signature,
        can_fail: never,
        kernel: |site| part_of_date(site.clock(), |date| days_since_monday(date) as i64 + 1),
        properties: FunctionProperties::ZONED,
    },
    FunctionDef {
        name: "quarter",
        usage: &["quarter(t)"],
        help: "The quarter of the year, from 1 to 4.",
        arity: 1..=1,
        signature: part_signature,
        can_fail: never,
        kernel: |site| part_of_date(site.clock(), |date| civil_from_days(date).1.div_ceil(3) as i64),
        properties: FunctionProperties::ZONED,
    },
    FunctionDef {
        name: "week",
        usage: &["week(t)"],
        help: "The week of the year by ISO 8601, from 1 to 53.",
        arity: 1..=1,
        signature: part_signature,
        can_fail: never,
        kernel: |site| part_of_date(site.clock(), iso_week),
        properties: FunctionProperties::ZONED,
    },
    FunctionDef {
        name: "day_of_year",
        usage: &["day_of_year(t)"],
        help: "The day of the year, from 1 to 366.",
        arity: 1..=1,
        signature: part_signature,
        can_fail: never,
        kernel: |site| part_of_date(site.clock(), day_of_year),
        properties: FunctionProperties::ZONED,
    },
    FunctionDef {
        name: "hour",
        usage: &["hour(t)"],
        help: "The hour, from 0 to 23.",
        arity: 1..=1,
        signature: part_signature,
        can_fail: never,
        kernel: |site| part_of_day(site.clock(), |seconds| seconds / 3600),
        properties: FunctionProperties::ZONED,
    },
    FunctionDef {
        name: "minute",
        usage: &["minute(t)"],
        help: "The minute, from 0 to 59.",
        arity: 1..=1,
        signature: part_signature,
        can_fail: never,
        kernel: |site| part_of_day(site.clock(), |seconds| seconds / 60 % 60),
        properties: FunctionProperties::ZONED,
    },
    FunctionDef {
        name: "second",
        usage: &["second(t)"],
        help: "The second, from 0 to 59, without its fraction.",
        arity: 1..=1,
        signature: part_signature,
        can_fail: never,
        kernel: |site| part_of_day(site.clock(), |seconds| seconds % 60),
        properties: FunctionProperties::ZONED,
    },
    FunctionDef {
        name: "truncate",
        usage: &["truncate(t, 15m)", "truncate(t, \"week\")"],
        help: "The time taken back to a multiple of a duration, or to the start of a week, month, quarter or year.",
        arity: 2..=2,
        signature: truncate_signature,
        can_fail: truncate_can_fail,
        kernel: truncate,
        properties: FunctionProperties { guesses_type_of_null: true, ..FunctionProperties::ZONED },
    },
    FunctionDef {
        name: "from_unix",
        usage: &["from_unix(seconds)"],
        help: "The timestamp that is so many seconds after the start of 1970.",
        arity: 1..=1,
        signature: from_unix_signature,
        can_fail: always,
        kernel: |site| from_unix(site.ty(0)),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "to_unix",
        usage: &["to_unix(t)"],
        help: "The seconds since the start of 1970, as a float.",
        arity: 1..=1,
        signature: |call| call.fixed(&[Type::Timestamp], Type::Float),
        can_fail: never,
        kernel: |_| body(to_unix),
        properties: FunctionProperties::DEFAULT,
    },
];

/// For a first argument that must be a date or a timestamp: the type that it widens to.
pub fn time_type(call: &dyn UncheckedCall) -> Type {
    if call.ty(0) == Type::Date { Type::Date } else { Type::Timestamp }
}

fn part_signature(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    let time = time_type(call);
    call.fixed(&[time], Type::Int)
}

fn truncate_signature(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    let time = time_type(call);
    if call.ty(1) != Type::String {
        return call.fixed(&[time.clone(), Type::Duration], time);
    }
    let unit = call.fold_constant(1, Type::String, "a named unit")?;
    if unit.as_str().and_then(CalendarUnit::named).is_none() {
        let help = r#"a unit is a duration, such as `1d` or `15m`, or "week", "month", "quarter" or "year""#;
        return Err(Diagnostic::at(call.argument_span(1), "this is not a unit of time").help(help));
    }
    call.coerce(0, &time)?;
    Ok(time)
}

/// A zone, or a unit that does not divide a day, can take a time back past the first day of the year -9999.
fn truncate_can_fail(site: &CallSite) -> bool {
    match (site.ty(0), site.constant(1)) {
        (time, Some(Value::String(_))) => site.zone.is_some() && *time != Type::Date,
        (Type::Date, Some(&Value::Duration(unit))) => unit != MICROS_PER_DAY,
        (_, Some(&Value::Duration(unit @ 1..))) => site.zone.is_some() || MICROS_PER_DAY % unit != 0,
        _ => true,
    }
}

fn from_unix_signature(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    if call.ty(0).is_number() { Ok(Type::Timestamp) } else { call.fixed(&[Type::Float], Type::Timestamp) }
}

#[derive(Clone, Copy)]
enum CalendarUnit {
    Week,
    Month,
    Quarter,
    Year,
}

impl CalendarUnit {
    fn named(name: &str) -> Option<CalendarUnit> {
        match name {
            "week" => Some(CalendarUnit::Week),
            "month" => Some(CalendarUnit::Month),
            "quarter" => Some(CalendarUnit::Quarter),
            "year" => Some(CalendarUnit::Year),
            _ => None,
        }
    }
}

pub const OUT_OF_RANGE: &str = "overflow: the time is outside the years -9999 to 9999";

#[inline]
pub fn midnight(date: i32) -> i64 {
    (date as i64).saturating_mul(MICROS_PER_DAY)
}

#[inline]
pub fn day_of(reading: i64) -> i32 {
    reading.div_euclid(MICROS_PER_DAY) as i32
}

#[inline]
pub fn in_range(micros: i64) -> Result<i64, &'static str> {
    if TIMESTAMPS.contains(&micros) { Ok(micros) } else { Err(OUT_OF_RANGE) }
}

/// 1 January 1970 was a Thursday.
#[inline]
fn days_since_monday(date: i32) -> i32 {
    (date as i64 + 3).rem_euclid(7) as i32
}

#[inline]
fn day_of_year(date: i32) -> i64 {
    date as i64 - days_from_civil(civil_from_days(date).0, 1, 1) as i64 + 1
}

/// A week belongs to the year that its Thursday is in.
#[inline]
fn iso_week(date: i32) -> i64 {
    let thursday = date.saturating_add(3 - days_since_monday(date));
    (day_of_year(thursday) + 6) / 7
}

pub fn is_date(call: &Call) -> bool {
    *call.data_type(0) == DataType::Date32
}

/// `date` or `timestamp` of a time.
pub fn convert(from: &Type, to: &Type, clock: Clock) -> Body {
    match to {
        _ if from == to => body(|call| call.array(0)),
        Type::Date if clock.is_utc() => body(|call| map(call, day_of)),
        Type::Date => try_map(move |instant| in_range(clock.reading(instant)).map(day_of)),
        _ if clock.is_utc() => body(|call| map(call, midnight)),
        _ => try_map(move |date| in_range(clock.first_instant(midnight(date)))),
    }
}

fn part_of_date(clock: Clock, part: impl Fn(i32) -> i64 + Send + Sync + 'static) -> Body {
    body(move |call| if is_date(call) { map(call, &part) } else { map(call, |at| part(day_of(clock.reading(at)))) })
}

/// `part` is given the whole seconds since midnight.
fn part_of_day(clock: Clock, part: impl Fn(i64) -> i64 + Send + Sync + 'static) -> Body {
    body(move |call| {
        if is_date(call) {
            return map(call, |_: i32| 0i64);
        }
        map(call, |at| part(clock.reading(at).rem_euclid(MICROS_PER_DAY) / MICROS_PER_SECOND))
    })
}

fn truncate(site: &CallSite) -> Body {
    match site.constant_text(1).and_then(CalendarUnit::named) {
        Some(unit) => truncate_to_unit(unit, site.clock()),
        None => truncate_to_multiple(site.clock()),
    }
}

/// To a multiple of a duration, counted from 1970 on the zone's clock.
fn truncate_to_multiple(clock: Clock) -> Body {
    body(move |call| {
        let units = call.values::<i64>(1);
        let divisor = units.constant().and_then(Divisor::new);
        // How far a reading is past the last multiple of the unit.
        let excess = |reading: i64, row| match (divisor, units.get(row)) {
            (Some(divisor), _) => Ok(divisor.modulo(reading)),
            (None, unit @ 1..) => Ok(reading.rem_euclid(unit)),
            _ => Err("the unit must be greater than zero"),
        };
        if is_date(call) {
            let dates = call.values(0);
            return call.try_numbers(|row| {
                if units.get(row) % MICROS_PER_DAY != 0 {
                    return Err("a date can only be truncated to whole days");
                }
                let reading = midnight(dates.get(row));
                in_range(reading.saturating_sub(excess(reading, row)?)).map(day_of)
            });
        }
        let instants = call.values(0);
        call.try_numbers(|row| {
            let instant = instants.get(row);
            let reading = clock.reading(instant);
            let excess = excess(reading, row)?;
            let (earlier, wanted) = (instant.saturating_sub(excess), reading.saturating_sub(excess));
            // An hour that the clock repeats is two hours, but a day is one day however it starts.
            let is_direct = units.get(row) < MICROS_PER_DAY && clock.reading(earlier) == wanted;
            in_range(if is_direct { earlier } else { clock.first_instant(wanted) })
        })
    })
}

fn truncate_to_unit(unit: CalendarUnit, clock: Clock) -> Body {
    body(move |call| {
        if is_date(call) {
            return map(call, |date| first_day(unit, date));
        }
        let instants = call.values(0);
        call.try_numbers(|row| {
            in_range(clock.first_instant(midnight(first_day(unit, day_of(clock.reading(instants.get(row)))))))
        })
    })
}

#[inline]
fn first_day(unit: CalendarUnit, date: i32) -> i32 {
    let months = match unit {
        CalendarUnit::Week => return date.saturating_sub(days_since_monday(date)),
        CalendarUnit::Month => 1,
        CalendarUnit::Quarter => 3,
        CalendarUnit::Year => 12,
    };
    let (year, month, _) = civil_from_days(date);
    days_from_civil(year, month - (month - 1) % months, 1)
}

/// Rounds to the microsecond.
fn from_unix(ty: &Type) -> Body {
    const MICROS: Digits = Digits { precision: 18, scale: 6 };
    let checked = |micros: Result<i128, _>| in_range(micros.or(Err(OUT_OF_RANGE))? as i64);
    match *ty {
        Type::Float => body(move |call| {
            // Whatever is scaled exactly is within a century of 1970.
            let fast = |seconds, ()| {
                let (micros, is_exact) = scale_exactly(seconds, MICROS.scale);
                (micros, !is_exact)
            };
            let seconds = call.values(0);
            zip_or_redo(call, seconds, Values(&[()]), fast, |seconds, ()| checked(float_to_decimal(seconds, MICROS)))
        }),
        Type::Decimal { scale, .. } => try_map(move |seconds| checked(MICROS.rescale(seconds, scale))),
        _ => try_map(|seconds: i64| in_range(seconds.saturating_mul(MICROS_PER_SECOND))),
    }
}

fn to_unix(call: &mut Call) -> ArrayRef {
    map(call, |micros: i64| to_float(micros as i128, 6))
}
