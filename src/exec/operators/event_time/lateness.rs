//! Which rows of one split are late, and why.

use arrow::array::{Array, ArrayRef};
use arrow::buffer::BooleanBuffer;

use crate::compute::calendar::TIMESTAMPS;
use crate::data::{MICROS_PER_DAY, Type, Value};
use crate::exec::operator_state::timestamps;
use crate::exec::watermark::{Watermark, rewind_help};
use crate::plan::describe;
use crate::plan::event_time::{EventTime, MAX_SPAN_DAYS};
use crate::support::diagnostic::{Diagnostic, Span};

/// Times this near to either end of the calendar are refused, so that the bounds of any window are timestamps too.
const MARGIN: i64 = MAX_SPAN_DAYS * MICROS_PER_DAY;
const EARLIEST: i64 = *TIMESTAMPS.start() + MARGIN;
const LATEST: i64 = *TIMESTAMPS.end() - MARGIN;

/// What decides whether the next row of a split is late.
#[derive(Clone, Copy)]
pub struct Lateness<'a> {
    pub plan: &'a EventTime,
    pub watermark: Watermark,
    pub now: i64,
    /// The greatest time of the split's rows that were not late, or `i64::MIN` if that can make no row late.
    pub latest: i64,
}

impl Lateness<'_> {
    /// Says whether the next row is on time, and if so takes note of it.
    #[inline]
    fn admit(&mut self, time: i64) -> bool {
        let earliest = self.watermark.max(EARLIEST).max(self.latest.saturating_sub(self.plan.lateness));
        let is_on_time = earliest <= time && time <= self.now.saturating_add(self.plan.max_ahead).min(LATEST);
        if is_on_time {
            self.latest = self.latest.max(time);
        }
        is_on_time
    }

    /// Says whether all the next rows are on time, and only then takes note of them. The loop has no branch.
    fn admit_all(&mut self, times: &ArrayRef) -> bool {
        let values = timestamps(times);
        let Some(&first) = values.first() else { return true };
        let (mut least, mut latest, mut furthest_behind) = (first, self.latest.max(first), 0);
        for &time in values {
            (least, latest) = (least.min(time), latest.max(time));
            furthest_behind = furthest_behind.max(latest.wrapping_sub(time));
        }
        let are_on_time = times.null_count() == 0
            && furthest_behind <= self.plan.lateness
            && least >= self.watermark.max(EARLIEST)
            && latest <= self.now.saturating_add(self.plan.max_ahead).min(LATEST);
        if are_on_time {
            self.latest = latest;
        }
        are_on_time
    }

    /// Which of the next rows are on time.
    pub fn judge(&mut self, times: &ArrayRef) -> BooleanBuffer {
        let values = timestamps(times);
        if self.admit_all(times) {
            return BooleanBuffer::new_set(values.len());
        }
        match times.nulls() {
            Some(nulls) => {
                BooleanBuffer::collect_bool(values.len(), |row| nulls.is_valid(row) && self.admit(values[row]))
            }
            None => BooleanBuffer::collect_bool(values.len(), |row| self.admit(values[row])),
        }
    }

    /// Takes rows up to the first that is late, and gives its position and its time.
    pub fn first_late(&mut self, times: &ArrayRef) -> Option<(usize, Option<i64>)> {
        if self.admit_all(times) {
            return None;
        }
        let (values, nulls) = (timestamps(times), times.nulls());
        let is_null = |row: usize| nulls.is_some_and(|nulls| nulls.is_null(row));
        let row = (0..values.len()).find(|&row| is_null(row) || !self.admit(values[row]))?;
        Some((row, if is_null(row) { None } else { Some(values[row]) }))
    }

    /// The error for a late row where there is no `late:`.
    pub fn error(&self, time: Option<i64>, location: &str, span: Span) -> Diagnostic {
        let late = |why: String| Diagnostic::at(span, format!("{location}: a row is late: {why}"));
        let shown = |time: i64| describe::value(&Value::Timestamp(time), &Type::Timestamp);
        let duration = |micros: i64| describe::value(&Value::Duration(micros), &Type::Duration);
        let error = match time {
            None => late("its time is null".into()),
            Some(time) if time > self.now.saturating_add(self.plan.max_ahead) => {
                late(format!("its time is {}, more than {} past the clock", shown(time), duration(self.plan.max_ahead)))
                    .help("if that time is right, give `event_time` a larger `max_ahead:`")
            }
            Some(time) if !(EARLIEST..=LATEST).contains(&time) => {
                late(format!("its time is {}, which is outside the years -8999 to 8999", shown(time)))
            }
            Some(time) if time < self.latest.saturating_sub(self.plan.lateness) => {
                let (behind, latest) = (duration(self.latest - time), shown(self.latest));
                late(format!("its time is {}, which is {behind} before that of an earlier row, {latest}", shown(time)))
                    .help("to wait for rows that are out of order, give `event_time` a larger `lateness:`")
                    .maybe_help(rewind_help(self.plan.state.is_some()))
            }
            Some(time) => {
                late(format!("its time is {}, and the watermark has reached {}", shown(time), shown(self.watermark)))
                    .help("to wait longer for rows, give `event_time` a larger `lateness:`")
                    .maybe_help(rewind_help(self.plan.state.is_some()))
            }
        };
        error.help("to set such rows aside, add `, late: jsonl(\"late.jsonl\")` or `, late: discard()` to `event_time`")
    }
}
