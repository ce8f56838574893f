//! How much memory rows take, and copying their strings so that they take less.
//!
//! Strings are views into whole chunks of input, which the columns of a morsel often share. So rows **use** the bytes of
//! their own values, and **pin** every buffer that they point into.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeListArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;

use super::select::covered_elements;
use super::simd::with_simd;
use super::views::INLINE_BYTES;
use crate::data::Rows;

/// Much work on a string array goes through its list of buffers. So it is copied if that is longer than this, and
/// has a buffer for every few rows.
const MAX_BUFFERS: usize = 16;
const MIN_ROWS_PER_BUFFER: usize = 128;

/// The long strings of some arrays.
#[derive(Default)]
struct StringBytes {
    used: usize,
    /// The address and the size of each buffer.
    buffers: Vec<(usize, usize)>,
}

impl StringBytes {
    fn of(arrays: &[ArrayRef]) -> StringBytes {
        let mut bytes = StringBytes::default();
        arrays.iter().for_each(|array| bytes.add(array));
        bytes.buffers.sort_unstable();
        bytes.buffers.dedup();
        bytes
    }

    fn add(&mut self, array: &ArrayRef) {
        match array.data_type() {
            DataType::Utf8View => {
                let buffers = array.as_string_view().data_buffers().iter();
                self.buffers
                    .extend(buffers.map(|buffer| (buffer.as_ptr().addr(), buffer.capacity().max(buffer.len()))));
                self.used += long_string_bytes(array);
            }
            DataType::LargeList(_) => self.add(&covered_elements(array)),
            DataType::Struct(_) => array.as_struct().columns().iter().for_each(|part| self.add(part)),
            _ => {}
        }
    }

    fn pinned(&self) -> usize {
        self.buffers.iter().map(|(_, size)| size).sum()
    }
}

fn long_string_bytes(strings: &ArrayRef) -> usize {
    let strings = strings.as_string_view();
    if strings.data_buffers().is_empty() {
        return 0;
    }
    let long_len = |&view: &u128| if view as u32 > INLINE_BYTES as u32 { view as u32 } else { 0 };
    with_simd!(
        #[inline(always)]
        || strings.views().iter().map(|view| long_len(view) as usize).sum(),
    )
}

/// Before rows are kept, this copies their strings if those use little of what they pin.
pub fn compact_rows(rows: &Rows) -> Rows {
    let bytes = StringBytes::of(&rows.columns);
    let factor = if bytes.pinned() <= 2 * bytes.used { None } else { Some(2) };
    Rows::new(rows.columns.iter().map(|column| compact_beyond(column, factor)).collect(), rows.len)
}

pub fn compact(array: &ArrayRef) -> ArrayRef {
    compact_rows(&Rows::new(vec![array.clone()], array.len())).columns.remove(0)
}

/// A copy whose strings hold no bytes but their own, since Arrow IPC writes whole every buffer that they point into.
pub fn compact_fully(array: &ArrayRef) -> ArrayRef {
    compact_beyond(array, Some(1))
}

/// Copies the string arrays that pin more than this many times what they use.
fn compact_beyond(array: &ArrayRef, factor: Option<usize>) -> ArrayRef {
    match array.data_type() {
        DataType::Utf8View => {
            let strings = array.as_string_view();
            let pinned: usize = strings.data_buffers().iter().map(|buffer| buffer.capacity().max(buffer.len())).sum();
            let is_wasteful = factor.is_some_and(|factor| pinned > factor * long_string_bytes(array));
            let has_many_buffers = strings.data_buffers().len() > MAX_BUFFERS.max(array.len() / MIN_ROWS_PER_BUFFER);
            if is_wasteful || has_many_buffers { Arc::new(strings.gc()) } else { array.clone() }
        }
        DataType::LargeList(item) => {
            let offsets = OffsetBuffer::from_lengths(array.as_list::<i64>().offsets().lengths());
            let values = compact_beyond(&covered_elements(array), factor);
            Arc::new(LargeListArray::new(item.clone(), offsets, values, array.nulls().cloned()))
        }
        DataType::Struct(fields) if !fields.is_empty() => {
            let parts = array.as_struct().columns().iter().map(|part| compact_beyond(part, factor));
            Arc::new(StructArray::new(fields.clone(), parts.collect(), array.nulls().cloned()))
        }
        _ => array.clone(),
    }
}

/// The bytes that the strings of some rows pin and do not use.
pub fn unused_string_bytes(rows: &Rows) -> usize {
    let bytes = StringBytes::of(&rows.columns);
    bytes.pinned().saturating_sub(bytes.used)
}

/// The bytes of an array's own values, however large the buffers that it shares with others.
pub fn used_bytes(array: &ArrayRef) -> usize {
    match array.data_type() {
        DataType::Utf8View => size_of::<u128>() * array.len() + long_string_bytes(array),
        DataType::LargeList(_) => size_of::<i64>() * array.len() + used_bytes(&covered_elements(array)),
        DataType::Struct(_) => array.as_struct().columns().iter().map(used_bytes).sum(),
        DataType::Boolean => array.len().div_ceil(8),
        other => other.primitive_width().unwrap_or(0) * array.len(),
    }
}

pub fn used_bytes_of_rows(rows: &Rows) -> usize {
    rows.columns.iter().map(used_bytes).sum()
}

/// [`used_bytes`] of every column, and what an array takes however few its rows are.
pub fn bytes_of_rows(rows: &Rows) -> usize {
    const PER_ARRAY: usize = 192;
    rows.columns.iter().map(|column| PER_ARRAY + used_bytes(column)).sum()
}

/// Consecutive slices, each of which uses at most `max_bytes` or is a single row.
pub fn chunks_by_bytes(rows: Rows, max_bytes: usize) -> impl Iterator<Item = Rows> {
    let mut next = Some(rows);
    let mut later_halves = Vec::new();
    std::iter::from_fn(move || {
        let mut rows = next.take().or_else(|| later_halves.pop())?;
        while rows.len > 1 && used_bytes_of_rows(&rows) > max_bytes {
            let half = rows.len / 2;
            later_halves.push(rows.slice(half, rows.len - half));
            rows = rows.slice(0, half);
        }
        Some(rows)
    })
}
