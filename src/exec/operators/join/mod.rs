//! The joins.
//!
//! The side that is expected to be smaller runs first. If it is no larger than the other is expected to be, it becomes
//! the **build side**, and the other side probes its table a morsel at a time. Otherwise both sides are held, and
//! the table is built on the smaller. An as-of join always builds on the right.
//!
//! Equal keys are in one partition, so one table serves all partitions. If there is no room for a table of even the
//! smaller side, the join goes in `parts`.
//!
//! A side is a port. Its rows have the keys first, and then the fields of the inequalities.
//!
//! A join of timed streams spans batches, and is another operator: `interval`, or `asof`.

mod asof;
mod condition;
mod interval;
mod key_filters;
mod output;
mod parts;
mod probe;
mod timed;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef};
use parking_lot::Mutex;
use rayon::prelude::*;

use self::condition::JoinCondition;
use self::output::Projection;
pub use self::timed::build_timed;
use super::BuildContext;
use crate::compute::functions::Comparison;
use crate::compute::join::{JoinTable, MAX_ROWS};
use crate::compute::key_filter::SharedKeyFilter;
use crate::compute::range_table::RangeTable;
use crate::compute::select;
use crate::data::{Rows, Type};
use crate::exec::driver::{Driver, Output};
use crate::exec::morsel_buffer::MorselBuffer;
use crate::exec::{Morsel, Operator, Result};
use crate::plan::join::{Inequality, JoinOutput, LEFT, RIGHT};
use crate::plan::profile::Measured;
use crate::plan::{self, NodeId, positions};
use crate::spill::{Reservation, SpillableRows};
use crate::support::diagnostic::{Diagnostic, Span};

/// What a table takes for each row, beside the row.
const TABLE_BYTES_PER_ROW: usize = 32;
const MORSELS_PER_INSERT_TASK: usize = 8;

fn other(side: usize) -> usize {
    1 - side
}

pub struct Join<'a> {
    plan: &'a plan::Join,
    sides: [JoinInput; 2],
    output: Projection,
    condition: JoinCondition,
    morsel_rows: usize,
    span: Span,
    batch: Mutex<JoinProgress>,
    /// The keys of the side that runs first, by which the scans of the other side can drop rows early.
    shared_keys: Vec<(usize, SharedKeyFilter)>,
}

struct JoinInput {
    columns: Vec<usize>,
    types: Vec<Type>,
    /// The rows that have come while there was no table to probe.
    held: MorselBuffer,
    /// Whether any of those has a null key.
    holds_null_keys: AtomicBool,
    /// How many rows of this side have been put in tables, in all batches.
    built_rows: AtomicU64,
}

/// How far the current batch has got.
#[derive(Default)]
struct JoinProgress {
    ended_inputs: usize,
    build_side: Option<Arc<BuildSide>>,
    _reservation: Option<Reservation>,
}

struct BuildSide {
    side: usize,
    rows: Rows,
    table: Table,
    /// The partition of each stretch of `rows`.
    partitions: Vec<(u32, Range<usize>)>,
    /// For each row. It is empty unless some of this side's rows are sent alone.
    is_matched: Vec<AtomicBool>,
}

#[expect(clippy::large_enum_variant, reason = "a join has one at a time")]
enum Table {
    Hashed(JoinTable),
    Sorted(RangeTable),
}

impl Table {
    /// The table in which keys are looked up.
    fn keys(&self) -> Option<&JoinTable> {
        match self {
            Table::Hashed(table) => Some(table),
            Table::Sorted(table) => table.keys.as_ref(),
        }
    }
}

