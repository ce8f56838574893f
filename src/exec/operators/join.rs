//! A parallel hash join.
//!
//! The side that is expected to be smaller runs first. If it is no larger than the other is expected to be, the table
//! is built on it and the other side streams through. Otherwise both are held, and it is built on the smaller.
//!
//! Equal keys are in one partition, so one table serves all partitions.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, UInt32Array, new_null_array};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::Site;
use crate::compute::join::{JoinTable, MAX_ROWS, Matches};
use crate::compute::select;
use crate::data::{Column, Rows, Type};
use crate::diagnostic::{Diagnostic, Span};
use crate::exec::buffer::Buffer;
use crate::exec::driver::{Driver, Output};
use crate::exec::{Morsel, Operator, Result};
use crate::plan::{self, NodeId, positions};

pub struct Join<'a> {
    plan: &'a plan::Join,
    sides: [Side; 2],
    /// For each field that goes out, its type and its column on each side.
    output: Vec<(Type, [Option<usize>; 2])>,
    morsel_rows: usize,
    span: Span,
    state: Mutex<State>,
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
        }
    }

    fn build(&self, side: usize, driver: &Driver) -> Result {
        let (morsels, types, key_count) = (self.sides[side].held.take(), &self.sides[side].types, self.plan.keys.len());
        let runs: Vec<(u32, usize)> = morsels.iter().map(|morsel| (morsel.partition, morsel.rows.len)).collect();
        let len = runs.iter().map(|(_, len)| len).sum();
        if len > MAX_ROWS {
            return Err(Diagnostic::at(self.span, "both sides of this join have over 4 billion rows").into());
        }
        let column = |(position, ty): (usize, &Type)| {
            select::concat(&morsels.iter().map(|morsel| morsel.rows.columns[position].clone()).collect::<Vec<_>>(), ty)
        };
        let at_once = if len > self.morsel_rows { 1 } else { usize::MAX };
        let rows = Rows::new(types.par_iter().enumerate().with_min_len(at_once).map(column).collect(), len);
        drop(morsels);

        let table = JoinTable::new(rows.columns[..key_count].to_vec(), &types[..key_count]);
        let step = 8 * self.morsel_rows;
        driver.run((0..len).step_by(step), |start, _| {
            table.insert(start..len.min(start + step));
            Ok(())
        })?;
        let tracked = if self.plan.keeps_unmatched[side] { len } else { 0 };
        let is_matched = std::iter::repeat_with(AtomicBool::default).take(tracked).collect();
        let built = Arc::new(Built { side, rows, table, runs, is_matched });
        self.state.lock().built = Some(built.clone());
        driver.run(self.sides[1 - side].held.take().into_iter(), |morsel, out| self.probe(&built, morsel, out))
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

    fn send_unmatched(&self, built: &Built, driver: &Driver) -> Result {
        let ranges = built.runs.iter().scan(0, |start, &(partition, len)| {
            *start += len;
            Some((partition, *start - len..*start))
        });
        driver.run(ranges, |(partition, range), out| {
            let unmatched = range.filter(|&row| !built.is_matched[row].load(Relaxed)).map(|row| row as u32);
            out.send(partition, self.rows(built.side, (&built.rows, &UInt32Array::from_iter_values(unmatched)), None))
        })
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
            None => {
                self.sides[port].held.add(morsel, out);
                Ok(())
            }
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
            1 => self.build(port, driver),
            _ => self.build(if own <= other { port } else { 1 - port }, driver),
        }
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let built = std::mem::take(&mut *self.state.lock()).built;
        built.filter(|built| !built.is_matched.is_empty()).map_or(Ok(()), |built| self.send_unmatched(&built, driver))
    }
}
