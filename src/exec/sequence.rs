//! Sequence numbers, by which rows that were held can be put back in order.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;

/// A row's position in its partition. How two of them compare does not depend on the number of threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SequenceNumber {
    pub task: u64,
    /// Counts up within a task, with gaps.
    pub row: u64,
}

impl SequenceNumber {
    /// The number of a later row of the same morsel.
    pub fn plus(self, rows: u32) -> SequenceNumber {
        SequenceNumber { row: self.row + u64::from(rows), ..self }
    }

    /// As two columns of ints, which sort as the numbers do, for rows that are spilled with their sequence numbers.
    pub fn to_columns(numbers: &[SequenceNumber]) -> [ArrayRef; 2] {
        let tasks = Int64Array::from_iter_values(numbers.iter().map(|number| number.task as i64));
        let rows = Int64Array::from_iter_values(numbers.iter().map(|number| number.row as i64));
        [Arc::new(tasks), Arc::new(rows)]
    }

    pub fn from_columns(columns: &[ArrayRef]) -> Vec<SequenceNumber> {
        let tasks = columns[0].as_primitive::<Int64Type>().values();
        let rows = columns[1].as_primitive::<Int64Type>().values();
        tasks.iter().zip(rows).map(|(&task, &row)| SequenceNumber { task: task as u64, row: row as u64 }).collect()
    }
}
