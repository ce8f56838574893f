//! States, the stores that keep them, and the protocol that commits a batch to all of them exactly once.
//!
//! | Files | Job |
//! | --- | --- |
//! | `packed`, `keymap`, `cache` | Rows as bytes; a map of those; the recently used keys of a stored state |
//! | `store` | What a store must do, and the four stores |
//! | `frozen`, `working` | A state as a query sees it, and as a batch does |
//! | `notes`, `places` | What a checkpoint writes down; which stores a program's states are in |
//! | `survey`, `recovery`, `refusals` | Whether the stores allow this run; getting them ready for it; the messages |
//! | `committer` | The steps of a commit |
//! | `ledger`, `versions` | A run's handle on all this, and its snapshots |
//! | `committed`, `reset` | Reading from another process, and deleting a checkpoint |
//!
//! docs/exactly-once.md has the protocol and the stored format.

mod cache;
pub mod committed;
mod committer;
mod frozen;
mod keymap;
mod ledger;
mod notes;
mod packed;
mod places;
mod recovery;
mod refusals;
mod reset;
mod store;
mod survey;
#[cfg(test)]
mod tests;
mod versions;
mod working;

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;

pub use self::ledger::CheckpointCoordinator;
pub use self::reset::reset;
use crate::data::Rows;
use crate::support::IoError;
use crate::support::outage::Outage;

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    /// A store failed, or what it holds does not allow this run.
    #[error("{message}")]
    Store { message: String, help: Vec<String> },
    /// A store's server cannot be reached for now. A run that has started tries again.
    #[error("{0}")]
    Unreachable(String),
    #[error(transparent)]
    Io(#[from] IoError),
}

impl StateError {
    fn new(message: impl Into<String>) -> StateError {
        StateError::Store { message: message.into(), help: Vec::new() }
    }

    /// An error that reads the same. The system's errors cannot be cloned.
    fn repeat(&self) -> StateError {
        let help = if let StateError::Store { help, .. } = self { help.clone() } else { Vec::new() };
        StateError::Store { message: self.to_string(), help }
    }

    fn help(mut self, line: impl Into<String>) -> StateError {
        let line = line.into();
        if let StateError::Store { help, .. } = &mut self
            && !help.contains(&line)
        {
            help.push(line);
        }
        self
    }
}

type Result<T> = std::result::Result<T, StateError>;

/// Tries for as long as the store's server is away.
fn patiently<T>(store: &dyn store::Store, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut outage = Outage::default();
    loop {
        match attempt() {
            Err(StateError::Unreachable(trouble)) => outage.wait(&trouble),
            outcome => return outcome.inspect(|_| outage.end(&store.label())),
        }
    }
}

pub type Scan = Box<dyn Iterator<Item = Result<Rows>> + Send>;

/// One state, as a batch or a query sees it. Any number of threads use it at once.
pub trait StateAccess: Send + Sync {
    /// For each row of keys, its values and hidden fields as they were before this batch. Keys may repeat, and may be null.
    fn get(&self, keys: &Rows) -> Result<Found>;

    /// Whole rows as they were before this batch, at most `morsel_rows` at a time.
    fn scan(&self, morsel_rows: usize) -> Result<Scan>;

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
