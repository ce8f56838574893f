//! `count_distinct`, `median` and `quantile` for a few groups whose values do not fit in memory.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, UInt32Array};
use arrow::datatypes::{Float64Type, Int64Type, UInt32Type};

use crate::compute::aggregates::{
    Accumulator, BuiltinAggregate, Groups, Holistic, MIDDLE, elements_by_group, interpolate, quantile_position,
};
use crate::compute::order::{canonical, float_rank};
use crate::data::{Rows, Type};
use crate::spill::{self, MemoryPool, SpillBuffer};
use crate::support::diagnostic::Diagnostic;

type Result<T = ()> = std::result::Result<T, Diagnostic>;

pub const PIECE_ROWS: usize = 1 << 16;
/// A quantile is found this many bits at a time, with a pass over the values for each.
const DIGIT_BITS: u32 = 16;

/// An accumulator that keeps its values on disk.
pub struct LargeGroups {
    builtin: BuiltinAggregate,
    holistic: Holistic,
    value_type: Type,
    /// Rows of a group's id and a value.
    values: SpillBuffer,
    memory: MemoryPool,
}

impl LargeGroups {
    /// `None` for an aggregate that takes little memory, or whose result is as large as its values.
    pub fn new(builtin: BuiltinAggregate, arguments: &[Type], memory: &MemoryPool) -> Option<LargeGroups> {
        let holistic = builtin.definition.properties.holistic?;
        let value_type = arguments[0].clone();
        Some(LargeGroups { builtin, holistic, value_type, values: SpillBuffer::default(), memory: memory.clone() })
    }

    fn add(&mut self, group_ids: Vec<u32>, values: ArrayRef) -> Result {
        let len = values.len();
        for piece in Rows::new(vec![Arc::new(UInt32Array::from(group_ids)), values], len).chunks(PIECE_ROWS) {
            self.values.push(self.memory.spill(&piece)?);
        }
        Ok(())
    }

    /// The usual accumulator, with these values in it.
    fn accumulate_in_memory(&self, values: SpillBuffer, group_count: usize) -> Result<Box<dyn Accumulator>> {
        let mut accumulator = self.builtin.accumulator(std::slice::from_ref(&self.value_type));
        for rows in values.into_loaded() {
            let rows = rows?;
            accumulator.update(Groups { ids: group_ids(&rows), count: group_count }, &rows.columns[1..])?;
        }
        Ok(accumulator)
    }

    /// Adds each group's number of distinct values to its count. Equal values go to one part, so the parts' counts add up.
    fn count_distinct(&self, values: SpillBuffer, depth: u64, counts: &mut [i64]) -> Result {
        let whole_rows = values.len;
        let part_count = spill::part_count(values.bytes, &self.memory).min(values.len).max(1);
        let parts_of = |rows: &Rows| spill::parts_by_hash(&rows.columns[1..], rows.len, depth, part_count);
        for part in spill::split_serially(values, part_count, &self.memory, parts_of)? {
            // A part that has hardly shrunk is mostly one value, and takes little memory to count.
            if part.bytes > self.memory.part_bytes() && part.len < whole_rows / 10 * 9 {
                self.count_distinct(part, depth + 1, counts)?;
                continue;
            }
            let in_part = self.accumulate_in_memory(part, counts.len())?.finish(counts.len())?;
            for (count, more) in counts.iter_mut().zip(in_part.as_primitive::<Int64Type>().values()) {
                *count += more;
            }
        }
        Ok(())
    }

    /// A quantile from disk takes several passes, which only a large group is worth. This returns which groups are
    /// large, and takes out the values of the others.
    fn take_small_groups(&mut self, group_count: usize) -> Result<(Vec<bool>, SpillBuffer)> {
        let mut group_bytes = vec![0; group_count];
        for piece in self.values.pieces() {
            for &group in group_ids(&piece.load()?) {
                group_bytes[group as usize] += size_of::<f64>();
            }
        }
        let is_large: Vec<bool> = group_bytes.iter().map(|&bytes| bytes > self.memory.part_bytes() / 2).collect();
        if !is_large.contains(&false) {
            return Ok((is_large, SpillBuffer::default()));
        }
        let parts_of = |rows: &Rows| group_ids(rows).iter().map(|&group| is_large[group as usize].into()).collect();
        let mut small_and_large = spill::split_serially(std::mem::take(&mut self.values), 2, &self.memory, parts_of)?;
        self.values = small_and_large.remove(1);
        Ok((is_large, small_and_large.remove(0)))
    }

