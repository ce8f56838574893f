//! A parallel hash join.
//!
//! The side that is expected to be smaller runs first. If it is no larger than the other is expected to be, the table
//! is built on it and the other side streams through. Otherwise both are held, and it is built on the smaller.
//!
//! Equal keys are in one partition, so one table serves all partitions. If there is no room for a table of even the
//! smaller side, both are split by key, and each part is joined by itself.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, UInt32Array, new_null_array};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::Site;
use crate::compute::int_set::SharedIntSet;
use crate::compute::join::{JoinTable, MAX_ROWS, Matches};
use crate::compute::select;
use crate::data::{Column, Rows, Type};
use crate::exec::buffer::Buffer;
use crate::exec::driver::{Driver, Output};
use crate::exec::{Morsel, Operator, Result};
use crate::plan::{self, NodeId, positions};
use crate::spill::{self, Kept, Lease, SpillBuffer};
use crate::support::diagnostic::{Diagnostic, Span};

/// What a table takes for each row, beside the row.
const TABLE_BYTES_PER_ROW: usize = 32;

pub struct Join<'a> {
    plan: &'a plan::Join,
    sides: [Side; 2],
    /// For each field that goes out, its type and its column on each side.
    output: Vec<(Type, [Option<usize>; 2])>,
    morsel_rows: usize,
    span: Span,
    state: Mutex<State>,
    /// For the scans of the side that runs second.
    shown_keys: SharedIntSet,
}

/// Its rows have the keys first.
struct Side {
    input: Vec<usize>,
    types: Vec<Type>,
    held: Buffer,
}

#[derive(Default)]
struct State {
    ended_inputs: usize,
    built: Option<Arc<Built>>,
    _lease: Option<Lease>,
}

struct Built {
    side: usize,
    rows: Rows,
    table: JoinTable,
    /// The partition of each run of rows, and the run's length.
    runs: Vec<(u32, usize)>,
    /// Empty unless this side's unmatched rows are kept.
    is_matched: Vec<AtomicBool>,
}

