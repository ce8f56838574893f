//! Windows. [`AssignTimestamps`] gives each row its time before the repartition, and [`Window`] aggregates after it.
//!
//! A *time* is an int here: microseconds since 1970, or a row's number. A *pane* is a stretch of time whose rows are all
//! in the same windows, so combiners can be aggregated by pane before anything is known of those windows.
//!
//! With a size of 5 and a step of 3, windows end at 3, 6, 9… and start at -2, 1, 4…. So time is cut into the panes
//! 0..1, 1..3, 3..4, 4..6 and so on, and the window 1..6 is made of three of them.

use std::ops::Range;

use super::aggregate::Aggregate;
use super::endpoint::Sink;
use super::state::StateId;
use super::{FieldId, Fields};
use crate::data::Type;

/// What the two operators of a window agree on.
#[derive(Clone, Debug)]
pub struct Windowing {
    pub shape: WindowShape,
    pub measure: Measure,
    /// How far the watermark stays behind the latest time.
    pub lateness: i64,
    /// As a program would write it, without the options that only say what to do with late rows.
    pub label: String,
}

/// What a row's time is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    /// Its number.
    Rows,
    /// The timestamp in this field.
    Event(FieldId),
    /// The time of a timed stream, which is in this field. The stream has its own watermark, and no row is late.
    Stream(FieldId),
    /// The clock when its batch is read.
    Arrival,
}

#[derive(Clone, Copy, Debug)]
pub enum WindowShape {
    Sliding(Sliding),
    Session { gap: i64 },
}

/// A window ends at each multiple of `every`. Ends are `i128`, in which no sum of a time and a size overflows.
#[derive(Clone, Copy, Debug)]
pub struct Sliding {
    pub size: i64,
    pub every: i64,
}

/// Sets late rows aside, passes on the others with their time and pane, and produces the watermark.
#[derive(Clone, Debug)]
pub struct AssignTimestamps {
    pub windowing: Windowing,
    pub time: FieldId,
    pub pane: FieldId,
    /// How far past the clock a time may be. There is a limit only with a checkpoint or a followed source.
    pub max_ahead: Option<i64>,
    /// Without it, a late row is an error.
    pub late: Option<LateOutput>,
    /// Where the watermark is saved: in the same state as the open windows of its [`Window`].
    pub state: Option<StateId>,
}

/// Where late rows go.
#[derive(Clone, Debug)]
pub struct LateOutput {
    pub sink: Sink,
    /// The whole row as it was before the window, or nothing if it is discarded.
    pub fields: Vec<FieldId>,
}

impl LateOutput {
    pub fn new(sink: Sink, row: &[FieldId]) -> LateOutput {
        LateOutput { fields: if sink == Sink::Discard { Vec::new() } else { row.to_vec() }, sink }
    }
}

/// Keeps what the open windows need, and gives out each one that the watermark has reached.
#[derive(Clone, Debug)]
pub struct Window {
    pub windowing: Windowing,
    /// Its first key is the pane or, with a reducer, the time. For a session of combiners, its first two calls are the
    /// least and the greatest time.
    pub aggregate: Aggregate,
    /// `window_start` and `window_end`.
    pub start: FieldId,
    pub end: FieldId,
    /// On a timed stream, the time of its results: a microsecond before their end.
    pub time: Option<FieldId>,
    /// Where its open windows are saved, if the program has a checkpoint. One in a query or a table has none.
    pub state: Option<StateId>,
}

impl Windowing {
    /// The field of `on:`, or of the stream's time.
    pub fn event_time(&self) -> Option<FieldId> {
        match self.measure {
            Measure::Event(field) | Measure::Stream(field) => Some(field),
            Measure::Rows | Measure::Arrival => None,
        }
    }
}

impl Sliding {
    /// The first end of a window that is after this time.
    pub fn end_after(self, time: i128) -> i128 {
        (time.div_euclid(self.every.into()) + 1) * i128::from(self.every)
    }
}

impl WindowShape {
    /// The end of the last window that a row of this time is in.
    pub fn last_end(self, time: i64) -> i128 {
        match self {
            WindowShape::Sliding(sliding) => {
                sliding.end_after(i128::from(time) + i128::from(sliding.size)) - i128::from(sliding.every)
            }
            WindowShape::Session { gap } => i128::from(time) + i128::from(gap),
        }
    }

