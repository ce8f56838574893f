//! What a run measured of each operator, for `explain --analyze`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::NodeId;
use crate::data::Value;

#[derive(Debug, Default)]
pub struct Profile {
    pub operators: BTreeMap<NodeId, Measured>,
    pub run: RunTotals,
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct RunTotals {
    pub batches: u64,
    /// By the clock, since the executor was set up.
    pub elapsed: Duration,
    /// The most memory that the process has had, if the system says.
    pub peak_resident_bytes: Option<u64>,
    /// Of all operators together.
    pub memory: MemoryUse,
}

impl RunTotals {
    /// Adds the memory of another process, which has run the same batches in the same time.
    pub fn add(&mut self, other: &RunTotals) {
        self.peak_resident_bytes = self.peak_resident_bytes.zip(other.peak_resident_bytes).map(|(a, b)| a + b);
        self.memory.add(other.memory);
    }
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct MemoryUse {
    /// The most that was reserved at once, of what counts towards the memory limit.
    pub peak_bytes: u64,
    /// What was written to spill files, after any compression.
    pub spilled_bytes: u64,
}

impl MemoryUse {
    fn add(&mut self, other: MemoryUse) {
        self.peak_bytes += other.peak_bytes;
        self.spilled_bytes += other.spilled_bytes;
    }
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Measured {
    /// The operator's output, or a sink's input.
    pub rows: u64,
    pub bytes: u64,
    /// Its own work, summed over threads.
    pub time: Duration,
    pub memory: MemoryUse,
    /// For a join, how many rows of each side it has put in tables.
    pub built_rows: [u64; 2],
    pub rows_by_partition: BTreeMap<u32, u64>,
    /// The rows and time of each step of a fused operator.
    pub steps: Vec<(u64, Duration)>,
    /// For `partition_by`, the commonest key in a sample, with its share of the sample.
    #[serde(skip)]
    pub commonest_key: Option<(Vec<Value>, f64)>,
    /// The rows that went to another process, and their bytes on the wire. An exchange counts those of its output, and
    /// any other operator those of its input.
    pub crossed: Option<(u64, u64)>,
    /// For a scan of Parquet.
    pub scanned: Option<Scanned>,
}

/// How much of its files a scan has read, and how much their statistics let it skip.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Scanned {
    pub rows_read: u64,
    pub rows_skipped: u64,
    pub row_groups_read: u64,
    pub row_groups_skipped: u64,
}

impl Scanned {
    pub fn add(&mut self, other: Scanned) {
        self.rows_read += other.rows_read;
        self.rows_skipped += other.rows_skipped;
        self.row_groups_read += other.row_groups_read;
        self.row_groups_skipped += other.row_groups_skipped;
    }
}

impl Measured {
    /// Adds what another process has measured.
    pub fn add(&mut self, other: Measured) {
        self.rows += other.rows;
        self.bytes += other.bytes;
        self.time += other.time;
        self.memory.add(other.memory);
        for (rows, other_rows) in self.built_rows.iter_mut().zip(other.built_rows) {
            *rows += other_rows;
        }
        for (partition, rows) in other.rows_by_partition {
            *self.rows_by_partition.entry(partition).or_default() += rows;
        }
        self.steps.resize(self.steps.len().max(other.steps.len()), Default::default());
        for ((rows, time), (other_rows, other_time)) in self.steps.iter_mut().zip(other.steps) {
            *rows += other_rows;
            *time += other_time;
        }
        if let Some(scanned) = other.scanned {
            self.scanned.get_or_insert_default().add(scanned);
        }
        if let Some(crossed) = other.crossed {
            self.add_crossed(crossed);
        }
    }

    pub fn add_crossed(&mut self, (rows, bytes): (u64, u64)) {
        let (total_rows, total_bytes) = self.crossed.get_or_insert_default();
        *total_rows += rows;
        *total_bytes += bytes;
    }
}
