//! What a run keeps, and the thread that commits each batch while the next is computed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::cache::Cache;
use super::committer::{Batch, Committer, Target};
use super::frozen::{Frozen, Stored};
use super::packed::Changes;
use super::places::{Connect, Places, is_durable, is_written};
use super::survey::Wanted;
use super::versions::{Version, Versions};
use super::working::{Backing, InMemory, ReadStore, Working};
use super::{Result, Snapshot, StateAccess, StateError, recovery, store};
use crate::plan::state::{Checkpoint, State};
use crate::sinks::Publisher;
use crate::sources::{Progress, ProgressChanges};

/// For all the stored states of a run together.
const CACHE_BYTES: usize = 256 << 20;

/// How much of a saved memory state is read at a time.
const LOADED_ROWS: usize = 1 << 16;

/// Without a checkpoint, it has only memory states, and sinks that are published after each batch.
pub struct CheckpointCoordinator {
    states: Vec<Arc<Working>>,
    /// The states that are not written by batches.
    unwritten: Vec<Arc<Working>>,
    versions: Arc<Versions>,
    progress: BTreeMap<String, Progress>,
    turn: Mutex<Turn>,
    commit_time: Arc<Mutex<CommitTime>>,
}

/// Who has the committer.
enum Turn {
    Idle(Committer),
    Committing(JoinHandle<Result<Committer>>),
    /// The states in memory are ahead of the stores, so nothing more may be committed. Every try gives this error.
    Failed(StateError),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CommitTime {
    pub commits: u64,
    pub total: Duration,
}

impl CheckpointCoordinator {
    /// Takes the lock, finishes a commit that was cut short, refuses a changed program, and creates what is new.
    pub fn open(
        checkpoint: Option<&Checkpoint>,
        states: &[State],
        sinks: Vec<Arc<dyn Publisher>>,
        accept_change: bool,
    ) -> Result<CheckpointCoordinator> {
        let wanted = Wanted { states, sinks: &sinks, accepts_change: accept_change };
        CheckpointCoordinator::open_with(&store::connect, CACHE_BYTES, checkpoint, &wanted)
    }

    pub(super) fn open_with(
        connect: Connect,
        cache_bytes: usize,
        checkpoint: Option<&Checkpoint>,
        wanted: &Wanted,
    ) -> Result<CheckpointCoordinator> {
        let places = Places::find(connect, checkpoint, wanted.states)?;
        let (committer, progress) = recovery::recover(checkpoint, &places, wanted)?;
        let states = open_states(wanted.states, &places, &committer.targets, cache_bytes)?;
        let unwritten = states.iter().zip(wanted.states).filter(|(_, state)| !is_written(state));
        let committed = Version::new(committer.txid(), &states, Vec::new());
        Ok(CheckpointCoordinator {
            unwritten: unwritten.map(|(working, _)| working.clone()).collect(),
            versions: Arc::new(Versions::new(committed, places, checkpoint.map_or("", |it| &it.name))),
            states,
            progress,
            turn: Mutex::new(Turn::Idle(committer)),
            commit_time: Arc::default(),
        })
    }

    /// The last txid that was committed when the ledger was opened or since, or 0.
    pub fn committed_txid(&self) -> u64 {
        self.versions.committed_txid()
    }

    /// How far a source had been read when the ledger was opened.
    pub fn progress(&self, source: &str) -> Progress {
        self.progress.get(source).cloned().unwrap_or_default()
    }

    /// By `StateId`, for the batch in hand. They stay valid from batch to batch.
    pub fn states(&self) -> Vec<Arc<dyn StateAccess>> {
        self.states.iter().map(|state| state.clone() as _).collect()
    }

    /// Makes what has been put into the tables visible. It is called after filling each, before the first batch.
    pub fn seal_tables(&self) {
        self.unwritten.iter().for_each(|state| drop(state.end_batch()));
        self.versions.propose(Version::new(self.committed_txid(), &self.states, Vec::new()));
        self.versions.accept();
    }

    /// Ends the batch in hand: what it has put is seen by the next. It waits for the commit before, and gives that
    /// one's error; this commit goes on in the background.
    pub fn commit(&self, txid: u64, progress: BTreeMap<String, ProgressChanges>) -> Result<()> {
        self.turn.lock().pass(|committer| self.start_commit(committer, txid, progress))
    }

