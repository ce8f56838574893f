//! The recently used keys of a state that is kept in a store, and the keys whose commit is still under way.

use parking_lot::RwLock;

use super::Result;
use super::keymap::{Key, KeyMap, SHARDS, apply_by_shard, look_up_each};
use super::packed::{Changes, Entries};

pub struct Cache {
    contents: RwLock<Contents>,
    bytes_per_shard: usize,
}

struct Contents {
    shards: Vec<Shard>,
    /// What the last batch wrote is marked as used at this time, and what is read since at the time before. The store
    /// may not have those writes yet, so they are never evicted.
    clock: u32,
}

#[derive(Default)]
struct Shard {
    map: KeyMap,
    /// It has every key that there is, so the store need not be asked for any other.
    is_complete: bool,
    /// The size that it had to keep when it was last shrunk.
    floor: usize,
    changed: Entries,
}

impl AsRef<KeyMap> for Shard {
    fn as_ref(&self) -> &KeyMap {
        &self.map
    }
}

impl Shard {
    #[inline]
    fn get(&self, key: Key, now: u32) -> Option<Option<&[u8]>> {
        self.map.get(key, now).or(self.is_complete.then_some(None))
    }

    fn keep_within(&mut self, size: usize, pinned: u32) {
        if self.map.size_in_bytes() > size.max(self.floor + size / 2) {
            self.map.shrink_to(size / 2, pinned);
            (self.is_complete, self.floor) = (false, self.map.size_in_bytes());
        }
    }
}

impl Cache {
    pub fn new(bytes: usize, state_is_empty: bool) -> Cache {
        let shards = (0..SHARDS).map(|_| Shard { is_complete: state_is_empty, ..Shard::default() }).collect();
        Cache { contents: RwLock::new(Contents { shards, clock: 2 }), bytes_per_shard: bytes / SHARDS }
    }

    /// The values of the keys, in their order. `fetch` is asked at most once, for those not known, once each and sorted.
    pub fn get(&self, keys: &Entries, fetch: impl FnOnce(&Entries) -> Result<Entries>) -> Result<Entries> {
        let (mut values, mut missed_rows) = (Entries::with_capacity(keys.len()), Vec::new());
        let contents = self.contents.read();
        look_up_each(&contents.shards, keys, |shard, key| {
            let known = shard.get(key, contents.clock - 1);
            missed_rows.extend(known.is_none().then_some(values.len()));
            values.push(&[], known.flatten());
        });
        drop(contents);
        if missed_rows.is_empty() {
            return Ok(values);
        }
        let missed = Entries::latest(&[missed_rows.iter().map(|&row| keys.at(row)).collect()]);
        let fetched = fetch(&missed)?;
        let fetched: Entries = missed.iter().zip(fetched.iter()).map(|((key, _), (_, value))| (key, value)).collect();
        self.remember(&fetched);
        let mut missed_rows = missed_rows.into_iter().peekable();
        let merged = values.iter().enumerate().map(|(row, known)| match missed_rows.next_if_eq(&row) {
            Some(_) => (known.0, fetched.search(keys.at(row).0).flatten()),
            None => known,
        });
        Ok(merged.collect())
    }

    fn remember(&self, fetched: &Entries) {
        let Contents { shards, clock } = &mut *self.contents.write();
        for (key, value) in fetched.iter() {
            let key = Key::new(key);
            shards[key.shard()].map.set(key, value, *clock - 1);
        }
        shards.iter_mut().for_each(|shard| shard.keep_within(self.bytes_per_shard, *clock));
    }

    /// Takes in a batch's writes, and gives those that are not known to change nothing. The store must have all
    /// that earlier batches wrote.
    pub fn write(&self, changes: &Changes) -> Changes {
        let Contents { shards, clock } = &mut *self.contents.write();
        *clock = clock.checked_add(2).unwrap_or_else(|| {
            shards.fill_with(Shard::default);
            2
        });
        let now = *clock;
        apply_by_shard(shards, changes, |shard, key, value| {
            if shard.get(key, now - 1) != Some(value) {
                shard.map.set(key, value, now);
                shard.changed.push(key.bytes, value);
            }
        });
        let finish = |shard: &mut Shard| {
            shard.floor = 0;
            shard.keep_within(self.bytes_per_shard, now);
            Some(std::mem::take(&mut shard.changed)).filter(|changed| !changed.is_empty())
        };
        Changes::new(shards.iter_mut().filter_map(finish).collect())
    }

    pub fn clear(&self) {
        self.contents.write().shards.fill_with(Shard::default);
    }
}
