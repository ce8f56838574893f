//! A state as a whole, from one of the processes that share it. Each key is read from its owner, and from no other process.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, UInt32Array};
use parking_lot::Mutex;

use super::RemoteVersion;
use super::protocol::{Answer, Handles, RemoteHandle, Request, StateAt, answer, ask, decode_rows, encode_rows};
use crate::cluster::Peers;
use crate::compute::{hash, select};
use crate::data::Rows;
use crate::plan::state::{State, StateId, StoreAddress};
use crate::state::{FoundRows, Result, StateAccess, StateScan};

pub struct RoutedState {
    own: Arc<dyn StateAccess>,
    peers: Arc<Peers>,
    at: StateAt,
    key_count: usize,
    /// Otherwise the store has the rows of all processes, and a scan needs none of those.
    is_in_memory: bool,
    /// Keeps the rows of a committed txid in the followers.
    _version: Option<Arc<RemoteVersion>>,
}

impl RoutedState {
    /// `own` has this process's keys. With no version, it is the state as the current batch sees it.
    pub fn new(
        own: Arc<dyn StateAccess>,
        peers: &Arc<Peers>,
        id: StateId,
        state: &State,
        version: Option<Arc<RemoteVersion>>,
    ) -> RoutedState {
        let at = StateAt { state: id, txid: version.as_ref().map(|version| version.txid) };
        let (key_count, is_in_memory) = (state.schema.keys.len(), state.store == StoreAddress::Memory);
        RoutedState { own, peers: peers.clone(), at, key_count, is_in_memory, _version: version }
    }

    fn owns_all(&self, rows: &Rows) -> bool {
        hash::owned_rows(&rows.columns[..self.key_count], rows.len, self.peers.share).count_set_bits() == rows.len
    }
}

/// The values, and then whether each was found.
fn into_rows(FoundRows { mut rows, is_found }: FoundRows) -> Rows {
    rows.columns.push(Arc::new(BooleanArray::new(is_found, None)));
    rows
}

impl StateAccess for RoutedState {
    fn get(&self, keys: &Rows) -> Result<FoundRows> {
        let share = self.peers.share;
        let owners = hash::owners_of(&keys.columns, keys.len, share);
        if owners.iter().all(|&owner| owner as usize == share.index) {
            return self.own.get(keys);
        }
        let mut asked = Vec::new();
        for (owner, keys) in select::split_rows(keys, &owners, share.count) {
            let is_own = owner as usize == share.index;
            let reply = if is_own {
                None
            } else {
                Some(ask(&self.peers, owner as usize, &Request::Get(self.at), encode_rows(&keys)?))
            };
            asked.push((keys, reply));
        }
        let mut by_owner = Vec::new();
        for (keys, reply) in asked {
            by_owner.push(match reply {
                Some(reply) => decode_rows(reply.wait::<()>()?.1),
                None => into_rows(self.own.get(&keys)?),
            });
        }
        let mut positions = vec![0; keys.len];
        for (position, &row) in (0..).zip(select::bucket_order(&owners, share.count).0.values()) {
            positions[row as usize] = position;
        }
        let mut rows = select::take_rows(&select::concat_rows(&by_owner), &UInt32Array::from(positions));
        let is_found = rows.columns.pop().expect("it was added last").as_boolean().values().clone();
        Ok(FoundRows { rows, is_found })
    }

    fn get_with_writes(&self, keys: &Rows) -> Result<FoundRows> {
        debug_assert!(self.owns_all(keys));
        self.own.get_with_writes(keys)
    }

    fn scan(&self, morsel_rows: usize) -> Result<StateScan> {
        let mut scan = self.own.scan(morsel_rows)?;
        let share = self.peers.share;
        for process in (0..share.count).filter(|&process| self.is_in_memory && process != share.index) {
            let remote = RemoteHandle::open(&self.peers, process, &Request::OpenScan { at: self.at, morsel_rows })?;
            let next_morsel = move || {
                let request = Request::NextMorsel { handle: remote.handle };
                match ask(&remote.peers, process, &request, Vec::new()).wait() {
                    Ok((true, bytes)) => Some(Ok(decode_rows(bytes))),
                    Ok((false, _)) => None,
                    Err(error) => Some(Err(error)),
                }
            };
            scan = Box::new(scan.chain(std::iter::from_fn(next_morsel)));
        }
        Ok(scan)
    }

    fn put(&self, rows: Rows) {
        debug_assert!(self.owns_all(&rows));
        self.own.put(rows);
    }

    fn delete(&self, keys: Rows) {
        debug_assert!(self.owns_all(&keys));
        self.own.delete(keys);
    }
}

/// The owner's side.
#[derive(Default)]
pub struct OpenScans(pub Handles<Arc<Mutex<StateScan>>>);

impl OpenScans {
    pub fn open(&self, own: &dyn StateAccess, morsel_rows: usize) -> Answer {
        answer(self.0.open(Arc::new(Mutex::new(own.scan(morsel_rows)?))), Vec::new())
    }

    pub fn next_morsel(&self, handle: u64) -> Answer {
        match self.0.get(handle)?.lock().next() {
            Some(rows) => answer(true, encode_rows(&rows?)?),
            None => answer(false, Vec::new()),
        }
    }
}

pub fn answer_get(own: &dyn StateAccess, keys: Vec<u8>) -> Answer {
    answer((), encode_rows(&into_rows(own.get(&decode_rows(keys))?))?)
}
