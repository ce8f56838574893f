//! A state as the batch in hand sees it. What the batch puts is set aside until it ends.

use std::sync::Arc;

use parking_lot::Mutex;

use super::cache::Cache;
use super::frozen::{Shape, Stored, get_or_absent};
use super::packed::{Changes, Entries};
use super::places::find_stored;
use super::store::{Id, Lease, MemoryStore, Store, StoredState, Transaction, View};
use super::{Found, Result, Scan, StateAccess, patiently};
use crate::data::Rows;
use crate::plan::state::State;

/// A batch that puts more than this has its repeated keys removed as it goes.
const THINNED_FROM_BYTES: usize = if cfg!(test) { 4 << 10 } else { 64 << 20 };

pub struct Working {
    pub shape: Arc<Shape>,
    pub backing: Backing,
    puts: Mutex<Puts>,
}

pub enum Backing {
    Memory(InMemory),
    /// This run writes it, so what is cached stays true.
    Own {
        store: Arc<dyn Store>,
        state: Arc<StoredState>,
        cache: Cache,
        last_batch: Mutex<Option<Arc<Changes>>>,
    },
    /// Another program may be writing it, so what is cached lasts for one batch.
    Read {
        store: Arc<ReadStore>,
        state: Box<State>,
        cache: Cache,
    },
}

pub struct InMemory {
    store: MemoryStore,
    state: Arc<StoredState>,
    lease: Mutex<Box<dyn Lease>>,
}

impl InMemory {
    pub fn new(state: &State) -> Result<InMemory> {
        let (store, name, schema) = (MemoryStore::default(), state.name.clone(), state.schema.clone());
        let state = Arc::new(StoredState { id: Id::random(), name, owner: String::new(), is_public: false, schema });
        let mut lease = store.lock("")?;
        lease.commit(&Transaction { created: vec![state.clone()], ..Transaction::default() })?;
        Ok(InMemory { store, state, lease: Mutex::new(lease) })
    }

    pub fn latest(&self) -> Stored {
        Stored::new(self.store.latest(), self.state.clone())
    }

    pub fn write(&self, changes: Arc<Changes>) {
        if !changes.is_empty() {
            let transaction = Transaction { changes: vec![(self.state.clone(), changes)], ..Transaction::default() };
            self.lease.lock().commit(&transaction).expect("the store has this state, and no other writer");
        }
    }
}

/// A store that a batch sees at one moment, from its first read to its end.
pub struct ReadStore {
    pub store: Arc<dyn Store>,
    view: Mutex<Option<Arc<dyn View>>>,
}

impl ReadStore {
    pub fn new(store: Arc<dyn Store>) -> Arc<ReadStore> {
        Arc::new(ReadStore { store, view: Mutex::new(None) })
    }

    fn view(&self) -> Result<Arc<dyn View>> {
        match &mut *self.view.lock() {
            Some(view) => Ok(view.clone()),
            none => Ok(none.insert(self.store.view()?).clone()),
        }
    }

    /// `None` if nothing has stored the state yet.
    pub fn find(&self, view: Arc<dyn View>, state: &State) -> Result<Option<Stored>> {
        find_stored(&*view, "", state)?
            .map(|stored| Stored::new(view, stored).checked(state, self.store.label()))
            .transpose()
    }
}

#[derive(Default)]
struct Puts {
    pieces: Vec<Entries>,
    bytes: usize,
    bytes_after_thinning: usize,
}

impl Puts {
    fn add(&mut self, entries: Entries) {
        self.bytes += entries.size_in_bytes();
        self.pieces.push(entries);
        if self.bytes > THINNED_FROM_BYTES + 3 * self.bytes_after_thinning {
            self.pieces = vec![Entries::latest(&self.pieces)];
            self.bytes = self.pieces[0].size_in_bytes();
            self.bytes_after_thinning = self.bytes;
        }
    }
}

impl Working {
    pub fn new(state: &State, backing: Backing) -> Working {
        Working { shape: Shape::of(state), backing, puts: Mutex::default() }
    }

    /// Lets the next batch see what this one has put, and gives what must be committed. The commit before must be done.
    pub fn end_batch(&self) -> Arc<Changes> {
        let puts = Changes::new(std::mem::take(&mut *self.puts.lock()).pieces);
        match &self.backing {
            Backing::Memory(memory) => {
                let changes = Arc::new(puts);
                memory.write(changes.clone());
                changes
            }
            Backing::Own { cache, last_batch, .. } => last_batch.lock().insert(Arc::new(cache.write(&puts))).clone(),
            Backing::Read { store, cache, .. } => {
                *store.view.lock() = None;
                cache.clear();
                Arc::default()
            }
        }
    }

    /// It lacks the last batch, if that is still being committed.
    fn stored(&self) -> Result<Option<Stored>> {
        match &self.backing {
            Backing::Memory(memory) => Ok(Some(memory.latest())),
            Backing::Own { store, state, .. } => Ok(Some(Stored::new(store.view()?, state.clone()))),
            Backing::Read { store, state, .. } => store.find(store.view()?, state),
        }
    }

    fn fetch(&self, keys: &Entries) -> Result<Entries> {
        match &self.backing {
            Backing::Memory(memory) => memory.latest().get(keys),
            // The cache has every key that the commit under way may change, so any moment will do.
            Backing::Own { store, state, .. } => patiently(&**store, || store.glimpse()?.get(state, keys)),
            Backing::Read { store, .. } => patiently(&*store.store, || {
                let found = self.stored().and_then(|stored| get_or_absent(stored.as_ref(), keys));
                found.inspect_err(|_| *store.view.lock() = None)
            }),
        }
    }
}

impl StateAccess for Working {
    fn get(&self, keys: &Rows) -> Result<Found> {
        let (keys, fetch) = (self.shape.codec.pack_keys(keys), |keys: &Entries| self.fetch(keys));
        self.shape.found(&match &self.backing {
            Backing::Memory(_) => fetch(&keys)?,
            Backing::Own { cache, .. } | Backing::Read { cache, .. } => cache.get(&keys, fetch)?,
        })
    }

    fn scan(&self, morsel_rows: usize) -> Result<Scan> {
        let overlay =
            if let Backing::Own { last_batch, .. } = &self.backing { last_batch.lock().clone() } else { None };
        Ok(self.shape.scan(self.stored()?.map(|stored| Stored { overlay, ..stored }), morsel_rows))
    }

    fn put(&self, rows: Rows) {
        let entries = self.shape.codec.pack_rows(&rows);
        self.puts.lock().add(entries);
    }

    fn delete(&self, keys: Rows) {
        let entries = self.shape.codec.pack_keys(&keys);
        self.puts.lock().add(entries);
    }
}
