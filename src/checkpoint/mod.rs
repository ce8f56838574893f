//! The protocol that commits each batch to all of a program's states and sinks exactly once, and recovers from a crash.
//!
//! A program may write several stores and sinks, and no transaction spans them all. So one store holds the **checkpoint**,
//! and one transaction there decides whether a batch has happened. That transaction also saves a **redo record**: all that
//! the other stores and the sinks still need. Take a program with its checkpoint in `a.db`, a state in `b.db` and a CSV
//! sink, as it commits the batch with txid 7:
//!
//! | Step | `a.db` | `b.db` | `out.csv` | After a crash here |
//! | --- | --- | --- | --- | --- |
//! | Stage the sinks | 6 | 6 | 6, and a hidden file | The hidden file is removed, and batch 7 is read again. |
//! | Commit to the checkpoint | 7, and the record | 6 | 6, and a hidden file | The next two steps are done from the record. |
//! | Commit to the other stores | 7, and the record | 7 | 6, and a hidden file | The last step is done from the record. |
//! | Publish the sinks | 7, and the record | 7 | 7 | Publishing again changes nothing. |
//!
//! A committed batch is never computed again, so it need not be repeatable.
//!
//! A run holds one [`CheckpointCoordinator`]. Starting it locks the stores, checks that they fit the program
//! (`compatibility`), converts states after an accepted change (`migration`), and finishes an interrupted commit
//! (`recovery`). It then commits each batch in the background, while
//! the next is computed. Other processes, such as `trq query`, read through [`committed`] and take no lock.
//!
//! In a cluster only the leader has a coordinator, and `sharing` says what the other processes do.
//!
//! docs/exactly-once.md states the guarantee, and `metadata` has what a checkpoint stores.

mod backends;
mod changed_window;
pub mod committed;
mod committer;
mod compatibility;
mod coordinator;
mod forget;
mod locked_store;
mod metadata;
mod migration;
pub mod operator_states;
mod preflight;
mod recovery;
mod refusals;
mod reset;
mod sharing;
mod sink_list;
mod snapshots;
mod state_plans;
mod stores;
#[cfg(test)]
mod tests;
mod widened_totals;

use std::sync::Arc;

pub use self::coordinator::CheckpointCoordinator;
pub use self::forget::forget;
pub use self::preflight::preflight;
pub use self::reset::{damaged_databases, reset};
pub use self::sharing::{FollowerStates, SharedStores};
use crate::cluster::Peers;
use crate::plan::state::{Checkpoint, State};
use crate::sinks::{Publisher, SinkIdentity};

/// What a run wants to keep.
pub struct RunSpec<'a> {
    pub checkpoint: Option<&'a Checkpoint>,
    /// By `StateId`.
    pub states: &'a [State],
    pub sinks: Vec<Arc<dyn Publisher>>,
    /// Every sink that keeps or shows rows, whether or not it has a publisher.
    pub sink_identities: &'a [SinkIdentity],
    /// `--accept-change`: go on even though a state, a window or a sink will miss rows, and migrate states.
    pub accepts_change: bool,
    /// The other processes, in the leader of a cluster.
    pub peers: Option<&'a Arc<Peers>>,
}

/// The name under which the stores keep a program's data. It is empty for a program that has no checkpoint.
fn owner_name(checkpoint: Option<&Checkpoint>) -> &str {
    checkpoint.map_or("", |checkpoint| &checkpoint.name)
}
