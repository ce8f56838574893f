//! States, the stores that keep them, and the protocol that commits a batch to all of them exactly once.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;

use crate::data::Rows;
use crate::io::IoError;
use crate::io::read::{Progress, ProgressChanges};
use crate::io::write::Publisher;
use crate::plan::state::{Checkpoint, State, StateSchema};

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    /// A store failed, or what it holds does not allow this run.
    #[error("{message}")]
    Store { message: String, help: Vec<String> },
    #[error(transparent)]
    Io(#[from] IoError),
}

/// One state, as a batch or a query sees it. Any number of threads use it at once.
pub trait StateAccess: Send + Sync {
    /// For each row of keys, its values and hidden fields as they were before this batch. Keys may repeat, and may be null.
    fn get(&self, keys: &Rows) -> Result<Found, StateError>;

    /// Whole rows as they were before this batch, at most `morsel_rows` at a time.
    fn scan(&self, morsel_rows: usize)
    -> Result<Box<dyn Iterator<Item = Result<Rows, StateError>> + Send>, StateError>;

    /// Stores whole rows, for the next batch to see. Of the rows with one key, the one that is put last wins.
    fn put(&self, rows: Rows);

    /// Removes these keys, for the next batch. It takes its place among the puts in the order of the calls.
    fn delete(&self, keys: Rows);
}

pub struct Found {
    /// The values and hidden fields. They are null where nothing was found.
    pub rows: Rows,
    pub is_found: BooleanBuffer,
}

/// All states at one committed txid.
pub struct Snapshot {
    pub txid: u64,
    /// By `StateId`.
    pub states: Vec<Arc<dyn StateAccess>>,
}

/// What a run keeps. Without a checkpoint, it has only memory states, and sinks that are published after each batch.
pub struct Ledger {}

impl Ledger {
    /// Takes the lock, finishes a commit that was cut short, refuses a changed program, and creates what is new.
    pub fn open(
        checkpoint: Option<&Checkpoint>,
        states: &[State],
        sinks: Vec<Arc<dyn Publisher>>,
        accept_change: bool,
    ) -> Result<Ledger, StateError> {
        todo!()
    }

    /// The last txid that was committed when the ledger was opened or since, or 0.
    pub fn committed_txid(&self) -> u64 {
        todo!()
    }

    /// How far a source had been read when the ledger was opened.
    pub fn progress(&self, source: &str) -> Progress {
        todo!()
    }

    /// By `StateId`, for the batch in hand. They stay valid from batch to batch.
    pub fn states(&self) -> Vec<Arc<dyn StateAccess>> {
        todo!()
    }

    /// Makes what has been put into the tables visible. It is called after filling each, before the first batch.
    pub fn seal_tables(&self) {
        todo!()
    }

    /// Ends the batch in hand: what it has put is seen by the next. It waits for the commit before, and gives that
    /// one's error; this commit goes on in the background.
    pub fn commit(&self, txid: u64, progress: BTreeMap<String, ProgressChanges>) -> Result<(), StateError> {
        todo!()
    }

    /// Saves what sources have learnt without reading a row, such as a file's new name. No txid is used up.
    pub fn save_progress(&self, progress: BTreeMap<String, ProgressChanges>) -> Result<(), StateError> {
        todo!()
    }

    /// Waits until every commit is on disk.
    pub fn flush(&self) -> Result<(), StateError> {
        todo!()
    }

    /// For a query in this process, from any thread. Holding it, however long, holds up no commit.
    pub fn snapshot(&self) -> Result<Snapshot, StateError> {
        todo!()
    }

    /// How many rows each state has, by `StateId`.
    pub fn sizes(&self) -> Result<Vec<u64>, StateError> {
        todo!()
    }
}

/// Reads what is committed, with no lock, and creates nothing. Another process may be running the program.
pub mod committed {
    use super::*;

    /// `None` if the state is not stored yet. One in `memory()` is looked for in the checkpoint.
    pub fn schema(checkpoint: Option<&Checkpoint>, state: &State) -> Result<Option<StateSchema>, StateError> {
        todo!()
    }

    pub fn progress(checkpoint: &Checkpoint, source: &str) -> Result<Progress, StateError> {
        todo!()
    }

    /// A state that is not stored is empty in it. So is a table, but what is put into that is seen at once.
    pub fn snapshot(checkpoint: Option<&Checkpoint>, states: &[State]) -> Result<Snapshot, StateError> {
        todo!()
    }

    /// The last txid, and how many rows each state has.
    pub fn sizes(checkpoint: Option<&Checkpoint>, states: &[State]) -> Result<(u64, Vec<u64>), StateError> {
        todo!()
    }
}

/// Deletes the checkpoint and every state that it owns, and nothing else in their stores. It is refused during a run.
/// The states' schemas are not looked at.
pub fn reset(checkpoint: &Checkpoint, states: &[State]) -> Result<(), StateError> {
    todo!()
}
