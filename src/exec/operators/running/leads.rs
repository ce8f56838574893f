//! Holds a timed `running`'s rows until `lead` has the rows after them, or until it is sure that their run has ended.

use arrow::array::UInt32Array;

use super::runs::Runs;
use crate::compute::select;
use crate::data::Rows;
use crate::exec::Result;
use crate::exec::operator_state::{Recalled, RowLog};
use crate::exec::watermark::Watermark;
use crate::plan::running::{Positional, Running, RunningTiming};
use crate::plan::{FieldId, positions};

pub struct Leads {
    /// For each `lead`, the column of its argument and how far it looks ahead.
    calls: Vec<(usize, usize)>,
    rows_ahead: usize,
    pub keep: i64,
    pub waiting: RowLog,
}

impl Leads {
    pub fn new(plan: &Running, timing: &RunningTiming, waiting: RowLog) -> Leads {
        let pending = plan.pending_fields(timing);
        let call = |(_, function): &(FieldId, Positional)| match *function {
            Positional::Lead(field, rows) => Some((positions(&pending, &[field])[0], rows as usize)),
            _ => None,
        };
        Leads {
            calls: plan.positional.iter().filter_map(call).collect(),
            rows_ahead: plan.rows_ahead() as usize,
            keep: timing.keep.expect("`lead` needs `keep:`"),
            waiting,
        }
    }

    /// Takes new rows, and gives all that are then complete, with the result of each `lead` as their last columns.
    pub fn add(&mut self, new: &Rows) -> Result<Rows> {
        self.complete(new, new, i64::MIN)
    }

    /// Gives the waiting rows of these groups that are complete once every row before the watermark has been added.
    pub fn end_quiet_runs(&mut self, of_groups: &Rows, watermark: Watermark) -> Result<Rows> {
        self.complete(of_groups, &self.waiting.shape.no_rows(), watermark.saturating_sub(self.keep))
    }

    /// A run has ended if its last row is before `quiet_before`.
    fn complete(&mut self, of_groups: &Rows, new: &Rows, quiet_before: i64) -> Result<Rows> {
        let time_column = self.waiting.shape.key_count;
        let Recalled { rows: held, positions } = self.waiting.recall(of_groups)?;
        let group_types = &self.waiting.shape.types[..time_column];
        let runs = Runs::new(
            (&held, &held.columns[time_column]),
            (new, &new.columns[time_column]),
            group_types,
            Some(self.keep),
        );

        let mut is_complete = vec![true; runs.len()];
        for last in runs.last_of_each_group().filter(|&last| runs.times[last] >= quiet_before) {
            let first = (last + 1).saturating_sub(self.rows_ahead).max(runs.run_starts[last] as usize);
            (first..=last).for_each(|index| is_complete[runs.row(index)] = false);
        }
        let given_positions = (0..held.len).filter(|&row| is_complete[row]).map(|row| positions[row]);
        self.waiting.remove(&given_positions.collect::<Vec<_>>());
        let still_waiting: Vec<u32> =
            (0..new.len as u32).filter(|&row| !is_complete[held.len + row as usize]).collect();
        self.waiting.append(&select::take_rows(new, &still_waiting.into()))?;

        let all = select::concat_rows(&[held, new.clone()]);
        let given: Vec<u32> = (0..all.len as u32).filter(|&row| is_complete[row as usize]).collect();
        let mut complete = select::take_rows(&all, &given.clone().into());
        for &(column, offset) in &self.calls {
            let mut ahead = vec![None; all.len];
            for index in 0..runs.len().saturating_sub(offset) {
                if runs.run_starts[index + offset] == runs.run_starts[index] {
                    ahead[runs.row(index)] = Some(runs.row(index + offset) as u32);
                }
            }
            let sources: UInt32Array = given.iter().map(|&row| ahead[row as usize]).collect();
            complete.columns.push(select::take(&all.columns[column], &sources));
        }
        Ok(complete)
    }
}
