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

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use arrow::array::{AsArray, BooleanArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use parking_lot::Mutex;

use super::other;
use super::output::{Projection, Selection};
use super::timed::TimedJoin;
use crate::compute::functions::Comparison;
use crate::compute::join::Matches;
use crate::compute::range_table::{Cursor, RangeTable};
use crate::compute::select;
use crate::data::{Rows, Type};
use crate::eval::Evaluator;
use crate::exec::driver::{Driver, Output};
use crate::exec::operator_state::{RowLog, timestamp_array, timestamps};
use crate::exec::operators::slices::{Slice, task_ranges, time_range};
use crate::exec::watermark::Watermark;
use crate::exec::{BatchReport, Morsel, Operator, Result};
use crate::plan::join::{JoinOutput, LEFT, RIGHT};
use crate::plan::{Expr, Fields};

pub struct IntervalJoin<'a> {
    join: TimedJoin<'a>,
    /// With the fields that it reads.
    condition: Option<(Evaluator, Projection)>,
    held: Mutex<[RowLog; 2]>,
    /// The earliest time that a held row may yet give to a result.
    earliest_result: AtomicI64,
}

/// Some rows of one side, and which of them have matched in this slice.
struct Candidates {
    rows: Rows,
    is_matched: Vec<AtomicBool>,
}

impl Candidates {
    fn new(rows: Rows) -> Candidates {
        Candidates { is_matched: std::iter::repeat_with(AtomicBool::default).take(rows.len).collect(), rows }
    }

    fn matched(&self) -> BooleanBuffer {
        BooleanBuffer::collect_bool(self.rows.len, |row| self.is_matched[row].load(Relaxed))
    }
}

/// Some right rows, searchable by key and time.
struct RightTable<'a> {
    right: &'a Candidates,
    table: RangeTable,
}

/// The last column of a side whose matches are noted.
fn had_match(rows: &Rows) -> &BooleanBuffer {
    rows.columns[rows.columns.len() - 1].as_boolean().values()
}

