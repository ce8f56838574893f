//! Windows under a checkpoint: restarts change nothing, and a batch saves little more than it brings.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::buffer::BooleanBuffer;
use serde_json::json;

use super::random::Random;
use super::run::{Mode, run_live};
use super::windows::{Case, Output};
use crate::data::{Rows, Value};
use crate::exec::{Endpoints, Executor, Settings};
use crate::plan::endpoint::Sink;
use crate::runtime::{Program, Rules, parse};
use crate::sinks::{CommitMode, StdoutFormat, open_sink};
use crate::sources::Resume;
use crate::state::{FoundRows, StateAccess, StateError};

const CASES: u64 = 40;

fn as_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Null => json!(null),
        Value::Int(value) => json!(value),
        Value::Timestamp(micros) => json!(jiff::Timestamp::from_microsecond(*micros).unwrap().to_string()),
        list => list.parts().iter().map(as_json).collect(),
    }
}

/// The rows that the model gives up to this batch, each as a JSON array.
fn expected_by(txid: u64, rows: &[Output]) -> Vec<String> {
    let rows = rows.iter().filter(|(given_in, _)| *given_in <= txid);
    rows.map(|(_, values)| values.iter().map(as_json).collect::<serde_json::Value>().to_string()).collect()
}

/// The rows of a file of JSON Lines, each as a JSON array.
fn written(path: &str) -> Vec<String> {
    let values = |line| {
        let row: serde_json::Map<_, _> = serde_json::from_str(line).unwrap();
        row.into_values().collect::<serde_json::Value>().to_string()
    };
    fs::read_to_string(path).unwrap_or_default().lines().map(values).collect()
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

/// Each run has other partitions, rules and threads.
#[test]
fn a_run_for_each_batch_agrees_with_the_model() {
    for seed in 0..CASES {
        let (random, directory) = (Random::new(seed), tempfile::tempdir().unwrap());
        let [store, input, out, late] =
            ["c.db", "in.csv", "out", "late"].map(|name| directory.path().join(name).display().to_string());
        let case = Case::new(&random);
        let (windows, late_rows) = case.model();
        let mut text = "id,k,s\n".to_owned();
        for (txid, batch) in (1..).zip(&case.batches) {
            text.extend(batch.iter().map(|row| row.cells("").join(",") + "\n"));
            fs::write(&input, &text).unwrap();
            let source = format!("checkpoint sqlite({store:?}); from csv({input:?}, schema: {{k: int, s: int}})");
            let program = case.text(&random, &source, &out, &late);
            let mode = random.pick_any(Mode::others(&random)).unwrap();
            let context = format!("seed {seed}, batch {txid}, {mode:?}\n{program}");
            let drains = txid == case.batches.len() as u64;
            run_live(&program, &mode, drains).unwrap_or_else(|error| panic!("{context}\n{error:?}"));
            assert_eq!(sorted(written(&out)), sorted(expected_by(txid, &windows)), "{context}");
            assert_eq!(written(&late), expected_by(txid, &late_rows), "{context}");
        }
    }
}

/// An empty state that counts the rows of each kind of access.
#[derive(Default)]
struct CountingState {
    looked_up: AtomicUsize,
    put: AtomicUsize,
    deleted: AtomicUsize,
}

impl StateAccess for CountingState {
    fn get(&self, keys: &Rows) -> Result<FoundRows, StateError> {
        self.looked_up.fetch_add(keys.len, Relaxed);
        Ok(FoundRows { rows: Rows::new(Vec::new(), keys.len), is_found: BooleanBuffer::new_unset(keys.len) })
    }

    fn scan(&self, _: usize) -> Result<Box<dyn Iterator<Item = Result<Rows, StateError>> + Send>, StateError> {
        Ok(Box::new(std::iter::empty()))
    }

    fn put(&self, rows: Rows) {
        self.put.fetch_add(rows.len, Relaxed);
    }

    fn delete(&self, keys: Rows) {
        self.deleted.fetch_add(keys.len, Relaxed);
    }
}

#[test]
fn what_is_saved_follows_the_rows_and_not_the_open_windows() {
    const BATCHES: usize = 100;
    const ROWS: usize = 20 * BATCHES;
    let directory = tempfile::tempdir().unwrap();
    let windows = ["tumbling(1d", "sliding(10m, 1s", "session(1h"];
    for (window, call) in windows.into_iter().flat_map(|window| ["count()", "last(n)"].map(|call| (window, call))) {
        let text = format!(
            "checkpoint sqlite({:?}); from range({ROWS}, batch: 20) | window {window}, on: from_unix(n))
             | group_by k = n % 1500 // 10 | aggregate {call} | into discard()",
            directory.path().join("c.db")
        );
        let program = Program::compile(&parse(&text, &[]).unwrap()).unwrap();
        let physical = Rules::matching(|_| true).physical(program.logical);
        let state = Arc::new(CountingState::default());
        let states: [Arc<dyn StateAccess>; 1] = [state.clone()];
        let discard = open_sink(&Sink::Discard, &[], CommitMode::AtEnd, StdoutFormat::Csv).unwrap().writer;
        let endpoints = Endpoints {
            link: None,
            rows_read: Default::default(),
            inputs: &[],
            resume: &|_| Resume {
                is_quiet: false,
                is_stopping: Default::default(),
                progress: Default::default(),
                drains: true,
                accepts_change: false,
                wake: Arc::new(|| {}),
            },
            states: &states,
            writers: &HashMap::from([(physical.plan.sinks[0], discard)]),
            peeks: &|_| {},
        };
        let executor = Executor::new(&physical, &endpoints, Settings::default()).unwrap();
        assert_eq!(state.looked_up.swap(0, Relaxed), 3, "only the three scalars are looked up");
        for txid in 1..=BATCHES as u64 {
            assert!(executor.next_batch().unwrap());
            executor.run_batch(txid, true).unwrap();
        }
        assert_eq!(state.looked_up.load(Relaxed), 0, "a batch looks nothing up");
        // Each batch also saves the watermark and the latest time.
        let (put, deleted) = (state.put.load(Relaxed) - 2 * BATCHES, state.deleted.load(Relaxed));
        assert!(0 < put && put <= ROWS, "{put} entries were saved for {text}");
        assert_eq!(deleted, put, "nothing is left after the last window of {text}");
    }
}
