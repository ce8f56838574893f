//! Which event times are late in a batch, and why.

use std::ops::RangeInclusive;

use crate::compute::calendar::TIMESTAMPS;
use crate::data::{Type, Value};
use crate::exec::watermark::{Watermark, rewind_help};
use crate::plan::describe;
use crate::plan::window::{AssignTimestamps, WindowShape};
use crate::support::diagnostic::{Diagnostic, Span};

pub struct Admission {
    /// The times that are not late.
    pub on_time: RangeInclusive<i64>,
    watermark: Watermark,
    /// The times whose windows have bounds that are valid timestamps.
    representable: RangeInclusive<i64>,
    max_ahead: i64,
    is_saved: bool,
}

fn clamp_to_i64(time: i128) -> i64 {
    time.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

fn representable_times(shape: WindowShape) -> RangeInclusive<i64> {
    let first = shape.first_wholly_from(*TIMESTAMPS.start());
    let last = shape.first_open(*TIMESTAMPS.end()) - 1;
    clamp_to_i64(first)..=clamp_to_i64(last)
}

impl Admission {
    pub fn new(plan: &AssignTimestamps, watermark: Watermark, now: i64) -> Admission {
        let shape = plan.windowing.shape;
        let max_ahead = plan.max_ahead.unwrap_or(i64::MAX);
        let representable = representable_times(shape);
        let first = clamp_to_i64(shape.first_open(watermark)).max(*representable.start());
        let last = now.saturating_add(max_ahead).min(*representable.end());
        Admission { on_time: first..=last, watermark, representable, max_ahead, is_saved: plan.state.is_some() }
    }

    /// The error for a late row of a window that has no `late:`. `location` is the row's place in its source, if known.
    pub fn late_row_error(&self, time: Option<i64>, location: Option<&str>, span: Span) -> Diagnostic {
        let prefix = location.map_or_else(String::new, |location| format!("{location}: "));
        let late = |why: String| Diagnostic::at(span, format!("{prefix}a row is late: {why}"));
        let shown = |time: i64| describe::value(&Value::Timestamp(time), &Type::Timestamp);
        let error = match time {
            None => late("its time is null".into()),
            Some(time) if !self.representable.contains(&time) => {
                late(format!("its time is {}, so its window would reach outside the years -9999 to 9999", shown(time)))
            }
            Some(time) if time > *self.on_time.end() => {
                let max_ahead = describe::value(&Value::Duration(self.max_ahead), &Type::Duration);
                late(format!("its time is {}, more than {max_ahead} past the clock", shown(time)))
                    .help("if that time is right, give the window a larger `max_ahead:`")
            }
            Some(time) => {
                late(format!("its time is {}, and windows have closed up to {}", shown(time), shown(self.watermark)))
                    .help("to keep windows open for longer, give the window a larger `lateness:`")
                    .maybe_help(rewind_help(self.is_saved))
            }
        };
        error.help("to set such rows aside, add `late: jsonl(\"late.jsonl\")` or `late: discard()` to the window")
    }
}
