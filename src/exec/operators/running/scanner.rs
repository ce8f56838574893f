//! Computes the results of a `running` for sorted rows, which it is given a chunk at a time.
//!
//! It keeps only what later rows need: the last frame, and as many values as `lag` looks back. Rows wait until `lead`
//! has the rows after them, and until they are as many as those that are kept, so that a long frame is not gone through
//! again for each small chunk.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};

use super::aggregate::{CallSpec, RunningCall};
use crate::compute::order::compare_values;
use crate::compute::ordinals::{mark_changes, ordinals};
use crate::compute::{footprint, select};
use crate::data::{Rows, Type, Value};
use crate::eval::EvalContext;
use crate::exec::Result;
use crate::plan::Fields;
use crate::plan::running::{Frame, Positional, Running};

/// Stands for a null among times, where it sorts last too.
const NO_TIME: i64 = i64::MAX;
/// The rows of a chunk, where each row's result may be as large as its frame.
const SHORT_CHUNK_ROWS: usize = 1024;

/// What all the scanners of one operator are made from. Their rows have the groups, the keys and then the arguments.
pub struct ScanSpec<'a> {
    pub plan: &'a Running,
    /// Of the groups and the keys.
    pub key_types: Vec<Type>,
    calls: Vec<CallSpec>,
}

impl<'a> ScanSpec<'a> {
    pub fn new(plan: &'a Running, fields: &Fields) -> ScanSpec<'a> {
        let mut key_types = fields.types(&plan.groups);
        key_types.extend(plan.order.iter().map(|key| key.value.ty.clone()));
        let calls = plan.aggregates.iter().map(|call| CallSpec::new(call, plan.frame, fields)).collect();
        ScanSpec { plan, key_types, calls }
    }

    /// Cuts sorted rows into chunks whose results are not too large to hold.
    pub fn chunks(&self, rows: &Rows) -> Vec<Rows> {
        let has_large_results = self.calls.iter().any(CallSpec::repeats_frames);
        rows.chunks(if has_large_results { SHORT_CHUNK_ROWS } else { rows.len.max(1) }).collect()
    }
}

pub struct Scanner<'a> {
    spec: &'a ScanSpec<'a>,
    calls: Vec<RunningCall<'a>>,
    /// One for each positional function.
    carried: Vec<Carried>,
    /// How many rows have their results. Rows are numbered from 0, over all chunks.
    scanned: usize,
    /// The groups and keys of the last of those, and where its group and its frame start.
    last_keys: Vec<Value>,
    group_start: usize,
    frame_start: usize,
    /// From `frame_start` on, if the frame is a duration.
    times: Vec<i64>,
    waiting: Vec<Rows>,
    waiting_len: usize,
    results: VecDeque<Rows>,
    results_len: usize,
}

/// What a positional function needs of the rows before a chunk.
#[derive(Clone, Default)]
struct Carried {
    rank: i64,
    values: Option<ArrayRef>,
}

