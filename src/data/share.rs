//! One process's part of the work.

use std::ops::Range;

/// Process `index` of `count`. Each process owns one consecutive range of whatever is divided among them: of 10 row
/// groups, three processes own `0..4`, `4..7` and `7..10`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub index: usize,
    pub count: usize,
}

impl Share {
    pub const ALL: Share = Share { index: 0, count: 1 };

    /// The process that owns this one of `total` things. If `total` is 0, that is process 0.
    pub fn owner(self, position: u64, total: u64) -> usize {
        let owner = (u128::from(position) * self.count as u128).checked_div(total.into()).unwrap_or(0);
        owner.min(self.count as u128 - 1) as usize
    }

    /// Ids after `greatest` that no other process takes.
    pub fn ids_after(self, greatest: i64) -> IdSequence {
        IdSequence { next: greatest + 1 + self.index as i64, step: self.count as i64 }
    }

    pub fn owns(self, position: u64, total: u64) -> bool {
        self.owner(position, total) == self.index
    }

    /// The positions that this process owns.
    pub fn owned(self, total: u64) -> Range<u64> {
        let start = |index: usize| (index as u128 * u128::from(total)).div_ceil(self.count as u128) as u64;
        start(self.index)..start(self.index + 1)
    }
}

/// Ascending ids for the rows that one process adds to a table that all of them write.
pub struct IdSequence {
    next: i64,
    step: i64,
}

impl IdSequence {
    pub fn next_id(&mut self) -> i64 {
        self.next += self.step;
        self.next - self.step
    }

    pub fn take(&mut self, count: usize) -> Vec<i64> {
        (0..count).map(|_| self.next_id()).collect()
    }
}
