//! A parallel hash join.
//!
//! The side that is expected to be smaller runs first. If it is no larger than the other is expected to be, it becomes
//! the **build side**, and the other side probes its hash table a morsel at a time. Otherwise both sides are held, and
//! the table is built on the smaller.
//!
//! Equal keys are in one partition, so one table serves all partitions. If there is no room for a table of even the
//! smaller side, the rows with a null key, which match nothing, are taken out. If there is still no room, both sides are
//! split by key, and each part is joined by itself. A part stays too large if one key is very common on both sides. Its
//! table is then built a **block** of rows at a time, and all of the other side probes each block.
//!
//! A side is a port: 0 is the left and 1 the right. Its rows have the keys first.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, UInt32Array, new_null_array};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::BuildContext;
use crate::compute::int_set::SharedIntSet;
use crate::compute::join::{JoinTable, MAX_ROWS, Matches, validity};
use crate::compute::select;
use crate::data::{Column, Rows, Type};
use crate::exec::driver::{Driver, Output};
use crate::exec::morsel_buffer::MorselBuffer;
use crate::exec::{Morsel, Operator, Result};
use crate::plan::{self, NodeId, positions};
use crate::spill::{self, Reservation, SpillBuffer, SpillableRows};
use crate::support::diagnostic::{Diagnostic, Span};

/// What a hash table takes for each row, beside the row.
const TABLE_BYTES_PER_ROW: usize = 32;
const MORSELS_PER_INSERT_TASK: usize = 8;
const RIGHT: usize = 1;

fn other(side: usize) -> usize {
    1 - side
}

/// The memory that it takes to build on these rows.
fn table_bytes(rows: &SpillBuffer) -> usize {
    rows.bytes + TABLE_BYTES_PER_ROW * rows.len
}

pub struct Join<'a> {
    plan: &'a plan::Join,
    sides: [JoinInput; 2],
    output: Vec<OutputColumn>,
    morsel_rows: usize,
    span: Span,
    batch: Mutex<JoinProgress>,
    /// The keys of the side that runs first, by which the scans of the other side can drop rows early.
    shared_keys: SharedIntSet,
}

struct JoinInput {
    columns: Vec<usize>,
    types: Vec<Type>,
    /// The rows that have come while there was no table to probe.
    held: MorselBuffer,
    /// Whether any of those has a null key.
    holds_null_keys: AtomicBool,
}

#[derive(Clone)]
struct OutputColumn {
    ty: Type,
    /// Its column on each side. Only a key is on both.
    sources: [Option<usize>; 2],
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
    table: JoinTable,
    /// The partition of each stretch of `rows`.
    partitions: Vec<(u32, Range<usize>)>,
    /// For each row. It is empty unless this side's unmatched rows are kept.
    is_matched: Vec<AtomicBool>,
}

/// Some rows of one side, by their positions. A null position stands for a missing partner.
#[derive(Clone, Copy)]
struct Selection<'a> {
    rows: &'a Rows,
    positions: &'a UInt32Array,
}

impl Selection<'_> {
    fn column(&self, column: usize) -> ArrayRef {
        select::take(&self.rows.columns[column], self.positions)
    }

    fn is_every_row(&self) -> bool {
        self.positions.len() == self.rows.len && self.positions.values().iter().copied().eq(0..self.rows.len as u32)
    }
}

