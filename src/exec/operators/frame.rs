//! A morsel on its way through fused operators. Filtering or repeating its rows only makes a **selection**, which says
//! which rows those are. A column is copied when a step first reads it, so one that no step reads is never copied.

use std::ops::Range;
use std::rc::Rc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};

use crate::compute::select;
use crate::data::Rows;

/// Columns that were set between the same two filters share one.
type Selection = Rc<UInt32Array>;

pub struct Frame {
    pub rows: usize,
    cells: Vec<Option<LazyColumn>>,
    /// How the rows have changed since the input, in order.
    changes: Vec<RowChange>,
}

#[derive(Clone)]
enum RowChange {
    Selected(Selection),
    Repeated(ListElements),
}

/// Some consecutive elements of the lists of consecutive rows.
#[derive(Clone)]
pub struct ListElements {
    /// Where each list starts among the elements, from 0.
    pub offsets: OffsetBuffer<i64>,
    /// The row of the first list.
    pub first_row: usize,
    pub range: Range<usize>,
}

impl ListElements {
    fn list_of(&self, element: usize) -> usize {
        self.offsets.partition_point(|&offset| offset as usize <= self.range.start + element) - 1
    }

    /// The row of each element.
    fn rows(&self) -> UInt32Array {
        let (mut rows, mut list) = (Vec::with_capacity(self.range.len()), self.list_of(0));
        while rows.len() < self.range.len() {
            let end = self.range.end.min(self.offsets[list + 1] as usize);
            rows.resize(end - self.range.start, (self.first_row + list) as u32);
            list += 1;
        }
        rows.into()
    }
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
        let mut frame = Frame { rows: input.len, cells: vec![None; cell_count], changes: Vec::new() };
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
        let changes = self.changes;
        let earlier_row = |row: usize, change: &RowChange| match change {
            RowChange::Selected(selection) => selection.value(row) as usize,
            RowChange::Repeated(elements) => elements.first_row + elements.list_of(row),
        };
        move |row| changes.iter().rev().fold(row, earlier_row)
    }

    /// A frame of the rows whose bit is set.
    pub fn filter(&self, mask: &BooleanBuffer) -> Frame {
        self.select_rows(select::indices_of(mask), 0..self.cells.len())
    }

    /// A frame with a row for each element, and with only these cells. Where only the elements are read afterwards, as
    /// when the words of a `split` are counted, it never works out which row each came from.
    pub fn repeat_rows(&self, elements: ListElements, cells: &[usize]) -> Frame {
        if cells.iter().any(|&cell| self.cells[cell].is_some()) {
            return self.select_rows(elements.rows(), cells.iter().copied());
        }
        self.without_cells(elements.range.len(), RowChange::Repeated(elements))
    }

    fn without_cells(&self, rows: usize, change: RowChange) -> Frame {
        let changes = self.changes.iter().cloned().chain([change]).collect();
        Frame { rows, cells: vec![None; self.cells.len()], changes }
    }

    /// A frame of these rows, with only these cells.
    fn select_rows(&self, rows: UInt32Array, cells: impl Iterator<Item = usize>) -> Frame {
        let rows = Rc::new(rows);
        let mut selected = self.without_cells(rows.len(), RowChange::Selected(rows.clone()));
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
