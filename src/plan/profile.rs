//! What a run measured of each operator, for `explain --analyze`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::NodeId;
use crate::data::Value;

pub type Profile = BTreeMap<NodeId, Measured>;

#[derive(Clone, Debug, Default)]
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
    pub commonest_key: Option<(Vec<Value>, f64)>,
}
