//! Reads what is committed, with no lock, and creates nothing. Another process may be running the program.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::metadata::{MetadataReader, RegisteredState};
use super::stores::{CHECKPOINT_STORE, Connect, ProgramStores, StoreIndex, is_written};
use super::{owner_name, refusals};
use crate::plan::state::{Checkpoint, Role, State, StateSchema};
use crate::sources::Progress;
use crate::state::packed::ChangeSet;
use crate::state::store::{self, RandomId, StateDescriptor, StoreHead, StoreView, find_state};
use crate::state::{MemoryTable, ReadOnlyState, Result, Snapshot, StateAccess, StateCodec, StateView, errors};

/// `None` if the state is not stored yet. One in `memory()` is looked for in the checkpoint.
pub fn schema(checkpoint: Option<&Checkpoint>, state: &State) -> Result<Option<StateSchema>> {
    let stores = ProgramStores::connect(&store::connect, checkpoint, std::slice::from_ref(state))?;
    let Some(store) = stores.of_state[0] else { return Ok(None) };
    let stored = find_state(&*stores.all[store].view()?, owner_name(checkpoint), state)?;
    Ok(stored.map(|stored| stored.schema.clone()))
}

/// How far the source with this key has been read.
pub fn progress(checkpoint: &Checkpoint, source_key: &str) -> Result<Progress> {
    let mut sources = read_metadata(checkpoint, |metadata| metadata.progress(source_key))?;
    Ok(sources.remove(source_key).unwrap_or_default())
}

/// The names of the states that the checkpoint's last run wrote, without those of windows.
pub fn written_states(checkpoint: &Checkpoint) -> Result<Vec<String>> {
    read_metadata(checkpoint, |metadata| metadata.last_written_states())
}

fn read_metadata<T>(checkpoint: &Checkpoint, read: impl FnOnce(&MetadataReader) -> Result<T>) -> Result<T> {
    let store = store::connect(&checkpoint.store)?;
    read(&MetadataReader::open(&*store, &checkpoint.name)?)
}

/// The states at the last committed txid. One that is not stored is empty. So is a table, until the caller fills it.
pub fn snapshot(checkpoint: Option<&Checkpoint>, states: &[State]) -> Result<Snapshot> {
    snapshot_with(&store::connect, checkpoint, states)
}

pub(super) fn snapshot_with(connect: Connect, checkpoint: Option<&Checkpoint>, states: &[State]) -> Result<Snapshot> {
    let stores = ProgramStores::connect(connect, checkpoint, states)?;
    let (txid, views) = consistent_views(&stores, checkpoint, states)?;
    let mut accesses: Vec<Arc<dyn StateAccess>> = Vec::new();
    for ((state, view), store) in states.iter().zip(views).zip(&stores.of_state) {
        if state.role == Role::Table {
            accesses.push(Arc::new(MemoryTable::new(state)?));
            continue;
        }
        if let (Some(view), Some(store)) = (&view, store) {
            view.check_schema(state, stores.label(*store))?;
        }
        accesses.push(Arc::new(ReadOnlyState { codec: StateCodec::new(state), view }));
    }
    Ok(Snapshot { txid, states: accesses })
}

/// The last committed txid, and how many rows each state has.
pub fn sizes(checkpoint: Option<&Checkpoint>, states: &[State]) -> Result<(u64, Vec<u64>)> {
    let stores = ProgramStores::connect(&store::connect, checkpoint, states)?;
    let (txid, views) = consistent_views(&stores, checkpoint, states)?;
    let row_count = |view: Option<StateView>| match view {
        Some(view) => view.row_count(),
        None => Ok(0),
    };
    Ok((txid, views.into_iter().map(row_count).collect::<Result<_>>()?))
}

/// The last committed txid, and a view of each state as it was then.
///
/// The checkpoint's view is opened first, so a commit that comes in between can put another store ahead of it. A failure
/// is therefore tried again, and counts only once the checkpoint has not moved from one try to the next.
fn consistent_views(
    stores: &ProgramStores,
    checkpoint: Option<&Checkpoint>,
    states: &[State],
) -> Result<(u64, Vec<Option<StateView>>)> {
    let mut head_at_last_failure = None;
    loop {
        let mut reader = CommittedReader::open(stores, checkpoint)?;
        match reader.state_views(states) {
            Ok(views) => return Ok((reader.txid(), views)),
            Err(error) if head_at_last_failure == Some(reader.checkpoint_head) => return Err(error),
            Err(_) => head_at_last_failure = Some(reader.checkpoint_head),
        }
    }
}

