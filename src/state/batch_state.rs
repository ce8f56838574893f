//! A state as the current batch sees it. The batch's writes are buffered until it ends.

use std::sync::Arc;

use parking_lot::Mutex;

use super::cache::StateCache;
use super::packed::{ChangeSet, PackedRows};
use super::state_view::get_or_absent;
use super::store::{StateDescriptor, Store, StoreView, find_state, retry_while_unreachable};
use super::{FoundRows, MemoryState, Result, StateAccess, StateCodec, StateScan, StateView};
use crate::data::Rows;
use crate::plan::state::State;

/// A write buffer that is larger than this is compacted: only the last write of each key is kept.
const COMPACTION_BYTES: usize = if cfg!(test) { 4 << 10 } else { 64 << 20 };

/// It lasts for the whole run, and [`BatchState::end_batch`] moves it on from one batch to the next.
pub struct BatchState {
    pub codec: Arc<StateCodec>,
    pub backend: StateBackend,
    writes: Mutex<WriteBuffer>,
}

/// Where the rows of earlier batches are.
pub enum StateBackend {
    Memory(MemoryState),
    Owned(OwnedState),
    External(ExternalState),
}

impl BatchState {
    pub fn new(state: &State, backend: StateBackend) -> BatchState {
        BatchState { codec: StateCodec::new(state), backend, writes: Mutex::default() }
    }

    /// Whether it is the saved copy of what an operator holds, which no query reads.
    pub fn is_of_operator(&self) -> bool {
        matches!(&self.backend, StateBackend::Owned(owned) if owned.cache.is_none())
    }

    fn get_packed(&self, keys: &PackedRows) -> Result<PackedRows> {
        match &self.backend {
            StateBackend::Memory(memory) => memory.view().get(keys),
            StateBackend::Owned(owned) => owned.get(keys),
            StateBackend::External(external) => external.get(keys),
        }
    }

    /// Lets the next batch see this one's writes, and gives the changes to commit. The previous commit must be done.
    pub fn end_batch(&self) -> Arc<ChangeSet> {
        let writes = ChangeSet::new(std::mem::take(&mut *self.writes.lock()).chunks);
        match &self.backend {
            StateBackend::Memory(memory) => {
                let changes = Arc::new(writes);
                memory.write(changes.clone());
                changes
            }
            StateBackend::Owned(owned) => owned.end_batch(writes),
            StateBackend::External(external) => {
                external.end_batch();
                Arc::default()
            }
        }
    }
}

impl StateAccess for BatchState {
    fn get(&self, keys: &Rows) -> Result<FoundRows> {
        self.codec.unpack_found(&self.get_packed(&self.codec.pack_keys(keys))?)
    }

    fn get_with_writes(&self, keys: &Rows) -> Result<FoundRows> {
        let keys = self.codec.pack_keys(keys);
        let before = self.get_packed(&keys)?;
        let written = PackedRows::last_of_each_key(&self.writes.lock().chunks);
        let mut values = PackedRows::with_capacity(keys.len());
        for row in 0..keys.len() {
            values.push(&[], written.search(keys.key(row)).unwrap_or(before.value(row)));
        }
        self.codec.unpack_found(&values)
    }

    fn scan(&self, morsel_rows: usize) -> Result<StateScan> {
        let view = match &self.backend {
            StateBackend::Memory(memory) => Some(memory.view()),
            StateBackend::Owned(owned) => Some(owned.view()?),
            StateBackend::External(external) => external.view()?,
        };
        Ok(self.codec.scan(view, morsel_rows))
    }

    fn put(&self, rows: Rows) {
        let packed = self.codec.pack_rows(&rows);
        self.writes.lock().add(packed);
    }

    fn delete(&self, keys: Rows) {
        let packed = self.codec.pack_keys(&keys);
        self.writes.lock().add(packed);
    }
}

/// A state in a database that this run writes. Nothing else changes it, so what is cached stays true.
pub struct OwnedState {
    store: Arc<dyn Store>,
    pub descriptor: Arc<StateDescriptor>,
    /// `None` for a state that is mostly written, and read only when a run starts.
    cache: Option<StateCache>,
    /// The previous batch's changes, whose commit may still be under way.
    last_changes: Mutex<Option<Arc<ChangeSet>>>,
}

impl OwnedState {
    pub fn open(store: Arc<dyn Store>, descriptor: Arc<StateDescriptor>, cache_bytes: usize) -> Result<OwnedState> {
        let is_empty = store.view()?.scan(&descriptor, None, 1)?.rows.is_empty();
        Ok(OwnedState {
            cache: Some(StateCache::new(cache_bytes, is_empty)),
            ..OwnedState::uncached(store, descriptor)
        })
    }

