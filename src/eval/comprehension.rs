//! Computes a list comprehension on arrays, by treating the elements of all the lists as rows.
//!
//! For `[x * k for x in xs]` with `xs` = `[1, 2]`, `[3]` and `k` = 10, 20, the element `x * k` is computed once, over
//! `x` = 1, 2, 3 and `k` = 10, 10, 20. The results are then cut into lists again.
//!
//! Repeating a field for each element is costly if that field is itself a long list, as in `[xs[i] for i in …]`. Such a
//! row is computed by itself, with its fields as constants.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeListArray, NullArray, UInt32Array, UInt64Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;

use super::term::{ElementInputs, Term};
use super::vector::{RowFailure, VectorEval, truth};
use crate::compute::functions::{FailureReason, MAX_RESULT_BYTES};
use crate::compute::{footprint, select};
use crate::data::Column;

pub const TOO_LARGE: FailureReason = FailureReason::Builtin("these lists would be too large for memory");

/// The most elements that are computed at once.
const CHUNK_ELEMENTS: usize = 8192;

/// A row is computed by itself if repeating its fields would copy more list elements than this.
const MAX_COPIES: usize = 1024;

/// Some elements that are computed together.
#[derive(Default)]
struct Chunk {
    /// Where each is among the elements of all the lists.
    positions: Vec<u64>,
    /// The row that each belongs to, in ascending order.
    rows: Vec<u32>,
}

impl Chunk {
    fn elements(&self, all: &ArrayRef) -> ArrayRef {
        if self.positions.windows(2).all(|pair| pair[0] + 1 == pair[1]) {
            return all.slice(self.positions[0] as usize, self.positions.len());
        }
        let positions = UInt64Array::from(self.positions.clone());
        arrow::compute::take(all, &positions, None).expect("the positions are within the elements")
    }

    /// A field's value for each element.
    fn repeat(&self, field: &Column) -> Column {
        let (first, last) = (self.rows[0], self.rows[self.rows.len() - 1]);
        match field {
            Column::Constant(_) => field.clone(),
            Column::Array(array) if first == last => Column::Constant(array.slice(first as usize, 1)),
            Column::Array(array) => Column::Array(select::take(array, &UInt32Array::from(self.rows.clone()))),
        }
    }
}

/// Cuts the elements of some lists into chunks, in order.
struct Chunks<'a> {
    lists: &'a Column,
    /// The fields that would be copied for each element, if they hold lists.
    nested_fields: Vec<&'a ArrayRef>,
    /// The rows that are still to come, and how many elements of the first have been given.
    rows: Range<usize>,
    given: usize,
}

impl Iterator for Chunks<'_> {
    type Item = Chunk;

    fn next(&mut self) -> Option<Chunk> {
        let (lists, mut chunk) = (self.lists.stored().as_list::<i64>(), Chunk::default());
        while !self.rows.is_empty() && chunk.rows.len() < CHUNK_ELEMENTS {
            let (row, list) = (self.rows.start, self.lists.index(self.rows.start));
            let length = if lists.is_null(list) { 0 } else { lists.value_length(list) as usize };
            let copied: usize = self.nested_fields.iter().map(|field| elements_within(field, row..row + 1)).sum();
            let goes_alone = length.saturating_mul(copied) > MAX_COPIES;
            if goes_alone && !chunk.rows.is_empty() {
                break;
            }
            let count = (length - self.given).min(CHUNK_ELEMENTS - chunk.rows.len());
            let first = lists.offsets()[list] as u64 + self.given as u64;
            chunk.positions.extend(first..first + count as u64);
            chunk.rows.resize(chunk.positions.len(), row as u32);
            self.given += count;
            if self.given == length {
                (self.rows.start, self.given) = (row + 1, 0);
            }
            if goes_alone {
                break;
            }
        }
        if chunk.rows.is_empty() { None } else { Some(chunk) }
    }
}

/// How many list elements these rows hold, at any depth.
fn elements_within(array: &ArrayRef, rows: Range<usize>) -> usize {
    match array.data_type() {
        DataType::LargeList(_) => {
            let lists = array.as_list::<i64>();
            let elements = lists.offsets()[rows.start] as usize..lists.offsets()[rows.end] as usize;
            elements.len() + elements_within(lists.values(), elements)
        }
        DataType::Struct(_) => array.as_struct().columns().iter().map(|part| elements_within(part, rows.clone())).sum(),
        _ => 0,
    }
}

/// Drops the last `count` values of these consecutive arrays.
fn drop_last(parts: &mut Vec<ArrayRef>, mut count: usize) {
    while let Some(last) = parts.pop() {
        if count < last.len() {
            return parts.push(last.slice(0, last.len() - count));
        }
        count -= last.len();
    }
}

