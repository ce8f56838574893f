//! `count_distinct`, `median` and `quantile` for a few groups whose values do not fit in memory.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, UInt32Array};
use arrow::datatypes::{Float64Type, Int64Type, UInt32Type};

use crate::compute::aggregates::{Accumulator, Builtin, Groups, between, elements_by_group, quantile_position};
use crate::compute::hash;
use crate::compute::order::{canonical, float_rank};
use crate::data::{Rows, Type};
use crate::spill::{self, Memory, SpillBuffer};
use crate::support::diagnostic::Diagnostic;

type Result<T = ()> = std::result::Result<T, Diagnostic>;

const PIECE_ROWS: usize = 1 << 16;
/// A quantile is found this many bits at a time, with a pass over the values for each.
const DIGIT_BITS: u32 = 16;

pub struct LargeGroups {
    builtin: Builtin,
    ty: Type,
    /// Rows of a group's id and a value.
    values: SpillBuffer,
    memory: Memory,
}

impl LargeGroups {
    /// `None` for an aggregate that takes little memory, or whose result is as large as its values.
    pub fn new(builtin: Builtin, arguments: &[Type], memory: &Memory) -> Option<LargeGroups> {
        matches!(builtin, Builtin::CountDistinct | Builtin::Median | Builtin::Quantile(_)).then(|| LargeGroups {
            builtin,
            ty: arguments[0].clone(),
            values: SpillBuffer::default(),
            memory: memory.clone(),
        })
    }

    fn add(&mut self, ids: Vec<u32>, values: ArrayRef) -> Result {
        let rows = Rows::new(vec![Arc::new(UInt32Array::from(ids)), values.clone()], values.len());
        rows.chunks(PIECE_ROWS).try_for_each(|rows| self.memory.write(&rows).map(|piece| self.values.push(piece)))
    }

    fn in_memory(&self, values: SpillBuffer, count: usize) -> Result<Box<dyn Accumulator>> {
        let mut accumulator = self.builtin.accumulator(std::slice::from_ref(&self.ty));
        for rows in values.into_loaded() {
            let rows = rows?;
            accumulator.update(Groups { ids: ids(&rows), count }, &rows.columns[1..])?;
        }
        Ok(accumulator)
    }

    /// Equal values are dealt to one part, so the counts of the parts add up.
    fn add_distinct(&self, values: SpillBuffer, level: u64, counts: &mut [i64]) -> Result {
        let (whole, count) = (values.len, spill::part_count(values.bytes, &self.memory).min(values.len).max(1));
        let parts_of = |rows: &Rows| {
            let hashes = hash::hash_rows(&rows.columns[1..], rows.len).into_iter();
            hashes.map(|hash| hash::bucket(hash::mix(hash, level), count)).collect()
        };
        for part in spill::deal_alone(values, count, &self.memory, parts_of)? {
            if part.bytes > self.memory.part_bytes() && part.len < whole / 10 * 9 {
                self.add_distinct(part, level + 1, counts)?;
                continue;
            }
            let found = self.in_memory(part, counts.len())?.finish(counts.len())?;
            counts.iter_mut().zip(found.as_primitive::<Int64Type>().values()).for_each(|(count, more)| *count += more);
        }
        Ok(())
    }

    /// A quantile from disk takes several passes, which only a large group is worth. Says which are, and gives the
    /// values of the rest.
    fn take_small_groups(&mut self, group_count: usize) -> Result<(Vec<bool>, SpillBuffer)> {
        let mut sizes = vec![0; group_count];
        for piece in self.values.pieces() {
            ids(&piece.load()?).iter().for_each(|&group| sizes[group as usize] += size_of::<f64>());
        }
        let is_large: Vec<bool> = sizes.iter().map(|&bytes| bytes > self.memory.part_bytes() / 2).collect();
        if is_large.iter().all(|&is_large| is_large) {
            return Ok((is_large, SpillBuffer::default()));
        }
        let parts_of = |rows: &Rows| ids(rows).iter().map(|&group| is_large[group as usize].into()).collect();
        let mut parts = spill::deal_alone(std::mem::take(&mut self.values), 2, &self.memory, parts_of)?;
        self.values = parts.remove(1);
        Ok((is_large, parts.remove(0)))
    }

    /// Visits each of a group's values, with an int that orders as it does.
    fn visit(&self, group: u32, mut visit: impl FnMut(u64, f64)) -> Result {
        for piece in self.values.pieces() {
            let rows = piece.load()?;
            let own =
                ids(&rows).iter().zip(rows.columns[1].as_primitive::<Float64Type>()).filter(|(id, _)| **id == group);
            own.filter_map(|(_, value)| value)
                .for_each(|value| visit(float_rank(value) as u64 ^ 1 << 63, canonical(value)));
        }
        Ok(())
    }

    fn quantile(&self, group: u32, share: f64) -> Result<Option<f64>> {
        // `rank` is among the values that start with the digits found so far.
        let (mut found, mut position, mut equal) = (0u64, None, 0);
        for shift in (0..u64::BITS).step_by(DIGIT_BITS as usize).rev() {
            let mut counts = vec![0usize; 1 << DIGIT_BITS];
            self.visit(group, |key, _| {
                counts[(key >> shift) as u16 as usize] += usize::from((key ^ found) >> shift >> DIGIT_BITS == 0)
            })?;
            let total = counts.iter().sum();
            if total == 0 {
                return Ok(None);
            }
            let (rank, _) = position.get_or_insert_with(|| quantile_position(share, total));
            let mut digit = 0;
            while *rank >= counts[digit] {
                *rank -= counts[digit];
                digit += 1;
            }
            (found, equal) = (found | (digit as u64) << shift, counts[digit]);
        }
        let (mut low, mut next) = (f64::NAN, None::<(u64, f64)>);
        self.visit(group, |key, value| match key.cmp(&found) {
            std::cmp::Ordering::Equal => low = value,
            std::cmp::Ordering::Greater if next.is_none_or(|(least, _)| key < least) => next = Some((key, value)),
            _ => {}
        })?;
        let high = |rank: usize| next.filter(|_| rank + 1 == equal).map_or(low, |(_, value)| value);
        Ok(position.map(|(rank, fraction)| between(low, high(rank), fraction)))
    }
}

fn ids(rows: &Rows) -> &[u32] {
    rows.columns[0].as_primitive::<UInt32Type>().values()
}

impl Accumulator for LargeGroups {
    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result {
        self.add(groups.ids.to_vec(), arguments[0].clone())
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result {
        let (values, ids) = elements_by_group(groups, &partial[0]);
        self.add(ids, values)
    }

    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>> {
        let values = std::mem::take(&mut self.values);
        self.in_memory(values, group_count)?.partial(group_count)
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef> {
        let share = match self.builtin {
            Builtin::CountDistinct => {
                let (values, mut counts) = (std::mem::take(&mut self.values), vec![0; group_count]);
                self.add_distinct(values, 1, &mut counts)?;
                return Ok(Arc::new(Int64Array::from(counts)));
            }
            Builtin::Quantile(share) => share,
            _ => 0.5,
        };
        let (is_large, small) = self.take_small_groups(group_count)?;
        let small = self.in_memory(small, group_count)?.finish(group_count)?;
        let quantiles = (0u32..)
            .zip(small.as_primitive::<Float64Type>())
            .map(|(group, small)| if is_large[group as usize] { self.quantile(group, share) } else { Ok(small) });
        Ok(Arc::new(quantiles.collect::<Result<Float64Array>>()?))
    }
}
