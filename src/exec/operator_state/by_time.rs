//! One partition's rows of a table, indexed by time.
//!
//! As in an LSM tree, each batch adds a run that is sorted by time, and a run is merged into the one before once it is
//! half as large. So there are few runs, and a row is copied only a few times however long it stays.
//!
//! A bound on time is an `i128`, so that a caller can add a duration to any time without overflow.

use std::ops::Range;

use super::{RowMerger, StateRows, StateTable};
use crate::data::Rows;
use crate::exec::Result;

/// The positions of the sorted times that are within a span.
pub fn rows_within(times: &[i64], span: &Range<i64>) -> Range<usize> {
    times.partition_point(|&time| time < span.start)..times.partition_point(|&time| time < span.end)
}

/// At least one row, sorted by time. Rows of one time are in order of arrival.
#[derive(Clone)]
struct SortedRun {
    rows: StateRows,
    /// Sizes are judged in bytes, since one row can hold any number of values.
    bytes_per_row: usize,
}

impl SortedRun {
    fn new(rows: StateRows) -> Option<SortedRun> {
        if rows.is_empty() {
            return None;
        }
        Some(SortedRun { bytes_per_row: rows.bytes() / rows.len(), rows: rows.sorted_by_time() })
    }

    fn bytes(&self) -> usize {
        self.rows.len() * self.bytes_per_row
    }

    fn count_before(&self, bound: i128) -> usize {
        self.rows.times().partition_point(|&time| i128::from(time) < bound)
    }

    /// The rows before a time, and the rest.
    fn split_at_time(&self, bound: i128) -> (StateRows, StateRows) {
        self.rows.split_at(self.count_before(bound))
    }
}

/// Rows that can be found by their time. A clone shares the rows, and so is cheap.
#[derive(Clone, Default)]
pub struct TimeIndex {
    /// The oldest first. Several may have rows of one time and key.
    runs: Vec<SortedRun>,
}

impl TimeIndex {
    /// An index of rows that are in no table.
    pub fn new(rows: Rows) -> TimeIndex {
        TimeIndex { runs: SortedRun::new(StateRows::new(rows)).into_iter().collect() }
    }

    /// All the rows, in a few runs. Each is sorted by time, and the oldest comes first.
    pub fn runs(&self) -> impl Iterator<Item = Rows> {
        self.runs.iter().map(|run| run.rows.rows())
    }

    pub fn row_count(&self) -> usize {
        self.runs.iter().map(|run| run.rows.len()).sum()
    }

    /// The rows before a time, as a single run.
    pub fn single_run_before(&self, bound: i128) -> TimeIndex {
        let rows = StateRows::concat(self.runs.iter().map(|run| run.split_at_time(bound).0));
        TimeIndex { runs: SortedRun::new(rows).into_iter().collect() }
    }

    /// The least time of a row that is not before the bound.
    pub fn first_time_from(&self, bound: i128) -> Option<i64> {
        self.runs.iter().filter_map(|run| run.rows.times().get(run.count_before(bound)).copied()).min()
    }

    /// About how large the rows within a span are.
    pub fn bytes_within(&self, span: &Range<i64>) -> usize {
        self.runs.iter().map(|run| rows_within(run.rows.times(), span).len() * run.bytes_per_row).sum()
    }
}

/// A batch calls `insert`, `expire_before` and `save`, in that order. So a row that expires in the batch that brought it
/// is never written.
pub struct RowsByTime {
    table: StateTable,
    index: TimeIndex,
    /// How many runs, from the oldest on, have been through `save`.
    saved_runs: usize,
}

impl RowsByTime {
    pub(super) fn new(table: StateTable) -> RowsByTime {
        RowsByTime { table, index: TimeIndex::default(), saved_runs: 0 }
    }

    /// All rows that have been inserted and have not expired.
    pub fn index(&self) -> &TimeIndex {
        &self.index
    }

    /// About how much memory the rows take.
    pub fn bytes(&self) -> usize {
        self.index.runs.iter().map(SortedRun::bytes).sum()
    }

    /// All the rows, in a few runs. The oldest comes first.
    pub fn into_rows(self) -> Vec<StateRows> {
        self.index.runs.into_iter().map(|run| run.rows).collect()
    }

    pub fn insert(&mut self, rows: StateRows) {
        self.index.runs.extend(SortedRun::new(rows));
    }

    /// Drops every row whose time is before the bound.
    pub fn expire_before(&mut self, bound: i128) {
        let saved_runs = self.saved_runs;
        for (position, run) in std::mem::take(&mut self.index.runs).into_iter().enumerate() {
            let (expired, rows) = run.split_at_time(bound);
            self.table.delete(expired.ids());
            if !rows.is_empty() {
                self.index.runs.push(SortedRun { rows, ..run });
            } else if position < saved_runs {
                self.saved_runs -= 1;
            }
        }
    }

    /// Saves the rows that were inserted since the last call. With a merger, rows of one time and key become one
    /// whenever their runs are merged.
    pub fn save(&mut self, merger: Option<&dyn RowMerger>) -> Result {
        for mut run in self.index.runs.split_off(self.saved_runs) {
            while let Some(older) = self.index.runs.pop_if(|older| older.bytes() <= 2 * run.bytes()) {
                run = self.merge_runs(older, run, merger)?;
            }
            run.rows = self.table.save(run.rows.compacted());
            self.index.runs.push(run);
        }
        self.saved_runs = self.index.runs.len();
        Ok(())
    }

    /// Rows mostly come in order of time, so only the end of the older run needs sorting and merging.
    fn merge_runs(&self, older: SortedRun, newer: SortedRun, merger: Option<&dyn RowMerger>) -> Result<SortedRun> {
        let (before, overlapping) = older.split_at_time(newer.rows.times()[0].into());
        let mut rest = newer.rows;
        if !overlapping.is_empty() {
            rest = StateRows::concat([overlapping, rest]).sorted_by_time();
            if let Some(merger) = merger {
                rest = self.table.merge(rest, merger)?;
            }
        }
        Ok(SortedRun::new(StateRows::concat([before, rest])).expect("neither run is empty"))
    }
}
