//! The leader's side: it tells the followers where the states are, serves them its keys and its stores, and gathers their
//! changes for a commit.

use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};

use super::protocol::{
    Answer, Asked, Contribution, Handles, PartHeader, Request, answer, answer_with, ask, decode_packed, run_has_ended,
};
use super::routed::{OpenScans, RoutedState, answer_get};
use crate::checkpoint::committer::{Committer, StateLocation};
use crate::checkpoint::stores::StoreIndex;
use crate::cluster::Peers;
use crate::plan::state::{Role, State, StateId, StoreAddress};
use crate::state::packed::ChangeSet;
use crate::state::store::{
    MetadataEntry, Part, SentDescriptor, Store, StoreTransaction, StoreView, retry_while_unreachable,
};
use crate::state::{BatchState, Result, StateAccess};
use crate::support::crash;

/// What a follower needs in order to open its share of the states.
#[derive(Clone, Serialize, Deserialize)]
pub struct SharedStores {
    pub(super) txid: u64,
    /// The label and the head of each written store.
    pub(super) stores: Vec<(String, Option<String>)>,
    /// By `StateId`.
    pub(super) locations: Vec<Option<(StoreIndex, SentDescriptor)>>,
}

pub struct Followers {
    peers: Arc<Peers>,
    pub shared_stores: SharedStores,
    declared: Vec<State>,
    own_states: Vec<Arc<BatchState>>,
    stores: Vec<Arc<dyn Store>>,
    locations: Vec<Option<StateLocation>>,
    scans: OpenScans,
    views: Handles<Arc<dyn StoreView>>,
}

/// Until it is dropped, the followers keep their memory states as they were at this txid.
pub struct RemoteVersion {
    peers: Arc<Peers>,
    pub txid: u64,
}

impl Drop for RemoteVersion {
    fn drop(&mut self) {
        for follower in 1..self.peers.share.count {
            ask(&self.peers, follower, &Request::Release { txid: self.txid }, Vec::new());
        }
    }
}

/// Whether a query must ask the followers for the state's rows.
pub(super) fn is_in_followers(state: &State) -> bool {
    state.role == Role::Written && state.store == StoreAddress::Memory
}

impl Followers {
    pub fn new(
        peers: &Arc<Peers>,
        declared: &[State],
        own_states: &[Arc<BatchState>],
        committer: &Committer,
    ) -> Result<Arc<Followers>> {
        let stores =
            committer.stores.iter().map(|it| (it.store.label().to_owned(), it.head.map(|head| head.to_string())));
        let sent = |location: &Option<StateLocation>| {
            location.as_ref().map(|it| (it.store, SentDescriptor::from(&*it.descriptor)))
        };
        let shared_stores = SharedStores {
            txid: committer.txid(),
            stores: stores.collect(),
            locations: committer.locations.iter().map(sent).collect(),
        };
        let followers = Arc::new(Followers {
            peers: peers.clone(),
            shared_stores,
            declared: declared.to_vec(),
            own_states: own_states.to_vec(),
            stores: committer.stores.iter().map(|locked| locked.store.clone()).collect(),
            locations: committer.locations.clone(),
            scans: OpenScans::default(),
            views: Handles::default(),
        });
        let weak = Arc::downgrade(&followers);
        answer_with(peers, move |request, bytes| {
            Weak::upgrade(&weak).ok_or_else(run_has_ended)?.answer(request, bytes)
        })?;
        Ok(followers)
    }

    fn answer(&self, request: Request, bytes: Vec<u8>) -> Answer {
        match request {
            Request::Get(at) => answer_get(&*self.own_states[at.state], bytes),
            Request::OpenScan { at, morsel_rows } => self.scans.open(&*self.own_states[at.state], morsel_rows),
            Request::NextMorsel { handle } => self.scans.next_morsel(handle),
            Request::Close { handle } => {
                self.scans.0.close(handle);
                self.views.close(handle);
                answer((), Vec::new())
            }
            Request::OpenView { store } => answer(self.views.open(self.stores[store].view()?), Vec::new()),
            Request::GetStored { state, view } => {
                let (view, location) = self.view_of(state, view)?;
                answer((), view.get(&location.descriptor, &decode_packed(&bytes))?.encode())
            }
            Request::ScanStored { state, view, cursor, page_rows } => {
                let (view, location) = self.view_of(state, view)?;
                let page = view.scan(&location.descriptor, cursor.as_deref(), page_rows)?;
                answer(page.next_cursor, page.rows.encode())
            }
            Request::Stage { .. } | Request::FetchPart { .. } | Request::CountRows { .. } | Request::Release { .. } => {
                unreachable!("only the leader asks this")
            }
        }
    }

