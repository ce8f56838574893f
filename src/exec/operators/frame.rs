//! A morsel on its way through fused operators. Filtering or repeating its rows only notes which rows those are, and a
//! column is copied when a step first needs it.

use std::rc::Rc;

use arrow::array::{ArrayRef, UInt32Array};

use crate::compute::select;

pub struct Frame {
    pub rows: usize,
    cells: Vec<Option<Cell>>,
}

#[derive(Clone)]
struct Cell {
    array: ArrayRef,
    /// The rows of the array that the frame has. Columns of the same age share them.
    pending: Option<Rc<UInt32Array>>,
}

impl Frame {
    pub fn new(rows: usize, width: usize) -> Frame {
        Frame { rows, cells: vec![None; width] }
    }

    pub fn set(&mut self, cell: usize, array: ArrayRef) {
        self.cells[cell] = Some(Cell { array, pending: None });
    }

    pub fn clear(&mut self, cell: usize) {
        self.cells[cell] = None;
    }

    pub fn get(&mut self, cells: &[usize]) -> Vec<ArrayRef> {
        let get = |&cell: &usize| {
            let cell = self.cells[cell].as_mut().expect("a field is set before it is read");
            if let Some(indices) = cell.pending.take() {
                cell.array = select::take(&cell.array, &indices);
            }
            cell.array.clone()
        };
        cells.iter().map(get).collect()
    }

    /// A frame of these rows, with these cells.
    pub fn pick(&self, rows: UInt32Array, cells: &[usize]) -> Frame {
        let (mut picked, rows) = (Frame::new(rows.len(), self.cells.len()), Rc::new(rows));
        let mut composed: Vec<(&Rc<UInt32Array>, Rc<UInt32Array>)> = Vec::new();
        for (position, cell) in cells.iter().filter_map(|&position| Some((position, self.cells[position].as_ref()?))) {
            let pending = cell.pending.as_ref().map_or(rows.clone(), |earlier| {
                let known = composed.iter().position(|(known, _)| Rc::ptr_eq(known, earlier)).unwrap_or_else(|| {
                    let both =
                        UInt32Array::from_iter_values(rows.values().iter().map(|&row| earlier.value(row as usize)));
                    composed.push((earlier, Rc::new(both)));
                    composed.len() - 1
                });
                composed[known].1.clone()
            });
            picked.cells[position] = Some(Cell { array: cell.array.clone(), pending: Some(pending) });
        }
        picked
    }
}