impl<'a> Join<'a> {
    pub fn new(context: BuildContext, plan: &'a plan::Join, inputs: &[NodeId]) -> Join<'a> {
        let input = |side: usize| {
            let fields = context.node.op.reads(side);
            JoinInput {
                columns: positions(&context.plan[inputs[side]].fields, &fields),
                types: context.plan.fields.types(&fields),
                held: MorselBuffer::default(),
                holds_null_keys: AtomicBool::new(false),
                built_rows: AtomicU64::new(0),
            }
        };
        let fields = &context.plan.fields;
        Join {
            plan,
            sides: [input(0), input(1)],
            output: Projection::new(plan, &context.node.fields, fields),
            condition: JoinCondition::new(plan, fields),
            morsel_rows: context.settings.morsel_rows,
            span: context.node.span,
            batch: Mutex::default(),
            shared_keys: plan.keys.first().map(|key| context.links.join_keys.subscribed(key.field)).unwrap_or_default(),
        }
    }

    /// Builds the table on a side, and probes it with the rows that the other side has held. Returns false, having done
    /// nothing, if there is no room for the table.
    fn try_build(&self, side: usize, driver: &Driver) -> Result<bool> {
        let held = &self.sides[side].held;
        let bytes = held.bytes() + TABLE_BYTES_PER_ROW * held.row_count();
        let mut reservation = driver.memory().new_reservation();
        let has_room = reservation.try_resize(bytes) || bytes <= driver.memory().part_bytes();
        if !has_room || held.row_count() > MAX_ROWS {
            return Ok(false);
        }
        let build = Arc::new(self.load_build_side(side, &held.take(), true)?);
        if let Table::Hashed(table) = &build.table {
            let (len, step) = (build.rows.len, MORSELS_PER_INSERT_TASK * self.morsel_rows);
            driver.run((0..len).step_by(step), |start, _| {
                table.insert(start..len.min(start + step));
                Ok(())
            })?;
        }
        {
            let mut batch = self.batch.lock();
            batch.build_side = Some(build.clone());
            batch._reservation = Some(reservation);
        }
        driver.run(self.sides[other(side)].held.take().into_iter(), |(partition, rows), out| {
            self.probe(&build, Morsel { partition, rows: rows.load()? }, None, out)
        })?;
        Ok(true)
    }

    /// A side's rows in one piece, with their table. If that is hashed, they are not yet in it. A task may not pass `in_parallel`.
    fn load_build_side(&self, side: usize, morsels: &[(u32, SpillableRows)], in_parallel: bool) -> Result<BuildSide> {
        let (mut partitions, mut len) = (Vec::new(), 0);
        for (partition, rows) in morsels {
            partitions.push((*partition, len..len + rows.len));
            len += rows.len;
        }
        if len > MAX_ROWS {
            let message = "both sides of this join have over 4 billion rows with one key";
            return Err(Diagnostic::at(self.span, message).into());
        }
        self.sides[side].built_rows.fetch_add(len as u64, Relaxed);
        let pieces = morsels.iter().map(|(_, rows)| rows.load()).collect::<std::result::Result<Vec<_>, _>>()?;
        let concat_column = |(position, ty): (usize, &Type)| {
            let arrays: Vec<ArrayRef> = pieces.iter().map(|rows| rows.columns[position].clone()).collect();
            select::concat(&arrays, ty)
        };
        let (types, in_parallel) = (&self.sides[side].types, in_parallel && len > self.morsel_rows);
        let columns: Vec<ArrayRef> = if in_parallel {
            types.par_iter().enumerate().map(concat_column).collect()
        } else {
            types.iter().enumerate().map(concat_column).collect()
        };
        let rows = Rows::new(columns, len);
        let tracked_rows = if self.sends_alone(side) { len } else { 0 };
        let is_matched = std::iter::repeat_with(AtomicBool::default).take(tracked_rows).collect();
        Ok(BuildSide { side, table: self.new_table(side, &rows, in_parallel), rows, partitions, is_matched })
    }

    fn new_table(&self, side: usize, rows: &Rows, in_parallel: bool) -> Table {
        let (types, key_count) = (&self.sides[side].types, self.plan.keys.len());
        // A search for any one match must be able to pause and to pass over rows, which a chain of hashes cannot.
        let searches_for_one = self.plan.output.tests_existence() && self.plan.condition.is_some();
        if key_count > 0 && self.plan.inequalities.is_empty() && !searches_for_one {
            return Table::Hashed(JoinTable::new(rows.columns[..key_count].to_vec(), &types[..key_count]));
        }
        let mut table = RangeTable::new(rows, types, key_count, &self.comparisons(side), in_parallel);
        if self.plan.output.tests_existence() && side == LEFT {
            table.allow_skipping();
        }
        Table::Sorted(table)
    }

    /// The inequalities, with the field of this side first.
    fn comparisons(&self, side: usize) -> Vec<Comparison> {
        let seen = |inequality: &Inequality| {
            if side == LEFT { inequality.comparison } else { inequality.comparison.flipped() }
        };
        self.plan.inequalities.iter().map(seen).collect()
    }

    fn try_build_on_smaller_side(&self, last_to_end: usize, driver: &Driver) -> Result<bool> {
        if self.plan.output == JoinOutput::Nearest {
            return self.try_build(RIGHT, driver);
        }
        let row_count = |side: usize| self.sides[side].held.row_count();
        let is_smaller = row_count(last_to_end) <= row_count(other(last_to_end));
        self.try_build(if is_smaller { last_to_end } else { other(last_to_end) }, driver)
    }
}

impl Operator for Join<'_> {
    fn push(&self, side: usize, morsel: Morsel, out: &Output) -> Result {
        let morsel = Morsel { rows: morsel.rows.select(&self.sides[side].columns), ..morsel };
        let build_side = self.batch.lock().build_side.clone();
        if let Some(build) = build_side {
            return self.probe(&build, morsel, None, out);
        }
        if morsel.rows.columns[..self.plan.keys.len()].iter().any(|key| key.logical_null_count() > 0) {
            self.sides[side].holds_null_keys.store(true, Relaxed);
        }
        self.sides[side].held.add(morsel, out)
    }

