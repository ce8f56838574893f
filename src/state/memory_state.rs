//! States that live in this process: `memory()` states and tables.

use std::sync::Arc;

use parking_lot::Mutex;

use super::packed::{ChangeSet, PackedRows};
use super::store::{Lease, MemoryStore, RandomId, StateDescriptor, Store, StoreTransaction};
use super::{FoundRows, Result, StateAccess, StateCodec, StateScan, StateView};
use crate::data::{Rows, Share};
use crate::plan::state::State;

/// How many rows of a saved state are read at a time.
const RESTORE_PAGE_ROWS: usize = 1 << 16;

/// One state in a [`MemoryStore`] of its own, whose views let queries read it while batches change it.
pub struct MemoryState {
    store: MemoryStore,
    descriptor: Arc<StateDescriptor>,
    lease: Mutex<Box<dyn Lease>>,
}

impl MemoryState {
    pub fn empty(state: &State) -> Result<MemoryState> {
        let descriptor = Arc::new(StateDescriptor {
            id: RandomId::generate(),
            name: state.name.clone(),
            owner: String::new(),
            is_public: false,
            schema: state.schema.clone(),
        });
        let store = MemoryStore::default();
        let mut lease = store.lock("")?;
        lease.commit(&StoreTransaction { created: vec![descriptor.clone()], ..StoreTransaction::default() })?;
        Ok(MemoryState { store, descriptor, lease: Mutex::new(lease) })
    }

    /// Reads this process's rows of a checkpoint's copy of the state into memory.
    pub fn restore(state: &State, saved: StateView, share: Share) -> Result<MemoryState> {
        let (memory, codec) = (MemoryState::empty(state)?, StateCodec::new(state));
        for page in saved.pages(RESTORE_PAGE_ROWS) {
            memory.write_rows(match state.owning_key_count() {
                Some(key_count) if share != Share::ALL => codec.owned_rows(&page?, key_count, share)?,
                _ => page?,
            });
        }
        Ok(memory)
    }

    /// The state as it is now. Later writes do not show in the view.
    pub fn view(&self) -> StateView {
        StateView::new(self.store.latest_view(), self.descriptor.clone())
    }

    pub(super) fn write(&self, changes: Arc<ChangeSet>) {
        if changes.is_empty() {
            return;
        }
        let changes = vec![(self.descriptor.clone(), changes)];
        let transaction = StoreTransaction { changes, ..StoreTransaction::default() };
        self.lease.lock().commit(&transaction).expect("the store has this state, and no other writer");
    }

    fn write_rows(&self, rows: PackedRows) {
        self.write(Arc::new(ChangeSet::new(vec![rows])));
    }
}

/// A `table` for a query outside any run. With no batch whose end to wait for, each write shows at once.
pub struct MemoryTable {
    codec: Arc<StateCodec>,
    memory: MemoryState,
}

impl MemoryTable {
    pub fn new(state: &State) -> Result<MemoryTable> {
        Ok(MemoryTable { codec: StateCodec::new(state), memory: MemoryState::empty(state)? })
    }
}

impl StateAccess for MemoryTable {
    fn get(&self, keys: &Rows) -> Result<FoundRows> {
        let values = self.memory.view().get(&self.codec.pack_keys(keys))?;
        self.codec.unpack_found(&values)
    }

    fn scan(&self, morsel_rows: usize) -> Result<StateScan> {
        Ok(self.codec.scan(Some(self.memory.view()), morsel_rows))
    }

    fn put(&self, rows: Rows) {
        self.memory.write_rows(self.codec.pack_rows(&rows));
    }

    fn delete(&self, keys: Rows) {
        self.memory.write_rows(self.codec.pack_keys(&keys));
    }
}
