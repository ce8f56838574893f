//! The exact count of distinct values, and the exact quantile, of one group that goes on growing.
//!
//! An accumulator gives its result once. These give theirs after every batch, for the cost of that batch's values.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::{HashSet, HashTable};

use super::quantile::{interpolate, quantile_position};

/// A set of ints. Most are small, and those are searched from end to end, which is quicker than hashing.
#[derive(Default)]
pub struct OrdinalSet {
    /// At least one of the two is empty.
    few: Vec<i64>,
    many: HashSet<i64>,
}

impl OrdinalSet {
    const MAX_FEW: usize = 64;

    /// Says whether the value is new.
    #[inline]
    pub fn insert(&mut self, value: i64) -> bool {
        if !self.many.is_empty() {
            return self.many.insert(value);
        }
        let is_new = !self.few.contains(&value);
        if is_new {
            self.add_new(&[value]);
        }
        is_new
    }

    #[inline]
    pub fn add_new(&mut self, values: &[i64]) {
        if self.many.is_empty() && self.few.len() + values.len() <= Self::MAX_FEW {
            self.few.extend_from_slice(values);
        } else {
            self.many.extend(std::mem::take(&mut self.few));
            self.many.extend(values);
        }
    }

    pub fn count(&self) -> usize {
        self.few.len() + self.many.len()
    }

    pub fn clear(&mut self) {
        self.few.clear();
        self.many.clear();
    }

    pub fn bytes(&self) -> usize {
        size_of::<i64>() * self.few.capacity() + self.many.allocation_size()
    }
}

/// A set of byte strings, all in one buffer.
#[derive(Default)]
pub struct DistinctSet {
    members: HashTable<SetMember>,
    bytes: Vec<u8>,
    hasher: RandomState,
}

struct SetMember {
    start: usize,
    len: u32,
    /// With this, the table grows without reading the buffer.
    hash: u32,
}

/// The table takes its tags from the high bits and its slots from the low ones.
fn table_hash(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl DistinctSet {
    /// Says whether the value is new.
    pub fn insert(&mut self, value: &[u8]) -> bool {
        let hash = self.hasher.hash_one(value) as u32;
        let is_same =
            |member: &SetMember| member.hash == hash && self.bytes[member.start..][..member.len as usize] == *value;
        if self.members.find(table_hash(hash), is_same).is_some() {
            return false;
        }
        let len = u32::try_from(value.len()).expect("a value is under 4 GiB");
        let member = SetMember { start: self.bytes.len(), len, hash };
        self.members.insert_unique(table_hash(hash), member, |member| table_hash(member.hash));
        self.bytes.extend_from_slice(value);
        true
    }

    pub fn count(&self) -> usize {
        self.members.len()
    }

    pub fn clear(&mut self) {
        self.members.clear();
        self.bytes.clear();
    }

    pub fn bytes(&self) -> usize {
        self.members.allocation_size() + self.bytes.capacity()
    }
}

#[derive(Clone, Copy)]
struct TotalFloat(f64);

impl Ord for TotalFloat {
    fn cmp(&self, other: &TotalFloat) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for TotalFloat {
    fn partial_cmp(&self, other: &TotalFloat) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for TotalFloat {
    fn eq(&self, other: &TotalFloat) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for TotalFloat {}

/// Two heaps that meet at the quantile. For the median of 1, 2, 5, 9 they are `1, 2` and `5, 9`, and the answer lies
/// between their tops.
pub struct RunningQuantile {
    share: f64,
    lower: BinaryHeap<TotalFloat>,
    upper: BinaryHeap<Reverse<TotalFloat>>,
    /// The values that have come since the last result.
    unplaced: Vec<TotalFloat>,
}

impl RunningQuantile {
    pub fn new(share: f64) -> RunningQuantile {
        RunningQuantile { share, lower: BinaryHeap::new(), upper: BinaryHeap::new(), unplaced: Vec::new() }
    }

    /// The value must be canonical.
    pub fn insert(&mut self, value: f64) {
        self.unplaced.push(TotalFloat(value));
    }

    /// `None` if there are no values.
    pub fn quantile(&mut self) -> Option<f64> {
        let count = self.lower.len() + self.upper.len() + self.unplaced.len();
        if count == 0 {
            return None;
        }
        let (rank, fraction) = quantile_position(self.share, count);
        if self.lower.is_empty() {
            self.build_heaps(rank);
        } else {
            self.place_in_heaps(rank);
        }
        let low = self.lower.peek()?.0;
        let high = self.upper.peek().map_or(low, |Reverse(value)| value.0);
        Some(interpolate(low, high, fraction))
    }

    /// Makes both heaps at once, in linear time, with the value of this rank on top of the lower.
    fn build_heaps(&mut self, rank: usize) {
        self.unplaced.select_nth_unstable(rank);
        let (lower, upper) = self.unplaced.split_at(rank + 1);
        // Extending an empty heap keeps its allocation, and builds it in one pass.
        self.lower.extend(lower);
        self.upper.extend(upper.iter().copied().map(Reverse));
        self.unplaced.clear();
    }

    /// Adds the unplaced values to the heaps, and brings the value of this rank to the top of the lower.
    fn place_in_heaps(&mut self, rank: usize) {
        let boundary = *self.lower.peek().expect("the heaps are built");
        for value in self.unplaced.drain(..) {
            if value < boundary { self.lower.push(value) } else { self.upper.push(Reverse(value)) }
        }
        while self.lower.len() > rank + 1 {
            self.upper.extend(self.lower.pop().map(Reverse));
        }
        while self.lower.len() <= rank {
            self.lower.extend(self.upper.pop().map(|Reverse(value)| value));
        }
    }

    pub fn clear(&mut self) {
        self.lower.clear();
        self.upper.clear();
        self.unplaced.clear();
    }

    /// Frees the memory that is needed only while values are being added.
    pub fn shrink(&mut self) {
        self.unplaced.shrink_to_fit();
    }

    pub fn bytes(&self) -> usize {
        size_of::<f64>() * (self.lower.capacity() + self.upper.capacity() + self.unplaced.capacity())
    }
}