impl<'a> IntervalJoin<'a> {
    pub fn new(join: TimedJoin<'a>, held: [RowLog; 2], fields: &Fields) -> Result<IntervalJoin<'a>> {
        let prepare = |condition: &Expr| {
            (Evaluator::over(condition.fields(), condition), Projection::new(join.plan, &condition.fields(), fields))
        };
        let condition = join.plan.condition.as_ref().map(prepare);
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
    fn times_matching(&self, side: usize, rows: &Rows) -> RangeInclusive<i64> {
        let ((earliest, latest), (least, greatest)) =
            (time_range(&rows.columns[self.join.time_column()]), self.reach(side));
        earliest.saturating_add(least)..=latest.saturating_add(greatest)
    }

    fn run_slice(&self, slice: Slice, held: &mut [RowLog; 2], driver: &Driver) -> Result {
        let new =
            [self.join.shapes[LEFT].concat(&slice.load(LEFT)?), self.join.shapes[RIGHT].concat(&slice.load(RIGHT)?)];
        let watermark = slice.watermark;
        drop(slice);
        let recall = |side: usize, log: &mut RowLog| {
            let probing = &new[other(side)];
            log.recall_within(&self.join.without_null_keys(probing), self.times_matching(other(side), probing))
        };
        let [left_log, right_log] = &mut *held;
        let (old_left, old_right) = if new[LEFT].len + new[RIGHT].len > self.join.morsel_rows {
            rayon::join(|| recall(LEFT, left_log), || recall(RIGHT, right_log))
        } else {
            (recall(LEFT, left_log), recall(RIGHT, right_log))
        };
        let (old_left, old_right) = (old_left?, old_right?);
        let old = [Candidates::new(old_left.rows), Candidates::new(old_right.rows)];
        let new = new.map(Candidates::new);
        self.match_all(&[&new[LEFT]], &old[RIGHT], driver)?;
        self.match_all(&[&old[LEFT], &new[LEFT]], &new[RIGHT], driver)?;
        for (side, positions) in [(LEFT, old_left.positions), (RIGHT, old_right.positions)] {
            self.update_held(side, &mut held[side], (&old[side], &positions), &new[side], driver)?;
            self.expire(side, &mut held[side], watermark, driver)?;
            held[side].compact()?;
        }
        Ok(())
    }

    fn match_all(&self, lefts: &[&Candidates], right: &Candidates, driver: &Driver) -> Result {
        let mut tasks = Vec::new();
        for left in lefts {
            tasks.extend(task_ranges(left.rows.len, self.join.morsel_rows).map(|range| (*left, range)));
        }
        if tasks.is_empty() || right.rows.len == 0 {
            return Ok(());
        }
        let key_count = self.join.key_count();
        let columns: Vec<usize> = (0..=key_count).chain([key_count]).collect();
        let types = [&self.join.shapes[RIGHT].types[..=key_count], &[Type::Timestamp]].concat();
        let bounds = [Comparison::LessOrEqual, Comparison::GreaterOrEqual];
        let table = RightTable {
            right,
            table: RangeTable::new(&right.rows.select(&columns), &types, key_count, &bounds, false),
        };
        driver.run(tasks.into_iter(), |(left, (start, len)), out| {
            let (rows, is_matched) = (left.rows.slice(start, len), &left.is_matched[start..start + len]);
            let cursors = table.table.find(&self.with_bounds(&rows));
            if self.join.plan.output == JoinOutput::Pairs {
                self.send_pairs(&rows, is_matched, cursors, &table, out)
            } else {
                self.mark_matched(&rows, is_matched, cursors, &table, out)
            }
        })
    }

    /// The keys of left rows, with the latest and the earliest time of their matches.
    fn with_bounds(&self, left: &Rows) -> Rows {
        let (times, (least, greatest)) = (timestamps(&left.columns[self.join.time_column()]), self.reach(LEFT));
        let mut columns = left.columns[..self.join.key_count()].to_vec();
        columns
            .extend([greatest, least].map(|offset| timestamp_array(times.iter().map(|time| time + offset).collect())));
        Rows::new(columns, left.len)
    }

    /// The pairs for which the join's condition is true.
    fn passing(&self, pairs: Matches, left: &Rows, right: &Rows, out: &Output) -> Result<Matches> {
        out.check_cancelled()?;
        let Some((condition, projection)) = &self.condition else { return Ok(pairs) };
        if pairs.probed.is_empty() {
            return Ok(pairs);
        }
        let own = Selection { rows: left, positions: &pairs.probed.clone().into() };
        let partners = Selection { rows: right, positions: &pairs.built.clone().into() };
        let tested = projection.rows(LEFT, own, Some(partners));
        Ok(pairs.filtered(&condition.mask(&tested.columns, tested.len, out.eval_context(0), None)?))
    }

    fn send_pairs(
        &self,
        left: &Rows,
        is_matched: &[AtomicBool],
        mut cursors: Vec<Cursor>,
        RightTable { right, table }: &RightTable,
        out: &Output,
    ) -> Result {
        let mut cursors = &mut cursors[..];
        while !cursors.is_empty() {
            let (pairs, done) = table.advance(cursors, usize::MAX, self.join.morsel_rows, &[]);
            cursors = &mut cursors[done..];
            let Matches { probed, built } = self.passing(pairs, left, &right.rows, out)?;
            for (side, rows, is_matched) in [(LEFT, &probed, is_matched), (RIGHT, &built, &right.is_matched[..])] {
                if self.join.plan.notes_matches(side) {
                    rows.iter().for_each(|&row| is_matched[row as usize].store(true, Relaxed));
                }
            }
            let own = Selection { rows: left, positions: &probed.into() };
            self.join.send(LEFT, own, Some(Selection { rows: &right.rows, positions: &built.into() }), out)?;
        }
        Ok(())
    }

    /// For a semi or an anti join. Each round tries twice as many partners, for the rows that have no match yet.
    fn mark_matched(
        &self,
        left: &Rows,
        is_matched: &[AtomicBool],
        mut cursors: Vec<Cursor>,
        RightTable { right, table }: &RightTable,
        out: &Output,
    ) -> Result {
        let mut quota = 1;
        loop {
            cursors.retain(|cursor| !cursor.is_done() && !is_matched[cursor.row as usize].load(Relaxed));
            if cursors.is_empty() {
                return Ok(());
            }
            for some in cursors.chunks_mut(self.join.morsel_rows / quota) {
                let (pairs, _) = table.advance(some, quota, usize::MAX, &[]);
                for row in self.passing(pairs, left, &right.rows, out)?.probed {
                    is_matched[row as usize].store(true, Relaxed);
                }
            }
            quota = self.join.morsel_rows.min(2 * quota);
        }
    }

    /// Holds a side's new rows, and notes which of its old ones, at these positions of the log, have now matched.
    fn update_held(
        &self,
        side: usize,
        log: &mut RowLog,
        (old, positions): (&Candidates, &[u64]),
        new: &Candidates,
        driver: &Driver,
    ) -> Result {
        let plan = self.join.plan;
        let positions_of = |rows: &BooleanBuffer| rows.set_indices().map(|row| positions[row]).collect::<Vec<_>>();
        if side == LEFT && plan.output.tests_existence() {
            log.remove(&positions_of(&old.matched()));
            if plan.output == JoinOutput::LeftRow {
                self.send_matched(old, driver)?;
                self.send_matched(new, driver)?;
            }
            return log.append(&select::take_rows(&new.rows, &select::indices_of(&!&new.matched())));
        }
        if !plan.notes_matches(side) {
            return log.append(&self.join.without_null_keys(&new.rows));
        }
        let is_first_match = &old.matched() & &!had_match(&old.rows);
        log.remove(&positions_of(&is_first_match));
        let mut changed = select::take_rows(&old.rows, &select::indices_of(&is_first_match));
        changed.columns.pop();
        let all_matched = BooleanBuffer::new_set(changed.len);
        for (mut rows, is_matched) in [(changed, all_matched), (new.rows.clone(), new.matched())] {
            rows.columns.push(Arc::new(BooleanArray::new(is_matched, None)));
            log.append(&rows)?;
        }
        Ok(())
    }

    fn send_matched(&self, left: &Candidates, driver: &Driver) -> Result {
        let matched = select::indices_of(&left.matched());
        driver.run(task_ranges(matched.len(), self.join.morsel_rows), |(start, len), out| {
            self.join.send_alone(LEFT, &left.rows, &matched.slice(start, len), out)
        })
    }

    /// Drops the rows that can have no more matches, and sends those of them that had none, if the join keeps such rows.
    fn expire(&self, side: usize, log: &mut RowLog, watermark: Watermark, driver: &Driver) -> Result {
        let bound = if watermark == i64::MIN { watermark } else { watermark.saturating_sub(self.reach(side).1) };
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
