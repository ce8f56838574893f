//! The rows of one state in memory, readable as of any version that is still in use.
//!
//! A state is one map, which commits change in place. Each commit also keeps an undo log of the values that it replaces,
//! and an older version looks in the logs before the map. So a commit costs what it changes, a view costs nothing, and
//! neither waits for the other to end.
//!
//! ```text
//! undo log 4: cow = 1    undo log 5: cow = 2, dog absent    map, at version 6: cow = 3, dog = 1, owl = 7
//! ```
//!
//! Here version 4 finds `cow` in log 4, the absence of `dog` in log 5, and `owl` in the map. Version 5 starts at log 5.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::RwLock;

use crate::state::keymap::{HashedKey, KeyMap, SHARDS, apply_by_shard, look_up_each};
use crate::state::packed::{ChangeSet, PackedRows};
use crate::state::store::StateDescriptor;

/// Nothing is evicted from a memory state, so it does not matter when a key was last used.
const ANY_TIME: u32 = 0;

/// One state, after some number of commits to it.
pub struct StateVersion {
    pub descriptor: Arc<StateDescriptor>,
    pub row_count: u64,
    number: usize,
    /// Shared by all of the state's versions.
    rows: Arc<RwLock<VersionedRows>>,
}

struct VersionedRows {
    shards: Vec<VersionedShard>,
    /// The versions before the latest, back to the oldest that is in use.
    old_versions: VecDeque<Weak<StateVersion>>,
    /// The number of the first of those.
    oldest_number: usize,
}

#[derive(Default)]
struct VersionedShard {
    /// The latest version's rows.
    map: KeyMap,
    /// For each old version, what the commit after it replaced.
    undo_logs: VecDeque<UndoLog>,
}

impl AsRef<KeyMap> for VersionedShard {
    fn as_ref(&self) -> &KeyMap {
        &self.map
    }
}

#[derive(Default)]
struct UndoLog {
    old_rows: PackedRows,
    /// Built when an old version is first read, which most never are.
    index: OnceLock<KeyMap>,
}

impl UndoLog {
    fn index(&self) -> &KeyMap {
        self.index.get_or_init(|| {
            let mut map = KeyMap::default();
            // A commit may write a key twice. In reverse, the value from before the first write is the one that stays.
            for (key, value) in self.old_rows.iter().rev() {
                map.set(HashedKey::new(key), value, ANY_TIME);
            }
            map
        })
    }
}

impl StateVersion {
    pub fn empty(descriptor: Arc<StateDescriptor>) -> StateVersion {
        let shards = (0..SHARDS).map(|_| VersionedShard::default()).collect();
        let rows = VersionedRows { shards, old_versions: VecDeque::new(), oldest_number: 0 };
        StateVersion { descriptor, row_count: 0, number: 0, rows: Arc::new(RwLock::new(rows)) }
    }

    /// Gives the next version, and frees the undo logs that no version needs any more. This must be the latest version.
    pub fn apply(self: &Arc<Self>, changes: &ChangeSet) -> StateVersion {
        let VersionedRows { shards, old_versions, oldest_number } = &mut *self.rows.write();
        let unused = old_versions.iter().take_while(|version| version.strong_count() == 0).count();
        old_versions.drain(..unused);
        old_versions.push_back(Arc::downgrade(self));
        *oldest_number += unused;
        for shard in shards.iter_mut() {
            shard.undo_logs.drain(..unused);
            shard.undo_logs.push_back(UndoLog::default());
        }
        apply_by_shard(shards, changes, |VersionedShard { map, undo_logs }, key, value| {
            let undo_log = undo_logs.back_mut().expect("one was just added");
            undo_log.old_rows.push(key.bytes, map.get(key, ANY_TIME).flatten());
            if value.is_some() { map.set(key, value, ANY_TIME) } else { map.remove(key) }
        });
        let row_count = shards.iter().map(|shard| shard.map.len() as u64).sum();
        StateVersion {
            descriptor: self.descriptor.clone(),
            row_count,
            number: self.number + 1,
            rows: self.rows.clone(),
        }
    }

    /// The maps that make up a shard in this version. The first that has a key gives its value, or its absence.
    fn layers<'a>(
        &self,
        rows: &VersionedRows,
        shard: &'a VersionedShard,
    ) -> impl Iterator<Item = &'a KeyMap> + use<'a> {
        let later_logs = shard.undo_logs.range(self.number - rows.oldest_number..);
        later_logs.filter(|log| !log.old_rows.is_empty()).map(UndoLog::index).chain([&shard.map])
    }

    /// The value of each key, in the keys' order.
    pub fn get(&self, keys: &PackedRows) -> PackedRows {
        let rows = self.rows.read();
        let mut values = PackedRows::with_capacity(keys.len());
        look_up_each(&rows.shards, keys, |shard, key| {
            values.push(&[], self.layers(&rows, shard).find_map(|layer| layer.get(key, ANY_TIME)).flatten());
        });
        values
    }

    /// Appends all of one shard's rows.
    pub fn copy_shard(&self, shard: usize, out: &mut PackedRows) {
        let rows = self.rows.read();
        let mut layers = self.layers(&rows, &rows.shards[shard]).peekable();
        let mut in_earlier_layers = KeyMap::default();
        while let Some(layer) = layers.next() {
            let is_last_layer = layers.peek().is_none();
            for (bytes, value) in layer.iter() {
                let key = HashedKey::new(bytes);
                if value.is_some() && in_earlier_layers.get(key, ANY_TIME).is_none() {
                    out.push(bytes, value);
                }
                if !is_last_layer {
                    in_earlier_layers.set(key, None, ANY_TIME);
                }
            }
        }
    }
}
