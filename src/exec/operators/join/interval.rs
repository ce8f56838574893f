//! The join of timed streams whose rows match if their times are near enough.
//!
//! Each side's rows are held until the watermark shows that no more of the other side can match them. A slice's rows
//! are matched with each other, and with the held rows that have their keys, so each pair is found once: when the later
//! of its two rows comes.
//!
//! ```text
//! within: [0s, 30m]     a left row of 10:00 matches right rows from 10:00 to 10:30, and is held until the watermark
//!                       passes 10:30. If it has had no match, a left or an anti join gives it then.
//! ```
//!
//! A row that is never given alone may go by the other side's own watermark. So where one side is far ahead, the rows of
//! the other need not be held at all.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use arrow::array::{AsArray, BooleanArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use parking_lot::Mutex;

use super::condition::{JoinCondition, MatchedRows};
use super::other;
use super::output::Selection;
use super::timed::TimedJoin;
use crate::compute::functions::Comparison;
use crate::compute::range_table::RangeTable;
use crate::compute::select;
use crate::data::{Rows, Type};
use crate::exec::driver::{Driver, Output};
use crate::exec::operator_state::{Recalled, RowLog, timestamp_array, timestamps};
use crate::exec::operators::slices::{Slice, time_range};
use crate::exec::watermark::{NO_WATERMARK, Watermark};
use crate::exec::{BatchReport, Morsel, Operator, Result};
use crate::plan::Fields;
use crate::plan::join::{JoinOutput, LEFT, RIGHT};

/// One row with a wrong clock moves a watermark, and `trq rewind` could not bring back what that dropped. So a side counts
/// as ahead of the other only as far as this many of its held rows are.
const MIN_ROWS_AHEAD: usize = if cfg!(test) { 2 } else { 256 };

pub struct IntervalJoin<'a> {
    join: TimedJoin<'a>,
    condition: JoinCondition,
    held: Mutex<[RowLog; 2]>,
    /// The earliest time that a held row may yet give to a result.
    earliest_result: AtomicI64,
}

/// Some rows of one side, in pieces, and which of them have matched in this slice.
struct Candidates {
    side: usize,
    pieces: Vec<Rows>,
    is_matched: Vec<AtomicBool>,
}

impl Candidates {
    fn new(side: usize, pieces: Vec<Rows>) -> Candidates {
        let len = pieces.iter().map(|piece| piece.len).sum();
        Candidates { side, pieces, is_matched: std::iter::repeat_with(AtomicBool::default).take(len).collect() }
    }

    fn len(&self) -> usize {
        self.is_matched.len()
    }

    /// The rows in chunks, each with its own marks.
    fn chunks(&self, max_rows: usize) -> Vec<(Rows, &[AtomicBool])> {
        let (mut chunks, mut marks) = (Vec::new(), &self.is_matched[..]);
        for rows in self.pieces.iter().flat_map(|piece| piece.chunks(max_rows)) {
            let own;
            (own, marks) = marks.split_at(rows.len);
            chunks.push((rows, own));
        }
        chunks
    }
}

fn matched(marks: &[AtomicBool]) -> BooleanBuffer {
    BooleanBuffer::collect_bool(marks.len(), |row| marks[row].load(Relaxed))
}

fn mark(marks: &[AtomicBool], rows: &[u32]) {
    rows.iter().for_each(|&row| marks[row as usize].store(true, Relaxed));
}

/// Some rows of one side, searchable by key and time.
struct BuildSide<'a> {
    side: usize,
    rows: Rows,
    is_matched: &'a [AtomicBool],
    table: RangeTable,
}

/// The last column of a side whose matches are noted.
fn had_match(rows: &Rows) -> &BooleanBuffer {
    rows.columns[rows.columns.len() - 1].as_boolean().values()
}

