//! A follower's share of the states.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex};

use super::leader::{SharedStores, is_in_followers};
use super::protocol::{Answer, Contribution, PartHeader, Request, StateAt, answer, answer_with, run_has_ended};
use super::remote_store::RemoteStore;
use super::routed::{OpenScans, RoutedState, answer_get};
use crate::checkpoint::backends::{CACHE_BYTES, open_states};
use crate::checkpoint::committer::{StateLocation, add_to_redo_record, changes_in, state_id_of};
use crate::checkpoint::stores::{CHECKPOINT_STORE, ProgramStores, StoreIndex};
use crate::checkpoint::{metadata, owner_name};
use crate::cluster::Peers;
use crate::plan::state::{Checkpoint, Role, State, StateId, StoreAddress};
use crate::state::packed::ChangeSet;
use crate::state::store::{self, Store, StoreTransaction, retry_while_unreachable};
use crate::state::{BatchState, ReadOnlyState, Result, StateAccess, StateBackend, StateView};
use crate::support::crash;

pub struct FollowerStates {
    peers: Arc<Peers>,
    owner: String,
    declared: Vec<State>,
    own_states: Vec<Arc<BatchState>>,
    /// The written stores.
    stores: Vec<Arc<dyn Store>>,
    locations: Arc<[Option<StateLocation>]>,
    batches: Mutex<EndedBatches>,
    has_ended_batch: Condvar,
    /// By store: what the leader is to fetch of the batch that it is committing.
    parts: Mutex<BTreeMap<StoreIndex, Vec<EncodedPart>>>,
    scans: OpenScans,
}

type EncodedPart = (PartHeader, Vec<u8>);

struct EndedBatches {
    last_txid: u64,
    /// Those of the last batch, by `StateId`, until they are staged.
    changes: Vec<Arc<ChangeSet>>,
    /// By txid and state: the memory states that the leader's queries may still read.
    versions: BTreeMap<u64, BTreeMap<StateId, StateView>>,
}

impl FollowerStates {
    /// Also gives a note on each server that it cannot reach, and so uses through the leader.
    pub fn open(
        peers: &Arc<Peers>,
        checkpoint: Option<&Checkpoint>,
        declared: &[State],
        shared: SharedStores,
    ) -> Result<(Arc<FollowerStates>, Vec<String>)> {
        let located = |sent: Option<(StoreIndex, _)>| {
            sent.map(|(store, descriptor)| StateLocation {
                store,
                descriptor: Arc::new(store::StateDescriptor::from(descriptor)),
            })
        };
        let locations: Arc<[Option<StateLocation>]> = shared.locations.into_iter().map(located).collect();
        let owner = owner_name(checkpoint);
        let (mut stores, mut notes) = (Vec::new(), Vec::new());
        for (index, (label, head)) in shared.stores.into_iter().enumerate() {
            let address = address_of(index, checkpoint, declared, &locations);
            if matches!(address, StoreAddress::Postgres(_) | StoreAddress::Redis(_)) {
                match connect_to_same(address, owner, head) {
                    Ok(store) => {
                        stores.push(store);
                        continue;
                    }
                    Err(reason) => {
                        notes.push(format!("process {} uses {label} through process 0: {reason}", peers.share.index))
                    }
                }
            }
            stores.push(Arc::new(RemoteStore {
                peers: peers.clone(),
                index,
                label: label.into(),
                locations: locations.clone(),
            }));
        }
        let of_state = locations.iter().map(|location| location.as_ref().map(|it| it.store)).collect();
        let written = ProgramStores { all: stores.clone(), written_count: stores.len(), of_state };
        let states = Arc::new(FollowerStates {
            peers: peers.clone(),
            owner: owner.to_owned(),
            declared: declared.to_vec(),
            own_states: open_states(declared, &written, &locations, CACHE_BYTES, peers.share)?,
            stores,
            locations,
            batches: Mutex::new(EndedBatches { last_txid: 0, changes: Vec::new(), versions: BTreeMap::new() }),
            has_ended_batch: Condvar::new(),
            parts: Mutex::default(),
            scans: OpenScans::default(),
        });
        states.record_batch(shared.txid, Vec::new());
        let weak = Arc::downgrade(&states);
        answer_with(peers, move |request, bytes| {
            Weak::upgrade(&weak).ok_or_else(run_has_ended)?.answer(request, bytes)
        })?;
        Ok((states, notes))
    }

    /// By `StateId`, as the current batch sees them.
    pub fn states(&self) -> Vec<Arc<dyn StateAccess>> {
        let whole = |(id, state): (StateId, &State)| -> Arc<dyn StateAccess> {
            let own = self.own_states[id].clone();
            if state.role == Role::Written {
                Arc::new(RoutedState::new(own, &self.peers, id, state, None))
            } else {
                own
            }
        };
        self.declared.iter().enumerate().map(whole).collect()
    }

    /// The batch before must be committed.
    pub fn end_batch(&self, txid: u64) {
        self.parts.lock().clear();
        let changes = self.own_states.iter().map(|state| state.end_batch()).collect();
        self.record_batch(txid, if self.stores.is_empty() { Vec::new() } else { changes });
        crash::point("after a follower has ended a batch");
    }

