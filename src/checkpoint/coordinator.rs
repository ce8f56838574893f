//! A run's handle on its states and its checkpoint, and the thread that commits each batch while the next is computed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::backends::{CACHE_BYTES, open_states};
use super::committer::{BatchChanges, Committer};
use super::recovery::{self, Recovered};
use super::sharing::{Followers, SharedStores};
use super::snapshots::{BatchVersion, SnapshotManager};
use super::stores::{Connect, ProgramStores, is_written};
use super::{RunSpec, compatibility, owner_name};
use crate::data::Share;
use crate::plan::state::StoreAddress;
use crate::sources::{Progress, ProgressChanges};
use crate::state::{BatchState, ReadOnlyState, Result, Snapshot, StateAccess, StateError, store};
use crate::support::{caller, clock};

/// A run with no checkpoint has one too, for its memory states and to publish its sinks after each batch.
pub struct CheckpointCoordinator {
    /// By `StateId`.
    states: Vec<Arc<BatchState>>,
    /// The states that batches only read: tables, and those of other programs.
    read_only_states: Vec<Arc<BatchState>>,
    snapshots: Arc<SnapshotManager>,
    /// They have the keys that this process does not own.
    followers: Option<Arc<Followers>>,
    /// By the source's key.
    initial_progress: BTreeMap<String, Progress>,
    /// About the changes that were accepted, and the sinks that miss earlier rows.
    warnings: Vec<String>,
    committer: Mutex<CommitterStatus>,
    commit_time: Arc<Mutex<CommitTime>>,
}

/// The [`Committer`] moves to a thread for each commit, and comes back when that thread is joined.
enum CommitterStatus {
    Idle(Committer),
    Committing(JoinHandle<Result<Committer>>),
    /// The states in memory are ahead of the stores, so nothing more may be committed. Every try gives this error.
    Failed(StateError),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CommitTime {
    pub commits: u64,
    pub total: Duration,
    /// When the last of them was decided, in microseconds since 1970.
    pub last: Option<i64>,
}

impl CheckpointCoordinator {
    /// Takes the locks, refuses a program that does not fit its stores, finishes an interrupted commit, and creates what
    /// is new. Before all that, it calls `warn` if the checkpoint seems to be another program's.
    pub fn start(spec: &RunSpec, warn: Option<&dyn Fn(&str)>) -> Result<CheckpointCoordinator> {
        let Some(checkpoint) = spec.checkpoint else {
            return CheckpointCoordinator::start_with(&store::connect, CACHE_BYTES, spec);
        };
        let checkpoint_store = store::connect(&checkpoint.store)?;
        if let Some(warn) = warn
            && let Some(warning) =
                compatibility::another_program_warning(&*checkpoint_store, &checkpoint.name, spec.states)?
        {
            warn(&warning);
        }
        // The store keeps the connection that it has just used, so the run takes over this very store.
        let connect = |address: &StoreAddress| {
            if *address == checkpoint.store { Ok(checkpoint_store.clone()) } else { store::connect(address) }
        };
        CheckpointCoordinator::start_with(&connect, CACHE_BYTES, spec)
    }

    pub(super) fn start_with(connect: Connect, cache_bytes: usize, spec: &RunSpec) -> Result<CheckpointCoordinator> {
        let stores = ProgramStores::connect(connect, spec.checkpoint, spec.states)?;
        let Recovered { mut committer, progress: initial_progress, warnings } = recovery::recover(&stores, spec)?;
        let share = spec.peers.map_or(Share::ALL, |peers| peers.share);
        let states = open_states(spec.states, &stores, &committer.locations, cache_bytes, share)?;
        let followers = match spec.peers {
            Some(peers) if spec.states.iter().any(is_written) => {
                Some(Followers::new(peers, spec.states, &states, &committer)?)
            }
            _ => None,
        };
        committer.followers = followers.clone();
        let read_only = states.iter().zip(spec.states).filter(|(_, declared)| !is_written(declared));
        let in_followers = followers.as_ref().and_then(|followers| followers.version(committer.txid()));
        let committed = BatchVersion::capture(committer.txid(), &states, Vec::new(), in_followers);
        Ok(CheckpointCoordinator {
            read_only_states: read_only.map(|(state, _)| state.clone()).collect(),
            snapshots: Arc::new(SnapshotManager::new(
                committed,
                stores,
                owner_name(spec.checkpoint),
                followers.is_some(),
            )),
            followers,
            states,
            initial_progress,
            warnings,
            committer: Mutex::new(CommitterStatus::Idle(committer)),
            commit_time: Arc::default(),
        })
    }

    /// What the user should be told about a run that was allowed to start.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The last txid that was committed, by this run or an earlier one, or 0.
    pub fn committed_txid(&self) -> u64 {
        self.snapshots.committed_txid()
    }

    /// How far the source with this key had been read when the run started.
    pub fn progress(&self, source_key: &str) -> Progress {
        self.initial_progress.get(source_key).cloned().unwrap_or_default()
    }

    /// By `StateId`, as the current batch sees them. They stay valid from batch to batch.
    pub fn states(&self) -> Vec<Arc<dyn StateAccess>> {
        match &self.followers {
            Some(followers) => (0..self.states.len()).map(|id| followers.whole_state(id)).collect(),
            None => self.states.iter().map(|state| state.clone() as _).collect(),
        }
    }

    /// `None` unless other processes have shares of the states.
    pub fn shared_stores(&self) -> Option<SharedStores> {
        self.followers.as_ref().map(|followers| followers.shared_stores.clone())
    }