    fn end_input(&self, side: usize, driver: &Driver) -> Result {
        let is_first_to_end = {
            let mut batch = self.batch.lock();
            batch.ended_inputs += 1;
            if batch.build_side.is_some() {
                return Ok(());
            }
            batch.ended_inputs == 1
        };
        let (own_rows, other_rows) = (self.sides[side].held.row_count(), self.sides[other(side)].held.row_count());
        if is_first_to_end {
            // Unless this side is probably the smaller, or is tiny, the choice waits for the other side's end.
            let expected_rows = if side == self.plan.first { self.plan.second_rows } else { 0 };
            let is_small = own_rows as u64 <= expected_rows.max(other_rows.max(self.morsel_rows) as u64);
            let builds_now = if self.plan.output == JoinOutput::Nearest { side == RIGHT } else { is_small };
            if builds_now {
                self.try_build(side, driver)?;
            }
            return self.publish_keys(side, driver);
        }
        if self.try_build_on_smaller_side(side, driver)? {
            return Ok(());
        }
        self.remove_null_keys(side, driver)?;
        self.remove_null_keys(other(side), driver)?;
        if !self.try_build_on_smaller_side(side, driver)? {
            self.join_in_parts(driver)?;
        }
        Ok(())
    }

    fn report_profile(&self, measured: &mut Measured) {
        measured.built_rows = self.sides.each_ref().map(|input| input.built_rows.load(Relaxed));
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        self.shared_keys.iter().for_each(|(_, filter)| *filter.write() = None);
        for input in &self.sides {
            input.holds_null_keys.store(false, Relaxed);
        }
        let batch = std::mem::take(&mut *self.batch.lock());
        match &batch.build_side {
            Some(build) if !build.is_matched.is_empty() => driver
                .run(build.partitions.iter().cloned(), |(partition, rows), out| {
                    self.send_built_alone(build, partition, rows, out)
                }),
            _ => Ok(()),
        }
    }
}