    fn record_batch(&self, txid: u64, changes: Vec<Arc<ChangeSet>>) {
        let mut views = BTreeMap::new();
        for (id, (state, own)) in self.declared.iter().zip(&self.own_states).enumerate() {
            if let (true, StateBackend::Memory(memory)) = (is_in_followers(state), &own.backend) {
                views.insert(id, memory.view());
            }
        }
        let mut batches = self.batches.lock();
        (batches.last_txid, batches.changes) = (txid, changes);
        if !views.is_empty() {
            batches.versions.insert(txid, views);
        }
        self.has_ended_batch.notify_all();
    }

    /// The leader does not wait for a follower to end a batch before it asks about that batch.
    fn once_ended<T>(&self, txid: u64, read: impl FnOnce(&mut EndedBatches) -> T) -> T {
        let mut batches = self.batches.lock();
        self.has_ended_batch.wait_while(&mut batches, |batches| batches.last_txid < txid);
        read(&mut batches)
    }

    fn view_at(&self, state: StateId, txid: u64) -> Result<StateView> {
        self.once_ended(txid, |batches| batches.versions.get(&txid)?.get(&state).cloned()).ok_or_else(run_has_ended)
    }

    fn own_state(&self, StateAt { state, txid }: StateAt) -> Result<Arc<dyn StateAccess>> {
        let own = self.own_states[state].clone();
        match txid {
            Some(txid) => {
                Ok(Arc::new(ReadOnlyState { codec: own.codec.clone(), view: Some(self.view_at(state, txid)?) }))
            }
            None => Ok(own),
        }
    }

    fn answer(&self, request: Request, bytes: Vec<u8>) -> Answer {
        match request {
            Request::Get(at) => answer_get(&*self.own_state(at)?, bytes),
            Request::OpenScan { at, morsel_rows } => self.scans.open(&*self.own_state(at)?, morsel_rows),
            Request::NextMorsel { handle } => self.scans.next_morsel(handle),
            Request::Close { handle } => {
                self.scans.0.close(handle);
                answer((), Vec::new())
            }
            Request::Stage { txid } => answer(self.stage(txid)?, Vec::new()),
            Request::FetchPart { store, part } => {
                let (header, bytes) = self.parts.lock()[&store][part].clone();
                crash::point("before a follower sends a part of its changes");
                answer(header, bytes)
            }
            Request::CountRows { state, txid } => answer(self.view_at(state, txid)?.row_count()?, Vec::new()),
            Request::Release { txid } => {
                drop(self.once_ended(txid, |batches| batches.versions.remove(&txid)));
                answer((), Vec::new())
            }
            Request::OpenView { .. } | Request::GetStored { .. } | Request::ScanStored { .. } => {
                unreachable!("only the leader is asked this")
            }
        }
    }

    fn stage(&self, txid: u64) -> Result<Vec<Contribution>> {
        let changes = self.once_ended(txid, |batches| std::mem::take(&mut batches.changes));
        let mut contributions = Vec::new();
        for (index, store) in self.stores.iter().enumerate() {
            let mut transaction = StoreTransaction {
                changes: changes_in(index, &self.locations, &changes),
                ..StoreTransaction::default()
            };
            if index == CHECKPOINT_STORE {
                add_to_redo_record(&mut transaction, self.peers.share.index, &self.locations, &changes);
            }
            let is_empty = transaction.changes.is_empty() && transaction.metadata.is_empty();
            if store.can_stage() && !is_empty {
                let receipt = retry_while_unreachable(&**store, || store.stage(&self.owner, &transaction))?;
                contributions.push(Contribution::Staged(receipt));
                crash::point("after a follower has staged its changes in a store");
            } else {
                let parts = self.cut_into_parts(transaction);
                contributions.push(Contribution::Parts(parts.len()));
                self.parts.lock().insert(index, parts);
            }
        }
        Ok(contributions)
    }

    fn cut_into_parts(&self, transaction: StoreTransaction) -> Vec<EncodedPart> {
        let mut parts = Vec::new();
        for (descriptor, changes) in transaction.changes {
            let header = PartHeader::Changes(state_id_of(&descriptor, &self.locations));
            parts.extend(
                metadata::encode_parts(changes.borrow_in_key_order()).into_iter().map(|part| (header.clone(), part)),
            );
        }
        for entry in transaction.metadata {
            parts.push((PartHeader::Metadata { namespace: entry.namespace, name: entry.name }, entry.value));
        }
        parts
    }
}

fn address_of<'a>(
    store: StoreIndex,
    checkpoint: Option<&'a Checkpoint>,
    declared: &'a [State],
    locations: &[Option<StateLocation>],
) -> &'a StoreAddress {
    if let (CHECKPOINT_STORE, Some(checkpoint)) = (store, checkpoint) {
        return &checkpoint.store;
    }
    let first = locations.iter().position(|location| location.as_ref().is_some_and(|it| it.store == store));
    &declared[first.expect("a written store has a state")].store
}

/// On another machine the same address may be another server, as `localhost` is. Only the leader's has its last commit's id.
fn connect_to_same(
    address: &StoreAddress,
    owner: &str,
    head: Option<String>,
) -> std::result::Result<Arc<dyn Store>, String> {
    let store = store::connect(address).map_err(|error| error.to_string())?;
    let seen = store.read_committed_view().and_then(|view| view.head(owner)).map_err(|error| error.to_string())?;
    if seen.map(|seen| seen.to_string()) == head {
        Ok(store)
    } else {
        Err("it finds another database at that address".into())
    }
}
