//! The proleptic Gregorian calendar in UTC, as arithmetic on days since 1970.

use std::ops::RangeInclusive;

use crate::data::MICROS_PER_DAY;

/// The dates of the years -9999 to 9999.
pub const DATES: RangeInclusive<i32> = days_from_civil(-9999, 1, 1)..=days_from_civil(9999, 12, 31);

/// The timestamps of the same years.
pub const TIMESTAMPS: RangeInclusive<i64> =
    *DATES.start() as i64 * MICROS_PER_DAY..=(*DATES.end() as i64 + 1) * MICROS_PER_DAY - 1;

/// The calendar repeats every 400 years. Within this module a year starts in March, which puts the leap day last.
const DAYS_PER_ERA: i64 = 146_097;
const MARCH_OF_YEAR_ZERO: i64 = -719_468;

pub const fn days_in_month(year: i32, month: u32) -> u32 {
    match month {
        2 => 28 + (year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)) as u32,
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

#[inline]
pub const fn days_from_civil(year: i32, month: u32, day: u32) -> i32 {
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let year_of_era = year.rem_euclid(400) as u32;
    let day_of_era = year_of_era * 365 + year_of_era / 4 - year_of_era / 100 + (153 * month + 2) / 5 + day - 1;
    (year.div_euclid(400) as i64 * DAYS_PER_ERA + day_of_era as i64 + MARCH_OF_YEAR_ZERO) as i32
}

/// The year, month and day.
#[inline]
pub fn civil_from_days(days: i32) -> (i32, u32, u32) {
    let days = days as i64 - MARCH_OF_YEAR_ZERO;
    let quarter_days = 4 * days.rem_euclid(DAYS_PER_ERA) as u32 + 3;
    let century = quarter_days / DAYS_PER_ERA as u32;
    let quarter_days = (quarter_days % DAYS_PER_ERA as u32) | 3;
    let year = days.div_euclid(DAYS_PER_ERA) as i32 * 400 + (century * 100 + quarter_days / 1461) as i32;
    let day_of_year = quarter_days % 1461 / 4;
    let month = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * month + 2) / 5 + 1;
    if month < 10 { (year, month + 3, day) } else { (year + 1, month - 9, day) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_jiff() {
        let epoch = jiff::civil::date(1970, 1, 1);
        for days in DATES.step_by(97).chain(10_000..12_000).chain([*DATES.end()]) {
            let date = epoch.checked_add(jiff::SignedDuration::from_hours(days as i64 * 24)).unwrap();
            let (year, month, day) = (date.year() as i32, date.month() as u32, date.day() as u32);
            assert_eq!(civil_from_days(days), (year, month, day));
            assert_eq!(days_from_civil(year, month, day), days);
            assert_eq!(days_in_month(year, month), date.days_in_month() as u32);
        }
    }
}