    pub fn uncached(store: Arc<dyn Store>, descriptor: Arc<StateDescriptor>) -> OwnedState {
        OwnedState { store, descriptor, cache: None, last_changes: Mutex::new(None) }
    }

    fn get(&self, keys: &PackedRows) -> Result<PackedRows> {
        let Some(cache) = &self.cache else { return retry_while_unreachable(&*self.store, || self.view()?.get(keys)) };
        // The cache has every key that the commit under way may change, so the missed keys need no snapshot.
        cache.get(keys, |missed| {
            retry_while_unreachable(&*self.store, || self.store.read_committed_view()?.get(&self.descriptor, missed))
        })
    }

    fn view(&self) -> Result<StateView> {
        let overlay = self.last_changes.lock().clone();
        Ok(StateView { store_view: self.store.view()?, descriptor: self.descriptor.clone(), overlay })
    }

    fn end_batch(&self, writes: ChangeSet) -> Arc<ChangeSet> {
        let mut last_changes = self.last_changes.lock();
        let changes = Arc::new(match &self.cache {
            Some(cache) => cache.write(&writes),
            None => writes,
        });
        *last_changes = Some(changes.clone());
        changes
    }
}

/// A state in a database that this run only reads. Another program may be writing it, so its cache lasts for one batch.
pub struct ExternalState {
    store: Arc<ExternalStore>,
    state: Box<State>,
    cache: StateCache,
}

impl ExternalState {
    pub fn new(store: Arc<ExternalStore>, state: &State, cache_bytes: usize) -> ExternalState {
        ExternalState { store, state: Box::new(state.clone()), cache: StateCache::new(cache_bytes, false) }
    }

    /// The state in this view of its store, or `None` if no program has stored it yet.
    pub fn find_in(&self, store_view: Arc<dyn StoreView>) -> Result<Option<StateView>> {
        let Some(descriptor) = find_state(&*store_view, "", &self.state)? else { return Ok(None) };
        let view = StateView::new(store_view, descriptor);
        view.check_schema(&self.state, self.store.store.label())?;
        Ok(Some(view))
    }

    fn view(&self) -> Result<Option<StateView>> {
        self.find_in(self.store.batch_view()?)
    }

    fn get(&self, keys: &PackedRows) -> Result<PackedRows> {
        self.cache.get(keys, |missed| retry_while_unreachable(&*self.store.store, || self.fetch(missed)))
    }

    fn fetch(&self, keys: &PackedRows) -> Result<PackedRows> {
        let values = self.view().and_then(|view| get_or_absent(view.as_ref(), keys));
        if values.is_err() {
            // The view's connection may be lost, so a retry needs a new view.
            self.store.close_view();
        }
        values
    }

    fn end_batch(&self) {
        self.store.close_view();
        self.cache.clear();
    }
}

/// The store of some [`ExternalState`]s. They share one view for each batch, which its first read opens.
pub struct ExternalStore {
    store: Arc<dyn Store>,
    view: Mutex<Option<Arc<dyn StoreView>>>,
}

impl ExternalStore {
    pub fn new(store: Arc<dyn Store>) -> Arc<ExternalStore> {
        Arc::new(ExternalStore { store, view: Mutex::new(None) })
    }

    fn batch_view(&self) -> Result<Arc<dyn StoreView>> {
        let mut current = self.view.lock();
        if let Some(view) = &*current {
            return Ok(view.clone());
        }
        let view = self.store.view()?;
        *current = Some(view.clone());
        Ok(view)
    }

    fn close_view(&self) {
        *self.view.lock() = None;
    }
}

/// A batch's puts and deletions, in the order of the calls.
#[derive(Default)]
struct WriteBuffer {
    chunks: Vec<PackedRows>,
    bytes: usize,
    bytes_after_compaction: usize,
}

impl WriteBuffer {
    fn add(&mut self, rows: PackedRows) {
        self.bytes += rows.size_in_bytes();
        self.chunks.push(rows);
        // The threshold grows with what the last compaction kept, so distinct keys are not sorted again and again.
        if self.bytes > COMPACTION_BYTES + 3 * self.bytes_after_compaction {
            let compacted = PackedRows::last_of_each_key(&self.chunks);
            self.bytes = compacted.size_in_bytes();
            self.bytes_after_compaction = self.bytes;
            self.chunks = vec![compacted];
        }
    }
}
