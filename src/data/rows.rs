//! Rows as columns of Arrow arrays.

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::datatypes::SchemaRef;

/// Some rows of a stream. The plan knows the names and types, so unlike a `RecordBatch` this has no schema to check.
#[derive(Clone, Debug, Default)]
pub struct Rows {
    pub columns: Vec<ArrayRef>,
    /// Kept apart from the columns, since `count()` needs rows and no column.
    pub len: usize,
}

impl Rows {
    pub fn new(columns: Vec<ArrayRef>, len: usize) -> Rows {
        debug_assert!(columns.iter().all(|column| column.len() == len));
        Rows { columns, len }
    }

    pub fn slice(&self, start: usize, len: usize) -> Rows {
        if len == self.len {
            return self.clone();
        }
        Rows { columns: self.columns.iter().map(|column| column.slice(start, len)).collect(), len }
    }

    /// Consecutive slices of at most `size` rows.
    pub fn chunks(&self, size: usize) -> impl Iterator<Item = Rows> + '_ {
        (0..self.len).step_by(size).map(move |start| self.slice(start, size.min(self.len - start)))
    }

    /// The columns at these positions.
    pub fn select(&self, positions: &[usize]) -> Rows {
        Rows { columns: positions.iter().map(|&position| self.columns[position].clone()).collect(), len: self.len }
    }

    pub fn to_record_batch(&self, schema: &SchemaRef) -> RecordBatch {
        let options = RecordBatchOptions::new().with_row_count(Some(self.len));
        RecordBatch::try_new_with_options(schema.clone(), self.columns.clone(), &options)
            .expect("the columns have the types that the plan gives them")
    }
}

/// An argument of a kernel: a value for each row, or one value for all rows.
#[derive(Clone, Debug)]
pub enum Column {
    Array(ArrayRef),
    /// An array of one row.
    Constant(ArrayRef),
}

impl Column {
    /// The array as it is stored. [`Column::index`] says where a row is in it.
    pub fn stored(&self) -> &ArrayRef {
        match self {
            Column::Array(array) | Column::Constant(array) => array,
        }
    }

    pub fn index(&self, row: usize) -> usize {
        if self.is_constant() { 0 } else { row }
    }

    pub fn is_constant(&self) -> bool {
        matches!(self, Column::Constant(_))
    }

    /// An array with a value for each of `rows` rows.
    pub fn to_array(&self, rows: usize) -> ArrayRef {
        match self {
            Column::Array(array) => array.clone(),
            Column::Constant(value) if rows == 1 => value.clone(),
            Column::Constant(value) if value.logical_null_count() == 1 => new_null_array(value.data_type(), rows),
            Column::Constant(value) => arrow::compute::take(value, &UInt32Array::from(vec![0; rows]), None)
                .expect("every type of the language can be taken from"),
        }
    }
}
