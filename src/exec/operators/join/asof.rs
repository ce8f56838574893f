//! The as-of join of timed streams: each left row with the latest right row at or before its time.
//!
//! Rows of both sides wait until the watermark passes them, and are then taken in order of time. Of the right rows that
//! have been taken, only the latest of each key is still needed.

use arrow::array::UInt32Array;
use parking_lot::Mutex;

use super::output::Selection;
use super::timed::TimedJoin;
use crate::compute::functions::Comparison;
use crate::compute::groups::GroupTable;
use crate::compute::range_table::RangeTable;
use crate::compute::select;
use crate::data::Rows;
use crate::exec::driver::{Driver, Output};
use crate::exec::operator_state::{Recalled, RowLog, timestamps};
use crate::exec::operators::slices::{Slice, in_time_order, task_ranges};
use crate::exec::{BatchReport, Morsel, Operator, Result};
use crate::plan::join::{LEFT, RIGHT};

pub struct AsofJoin<'a> {
    join: TimedJoin<'a>,
    held: Mutex<Held>,
}

struct Held {
    /// The rows of each side that the watermark has not passed.
    pending: [RowLog; 2],
    latest: RowLog,
}

/// One side's rows in order of time, of which one chunk is in memory.
struct SortedRows {
    chunks: Box<dyn Iterator<Item = Result<Rows>>>,
    loaded: Rows,
    time_column: usize,
}

impl SortedRows {
    fn times(&self) -> &[i64] {
        timestamps(&self.loaded.columns[self.time_column])
    }

    /// The time of the last row in memory, or `None` if there are no more rows at all.
    fn last_loaded_time(&mut self) -> Result<Option<i64>> {
        if self.loaded.len == 0
            && let Some(chunk) = self.chunks.next()
        {
            self.loaded = chunk?;
        }
        Ok(self.times().last().copied())
    }

    fn take_loaded_before(&mut self, bound: i64) -> Rows {
        let count = self.times().partition_point(|&time| time < bound);
        let taken = self.loaded.slice(0, count);
        self.loaded = self.loaded.slice(count, self.loaded.len - count);
        taken
    }
}

impl<'a> AsofJoin<'a> {
    pub fn new(join: TimedJoin<'a>, [left, right, latest]: [RowLog; 3]) -> AsofJoin<'a> {
        AsofJoin { join, held: Mutex::new(Held { pending: [left, right], latest }) }
    }

    fn run_slice(&self, slice: Slice, held: &mut Held, driver: &Driver) -> Result {
        let (watermark, time_column) = (slice.watermark, self.join.time_column());
        let new_right = self.join.without_null_keys(&self.join.shapes[RIGHT].concat(&slice.load(RIGHT)?));
        held.pending[LEFT].append(&self.join.shapes[LEFT].concat(&slice.load(LEFT)?))?;
        held.pending[RIGHT].append(&new_right)?;
        drop((slice, new_right));
        let mut take_passed = |side: usize| -> Result<SortedRows> {
            let passed = held.pending[side].take_before(watermark)?;
            held.pending[side].compact()?;
            let chunks = Box::new(in_time_order(passed, time_column, driver.memory())?);
            Ok(SortedRows { chunks, loaded: self.join.shapes[side].no_rows(), time_column })
        };
        let (mut left, mut right) = (take_passed(LEFT)?, take_passed(RIGHT)?);
        loop {
            // A left row is taken only with all right rows up to its time, and before any later one replaces those.
            let (left_bound, right_bound) = match (left.last_loaded_time()?, right.last_loaded_time()?) {
                (None, None) => break,
                (Some(left), right) if right.is_none_or(|right| right > left) => (i64::MAX, left + 1),
                (_, right) => (right.unwrap_or(i64::MAX), i64::MAX),
            };
            let rows = [left.take_loaded_before(left_bound), right.take_loaded_before(right_bound)];
            self.join_rows(rows, &mut held.latest, driver)?;
        }
        if let Some(least) = self.join.timing.least {
            held.latest.expire_before(watermark.saturating_add(least))?;
        }
        held.latest.compact()
    }

    fn join_rows(&self, [left, right]: [Rows; 2], latest: &mut RowLog, driver: &Driver) -> Result {
        let key_count = self.join.key_count();
        let key_columns: Vec<usize> = (0..key_count).collect();
        let Recalled { rows: earlier, positions } =
            latest.recall(&select::concat_rows(&[left.select(&key_columns), right.select(&key_columns)]))?;
        let candidates = select::concat_rows(&[earlier, right]);
        if left.len > 0 {
            let table = RangeTable::new(&candidates, &latest.shape.types, key_count, &[Comparison::LessOrEqual], false);
            driver.run(task_ranges(left.len, self.join.morsel_rows), |(start, len), out| {
                self.send_nearest(&left.slice(start, len), &candidates, &table, out)
            })?;
        }
        keep_latest_of_each_key(latest, &candidates, &positions)
    }

    fn send_nearest(&self, left: &Rows, right: &Rows, table: &RangeTable, out: &Output) -> Result {
        let [left_times, right_times] = [left, right].map(|rows| timestamps(&rows.columns[self.join.time_column()]));
        let (matches, least) = (table.nearest(&table.find(left)), self.join.timing.least.unwrap_or(i64::MIN));
        let mut partners = vec![None; left.len];
        for (row, partner) in matches.probed.into_iter().zip(matches.built) {
            if right_times[partner as usize] - left_times[row as usize] >= least {
                partners[row as usize] = Some(partner);
            }
        }
        let own = Selection { rows: left, positions: &UInt32Array::from_iter_values(0..left.len as u32) };
        self.join.send(LEFT, own, Some(Selection { rows: right, positions: &partners.into() }), out)
    }
}

/// The first of the rows are those of the log at these positions, and the others are new. All are in order of time.
fn keep_latest_of_each_key(log: &mut RowLog, rows: &Rows, positions: &[u64]) -> Result {
    if rows.len == positions.len() {
        return Ok(());
    }
    let key_count = log.shape.key_count;
    let (mut table, mut groups) = (GroupTable::new(&log.shape.types[..key_count]), Vec::new());
    table.assign(&rows.columns[..key_count], rows.len, &mut groups);
    let mut last_rows = vec![0; table.len()];
    for (row, &group) in groups.iter().enumerate() {
        last_rows[group as usize] = row;
    }
    let is_last = |row: &usize| last_rows[groups[*row] as usize] == *row;
    log.remove(&(0..positions.len()).filter(|row| !is_last(row)).map(|row| positions[row]).collect::<Vec<_>>());
    let new: Vec<u32> = (positions.len()..rows.len).filter(is_last).map(|row| row as u32).collect();
    log.append(&select::take_rows(rows, &new.into()))
}

impl Operator for AsofJoin<'_> {
    fn push(&self, port: usize, morsel: Morsel, out: &Output) -> Result {
        self.join.hold(port, morsel, out)
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let mut held = self.held.lock();
        for slice in self.join.buffer.take(driver) {
            self.run_slice(slice, &mut held, driver)?;
        }
        held.pending.iter_mut().try_for_each(RowLog::save)?;
        held.latest.save()
    }

    fn held_rows(&self) -> Option<u64> {
        let held = self.held.lock();
        Some(held.pending.iter().chain([&held.latest]).map(|log| log.len() as u64).sum())
    }

    fn report_batch(&self, report: &mut BatchReport) {
        report.waiting_rows += self.held.lock().pending[LEFT].len() as u64;
    }
}
