//! Sorts each partition, once it has all of it.
//!
//! A large one is first dealt into ranges of keys, chosen from a sample. Each range is then sorted by one thread, in
//! its cache, and is all that needs to be in memory. Rows whose key is a bound have a range of their own, which is in
//! order already, so a common key does not make a range that is too large.

use arrow::array::{ArrayRef, NullArray, UInt32Array};

use super::Site;
use crate::compute::order::{Bounds, KeyEncoder, sorted_indices};
use crate::compute::select;
use crate::data::{Rows, Type};
use crate::eval::{Evaluator, Place};
use crate::exec::buffer::Buffer;
use crate::exec::driver::{Driver, Output};
use crate::exec::{Morsel, Operator, Result};
use crate::plan::SortKey;
use crate::spill::{self, Memory, SpillBuffer};

/// How many keys are sampled for each range, and from at most how many pieces.
const SAMPLES_PER_RANGE: usize = 32;
const MOST_SAMPLED_PIECES: usize = 1024;

/// Computes sort keys. With none, all rows tie.
pub struct Keys {
    values: Vec<Evaluator>,
    pub encoder: KeyEncoder,
}

impl Keys {
    pub fn new(site: Site, order: &[SortKey]) -> Keys {
        let values = order.iter().map(|key| Evaluator::over(site.input.to_vec(), &key.value)).collect();
        let types = order.iter().map(|key| (&key.value.ty, key.descending));
        Keys { values, encoder: KeyEncoder::new(types.chain(order.is_empty().then_some((&Type::Null, false)))) }
    }

    pub fn compute(&self, rows: &Rows, place: Place) -> Result<Vec<ArrayRef>> {
        if self.values.is_empty() {
            return Ok(vec![std::sync::Arc::new(NullArray::new(rows.len))]);
        }
        self.values.iter().map(|key| Ok(key.array(&rows.columns, rows.len, place)?)).collect()
    }
}

pub struct Sort {
    keys: Keys,
    passed: Vec<usize>,
    /// Rows are held as the passed columns, and then the keys that are not among those. This says where each key is.
    key_columns: Vec<usize>,
    /// How many rows of each partition go out.
    limit: u64,
    buffer: Buffer,
    morsel_rows: usize,
}

/// Some rows, all of which come after those of the range before.
struct Range {
    pile: SpillBuffer,
    is_sorted: bool,
}

impl Sort {
    pub fn new(site: Site, order: &[SortKey], limit: u64) -> Sort {
        let mut appended = site.node.fields.len()..;
        let passed = |key: &SortKey| site.node.fields.iter().position(|&field| key.value.as_field() == Some(field));
        Sort {
            keys: Keys::new(site, order),
            passed: site.passed(),
            key_columns: order.iter().filter_map(|key| passed(key).or_else(|| appended.next())).collect(),
            limit,
            buffer: Buffer::default(),
            morsel_rows: site.settings.morsel_rows,
        }
    }

    fn encode(&self, rows: &Rows) -> arrow::row::Rows {
        self.keys.encoder.encode(&rows.select(&self.key_columns).columns)
    }

    /// Adds the pile's ranges, in order.
    fn cut(&self, pile: SpillBuffer, is_whole: bool, memory: &Memory, ranges: &mut Vec<Range>) -> Result {
        let count = spill::part_count(pile.bytes, memory).min(pile.len);
        if count <= 1 || (!is_whole && pile.bytes <= memory.part_bytes()) {
            ranges.extend((pile.len > 0).then_some(Range { pile, is_sorted: false }));
            return Ok(());
        }
        let bounds = Bounds::of_sample(&self.keys.encoder.encode(&self.sample(&pile, count)?.columns), count);
        let parts = spill::deal(pile, bounds.range_count(), memory, |rows| bounds.ranges_of(&self.encode(rows)))?;
        for (position, pile) in parts.into_iter().enumerate() {
            match Bounds::has_one_key(position) {
                true => ranges.extend(
                    pile.into_chunks(memory.part_bytes()).into_iter().map(|pile| Range { pile, is_sorted: true }),
                ),
                false => self.cut(pile, false, memory, ranges)?,
            }
        }
        Ok(())
    }

    /// Keys from all over the pile.
    fn sample(&self, pile: &SpillBuffer, ranges: usize) -> Result<Rows> {
        let step = pile.pieces().len().div_ceil(MOST_SAMPLED_PIECES.min(2 * ranges));
        let stride = (pile.len / step / (SAMPLES_PER_RANGE * ranges)).max(1);
        let sample = |piece: &spill::Kept| {
            let rows = UInt32Array::from_iter_values((0..piece.len as u32).step_by(stride));
            Ok(select::compact_rows(&select::take_rows(&piece.load()?.select(&self.key_columns), &rows)))
        };
        Ok(select::concat_rows(&pile.pieces().iter().step_by(step).map(sample).collect::<Result<Vec<_>>>()?))
    }

    fn send(&self, partition: u32, range: Range, wanted: usize, out: &Output) -> Result {
        let mut rows = range.pile.into_rows()?;
        let order = (!range.is_sorted).then(|| sorted_indices(&self.encode(&rows)));
        rows.columns.truncate(self.passed.len());
        let Some(order) = order else { return out.send(partition, rows.slice(0, wanted)) };
        (0..wanted).step_by(self.morsel_rows).try_for_each(|start| {
            out.send(partition, select::take_rows(&rows, &order.slice(start, self.morsel_rows.min(wanted - start))))
        })
    }
}

impl Operator for Sort {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        let mut rows = morsel.rows.select(&self.passed);
        let keys = self.keys.compute(&morsel.rows, out.place(morsel.partition))?.into_iter().zip(&self.key_columns);
        rows.columns.extend(keys.filter(|(_, column)| **column >= self.passed.len()).map(|(key, _)| key));
        self.buffer.add(Morsel { rows, ..morsel }, out)
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let mut tasks = Vec::new();
        for (partition, pile) in self.buffer.take_piles() {
            let (mut ranges, mut left) = (Vec::new(), self.limit);
            self.cut(pile, true, driver.memory(), &mut ranges)?;
            for range in ranges {
                let wanted = left.min(range.pile.len as u64);
                left -= wanted;
                tasks.extend((wanted > 0).then_some((partition, range, wanted as usize)));
            }
        }
        driver.run(tasks.into_iter(), |(partition, range, wanted), out| self.send(partition, range, wanted, out))
    }
}
