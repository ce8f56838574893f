//! Makes times from their parts, and moves them by the days and months of the calendar.

use arrow::array::ArrayRef;

use super::call::{Body, Call, body};
use super::clock::Clock;
use super::definition::{FunctionDef, FunctionProperties, always};
use super::time::{OUT_OF_RANGE, day_of, in_range, is_date, midnight, time_type};
use crate::compute::calendar::{civil_from_days, days_from_civil, days_in_month};
use crate::compute::signature::UncheckedCall;
use crate::data::{MICROS_PER_DAY, MICROS_PER_SECOND, Type};
use crate::support::diagnostic::Diagnostic;

pub const FUNCTIONS: &[FunctionDef] = &[
    FunctionDef {
        name: "make_date",
        usage: &["make_date(y, m, d)"],
        help: "The date with this year, month and day.",
        arity: 3..=3,
        signature: |call| call.fixed(&[Type::Int, Type::Int, Type::Int], Type::Date),
        can_fail: always,
        kernel: |_| body(make_date),
        properties: FunctionProperties::ZONED,
    },
    FunctionDef {
        name: "make_timestamp",
        usage: &["make_timestamp(y, m, d, h, min, s)"],
        help: "The timestamp with these parts. The seconds may have a fraction.",
        arity: 6..=6,
        signature: |call| {
            call.fixed(&[Type::Int, Type::Int, Type::Int, Type::Int, Type::Int, Type::Float], Type::Timestamp)
        },
        can_fail: always,
        kernel: |site| make_timestamp(site.clock()),
        properties: FunctionProperties::ZONED,
    },
    FunctionDef {
        name: "add_days",
        usage: &["add_days(t, n)"],
        help: "The same local time, n days later.",
        arity: 2..=2,
        signature: shift_signature,
        can_fail: always,
        kernel: |site| shift(site.clock(), add_days),
        properties: FunctionProperties { guesses_type_of_null: true, ..FunctionProperties::ZONED },
    },
    FunctionDef {
        name: "add_months",
        usage: &["add_months(t, n)"],
        help: "The same local time and day, n months later, or the last day of a month that is too short.",
        arity: 2..=2,
        signature: shift_signature,
        can_fail: always,
        kernel: |site| shift(site.clock(), add_months),
        properties: FunctionProperties { guesses_type_of_null: true, ..FunctionProperties::ZONED },
    },
];

fn shift_signature(call: &mut dyn UncheckedCall) -> Result<Type, Diagnostic> {
    let time = time_type(call);
    call.fixed(&[time.clone(), Type::Int], time)
}

fn checked_year(year: i64) -> Result<i32, &'static str> {
    if (-9999..=9999).contains(&year) { Ok(year as i32) } else { Err(OUT_OF_RANGE) }
}

fn date_of(year: i64, month: i64, day: i64) -> Result<i32, &'static str> {
    let year = checked_year(year)?;
    if !(1..=12).contains(&month) || !(1..=days_in_month(year, month as u32).into()).contains(&day) {
        return Err("there is no such date");
    }
    Ok(days_from_civil(year, month as u32, day as u32))
}

/// The microseconds since midnight. The second 60 is the start of the next minute, and 24:00:00 that of the next day.
fn time_of_day(hour: i64, minute: i64, seconds: f64) -> Result<i64, &'static str> {
    if (0..=24).contains(&hour) && (0..60).contains(&minute) && (0.0..=60.0).contains(&seconds) {
        let micros =
            (hour * 60 + minute) * 60 * MICROS_PER_SECOND + (seconds * MICROS_PER_SECOND as f64).round() as i64;
        if micros <= MICROS_PER_DAY {
            return Ok(micros);
        }
    }
    Err("there is no such time of day")
}

fn make_date(call: &mut Call) -> ArrayRef {
    let [years, months, days] = [0, 1, 2].map(|position| call.values::<i64>(position));
    call.try_numbers(|row| date_of(years.get(row), months.get(row), days.get(row)))
}

fn make_timestamp(clock: Clock) -> Body {
    body(move |call| {
        let [years, months, days, hours, minutes] = [0, 1, 2, 3, 4].map(|position| call.values::<i64>(position));
        let seconds = call.values::<f64>(5);
        call.try_numbers(|row| {
            let date = date_of(years.get(row), months.get(row), days.get(row))?;
            let time = time_of_day(hours.get(row), minutes.get(row), seconds.get(row))?;
            in_range(clock.instant(in_range(midnight(date) + time)?))
        })
    })
}

fn add_days(date: i32, days: i64) -> Result<i32, &'static str> {
    in_range(midnight(date).saturating_add(days.saturating_mul(MICROS_PER_DAY))).map(day_of)
}

fn add_months(date: i32, months: i64) -> Result<i32, &'static str> {
    let (year, month, day) = civil_from_days(date);
    let since_year_zero = months.saturating_add(i64::from(year) * 12 + i64::from(month) - 1);
    let (year, month) = (checked_year(since_year_zero.div_euclid(12))?, since_year_zero.rem_euclid(12) as u32 + 1);
    Ok(days_from_civil(year, month, day.min(days_in_month(year, month))))
}

/// Moves the local date of each time with `add`, and keeps its local time of day.
fn shift(clock: Clock, add: fn(i32, i64) -> Result<i32, &'static str>) -> Body {
    body(move |call| {
        let counts = call.values::<i64>(1);
        if is_date(call) {
            let dates = call.values(0);
            return call.try_numbers(|row| add(dates.get(row), counts.get(row)));
        }
        let instants = call.values(0);
        call.try_numbers(|row| {
            let (instant, count) = (instants.get(row), counts.get(row));
            // Going by way of the reading would move a time in a repeated hour to the first of the two.
            if count == 0 {
                return Ok(instant);
            }
            let reading = clock.reading(instant);
            in_range(clock.instant(midnight(add(day_of(reading), count)?) + reading.rem_euclid(MICROS_PER_DAY)))
        })
    })
}
