//! Sorts each partition, once it has all of it.
//!
//! This is a sample sort. A large partition is first split into ranges of keys, at bounds that are chosen from a sample.
//! Each range is then sorted by one thread, in its cache, and is all that needs to be in memory. Rows whose key is a
//! bound have a range of their own, which is in order already, so a common key does not make a range that is too large.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, UInt32Array};

use super::BuildContext;
use crate::compute::order::{KeyEncoder, SplitPoints, sorted_indices};
use crate::compute::select;
use crate::data::{Rows, Type};
use crate::eval::{EvalContext, Evaluator};
use crate::exec::driver::{Driver, Output};
use crate::exec::morsel_buffer::MorselBuffer;
use crate::exec::{Morsel, Operator, Result};
use crate::plan::SortKey;
use crate::spill::{self, MemoryPool, SpillBuffer};

/// How many keys are sampled for each range, and from at most how many pieces.
const SAMPLES_PER_RANGE: usize = 32;
const MAX_SAMPLED_PIECES: usize = 1024;

/// Computes sort keys. If there are none it gives one key that is always null, so that all rows tie.
pub struct SortKeys {
    evaluators: Vec<Evaluator>,
    pub encoder: KeyEncoder,
}

impl SortKeys {
    pub fn new(context: BuildContext, order: &[SortKey]) -> SortKeys {
        let evaluators = order.iter().map(|key| Evaluator::over(context.input.to_vec(), &key.value)).collect();
        let mut types: Vec<(&Type, bool)> = order.iter().map(|key| (&key.value.ty, key.descending)).collect();
        if types.is_empty() {
            types.push((&Type::Null, false));
        }
        SortKeys { evaluators, encoder: KeyEncoder::new(types.iter().copied()) }
    }

    pub fn compute(&self, rows: &Rows, eval_context: EvalContext) -> Result<Vec<ArrayRef>> {
        if self.evaluators.is_empty() {
            return Ok(vec![Arc::new(NullArray::new(rows.len))]);
        }
        self.evaluators.iter().map(|key| Ok(key.array(&rows.columns, rows.len, eval_context)?)).collect()
    }
}

pub struct Sort {
    keys: SortKeys,
    passed: Vec<usize>,
    /// Rows are held as the passed columns, and then the keys that are not among those. This says where each key is.
    key_columns: Vec<usize>,
    /// How many rows of each partition are sent.
    limit: u64,
    buffer: MorselBuffer,
    morsel_rows: usize,
}

/// Some rows, all of which sort after those of the previous range.
struct KeyRange {
    rows: SpillBuffer,
    is_sorted: bool,
}

impl Sort {
    pub fn new(context: BuildContext, order: &[SortKey], limit: u64) -> Sort {
        let passed_fields = &context.node.fields;
        let mut key_columns = Vec::new();
        let mut width = passed_fields.len();
        for key in order {
            match passed_fields.iter().position(|&field| key.value.as_field() == Some(field)) {
                Some(column) => key_columns.push(column),
                None => {
                    key_columns.push(width);
                    width += 1;
                }
            }
        }
        Sort {
            keys: SortKeys::new(context, order),
            passed: context.passed_columns(),
            key_columns,
            limit,
            buffer: MorselBuffer::default(),
            morsel_rows: context.settings.morsel_rows,
        }
    }

    fn encode_keys(&self, rows: &Rows) -> arrow::row::Rows {
        self.keys.encoder.encode(&rows.select(&self.key_columns).columns)
    }

    /// Splits the rows into ranges, and appends those in order. A range is split again if it does not fit in memory.
    fn split_into_ranges(&self, rows: SpillBuffer, memory: &MemoryPool, ranges: &mut Vec<KeyRange>) -> Result {
        let count = spill::part_count(rows.bytes, memory).min(rows.len);
        if count <= 1 {
            ranges.push(KeyRange { rows, is_sorted: false });
            return Ok(());
        }
        let bounds = SplitPoints::of_sample(&self.keys.encoder.encode(&self.sample_keys(&rows, count)?.columns), count);
        let parts = spill::split(rows, bounds.range_count(), memory, |rows| bounds.ranges_of(&self.encode_keys(rows)))?;
        for (position, part) in parts.into_iter().enumerate() {
            if SplitPoints::has_one_key(position) {
                let chunks = part.into_chunks(memory.part_bytes());
                ranges.extend(chunks.into_iter().map(|rows| KeyRange { rows, is_sorted: true }));
            } else if part.bytes <= memory.part_bytes() {
                ranges.push(KeyRange { rows: part, is_sorted: false });
            } else {
                self.split_into_ranges(part, memory, ranges)?;
            }
        }
        Ok(())
    }

    /// Keys from all over the rows, enough to choose the bounds of this many ranges.
    fn sample_keys(&self, rows: &SpillBuffer, range_count: usize) -> Result<Rows> {
        let piece_step = rows.pieces().len().div_ceil(MAX_SAMPLED_PIECES.min(2 * range_count));
        let row_step = (rows.len / piece_step / (SAMPLES_PER_RANGE * range_count)).max(1);
        let mut samples = Vec::new();
        for piece in rows.pieces().iter().step_by(piece_step) {
            let keys = piece.load()?.select(&self.key_columns);
            let sampled = UInt32Array::from_iter_values((0..piece.len as u32).step_by(row_step));
            samples.push(select::compact_rows(&select::take_rows(&keys, &sampled)));
        }
        Ok(select::concat_rows(&samples))
    }

    /// Sorts a range, and sends its first `wanted` rows.
    fn send_range(&self, partition: u32, range: KeyRange, wanted: usize, out: &Output) -> Result {
        let mut rows = range.rows.into_rows()?;
        if range.is_sorted {
            rows.columns.truncate(self.passed.len());
            return out.send(partition, rows.slice(0, wanted));
        }
        let order = sorted_indices(&self.encode_keys(&rows));
        rows.columns.truncate(self.passed.len());
        for start in (0..wanted).step_by(self.morsel_rows) {
            let positions = order.slice(start, self.morsel_rows.min(wanted - start));
            out.send(partition, select::take_rows(&rows, &positions))?;
        }
        Ok(())
    }
}

impl Operator for Sort {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        let keys = self.keys.compute(&morsel.rows, out.eval_context(morsel.partition))?;
        let mut rows = morsel.rows.select(&self.passed);
        for (key, &column) in keys.into_iter().zip(&self.key_columns) {
            if column >= self.passed.len() {
                rows.columns.push(key);
            }
        }
        self.buffer.add(Morsel { rows, ..morsel }, out)
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let mut tasks = Vec::new();
        for (partition, rows) in self.buffer.take_by_partition() {
            let mut ranges = Vec::new();
            self.split_into_ranges(rows, driver.memory(), &mut ranges)?;
            let mut remaining = self.limit;
            for range in ranges {
                let wanted = remaining.min(range.rows.len as u64);
                if wanted > 0 {
                    remaining -= wanted;
                    tasks.push((partition, range, wanted as usize));
                }
            }
        }
        driver.run(tasks.into_iter(), |(partition, range, wanted), out| self.send_range(partition, range, wanted, out))
    }
}