/// One try at reading all of the stores at one txid.
struct CommittedReader<'a> {
    stores: &'a ProgramStores,
    views: Vec<Arc<dyn StoreView>>,
    owner: &'a str,
    checkpoint_head: Option<StoreHead>,
    /// Read for the first written state that is not found in the checkpoint's store.
    registered: Option<BTreeMap<RandomId, RegisteredState>>,
    /// Read when a store is first found to be behind.
    pending_changes: Option<BTreeMap<RandomId, ChangeSet>>,
}

impl<'a> CommittedReader<'a> {
    fn open(stores: &'a ProgramStores, checkpoint: Option<&'a Checkpoint>) -> Result<CommittedReader<'a>> {
        let views = stores.views()?;
        let checkpoint_head = match checkpoint {
            Some(checkpoint) => views[CHECKPOINT_STORE].head(&checkpoint.name)?,
            None => None,
        };
        let owner = owner_name(checkpoint);
        Ok(CommittedReader { stores, views, owner, checkpoint_head, registered: None, pending_changes: None })
    }

    fn txid(&self) -> u64 {
        self.checkpoint_head.map_or(0, |head| head.txid)
    }

    fn state_views(&mut self, states: &[State]) -> Result<Vec<Option<StateView>>> {
        let mut views = Vec::new();
        for (state, &store) in states.iter().zip(&self.stores.of_state) {
            views.push(match store {
                Some(store) => self.state_view(state, store)?,
                None => None,
            });
        }
        Ok(views)
    }

    fn state_view(&mut self, state: &State, store: StoreIndex) -> Result<Option<StateView>> {
        let store_view = self.views[store].clone();
        let stored = find_state(&*store_view, self.owner, state)?;
        // A commit reaches the checkpoint's store at once, and the stores of other programs never.
        if !is_written(state) || (store == CHECKPOINT_STORE && stored.is_some()) {
            return Ok(stored.map(|descriptor| StateView::new(store_view, descriptor)));
        }
        let txid = self.txid();
        let registered = self.registered()?;
        let Some(descriptor) = stored else {
            if txid > 0 && registered.values().any(|registered| registered.is_current_for(state)) {
                return Err(errors::state_missing(self.stores.label(store), &state.name));
            }
            return Ok(None);
        };
        let overlay = self.missing_changes(&descriptor, store)?;
        Ok(Some(StateView { store_view, descriptor, overlay }))
    }

    /// The redo record's changes for a state, if its store is still one txid behind the checkpoint.
    fn missing_changes(&mut self, state: &StateDescriptor, store: StoreIndex) -> Result<Option<Arc<ChangeSet>>> {
        if state.owner != self.owner {
            return Ok(None);
        }
        let (label, checkpoint_label) = (self.stores.label(store), self.stores.label(CHECKPOINT_STORE));
        let store_txid = match (self.views[store].head(self.owner)?, self.checkpoint_head) {
            (Some(head), Some(checkpoint)) if head.checkpoint_id == checkpoint.checkpoint_id => head.txid,
            _ => return Err(refusals::of_another_checkpoint(label, self.owner, checkpoint_label)),
        };
        let txid = self.txid();
        let is_still_written = self.registered()?.get(&state.id).is_some_and(|state| state.left_at.is_none());
        if store_txid == txid || (store_txid < txid && !is_still_written) {
            return Ok(None);
        }
        match self.pending_changes()?.remove(&state.id) {
            Some(changes) if store_txid + 1 == txid => Ok(Some(Arc::new(changes))),
            _ => Err(refusals::out_of_step(label, store_txid, checkpoint_label, txid)),
        }
    }

    fn metadata(&self) -> MetadataReader<'a> {
        MetadataReader::new(self.views[CHECKPOINT_STORE].clone(), self.stores.label(CHECKPOINT_STORE), self.owner)
    }

    fn registered(&mut self) -> Result<&BTreeMap<RandomId, RegisteredState>> {
        if self.registered.is_none() {
            self.registered = Some(self.metadata().registered_states()?);
        }
        Ok(self.registered.get_or_insert_default())
    }

    fn pending_changes(&mut self) -> Result<&mut BTreeMap<RandomId, ChangeSet>> {
        if self.pending_changes.is_none() {
            self.pending_changes = Some(self.metadata().pending_changes()?);
        }
        Ok(self.pending_changes.get_or_insert_default())
    }
}
