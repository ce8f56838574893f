//! The steps that make many rows of one: the elements of a list, and the words of a `split` that goes straight into a grouping.
//!
//! Each runs the later steps on its own rows, a morsel at a time, so that long lists take little memory.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, AsArray};

use super::{CellExpr, Local, Step};
use crate::compute::functions::Words;
use crate::compute::select;
use crate::data::Rows;
use crate::eval::EvalContext;
use crate::exec::Result;
use crate::exec::driver::Output;
use crate::exec::operators::frame::{Frame, ListElements};
use crate::exec::profile::{StepMeter, StepTimer};

/// About how many morsels' worth of list elements are made at once.
const MORSELS_PER_EXPANSION: usize = 4;
/// Short lists may be followed by long ones, so the number that are made at once is bounded, and so is its growth.
const MAX_LISTS_AT_ONCE: usize = 1024;
const MAX_LIST_COUNT_GROWTH: usize = 16;
const TEXT_BYTES_AT_ONCE: usize = 256 << 10;

pub(super) struct ExpandStep {
    pub list: CellExpr,
    pub into: Vec<usize>,
    pub unpacks_records: bool,
    /// The cells that later steps may read.
    pub live: Vec<usize>,
    /// How many rows' lists are computed at once. It follows their lengths, so that long lists take little memory.
    pub lists_at_once: AtomicUsize,
}

/// A `split` that goes straight into a grouping.
pub(super) struct WordsStep {
    pub text: CellExpr,
    pub into: usize,
    /// How many rows' strings are computed at once, so that long ones take little memory. `None` if they are a field's.
    pub rows_at_once: Option<AtomicUsize>,
}

impl Local<'_> {
    /// Makes a row for each element of each row's list, and runs the later steps on those, a morsel at a time.
    pub(super) fn expand(
        &self,
        expand: &ExpandStep,
        meter: Option<&StepMeter>,
        later_steps: &[(usize, Step)],
        mut frame: Frame,
        eval_context: EvalContext,
        out: &Output,
    ) -> Result {
        let inputs = frame.get_rows(&expand.list.input_cells);
        let mut start = 0;
        while start < inputs.len {
            let list_count = expand.lists_at_once.load(Relaxed).min(inputs.len - start);
            let mut timer = StepTimer::start(meter);
            let lists =
                expand.list.evaluator.array(&inputs.slice(start, list_count).columns, list_count, eval_context)?;
            let (elements, offsets) = select::elements_and_offsets(&lists);
            timer.rows = elements.len();
            drop(timer);

            let lists_that_fit = MORSELS_PER_EXPANSION * self.morsel_rows * list_count / elements.len().max(1);
            expand.lists_at_once.store(next_row_count(list_count, lists_that_fit), Relaxed);

            let elements = Rows::new(unpack(&elements, expand.unpacks_records, expand.into.len()), elements.len());
            for (number, elements) in elements.chunks(self.morsel_rows).enumerate() {
                out.check_cancelled()?;
                let first = number * self.morsel_rows;
                let elements_of =
                    ListElements { offsets: offsets.clone(), first_row: start, range: first..first + elements.len };
                let mut expanded = frame.repeat_rows(elements_of, &expand.live);
                expanded.set_all(&expand.into, elements.columns);
                self.run(later_steps, expanded, eval_context, out)?;
            }
            start += list_count;
        }
        Ok(())
    }

    /// Computes the strings of a `split` that goes straight into a grouping, and runs the later steps on their words.
    pub(super) fn split(
        &self,
        step: &WordsStep,
        meter: Option<&StepMeter>,
        later_steps: &[(usize, Step)],
        mut inputs: Rows,
        eval_context: EvalContext,
        out: &Output,
    ) -> Result {
        while inputs.len > 0 {
            let count = step.rows_at_once.as_ref().map_or(inputs.len, |count| count.load(Relaxed).min(inputs.len));
            let timer = StepTimer::start(meter);
            let strings = step.text.evaluator.array(&inputs.slice(0, count).columns, count, eval_context)?;
            drop(timer);
            if let Some(rows_at_once) = &step.rows_at_once {
                let rows_that_fit = TEXT_BYTES_AT_ONCE * count / strings.as_string_view().total_bytes_len().max(1);
                rows_at_once.store(next_row_count(count, rows_that_fit), Relaxed);
            }
            self.run_on_words(&strings, step.into, meter, later_steps, eval_context, out)?;
            inputs = inputs.slice(count, inputs.len - count);
        }
        Ok(())
    }

    /// Runs the later steps on frames that have only the words of these strings, in `cell`.
    fn run_on_words(
        &self,
        strings: &ArrayRef,
        cell: usize,
        meter: Option<&StepMeter>,
        later_steps: &[(usize, Step)],
        eval_context: EvalContext,
        out: &Output,
    ) -> Result {
        let (mut words, out) = (Words::of(strings.as_string_view()), out.without_locations());
        loop {
            let mut timer = StepTimer::start(meter);
            let Some(array) = words.next() else { return Ok(()) };
            timer.rows = array.len();
            drop(timer);
            for start in (0..array.len()).step_by(self.morsel_rows) {
                out.check_cancelled()?;
                let len = self.morsel_rows.min(array.len() - start);
                let mut frame = Frame::of_input(Rows::new(Vec::new(), len), self.cell_count);
                frame.set(cell, array.slice(start, len));
                self.run(later_steps, frame, eval_context, &out)?;
            }
        }
    }
}

/// How many rows to expand at once, after the `last` so many have shown how many would fit.
fn next_row_count(last: usize, fitting: usize) -> usize {
    fitting.clamp(1, MAX_LISTS_AT_ONCE.min(MAX_LIST_COUNT_GROWTH * last))
}

/// The `width` columns that a list's elements become: the elements themselves, or the fields of those records.
pub fn unpack(elements: &ArrayRef, unpacks_records: bool, width: usize) -> Vec<ArrayRef> {
    if !unpacks_records {
        vec![elements.clone()]
    } else if elements.data_type().is_null() {
        vec![elements.clone(); width]
    } else {
        select::record_parts(elements)
    }
}
