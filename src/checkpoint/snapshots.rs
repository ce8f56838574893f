//! Snapshots for the queries of the process that runs the program.
//!
//! A batch reaches the memory states first, and then the stores one after another, yet a query must see all states at one
//! txid. So the last committed batch, and the one that is being committed, each keep a [`BatchVersion`]: the memory states
//! as that batch left them, and its changes, which are laid over any store that does not have them yet.
//!
//! The leader of a cluster has only its own changes. So there a query waits until every store has the batch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;

use super::sharing::RemoteVersion;
use super::stores::{CHECKPOINT_STORE, ProgramStores};
use crate::state::packed::ChangeSet;
use crate::state::store::StoreView;
use crate::state::{BatchState, Result, StateBackend, StateError, StateView, errors};

/// A try fails only if two whole commits pass while the views are being opened.
const MAX_TRIES: usize = 1000;
const CATCH_UP_PAUSE: Duration = Duration::from_millis(2);
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(30);

/// The states at the end of one batch.
pub struct BatchVersion {
    pub txid: u64,
    /// The same for the memory states of the followers.
    pub in_followers: Option<Arc<RemoteVersion>>,
    /// By `StateId`. `None` for a state that is not in memory.
    memory_views: Vec<Option<StateView>>,
    /// By `StateId`. Empty for the version at which a run starts, which every store has.
    changes: Vec<Arc<ChangeSet>>,
}

impl BatchVersion {
    pub fn capture(
        txid: u64,
        states: &[Arc<BatchState>],
        changes: Vec<Arc<ChangeSet>>,
        in_followers: Option<Arc<RemoteVersion>>,
    ) -> Arc<BatchVersion> {
        let memory_view = |state: &Arc<BatchState>| match &state.backend {
            StateBackend::Memory(memory) => Some(memory.view()),
            StateBackend::Owned(_) | StateBackend::External(_) => None,
        };
        Arc::new(BatchVersion { txid, in_followers, memory_views: states.iter().map(memory_view).collect(), changes })
    }
}

#[derive(Clone)]
struct LiveVersions {
    committed: Arc<BatchVersion>,
    committing: Option<Arc<BatchVersion>>,
}

pub struct SnapshotManager {
    versions: RwLock<LiveVersions>,
    stores: ProgramStores,
    owner: String,
    has_followers: bool,
}

/// The view that a snapshot has opened of one store.
#[derive(Clone)]
struct OpenStore {
    view: Arc<dyn StoreView>,
    /// `None` if this run writes no state in the store.
    txid: Option<u64>,
}

impl SnapshotManager {
    pub fn new(
        committed: Arc<BatchVersion>,
        stores: ProgramStores,
        owner: &str,
        has_followers: bool,
    ) -> SnapshotManager {
        let versions = RwLock::new(LiveVersions { committed, committing: None });
        SnapshotManager { versions, stores, owner: owner.into(), has_followers }
    }

    pub fn committed(&self) -> Arc<BatchVersion> {
        self.versions.read().committed.clone()
    }

    pub fn committed_txid(&self) -> u64 {
        self.versions.read().committed.txid
    }

    /// It must be called before any store gets the batch.
    pub fn begin_commit(&self, version: Arc<BatchVersion>) {
        self.versions.write().committing = Some(version);
    }

    /// No crash can now undo the batch whose commit was begun.
    pub fn mark_committed(&self) {
        let mut versions = self.versions.write();
        versions.committed = versions.committing.take().expect("a commit was begun");
    }

    pub fn throttle_query(&self) {
        for store in &self.stores.all {
            store.throttle_query();
        }
    }

    /// The committed version, and a view of each state as it was then.
    pub fn consistent_views(&self, states: &[Arc<BatchState>]) -> Result<(Arc<BatchVersion>, Vec<Option<StateView>>)> {
        let (start, mut tries) = (Instant::now(), 0);
        while tries < MAX_TRIES {
            let open_stores = self.open_stores(states)?;
            // The versions are read after the views are opened, so they know every batch that the views have.
            let Some(version) = self.version_for(&open_stores) else {
                tries += 1;
                continue;
            };
            let is_behind = |open: &OpenStore| open.txid.is_some_and(|txid| txid < version.txid);
            if self.has_followers && open_stores.iter().flatten().any(is_behind) {
                if start.elapsed() > CATCH_UP_TIMEOUT {
                    return Err(StateError::new(format!("a store is still being given batch {}", version.txid)));
                }
                drop(open_stores);
                std::thread::sleep(CATCH_UP_PAUSE);
                continue;
            }
            let views = states.iter().enumerate().map(|(id, state)| self.state_view(id, state, &open_stores, &version));
            let views = views.collect::<Result<_>>()?;
            return Ok((version, views));
        }
        Err(errors::write_conflict(self.stores.label(CHECKPOINT_STORE)))
    }

    /// By `StoreIndex`. A store that has only copies of memory states, and what operators hold, is not opened.
    fn open_stores(&self, states: &[Arc<BatchState>]) -> Result<Vec<Option<OpenStore>>> {
        let mut open_stores = vec![None; self.stores.all.len()];
        for (state, &store) in states.iter().zip(&self.stores.of_state) {
            let Some(store) = store else { continue };
            if matches!(state.backend, StateBackend::Memory(_)) || state.is_of_operator() {
                continue;
            }
            let open = match &mut open_stores[store] {
                Some(open) => open,
                unopened => unopened.insert(OpenStore { view: self.stores.all[store].view()?, txid: None }),
            };
            if matches!(state.backend, StateBackend::Owned(_)) && open.txid.is_none() {
                open.txid = Some(open.view.head(&self.owner)?.map_or(0, |head| head.txid));
            }
        }
        Ok(open_stores)
    }

    /// The latest committed version, unless some store is more than that version's one batch away from it.
    fn version_for(&self, open_stores: &[Option<OpenStore>]) -> Option<Arc<BatchVersion>> {
        let store_txids: Vec<u64> = open_stores.iter().flatten().filter_map(|open| open.txid).collect();
        let LiveVersions { committed, committing } = self.versions.read().clone();
        let version = match committing {
            // A batch that any store has is committed, even if it has not been marked so yet.
            Some(committing) if store_txids.contains(&committing.txid) => committing,
            _ => committed,
        };
        if store_txids.iter().any(|&txid| txid != version.txid && txid + 1 != version.txid) {
            return None;
        }
        Some(version)
    }

    fn state_view(
        &self,
        id: usize,
        state: &BatchState,
        open_stores: &[Option<OpenStore>],
        version: &BatchVersion,
    ) -> Result<Option<StateView>> {
        let open = self.stores.of_state[id].and_then(|store| open_stores[store].clone());
        match (&state.backend, open) {
            (StateBackend::Owned(owned), Some(open)) => {
                let is_behind = open.txid != Some(version.txid);
                let overlay = if is_behind { version.changes.get(id).cloned() } else { None };
                Ok(Some(StateView { store_view: open.view, descriptor: owned.descriptor.clone(), overlay }))
            }
            (StateBackend::External(external), Some(open)) => external.find_in(open.view),
            _ => Ok(version.memory_views[id].clone()),
        }
    }
}
