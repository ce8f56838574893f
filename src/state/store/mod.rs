//! What a store must do. It knows nothing of batches, sinks or recovery.
//!
//! A store holds, for each checkpoint name, a [`Head`] and some [`Note`]s, and any number of states. A [`View`] reads
//! them as of one moment, and a [`Lease`] changes them atomically. `memory`, `sqlite`, `postgres` and `redis`
//! implement this, and `tests` is one suite for all. `schema`, `names` and `text` have the spellings that stores share,
//! and `remote` what the two servers do.

mod memory;
mod names;
mod postgres;
mod redis;
mod remote;
mod schema;
mod sqlite;
#[cfg(test)]
mod tests;
mod text;

use std::hash::BuildHasher;
use std::sync::Arc;

pub use self::memory::MemoryStore;
use super::Result;
use super::packed::{Changes, Entries};
use crate::plan::state::{StateSchema, StoreAddress};

/// Creates nothing.
pub fn connect(address: &StoreAddress) -> Result<Arc<dyn Store>> {
    Ok(match address {
        StoreAddress::Memory => Arc::new(MemoryStore::default()),
        StoreAddress::Sqlite(path) => Arc::new(sqlite::SqliteStore::new(path)?),
        StoreAddress::Postgres(url) => Arc::new(postgres::PostgresStore::new(url)?),
        StoreAddress::Redis(url) => Arc::new(redis::RedisStore::new(url)?),
    })
}

/// How a checkpoint writes an address down. It must hold no password.
pub fn spell_address(address: &StoreAddress) -> String {
    match address {
        StoreAddress::Memory => "memory".into(),
        StoreAddress::Sqlite(path) => format!("sqlite:{path}"),
        StoreAddress::Postgres(url) | StoreAddress::Redis(url) => url.identity(),
    }
}

/// `None` unless the spelling is enough to reach a durable store.
pub fn parse_address(spelled: &str) -> Option<StoreAddress> {
    spelled.strip_prefix("sqlite:").map(|path| StoreAddress::Sqlite(path.into()))
}

pub trait Store: Send + Sync {
    /// What messages call it.
    fn label(&self) -> &str;

    /// The same for every spelling of its address. It is stored, so it must hold no password.
    fn identity(&self) -> &str;

    /// It takes no lock and creates nothing. A store that does not exist is empty. One in a newer format is refused.
    fn view(&self) -> Result<Arc<dyn View>>;

    /// A view in which each read may see a later moment than the one before. It can be much cheaper.
    fn glimpse(&self) -> Result<Arc<dyn View>> {
        self.view()
    }

    /// Whether a run that is alive can lose its lock, as with a connection.
    fn can_lose_lock(&self) -> bool {
        false
    }

    /// A query calls this before it opens any view. It may wait a little, if the store needs a moment with no readers.
    fn admit_query(&self) {}

    /// The sole right to write under this checkpoint name. It is refused while a live run has it.
    fn lock(&self, owner: &str) -> Result<Box<dyn Lease>>;
}

/// Dropping it gives up the lock.
pub trait Lease: Send {
    /// Does all of it or none, and only if the lock is still held and the head is `transaction.from`. Once a view shows
    /// it, it is as durable as the store can make it. After an error, it may or may not have been done.
    fn commit(&mut self, transaction: &Transaction) -> Result<()>;
}

/// A store as it was at one moment. Holding a view holds up no commit.
pub trait View: Send + Sync {
    fn head(&self, owner: &str) -> Result<Option<Head>>;

    /// Those whose topic starts with the prefix, in any order.
    fn notes(&self, owner: &str, prefix: &str) -> Result<Vec<Note>>;

    /// Those of every owner.
    fn states(&self) -> Result<Vec<StoredState>>;

    /// Whether something that trq did not create is in the way of a public state of this name.
    fn is_foreign(&self, name: &str) -> Result<bool>;

    /// How many rows a state has. It does not count them.
    fn size(&self, state: &StoredState) -> Result<u64>;

    /// The value of each key, in their order. The entries' own keys are empty.
    fn get(&self, state: &StoredState, keys: &Entries) -> Result<Entries>;

    /// About `rows` entries, going on from a cursor that an earlier page of this view gave.
    fn scan(&self, state: &StoredState, cursor: Option<&[u8]>, rows: usize) -> Result<Page>;
}

pub struct Page {
    pub entries: Entries,
    /// `None` after the last.
    pub next: Option<Vec<u8>>,
}

/// How far a store has got, for one checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// Random, and the same in all the stores of a checkpoint until it is reset.
    pub checkpoint_id: Id,
    pub txid: u64,
    /// Random, and new in every transaction, so that a writer can tell its own from any other.
    pub stamp: Id,
}

impl Head {
    /// Reads what `Display` writes.
    fn parse(text: &str) -> Option<Head> {
        let [txid, checkpoint_id, stamp] = text.split(' ').collect::<Vec<_>>().try_into().ok()?;
        Some(Head { checkpoint_id: Id::parse(checkpoint_id)?, txid: txid.parse().ok()?, stamp: Id::parse(stamp)? })
    }
}

impl std::fmt::Display for Head {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} {} {}", self.txid, self.checkpoint_id, self.stamp)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(u64);

impl Id {
    pub fn random() -> Id {
        Id(std::hash::RandomState::new().hash_one(()))
    }

    pub fn parse(text: &str) -> Option<Id> {
        u64::from_str_radix(text, 16).ok().map(Id)
    }
}

impl std::fmt::Display for Id {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

/// A piece of bookkeeping, which means nothing to the store.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Note {
    pub topic: String,
    pub name: String,
    pub value: Vec<u8>,
}

impl Note {
    pub fn new(topic: impl Into<String>, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Note {
        Note { topic: topic.into(), name: name.into(), value: value.into() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredState {
    pub id: Id,
    pub name: String,
    /// The name of the checkpoint that writes it.
    pub owner: String,
    /// Other clients can read it, and no other public state of the store has its name. If not, it is a checkpoint's
    /// copy of a memory state.
    pub is_public: bool,
    pub schema: StateSchema,
}

/// Its parts take effect in the order of the fields.
#[derive(Default)]
pub struct Transaction {
    pub from: Option<Head>,
    /// `None` removes the head.
    pub to: Option<Head>,
    pub dropped: Vec<Arc<StoredState>>,
    pub created: Vec<Arc<StoredState>>,
    pub changes: Vec<(Arc<StoredState>, Arc<Changes>)>,
    /// Removes the notes whose topics start with one of these.
    pub cleared_topics: Vec<String>,
    /// Topics and names.
    pub removed_notes: Vec<(String, String)>,
    pub notes: Vec<Note>,
}
