//! Counts rows, bytes and time while a plan runs, for `explain --analyze`. None of it exists in any other run.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arrow::array::ArrayRef;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::compute::footprint::used_bytes;
use crate::data::{Rows, Value};
use crate::plan::profile::{Measured, MemoryUse};
use crate::spill::MemoryPool;

#[derive(Default)]
pub struct OperatorMeter {
    nanos: AtomicI64,
    sent_rows_by_partition: Mutex<BTreeMap<u32, u64>>,
    sent_bytes: AtomicU64,
    received_rows: AtomicU64,
    received_bytes: AtomicU64,
}

fn bytes_of(rows: &Rows) -> u64 {
    rows.columns.iter().map(used_bytes).sum::<usize>() as u64
}

impl OperatorMeter {
    /// `nanos` is negative for the time spent in the operators that this one calls.
    pub fn add_time(&self, nanos: i64) {
        self.nanos.fetch_add(nanos, Relaxed);
    }

    pub fn add_sent(&self, partition: u32, rows: &Rows) {
        *self.sent_rows_by_partition.lock().entry(partition).or_default() += rows.len as u64;
        self.sent_bytes.fetch_add(bytes_of(rows), Relaxed);
    }

    pub fn add_received(&self, rows: &Rows) {
        self.received_rows.fetch_add(rows.len as u64, Relaxed);
        self.received_bytes.fetch_add(bytes_of(rows), Relaxed);
    }

    /// Reports what the operator has sent or, since a sink sends nothing, what a sink has received.
    pub fn report_rows(&self, measured: &mut Measured, is_sink: bool) {
        measured.rows_by_partition = self.sent_rows_by_partition.lock().clone();
        if is_sink {
            measured.rows = self.received_rows.load(Relaxed);
            measured.bytes = self.received_bytes.load(Relaxed);
        } else {
            measured.rows = measured.rows_by_partition.values().sum();
            measured.bytes = self.sent_bytes.load(Relaxed);
        }
    }

    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Relaxed).max(0) as u64)
    }
}

/// What has been reserved and spilled through a pool, if that has a meter.
pub fn memory_use(pool: &MemoryPool) -> MemoryUse {
    let Some(meter) = pool.meter() else { return MemoryUse::default() };
    MemoryUse { peak_bytes: meter.peak_bytes(), spilled_bytes: meter.spilled_bytes() }
}

/// Measures one step of a fused operator.
#[derive(Default)]
pub struct StepMeter {
    rows: AtomicU64,
    nanos: AtomicU64,
}

impl StepMeter {
    pub fn add(&self, rows: usize, time: Duration) {
        self.rows.fetch_add(rows as u64, Relaxed);
        self.nanos.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    pub fn rows_and_time(&self) -> (u64, Duration) {
        (self.rows.load(Relaxed), Duration::from_nanos(self.nanos.load(Relaxed)))
    }
}

/// When it is dropped, adds the time since its start and `rows` to a step's meter.
pub struct StepTimer<'a> {
    started: Option<(&'a StepMeter, Instant)>,
    pub rows: usize,
}

impl<'a> StepTimer<'a> {
    pub fn start(meter: Option<&'a StepMeter>) -> StepTimer<'a> {
        StepTimer { started: meter.map(|meter| (meter, Instant::now())), rows: 0 }
    }
}

impl Drop for StepTimer<'_> {
    fn drop(&mut self) {
        if let Some((meter, start)) = self.started {
            meter.add(self.rows, start.elapsed());
        }
    }
}

/// Estimates the commonest key from a few rows of each morsel.
#[derive(Default)]
pub struct KeySample {
    /// About how many rows have each key.
    rows_by_key: HashMap<Vec<Value>, f64>,
    total_rows: f64,
}

impl KeySample {
    pub fn add(&mut self, keys: &[ArrayRef], rows: usize) {
        const SAMPLES_PER_MORSEL: usize = 64;
        const MAX_KEYS: usize = 10_000;
        // Multiples of the golden ratio spread over any number of rows, and fall in step with no pattern in them.
        const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;

        let samples = rows.min(SAMPLES_PER_MORSEL);
        for nth in 0..samples {
            let row = if samples == rows { nth } else { ((nth as f64 * GOLDEN_RATIO).fract() * rows as f64) as usize };
            let key = keys.iter().map(|key| Value::at(key, row)).collect();
            if self.rows_by_key.len() < MAX_KEYS || self.rows_by_key.contains_key(&key) {
                *self.rows_by_key.entry(key).or_default() += rows as f64 / samples as f64;
            }
        }
        self.total_rows += rows as f64;
    }

    /// The commonest key, and its share of all rows.
    pub fn commonest(&self) -> Option<(Vec<Value>, f64)> {
        let (key, rows) = self.rows_by_key.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
        Some((key.clone(), rows / self.total_rows))
    }
}
