//! Counts rows, bytes and time while a plan runs. None of it exists unless the run is measured.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arrow::array::ArrayRef;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::compute::select::used_bytes;
use crate::data::{Rows, Value};
use crate::plan::profile::Measured;

#[derive(Default)]
pub struct Meter {
    nanos: AtomicI64,
    sent: Mutex<(BTreeMap<u32, u64>, u64)>,
    received: Mutex<(u64, u64)>,
}

fn bytes(rows: &Rows) -> u64 {
    rows.columns.iter().map(used_bytes).sum::<usize>() as u64
}

impl Meter {
    /// The time of what an operator calls is taken off again.
    pub fn add_time(&self, nanos: i64) {
        self.nanos.fetch_add(nanos, Relaxed);
    }

    pub fn add_sent(&self, partition: u32, rows: &Rows) {
        let (bytes, sent) = (bytes(rows), &mut *self.sent.lock());
        *sent.0.entry(partition).or_default() += rows.len as u64;
        sent.1 += bytes;
    }

    pub fn add_received(&self, rows: &Rows) {
        let (bytes, received) = (bytes(rows), &mut *self.received.lock());
        *received = (received.0 + rows.len as u64, received.1 + bytes);
    }

    pub fn report(&self, measured: &mut Measured, is_sink: bool) {
        let (by_partition, bytes) = self.sent.lock().clone();
        (measured.rows, measured.bytes) =
            if is_sink { *self.received.lock() } else { (by_partition.values().sum(), bytes) };
        measured.rows_by_partition = by_partition;
    }

    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Relaxed).max(0) as u64)
    }
}

/// For one step of a fused operator.
#[derive(Default)]
pub struct StepMeter {
    rows: AtomicU64,
    nanos: AtomicU64,
}

impl StepMeter {
    pub fn read(&self) -> (u64, Duration) {
        (self.rows.load(Relaxed), Duration::from_nanos(self.nanos.load(Relaxed)))
    }
}

/// Adds its time and rows to a step's meter when it is dropped.
pub struct Lap<'a> {
    started: Option<(&'a StepMeter, Instant)>,
    pub rows: usize,
}

impl<'a> Lap<'a> {
    pub fn start(meter: Option<&'a StepMeter>) -> Lap<'a> {
        Lap { started: meter.map(|meter| (meter, Instant::now())), rows: 0 }
    }
}

impl Drop for Lap<'_> {
    fn drop(&mut self) {
        if let Some((meter, start)) = self.started {
            meter.rows.fetch_add(self.rows as u64, Relaxed);
            meter.nanos.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        }
    }
}

/// Estimates the commonest key from a few rows of each morsel.
#[derive(Default)]
pub struct KeySample(Mutex<(HashMap<Vec<Value>, f64>, f64)>);

impl KeySample {
    pub fn add(&self, keys: &[ArrayRef], rows: usize) {
        const PER_MORSEL: usize = 64;
        const MOST_KEYS: usize = 10_000;
        // Multiples of the golden ratio spread over any number of rows, and fall in step with no pattern in them.
        const GOLDEN: f64 = 0.618_033_988_749_895;
        let (count, (weights, total)) = (rows.min(PER_MORSEL), &mut *self.0.lock());
        let spread = |nth: usize| ((nth as f64 * GOLDEN).fract() * rows as f64) as usize;
        for row in (0..count).map(|nth| if count == rows { nth } else { spread(nth) }) {
            let key = keys.iter().map(|key| Value::at(key, row)).collect();
            if weights.len() < MOST_KEYS || weights.contains_key(&key) {
                *weights.entry(key).or_default() += rows as f64 / count as f64;
            }
        }
        *total += rows as f64;
    }

    pub fn commonest(&self) -> Option<(Vec<Value>, f64)> {
        let (weights, total) = &*self.0.lock();
        weights.iter().max_by(|a, b| a.1.total_cmp(b.1)).map(|(key, weight)| (key.clone(), weight / total))
    }
}
