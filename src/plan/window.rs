//! Windows. A [`Stamp`] gives each row its time before the repartition, and a [`Window`] aggregates after it.
//!
//! A *time* is an int here: microseconds since 1970, or a row's number. A *pane* is a stretch of time whose rows are all
//! in the same windows, so combiners can be aggregated by pane before anything is known of those windows.

use std::ops::Range;

use super::aggregate::{Aggregate, Call};
use super::endpoint::Sink;
use super::state::StateId;
use super::{FieldId, Fields};
use crate::data::Type;

/// What the two operators of a window agree on.
#[derive(Clone, Debug)]
pub struct Windowing {
    pub shape: Shape,
    pub measure: Measure,
    pub lateness: i64,
    /// As a program would write it, without the options that only say what to do with late rows.
    pub label: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    Rows,
    /// The timestamp in this field.
    Event(FieldId),
    Arrival,
}

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Sliding(Sliding),
    Session { gap: i64 },
}

/// A window ends at each multiple of `every`. Ends are `i128`, in which no sum of a time and a size overflows.
#[derive(Clone, Copy, Debug)]
pub struct Sliding {
    pub size: i64,
    pub every: i64,
}

/// Sets late rows aside, passes on the others with their time and pane, and moves the watermark.
#[derive(Clone, Debug)]
pub struct Stamp {
    pub windowing: Windowing,
    pub time: FieldId,
    pub pane: FieldId,
    /// It applies only with a checkpoint or a followed source.
    pub max_ahead: Option<i64>,
    pub late: Option<Late>,
}

#[derive(Clone, Debug)]
pub struct Late {
    pub sink: Sink,
    /// The whole row as it was before the window, or nothing if it is discarded.
    pub fields: Vec<FieldId>,
}

impl Late {
    pub fn new(sink: Sink, row: &[FieldId]) -> Late {
        Late { fields: if sink == Sink::Discard { Vec::new() } else { row.to_vec() }, sink }
    }
}

/// Keeps what the open windows need, and gives out each one that the watermark has reached.
#[derive(Clone, Debug)]
pub struct Window {
    pub windowing: Windowing,
    /// Its first key is the pane or, with a reducer, the time. For a session of combiners, its first two calls are the
    /// least and the greatest time.
    pub aggregate: Aggregate,
    /// That of its [`Stamp`].
    pub time: FieldId,
    pub start: FieldId,
    pub end: FieldId,
    /// Where its open windows are saved, if the program has a checkpoint. One in a query or a table has none.
    pub state: Option<StateId>,
}

impl Sliding {
    /// The first end that is after this time.
    pub fn end_after(self, time: i128) -> i128 {
        (time.div_euclid(self.every.into()) + 1) * i128::from(self.every)
    }
}

impl Shape {
    /// The end of the last window that a row of this time makes.
    pub fn last_end(self, time: i64) -> i128 {
        match self {
            Shape::Sliding(it) => it.end_after(i128::from(time) + i128::from(it.size)) - i128::from(it.every),
            Shape::Session { gap } => i128::from(time) + i128::from(gap),
        }
    }

    /// The earliest time that is in a window which ends after the watermark.
    pub fn first_open(self, watermark: i64) -> i128 {
        match self {
            Shape::Sliding(it) => it.end_after(watermark.into()) - i128::from(it.size),
            Shape::Session { gap } => i128::from(watermark) - i128::from(gap) + 1,
        }
    }

    /// The earliest time none of whose windows starts before this one.
    pub fn first_wholly_from(self, start: i64) -> i128 {
        match self {
            Shape::Sliding(it) => it.end_after(i128::from(start) + i128::from(it.size) - 1) - i128::from(it.every),
            Shape::Session { .. } => start.into(),
        }
    }

    /// Time is cut only where a window ends or starts, so there are at most two panes for each window, however small
    /// the common divisor of the sizes. Rows within one gap of each other are always in one session.
    pub fn pane(self, time: i64) -> Range<i64> {
        let (width, cut) = match self {
            Shape::Sliding(Sliding { size, every }) => (every, every - size % every),
            Shape::Session { gap } => (gap, gap),
        };
        let offset = time.rem_euclid(width);
        let base = time - offset;
        if offset < cut { base..base.saturating_add(cut) } else { base + cut..base.saturating_add(width) }
    }
}

impl Stamp {
    pub fn reads(&self) -> Vec<FieldId> {
        let on = if let Measure::Event(on) = self.windowing.measure { Some(on) } else { None };
        self.late.iter().flat_map(|late| &late.fields).copied().chain(on).collect()
    }

    pub fn counts_rows(&self) -> bool {
        self.windowing.measure == Measure::Rows
    }

    /// Its late rows, if they are written anywhere.
    pub fn kept_late(&self) -> Option<&Late> {
        self.late.as_ref().filter(|late| late.sink != Sink::Discard)
    }

    /// Whether the rows' numbers, or the sink of the late ones, can tell the order of its input.
    pub fn tells_order(&self) -> bool {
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
        let of_call = |call: &Call| match self.aggregate.has_reducer() {
            true => fields.types(&call.arguments),
            false => call.partial_parts(fields).into_iter().map(|part| part.ty).collect(),
        };
        fields.types(self.keys()).into_iter().chain(self.aggregate.calls.iter().flat_map(of_call)).collect()
    }

    pub fn outputs(&self) -> Vec<FieldId> {
        [&[self.start, self.end], &self.aggregate.outputs()[1..]].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arithmetic_agrees_with_a_list_of_each_times_windows() {
        for (size, every) in (1..8).flat_map(|size| (1..=size).map(move |every| (size, every))) {
            let shape = Shape::Sliding(Sliding { size, every });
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