    fn view_of(&self, state: StateId, handle: Option<u64>) -> Result<(Arc<dyn StoreView>, &StateLocation)> {
        let location = self.locations[state].as_ref().expect("a follower reads only the states that the run writes");
        match handle {
            Some(handle) => Ok((self.views.get(handle)?, location)),
            None => Ok((self.stores[location.store].read_committed_view()?, location)),
        }
    }

    /// The state as the current batch sees it.
    pub fn whole_state(&self, id: StateId) -> Arc<dyn StateAccess> {
        let (own, state) = (self.own_states[id].clone(), &self.declared[id]);
        if state.role == Role::Written { Arc::new(RoutedState::new(own, &self.peers, id, state, None)) } else { own }
    }

    /// `None` if no query would ask the followers for anything. There must be only one for each txid.
    pub fn version(&self, txid: u64) -> Option<Arc<RemoteVersion>> {
        if !self.declared.iter().any(is_in_followers) {
            return None;
        }
        Some(Arc::new(RemoteVersion { peers: self.peers.clone(), txid }))
    }

    /// The state at a committed txid. `own` has the leader's keys of a memory state, and all keys of any other.
    pub fn whole_state_at(
        &self,
        id: StateId,
        own: Arc<dyn StateAccess>,
        version: &Arc<RemoteVersion>,
    ) -> Arc<dyn StateAccess> {
        if !is_in_followers(&self.declared[id]) {
            return own;
        }
        Arc::new(RoutedState::new(own, &self.peers, id, &self.declared[id], Some(version.clone())))
    }

    /// How many rows of a memory state are in the followers.
    pub fn row_count(&self, state: StateId, version: &RemoteVersion) -> Result<u64> {
        if !is_in_followers(&self.declared[state]) {
            return Ok(0);
        }
        let counts = self.ask_all(&Request::CountRows { state, txid: version.txid });
        counts.into_iter().map(|asked| Ok(asked.wait::<u64>()?.0)).sum()
    }

    fn ask_all(&self, request: &Request) -> Vec<Asked> {
        (1..self.peers.share.count).map(|follower| ask(&self.peers, follower, request, Vec::new())).collect()
    }

    /// Has the followers stage a batch, and adds what they have to the transaction of each written store.
    pub fn add_changes(self: &Arc<Self>, txid: u64, owner: &str, transactions: &mut [StoreTransaction]) -> Result<()> {
        let asked = self.ask_all(&Request::Stage { txid });
        // The leader's own changes are sorted while the followers work.
        for (store, transaction) in self.stores.iter().zip(&*transactions) {
            if store.can_stage() {
                transaction.changes.iter().for_each(|(_, changes)| _ = changes.in_key_order());
            }
        }
        for (follower, asked) in (1..).zip(asked) {
            let (contributions, _) = asked.wait::<Vec<Contribution>>()?;
            for (index, contribution) in contributions.into_iter().enumerate() {
                let (store, transaction) = (&self.stores[index], &mut transactions[index]);
                let count = match contribution {
                    Contribution::Staged(receipt) => {
                        transaction.staged.push(receipt);
                        continue;
                    }
                    Contribution::Parts(count) => count,
                };
                for part in (0..count).map(|number| self.part(follower, index, number)) {
                    if store.can_stage() {
                        let part = part()?;
                        transaction.staged.push(retry_while_unreachable(&**store, || store.stage(owner, &part))?);
                    } else {
                        transaction.parts.push(part);
                    }
                }
            }
        }
        crash::point("after the followers have staged a batch");
        Ok(())
    }

    fn part(self: &Arc<Self>, follower: usize, store: StoreIndex, part: usize) -> Part {
        let followers = self.clone();
        Box::new(move || {
            let (header, bytes) =
                ask(&followers.peers, follower, &Request::FetchPart { store, part }, Vec::new()).wait()?;
            let mut transaction = StoreTransaction::default();
            match header {
                PartHeader::Changes(state) => {
                    let location = followers.locations[state].as_ref().expect("a state with changes is stored");
                    let changes = Arc::new(ChangeSet::new(vec![decode_packed(&bytes)]));
                    transaction.changes.push((location.descriptor.clone(), changes));
                }
                PartHeader::Metadata { namespace, name } => {
                    transaction.metadata.push(MetadataEntry::new(namespace, name, bytes))
                }
            }
            Ok(transaction)
        })
    }
}
