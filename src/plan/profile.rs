//! What a run measured of each operator, for `explain --analyze`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::NodeId;
use crate::data::Value;

pub type Profile = BTreeMap<NodeId, Measured>;

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Measured {
    /// What it gave out, or what a sink was given.
    pub rows: u64,
    pub bytes: u64,
    /// Its own work, summed over threads.
    pub time: Duration,
    pub rows_by_partition: BTreeMap<u32, u64>,
    /// The rows and time of each step of a fused operator.
    pub steps: Vec<(u64, Duration)>,
    /// For `partition_by`, the commonest key in a sample, with its share of that.
    #[serde(skip)]
    pub commonest_key: Option<(Vec<Value>, f64)>,
    /// The rows that went to another process, and their bytes on the wire: after an exchange, or else before this.
    pub crossed: Option<(u64, u64)>,
}

impl Measured {
    /// Adds what another process has measured.
    pub fn add(&mut self, other: Measured) {
        (self.rows, self.bytes, self.time) = (self.rows + other.rows, self.bytes + other.bytes, self.time + other.time);
        other
            .rows_by_partition
            .into_iter()
            .for_each(|(at, rows)| *self.rows_by_partition.entry(at).or_default() += rows);
        self.steps.resize(self.steps.len().max(other.steps.len()), Default::default());
        self.steps.iter_mut().zip(other.steps).for_each(|(own, (rows, time))| *own = (own.0 + rows, own.1 + time));
        other.crossed.into_iter().for_each(|crossed| self.add_crossed(crossed));
    }

    pub fn add_crossed(&mut self, (rows, bytes): (u64, u64)) {
        let own = self.crossed.get_or_insert_default();
        *own = (own.0 + rows, own.1 + bytes);
    }
}