impl VectorEval<'_> {
    pub fn comprehension<'t>(
        &self,
        term: &'t Term,
        inputs: &ElementInputs,
        failures: &mut Vec<RowFailure<'t>>,
    ) -> Column {
        let lists = self.eval(&term.args[0], failures);
        let is_constant = lists.is_constant() && inputs.captured.iter().all(|&input| self.inputs[input].is_constant());
        if !is_constant || self.rows == 0 {
            return Column::Array(self.map_lists(term, inputs, &lists, failures));
        }
        let mut of_one_row = Vec::new();
        let list = VectorEval { rows: 1, ..*self }.map_lists(term, inputs, &lists, &mut of_one_row);
        for mut failure in of_one_row {
            for row in 0..self.rows {
                failure.row = row;
                failures.push(failure.clone());
            }
        }
        Column::Constant(list)
    }

    fn map_lists<'t>(
        &self,
        term: &'t Term,
        inputs: &ElementInputs,
        lists: &Column,
        failures: &mut Vec<RowFailure<'t>>,
    ) -> ArrayRef {
        let varying = inputs.captured.iter().map(|&input| &self.inputs[input]).filter(|field| !field.is_constant());
        let nested_fields = varying.map(Column::stored).filter(|field| field.data_type().is_nested()).collect();
        let (mut parts, mut lengths, mut bytes) = (Vec::new(), vec![0; self.rows], 0);
        for chunk in (Chunks { lists, nested_fields, rows: 0..self.rows, given: 0 }) {
            let elements = chunk.elements(lists.stored().as_list::<i64>().values());
            let (results, rows) = self.map_chunk(term, inputs, &chunk, elements, failures);
            bytes += footprint::used_bytes(&results);
            if bytes > MAX_RESULT_BYTES {
                let unfinished = chunk.rows[0] as usize..self.rows;
                let with_list = unfinished.filter(|&row| lists.stored().is_valid(lists.index(row)));
                failures.extend(with_list.map(|row| RowFailure::of_term(term, row, TOO_LARGE)));
                // Joining the parts would take as much memory again, so the failed row's own are dropped first.
                drop_last(&mut parts, std::mem::take(&mut lengths[chunk.rows[0] as usize]));
                break;
            }
            rows.iter().for_each(|&row| lengths[row as usize] += 1);
            parts.push(results);
        }
        let element_type = &term.args[1].ty;
        let nulls = match lists {
            Column::Array(lists) => lists.nulls().cloned(),
            Column::Constant(list) if list.is_null(0) => Some(NullBuffer::new_null(self.rows)),
            Column::Constant(_) => None,
        };
        let elements = select::concat(&parts, element_type);
        Arc::new(LargeListArray::new(element_type.arrow_item(), OffsetBuffer::from_lengths(lengths), elements, nulls))
    }

    /// The results for the elements that pass the condition, and the row that each belongs to.
    fn map_chunk<'t>(
        &self,
        term: &'t Term,
        inputs: &ElementInputs,
        chunk: &Chunk,
        elements: ArrayRef,
        failures: &mut Vec<RowFailure<'t>>,
    ) -> (ArrayRef, Vec<u32>) {
        let unread = Column::Constant(Arc::new(NullArray::new(1)));
        let mut columns = vec![unread; inputs.variable];
        for &input in &inputs.captured {
            columns[input] = chunk.repeat(&self.inputs[input]);
        }
        columns.push(Column::Array(elements));
        let inner = VectorEval { inputs: &columns, rows: chunk.rows.len(), context: self.context };

        let mut of_elements = Vec::new();
        let results_and_rows = match term.args.get(2) {
            None => (inner.eval(&term.args[1], &mut of_elements).to_array(inner.rows), chunk.rows.clone()),
            Some(condition) => {
                let (passes, _) = truth(&inner.eval(condition, &mut of_elements), inner.rows);
                let kept = select::indices_of(&passes);
                let results = match inner.eval_for(&passes, &term.args[1], &mut of_elements) {
                    Column::Array(results) => select::take(&results, &kept),
                    constant => constant.to_array(kept.len()),
                };
                (results, passes.set_indices().map(|element| chunk.rows[element]).collect())
            }
        };

        // A row fails as its first failed element does. A defect stays too, since no `try` forgives one.
        of_elements.sort_by_key(|failure| failure.row);
        for mut failure in of_elements {
            failure.row = chunk.rows[failure.row] as usize;
            if failure.reason.is_defect() || failures.last().is_none_or(|last| last.row != failure.row) {
                failures.push(failure);
            }
        }
        results_and_rows
    }
}
