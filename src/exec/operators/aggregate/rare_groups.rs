//! Drops the partial results of groups that are too rare for a top-N by count, before they reach a table.
//!
//! Each shard that is merged raises the **threshold**, which is the Nth highest count so far. A later shard first adds its
//! partial counts into an array of counters, by the hashes of their keys. A counter is at least the count of each group that
//! falls in it, so the rows of a counter below the threshold cannot win. No key is read for that.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::datatypes::{DataType, Int64Type, UInt32Type};
use parking_lot::Mutex;

use super::AggregateSpec;
use crate::compute::{narrow, select};
use crate::data::Rows;
use crate::plan::aggregate::Commonest;

pub struct RareGroups {
    commonest: Commonest,
    /// For each partition, the highest counts of this batch so far, in descending order.
    highest: Vec<Mutex<Vec<i64>>>,
}

/// The low half of each key's hash. Its top bits have chosen the shard, so only its low bits may choose a counter.
pub fn counter_hashes(hashes: &[u64]) -> ArrayRef {
    Arc::new(UInt32Array::from_iter_values(hashes.iter().map(|&hash| hash as u32)))
}

impl RareGroups {
    pub fn new(commonest: Commonest, partitions: usize) -> RareGroups {
        RareGroups { commonest, highest: (0..partitions).map(|_| Mutex::default()).collect() }
    }

    pub fn start_batch(&self) {
        self.highest.iter().for_each(|counts| counts.lock().clear());
    }

    fn threshold(&self, partition: u32) -> i64 {
        self.highest[partition as usize].lock().get(self.commonest.limit - 1).copied().unwrap_or(0)
    }

    /// Takes note of the results of a table.
    pub fn note(&self, spec: &AggregateSpec, partition: u32, results: &Rows) {
        let counts = results.columns[spec.aggregate.keys.len() + self.commonest.call].as_primitive::<Int64Type>();
        let threshold = self.threshold(partition);
        let mut higher: Vec<i64> = counts.values().iter().copied().filter(|&count| count > threshold).collect();
        let mut highest = self.highest[partition as usize].lock();
        highest.append(&mut higher);
        highest.sort_unstable_by(|a, b| b.cmp(a));
        highest.truncate(self.commonest.limit);
    }

    /// The pieces must be all the partial results of their groups. Each has its [`counter_hashes`] beside it.
    pub fn drop_from(&self, spec: &AggregateSpec, partition: u32, pieces: &mut [Rows], hashes: &[ArrayRef]) {
        let threshold = u32::try_from(self.threshold(partition)).unwrap_or(u32::MAX);
        if threshold < 2 {
            return;
        }
        let mut counters = vec![0u32; pieces.iter().map(|piece| piece.len).sum::<usize>().next_power_of_two()];
        let (mask, column) = (counters.len() - 1, spec.partial_column(self.commonest.call));
        let hashes = hashes.iter().map(|hashes| hashes.as_primitive::<UInt32Type>().values());
        for (piece, hashes) in pieces.iter().zip(hashes.clone()) {
            let counts = narrow::widen(&piece.columns[column], &DataType::Int64);
            for (&hash, &count) in hashes.iter().zip(counts.as_primitive::<Int64Type>().values()) {
                let counter = &mut counters[hash as usize & mask];
                *counter = counter.saturating_add(u32::try_from(count).unwrap_or(u32::MAX));
            }
        }
        for (piece, hashes) in pieces.iter_mut().zip(hashes) {
            let may_win: Vec<u8> =
                hashes.iter().map(|&hash| u8::from(counters[hash as usize & mask] >= threshold)).collect();
            *piece = select::take_rows(piece, &select::indices_of_bytes(&may_win));
        }
    }
}
