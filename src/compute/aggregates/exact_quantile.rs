//! The accumulator of `median` and `quantile`. It keeps every value, in the pieces that they came in.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, LargeListArray};
use arrow::buffer::{OffsetBuffer, ScalarBuffer};
use arrow::datatypes::Float64Type;

use super::quantile::{interpolate, quantile_position};
use super::{Accumulator, Groups, float_array, floats};
use crate::compute::order::{canonical, float_rank};
use crate::data::Type;
use crate::support::diagnostic::Diagnostic;

/// With more values than this in its only group, a sample first shows about where the quantile is.
const SAMPLE_ABOVE: usize = if cfg!(test) { 40 } else { 1 << 17 };
const SAMPLE_VALUES: usize = if cfg!(test) { 16 } else { 1 << 14 };
/// The quantile of a sample is seldom off by more places than this.
const SAMPLE_MARGIN: usize = if cfg!(test) { 2 } else { 256 };

pub struct ExactQuantile {
    share: f64,
    pieces: Vec<Piece>,
    bytes: usize,
}

struct Piece {
    /// They are canonical.
    values: ScalarBuffer<f64>,
    groups: PieceGroups,
}

enum PieceGroups {
    /// A group for each value.
    Each(Vec<u32>),
    /// A group, and how many of the next values are its.
    Runs(Vec<(u32, usize)>),
}

impl ExactQuantile {
    pub fn new(share: f64) -> ExactQuantile {
        ExactQuantile { share, pieces: Vec::new(), bytes: 0 }
    }

    fn push(&mut self, values: ScalarBuffer<f64>, groups: PieceGroups) {
        let group_bytes = match &groups {
            PieceGroups::Each(groups) => size_of_val(&groups[..]),
            PieceGroups::Runs(runs) => size_of_val(&runs[..]),
        };
        self.bytes += size_of::<Piece>() + size_of_val(&values[..]) + group_bytes;
        self.pieces.push(Piece { values, groups });
    }

    /// The values of each group in turn, and where each group starts (with the end last).
    fn take_by_group(&mut self, group_count: usize) -> (Vec<f64>, Vec<usize>) {
        let mut starts = vec![0; group_count + 1];
        for piece in &self.pieces {
            match &piece.groups {
                PieceGroups::Each(groups) => groups.iter().for_each(|&group| starts[group as usize + 1] += 1),
                PieceGroups::Runs(runs) => runs.iter().for_each(|&(group, len)| starts[group as usize + 1] += len),
            }
        }
        for group in 0..group_count {
            starts[group + 1] += starts[group];
        }
        let (mut all, mut next) = (vec![0.0; starts[group_count]], starts.clone());
        for Piece { values, groups } in std::mem::take(&mut self.pieces) {
            match groups {
                PieceGroups::Each(groups) => {
                    for (&value, group) in values.iter().zip(groups) {
                        all[next[group as usize]] = value;
                        next[group as usize] += 1;
                    }
                }
                PieceGroups::Runs(runs) => {
                    let mut start = 0;
                    for (group, len) in runs {
                        all[next[group as usize]..][..len].copy_from_slice(&values[start..start + len]);
                        next[group as usize] += len;
                        start += len;
                    }
                }
            }
        }
        (all, starts)
    }

    /// The quantile of all the values, without copying most of them. `None` if they are few, or the sample misled.
    fn quantile_by_sample(&self) -> Option<f64> {
        let count: usize = self.pieces.iter().map(|piece| piece.values.len()).sum();
        if count <= SAMPLE_ABOVE {
            return None;
        }
        let sampled = self.pieces.iter().flat_map(|piece| piece.values.iter().step_by(count / SAMPLE_VALUES));
        let mut sample: Vec<i64> = sampled.map(|&value| float_rank(value)).collect();
        sample.sort_unstable();
        let middle = quantile_position(self.share, sample.len()).0;
        let least = middle.checked_sub(SAMPLE_MARGIN).map_or(i64::MIN, |position| sample[position]);
        let greatest = sample.get(middle + SAMPLE_MARGIN).copied().unwrap_or(i64::MAX);

        let (mut below, mut near) = (0, Vec::new());
        for piece in &self.pieces {
            for &value in &piece.values {
                let rank = float_rank(value);
                below += usize::from(rank < least);
                if rank.wrapping_sub(least) as u64 <= greatest.wrapping_sub(least) as u64 {
                    near.push(value);
                }
            }
        }
        let (rank, fraction) = quantile_position(self.share, count);
        let has_both_neighbours = rank >= below && (rank + 1).min(count - 1) < below + near.len();
        if has_both_neighbours { Some(select(&mut near, rank - below, fraction)) } else { None }
    }
}

