//! Converts between instants and local time. A **reading** is what a zone's clock shows, in microseconds since it
//! showed the start of 1970. At the instant 0, a clock in Tokyo has the reading of nine hours.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use crate::compute::calendar::{TIMESTAMPS, civil_from_days, days_from_civil};
use crate::data::{MICROS_PER_DAY, MICROS_PER_SECOND};

/// `None` is UTC, which needs no tables.
#[derive(Clone)]
pub struct Clock(Option<TimeZone>);

impl Clock {
    pub const UTC: Clock = Clock(None);

    pub fn new(name: Option<&str>) -> Result<Clock, String> {
        let Some(name) = name else { return Ok(Clock::UTC) };
        if name.eq_ignore_ascii_case("UTC") {
            return Ok(Clock::UTC);
        }
        match TimeZone::get(name) {
            Ok(zone) if !zone.is_unknown() => Ok(Clock(Some(zone))),
            _ => Err(format!("unknown time zone {name:?}: use a name such as \"Europe/Paris\"")),
        }
    }

    pub fn is_utc(&self) -> bool {
        self.0.is_none()
    }

    pub fn zone(&self) -> TimeZone {
        self.0.clone().unwrap_or(TimeZone::UTC)
    }

    #[inline]
    pub fn reading(&self, instant: i64) -> i64 {
        let Some(zone) = &self.0 else { return instant };
        instant.saturating_add(micros_of(zone.to_offset(second_of(instant))))
    }

    /// When the clock shows this. Of a reading that comes twice it is the first time, and one that the clock skips
    /// is moved on by the length of the gap.
    #[inline]
    pub fn instant(&self, reading: i64) -> i64 {
        let Some(zone) = &self.0 else { return reading };
        let (AmbiguousOffset::Unambiguous { offset }
        | AmbiguousOffset::Gap { before: offset, .. }
        | AmbiguousOffset::Fold { before: offset, .. }) = zone.to_ambiguous_timestamp(to_civil(reading)).offset();
        reading.saturating_sub(micros_of(offset))
    }

    /// The first instant at which the clock shows this or more.
    #[inline]
    pub fn first_instant(&self, reading: i64) -> i64 {
        let instant = self.instant(reading);
        let Some(zone) = &self.0 else { return instant };
        if self.reading(instant) == reading {
            return instant;
        }
        // The clock skips this reading.
        let end_of_gap = zone.preceding(second_of(instant.saturating_add(MICROS_PER_SECOND))).next();
        end_of_gap.map_or(instant, |transition| transition.timestamp().as_microsecond())
    }
}

pub fn micros_of(offset: Offset) -> i64 {
    offset.seconds() as i64 * MICROS_PER_SECOND
}

/// Jiff's timestamps stop a day short of the years' ends. No offset changes there.
fn second_of(instant: i64) -> Timestamp {
    let nearest = if instant < 0 { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::from_second(instant.div_euclid(MICROS_PER_SECOND)).unwrap_or(nearest)
}

/// The nearest date and time within the years -9999 to 9999.
pub fn to_civil(reading: i64) -> DateTime {
    let reading = reading.clamp(*TIMESTAMPS.start(), *TIMESTAMPS.end());
    let (year, month, day) = civil_from_days(reading.div_euclid(MICROS_PER_DAY) as i32);
    let micros = reading.rem_euclid(MICROS_PER_DAY);
    let (seconds, nanos) = (micros / MICROS_PER_SECOND, micros % MICROS_PER_SECOND * 1000);
    let date = jiff::civil::date(year as i16, month as i8, day as i8);
    date.at((seconds / 3600) as i8, (seconds / 60 % 60) as i8, (seconds % 60) as i8, nanos as i32)
}

pub fn from_civil(date: Date, time: Time) -> i64 {
    let days = days_from_civil(date.year() as i32, date.month() as u32, date.day() as u32) as i64;
    let seconds = time.hour() as i64 * 3600 + time.minute() as i64 * 60 + time.second() as i64;
    days * MICROS_PER_DAY + seconds * MICROS_PER_SECOND + time.subsec_nanosecond() as i64 / 1000
}
