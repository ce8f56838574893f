//! Encodes packed rows as the parameters of statements: one array for each column.

use std::collections::BTreeMap;
use std::ops::Range;

use super::cells::{TableColumn, WireArray};
use crate::state::packed::{PackedRow, Unpacker};

/// A B-tree takes entries of up to 2,704 bytes.
const MAX_INDEXED_BYTES: usize = 2400;
/// An estimate of what a column adds to an index entry, besides its value.
const INDEX_BYTES_PER_COLUMN: usize = 8;
/// A message may have 1 GB, and the server keeps several copies of it.
const BYTES_PER_STATEMENT: usize = 16 << 20;

/// The rows of one statement. They have nulls in the same keys, since only `=` and `IS NULL` can use an index.
pub struct StatementRows {
    /// For each key column, whether it is null.
    pub null_keys: Vec<bool>,
    /// Each row's position among all the rows that were encoded.
    positions: Vec<usize>,
    pub arrays: Vec<WireArray>,
}

impl StatementRows {
    pub fn row_count(&self) -> usize {
        self.positions.len()
    }

    /// The position among all the encoded rows of the one that `WITH ORDINALITY` gave this number, which counts from 1.
    pub fn position_of(&self, ordinal: i64) -> usize {
        self.positions[ordinal as usize - 1]
    }
}

#[derive(Default)]
pub struct ColumnArrays<'a> {
    pub statements: Vec<StatementRows>,
    /// What is left of each row's value after the table's columns.
    pub remainders: Vec<&'a [u8]>,
    /// If some key is too long for a B-tree, the column that has most of it.
    pub long_key_column: Option<usize>,
}

/// One row's cells in their binary form.
#[derive(Default)]
struct RowBuffer {
    bytes: Vec<u8>,
    /// `None` is a null.
    cells: Vec<Option<Range<usize>>>,
}

impl RowBuffer {
    /// Replaces the cells with this row's, and gives what is left of its value. The error is the column that is damaged.
    fn encode<'a, 'c>(&mut self, columns: &'c [TableColumn], row: PackedRow<'a>) -> Result<&'a [u8], &'c TableColumn> {
        self.bytes.clear();
        self.cells.clear();
        let has_value = row.1.is_some();
        let (mut key, mut value) = (Unpacker(row.0), Unpacker(row.1.unwrap_or_default()));
        for column in columns.iter().take_while(|column| column.is_key || has_value) {
            let start = self.bytes.len();
            let packed = if column.is_key { &mut key } else { &mut value };
            let is_present = column.encode(packed, &mut self.bytes).ok_or(column)?;
            self.cells.push(if is_present { Some(start..self.bytes.len()) } else { None });
        }
        Ok(value.0)
    }

    fn cell(&self, column: usize) -> Option<&[u8]> {
        self.cells[column].clone().map(|range| &self.bytes[range])
    }

    fn cell_len(&self, column: usize) -> usize {
        self.cells[column].as_ref().map_or(0, Range::len)
    }
}

/// Either all of the rows have values, or none has and only the keys are encoded. The error is the column that is damaged.
pub fn encode<'a, 'c>(columns: &'c [TableColumn], rows: &[PackedRow<'a>]) -> Result<ColumnArrays<'a>, &'c TableColumn> {
    let key_columns = 0..columns.iter().filter(|column| column.is_key).count();
    let mut encoded = ColumnArrays::default();
    let mut unfinished = BTreeMap::<Vec<bool>, StatementRows>::new();
    let mut buffer = RowBuffer::default();
    let mut null_keys = Vec::new();
    for (position, &row) in rows.iter().enumerate() {
        encoded.remainders.push(buffer.encode(columns, row)?);
        let index_bytes: usize =
            key_columns.clone().map(|column| buffer.cell_len(column) + INDEX_BYTES_PER_COLUMN).sum();
        if index_bytes > MAX_INDEXED_BYTES {
            encoded.long_key_column = key_columns.clone().max_by_key(|&column| buffer.cell_len(column));
        }
        null_keys.clear();
        null_keys.extend(buffer.cells[key_columns.clone()].iter().map(Option::is_none));
        // `entry` would need a copy of `null_keys` for every row.
        if !unfinished.contains_key(&null_keys) {
            let arrays = buffer.cells.iter().map(|_| WireArray::default()).collect();
            let statement = StatementRows { null_keys: null_keys.clone(), positions: Vec::new(), arrays };
            unfinished.insert(null_keys.clone(), statement);
        }
        let statement = unfinished.get_mut(&null_keys).expect("it was just inserted");
        statement.positions.push(position);
        for (column, array) in statement.arrays.iter_mut().enumerate() {
            array.push(buffer.cell(column));
        }
        if statement.arrays.iter().map(WireArray::size_in_bytes).sum::<usize>() > BYTES_PER_STATEMENT {
            encoded.statements.extend(unfinished.remove(&null_keys));
        }
    }
    encoded.statements.extend(unfinished.into_values());
    Ok(encoded)
}