/// The value that is `fraction` of the way from that of this rank to the next.
fn select(values: &mut [f64], rank: usize, fraction: f64) -> f64 {
    let (_, &mut low, above) = values.select_nth_unstable_by(rank, f64::total_cmp);
    if fraction == 0.0 {
        return low;
    }
    interpolate(low, above.iter().copied().min_by(f64::total_cmp).unwrap_or(low), fraction)
}

impl Accumulator for ExactQuantile {
    fn extra_bytes(&self) -> usize {
        self.bytes
    }

    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result<(), Diagnostic> {
        let values = floats(&arguments[0]);
        if let Some(nulls) = arguments[0].nulls().filter(|nulls| nulls.null_count() > 0) {
            let ids = nulls.valid_indices().map(|row| groups.ids[row]).collect();
            self.push(nulls.valid_indices().map(|row| canonical(values[row])).collect(), PieceGroups::Each(ids));
            return Ok(());
        }
        let ids = match groups.count {
            1 => PieceGroups::Runs(vec![(0, values.len())]),
            _ => PieceGroups::Each(groups.ids.to_vec()),
        };
        self.push(values.iter().map(|&value| canonical(value)).collect::<Vec<_>>().into(), ids);
        Ok(())
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result<(), Diagnostic> {
        let lists = partial[0].as_list::<i64>();
        let elements = crate::compute::select::covered_elements(&partial[0]);
        // Arrow lets a null list cover elements, and a slice would keep all the others alive.
        if lists.null_count() + elements.null_count() > 0 || elements.len() < lists.values().len() {
            let (values, ids) = super::elements_by_group(groups, &partial[0]);
            return self.update(Groups { ids: &ids, ..groups }, &[values]);
        }
        let runs = groups.ids.iter().copied().zip(lists.offsets().lengths()).collect();
        self.push(elements.as_primitive::<Float64Type>().values().clone(), PieceGroups::Runs(runs));
        Ok(())
    }

    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>, Diagnostic> {
        let (values, starts) = self.take_by_group(group_count);
        let offsets = OffsetBuffer::new(starts.into_iter().map(|start| start as i64).collect());
        Ok(vec![Arc::new(LargeListArray::new(Type::Float.arrow_item(), offsets, float_array(values), None))])
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        if group_count == 1
            && let Some(quantile) = self.quantile_by_sample()
        {
            return Ok(float_array(vec![quantile]));
        }
        let (mut values, starts) = self.take_by_group(group_count);
        let quantile = |bounds: &[usize]| {
            let own = &mut values[bounds[0]..bounds[1]];
            if own.is_empty() {
                return None;
            }
            let (rank, fraction) = quantile_position(self.share, own.len());
            Some(select(own, rank, fraction))
        };
        Ok(Arc::new(Float64Array::from_iter(starts.windows(2).map(quantile))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_gives_the_exact_quantile_or_none() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut found = 0;
        for _ in 0..500 {
            let spread = random.i32(1..200);
            let mut values: Vec<f64> = (0..random.usize(41..300)).map(|_| random.i32(-spread..spread).into()).collect();
            let mut quantile = ExactQuantile::new(random.choice([0.0, 0.1, 0.5, 0.99, 1.0]).unwrap());
            for piece in values.chunks(70) {
                let groups = Groups { ids: &vec![0; piece.len()], count: 1 };
                quantile.update(groups, &[float_array(piece.to_vec())]).unwrap();
            }
            values.sort_by(f64::total_cmp);
            let (rank, fraction) = quantile_position(quantile.share, values.len());
            let expected = interpolate(values[rank], values[(rank + 1).min(values.len() - 1)], fraction);
            found += usize::from(quantile.quantile_by_sample().is_some());
            assert_eq!(floats(&quantile.finish(1).unwrap()), [expected]);
        }
        assert!((100..500).contains(&found), "{found}");
    }
}