impl<'a> IntervalJoin<'a> {
    pub fn new(join: TimedJoin<'a>, held: [RowLog; 2], fields: &Fields) -> Result<IntervalJoin<'a>> {
        let condition = JoinCondition::new(join.plan, fields);
        let join = IntervalJoin { join, condition, held: Mutex::new(held), earliest_result: AtomicI64::new(i64::MAX) };
        join.update_earliest_result(&mut join.held.lock())?;
        Ok(join)
    }

    /// How much later than a row of this side its matches may be, at least and at most.
    fn reach(&self, side: usize) -> (i64, i64) {
        let (least, greatest) = (self.join.timing.least.expect("it has both bounds"), self.join.timing.greatest);
        if side == LEFT { (least, greatest) } else { (-greatest, -least) }
    }

    /// The times of the rows that can match any of these.
    fn times_matching(&self, rows: &Candidates) -> RangeInclusive<i64> {
        let ranges = rows.pieces.iter().map(|piece| time_range(&piece.columns[self.join.time_column()]));
        let (earliest, latest) = ranges.fold((i64::MAX, i64::MIN), |all, own| (all.0.min(own.0), all.1.max(own.1)));
        let (least, greatest) = self.reach(rows.side);
        earliest.saturating_add(least)..=latest.saturating_add(greatest)
    }

    /// The time before which a side's rows can have no more matches, given each port's watermark after a slice.
    fn expiry(&self, side: usize, watermarks: &[Watermark], held: &[RowLog; 2]) -> Result<i64> {
        let (mut watermark, of_other) = (watermarks[LEFT].min(watermarks[RIGHT]), watermarks[other(side)]);
        if of_other > watermark
            && !self.join.plan.keeps_unmatched[side]
            && let Some(reached) = held[other(side)].time_reached_by(MIN_ROWS_AHEAD)?
        {
            watermark = reached.clamp(watermark, of_other);
        }
        Ok(if watermark == NO_WATERMARK { watermark } else { watermark.saturating_sub(self.reach(side).1) })
    }

    /// At least the held rows that can match these. If there are no more of their times than `max_scanned`, taking them
    /// all is quicker than indexing them.
    fn recall(&self, log: &mut RowLog, new: &Candidates, max_scanned: usize) -> Result<Recalled> {
        let times = self.times_matching(new);
        if new.len() == 0 {
            return Ok(Recalled { rows: log.shape.no_rows(), positions: Vec::new() });
        }
        if log.has_few_within(&times, max_scanned) {
            return log.all_within(&times);
        }
        let key_columns: Vec<usize> = (0..self.join.key_count()).collect();
        let keys: Vec<Rows> = new.pieces.iter().map(|piece| piece.select(&key_columns)).collect();
        log.recall_within(&self.join.without_null_keys(&select::concat_rows(&keys)), times)
    }

    fn run_slice(&self, slice: Slice, held: &mut [RowLog; 2], driver: &Driver) -> Result {
        let new = [Candidates::new(LEFT, slice.load(LEFT)?), Candidates::new(RIGHT, slice.load(RIGHT)?)];
        let watermarks = slice.port_watermarks.clone();
        drop(slice);
        let new_rows = new[LEFT].len() + new[RIGHT].len();
        let recall = |side: usize, log: &mut RowLog| self.recall(log, &new[other(side)], new_rows);
        let [left_log, right_log] = &mut *held;
        let (old_left, old_right) = if new_rows > self.join.morsel_rows {
            rayon::join(|| recall(LEFT, left_log), || recall(RIGHT, right_log))
        } else {
            (recall(LEFT, left_log), recall(RIGHT, right_log))
        };
        let recalled = [old_left?, old_right?];
        let old = [LEFT, RIGHT].map(|side| Candidates::new(side, vec![recalled[side].rows.clone()]));
        for (left, right) in [(&new[LEFT], &old[RIGHT]), (&old[LEFT], &new[RIGHT]), (&new[LEFT], &new[RIGHT])] {
            self.match_all(left, right, driver)?;
        }
        if self.join.plan.output == JoinOutput::LeftRow {
            self.send_matched(&old[LEFT], driver)?;
            self.send_matched(&new[LEFT], driver)?;
        }
        for side in [LEFT, RIGHT] {
            self.note_matches(&mut held[side], &old[side], &recalled[side])?;
            let expiry = self.expiry(side, &watermarks, held)?;
            self.hold(&mut held[side], &new[side], expiry)?;
        }
        for side in [LEFT, RIGHT] {
            let expiry = self.expiry(side, &watermarks, held)?;
            self.expire(side, &mut held[side], expiry, driver)?;
            held[side].compact()?;
        }
        Ok(())
    }

    /// One thread builds a table of one side, and all probe it with the other. So that is the smaller side, if it may be.
    fn match_all(&self, left: &Candidates, right: &Candidates, driver: &Driver) -> Result {
        if left.len() == 0 || right.len() == 0 {
            return Ok(());
        }
        let gives_pairs = self.join.plan.output == JoinOutput::Pairs;
        let (built, probing) = if gives_pairs && left.len() < right.len() { (left, right) } else { (right, left) };
        let build = self.build(built);
        driver.run(probing.chunks(self.join.morsel_rows).into_iter(), |(rows, is_matched), out| {
            if gives_pairs {
                self.send_pairs(&rows, is_matched, &build, out)
            } else {
                self.mark_matched(&rows, is_matched, &build, out)
            }
        })
    }

    fn build<'b>(&self, candidates: &'b Candidates) -> BuildSide<'b> {
        let (side, rows, key_count) = (candidates.side, select::concat_rows(&candidates.pieces), self.join.key_count());
        let columns: Vec<usize> = (0..=key_count).chain([key_count]).collect();
        let types = [&self.join.shapes[side].types[..=key_count], &[Type::Timestamp]].concat();
        let bounds = [Comparison::LessOrEqual, Comparison::GreaterOrEqual];
        let table = RangeTable::new(&rows.select(&columns), &types, key_count, &bounds, false);
        BuildSide { side, rows, is_matched: &candidates.is_matched, table }
    }

    /// The keys of some rows, with the latest and the earliest time of their matches.
    fn with_bounds(&self, side: usize, rows: &Rows) -> Rows {
        let (times, (least, greatest)) = (timestamps(&rows.columns[self.join.time_column()]), self.reach(side));
        let mut columns = rows.columns[..self.join.key_count()].to_vec();
        columns
            .extend([greatest, least].map(|offset| timestamp_array(times.iter().map(|time| time + offset).collect())));
        Rows::new(columns, rows.len)
    }

    fn send_pairs(&self, probing: &Rows, is_matched: &[AtomicBool], build: &BuildSide, out: &Output) -> Result {
        let rows = MatchedRows { probing_side: other(build.side), probing, built: &build.rows };
        let mut cursors = &mut build.table.find(&self.with_bounds(rows.probing_side, probing))[..];
        while !cursors.is_empty() {
            let (pairs, done) = build.table.advance(cursors, usize::MAX, self.join.morsel_rows, &[]);
            cursors = &mut cursors[done..];
            let pairs = self.condition.passing(pairs, rows, 0, out)?;
            if self.join.plan.notes_matches(rows.probing_side) {
                mark(is_matched, &pairs.probed);
            }
            if self.join.plan.notes_matches(build.side) {
                mark(build.is_matched, &pairs.built);
            }
            let probed = Selection { rows: probing, positions: &pairs.probed.into() };
            let built = Selection { rows: &build.rows, positions: &pairs.built.into() };
            // A pair has the time of its left row.
            let (left, right) = if build.side == LEFT { (built, probed) } else { (probed, built) };
            self.join.send(LEFT, left, Some(right), out)?;
        }
        Ok(())
    }

    /// For a semi or an anti join.
    fn mark_matched(&self, left: &Rows, is_matched: &[AtomicBool], build: &BuildSide, out: &Output) -> Result {
        let rows = MatchedRows { probing_side: LEFT, probing: left, built: &build.rows };
        let mut cursors = build.table.find(&self.with_bounds(LEFT, left));
        cursors.retain(|cursor| !is_matched[cursor.row as usize].load(Relaxed));
        let passing = |pairs| self.condition.passing(pairs, rows, 0, out);
        mark(is_matched, &build.table.rows_with_match(cursors, self.join.morsel_rows, passing)?);
        Ok(())
    }

    fn send_matched(&self, left: &Candidates, driver: &Driver) -> Result {
        driver.run(left.chunks(self.join.morsel_rows).into_iter(), |(rows, marks), out| {
            self.join.send_alone(LEFT, &rows, &select::indices_of(&matched(marks)), out)
        })
    }

    /// Whether a row of this side is done with at its first match.
    fn needs_one_match(&self, side: usize) -> bool {
        side == LEFT && self.join.plan.output.tests_existence()
    }

    /// Updates the held rows that have matched in this slice.
    fn note_matches(&self, log: &mut RowLog, old: &Candidates, recalled: &Recalled) -> Result {
        let positions_of =
            |rows: &BooleanBuffer| rows.set_indices().map(|row| recalled.positions[row]).collect::<Vec<_>>();
        if self.needs_one_match(old.side) {
            log.remove(&positions_of(&matched(&old.is_matched)));
        } else if self.join.plan.notes_matches(old.side) {
            let is_first_match = &matched(&old.is_matched) & &!had_match(&recalled.rows);
            log.remove(&positions_of(&is_first_match));
            let mut changed = select::filter_rows(&recalled.rows, &is_first_match);
            changed.columns.pop();
            changed.columns.push(Arc::new(BooleanArray::new(BooleanBuffer::new_set(changed.len), None)));
            log.append(&changed)?;
        }
        Ok(())
    }

    /// Holds the new rows that may yet match, or be given alone.
    fn hold(&self, log: &mut RowLog, new: &Candidates, expiry: i64) -> Result {
        let (plan, mut pieces) = (self.join.plan, Vec::new());
        for (mut rows, marks) in new.chunks(usize::MAX) {
            if self.needs_one_match(new.side) {
                rows = select::filter_rows(&rows, &!&matched(marks));
            } else if plan.notes_matches(new.side) {
                rows.columns.push(Arc::new(BooleanArray::new(matched(marks), None)));
            }
            if !plan.keeps_unmatched[new.side] {
                let times = timestamps(&rows.columns[self.join.time_column()]);
                let may_match = BooleanBuffer::collect_bool(rows.len, |row| times[row] >= expiry);
                rows = self.join.without_null_keys(&select::filter_rows(&rows, &may_match));
            }
            if rows.len > 0 {
                pieces.push(rows);
            }
        }
        log.append(&select::concat_rows(&pieces))
    }

    /// Drops the rows that can have no more matches, and sends those of them that had none, if the join keeps such rows.
    fn expire(&self, side: usize, log: &mut RowLog, bound: i64, driver: &Driver) -> Result {
        if !self.join.plan.keeps_unmatched[side] {
            return log.expire_before(bound);
        }
        let expired: Vec<_> = log.take_before(bound)?.into_pieces().collect();
        driver.run(expired.into_iter(), |rows, out| {
            let rows = rows.load()?;
            let unmatched = if self.join.plan.notes_matches(side) {
                select::indices_of(&!had_match(&rows))
            } else {
                UInt32Array::from_iter_values(0..rows.len as u32)
            };
            self.join.send_alone(side, &rows, &unmatched, out)
        })
    }

    fn update_earliest_result(&self, held: &mut [RowLog; 2]) -> Result {
        let mut earliest = held[LEFT].earliest_time()?.unwrap_or(i64::MAX);
        if self.join.plan.keeps_unmatched[RIGHT] {
            earliest = earliest.min(held[RIGHT].earliest_time()?.unwrap_or(i64::MAX));
        }
        self.earliest_result.store(earliest, Relaxed);
        Ok(())
    }
}

impl Operator for IntervalJoin<'_> {
    fn push(&self, port: usize, morsel: Morsel, out: &Output) -> Result {
        self.join.hold(port, morsel, out)
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let mut held = self.held.lock();
        for slice in self.join.buffer.take(driver) {
            self.run_slice(slice, &mut held, driver)?;
        }
        held.iter_mut().try_for_each(RowLog::save)?;
        self.update_earliest_result(&mut held)
    }

    fn output_watermark(&self, input: Watermark) -> Watermark {
        input.min(self.earliest_result.load(Relaxed))
    }

    fn held_rows(&self) -> Option<u64> {
        Some(self.held.lock().iter().map(|log| log.len() as u64).sum())
    }

    fn report_batch(&self, report: &mut BatchReport) {
        let held = self.held.lock();
        for side in [LEFT, RIGHT].into_iter().filter(|&side| self.join.plan.keeps_unmatched[side]) {
            report.waiting_rows += held[side].len() as u64;
        }
    }
}
