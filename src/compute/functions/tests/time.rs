use super::super::Function::*;
use super::*;

fn zone(name: &str) -> Zone {
    Some(name.into())
}

fn paris() -> Zone {
    zone("Europe/Paris")
}

#[test]
fn arithmetic_stays_within_the_years() {
    use super::super::Arithmetic::*;
    gives(Arithmetic(Add), &[duration("90m"), timestamp("2024-01-31T23:00")], timestamp("2024-02-01T00:30"));
    gives(Arithmetic(Subtract), &[timestamp("2024-01-01"), timestamp("2024-01-02")], duration("-1d"));
    gives(Arithmetic(Multiply), &[int(3), duration("20m")], duration("1h"));
    gives(Arithmetic(Divide), &[duration("90m"), duration("1h")], float(1.5));
    fails(Arithmetic(Add), &[timestamp("9999-12-31"), duration("1d")], Type::Timestamp, "9999");
}

#[test]
fn parts() {
    let at = [timestamp("1969-12-31T23:58:59.5")];
    let parts = ["year", "month", "day", "hour", "minute", "second", "weekday"];
    for ((part, utc), local) in parts.into_iter().zip([1969, 12, 31, 23, 58, 59, 3]).zip([1970, 1, 1, 0, 58, 59, 4]) {
        gives(zoned(part, None), &at, int(utc));
        gives(zoned(part, paris()), &at, int(local));
    }
    gives(zoned("day", zone("America/New_York")), &[date("2024-03-01")], int(1));
    gives(zoned("hour", paris()), &[timestamp("9999-12-31T12:00")], int(13));
}

#[test]
fn truncation_follows_the_zone_s_clock() {
    let truncates =
        |zone, at, unit, to| gives(zoned("truncate", zone), &[timestamp(at), duration(unit)], timestamp(to));
    truncates(None, "1969-12-31T23:59", "1h", "1969-12-31T23:00");
    truncates(zone("Asia/Kolkata"), "2024-01-01T10:10+05:30", "1h", "2024-01-01T10:00+05:30");
    truncates(paris(), "2024-03-31T12:00+02", "1d", "2024-03-31T00:00+01");
    truncates(paris(), "2024-10-27T02:30+02", "1h", "2024-10-27T02:00+02");
    truncates(paris(), "2024-10-27T02:30+01", "1h", "2024-10-27T02:00+01");
    truncates(paris(), "2024-03-31T03:10+02", "40m", "2024-03-31T03:00+02");
    truncates(zone("America/Sao_Paulo"), "2018-11-04T12:00-02", "1d", "2018-11-04T01:00-02");
    gives(named("truncate"), &[date("1970-01-06"), duration("2d")], date("1970-01-05"));
    fails(named("truncate"), &[date("2024-01-01"), duration("1h")], Type::Date, "whole days");
    fails(named("truncate"), &[timestamp("2024-01-01"), duration("0s")], Type::Timestamp, "zero");
    gives(named("truncate"), &[date("2024-03-31"), text("week")], date("2024-03-25"));
    gives(named("truncate"), &[date("-9999-01-03"), text("week")], date("-9999-01-01"));
    gives(named("truncate"), &[date("2024-06-30"), text("quarter")], date("2024-04-01"));
    gives(zoned("truncate", paris()), &[timestamp("2023-12-31T23:30"), text("year")], timestamp("2023-12-31T23:00"));
}

#[test]
fn reading_times() {
    gives(zoned("timestamp", paris()), &[text(" 2024-03-31 02:30 ")], timestamp("2024-03-31T03:30+02"));
    gives(zoned("timestamp", paris()), &[text("2024-10-27 02:30")], timestamp("2024-10-27T02:30+02"));
    gives(zoned("timestamp", paris()), &[text("2024-01-01T00:00Z")], timestamp("2024-01-01"));
    gives(zoned("timestamp", paris()), &[date("2024-01-01")], timestamp("2023-12-31T23:00"));
    gives(zoned("date", paris()), &[timestamp("2023-12-31T23:30")], date("2024-01-01"));
    gives(named("date"), &[text("2024-01-31T23:00-02:00")], date("2024-02-01"));
    let formats = [
        ("10/Oct/2000:13:55:36 -0700", "%d/%b/%Y:%H:%M:%S %z", "2000-10-10T20:55:36"),
        ("3/4/24 1:05 PM", "%m/%d/%y %I:%M %p", "2024-03-04T13:05"),
        ("20240131", "%Y%m%d", "2024-01-31"),
        ("2024-02", "%Y-%m", "2024-02-01"),
        ("2024-01-31 08", "%F %H", "2024-01-31T08:00"),
        ("2024-01-31 08:00:01.25", "%F %T%.f", "2024-01-31T08:00:01.25"),
        ("86400", "%s", "1970-01-02"),
    ];
    for (input, format, expected) in formats {
        gives(named("timestamp"), &[text(input), text(format)], timestamp(expected));
    }
    fails(named("date"), &[text("2023-02-29")], Type::Date, "ISO 8601");
    fails(named("date"), &[text("30.02.2024"), text("%d.%m.%Y")], Type::Date, "format");
}

#[test]
fn writing_times() {
    gives(zoned("format_time", paris()), &[timestamp("2024-07-01T10:00"), text("%a %H:%M %Z")], text("Mon 12:00 CEST"));
    gives(
        zoned("format_time", zone("America/New_York")),
        &[date("2024-07-01"), text("%F %T")],
        text("2024-07-01 00:00:00"),
    );
    gives(named("format_time"), &[date("9999-12-31"), text("%d %B %Y %z")], text("31 December 9999 +0000"));
    fails(named("format_time"), &[date("2024-07-01"), text("%")], Type::String, "format");
}

#[test]
fn unix_time() {
    gives(named("from_unix"), &[float(1_700_000_000.123)], timestamp("2023-11-14T22:13:20.123"));
    gives(named("from_unix"), &[decimal("-0.5", 2, 1)], timestamp("1969-12-31T23:59:59.5"));
    gives(named("to_unix"), &[timestamp("2023-11-14T22:13:20.123")], float(1_700_000_000.123));
    fails(named("from_unix"), &[int(1_700_000_000_000)], Type::Timestamp, "9999");
    fails(named("from_unix"), &[float(f64::NAN)], Type::Timestamp, "9999");
}
