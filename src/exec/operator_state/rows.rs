//! The rows of an operator's table. Each has a time, as an int in its first column, then its keys and then its values.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, TimestampMicrosecondArray, UInt32Array};
use arrow::datatypes::{DataType, Int64Type, TimestampMicrosecondType};

use super::layout::UNSAVED_ID;
use crate::compute::ordinals::ordinals;
use crate::compute::{footprint, hash, select};
use crate::data::{Rows, Type};
use crate::exec::Result;

pub fn ints(array: &ArrayRef) -> &[i64] {
    array.as_primitive::<Int64Type>().values()
}

pub fn int_array(values: Vec<i64>) -> ArrayRef {
    Arc::new(Int64Array::from(values))
}

pub fn timestamps(array: &ArrayRef) -> &[i64] {
    array.as_primitive::<TimestampMicrosecondType>().values()
}

pub fn timestamp_array(values: Vec<i64>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from(values).with_data_type(Type::Timestamp.to_arrow()))
}

pub fn times(rows: &Rows) -> &[i64] {
    ints(&rows.columns[0])
}

pub fn with_times(mut rows: Rows, times: Vec<i64>) -> Rows {
    rows.columns[0] = int_array(times);
    rows
}

/// Rows of one time keep their order.
pub fn sorted_by_time(rows: Rows) -> Rows {
    sorted_by_column(rows, 0)
}

/// A stable sort by a column of ints or timestamps. It only has to merge where the rows are sorted in stretches.
pub fn sorted_by_column(rows: Rows, column: usize) -> Rows {
    if rows.len == 0 {
        return rows;
    }
    let keys = ordinals(&rows.columns[column]).expect("the column has ints or timestamps");
    if keys.is_sorted() {
        return rows;
    }
    let mut order: Vec<(i64, u32)> = keys.iter().copied().zip(0..).collect();
    order.sort_by_key(|(key, _)| *key);
    select::take_rows(&rows, &UInt32Array::from_iter_values(order.into_iter().map(|(_, row)| row)))
}

/// Adds about the size of each of the column's values. The elements of lists are taken to be all of one size.
fn add_bytes_of_each(column: &ArrayRef, row_bytes: &mut [usize]) {
    match column.data_type() {
        DataType::LargeList(_) => {
            let lists = column.as_list::<i64>();
            let element_bytes = footprint::used_bytes(lists.values()).div_ceil(lists.values().len().max(1));
            for (bytes, length) in row_bytes.iter_mut().zip(lists.offsets().lengths()) {
                *bytes += size_of::<i64>() + length * element_bytes;
            }
        }
        DataType::Utf8View => {
            for (bytes, length) in row_bytes.iter_mut().zip(column.as_string_view().lengths()) {
                *bytes += size_of::<u128>() + length as usize;
            }
        }
        DataType::Struct(_) => {
            for field in column.as_struct().columns() {
                add_bytes_of_each(field, row_bytes);
            }
        }
        other => {
            let width = other.primitive_width().unwrap_or(1);
            row_bytes.iter_mut().for_each(|bytes| *bytes += width);
        }
    }
}

/// How an operator combines rows that have the same time and key, so that its table need hold only one of them.
pub trait RowMerger {
    /// `None` if no two of the rows have the same time and key.
    fn merge(&self, rows: &Rows) -> Result<Option<MergedRows>>;
}

pub struct MergedRows {
    /// One for each time and key, in the order in which those were first seen.
    pub rows: Rows,
    /// For each row that was given, the position of the one that it is merged into.
    pub groups: Vec<u32>,
}

/// Rows for a table, each of which knows whether it is saved, and under which id. The ids are one more column, at the
/// end, so that they follow their rows through every sort and copy.
#[derive(Clone)]
pub struct StateRows(pub(super) Rows);

impl StateRows {
    /// Rows that are not saved yet.
    pub fn new(rows: Rows) -> StateRows {
        let ids = vec![UNSAVED_ID; rows.len];
        StateRows::with_ids(rows, ids)
    }

    pub fn len(&self) -> usize {
        self.0.len
    }

    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// The rows as the operator gave them.
    pub fn rows(&self) -> Rows {
        let mut rows = self.0.clone();
        rows.columns.pop();
        rows
    }

    pub fn times(&self) -> &[i64] {
        times(&self.0)
    }

    pub fn sorted_by_time(self) -> StateRows {
        StateRows(sorted_by_time(self.0))
    }

    pub(super) fn with_ids(mut rows: Rows, ids: Vec<i64>) -> StateRows {
        rows.columns.push(int_array(ids));
        StateRows(rows)
    }

    pub(super) fn ids(&self) -> &[i64] {
        self.0.columns.last().map_or(&[], ints)
    }

    pub(super) fn with_times(self, times: Vec<i64>) -> StateRows {
        StateRows(with_times(self.0, times))
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.columns.iter().map(footprint::used_bytes).sum()
    }

    /// About the size of each row.
    pub(super) fn bytes_of_each(&self) -> Vec<usize> {
        let mut row_bytes = vec![0; self.len()];
        for column in &self.0.columns {
            add_bytes_of_each(column, &mut row_bytes);
        }
        row_bytes
    }

    /// Whether all the rows are saved.
    pub(super) fn is_saved(&self) -> bool {
        !self.ids().contains(&UNSAVED_ID)
    }

    /// The first `count` rows, and the rest.
    pub(super) fn split_at(&self, count: usize) -> (StateRows, StateRows) {
        (StateRows(self.0.slice(0, count)), StateRows(self.0.slice(count, self.0.len - count)))
    }

    pub(super) fn take(&self, positions: &UInt32Array) -> StateRows {
        StateRows(select::take_rows(&self.0, positions))
    }

    pub(super) fn concat(pieces: impl IntoIterator<Item = StateRows>) -> StateRows {
        let pieces: Vec<Rows> = pieces.into_iter().map(|piece| piece.0).collect();
        StateRows(select::concat_rows(&pieces))
    }

    /// The same rows, in arrays that keep no other row's strings alive.
    pub(super) fn compacted(&self) -> StateRows {
        StateRows(footprint::compact_rows(&self.0))
    }

    /// The rows of each partition that has any, as a repartition by the keys would send them.
    pub(super) fn partition_by_key(&self, key_count: usize, partitions: u32) -> Vec<(u32, StateRows)> {
        if self.is_empty() {
            return Vec::new();
        }
        let count = if key_count == 0 { 1 } else { partitions };
        let targets = hash::partitions_of(&self.0.columns[1..=key_count], self.len(), count);
        let parts = select::split_rows(&self.0, &targets, count as usize);
        parts.into_iter().map(|(partition, rows)| (partition, StateRows(rows))).collect()
    }
}