impl<'a> Join<'a> {
    pub fn new(site: Site, plan: &'a plan::Join, inputs: &[NodeId]) -> Join<'a> {
        let (op, fields) = (&site.node.op, &site.plan.fields);
        let reads = [op.reads(0), op.reads(1)];
        let side = |port: usize| Side {
            input: positions(&site.plan[inputs[port]].fields, &reads[port]),
            types: fields.types(&reads[port]),
            held: Buffer::default(),
        };
        let mut next = [0, 0];
        let place = |column: &plan::Combined| {
            let places = [0, 1].map(|port| column.sources[port].map(|_| next[port]));
            next = [0, 1].map(|port| next[port] + usize::from(places[port].is_some()));
            (fields[column.field].ty.clone(), places)
        };
        let columns: Vec<_> = op.combined().map(place).collect();
        let output =
            positions(&op.defines(), &site.node.fields).into_iter().map(|column| columns[column].clone()).collect();
        Join {
            plan,
            sides: [side(0), side(1)],
            output,
            morsel_rows: site.settings.morsel_rows,
            span: site.node.span,
            state: Mutex::default(),
            shown_keys: plan.keys.first().map(|key| site.links.join_keys.of(key.field)).unwrap_or_default(),
        }
    }

    /// Says whether there was room for the table.
    fn build(&self, side: usize, driver: &Driver) -> Result<bool> {
        let held = &self.sides[side].held;
        let (mut lease, bytes) = (driver.memory().lease(), held.bytes() + TABLE_BYTES_PER_ROW * held.rows());
        if held.rows() > MAX_ROWS || !(lease.resize(bytes) || bytes <= driver.memory().part_bytes()) {
            return Ok(false);
        }
        let built = Arc::new(self.unfilled(side, &held.take(), true)?);
        let (len, step) = (built.rows.len, 8 * self.morsel_rows);
        driver.run((0..len).step_by(step), |start, _| {
            built.table.insert(start..len.min(start + step));
            Ok(())
        })?;
        *self.shown_keys.write() = built.table.present.clone().filter(|_| side == self.plan.first);
        let mut state = self.state.lock();
        (state.built, state._lease) = (Some(built.clone()), Some(lease));
        drop(state);
        driver.run(self.sides[1 - side].held.take().into_iter(), |(partition, kept), out| {
            self.probe(&built, Morsel { partition, rows: kept.load()? }, out)
        })?;
        Ok(true)
    }

    /// A side's rows in one piece, with a table that they are not yet in. A task may not ask for `all_threads`.
    fn unfilled(&self, side: usize, morsels: &[(u32, Kept)], all_threads: bool) -> Result<Built> {
        let (types, key_count) = (&self.sides[side].types, self.plan.keys.len());
        let runs: Vec<(u32, usize)> = morsels.iter().map(|(partition, kept)| (*partition, kept.len)).collect();
        let len = runs.iter().map(|(_, len)| len).sum();
        if len > MAX_ROWS {
            return Err(
                Diagnostic::at(self.span, "both sides of this join have over 4 billion rows with one key").into()
            );
        }
        let pieces = morsels.iter().map(|(_, kept)| kept.load()).collect::<std::result::Result<Vec<_>, _>>()?;
        let column = |(position, ty): (usize, &Type)| {
            select::concat(&pieces.iter().map(|rows| rows.columns[position].clone()).collect::<Vec<_>>(), ty)
        };
        let columns: Vec<ArrayRef> = match all_threads && len > self.morsel_rows {
            true => types.par_iter().enumerate().map(column).collect(),
            false => types.iter().enumerate().map(column).collect(),
        };
        let table = JoinTable::new(columns[..key_count].to_vec(), &types[..key_count]);
        let tracked = if self.plan.keeps_unmatched[side] { len } else { 0 };
        let is_matched = std::iter::repeat_with(AtomicBool::default).take(tracked).collect();
        Ok(Built { side, rows: Rows::new(columns, len), table, runs, is_matched })
    }

    fn join_in_parts(&self, driver: &Driver) -> Result {
        let mut partitions = BTreeMap::<u32, [SpillBuffer; 2]>::new();
        for (port, side) in self.sides.iter().enumerate() {
            side.held.take_piles().into_iter().for_each(|(at, pile)| partitions.entry(at).or_default()[port] = pile);
        }
        let mut tasks = Vec::new();
        for (partition, sides) in partitions {
            let smaller = |[left, right]: &[SpillBuffer; 2]| left.bytes.min(right.bytes);
            let parts = spill::split_by_key(sides, 0..self.plan.keys.len(), smaller, driver.memory())?;
            tasks.extend(parts.into_iter().map(|part| (partition, part)));
        }
        driver.run(tasks.into_iter(), |(partition, part), out| self.join_part(partition, part, out))
    }

    fn join_part(&self, partition: u32, mut part: [SpillBuffer; 2], out: &Output) -> Result {
        let side = usize::from(part[1].bytes < part[0].bytes);
        let morsels: Vec<_> = std::mem::take(&mut part[side]).into_pieces().map(|kept| (partition, kept)).collect();
        let built = self.unfilled(side, &morsels, false)?;
        drop(morsels);
        built.table.insert(0..built.rows.len);
        for chunk in std::mem::take(&mut part[1 - side]).into_chunks(out.memory().part_bytes()) {
            chunk
                .into_rows()?
                .chunks(self.morsel_rows)
                .try_for_each(|rows| self.probe(&built, Morsel { partition, rows }, out))?;
        }
        self.send_unmatched(&built, partition, 0..built.is_matched.len(), out)
    }

    fn probe(&self, built: &Built, Morsel { partition, rows }: Morsel, out: &Output) -> Result {
        let mut next_unseen = 0;
        built.table.probe(&rows.columns[..self.plan.keys.len()], self.morsel_rows, |matches, complete| {
            out.check_wanted()?;
            if !built.is_matched.is_empty() {
                matches.built.iter().for_each(|&row| built.is_matched[row as usize].store(true, Relaxed));
            }
            let (probed, found) = match self.plan.keeps_unmatched[1 - built.side] {
                true => with_unmatched(matches, &mut next_unseen, complete as u32),
                false => (matches.probed.into(), matches.built.into()),
            };
            out.send(partition, self.rows(1 - built.side, (&rows, &probed), Some((&built.rows, &found))))
        })
    }

    /// The output for rows of one side, which gives the keys, and their partners if they have any.
    fn rows(&self, side: usize, own: (&Rows, &UInt32Array), other: Option<(&Rows, &UInt32Array)>) -> Rows {
        let len = own.1.len();
        let is_all = len == own.0.len && own.1.values().iter().copied().eq(0..len as u32);
        let column = |(ty, places): &(Type, [Option<usize>; 2])| -> ArrayRef {
            match (places[side], places[1 - side].zip(other)) {
                // Equal floats may differ in the sign of zero. The left one is given, whichever side was built on.
                (Some(_), Some((column, (rows, found)))) if side == 1 && ty.contains(&|part| *part == Type::Float) => {
                    left_key_where_matched(&rows.columns[column], found, &select::take(&own.0.columns[column], own.1))
                }
                (Some(column), _) if is_all => own.0.columns[column].clone(),
                (Some(column), _) => select::take(&own.0.columns[column], own.1),
                (None, Some((column, (rows, found)))) => select::take(&rows.columns[column], found),
                (None, None) => new_null_array(&ty.to_arrow(), len),
            }
        };
        Rows::new(self.output.iter().map(column).collect(), len)
    }

    fn send_unmatched(&self, built: &Built, partition: u32, rows: Range<usize>, out: &Output) -> Result {
        let unmatched = rows.filter(|&row| !built.is_matched[row].load(Relaxed)).map(|row| row as u32);
        out.send(partition, self.rows(built.side, (&built.rows, &UInt32Array::from_iter_values(unmatched)), None))
    }
}

fn left_key_where_matched(left: &ArrayRef, found: &UInt32Array, right: &ArrayRef) -> ArrayRef {
    let left = select::take(left, found);
    let Some(is_matched) = found.nulls() else { return left };
    select::choose(is_matched.inner(), &Column::Array(left), &Column::Array(right.clone())).to_array(found.len())
}

/// Adds, in its place, each probing row below `complete` that has had no match.
fn with_unmatched(matches: Matches, next_unseen: &mut u32, complete: u32) -> (UInt32Array, UInt32Array) {
    let (mut probed, mut built) = (Vec::new(), Vec::new());
    for (row, partner) in matches.probed.into_iter().zip(matches.built) {
        probed.extend(*next_unseen..row);
        built.resize(probed.len(), None);
        probed.push(row);
        built.push(Some(partner));
        *next_unseen = row + 1;
    }
    probed.extend(*next_unseen..complete);
    built.resize(probed.len(), None);
    *next_unseen = complete.max(*next_unseen);
    (probed.into(), built.into())
}

impl Operator for Join<'_> {
    fn push(&self, port: usize, morsel: Morsel, out: &Output) -> Result {
        let morsel = Morsel { rows: morsel.rows.select(&self.sides[port].input), ..morsel };
        let built = self.state.lock().built.clone();
        match built {
            Some(built) => self.probe(&built, morsel, out),
            None => self.sides[port].held.add(morsel, out),
        }
    }

    fn end_input(&self, port: usize, driver: &Driver) -> Result {
        let mut state = self.state.lock();
        state.ended_inputs += 1;
        let (ended_inputs, is_built) = (state.ended_inputs, state.built.is_some());
        drop(state);
        let (own, other) = (self.sides[port].held.rows(), self.sides[1 - port].held.rows());
        let expected = if port == self.plan.first { self.plan.second_rows } else { 0 };
        match ended_inputs {
            _ if is_built => Ok(()),
            1 if own as u64 > expected.max(other.max(self.morsel_rows) as u64) => Ok(()),
            1 => self.build(port, driver).map(drop),
            _ if self.build(if own <= other { port } else { 1 - port }, driver)? => Ok(()),
            _ => self.join_in_parts(driver),
        }
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        *self.shown_keys.write() = None;
        let state = std::mem::take(&mut *self.state.lock());
        let Some(built) = state.built.as_ref().filter(|built| !built.is_matched.is_empty()) else { return Ok(()) };
        let ranges = built.runs.iter().scan(0, |start, &(partition, len)| {
            *start += len;
            Some((partition, *start - len..*start))
        });
        driver.run(ranges, |(partition, rows), out| self.send_unmatched(built, partition, rows, out))
    }
}
