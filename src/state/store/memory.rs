//! A store in this process, which holds the memory states, the tables and the open windows of a run.
//!
//! A state is one map that commits change in place. Each also logs the values that it replaces, and a view from before
//! it looks there first. So a commit costs what it changes, a view costs nothing, and neither waits for the other to end.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Mutex, RwLock};

use super::{Head, Id, Lease, Note, Page, Store, StoredState, Transaction, View};
use crate::state::keymap::{Key, KeyMap, SHARDS, apply_by_shard, look_up_each};
use crate::state::packed::{Changes, Entries};
use crate::state::{Result, StateError, refusals};

const LABEL: &str = "memory";

#[derive(Clone, Default)]
pub struct MemoryStore(Arc<Shared>);

#[derive(Default)]
struct Shared {
    latest: RwLock<Arc<Contents>>,
    /// The names that are locked. A commit holds this throughout.
    owners: Mutex<BTreeSet<String>>,
}

#[derive(Clone, Default)]
struct Contents {
    heads: BTreeMap<String, Head>,
    /// By owner, topic and name.
    notes: BTreeMap<(String, String, String), Vec<u8>>,
    states: BTreeMap<Id, Arc<Version>>,
}

/// One state, after some number of commits to it.
struct Version {
    state: Arc<StoredState>,
    table: Arc<RwLock<Table>>,
    number: usize,
    size: u64,
}

struct Table {
    shards: Vec<Shard>,
    /// The versions before the latest, back to the oldest that is in use.
    past: VecDeque<Weak<Version>>,
    /// The number of the first of those.
    first: usize,
}

#[derive(Default)]
struct Shard {
    map: KeyMap,
    /// For each past version, what the commit after it replaced.
    replaced: VecDeque<Replaced>,
}

impl AsRef<KeyMap> for Shard {
    fn as_ref(&self) -> &KeyMap {
        &self.map
    }
}

#[derive(Default)]
struct Replaced {
    log: Entries,
    /// Made when a view first needs it.
    index: OnceLock<KeyMap>,
}

impl Replaced {
    fn index(&self) -> &KeyMap {
        self.index.get_or_init(|| {
            let mut map = KeyMap::default();
            self.log.iter().rev().for_each(|(key, value)| map.set(Key::new(key), value, 0));
            map
        })
    }
}

impl Version {
    fn empty(state: Arc<StoredState>) -> Version {
        let shards = (0..SHARDS).map(|_| Shard::default()).collect();
        Version { state, table: Arc::new(Table { shards, past: VecDeque::new(), first: 0 }.into()), number: 0, size: 0 }
    }

    /// This must be the latest.
    fn next(self: &Arc<Self>, changes: &Changes) -> Version {
        let Table { shards, past, first } = &mut *self.table.write();
        let unused = past.iter().take_while(|version| version.strong_count() == 0).count();
        past.drain(..unused);
        past.push_back(Arc::downgrade(self));
        *first += unused;
        for shard in shards.iter_mut() {
            shard.replaced.drain(..unused);
            shard.replaced.push_back(Replaced::default());
        }
        apply_by_shard(shards, changes, |Shard { map, replaced }, key, value| {
            replaced.back_mut().expect("one was just added").log.push(key.bytes, map.get(key, 0).flatten());
            if value.is_some() { map.set(key, value, 0) } else { map.remove(key) }
        });
        let size = shards.iter().map(|shard| shard.map.len() as u64).sum();
        Version { state: self.state.clone(), table: self.table.clone(), number: self.number + 1, size }
    }

    /// The maps that make up a shard in this version. The first that mentions a key has its value.
    fn layers<'a>(&self, table: &Table, shard: &'a Shard) -> impl Iterator<Item = &'a KeyMap> + use<'a> {
        let Shard { map, replaced } = shard;
        replaced.range(self.number - table.first..).filter(|it| !it.log.is_empty()).map(Replaced::index).chain([map])
    }

    fn copy_shard(&self, shard: usize, out: &mut Entries) {
        let table = self.table.read();
        let (mut layers, mut seen) = (self.layers(&table, &table.shards[shard]).peekable(), KeyMap::default());
        while let Some(layer) = layers.next() {
            for (bytes, value) in layer.iter() {
                let key = Key::new(bytes);
                if value.is_some() && seen.get(key, 0).is_none() {
                    out.push(bytes, value);
                }
                if layers.peek().is_some() {
                    seen.set(key, None, 0);
                }
            }
        }
    }
}

