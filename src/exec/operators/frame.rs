//! A morsel on its way through fused operators. Filtering or repeating its rows only makes a **selection**, which says
//! which rows those are. A column is copied when a step first reads it, so one that no step reads is never copied.

use std::rc::Rc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::buffer::BooleanBuffer;

use crate::compute::select;
use crate::data::Rows;

/// Columns that were set between the same two filters share one.
type Selection = Rc<UInt32Array>;

pub struct Frame {
    pub rows: usize,
    cells: Vec<Option<LazyColumn>>,
    /// Each selection since the input, in order.
    selections: Vec<Selection>,
}

#[derive(Clone)]
struct LazyColumn {
    array: ArrayRef,
    /// The rows of the array that the frame has, or `None` if it has them all.
    selection: Option<Selection>,
}

impl Frame {
    /// A frame whose first cells are the columns of these rows.
    pub fn of_input(input: Rows, cell_count: usize) -> Frame {
        let mut frame = Frame { rows: input.len, cells: vec![None; cell_count], selections: Vec::new() };
        for (cell, array) in input.columns.into_iter().enumerate() {
            frame.set(cell, array);
        }
        frame
    }

    pub fn set(&mut self, cell: usize, array: ArrayRef) {
        self.cells[cell] = Some(LazyColumn { array, selection: None });
    }

    pub fn set_all(&mut self, cells: &[usize], arrays: Vec<ArrayRef>) {
        for (&cell, array) in cells.iter().zip(arrays) {
            self.set(cell, array);
        }
    }

    pub fn clear(&mut self, cells: &[usize]) {
        for &cell in cells {
            self.cells[cell] = None;
        }
    }

    pub fn get(&mut self, cells: &[usize]) -> Vec<ArrayRef> {
        let materialize = |&cell: &usize| {
            let column = self.cells[cell].as_mut().expect("a field is set before it is read");
            if let Some(selection) = column.selection.take() {
                column.array = select::take(&column.array, &selection);
            }
            column.array.clone()
        };
        cells.iter().map(materialize).collect()
    }

    pub fn get_rows(&mut self, cells: &[usize]) -> Rows {
        Rows::new(self.get(cells), self.rows)
    }

    /// Frees the columns, and gives a function from each row to the row of the input that it came from.
    pub fn into_input_rows(self) -> impl Fn(usize) -> usize {
        let selections = self.selections;
        move |row| selections.iter().rev().fold(row, |row, selection| selection.value(row) as usize)
    }

    /// A frame of the rows whose bit is set.
    pub fn filter(&self, mask: &BooleanBuffer) -> Frame {
        self.select_rows(select::indices_of(mask), 0..self.cells.len())
    }

    /// A frame of these rows, with only these cells.
    pub fn select_rows(&self, rows: UInt32Array, cells: impl Iterator<Item = usize>) -> Frame {
        let rows = Rc::new(rows);
        let selections = self.selections.iter().chain([&rows]).cloned().collect();
        let mut selected = Frame { rows: rows.len(), cells: vec![None; self.cells.len()], selections };
        let mut composed = Vec::new();
        for cell in cells {
            let Some(column) = &self.cells[cell] else { continue };
            let selection = match &column.selection {
                Some(earlier) => compose(earlier, &rows, &mut composed),
                None => rows.clone(),
            };
            selected.cells[cell] = Some(LazyColumn { array: column.array.clone(), selection: Some(selection) });
        }
        selected
    }
}

/// The selection that applies `earlier` and then `rows`. `cache` has each earlier one so far, beside its result.
fn compose<'a>(earlier: &'a Selection, rows: &UInt32Array, cache: &mut Vec<(&'a Selection, Selection)>) -> Selection {
    if let Some((_, composed)) = cache.iter().find(|(known, _)| Rc::ptr_eq(known, earlier)) {
        return composed.clone();
    }
    let composed = Rc::new(UInt32Array::from_iter_values(rows.values().iter().map(|&row| earlier.value(row as usize))));
    cache.push((earlier, composed.clone()));
    composed
}
