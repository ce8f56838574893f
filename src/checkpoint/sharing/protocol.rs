//! What processes ask each other about states. A message is some bytes, and after them a header in JSON and its length.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::buffer::Buffer;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::checkpoint::stores::StoreIndex;
use crate::cluster::{Peers, Reply};
use crate::compute::ipc;
use crate::data::Rows;
use crate::plan::state::StateId;
use crate::state::packed::PackedRows;
use crate::state::store::Receipt;
use crate::state::{Result, StateError};

const SAME_RELEASE: &str = "the processes are of one release";

/// A state as the current batch sees it, or else as it was at a committed txid.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StateAt {
    pub state: StateId,
    pub txid: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The bytes are rows of keys. The reply has their values, and a last column that says which were found.
    Get(StateAt),
    /// Gives the handle of a scan of the process's own rows.
    OpenScan { at: StateAt, morsel_rows: usize },
    /// Says whether there was another morsel, and has that in its bytes.
    NextMorsel { handle: u64 },
    /// For a scan or a view.
    Close { handle: u64 },

    /// From the leader. Gives a [`Contribution`] for each written store.
    Stage { txid: u64 },
    /// Gives a [`PartHeader`].
    FetchPart { store: StoreIndex, part: usize },
    /// Gives how many rows of a memory state the follower had.
    CountRows { state: StateId, txid: u64 },
    /// No query will ask for this txid again.
    Release { txid: u64 },

    /// To the leader. Gives the handle of a view.
    OpenView { store: StoreIndex },
    /// The bytes are packed keys. With no view, it reads what is committed now.
    GetStored { state: StateId, view: Option<u64> },
    /// Gives the next cursor.
    ScanStored { state: StateId, view: Option<u64>, cursor: Option<Vec<u8>>, page_rows: usize },
}

/// A follower's changes of one batch to one store.
#[derive(Serialize, Deserialize)]
pub enum Contribution {
    Staged(Receipt),
    /// How many parts the leader must fetch.
    Parts(usize),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum PartHeader {
    /// The bytes are packed rows.
    Changes(StateId),
    Metadata {
        namespace: String,
        name: String,
    },
}

/// The header of a reply, and its bytes.
pub type Answer = Result<(serde_json::Value, Vec<u8>)>;

pub fn answer(header: impl Serialize, bytes: Vec<u8>) -> Answer {
    Ok((serde_json::to_value(header).expect("it is plain data"), bytes))
}

#[derive(Serialize, Deserialize)]
struct Refusal {
    message: String,
    help: Vec<String>,
    is_outage: bool,
}

fn encode(header: &impl Serialize, mut bytes: Vec<u8>) -> Vec<u8> {
    let start = bytes.len();
    serde_json::to_writer(&mut bytes, header).expect("it is plain data");
    bytes.extend((bytes.len() as u64 - start as u64).to_le_bytes());
    bytes
}

fn decode<T: DeserializeOwned>(mut bytes: Vec<u8>) -> (T, Vec<u8>) {
    let (rest, len) = bytes.split_last_chunk().expect(SAME_RELEASE);
    let start = rest.len() - u64::from_le_bytes(*len) as usize;
    let header = serde_json::from_slice(&rest[start..]).expect(SAME_RELEASE);
    bytes.truncate(start);
    (header, bytes)
}

/// From now on, the handler answers this process's requests.
pub fn answer_with(peers: &Peers, handle: impl Fn(Request, Vec<u8>) -> Answer + Send + Sync + 'static) -> Result<()> {
    let handler = move |message: Vec<u8>| {
        let (request, bytes) = decode(message);
        let refusal = match handle(request, bytes) {
            Ok((header, bytes)) => return encode(&Ok::<_, Refusal>(header), bytes),
            Err(StateError::Store { message, help }) => Refusal { message, help, is_outage: false },
            Err(error) => {
                let is_outage = matches!(error, StateError::Unreachable(_));
                Refusal { message: error.to_string(), help: Vec::new(), is_outage }
            }
        };
        encode(&Err::<(), _>(refusal), Vec::new())
    };
    peers.answer_with(Arc::new(handler)).map_err(|error| StateError::new(format!("cannot start a thread: {error}")))
}

/// A request that has been sent.
pub struct Asked(Reply);

pub fn ask(peers: &Peers, process: usize, request: &Request, bytes: Vec<u8>) -> Asked {
    Asked(peers.request(process, encode(request, bytes)))
}

impl Asked {
    pub fn wait<T: DeserializeOwned>(self) -> Result<(T, Vec<u8>)> {
        let reply = self.0.wait().filter(|reply| !reply.is_empty()).ok_or_else(run_has_ended)?;
        match decode::<std::result::Result<T, Refusal>>(reply) {
            (Ok(header), bytes) => Ok((header, bytes)),
            (Err(Refusal { message, is_outage: true, .. }), _) => Err(StateError::Unreachable(message)),
            (Err(Refusal { message, help, .. }), _) => Err(StateError::Store { message, help }),
        }
    }
}

pub fn run_has_ended() -> StateError {
    StateError::new("the other processes no longer have their states")
}

pub fn encode_rows(rows: &Rows) -> Result<Vec<u8>> {
    ipc::encode(rows).map_err(|error| StateError::new(format!("cannot send the rows of a state: {error}")))
}

pub fn decode_rows(bytes: Vec<u8>) -> Rows {
    ipc::decode(Buffer::from_vec(bytes)).expect(SAME_RELEASE)
}

pub fn decode_packed(bytes: &[u8]) -> PackedRows {
    PackedRows::decode(bytes).expect(SAME_RELEASE)
}

/// What a process keeps open for others.
pub struct Handles<T>(Mutex<HashMap<u64, T>>);

impl<T> Default for Handles<T> {
    fn default() -> Handles<T> {
        Handles(Mutex::default())
    }
}

impl<T: Clone> Handles<T> {
    /// No two handles in a process are alike, so a `Close` need not say what it is for.
    pub fn open(&self, value: T) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let handle = NEXT.fetch_add(1, Relaxed);
        self.0.lock().insert(handle, value);
        handle
    }

    pub fn get(&self, handle: u64) -> Result<T> {
        self.0.lock().get(&handle).cloned().ok_or_else(run_has_ended)
    }

    pub fn close(&self, handle: u64) {
        let closed = self.0.lock().remove(&handle);
        drop(closed);
    }
}

/// A handle in another process, which is closed when this is dropped.
pub struct RemoteHandle {
    pub peers: Arc<Peers>,
    process: usize,
    pub handle: u64,
}

impl RemoteHandle {
    pub fn open(peers: &Arc<Peers>, process: usize, request: &Request) -> Result<RemoteHandle> {
        let (handle, _) = ask(peers, process, request, Vec::new()).wait()?;
        Ok(RemoteHandle { peers: peers.clone(), process, handle })
    }
}

impl Drop for RemoteHandle {
    fn drop(&mut self) {
        ask(&self.peers, self.process, &Request::Close { handle: self.handle }, Vec::new());
    }
}