impl MemoryStore {
    pub fn latest(&self) -> Arc<dyn View> {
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

    fn view(&self) -> Result<Arc<dyn View>> {
        Ok(self.latest())
    }

    fn lock(&self, owner: &str) -> Result<Box<dyn Lease>> {
        match self.0.owners.lock().insert(owner.into()) {
            true => Ok(Box::new(MemoryLease { shared: self.0.clone(), owner: owner.into() })),
            false => Err(refusals::already_running(LABEL, owner)),
        }
    }
}

struct MemoryLease {
    shared: Arc<Shared>,
    owner: String,
}

impl Drop for MemoryLease {
    fn drop(&mut self) {
        self.shared.owners.lock().remove(&self.owner);
    }
}

impl Lease for MemoryLease {
    fn commit(&mut self, transaction: &Transaction) -> Result<()> {
        let (_one_at_a_time, owner) = (self.shared.owners.lock(), &self.owner);
        let mut contents = Contents::clone(&self.shared.latest.read());
        if contents.heads.remove(owner) != transaction.from {
            return Err(refusals::overtaken(LABEL));
        }
        contents.heads.extend(transaction.to.map(|head| (owner.clone(), head)));
        transaction.dropped.iter().for_each(|state| drop(contents.states.remove(&state.id)));
        for state in &transaction.created {
            let is_namesake = |it: &Arc<Version>| it.state.is_public && it.state.name == state.name;
            if state.is_public && contents.states.values().any(is_namesake) {
                return Err(StateError::new(format!("there is already a state `{}` in {LABEL}", state.name)));
            }
            contents.states.insert(state.id, Arc::new(Version::empty(state.clone())));
        }
        // Nothing may fail once the first state has changed.
        transaction.changes.iter().try_for_each(|(state, _)| contents.version(state).map(drop))?;
        for (state, changes) in &transaction.changes {
            contents.states.entry(state.id).and_modify(|version| *version = Arc::new(version.next(changes)));
        }
        let is_cleared = |topic: &str| transaction.cleared_topics.iter().any(|prefix| topic.starts_with(prefix));
        contents.notes.retain(|(of, topic, _), _| of != owner || !is_cleared(topic));
        for (topic, name) in transaction.removed_notes.iter().cloned() {
            contents.notes.remove(&(owner.clone(), topic, name));
        }
        let notes = transaction.notes.iter().cloned();
        contents.notes.extend(notes.map(|note| ((owner.clone(), note.topic, note.name), note.value)));
        *self.shared.latest.write() = Arc::new(contents);
        Ok(())
    }
}

impl Contents {
    fn version(&self, state: &StoredState) -> Result<&Version> {
        self.states.get(&state.id).map(Arc::as_ref).ok_or_else(|| refusals::state_gone(LABEL, &state.name))
    }
}

impl View for Contents {
    fn head(&self, owner: &str) -> Result<Option<Head>> {
        Ok(self.heads.get(owner).copied())
    }

    fn notes(&self, owner: &str, prefix: &str) -> Result<Vec<Note>> {
        let notes = self.notes.iter().filter(|((of, topic, _), _)| of == owner && topic.starts_with(prefix));
        Ok(notes.map(|((_, topic, name), value)| Note::new(topic, name, value.clone())).collect())
    }

    fn states(&self) -> Result<Vec<StoredState>> {
        Ok(self.states.values().map(|version| StoredState::clone(&version.state)).collect())
    }

    fn is_foreign(&self, _: &str) -> Result<bool> {
        Ok(false)
    }

    fn size(&self, state: &StoredState) -> Result<u64> {
        Ok(self.version(state)?.size)
    }

    fn get(&self, state: &StoredState, keys: &Entries) -> Result<Entries> {
        let version = self.version(state)?;
        let table = version.table.read();
        let mut values = Entries::with_capacity(keys.len());
        look_up_each(&table.shards, keys, |shard, key| {
            values.push(&[], version.layers(&table, shard).find_map(|layer| layer.get(key, 0)).flatten());
        });
        Ok(values)
    }

    /// The cursor is the number of the next shard.
    fn scan(&self, state: &StoredState, cursor: Option<&[u8]>, rows: usize) -> Result<Page> {
        let (version, mut entries) = (self.version(state)?, Entries::default());
        let mut shard = cursor.map_or(0, |cursor| usize::from(cursor[0]));
        while shard < SHARDS && entries.len() < rows {
            version.copy_shard(shard, &mut entries);
            shard += 1;
        }
        Ok(Page { entries, next: (shard < SHARDS).then(|| vec![shard as u8]) })
    }
}
