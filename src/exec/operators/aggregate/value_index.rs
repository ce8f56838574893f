//! What is kept in memory for a group of a value log, so that a batch need not read the group's earlier values.
//!
//! An index is never stored. It is built from the log when a run first meets its group, and again if it was evicted.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array};
use foldhash::HashMap;

use crate::compute::aggregates::{BuiltinAggregate, DistinctSet, Holistic, MIDDLE, RunningQuantile};
use crate::state::packed::Unpacker;

/// All the values of one group.
pub enum ValueIndex {
    Distinct(DistinctSet),
    Quantile(RunningQuantile),
}

impl ValueIndex {
    pub fn new(builtin: BuiltinAggregate) -> ValueIndex {
        match builtin.definition.properties.holistic.expect("only a holistic aggregate has a value log") {
            Holistic::CountDistinct => ValueIndex::Distinct(DistinctSet::default()),
            Holistic::Quantile => ValueIndex::Quantile(RunningQuantile::new(builtin.parameter.unwrap_or(MIDDLE))),
        }
    }

    /// Takes a value that is packed as a key, so that equal values have equal bytes. Says whether it must be stored,
    /// which it need not be if it can change no result.
    pub fn insert(&mut self, packed: &[u8]) -> bool {
        match self {
            ValueIndex::Distinct(set) => set.insert(packed),
            ValueIndex::Quantile(quantile) => {
                let Some(value) = Unpacker(&packed[1..]).float() else { return false };
                quantile.insert(value);
                true
            }
        }
    }

    pub fn clear(&mut self) {
        match self {
            ValueIndex::Distinct(set) => set.clear(),
            ValueIndex::Quantile(quantile) => quantile.clear(),
        }
    }

    /// Frees what it can, and gives the memory that it still takes.
    fn shrink(&mut self) -> usize {
        match self {
            ValueIndex::Distinct(set) => set.bytes(),
            ValueIndex::Quantile(quantile) => {
                quantile.shrink();
                quantile.bytes()
            }
        }
    }
}

/// Collects the results of indexes that are all of one kind.
#[derive(Default)]
pub struct IndexResults {
    counts: Vec<i64>,
    quantiles: Vec<Option<f64>>,
}

impl IndexResults {
    pub fn push(&mut self, index: &mut ValueIndex) {
        match index {
            ValueIndex::Distinct(set) => self.counts.push(set.count() as i64),
            ValueIndex::Quantile(quantile) => self.quantiles.push(quantile.quantile()),
        }
    }

    /// `kind` is any index of that kind.
    pub fn into_array(self, kind: &ValueIndex) -> ArrayRef {
        match kind {
            ValueIndex::Distinct(_) => Arc::new(Int64Array::from(self.counts)),
            ValueIndex::Quantile(_) => Arc::new(Float64Array::from(self.quantiles)),
        }
    }
}

/// A group that has chunks in the log.
pub struct LoggedGroup {
    pub index: ValueIndex,
    pub chunks: i64,
}

/// The groups that were used last, by their packed keys.
pub struct IndexCache {
    entries: HashMap<Box<[u8]>, CachedGroup>,
    bytes: usize,
    max_bytes: usize,
    /// Counts the calls of `put_back`.
    clock: u64,
}

struct CachedGroup {
    group: LoggedGroup,
    bytes: usize,
    last_used: u64,
}

impl IndexCache {
    pub fn new(max_bytes: usize) -> IndexCache {
        IndexCache { entries: HashMap::default(), bytes: 0, max_bytes, clock: 0 }
    }

    pub fn take(&mut self, key: &[u8]) -> Option<LoggedGroup> {
        let cached = self.entries.remove(key)?;
        self.bytes -= cached.bytes;
        Some(cached.group)
    }

    /// These groups have just been in memory together, so they stay even if they alone are over the limit.
    pub fn put_back<'a>(&mut self, groups: impl Iterator<Item = (&'a [u8], LoggedGroup)>) {
        self.clock += 1;
        let bytes_before = self.bytes;
        for (key, mut group) in groups {
            let bytes = group.index.shrink() + key.len() + 2 * size_of::<CachedGroup>();
            self.bytes += bytes;
            // A group that has expired and grown again replaces the index of its former values.
            if let Some(stale) = self.entries.insert(key.into(), CachedGroup { group, bytes, last_used: self.clock }) {
                self.bytes -= stale.bytes;
            }
        }
        if self.bytes > bytes_before && self.bytes > self.max_bytes {
            self.evict();
        }
    }

    /// Evicts the least recently used groups, down to well under the limit so that evictions are rare.
    fn evict(&mut self) {
        let mut uses: Vec<(u64, usize)> = self.entries.values().map(|entry| (entry.last_used, entry.bytes)).collect();
        uses.sort_unstable();
        let mut excess = self.bytes - self.max_bytes / 4 * 3;
        let mut last_evicted = 0;
        for (last_used, bytes) in uses {
            if excess == 0 || last_used == self.clock {
                break;
            }
            excess = excess.saturating_sub(bytes);
            last_evicted = last_used;
        }
        self.entries.retain(|_, entry| entry.last_used > last_evicted);
        self.bytes = self.entries.values().map(|entry| entry.bytes).sum();
    }
}