    /// Makes what has been put into the tables visible. It is called after filling each, while no commit is under way.
    pub fn seal_tables(&self) {
        for state in &self.read_only_states {
            state.end_batch();
        }
        let in_followers = self.snapshots.committed().in_followers.clone();
        self.snapshots.begin_commit(BatchVersion::capture(
            self.committed_txid(),
            &self.states,
            Vec::new(),
            in_followers,
        ));
        self.snapshots.mark_committed();
    }

    /// Ends the current batch, so that the next sees its writes, and starts to commit it in the background. It first waits
    /// for the previous commit, and gives that one's error.
    pub fn commit(&self, txid: u64, progress: BTreeMap<String, ProgressChanges>) -> Result<()> {
        self.with_idle_committer(|committer| self.start_commit(committer, txid, progress))
    }

    /// As [`CheckpointCoordinator::commit`]. If followers have shares of the states, it has them end the batch too.
    pub fn commit_with_followers(
        &self,
        txid: u64,
        progress: BTreeMap<String, ProgressChanges>,
        end_batch_in_followers: impl FnOnce(),
    ) -> Result<()> {
        if self.followers.is_some() {
            self.with_idle_committer(|committer| Ok(CommitterStatus::Idle(committer)))?;
            end_batch_in_followers();
        }
        self.commit(txid, progress)
    }

    fn start_commit(
        &self,
        mut committer: Committer,
        txid: u64,
        progress: BTreeMap<String, ProgressChanges>,
    ) -> Result<CommitterStatus> {
        assert_eq!(txid, self.committed_txid() + 1, "batches commit in txid order");
        let changes: Vec<_> = self.states.iter().map(|state| state.end_batch()).collect();
        let in_followers = self.followers.as_ref().and_then(|followers| followers.version(txid));
        self.snapshots.begin_commit(BatchVersion::capture(txid, &self.states, changes.clone(), in_followers));
        if !committer.has_checkpoint() && committer.sinks.is_empty() {
            self.commit_time.lock().last = Some(clock());
            self.snapshots.mark_committed();
            return Ok(CommitterStatus::Idle(committer));
        }
        let (snapshots, commit_time) = (self.snapshots.clone(), self.commit_time.clone());
        let caller = caller::current();
        let commit = move || {
            caller::set(caller);
            let start = Instant::now();
            committer.commit(BatchChanges { txid, states: changes, progress }, || {
                commit_time.lock().last = Some(clock());
                snapshots.mark_committed();
            })?;
            let mut commit_time = commit_time.lock();
            commit_time.commits += 1;
            commit_time.total += start.elapsed();
            Ok(committer)
        };
        match std::thread::Builder::new().name("commit".into()).spawn(commit) {
            Ok(thread) => Ok(CommitterStatus::Committing(thread)),
            Err(error) => Err(StateError::new(format!("cannot start a commit: {error}"))),
        }
    }

    /// Saves what sources have learnt without reading a row, such as a file's new name. No txid is used up.
    pub fn save_progress(&self, progress: BTreeMap<String, ProgressChanges>) -> Result<()> {
        self.with_idle_committer(|mut committer| {
            committer.commit_between_batches(progress)?;
            Ok(CommitterStatus::Idle(committer))
        })
    }

    /// Waits until every commit is on disk, and removes the last redo record from the checkpoint.
    pub fn flush(&self) -> Result<()> {
        self.save_progress(BTreeMap::new())
    }

    /// Waits for the commit under way, and hands the committer to `next`. An error of either is kept for every later call.
    fn with_idle_committer(&self, next: impl FnOnce(Committer) -> Result<CommitterStatus>) -> Result<()> {
        let mut status = self.committer.lock();
        // This stays in place only if there is a panic below.
        let interrupted = CommitterStatus::Failed(StateError::new("a commit was cut short"));
        let committer = match std::mem::replace(&mut *status, interrupted) {
            CommitterStatus::Idle(committer) => Ok(committer),
            CommitterStatus::Committing(thread) => {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            }
            CommitterStatus::Failed(error) => Err(error),
        };
        match committer.and_then(next) {
            Ok(new_status) => {
                *status = new_status;
                Ok(())
            }
            Err(error) => {
                *status = CommitterStatus::Failed(error.duplicate());
                Err(error)
            }
        }
    }

    /// For a query in this process, from any thread. Holding it, however long, holds up no commit.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.snapshots.throttle_query();
        let (version, views) = self.snapshots.consistent_views(&self.states)?;
        let mut states = Vec::new();
        for (id, (state, view)) in self.states.iter().zip(views).enumerate() {
            let own: Arc<dyn StateAccess> = Arc::new(ReadOnlyState { codec: state.codec.clone(), view });
            states.push(match (&self.followers, &version.in_followers) {
                (Some(followers), Some(in_followers)) => followers.whole_state_at(id, own, in_followers),
                _ => own,
            });
        }
        Ok(Snapshot { txid: version.txid, states })
    }

    /// How many rows each state has, by `StateId`. One that is in the middle of a commit may be a batch behind.
    pub fn sizes(&self) -> Result<Vec<u64>> {
        let (version, views) = self.snapshots.consistent_views(&self.states)?;
        let mut sizes = Vec::new();
        for (id, view) in views.into_iter().enumerate() {
            // Counting in the overlay would take a lookup of each of its keys.
            let mut size = view.map_or(Ok(0), |view| view.store_view.row_count(&view.descriptor))?;
            if let (Some(followers), Some(in_followers)) = (&self.followers, &version.in_followers) {
                size += followers.row_count(id, in_followers)?;
            }
            sizes.push(size);
        }
        Ok(sizes)
    }

    /// How long this run's commits have taken, in the background.
    pub fn commit_time(&self) -> CommitTime {
        *self.commit_time.lock()
    }
}

/// A run that fails still finishes the commit that it has begun.
impl Drop for CheckpointCoordinator {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let _ = self.flush();
        }
    }
}
