//! Tests of the coordinator, through its interface. This file has a small program for them to run: a count of words.

mod access;
mod changes;
mod faults;
mod format;

use std::collections::BTreeMap;
use std::sync::Arc;

use tempfile::TempDir;

use super::{CheckpointCoordinator, RunSpec};
use crate::data::{Field, Rows, Type, Value};
use crate::plan::state::{Checkpoint, Role, State, StateSchema, StoreAddress};
use crate::sinks::Publisher;
use crate::sources::ProgressChanges;
use crate::state::test_support::{assert_refused, counts_schema, rows_of, values_of};
use crate::state::{Result, Snapshot, StateAccess};

type Counts = BTreeMap<String, i64>;

struct Folder(TempDir);

impl Folder {
    fn new() -> Folder {
        Folder(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    /// The name `memory` is no file.
    fn address(&self, name: &str) -> StoreAddress {
        if name == "memory" { StoreAddress::Memory } else { StoreAddress::Sqlite(self.path(name)) }
    }

    fn checkpoint(&self, store: &str) -> Checkpoint {
        Checkpoint { store: self.address(store), name: "main".into() }
    }

    fn counts(&self, name: &str, store: &str) -> State {
        State::new(name.into(), self.address(store), Role::Written, counts_schema())
    }

    fn sql(&self, database: &str, statements: &str) {
        rusqlite::Connection::open(self.path(database)).unwrap().execute_batch(statements).unwrap();
    }

    /// Every file in the folder, with its contents.
    fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let paths = glob::glob(&self.path("**/*")).unwrap().map(|path| path.unwrap());
        paths.map(|path| (path.display().to_string(), std::fs::read(&path).unwrap_or_default())).collect()
    }

    fn open(&self, states: &[State]) -> Result<CheckpointCoordinator> {
        start(Some(&self.checkpoint("c.db")), states, Vec::new(), false)
    }
}

fn start(
    checkpoint: Option<&Checkpoint>,
    states: &[State],
    sinks: Vec<Arc<dyn Publisher>>,
    accepts_change: bool,
) -> Result<CheckpointCoordinator> {
    CheckpointCoordinator::start(
        &RunSpec { checkpoint, states, sinks, sink_identities: &[], accepts_change, peers: None },
        None,
    )
}

fn words<S: AsRef<str>>(words: impl IntoIterator<Item = S>) -> Rows {
    let rows: Vec<_> = words.into_iter().map(|word| vec![Value::String(word.as_ref().into())]).collect();
    rows_of(&counts_schema().keys, &rows)
}

fn count_rows(counts: &Counts) -> Rows {
    let rows: Vec<_> =
        counts.iter().map(|(word, &n)| vec![Value::String(word.as_str().into()), Value::Int(n)]).collect();
    rows_of(counts_schema().keys.iter().chain(&counts_schema().values), &rows)
}

fn counts_of(pairs: &[(&str, i64)]) -> Counts {
    pairs.iter().map(|&(word, n)| (word.into(), n)).collect()
}

fn look_up(state: &dyn StateAccess, keys: &Rows) -> Result<Vec<Option<i64>>> {
    let found = state.get(keys)?;
    let counts: Vec<_> = values_of(&found.rows).iter().map(|row| row[0].as_int()).collect();
    assert!(found.is_found.iter().eq(counts.iter().map(Option::is_some)));
    Ok(counts)
}

fn scan_counts(state: &dyn StateAccess) -> Counts {
    let mut counts = Counts::new();
    for morsel in state.scan(7).unwrap().map(Result::unwrap) {
        assert!((1..=7).contains(&morsel.len));
        for row in values_of(&morsel) {
            assert_eq!(counts.insert(row[0].as_str().unwrap().into(), row[1].as_int().unwrap()), None);
        }
    }
    counts
}

/// Runs one batch, which adds its words to every state. A word that starts with `-` is removed.
fn count(coordinator: &CheckpointCoordinator, txid: u64, text: &str) -> Result<()> {
    let (removed, added): (Vec<&str>, Vec<&str>) = text.split_whitespace().partition(|word| word.starts_with('-'));
    for state in coordinator.states() {
        let mut counts = Counts::new();
        for (word, before) in added.iter().zip(look_up(&*state, &words(&added))?) {
            *counts.entry(word.to_string()).or_insert(before.unwrap_or(0)) += 1;
        }
        state.put(count_rows(&counts));
        state.delete(words(removed.iter().map(|word| &word[1..])));
    }
    coordinator.commit(txid, position(txid))
}

/// The progress of the source `input` after a batch.
fn position(txid: u64) -> BTreeMap<String, ProgressChanges> {
    [("input".into(), [("at".into(), Some(txid.to_string()))].into())].into()
}

/// Counts each text as one batch, and waits for the last commit.
fn run(coordinator: Result<CheckpointCoordinator>, batches: &[&str]) {
    let coordinator = coordinator.unwrap();
    (coordinator.committed_txid() + 1..).zip(batches).for_each(|(txid, text)| count(&coordinator, txid, text).unwrap());
    coordinator.flush().unwrap();
}
