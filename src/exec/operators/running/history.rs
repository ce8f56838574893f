//! Gives rows the results that depend on earlier rows, and remembers as much of each group as later rows will need.
//!
//! That **history** is a group's last few rows: as many as the frame and `lag` reach back, and at least one. Each has an
//! **element** for every aggregate, which stands for all rows up to it where the aggregate has summaries. New rows are put
//! behind the history of their groups, and the kernels then run over all of them as they do within a batch.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};

use super::aggregate::{CallSpec, RunningCall};
use super::runs::Runs;
use crate::compute::select;
use crate::data::Rows;
use crate::eval::EvalContext;
use crate::exec::Result;
use crate::exec::operator_state::{Recalled, RowLog, int_array, ints, timestamp_array};
use crate::exec::watermark::Watermark;
use crate::plan::running::{Frame, Positional, Running, RunningTiming, element_types};
use crate::plan::{FieldId, Fields, positions};

pub struct History<'a> {
    plan: &'a Running,
    keep: Option<i64>,
    calls: Vec<HistoryCall>,
    /// For each `lag`, the column of its argument among the new rows', and how far it looks back.
    lags: Vec<(usize, usize)>,
    /// How many of a group's last rows are needed, whatever their times.
    needed_rows: usize,
    /// Its columns are as [`Running::held_types`] says.
    pub log: RowLog,
}

struct HistoryCall {
    spec: CallSpec,
    argument_columns: Vec<usize>,
    element_width: usize,
}

