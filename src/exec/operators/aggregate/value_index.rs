//! What is kept in memory for a group of a value log, so that a batch need not read the group's earlier values.
//!
//! An index is never stored. It is built from the log when a run first meets its group, and again if it was evicted.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, new_empty_array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::Float64Type;
use foldhash::HashMap;

use crate::compute::aggregates::{BuiltinAggregate, DistinctSet, Holistic, MIDDLE, OrdinalSet, RunningQuantile};
use crate::compute::order::canonical;
use crate::compute::ordinals::ordinals;
use crate::data::{Rows, Type};
use crate::state::packed::{PackedRows, RowCodec};

/// Values in the form that their indexes take, in which equal values are the same.
pub enum IndexKeys {
    Ordinals(ScalarBuffer<i64>),
    Packed(PackedRows),
    Floats(ScalarBuffer<f64>),
}

/// All the values of one group.
pub enum ValueIndex {
    DistinctOrdinals(OrdinalSet),
    DistinctPacked(DistinctSet),
    Quantile(RunningQuantile),
}

/// Makes the indexes of one call, and their keys.
pub struct Indexer {
    builtin: BuiltinAggregate,
    /// `None` if the values have ordinals.
    codec: Option<RowCodec>,
}

impl Indexer {
    pub fn new(builtin: BuiltinAggregate, ty: &Type) -> Indexer {
        let has_ordinals = ordinals(&new_empty_array(&ty.to_arrow())).is_some();
        Indexer { builtin, codec: if has_ordinals { None } else { Some(RowCodec::for_keys(vec![ty.clone()])) } }
    }

    fn kind(&self) -> Holistic {
        self.builtin.definition.properties.holistic.expect("only a holistic aggregate has a value log")
    }

    pub fn new_index(&self) -> ValueIndex {
        match (self.kind(), &self.codec) {
            (Holistic::CountDistinct, None) => ValueIndex::DistinctOrdinals(OrdinalSet::default()),
            (Holistic::CountDistinct, Some(_)) => ValueIndex::DistinctPacked(DistinctSet::default()),
            (Holistic::Quantile, _) => {
                ValueIndex::Quantile(RunningQuantile::new(self.builtin.parameter.unwrap_or(MIDDLE)))
            }
        }
    }

    pub fn keys(&self, values: &ArrayRef) -> IndexKeys {
        match (self.kind(), &self.codec) {
            (Holistic::CountDistinct, None) => IndexKeys::Ordinals(ordinals(values).expect("the type has ordinals")),
            (Holistic::CountDistinct, Some(codec)) => {
                IndexKeys::Packed(codec.pack_keys(&Rows::new(vec![values.clone()], values.len())))
            }
            (Holistic::Quantile, _) => IndexKeys::Floats(values.as_primitive::<Float64Type>().values().clone()),
        }
    }
}

impl ValueIndex {
    /// Takes the value at a position. Says whether it must be stored, which it need not be if it can change no result.
    #[inline]
    pub fn insert(&mut self, keys: &IndexKeys, position: usize) -> bool {
        match (self, keys) {
            (ValueIndex::DistinctOrdinals(set), IndexKeys::Ordinals(ordinals)) => set.insert(ordinals[position]),
            (ValueIndex::DistinctPacked(set), IndexKeys::Packed(packed)) => set.insert(packed.key(position)),
            (ValueIndex::Quantile(quantile), IndexKeys::Floats(floats)) => {
                quantile.insert(canonical(floats[position]));
                true
            }
            _ => unreachable!("one indexer makes an index and its keys"),
        }
    }

    /// Takes values that were stored, and so are known to be new.
    pub fn insert_stored(&mut self, keys: &IndexKeys, positions: Range<usize>) {
        if let (ValueIndex::DistinctOrdinals(set), IndexKeys::Ordinals(ordinals)) = (&mut *self, keys) {
            return set.add_new(&ordinals[positions]);
        }
        for position in positions {
            self.insert(keys, position);
        }
    }

    pub fn clear(&mut self) {
        match self {
            ValueIndex::DistinctOrdinals(set) => set.clear(),
            ValueIndex::DistinctPacked(set) => set.clear(),
            ValueIndex::Quantile(quantile) => quantile.clear(),
        }
    }

    /// Frees what it can, and gives the memory that it still takes.
    fn shrink(&mut self) -> usize {
        match self {
            ValueIndex::DistinctOrdinals(set) => set.bytes(),
            ValueIndex::DistinctPacked(set) => set.bytes(),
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
            ValueIndex::DistinctOrdinals(set) => self.counts.push(set.count() as i64),
            ValueIndex::DistinctPacked(set) => self.counts.push(set.count() as i64),
            ValueIndex::Quantile(quantile) => self.quantiles.push(quantile.quantile()),
        }
    }

    /// `kind` is any index of that kind.
    pub fn into_array(self, kind: &ValueIndex) -> ArrayRef {
        match kind {
            ValueIndex::DistinctOrdinals(_) | ValueIndex::DistinctPacked(_) => Arc::new(Int64Array::from(self.counts)),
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
