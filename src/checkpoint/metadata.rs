//! What a checkpoint stores besides its txid and its states' rows. This is a stored format.
//!
//! It is kept as a store's [`MetadataEntry`]s. Each constant below is a namespace of those, or the start of one.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::plan::state::State;
use crate::sources::{Progress, ProgressChanges};
use crate::state::packed::{ChangeSet, PackedRow, PackedRows};
use crate::state::store::{MetadataEntry, RandomId, Store, StoreTransaction, StoreView, format_address};
use crate::state::{Result, errors};

/// Followed by a source's key. The entries are that source's [`Progress`].
const SOURCE: &str = "source/";
/// Each sink's last record, by the sink's name.
const SINK: &str = "sink";
/// A [`RegisteredState`] for each state that the checkpoint has ever written, by the state's id.
const STATE: &str = "state";
/// One entry, with a [`RegisteredSink`] for each sink that the checkpoint has ever had. Older checkpoints lack it.
const SINK_LIST: &str = "outputs";
/// In a store other than the checkpoint's: one entry, with the identity of the checkpoint's store.
const CHECKPOINT_LOCATION: &str = "home";
/// Starts each namespace of the last batch's redo record, which is removed once every store and sink has that batch.
const PENDING: &str = "pending/";
/// An empty entry for each sink that is to be published, by the sink's name.
const PENDING_SINK: &str = "pending/sink";
/// Followed by the name of a sink that cannot stage its own rows, and `/`. The entries are numbered parts of the rows.
const PENDING_ROWS: &str = "pending/rows/";
/// Followed by a state's id. The entries are numbered parts of its changes, and there is at least one.
const PENDING_STATE: &str = "pending/state/";

/// A state's changes are split into parts of about this size, since every store limits the size of one value.
const PART_BYTES: usize = if cfg!(test) { 40 } else { 4 << 20 };

/// A state that the checkpoint writes, or once wrote.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RegisteredState {
    pub name: String,
    /// The address of its store, as the program last wrote it.
    pub store: String,
    /// The state's last txid, if the program no longer writes it.
    pub left_at: Option<u64>,
    /// For each item of its definition, the position of that value. A state may declare its values in any order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item_positions: Option<Vec<usize>>,
}

impl RegisteredState {
    pub fn of(state: &State) -> RegisteredState {
        let item_positions = state.aggregation.as_ref().map(|it| it.items.iter().map(|item| item.position).collect());
        RegisteredState { name: state.name.clone(), store: format_address(&state.store), left_at: None, item_positions }
    }

    /// Whether the last run wrote this state, at the same address.
    pub fn is_current_for(&self, state: &State) -> bool {
        self.name == state.name && self.store == format_address(&state.store) && self.left_at.is_none()
    }
}

/// A sink that the program has, or once had. The names are those of a [`crate::sinks::SinkIdentity`].
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RegisteredSink {
    pub written: String,
    pub name: String,
    /// The sink's last txid, if the program no longer has it.
    pub left_at: Option<u64>,
}

/// Reads one checkpoint's metadata from a view of one store.
pub struct MetadataReader<'a> {
    view: Arc<dyn StoreView>,
    store_label: &'a str,
    owner: &'a str,
}

impl<'a> MetadataReader<'a> {
    pub fn new(view: Arc<dyn StoreView>, store_label: &'a str, owner: &'a str) -> MetadataReader<'a> {
        MetadataReader { view, store_label, owner }
    }

    /// Reads from a new view of the store.
    pub fn open(store: &'a dyn Store, owner: &'a str) -> Result<MetadataReader<'a>> {
        Ok(MetadataReader::new(store.view()?, store.label(), owner))
    }

    /// Parses each entry whose namespace starts with the prefix. `parse` gives `None` for one that is damaged.
    fn read<T, C: FromIterator<T>>(&self, prefix: &str, parse: impl Fn(MetadataEntry) -> Option<T>) -> Result<C> {
        let parsed: Option<C> = self.view.metadata(self.owner, prefix)?.into_iter().map(parse).collect();
        parsed.ok_or_else(|| errors::damaged(self.store_label, &format!("a note on \"{prefix}\"")))
    }

    /// The progress of each source whose key starts with the prefix.
    pub fn progress(&self, key_prefix: &str) -> Result<BTreeMap<String, Progress>> {
        let parse = |entry: MetadataEntry| Some((entry.namespace, entry.name, String::from_utf8(entry.value).ok()?));
        let entries: Vec<_> = self.read(&format!("{SOURCE}{key_prefix}"), parse)?;
        let mut sources = BTreeMap::<String, Progress>::new();
        for (namespace, name, value) in entries {
            let source_key = &namespace[SOURCE.len()..];
            sources.entry(source_key.into()).or_default().insert(name, value);
        }
        Ok(sources)
    }

    /// Each sink's last record, by the sink's name.
    pub fn sink_records(&self) -> Result<BTreeMap<String, String>> {
        self.read(SINK, |entry| Some((entry.name, String::from_utf8(entry.value).ok()?)))
    }

    pub fn registered_states(&self) -> Result<BTreeMap<RandomId, RegisteredState>> {
        self.read(STATE, |entry| Some((RandomId::parse(&entry.name)?, serde_json::from_slice(&entry.value).ok()?)))
    }

    /// The registered states, without any whose entry is damaged, since those must not prevent a reset.
    pub fn readable_states(&self) -> Result<Vec<RegisteredState>> {
        let entries = self.view.metadata(self.owner, STATE)?;
        Ok(entries.iter().filter_map(|entry| serde_json::from_slice(&entry.value).ok()).collect())
    }

    pub fn sink_list(&self) -> Result<Option<Vec<RegisteredSink>>> {
        let mut lists: Vec<Vec<RegisteredSink>> =
            self.read(SINK_LIST, |entry| serde_json::from_slice(&entry.value).ok())?;
        Ok(lists.pop())
    }

    /// The sorted names of the states that the last run wrote, without the hidden ones of windows.
    pub fn last_written_states(&self) -> Result<Vec<String>> {
        let states = self.readable_states()?.into_iter();
        let written = states.filter(|state| state.left_at.is_none() && !state.name.starts_with("_trq_"));
        let mut names: Vec<String> = written.map(|state| state.name).collect();
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// The identity of the checkpoint's store, if this store has states of the checkpoint and is not that one.
    pub fn checkpoint_location(&self) -> Result<Option<String>> {
        let mut identities: Vec<_> = self.read(CHECKPOINT_LOCATION, |entry| String::from_utf8(entry.value).ok())?;
        Ok(identities.pop())
    }

    /// The names of the sinks in the redo record.
    pub fn pending_sinks(&self) -> Result<Vec<String>> {
        self.read(PENDING_SINK, |entry| Some(entry.name))
    }

    /// The rows that the redo record holds for a sink, as [`crate::sinks::Publisher::carried`] gave them.
    pub fn pending_rows(&self, sink: &str) -> Result<Vec<Vec<u8>>> {
        let parse = |entry: MetadataEntry| Some((entry.name.parse().ok()?, entry.value));
        let parts: BTreeMap<u64, _> = self.read(&pending_rows_namespace(sink), parse)?;
        Ok(parts.into_values().collect())
    }

    /// The changes that the redo record holds for the states outside the checkpoint's store.
    pub fn pending_changes(&self) -> Result<BTreeMap<RandomId, ChangeSet>> {
        let parse = |entry: MetadataEntry| {
            let id = RandomId::parse(&entry.namespace[PENDING_STATE.len()..])?;
            Some((id, PackedRows::decode(&entry.value)?))
        };
        let parts: Vec<_> = self.read(PENDING_STATE, parse)?;
        // No key is in two parts, so their order does not matter.
        let mut states = BTreeMap::<RandomId, Vec<PackedRows>>::new();
        for (id, part) in parts {
            states.entry(id).or_default().push(part);
        }
        Ok(states.into_iter().map(|(id, parts)| (id, ChangeSet::new(parts))).collect())
    }
}