    /// Calls `visit` with each of a group's values, and before it with a key whose bits sort as the values do.
    fn for_each_value(&self, group: u32, mut visit: impl FnMut(u64, f64)) -> Result {
        for piece in self.values.pieces() {
            let rows = piece.load()?;
            for (&id, value) in group_ids(&rows).iter().zip(rows.columns[1].as_primitive::<Float64Type>()) {
                if id == group
                    && let Some(value) = value
                {
                    visit(float_rank(value) as u64 ^ (1 << 63), canonical(value));
                }
            }
        }
        Ok(())
    }

    /// A radix select. Each pass counts the next digit of the keys that start with the digits found so far.
    fn quantile(&self, group: u32, share: f64) -> Result<Option<f64>> {
        let mut found_key = 0u64;
        // The wanted value's rank among the keys that start as `found_key` does, and how far the quantile is from that
        // value to the next.
        let mut position = None;
        let mut matching_keys = 0;
        for shift in (0..u64::BITS).step_by(DIGIT_BITS as usize).rev() {
            let mut digit_counts = vec![0usize; 1 << DIGIT_BITS];
            self.for_each_value(group, |key, _| {
                let has_same_prefix = (key ^ found_key) >> shift >> DIGIT_BITS == 0;
                digit_counts[(key >> shift) as u16 as usize] += usize::from(has_same_prefix);
            })?;
            let total = digit_counts.iter().sum();
            if total == 0 {
                return Ok(None);
            }
            let (rank, _) = position.get_or_insert_with(|| quantile_position(share, total));
            let mut digit = 0;
            while *rank >= digit_counts[digit] {
                *rank -= digit_counts[digit];
                digit += 1;
            }
            found_key |= (digit as u64) << shift;
            matching_keys = digit_counts[digit];
        }
        let (rank, fraction) = position.expect("the first pass has set it");

        let mut low = f64::NAN;
        let mut next_greater: Option<(u64, f64)> = None;
        self.for_each_value(group, |key, value| match key.cmp(&found_key) {
            Ordering::Equal => low = value,
            Ordering::Greater if next_greater.is_none_or(|(least, _)| key < least) => next_greater = Some((key, value)),
            _ => {}
        })?;
        // The value after the wanted one is equal to it, unless the wanted one is the last with its key.
        let high = match next_greater {
            Some((_, value)) if rank + 1 == matching_keys => value,
            _ => low,
        };
        Ok(Some(interpolate(low, high, fraction)))
    }

    fn quantiles(&mut self, share: f64, group_count: usize) -> Result<ArrayRef> {
        let (is_large, small_values) = self.take_small_groups(group_count)?;
        let of_small_groups = self.accumulate_in_memory(small_values, group_count)?.finish(group_count)?;
        let mut quantiles = Vec::with_capacity(group_count);
        for (group, if_small) in of_small_groups.as_primitive::<Float64Type>().iter().enumerate() {
            quantiles.push(if is_large[group] { self.quantile(group as u32, share)? } else { if_small });
        }
        Ok(Arc::new(Float64Array::from(quantiles)))
    }
}

pub fn group_ids(rows: &Rows) -> &[u32] {
    rows.columns[0].as_primitive::<UInt32Type>().values()
}

impl Accumulator for LargeGroups {
    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result {
        self.add(groups.ids.to_vec(), arguments[0].clone())
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result {
        let (values, group_ids) = elements_by_group(groups, &partial[0]);
        self.add(group_ids, values)
    }

    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>> {
        let values = std::mem::take(&mut self.values);
        self.accumulate_in_memory(values, group_count)?.partial(group_count)
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef> {
        match self.holistic {
            Holistic::CountDistinct => {
                let values = std::mem::take(&mut self.values);
                let mut counts = vec![0; group_count];
                self.count_distinct(values, 1, &mut counts)?;
                Ok(Arc::new(Int64Array::from(counts)))
            }
            Holistic::Quantile => self.quantiles(self.builtin.parameter.unwrap_or(MIDDLE), group_count),
        }
    }
}