fn output_columns(context: BuildContext) -> Vec<OutputColumn> {
    let op = &context.node.op;
    let mut next_column = [0, 0];
    let mut all = Vec::new();
    for combined in op.combined() {
        let mut sources = [None, None];
        for side in 0..2 {
            if combined.sources[side].is_some() {
                sources[side] = Some(next_column[side]);
                next_column[side] += 1;
            }
        }
        all.push(OutputColumn { ty: context.plan.fields[combined.field].ty.clone(), sources });
    }
    positions(&op.defines(), &context.node.fields).into_iter().map(|column| all[column].clone()).collect()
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
            }
        };
        Join {
            plan,
            sides: [input(0), input(1)],
            output: output_columns(context),
            morsel_rows: context.settings.morsel_rows,
            span: context.node.span,
            batch: Mutex::default(),
            shared_keys: plan.keys.first().map(|key| context.links.join_keys.of(key.field)).unwrap_or_default(),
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
        let (len, step) = (build.rows.len, MORSELS_PER_INSERT_TASK * self.morsel_rows);
        driver.run((0..len).step_by(step), |start, _| {
            build.table.insert(start..len.min(start + step));
            Ok(())
        })?;
        *self.shared_keys.write() = if side == self.plan.first { build.table.present.clone() } else { None };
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

    /// A side's rows in one piece, with a table that they are not yet in. A task may not pass `in_parallel`.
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
        let pieces = morsels.iter().map(|(_, rows)| rows.load()).collect::<std::result::Result<Vec<_>, _>>()?;
        let concat_column = |(position, ty): (usize, &Type)| {
            let arrays: Vec<ArrayRef> = pieces.iter().map(|rows| rows.columns[position].clone()).collect();
            select::concat(&arrays, ty)
        };
        let (types, key_count) = (&self.sides[side].types, self.plan.keys.len());
        let columns: Vec<ArrayRef> = if in_parallel && len > self.morsel_rows {
            types.par_iter().enumerate().map(concat_column).collect()
        } else {
            types.iter().enumerate().map(concat_column).collect()
        };
        let table = JoinTable::new(columns[..key_count].to_vec(), &types[..key_count]);
        let tracked_rows = if self.plan.keeps_unmatched[side] { len } else { 0 };
        let is_matched = std::iter::repeat_with(AtomicBool::default).take(tracked_rows).collect();
        Ok(BuildSide { side, rows: Rows::new(columns, len), table, partitions, is_matched })
    }

    fn try_build_on_smaller_side(&self, last_to_end: usize, driver: &Driver) -> Result<bool> {
        let row_count = |side: usize| self.sides[side].held.row_count();
        let is_smaller = row_count(last_to_end) <= row_count(other(last_to_end));
        self.try_build(if is_smaller { last_to_end } else { other(last_to_end) }, driver)
    }

    /// Takes the rows with a null key out of those that a side holds, since no split by key could spread them.
    fn remove_null_keys(&self, side: usize, driver: &Driver) -> Result {
        let input = &self.sides[side];
        if !input.holds_null_keys.load(Relaxed) {
            return Ok(());
        }
        driver.run(input.held.take().into_iter(), |(partition, held), out| {
            let mut rows = held.load()?;
            drop(held);
            if let Some(has_key) = validity(&rows.columns[..self.plan.keys.len()]) {
                if self.plan.keeps_unmatched[side] {
                    let own = Selection { rows: &rows, positions: &select::indices_of(&!has_key.inner()) };
                    out.send(partition, self.output_rows(side, own, None))?;
                }
                rows = select::take_rows(&rows, &select::indices_of(has_key.inner()));
            }
            if rows.len == 0 { Ok(()) } else { input.held.add(Morsel { partition, rows }, out) }
        })
    }

    fn join_in_parts(&self, driver: &Driver) -> Result {
        let mut partitions = BTreeMap::<u32, [SpillBuffer; 2]>::new();
        for (side, input) in self.sides.iter().enumerate() {
            for (partition, rows) in input.held.take_by_partition() {
                partitions.entry(partition).or_default()[side] = rows;
            }
        }
        let mut tasks = Vec::new();
        for (partition, sides) in partitions {
            let smaller_side = |[left, right]: &[SpillBuffer; 2]| table_bytes(left).min(table_bytes(right));
            let parts = spill::split_by_key(sides, 0..self.plan.keys.len(), smaller_side, driver.memory())?;
            tasks.extend(parts.into_iter().map(|part| (partition, part)));
        }
        driver.run(tasks.into_iter(), |(partition, part), out| self.join_part(partition, part, out))
    }

    fn join_part(&self, partition: u32, [left, right]: [SpillBuffer; 2], out: &Output) -> Result {
        let is_right_smaller = table_bytes(&right) < table_bytes(&left);
        let (side, smaller, larger) = if is_right_smaller { (1, right, left) } else { (0, left, right) };
        let part_bytes = out.memory().part_bytes();
        if smaller.bytes > part_bytes {
            return self.join_in_blocks(partition, side, smaller, &larger, out);
        }
        let build = self.build_serially(partition, side, smaller)?;
        for chunk in larger.into_chunks(part_bytes) {
            for rows in chunk.into_rows()?.chunks(self.morsel_rows) {
                self.probe(&build, Morsel { partition, rows }, None, out)?;
            }
        }
        self.send_unmatched(&build, partition, 0..build.is_matched.len(), out)
    }

    /// A block nested loop join. `side` is that of `built`.
    fn join_in_blocks(
        &self,
        partition: u32,
        side: usize,
        built: SpillBuffer,
        probing: &SpillBuffer,
        out: &Output,
    ) -> Result {
        let mut matched_by_piece: Vec<_> = probing.pieces().iter().map(|piece| vec![false; piece.len]).collect();
        for block in built.into_chunks(out.memory().part_bytes()) {
            let build = self.build_serially(partition, side, block)?;
            for (piece, is_matched) in probing.pieces().iter().zip(&mut matched_by_piece) {
                self.probe(&build, Morsel { partition, rows: piece.load()? }, Some(is_matched), out)?;
            }
            self.send_unmatched(&build, partition, 0..build.is_matched.len(), out)?;
        }
        if self.plan.keeps_unmatched[other(side)] {
            for (piece, is_matched) in probing.pieces().iter().zip(matched_by_piece) {
                let unmatched = (0..piece.len as u32).filter(|&row| !is_matched[row as usize]);
                let own = Selection { rows: &piece.load()?, positions: &UInt32Array::from_iter_values(unmatched) };
                out.send(partition, self.output_rows(other(side), own, None))?;
            }
        }
        Ok(())
    }

    fn build_serially(&self, partition: u32, side: usize, rows: SpillBuffer) -> Result<BuildSide> {
        let morsels: Vec<_> = rows.into_pieces().map(|rows| (partition, rows)).collect();
        let build = self.load_build_side(side, &morsels, false)?;
        build.table.insert(0..build.rows.len);
        Ok(build)
    }

    /// If the table has only a block of its side, a row that matches nothing may yet match in another block. So with
    /// `is_matched`, which has an element for each row of the morsel, matches are noted and no unmatched row is sent.
    fn probe(
        &self,
        build: &BuildSide,
        Morsel { partition, rows }: Morsel,
        mut is_matched: Option<&mut [bool]>,
        out: &Output,
    ) -> Result {
        let probe_side = other(build.side);
        let mut next_unsent = 0;
        build.table.probe(&rows.columns[..self.plan.keys.len()], self.morsel_rows, |matches, finished_rows| {
            out.check_cancelled()?;
            if !build.is_matched.is_empty() {
                for &row in &matches.built {
                    build.is_matched[row as usize].store(true, Relaxed);
                }
            }
            if let Some(is_matched) = &mut is_matched {
                for &row in &matches.probed {
                    is_matched[row as usize] = true;
                }
            }
            let (probe_rows, build_rows) = if self.plan.keeps_unmatched[probe_side] && is_matched.is_none() {
                with_unmatched(matches, &mut next_unsent, finished_rows as u32)
            } else {
                (matches.probed.into(), matches.built.into())
            };
            let own = Selection { rows: &rows, positions: &probe_rows };
            let partners = Selection { rows: &build.rows, positions: &build_rows };
            // A wide row may have been repeated for each of many partners.
            let joined = self.output_rows(probe_side, own, Some(partners));
            select::chunks_by_bytes(joined, out.memory().morsel_bytes()).try_for_each(|rows| out.send(partition, rows))
        })
    }

    fn send_unmatched(&self, build: &BuildSide, partition: u32, rows: Range<usize>, out: &Output) -> Result {
        let unmatched = rows.filter(|&row| !build.is_matched[row].load(Relaxed)).map(|row| row as u32);
        let own = Selection { rows: &build.rows, positions: &UInt32Array::from_iter_values(unmatched) };
        out.send(partition, self.output_rows(build.side, own, None))
    }

    /// The output for some rows of one side, which gives the keys, and for their partners if they have any.
    fn output_rows(&self, side: usize, own: Selection, partners: Option<Selection>) -> Rows {
        let len = own.positions.len();
        let is_every_row = own.is_every_row();
        let make_column = |OutputColumn { ty, sources }: &OutputColumn| -> ArrayRef {
            match (sources[side], sources[other(side)], partners) {
                // Equal floats may differ in the sign of zero. The left one is given, whichever side was built on.
                (Some(_), Some(key), Some(left)) if side == RIGHT && ty.contains(&|part| *part == Type::Float) => {
                    left_key_where_matched(left, own, key)
                }
                (Some(column), ..) if is_every_row => own.rows.columns[column].clone(),
                (Some(column), ..) => own.column(column),
                (None, Some(column), Some(partners)) => partners.column(column),
                (None, ..) => new_null_array(&ty.to_arrow(), len),
            }
        };
        Rows::new(self.output.iter().map(make_column).collect(), len)
    }
}

