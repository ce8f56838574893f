//! The aggregates that depend on how often each value is in a frame. Values are counted in as the frame reaches them,
//! and counted out as it leaves them.

use std::cmp::Reverse;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, UInt32Array};
use arrow::datatypes::Float64Type;

use crate::compute::aggregates::{interpolate, quantile_position};
use crate::compute::groups::GroupTable;
use crate::compute::order::canonical;
use crate::compute::ordinals::dense_ranks;
use crate::data::{Rows, Type};

/// How often each of some numbered values is in the frame.
trait Counts {
    /// `change` is 1 or -1.
    fn add(&mut self, number: usize, change: i32);
}

/// Reads the counts for each frame. `numbers` has the number of each value. Nulls are not counted.
fn slide<C: Counts, T>(
    values: &ArrayRef,
    numbers: &[u32],
    starts: &[u32],
    mut counts: C,
    read: impl Fn(&C) -> T,
) -> Vec<T> {
    let nulls = values.logical_nulls();
    let add = |counts: &mut C, at: usize, change: i32| {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at)) {
            counts.add(numbers[at] as usize, change);
        }
    };
    let (mut counted, mut results) = (0..0, Vec::with_capacity(starts.len()));
    for (position, &start) in (values.len() - starts.len()..).zip(starts) {
        (counted.end..=position).for_each(|at| add(&mut counts, at, 1));
        (counted.start..start as usize).for_each(|at| add(&mut counts, at, -1));
        counted = start as usize..position + 1;
        results.push(read(&counts));
    }
    results
}

struct DistinctCounts {
    counts: Vec<u32>,
    distinct: i64,
}

impl Counts for DistinctCounts {
    fn add(&mut self, number: usize, change: i32) {
        let count = &mut self.counts[number];
        self.distinct -= i64::from(*count > 0);
        *count = count.wrapping_add_signed(change);
        self.distinct += i64::from(*count > 0);
    }
}

pub fn distinct_counts(values: &ArrayRef, ty: &Type, starts: &[u32]) -> Int64Array {
    let (mut table, mut numbers) = (GroupTable::new(std::slice::from_ref(ty)), Vec::new());
    table.assign(std::slice::from_ref(values), values.len(), &mut numbers);
    let counts = DistinctCounts { counts: vec![0; table.len()], distinct: 0 };
    slide(values, &numbers, starts, counts, |counts| counts.distinct).into()
}

/// Each value once. These can stand for all the values in a count of distinct ones that none will leave.
pub fn distinct_values(values: &ArrayRef, ty: &Type) -> Rows {
    let mut table = GroupTable::new(std::slice::from_ref(ty));
    table.assign(std::slice::from_ref(values), values.len(), &mut Vec::new());
    let len = table.len();
    Rows::new(table.into_keys(), len)
}

/// A Fenwick tree: element `i` counts the ranks from `i & (i + 1)` to `i`.
struct RankCounts {
    tree: Vec<u32>,
    total: usize,
}

impl Counts for RankCounts {
    fn add(&mut self, mut rank: usize, change: i32) {
        self.total = self.total.wrapping_add_signed(change as isize);
        while let Some(count) = self.tree.get_mut(rank) {
            *count = count.wrapping_add_signed(change);
            rank |= rank + 1;
        }
    }
}

impl RankCounts {
    /// The rank of the value that has `below` others before it.
    fn nth(&self, mut below: usize) -> usize {
        let (mut rank, mut step) = (0, self.tree.len().next_power_of_two());
        while step > 0 {
            if let Some(&count) = self.tree.get(rank + step - 1)
                && count as usize <= below
            {
                below -= count as usize;
                rank += step;
            }
            step /= 2;
        }
        rank
    }
}

pub fn quantiles(values: &ArrayRef, share: f64, starts: &[u32]) -> Float64Array {
    let (ranks, rows) = dense_ranks(values, &Type::Float);
    let floats = values.as_primitive::<Float64Type>().values();
    let quantile = |counts: &RankCounts| {
        if counts.total == 0 {
            return None;
        }
        let nth = |below: usize| canonical(floats[rows[counts.nth(below)] as usize]);
        let (below, fraction) = quantile_position(share, counts.total);
        Some(if fraction == 0.0 { nth(below) } else { interpolate(nth(below), nth(below + 1), fraction) })
    };
    slide(values, &ranks, starts, RankCounts { tree: vec![0; rows.len()], total: 0 }, quantile).into()
}

/// A tournament. Its leaves, in the second half, have each rank's count, and any other node has the winner of its two.
struct Commonest(Vec<(u32, Reverse<u32>)>);

impl Counts for Commonest {
    fn add(&mut self, rank: usize, change: i32) {
        let mut node = self.0.len() / 2 + rank;
        self.0[node] = (self.0[node].0.wrapping_add_signed(change), Reverse(rank as u32));
        while node > 1 {
            node /= 2;
            self.0[node] = self.0[2 * node].max(self.0[2 * node + 1]);
        }
    }
}

/// A position that has each frame's commonest value, and of several the least.
pub fn modes(values: &ArrayRef, ty: &Type, starts: &[u32]) -> UInt32Array {
    let (ranks, rows) = dense_ranks(values, ty);
    let winner = |tournament: &Commonest| {
        let (count, Reverse(rank)) = tournament.0[1];
        if count > 0 { Some(rows[rank as usize]) } else { None }
    };
    slide(values, &ranks, starts, Commonest(vec![(0, Reverse(0)); 2 * rows.len()]), winner).into()
}