impl<'a> History<'a> {
    pub fn new(plan: &'a Running, timing: &RunningTiming, fields: &Fields, log: RowLog) -> History<'a> {
        let pending = plan.pending_fields(timing);
        let mut calls = Vec::new();
        for call in &plan.aggregates {
            calls.push(HistoryCall {
                spec: CallSpec::new(call, plan.frame, fields),
                argument_columns: positions(&pending, &call.arguments),
                element_width: element_types(call, plan.frame, fields).len(),
            });
        }
        let lag = |(_, function): &(FieldId, Positional)| match *function {
            Positional::Lag(field, rows) => Some((positions(&pending, &[field])[0], rows as usize)),
            _ => None,
        };
        let lags: Vec<(usize, usize)> = plan.positional.iter().filter_map(lag).collect();
        let frame_rows = match plan.frame {
            Frame::Rows(rows) => rows as usize - 1,
            Frame::Unbounded if !calls.iter().all(|call| call.spec.has_summary()) => usize::MAX,
            Frame::Unbounded | Frame::Time(_) => 0,
        };
        let needed_rows = lags.iter().map(|(_, rows)| *rows).fold(frame_rows.max(1), usize::max);
        History { plan, keep: timing.keep, calls, lags, needed_rows, log }
    }

    /// The results of [`Running::outputs_without_leads`] for rows that are in order of time, and after all earlier ones.
    pub fn add(&mut self, new: &Rows, context: EvalContext) -> Result<Vec<ArrayRef>> {
        let group_count = self.plan.groups.len();
        let Recalled { rows: held, positions } = self.log.recall(new)?;
        let group_types = &self.log.shape.types[..group_count];
        let runs = Runs::new(
            (&held, &held.columns[group_count + 1]),
            (new, &new.columns[group_count]),
            group_types,
            self.keep,
        );
        let mut held_columns = held.columns[group_count + 2..].iter();
        let mut next_held = |width: usize| Rows::new(held_columns.by_ref().take(width).cloned().collect(), held.len);

        // Until the end, both of these are by index.
        let (mut results, mut remembered) = (Vec::new(), Vec::new());
        if self.plan.counts_rows() {
            remembered.extend(counts(&runs, &next_held(3)));
        }
        let mut lagged = Vec::new();
        for &(column, offset) in &self.lags {
            let values = select::concat_some([&next_held(1).columns[0], &new.columns[column]].into_iter());
            let values = select::take(&values, &runs.order);
            lagged.push(lag(&values, &runs, offset));
            remembered.push(values);
        }
        let frame_starts = self.frame_starts(&runs);
        let summary_starts = summary_starts(&runs);
        for call in &self.calls {
            let starts = if call.spec.has_summary() { &summary_starts } else { &frame_starts };
            let (stored, arguments) = (next_held(call.element_width), new.select(&call.argument_columns));
            let (values, elements) =
                RunningCall::new(&call.spec, context).resume(stored, arguments, &runs.order, starts)?;
            results.push(values);
            remembered.extend(elements.columns);
        }
        let mut lagged = lagged.into_iter();
        for (_, function) in &self.plan.positional {
            match function {
                Positional::RowNumber => results.push(remembered[0].clone()),
                Positional::Rank => results.push(remembered[1].clone()),
                Positional::DenseRank => results.push(remembered[2].clone()),
                Positional::Lag(..) => results.extend(lagged.next()),
                Positional::Lead(..) => {}
            }
        }
        let group_columns: Vec<usize> = (0..group_count).collect();
        let groups = select::concat_rows(&[held.select(&group_columns), new.select(&group_columns)]);
        self.remember(&runs, &positions, &groups, &remembered)?;
        let indices = runs.indices_of_new();
        Ok(results.iter().map(|values| select::take(values, &indices)).collect())
    }

    fn frame_starts(&self, runs: &Runs) -> Vec<u32> {
        let mut start = 0;
        let start_of = |(index, &run_start): (usize, &u32)| {
            start = start.max(run_start as usize);
            match self.plan.frame {
                Frame::Unbounded => {}
                Frame::Rows(rows) => start = start.max((index + 1).saturating_sub(rows as usize)),
                Frame::Time(duration) => {
                    while runs.times[index] - runs.times[start] > duration {
                        start += 1;
                    }
                }
            }
            start as u32
        };
        runs.run_starts.iter().enumerate().map(start_of).collect()
    }

    /// Replaces the history of these groups. `groups` are by row, and `columns` by index.
    fn remember(&mut self, runs: &Runs, positions: &[u64], groups: &Rows, columns: &[ArrayRef]) -> Result {
        let mut is_removed = vec![true; runs.held_len];
        let (mut added, mut expiry_times) = (Vec::new(), Vec::new());
        for last in runs.last_of_each_group() {
            let (run_start, last_time) = (runs.run_starts[last] as usize, runs.times[last]);
            let mut first = run_start.max((last + 1).saturating_sub(self.needed_rows));
            if let Frame::Time(duration) = self.plan.frame {
                first = first
                    .min(run_start + runs.times[run_start..=last].partition_point(|time| last_time - time > duration));
            }
            for index in first..=last {
                // With `keep:`, all of a group's history expires together, so it takes the time of the last row.
                if runs.is_held(index) && self.keep.is_none() {
                    is_removed[runs.row(index)] = false;
                } else {
                    added.push(index as u32);
                    expiry_times.push(if self.keep.is_some() { last_time } else { runs.times[index] });
                }
            }
        }
        let removed = positions.iter().zip(is_removed).filter(|(_, is_removed)| *is_removed);
        self.log.remove(&removed.map(|(position, _)| *position).collect::<Vec<_>>());

        let own_times = added.iter().map(|&index| runs.times[index as usize]).collect();
        let mut rows = select::take_rows(
            groups,
            &added.iter().map(|&index| runs.row(index as usize) as u32).collect::<Vec<_>>().into(),
        );
        rows.columns.extend([timestamp_array(expiry_times), timestamp_array(own_times)]);
        let added = UInt32Array::from(added);
        rows.columns.extend(columns.iter().map(|values| select::take(values, &added)));
        self.log.append(&rows)
    }

    /// Forgets what no row from this time on can need.
    pub fn expire(&mut self, watermark: Watermark) -> Result {
        match (self.keep, self.plan.frame) {
            (Some(keep), _) => self.log.expire_before(watermark.saturating_sub(keep)),
            (None, Frame::Time(duration)) if self.plan.positional.is_empty() => {
                self.log.expire_before(watermark.saturating_sub(duration))
            }
            (None, _) => Ok(()),
        }
    }
}

/// Where frames start for a call with summaries: at the last held row of the run, which stands for all before it.
fn summary_starts(runs: &Runs) -> Vec<u32> {
    let mut start = 0;
    let start_of = |(index, &run_start): (usize, &u32)| {
        start = if runs.is_held(index) { index as u32 } else { start.max(run_start) };
        start
    };
    runs.run_starts.iter().enumerate().map(start_of).collect()
}

/// The number, the rank and the dense rank at each index, given those of the held rows.
fn counts(runs: &Runs, held: &Rows) -> [ArrayRef; 3] {
    let held = [0, 1, 2].map(|column| ints(&held.columns[column]));
    let (mut all, mut current) = ([Vec::new(), Vec::new(), Vec::new()], [0; 3]);
    for index in 0..runs.len() {
        let [number, rank, dense_rank] = current;
        current = if runs.is_held(index) {
            held.map(|values| values[runs.row(index)])
        } else if runs.run_starts[index] as usize == index {
            [1, 1, 1]
        } else if runs.times[index] == runs.times[index - 1] {
            [number + 1, rank, dense_rank]
        } else {
            [number + 1, number + 1, dense_rank + 1]
        };
        all.iter_mut().zip(current).for_each(|(values, value)| values.push(value));
    }
    all.map(int_array)
}

fn lag(values: &ArrayRef, runs: &Runs, offset: usize) -> ArrayRef {
    let is_in_run = BooleanBuffer::collect_bool(runs.len(), |index| index - runs.run_starts[index] as usize >= offset);
    let sources = (0..runs.len()).map(|index| index.saturating_sub(offset) as u32).collect();
    select::take(values, &UInt32Array::new(sources, Some(NullBuffer::new(is_in_run))))
}
