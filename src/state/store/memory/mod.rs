//! A store in this process, which holds the memory states and the tables of a run.
//!
//! Each commit makes a new [`MemoryView`], which is small: the states' rows are not copied, but shared between versions.

mod versions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use self::versions::StateVersion;
use super::{Lease, MetadataEntry, RandomId, ScanPage, StateDescriptor, Store, StoreHead, StoreTransaction, StoreView};
use crate::state::keymap::SHARDS;
use crate::state::packed::PackedRows;
use crate::state::{Result, StateError, errors};

const LABEL: &str = "memory";

#[derive(Clone, Default)]
pub struct MemoryStore(Arc<MemoryDatabase>);

#[derive(Default)]
struct MemoryDatabase {
    latest: RwLock<Arc<MemoryView>>,
    /// A commit holds this mutex throughout, so that commits run one at a time.
    locked_owners: Mutex<BTreeSet<String>>,
}

impl MemoryStore {
    /// As [`Store::view`], which cannot fail here.
    pub fn latest_view(&self) -> Arc<dyn StoreView> {
        self.0.latest.read().clone()
    }
}

impl Store for MemoryStore {
    fn label(&self) -> &str {
        LABEL
    }

    fn identity(&self) -> &str {
        LABEL
    }

    fn view(&self) -> Result<Arc<dyn StoreView>> {
        Ok(self.latest_view())
    }

    fn lock(&self, owner: &str) -> Result<Box<dyn Lease>> {
        let was_free = self.0.locked_owners.lock().insert(owner.into());
        if !was_free {
            return Err(errors::already_running(LABEL, owner));
        }
        Ok(Box::new(MemoryLease { database: self.0.clone(), owner: owner.into() }))
    }
}

struct MemoryLease {
    database: Arc<MemoryDatabase>,
    owner: String,
}

impl Drop for MemoryLease {
    fn drop(&mut self) {
        self.database.locked_owners.lock().remove(&self.owner);
    }
}

impl Lease for MemoryLease {
    fn commit(&mut self, transaction: &StoreTransaction) -> Result<()> {
        let _one_at_a_time = self.database.locked_owners.lock();
        let mut next = MemoryView::clone(&self.database.latest.read());
        next.swap_head(&self.owner, transaction)?;
        next.drop_and_create_states(transaction)?;
        next.write_rows(transaction)?;
        next.write_metadata(&self.owner, transaction);
        *self.database.latest.write() = Arc::new(next);
        Ok(())
    }
}

/// The store after one commit.
#[derive(Clone, Default)]
struct MemoryView {
    heads: BTreeMap<String, StoreHead>,
    /// By owner, namespace and name.
    metadata: BTreeMap<(String, String, String), Vec<u8>>,
    states: BTreeMap<RandomId, Arc<StateVersion>>,
}

impl MemoryView {
    fn version(&self, state: &StateDescriptor) -> Result<&StateVersion> {
        self.states.get(&state.id).map(Arc::as_ref).ok_or_else(|| errors::state_missing(LABEL, &state.name))
    }

    fn swap_head(&mut self, owner: &str, transaction: &StoreTransaction) -> Result<()> {
        if self.heads.remove(owner) != transaction.expected_head {
            return Err(errors::write_conflict(LABEL));
        }
        if let Some(head) = transaction.new_head {
            self.heads.insert(owner.into(), head);
        }
        Ok(())
    }

    fn drop_and_create_states(&mut self, transaction: &StoreTransaction) -> Result<()> {
        for state in &transaction.dropped {
            self.states.remove(&state.id);
        }
        for state in &transaction.created {
            let mut others = self.states.values().map(|version| &version.descriptor);
            if state.is_public && others.any(|other| other.is_public && other.name == state.name) {
                return Err(StateError::new(format!("there is already a state `{}` in {LABEL}", state.name)));
            }
            self.states.insert(state.id, Arc::new(StateVersion::empty(state.clone())));
        }
        Ok(())
    }

    fn write_rows(&mut self, transaction: &StoreTransaction) -> Result<()> {
        // Rows change in place, so nothing may fail once the first state has changed.
        for (state, _) in &transaction.changes {
            self.version(state)?;
        }
        for (state, changes) in &transaction.changes {
            self.states.entry(state.id).and_modify(|version| *version = Arc::new(version.apply(changes)));
        }
        Ok(())
    }

    fn write_metadata(&mut self, owner: &str, transaction: &StoreTransaction) {
        self.metadata.retain(|(entry_owner, namespace, _), _| entry_owner != owner || !transaction.clears(namespace));
        for (namespace, name) in transaction.removed_metadata.iter().cloned() {
            self.metadata.remove(&(owner.into(), namespace, name));
        }
        for MetadataEntry { namespace, name, value } in transaction.metadata.iter().cloned() {
            self.metadata.insert((owner.into(), namespace, name), value);
        }
    }
}

impl StoreView for MemoryView {
    fn head(&self, owner: &str) -> Result<Option<StoreHead>> {
        Ok(self.heads.get(owner).copied())
    }

    fn metadata(&self, owner: &str, prefix: &str) -> Result<Vec<MetadataEntry>> {
        let mut entries = Vec::new();
        for ((entry_owner, namespace, name), value) in &self.metadata {
            if entry_owner == owner && namespace.starts_with(prefix) {
                entries.push(MetadataEntry::new(namespace, name, value.clone()));
            }
        }
        Ok(entries)
    }

    fn states(&self) -> Result<Vec<StateDescriptor>> {
        Ok(self.states.values().map(|version| StateDescriptor::clone(&version.descriptor)).collect())
    }

    fn has_foreign_object(&self, _: &str) -> Result<bool> {
        Ok(false)
    }

    fn row_count(&self, state: &StateDescriptor) -> Result<u64> {
        Ok(self.version(state)?.row_count)
    }

    fn get(&self, state: &StateDescriptor, keys: &PackedRows) -> Result<PackedRows> {
        Ok(self.version(state)?.get(keys))
    }

    /// A page is some whole shards, and the cursor is the number of the next.
    fn scan(&self, state: &StateDescriptor, cursor: Option<&[u8]>, page_rows: usize) -> Result<ScanPage> {
        let version = self.version(state)?;
        let mut rows = PackedRows::default();
        let mut shard = cursor.map_or(0, |cursor| usize::from(cursor[0]));
        while shard < SHARDS && rows.len() < page_rows {
            version.copy_shard(shard, &mut rows);
            shard += 1;
        }
        let next_cursor = if shard < SHARDS { Some(vec![shard as u8]) } else { None };
        Ok(ScanPage { rows, next_cursor })
    }
}