    fn start_commit(
        &self,
        mut committer: Committer,
        txid: u64,
        progress: BTreeMap<String, ProgressChanges>,
    ) -> Result<Turn> {
        assert_eq!(txid, self.committed_txid() + 1, "batches commit in txid order");
        let changes: Vec<Arc<Changes>> = self.states.iter().map(|state| state.end_batch()).collect();
        self.versions.propose(Version::new(txid, &self.states, changes.clone()));
        if committer.writers.is_empty() && committer.sinks.is_empty() {
            self.versions.accept();
            return Ok(Turn::Idle(committer));
        }
        let (versions, time) = (self.versions.clone(), self.commit_time.clone());
        let commit = move || {
            let start = Instant::now();
            committer.commit(Batch { txid, changes, progress }, || versions.accept())?;
            let mut time = time.lock();
            *time = CommitTime { commits: time.commits + 1, total: time.total + start.elapsed() };
            Ok(committer)
        };
        let thread = std::thread::Builder::new().name("commit".into()).spawn(commit);
        thread.map(Turn::Committing).map_err(|error| StateError::new(format!("cannot start a commit: {error}")))
    }

    /// Saves what sources have learnt without reading a row, such as a file's new name. No txid is used up.
    pub fn save_progress(&self, progress: BTreeMap<String, ProgressChanges>) -> Result<()> {
        self.turn.lock().pass(|mut committer| committer.settle(progress).map(|()| Turn::Idle(committer)))
    }

    /// Waits until every commit is on disk, and notes in the checkpoint that none is pending.
    pub fn flush(&self) -> Result<()> {
        self.save_progress(BTreeMap::new())
    }

    /// For a query in this process, from any thread. Holding it, however long, holds up no commit.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.versions.admit_query();
        let (txid, stored) = self.versions.freeze(&self.states)?;
        let frozen = |(state, stored): (&Arc<Working>, _)| Arc::new(Frozen { shape: state.shape.clone(), stored }) as _;
        Ok(Snapshot { txid, states: self.states.iter().zip(stored).map(frozen).collect() })
    }

    /// How many rows each state has, by `StateId`. One that is in the middle of a commit may be a batch behind.
    pub fn sizes(&self) -> Result<Vec<u64>> {
        let (_, stored) = self.versions.freeze(&self.states)?;
        stored.into_iter().map(|stored| stored.map_or(Ok(0), |it| it.view.size(&it.state))).collect()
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

impl Turn {
    /// Waits for the commit under way, and lets `act` give the committer its next turn.
    fn pass(&mut self, act: impl FnOnce(Committer) -> Result<Turn>) -> Result<()> {
        let committer = match std::mem::replace(self, Turn::Failed(StateError::new("a commit was cut short"))) {
            Turn::Idle(committer) => Ok(committer),
            Turn::Committing(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Turn::Failed(error) => Err(error),
        };
        *self = committer.and_then(act).inspect_err(|error| *self = Turn::Failed(error.repeat()))?;
        Ok(())
    }
}

fn open_states(
    states: &[State],
    places: &Places,
    targets: &[Option<Target>],
    cache_bytes: usize,
) -> Result<Vec<Arc<Working>>> {
    let cache_bytes = cache_bytes / states.iter().filter(|state| is_durable(state)).count().max(1);
    let read_stores: Vec<Arc<ReadStore>> = places.stores.iter().cloned().map(ReadStore::new).collect();
    let backing = |state: &State, place: Option<usize>, target: &Option<Target>| match (target, place) {
        (Some(Target { place, state: stored }), _) => {
            let store = places.stores[*place].clone();
            let view = store.view()?;
            if !is_durable(state) {
                return load(state, Stored::new(view, stored.clone()));
            }
            let cache = Cache::new(cache_bytes, view.scan(stored, None, 1)?.entries.is_empty());
            Ok(Backing::Own { store, state: stored.clone(), cache, last_batch: Mutex::new(None) })
        }
        (None, Some(place)) => Ok(Backing::Read {
            store: read_stores[place].clone(),
            state: Box::new(state.clone()),
            cache: Cache::new(cache_bytes, false),
        }),
        (None, None) => InMemory::new(state).map(Backing::Memory),
    };
    let places = states.iter().zip(&places.of_state).zip(targets);
    places.map(|((state, &place), target)| Ok(Arc::new(Working::new(state, backing(state, place, target)?)))).collect()
}

fn load(state: &State, saved: Stored) -> Result<Backing> {
    let memory = InMemory::new(state)?;
    for page in saved.pages(LOADED_ROWS) {
        memory.write(Arc::new(Changes::new(vec![page?])));
    }
    Ok(Backing::Memory(memory))
}
