//! The parts of dates and timestamps, truncation, and Unix time. A date is the same in every zone.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::call::{Body, Call, body};
use super::clock::Clock;
use super::convert::{float_to_decimal, try_map};
use super::decimal::{Digits, to_float};
use super::loops::{Divisor, map};
use super::{CalendarUnit, TimePart};
use crate::compute::calendar::{TIMESTAMPS, civil_from_days, days_from_civil};
use crate::data::{MICROS_PER_DAY, MICROS_PER_SECOND, Type};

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

pub fn part(part: TimePart, clock: Clock) -> Body {
    let seconds = |reading: i64| reading.rem_euclid(MICROS_PER_DAY) / MICROS_PER_SECOND;
    match part {
        TimePart::Year => part_of_date(clock, |date| civil_from_days(date).0 as i64),
        TimePart::Month => part_of_date(clock, |date| civil_from_days(date).1 as i64),
        TimePart::Day => part_of_date(clock, |date| civil_from_days(date).2 as i64),
        TimePart::Weekday => part_of_date(clock, |date| days_since_monday(date) as i64 + 1),
        TimePart::Hour => part_of_day(clock, move |reading| seconds(reading) / 3600),
        TimePart::Minute => part_of_day(clock, move |reading| seconds(reading) / 60 % 60),
        TimePart::Second => part_of_day(clock, move |reading| seconds(reading) % 60),
    }
}

fn part_of_date(clock: Clock, part: impl Fn(i32) -> i64 + Send + Sync + 'static) -> Body {
    body(move |call| if is_date(call) { map(call, &part) } else { map(call, |at| part(day_of(clock.reading(at)))) })
}

fn part_of_day(clock: Clock, part: impl Fn(i64) -> i64 + Send + Sync + 'static) -> Body {
    body(move |call| if is_date(call) { map(call, |_: i32| 0i64) } else { map(call, |at| part(clock.reading(at))) })
}

/// To a multiple of a duration, counted from 1970 on the zone's clock.
pub fn truncate(clock: Clock) -> Body {
    body(move |call| {
        let units = call.values::<i64>(1);
        let divisor = units.constant().and_then(Divisor::new);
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

pub fn truncate_to(unit: CalendarUnit, clock: Clock) -> Body {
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
pub fn from_unix(ty: &Type) -> Body {
    const MICROS: Digits = Digits { precision: 18, scale: 6 };
    let checked = |micros: Result<i128, _>| in_range(micros.or(Err(OUT_OF_RANGE))? as i64);
    match *ty {
        Type::Float => try_map(move |seconds| checked(float_to_decimal(seconds, MICROS))),
        Type::Decimal { scale, .. } => try_map(move |seconds| checked(MICROS.rescale(seconds, scale))),
        _ => try_map(|seconds: i64| in_range(seconds.saturating_mul(MICROS_PER_SECOND))),
    }
}

pub fn to_unix(call: &mut Call) -> ArrayRef {
    map(call, |micros: i64| to_float(micros as i128, 6))
}