fn left_key_where_matched(left: Selection, right: Selection, key: usize) -> ArrayRef {
    let Some(is_matched) = left.positions.nulls() else { return left.column(key) };
    let chosen =
        select::choose(is_matched.inner(), &Column::Array(left.column(key)), &Column::Array(right.column(key)));
    chosen.to_array(left.positions.len())
}

/// The positions of the matches on the probe side and on the build side, with each probing row that has no match put in
/// its place. Rows from `finished_rows` on may yet match, and those before `next_unsent` were in an earlier call.
fn with_unmatched(matches: Matches, next_unsent: &mut u32, finished_rows: u32) -> (UInt32Array, UInt32Array) {
    let (mut probe_rows, mut build_rows) = (Vec::new(), Vec::new());
    for (row, partner) in matches.probed.into_iter().zip(matches.built) {
        probe_rows.extend(*next_unsent..row);
        build_rows.resize(probe_rows.len(), None);
        probe_rows.push(row);
        build_rows.push(Some(partner));
        *next_unsent = row + 1;
    }
    probe_rows.extend(*next_unsent..finished_rows);
    build_rows.resize(probe_rows.len(), None);
    *next_unsent = finished_rows.max(*next_unsent);
    (probe_rows.into(), build_rows.into())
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
            if own_rows as u64 <= expected_rows.max(other_rows.max(self.morsel_rows) as u64) {
                self.try_build(side, driver)?;
            }
            return Ok(());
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

    fn end_batch(&self, driver: &Driver) -> Result {
        *self.shared_keys.write() = None;
        for input in &self.sides {
            input.holds_null_keys.store(false, Relaxed);
        }
        let batch = std::mem::take(&mut *self.batch.lock());
        match &batch.build_side {
            Some(build) if !build.is_matched.is_empty() => driver
                .run(build.partitions.iter().cloned(), |(partition, rows), out| {
                    self.send_unmatched(build, partition, rows, out)
                }),
            _ => Ok(()),
        }
    }
}
