//! Entries that can be found by their time.
//!
//! Each batch adds a run, sorted by time. A run is merged into the one before once it is half as large, so there are
//! few runs, and an entry is copied only a few times however long it stays. Several runs may have one time and key.

use std::ops::Range;

use super::entries::{Tools, ids, sorted_by, times};
use crate::compute::select;
use crate::data::Rows;
use crate::exec::Result;

#[derive(Clone)]
pub struct Level {
    /// An entry stands for this long a stretch from its time on. It is 1 unless the entries are blocks of panes.
    pub width: i64,
    /// The oldest first. None is empty.
    pub runs: Vec<Run>,
}

#[derive(Clone)]
pub struct Run {
    pub entries: Rows,
    /// Sizes are judged in bytes, since one partial result can hold any number of values.
    entry_bytes: usize,
}

/// The rows of sorted times that are within a span.
pub fn rows_within(times: &[i64], span: &Range<i64>) -> Range<usize> {
    times.partition_point(|&time| time < span.start)..times.partition_point(|&time| time < span.end)
}

impl Run {
    /// `None` if there are no entries. Those of one time keep their order.
    pub fn new(entries: Rows) -> Option<Run> {
        let bytes: usize = entries.columns.iter().map(select::used_bytes).sum();
        Some(Run { entry_bytes: bytes.checked_div(entries.len)?, entries: sorted_by(entries, times) })
    }

    fn bytes(&self) -> usize {
        self.entries.len * self.entry_bytes
    }

    fn count_before(&self, time: i128) -> usize {
        times(&self.entries).partition_point(|&own| i128::from(own) < time)
    }

    /// The entries before a time, and the rest.
    pub fn split(&self, time: i128) -> (Rows, Rows) {
        let count = self.count_before(time);
        (self.entries.slice(0, count), self.entries.slice(count, self.entries.len - count))
    }

    fn without_spent(self, first_needed: i128, tools: Tools) -> Option<Run> {
        let (spent, entries) = self.split(first_needed);
        tools.saved.remove(ids(&spent));
        (entries.len > 0).then_some(Run { entries, ..self })
    }

    /// Rows mostly come in order, so only the end of the older run needs sorting and regrouping.
    fn merged_with(&self, newer: Run, tools: Tools) -> Result<Run> {
        let (before, overlapping) = self.split(times(&newer.entries)[0].into());
        let mut rest = newer.entries;
        if overlapping.len > 0 {
            rest = sorted_by(select::concat_rows(&[overlapping, rest]), times);
            rest = if tools.combines() { tools.regroup(rest)? } else { rest };
        }
        Ok(Run::new(select::concat_rows(&[before, rest])).expect("no run is empty"))
    }
}

impl Level {
    pub fn new(width: i64, run: Option<Run>) -> Level {
        Level { width, runs: run.into_iter().collect() }
    }

    /// Takes in a batch's run, and lets go of all that lies wholly before `first_open`.
    pub fn update(&mut self, new: Option<Run>, first_open: i128, tools: Tools) -> Result {
        let first_needed = first_open - i128::from(self.width - 1);
        self.runs = self.runs.drain(..).filter_map(|run| run.without_spent(first_needed, tools)).collect();
        let Some(mut run) = new.and_then(|run| run.without_spent(first_needed, tools)) else { return Ok(()) };
        while let Some(older) = self.runs.pop_if(|older| older.bytes() <= 2 * run.bytes()) {
            run = older.merged_with(run, tools)?;
        }
        self.runs.push(Run { entries: tools.saved.add(select::compact_rows(&run.entries)), ..run });
        Ok(())
    }

    /// The least time of an entry that is not before this one.
    pub fn first_from(&self, time: i128) -> Option<i64> {
        self.runs.iter().filter_map(|run| times(&run.entries).get(run.count_before(time)).copied()).min()
    }

    /// The size of the entries that reach into a span.
    pub fn bytes_touching(&self, span: &Range<i64>) -> usize {
        let reach = span.start.saturating_sub(self.width - 1)..span.end;
        self.runs.iter().map(|run| rows_within(times(&run.entries), &reach).len() * run.entry_bytes).sum()
    }

    /// The part of a span that whole entries cover.
    pub fn covered(&self, span: &Range<i64>) -> Range<i64> {
        span.start + (-span.start).rem_euclid(self.width)..span.end - span.end.rem_euclid(self.width)
    }
}
