//! What stores hold, and what they are given to commit, as plain data.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::plan::state::StateSchema;
use crate::state::Result;
use crate::state::packed::{ChangeSet, PackedRows};

/// How far a store has got, for one checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoreHead {
    /// The same in all the stores of a checkpoint, until it is reset.
    pub checkpoint_id: RandomId,
    pub txid: u64,
    /// New in every transaction, so that a writer can tell its own from any other. It is stored as `stamp`.
    pub commit_id: RandomId,
}

impl StoreHead {
    /// Reads what `Display` writes.
    pub(super) fn parse(text: &str) -> Option<StoreHead> {
        let [txid, checkpoint_id, commit_id] = text.split(' ').collect::<Vec<_>>().try_into().ok()?;
        Some(StoreHead {
            checkpoint_id: RandomId::parse(checkpoint_id)?,
            txid: txid.parse().ok()?,
            commit_id: RandomId::parse(commit_id)?,
        })
    }
}

/// As Redis stores it.
impl fmt::Display for StoreHead {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {} {}", self.txid, self.checkpoint_id, self.commit_id)
    }
}

/// It is stored as 16 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RandomId(pub(super) u64);

impl RandomId {
    pub fn generate() -> RandomId {
        RandomId(RandomState::new().hash_one(()))
    }

    pub fn parse(text: &str) -> Option<RandomId> {
        u64::from_str_radix(text, 16).ok().map(RandomId)
    }
}

impl fmt::Display for RandomId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

/// A value that a checkpoint keeps in a store. The stored format calls it a note, and its namespace a `topic`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MetadataEntry {
    /// Entries are read and cleared by a prefix of this.
    pub namespace: String,
    pub name: String,
    pub value: Vec<u8>,
}

impl MetadataEntry {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>, value: impl Into<Vec<u8>>) -> MetadataEntry {
        MetadataEntry { namespace: namespace.into(), name: name.into(), value: value.into() }
    }
}

/// What a store knows of a state, apart from its rows.
#[derive(Clone, Debug, PartialEq)]
pub struct StateDescriptor {
    pub id: RandomId,
    pub name: String,
    /// The name of the checkpoint that writes the state.
    pub owner: String,
    /// Other clients can read the state, and no other public state of the store has its name. A state that is not public
    /// is a checkpoint's copy of a memory state, or a value log.
    pub is_public: bool,
    pub schema: StateSchema,
}

/// As one process sends it to another.
#[derive(Clone, Serialize, Deserialize)]
pub struct SentDescriptor {
    id: u64,
    name: String,
    owner: String,
    is_public: bool,
    schema: String,
}

impl From<&StateDescriptor> for SentDescriptor {
    fn from(StateDescriptor { id, name, owner, is_public, schema }: &StateDescriptor) -> SentDescriptor {
        let (name, owner, schema) = (name.clone(), owner.clone(), super::schema::to_json(schema));
        SentDescriptor { id: id.0, name, owner, is_public: *is_public, schema }
    }
}

impl From<SentDescriptor> for StateDescriptor {
    fn from(SentDescriptor { id, name, owner, is_public, schema }: SentDescriptor) -> StateDescriptor {
        let schema = super::schema::from_json(&schema).expect("the same release has written it");
        StateDescriptor { id: RandomId(id), name, owner, is_public, schema }
    }
}

impl StateDescriptor {
    /// An SQL store keeps a public state's keys and values in a table of ordinary columns. What other clients must not see
    /// goes into a table of packed bytes: the hidden fields of a public state, and the whole of any other.
    pub(super) fn has_packed_table(&self) -> bool {
        !self.is_public || !self.schema.hidden.is_empty()
    }
}

/// One atomic change to a store. Its parts take effect in the order of the fields.
#[derive(Default)]
pub struct StoreTransaction {
    /// The transaction is refused unless this is the owner's head.
    pub expected_head: Option<StoreHead>,
    /// `None` removes the head.
    pub new_head: Option<StoreHead>,
    pub dropped: Vec<Arc<StateDescriptor>>,
    pub created: Vec<Arc<StateDescriptor>>,
    pub changes: Vec<(Arc<StateDescriptor>, Arc<ChangeSet>)>,
    /// Removes the metadata whose namespace starts with one of these.
    pub cleared_namespaces: Vec<String>,
    /// Namespaces and names.
    pub removed_metadata: Vec<(String, String)>,
    /// Each is added, or replaces the entry with its namespace and name.
    pub metadata: Vec<MetadataEntry>,
    /// What other processes have put into the store with [`super::Store::stage`]. No two of them have the same key.
    pub staged: Vec<Receipt>,
    /// For a store that cannot stage: the changes and metadata of other processes, which it fetches as it writes.
    pub parts: Vec<Part>,
}

/// Tells a store where it has kept something that was staged. Only that store reads it.
pub type Receipt = serde_json::Value;

/// Fetches a few megabytes of changes or metadata, as often as it is called.
pub type Part = Box<dyn Fn() -> Result<StoreTransaction> + Send + Sync>;

impl StoreTransaction {
    /// Whether a state of this name is both dropped and created. Its table then keeps what clients have added to it.
    pub(super) fn replaces(&self, state: &StateDescriptor) -> bool {
        let has_it =
            |states: &[Arc<StateDescriptor>]| states.iter().any(|other| other.is_public && other.name == state.name);
        state.is_public && has_it(&self.dropped) && has_it(&self.created)
    }

    pub(super) fn clears(&self, namespace: &str) -> bool {
        self.cleared_namespaces.iter().any(|prefix| namespace.starts_with(prefix))
    }
}

/// The names of an owner's public states in one store, as they are known from outside that store's list of states.
pub struct OwnedNames {
    /// The program writes these now.
    pub written: Vec<String>,
    /// The checkpoint says that it has created these.
    pub registered: Vec<String>,
}

pub struct ScanPage {
    pub rows: PackedRows,
    /// `None` after the last page.
    pub next_cursor: Option<Vec<u8>>,
}
