//! The one interface to memory, SQLite, PostgreSQL and Redis. A store knows nothing of batches, sinks or recovery.
//!
//! Several programs may share a store. Each writes under the name of its checkpoint, which is called its **owner** here.
//! For each owner a store holds:
//!
//! - a [`StoreHead`], which says how far that owner has got;
//! - any number of states, each a [`StateDescriptor`] and some packed rows;
//! - [`MetadataEntry`]s, which mean nothing to the store.
//!
//! A [`StoreView`] reads all this as of one moment. The holder of an owner's [`Lease`] changes it, in transactions that
//! compare and swap the head:
//!
//! ```text
//! let mut lease = store.lock("main")?;
//! let before = store.view()?;
//! lease.commit(&StoreTransaction { expected_head: before.head("main")?, new_head, changes, .. })?;
//! // `before` still shows the old rows, and `store.view()?` the new ones.
//! ```
//!
//! A new store is a folder that implements the three traits, an arm in [`connect`], and a line in `tests`, which is one
//! suite for all stores.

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
mod types;

use std::sync::Arc;

pub use self::memory::MemoryStore;
pub use self::postgres::{connect_to_postgres, postgres_reason};
pub use self::remote::retry_while_unreachable;
pub use self::sqlite::DamagedDatabase;
pub use self::types::{
    MetadataEntry, OwnedNames, Part, RandomId, Receipt, ScanPage, SentDescriptor, StateDescriptor, StoreHead,
    StoreTransaction,
};
use super::packed::PackedRows;
use super::{Result, StateError};
use crate::plan::state::{Role, State, StoreAddress};

pub trait Store: Send + Sync {
    /// What messages call the store.
    fn label(&self) -> &str;

    /// The same however the store's address is written. It is stored, so it must hold no password.
    fn identity(&self) -> &str;

    /// It takes no lock and creates nothing. A store that does not exist is empty. One in a newer format is refused.
    fn view(&self) -> Result<Arc<dyn StoreView>>;

    /// A view in which each read may see a later commit than the read before. It can be much cheaper.
    fn read_committed_view(&self) -> Result<Arc<dyn StoreView>> {
        self.view()
    }

    /// Whether a run that is alive can lose its lock, as when its connection breaks.
    fn can_lose_lock(&self) -> bool {
        false
    }

    /// A query calls this before it opens any view. It may wait a little, if the store needs a moment with no readers.
    fn throttle_query(&self) {}

    /// Takes the sole right to write as this owner. It is refused while a live run has that right.
    fn lock(&self, owner: &str) -> Result<Box<dyn Lease>>;

    /// Whether it is on a server, and has [`Store::stage`].
    fn can_stage(&self) -> bool {
        false
    }

    /// Puts a transaction's changes and metadata where no view sees them. It takes no lock: they count only once the holder
    /// of the lock commits their receipt. That also removes whatever else was staged for the owner.
    fn stage(&self, _owner: &str, _transaction: &StoreTransaction) -> Result<Receipt> {
        Err(StateError::new(format!("{} cannot be written by several processes", self.label())))
    }

    /// For a store that can lose part of what it holds, as Redis does by eviction: deletes what is left of an owner that
    /// can no longer be read whole. It leaves an intact owner alone, and is refused during a run.
    fn clear_remnants(&self, _owner: &str, _names: &OwnedNames) -> Result<()> {
        Ok(())
    }
}

/// One owner's lock on a store. Dropping it gives up the lock.
pub trait Lease: Send {
    /// Does all of the transaction or none, and only if the lock is still held and the head is the expected one. Once a
    /// view shows it, it is as durable as the store can make it. After an error, it may or may not have been done.
    fn commit(&mut self, transaction: &StoreTransaction) -> Result<()>;
}

/// A store as it was at one moment. Holding a view holds up no commit.
pub trait StoreView: Send + Sync {
    fn head(&self, owner: &str) -> Result<Option<StoreHead>>;

    /// The owner's entries whose namespace starts with the prefix, in any order.
    fn metadata(&self, owner: &str, prefix: &str) -> Result<Vec<MetadataEntry>>;

    /// The states of every owner.
    fn states(&self) -> Result<Vec<StateDescriptor>>;

    /// Whether something that trq did not create is in the way of a public state of this name.
    fn has_foreign_object(&self, name: &str) -> Result<bool>;

    /// For a public state that `states` lacks: refuses it if there are signs that it was lost, and is not just new.
    fn check_never_written(&self, _name: &str) -> Result<()> {
        Ok(())
    }

    /// Refuses a state that could not be created, in place of the one that it replaces, for what clients have added.
    fn check_creation(&self, _state: &StateDescriptor, _replaces: Option<&StateDescriptor>) -> Result<()> {
        Ok(())
    }

    /// It is cheap, since each commit keeps the count up to date.
    fn row_count(&self, state: &StateDescriptor) -> Result<u64>;

    /// The value of each key, in the keys' order. The answer's own keys are empty.
    fn get(&self, state: &StateDescriptor, keys: &PackedRows) -> Result<PackedRows>;

    /// About `page_rows` rows, from the start or from a cursor that an earlier page of this view gave.
    fn scan(&self, state: &StateDescriptor, cursor: Option<&[u8]>, page_rows: usize) -> Result<ScanPage>;
}

/// Checks the address. Nothing is opened or created until the store is used.
pub fn connect(address: &StoreAddress) -> Result<Arc<dyn Store>> {
    Ok(match address {
        StoreAddress::Memory => Arc::new(MemoryStore::default()),
        StoreAddress::Sqlite(path) => Arc::new(sqlite::SqliteStore::new(path)?),
        StoreAddress::Postgres(url) => Arc::new(postgres::PostgresStore::new(url)?),
        StoreAddress::Redis(url) => Arc::new(redis::RedisStore::new(url)?),
    })
}

/// An address as a checkpoint stores it. It must hold no password.
pub fn format_address(address: &StoreAddress) -> String {
    match address {
        StoreAddress::Memory => "memory".into(),
        StoreAddress::Sqlite(path) => format!("sqlite:{path}"),
        StoreAddress::Postgres(url) | StoreAddress::Redis(url) => url.identity(),
    }
}

/// Reads what [`format_address`] wrote, if that is enough to reach a database. For a server it lacks the credentials.
pub fn parse_address(text: &str) -> Option<StoreAddress> {
    text.strip_prefix("sqlite:").map(|path| StoreAddress::Sqlite(path.into()))
}

/// Whether the program keeps the state in a database, and not in `memory()`.
pub fn is_durable(state: &State) -> bool {
    state.store != StoreAddress::Memory
}

/// Whether other clients of the state's database can read it, under its name.
pub fn is_public(state: &State) -> bool {
    is_durable(state) && !matches!(state.role, Role::Held | Role::ValueLog | Role::Expiry(_))
}

/// Finds what a store holds for a program's state: the public state of that name, whoever owns it, or for a state that
/// is not public this owner's.
pub fn find_state(view: &dyn StoreView, owner: &str, state: &State) -> Result<Option<Arc<StateDescriptor>>> {
    let is_match = |stored: &StateDescriptor| {
        stored.name == state.name && stored.is_public == is_public(state) && (stored.is_public || stored.owner == owner)
    };
    let stored = view.states()?.into_iter().find(is_match);
    if stored.is_none() && is_public(state) {
        view.check_never_written(&state.name)?;
    }
    Ok(stored.map(Arc::new))
}