pub fn write_progress(transaction: &mut StoreTransaction, progress: BTreeMap<String, ProgressChanges>) {
    for (source_key, changes) in progress {
        for (name, value) in changes {
            let namespace = format!("{SOURCE}{source_key}");
            match value {
                Some(value) => transaction.metadata.push(MetadataEntry::new(namespace, name, value)),
                None => transaction.removed_metadata.push((namespace, name)),
            }
        }
    }
}

pub fn register_state(transaction: &mut StoreTransaction, id: RandomId, state: &RegisteredState) {
    let json = serde_json::to_vec(state).expect("strings and numbers can be written as JSON");
    transaction.metadata.push(MetadataEntry::new(STATE, id.to_string(), json));
}

pub fn unregister_state(transaction: &mut StoreTransaction, id: RandomId) {
    transaction.removed_metadata.push((STATE.into(), id.to_string()));
}

pub fn write_sink_list(transaction: &mut StoreTransaction, sinks: &[RegisteredSink]) {
    let json = serde_json::to_vec(sinks).expect("strings and numbers can be written as JSON");
    transaction.metadata.push(MetadataEntry::new(SINK_LIST, "", json));
}

pub fn write_checkpoint_location(transaction: &mut StoreTransaction, identity: &str) {
    transaction.metadata.push(MetadataEntry::new(CHECKPOINT_LOCATION, "", identity));
}

pub fn clear_all(transaction: &mut StoreTransaction) {
    transaction.cleared_namespaces.push(String::new());
}

/// Removes the redo record that is stored. A new one may be written in the same transaction.
pub fn clear_redo_record(transaction: &mut StoreTransaction) {
    transaction.cleared_namespaces.push(PENDING.into());
}

/// Saves a sink's record, and adds the sink to the redo record with the rows that it could not stage itself.
pub fn write_staged_sink(transaction: &mut StoreTransaction, sink: &str, record: &str, rows: Vec<Vec<u8>>) {
    transaction.metadata.push(MetadataEntry::new(SINK, sink, record));
    transaction.metadata.push(MetadataEntry::new(PENDING_SINK, sink, ""));
    write_parts(transaction, &pending_rows_namespace(sink), "", rows);
}

/// Adds one process's changes of a state to the redo record.
pub fn write_pending_changes(transaction: &mut StoreTransaction, id: RandomId, process: usize, changes: &ChangeSet) {
    let prefix = if process == 0 { String::new() } else { format!("{process}.") };
    write_parts(transaction, &format!("{PENDING_STATE}{id}"), &prefix, encode_parts(changes.in_key_order().iter()));
}

fn pending_rows_namespace(sink: &str) -> String {
    format!("{PENDING_ROWS}{sink}/")
}

fn write_parts(transaction: &mut StoreTransaction, namespace: &str, prefix: &str, parts: Vec<Vec<u8>>) {
    for (number, part) in parts.into_iter().enumerate() {
        transaction.metadata.push(MetadataEntry::new(namespace, format!("{prefix}{number}"), part));
    }
}

/// There is at least one part.
pub fn encode_parts<'a>(rows: impl IntoIterator<Item = PackedRow<'a>>) -> Vec<Vec<u8>> {
    let mut parts = Vec::new();
    let mut part = Vec::new();
    for row in rows {
        if part.len() >= PART_BYTES {
            parts.push(std::mem::take(&mut part));
        }
        PackedRows::encode_row(row, &mut part);
    }
    parts.push(part);
    parts
}