    /// The earliest time that is in a window which ends after the watermark.
    pub fn first_open(self, watermark: i64) -> i128 {
        match self {
            WindowShape::Sliding(sliding) => sliding.end_after(watermark.into()) - i128::from(sliding.size),
            WindowShape::Session { gap } => i128::from(watermark) - i128::from(gap) + 1,
        }
    }

    /// The earliest time whose windows all start at or after `start`.
    pub fn first_wholly_from(self, start: i64) -> i128 {
        match self {
            WindowShape::Sliding(sliding) => {
                sliding.end_after(i128::from(start) + i128::from(sliding.size) - 1) - i128::from(sliding.every)
            }
            WindowShape::Session { .. } => start.into(),
        }
    }

    /// The pane that a time is in. Time is cut only where a window ends or starts, so there are at most two panes for
    /// each step, however small the common divisor of the size and the step. A session's panes are one gap wide, since
    /// rows within one gap of each other are always in one session.
    pub fn pane(self, time: i64) -> Range<i64> {
        // Each period is cut once, at this offset into it.
        let (period, cut) = match self {
            WindowShape::Sliding(Sliding { size, every }) => (every, every - size % every),
            WindowShape::Session { gap } => (gap, gap),
        };
        let offset = time.rem_euclid(period);
        let base = time - offset;
        if offset < cut { base..base.saturating_add(cut) } else { base + cut..base.saturating_add(period) }
    }
}

impl AssignTimestamps {
    pub fn reads(&self) -> Vec<FieldId> {
        let mut fields = self.late.as_ref().map_or_else(Vec::new, |late| late.fields.clone());
        fields.extend(self.windowing.event_time());
        fields
    }

    pub fn counts_rows(&self) -> bool {
        self.windowing.measure == Measure::Rows
    }

    /// Where late rows go, unless they are discarded or are an error.
    pub fn kept_late(&self) -> Option<&LateOutput> {
        self.late.as_ref().filter(|late| late.sink != Sink::Discard)
    }

    /// Whether a result depends on the order of the input: the rows' numbers do, and so does a file of late rows.
    pub fn needs_input_order(&self) -> bool {
        self.counts_rows() || self.kept_late().is_some()
    }
}

impl Window {
    /// The keys of `group_by`.
    pub fn keys(&self) -> &[FieldId] {
        &self.aggregate.keys[1..]
    }

    /// What is kept beside each time: the keys, and then the calls' partial results or, with a reducer, their arguments.
    pub fn entry_types(&self, fields: &Fields) -> Vec<Type> {
        let mut types = fields.types(self.keys());
        for call in &self.aggregate.calls {
            if self.aggregate.has_reducer() {
                types.extend(fields.types(&call.arguments));
            } else {
                types.extend(call.partial_parts(fields).into_iter().map(|part| part.ty));
            }
        }
        types
    }

    pub fn outputs(&self) -> Vec<FieldId> {
        [&[self.start, self.end], &self.aggregate.outputs()[1..], self.time.as_slice()].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arithmetic_agrees_with_a_list_of_each_times_windows() {
        for (size, every) in (1..8).flat_map(|size| (1..=size).map(move |every| (size, every))) {
            let shape = WindowShape::Sliding(Sliding { size, every });
            let ends = |time: i64| (time + 1..=time + size).filter(|end| end % every == 0).collect::<Vec<_>>();
            for time in -20..20 {
                assert_eq!(shape.last_end(time), ends(time).pop().unwrap().into());
                let pane: Vec<i64> = (-40..40).filter(|&other| ends(other) == ends(time)).collect();
                assert_eq!(shape.pane(time).collect::<Vec<_>>(), pane);
                let first_open = (-40..40).find(|&other| ends(other).pop().unwrap() > time);
                assert_eq!(shape.first_open(time), first_open.unwrap().into());
                let first_whole = (-40..40).find(|&other| ends(other)[0] - size >= time);
                assert_eq!(shape.first_wholly_from(time), first_whole.unwrap().into());
            }
        }
    }
}
