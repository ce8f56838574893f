//! Splits a buffer into ranges of keys, each of which one thread can sort in memory.
//!
//! The bounds of the ranges are chosen from a sample of the keys. Rows whose key is a bound have a range of their own,
//! which is in order already, so a common key does not make a range that is too large.

use arrow::array::{Array, UInt32Array};
use arrow::row::Rows as EncodedKeys;

use super::{MemoryPool, Result, SpillBuffer, part_count, split};
use crate::compute::order::{KeyEncoder, SplitPoints};
use crate::compute::ordinals::ordinals;
use crate::compute::{footprint, select};
use crate::data::Rows;

/// How many keys are sampled for each range, and from at most how many pieces.
const SAMPLES_PER_RANGE: usize = 32;
const MAX_SAMPLED_PIECES: usize = 1024;
/// A sample of this many keys is not thinned, however long they are.
const MIN_SAMPLES: usize = 4;

/// The order of some rows: which of their columns are the keys, and how those compare.
pub struct RowOrder {
    pub key_columns: Vec<usize>,
    pub encoder: KeyEncoder,
}

impl RowOrder {
    pub fn encode_keys(&self, rows: &Rows) -> EncodedKeys {
        self.encoder.encode(&rows.select(&self.key_columns).columns)
    }
}

/// Some rows, all of which sort after those of the previous range.
pub struct KeyRange {
    pub rows: SpillBuffer,
    pub is_sorted: bool,
}

/// Whether the rows need no sorting, as is common for events and their time. It stops at the first that is out of order.
pub fn is_in_order(rows: &SpillBuffer, order: &RowOrder) -> Result<bool> {
    let mut last_key = Vec::new();
    for piece in rows.pieces() {
        let keys = order.encode_keys(&without_rising_middle(piece.load()?, order));
        if !std::iter::once(&last_key[..]).chain(keys.iter().map(|key| key.data())).is_sorted() {
            return Ok(false);
        }
        if let Some(last) = keys.iter().next_back() {
            last_key = last.data().to_vec();
        }
    }
    Ok(true)
}

/// Just the first row and the last, if one key of ints rises from the one to the other. Those two then tell whether all
/// are in order, in either direction, and the rest need not be encoded.
fn without_rising_middle(rows: Rows, order: &RowOrder) -> Rows {
    let [column] = order.key_columns[..] else { return rows };
    let key = &rows.columns[column];
    if rows.len <= 2 || key.null_count() > 0 || !ordinals(key).is_some_and(|ints| ints.is_sorted()) {
        return rows;
    }
    select::take_rows(&rows, &UInt32Array::from(vec![0, rows.len as u32 - 1]))
}

/// Returns the ranges in order. Rows that tie keep their order. As with [`split`], a task may not call this.
pub fn split_by_range(rows: SpillBuffer, order: &RowOrder, memory: &MemoryPool) -> Result<Vec<KeyRange>> {
    let count = part_count(rows.bytes, memory).min(rows.len);
    if count <= 1 {
        return Ok(vec![KeyRange { rows, is_sorted: false }]);
    }
    let parts = {
        let sample = order.encoder.encode(&sample_keys(&rows, order, count, memory.sample_bytes())?.columns);
        let bounds = SplitPoints::of_sample(&sample, count);
        drop(sample);
        split(rows, bounds.range_count(), memory, |rows| bounds.ranges_of(&order.encode_keys(rows)))?
    };
    let mut ranges = Vec::new();
    for (position, part) in parts.into_iter().enumerate() {
        if SplitPoints::has_one_key(position) {
            let chunks = part.into_chunks(memory.part_bytes());
            ranges.extend(chunks.into_iter().map(|rows| KeyRange { rows, is_sorted: true }));
        } else if part.bytes > memory.part_bytes() {
            ranges.extend(split_by_range(part, order, memory)?);
        } else if part.len > 0 {
            ranges.push(KeyRange { rows: part, is_sorted: false });
        }
    }
    Ok(ranges)
}

/// Keys from all over the rows, enough to choose the bounds of this many ranges. Long keys could take more than
/// `max_bytes`. Whenever they do, every second one is dropped, and the remaining rows are sampled half as often.
fn sample_keys(rows: &SpillBuffer, order: &RowOrder, range_count: usize, max_bytes: usize) -> Result<Rows> {
    let piece_step = rows.pieces().len().div_ceil(MAX_SAMPLED_PIECES.min(2 * range_count));
    let mut row_step = (rows.len / piece_step / (SAMPLES_PER_RANGE * range_count)).max(1);
    let (mut samples, mut bytes) = (Vec::new(), 0);
    let mut rows_to_skip = 0;
    for piece in rows.pieces().iter().step_by(piece_step) {
        if rows_to_skip >= piece.len {
            rows_to_skip -= piece.len;
            continue;
        }
        let keys = every_nth(&piece.load()?.select(&order.key_columns), rows_to_skip, row_step);
        rows_to_skip = rows_to_skip + keys.len * row_step - piece.len;
        bytes += footprint::used_bytes_of_rows(&keys);
        samples.push(keys);
        while bytes > max_bytes && samples.iter().map(|keys| keys.len).sum::<usize>() > MIN_SAMPLES {
            let half = every_nth(&select::concat_rows(&samples), 0, 2);
            bytes = footprint::used_bytes_of_rows(&half);
            samples = vec![half];
            row_step *= 2;
        }
    }
    Ok(select::concat_rows(&samples))
}

/// A copy, which keeps none of the other rows' strings alive.
fn every_nth(rows: &Rows, first: usize, step: usize) -> Rows {
    let positions = UInt32Array::from_iter_values((first as u32..rows.len as u32).step_by(step));
    let copy = |column| footprint::compact_fully(&select::take(column, &positions));
    Rows::new(rows.columns.iter().map(copy).collect(), positions.len())
}