impl<'a> Scanner<'a> {
    pub fn new(spec: &'a ScanSpec<'a>, context: EvalContext) -> Scanner<'a> {
        Scanner {
            spec,
            calls: spec.calls.iter().map(|call| RunningCall::new(call, context)).collect(),
            carried: vec![Carried::default(); spec.plan.positional.len()],
            scanned: 0,
            last_keys: Vec::new(),
            group_start: 0,
            frame_start: 0,
            times: Vec::new(),
            waiting: Vec::new(),
            waiting_len: 0,
            results: VecDeque::new(),
            results_len: 0,
        }
    }

    /// The results of the next `len` rows. It takes as many of the chunks that are still to come as those need.
    pub fn next_results(
        &mut self,
        len: usize,
        unscanned: &mut impl ExactSizeIterator<Item = Result<Rows>>,
    ) -> Result<Rows> {
        while self.results_len < len {
            let chunk = unscanned.next().expect("the last chunk brings all results")?;
            self.push(chunk, unscanned.len() == 0)?;
        }
        Ok(self.take(len))
    }

    fn push(&mut self, rows: Rows, is_last: bool) -> Result {
        self.waiting_len += rows.len;
        self.waiting.push(rows);
        let ahead = if is_last { 0 } else { self.spec.plan.rows_ahead() as usize };
        let lagging = self.carried.iter().flat_map(|carried| &carried.values).map(|values| values.len());
        let kept = self.calls.iter().map(RunningCall::history_len).chain(lagging).max().unwrap_or(0);
        let len = self.waiting_len.saturating_sub(ahead);
        if len == 0 || (!is_last && len < kept.max(ahead)) {
            return Ok(());
        }
        let rows = select::concat_rows(&std::mem::take(&mut self.waiting));
        let results = self.scan(&rows, len)?;
        self.results.push_back(results);
        self.results_len += len;
        self.waiting_len -= len;
        if self.waiting_len > 0 {
            // A slice alone would pass the strings of all earlier chunks on to the next.
            self.waiting.push(footprint::compact_rows(&rows.slice(len, self.waiting_len)));
        }
        Ok(())
    }

    /// The results of the next rows, which must be there.
    fn take(&mut self, len: usize) -> Rows {
        self.results_len -= len;
        let (mut pieces, mut missing) = (Vec::new(), len);
        while missing > 0 {
            let piece = self.results.pop_front().expect("the results are there");
            let used = missing.min(piece.len);
            if used < piece.len {
                self.results.push_front(piece.slice(used, piece.len - used));
            }
            pieces.push(piece.slice(0, used));
            missing -= used;
        }
        select::concat_rows(&pieces)
    }

    /// The results for the first `len` rows. Those after them are there for `lead`.
    fn scan(&mut self, rows: &Rows, len: usize) -> Result<Rows> {
        let (plan, key_count) = (self.spec.plan, self.spec.key_types.len());
        let group_starts = self.group_starts(rows);
        let frame_starts = self.frame_starts(rows, &group_starts[..len]);
        let mut arguments = &rows.columns[key_count..];
        let mut results = Vec::new();
        for (call, spec) in self.calls.iter_mut().zip(&self.spec.calls) {
            let own;
            (own, arguments) = arguments.split_at(spec.argument_types.len());
            results.push(call.next(Rows::new(own.to_vec(), rows.len).slice(0, len), self.scanned, &frame_starts)?);
        }
        let mut arguments = arguments.iter();
        let mut argument = || arguments.next().expect("each call has its argument");
        for (position, &(_, function)) in plan.positional.iter().enumerate() {
            let starts = &group_starts[..len];
            results.push(match function {
                Positional::RowNumber => {
                    let numbers = (self.scanned..).zip(starts).map(|(row, start)| (row - start + 1) as i64);
                    Arc::new(Int64Array::from_iter_values(numbers))
                }
                Positional::Rank => self.ranks(position, rows, starts, false),
                Positional::DenseRank => self.ranks(position, rows, starts, true),
                Positional::Lag(_, offset) => self.lag(position, &argument().slice(0, len), starts, offset as usize),
                Positional::Lead(_, offset) => lead(argument(), &group_starts, len, offset as usize),
            });
        }
        self.last_keys = rows.columns[..key_count].iter().map(|column| Value::at(column, len - 1)).collect();
        (self.group_start, self.scanned) = (group_starts[len - 1], self.scanned + len);
        Ok(Rows::new(results, len))
    }

    /// For each row, whether one of its first `key_count` columns differs from the row before it.
    fn changes(&self, rows: &Rows, key_count: usize) -> Vec<bool> {
        let mut has_changed = vec![false; rows.len];
        has_changed[0] = self.scanned == 0;
        for (key, column) in rows.columns[..key_count].iter().enumerate() {
            has_changed[0] |=
                self.last_keys.get(key).is_none_or(|last| compare_values(last, &Value::at(column, 0)).is_ne());
            mark_changes(column, &self.spec.key_types[key], &mut has_changed);
        }
        has_changed
    }

    fn group_starts(&self, rows: &Rows) -> Vec<usize> {
        let mut start = self.group_start;
        let start_of = |(row, is_new): (usize, bool)| {
            start = if is_new { row } else { start };
            start
        };
        (self.scanned..self.scanned + rows.len)
            .zip(self.changes(rows, self.spec.plan.groups.len()))
            .map(start_of)
            .collect()
    }

    fn frame_starts(&mut self, rows: &Rows, group_starts: &[usize]) -> Vec<usize> {
        let numbered = (self.scanned..self.scanned + group_starts.len()).zip(group_starts);
        let duration = match self.spec.plan.frame {
            Frame::Unbounded => return group_starts.to_vec(),
            Frame::Rows(size) => {
                return numbered.map(|(row, &start)| start.max((row + 1).saturating_sub(size as usize))).collect();
            }
            Frame::Time(duration) => duration,
        };
        let column = &rows.columns[self.spec.plan.groups.len()];
        let first_kept = self.frame_start;
        self.times.extend_from_slice(&ordinals(column).expect("the key is a time")[..group_starts.len()]);
        if let Some(nulls) = column.nulls() {
            let null_rows = (0..group_starts.len()).filter(|&row| nulls.is_null(row));
            null_rows.for_each(|row| self.times[self.scanned - first_kept + row] = NO_TIME);
        }
        let (times, mut start) = (&self.times, self.frame_start);
        let start_of = |(row, &group_start): (usize, &usize)| {
            let time = times[row - first_kept];
            let earliest = if time == NO_TIME { time } else { time.saturating_sub(duration) };
            start = start.max(group_start);
            while times[start - first_kept] < earliest {
                start += 1;
            }
            start
        };
        let starts = numbered.map(start_of).collect();
        self.frame_start = start;
        self.times.drain(..start - first_kept);
        starts
    }

    fn ranks(&mut self, call: usize, rows: &Rows, group_starts: &[usize], is_dense: bool) -> ArrayRef {
        let has_changed = self.changes(rows, self.spec.key_types.len());
        let (mut rank, mut ranks) = (self.carried[call].rank, Vec::with_capacity(group_starts.len()));
        for ((row, &start), has_changed) in (self.scanned..).zip(group_starts).zip(has_changed) {
            let next = if is_dense && row != start { rank + 1 } else { (row - start + 1) as i64 };
            rank = if has_changed { next } else { rank };
            ranks.push(rank);
        }
        self.carried[call].rank = rank;
        Arc::new(Int64Array::from(ranks))
    }

    fn lag(&mut self, call: usize, new: &ArrayRef, group_starts: &[usize], offset: usize) -> ArrayRef {
        let values = select::concat_some(self.carried[call].values.iter().chain([new]));
        let (earlier, len) = (values.len() - new.len(), new.len());
        let is_in_group = BooleanBuffer::collect_bool(len, |row| self.scanned + row - group_starts[row] >= offset);
        let sources = (earlier..earlier + len).map(|at| at.saturating_sub(offset) as u32).collect();
        let kept = offset.min(self.scanned + len - group_starts[len - 1]);
        self.carried[call].values = Some(footprint::compact(&values.slice(values.len() - kept, kept)));
        select::take(&values, &UInt32Array::new(sources, Some(NullBuffer::new(is_in_group))))
    }
}

fn lead(values: &ArrayRef, group_starts: &[usize], len: usize, offset: usize) -> ArrayRef {
    let is_in_group =
        BooleanBuffer::collect_bool(len, |row| group_starts.get(row + offset) == Some(&group_starts[row]));
    let sources = (0..len).map(|row| (row + offset).min(values.len() - 1) as u32).collect();
    select::take(values, &UInt32Array::new(sources, Some(NullBuffer::new(is_in_group))))
}

#[cfg(test)]
mod tests;
