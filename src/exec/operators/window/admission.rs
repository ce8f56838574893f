//! Which times are late in a batch, and why.

use std::ops::RangeInclusive;

use crate::compute::calendar::TIMESTAMPS;
use crate::data::{Type, Value};
use crate::plan::describe;
use crate::plan::window::{Shape, Stamp};
use crate::support::diagnostic::{Diagnostic, Span};

pub struct Admission {
    /// The times that are not late.
    pub times: RangeInclusive<i64>,
    watermark: i64,
    /// Beyond these, a window's bounds would not be timestamps.
    possible: RangeInclusive<i64>,
    max_ahead: i64,
}

fn clamped(time: i128) -> i64 {
    time.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

fn possible_times(shape: Shape) -> RangeInclusive<i64> {
    clamped(shape.first_wholly_from(*TIMESTAMPS.start()))..=clamped(shape.first_open(*TIMESTAMPS.end()) - 1)
}

impl Admission {
    pub fn new(stamp: &Stamp, watermark: i64, clock: i64) -> Admission {
        let (shape, max_ahead) = (stamp.windowing.shape, stamp.max_ahead.unwrap_or(i64::MAX));
        let possible = possible_times(shape);
        let first = clamped(shape.first_open(watermark)).max(*possible.start());
        let last = clock.saturating_add(max_ahead).min(*possible.end());
        Admission { times: first..=last, watermark, possible, max_ahead }
    }

    /// The error for a late row that no sink takes.
    pub fn refusal(&self, time: Option<i64>, span: Span) -> Diagnostic {
        let late = |why: String| Diagnostic::at(span, format!("a row is late: {why}"));
        let shown = |time: i64| describe::value(&Value::Timestamp(time), &Type::Timestamp);
        let error = match time {
            None => late("its time is null".into()),
            Some(time) if !self.possible.contains(&time) => {
                late(format!("its time is {}, so its window would reach outside the years -9999 to 9999", shown(time)))
            }
            Some(time) if time > *self.times.end() => {
                let most = describe::value(&Value::Duration(self.max_ahead), &Type::Duration);
                late(format!("its time is {}, more than {most} past the clock", shown(time)))
                    .help("if that time is right, give the window a larger `max_ahead:`")
            }
            Some(time) => {
                late(format!("its time is {}, and windows have closed up to {}", shown(time), shown(self.watermark)))
                    .help("to keep windows open for longer, give the window a larger `lateness:`")
            }
        };
        error.help("to set such rows aside, add `late: jsonl(\"late.jsonl\")` or `late: discard()` to the window")
    }
}
