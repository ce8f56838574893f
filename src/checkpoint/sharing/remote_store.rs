//! A store that a follower reads through the leader. It has only what the states of a running program need.

use std::sync::Arc;

use super::protocol::{RemoteHandle, Request, ask, decode_packed};
use crate::checkpoint::committer::{StateLocation, state_id_of};
use crate::checkpoint::stores::StoreIndex;
use crate::cluster::{LEADER, Peers};
use crate::state::packed::PackedRows;
use crate::state::store::{Lease, MetadataEntry, ScanPage, StateDescriptor, Store, StoreHead, StoreView};
use crate::state::{Result, StateError};

#[derive(Clone)]
pub struct RemoteStore {
    pub peers: Arc<Peers>,
    pub index: StoreIndex,
    pub label: Arc<str>,
    /// By `StateId`.
    pub locations: Arc<[Option<StateLocation>]>,
}

impl RemoteStore {
    fn leader_only<T>(&self) -> Result<T> {
        Err(StateError::new(format!("only process 0 can do this in {}", self.label)))
    }
}

impl Store for RemoteStore {
    fn label(&self) -> &str {
        &self.label
    }

    fn identity(&self) -> &str {
        &self.label
    }

    fn view(&self) -> Result<Arc<dyn StoreView>> {
        let snapshot = RemoteHandle::open(&self.peers, LEADER, &Request::OpenView { store: self.index })?;
        Ok(Arc::new(RemoteView { store: self.clone(), snapshot: Some(snapshot) }))
    }

    fn read_committed_view(&self) -> Result<Arc<dyn StoreView>> {
        Ok(Arc::new(RemoteView { store: self.clone(), snapshot: None }))
    }

    fn lock(&self, _: &str) -> Result<Box<dyn Lease>> {
        self.leader_only()
    }
}

struct RemoteView {
    store: RemoteStore,
    snapshot: Option<RemoteHandle>,
}

impl RemoteView {
    fn handle(&self) -> Option<u64> {
        self.snapshot.as_ref().map(|snapshot| snapshot.handle)
    }
}

impl StoreView for RemoteView {
    fn get(&self, state: &StateDescriptor, keys: &PackedRows) -> Result<PackedRows> {
        let request = Request::GetStored { state: state_id_of(state, &self.store.locations), view: self.handle() };
        let ((), values) = ask(&self.store.peers, LEADER, &request, keys.encode()).wait()?;
        Ok(decode_packed(&values))
    }

    fn scan(&self, state: &StateDescriptor, cursor: Option<&[u8]>, page_rows: usize) -> Result<ScanPage> {
        let (state, cursor) = (state_id_of(state, &self.store.locations), cursor.map(<[u8]>::to_vec));
        let request = Request::ScanStored { state, view: self.handle(), cursor, page_rows };
        let (next_cursor, rows) = ask(&self.store.peers, LEADER, &request, Vec::new()).wait()?;
        Ok(ScanPage { rows: decode_packed(&rows), next_cursor })
    }

    fn head(&self, _: &str) -> Result<Option<StoreHead>> {
        self.store.leader_only()
    }

    fn metadata(&self, _: &str, _: &str) -> Result<Vec<MetadataEntry>> {
        self.store.leader_only()
    }

    fn states(&self) -> Result<Vec<StateDescriptor>> {
        self.store.leader_only()
    }

    fn has_foreign_object(&self, _: &str) -> Result<bool> {
        self.store.leader_only()
    }

    fn row_count(&self, _: &StateDescriptor) -> Result<u64> {
        self.store.leader_only()
    }
}
