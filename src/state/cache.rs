//! The recently used keys of a state in a database, and the keys whose commit is still under way.
//!
//! Each key is marked with when it was last used, by a clock that moves on by two with each batch. The keys that the last
//! batch wrote get the clock's own time, and the keys that are read since then get the time just before. Eviction removes
//! the oldest keys first, and never those with the clock's own time, since the store may not have them yet.

use parking_lot::RwLock;

use super::Result;
use super::keymap::{HashedKey, KeyMap, SHARDS, apply_by_shard, look_up_each};
use super::packed::{ChangeSet, PackedRows};

const TICKS_PER_BATCH: u32 = 2;

pub struct StateCache {
    contents: RwLock<CacheContents>,
    bytes_per_shard: usize,
}

struct CacheContents {
    shards: Vec<CacheShard>,
    /// The time of the last batch's writes.
    clock: u32,
}

#[derive(Default)]
struct CacheShard {
    map: KeyMap,
    /// The map has all of this shard's keys, so any other key is absent and the store need not be asked.
    is_complete: bool,
    /// The map's size after its last eviction in this batch. Pinned keys can keep that above the budget.
    bytes_after_eviction: usize,
    /// Collects the writes that change something, during [`StateCache::write`].
    changed: PackedRows,
}

impl AsRef<KeyMap> for CacheShard {
    fn as_ref(&self) -> &KeyMap {
        &self.map
    }
}

impl CacheShard {
    /// `None` is a miss, and `Some(None)` a key that is known to be absent.
    #[inline]
    fn get(&self, key: HashedKey, now: u32) -> Option<Option<&[u8]>> {
        match self.map.get(key, now) {
            None if self.is_complete => Some(None),
            cached => cached,
        }
    }

    /// Evicts down to half of the budget, so that evictions are rare.
    fn evict_if_over(&mut self, budget: usize, pinned_time: u32) {
        if self.map.size_in_bytes() > budget.max(self.bytes_after_eviction + budget / 2) {
            self.map.evict_to(budget / 2, pinned_time);
            self.is_complete = false;
            self.bytes_after_eviction = self.map.size_in_bytes();
        }
    }
}

impl StateCache {
    pub fn new(bytes: usize, state_is_empty: bool) -> StateCache {
        let shards = (0..SHARDS).map(|_| CacheShard { is_complete: state_is_empty, ..CacheShard::default() }).collect();
        let contents = CacheContents { shards, clock: TICKS_PER_BATCH };
        StateCache { contents: RwLock::new(contents), bytes_per_shard: bytes / SHARDS }
    }

    /// The value of each key, in the keys' order. `fetch` is called at most once, with the missed keys sorted and distinct.
    pub fn get(&self, keys: &PackedRows, fetch: impl FnOnce(&PackedRows) -> Result<PackedRows>) -> Result<PackedRows> {
        let (cached, missed_rows) = self.look_up(keys);
        if missed_rows.is_empty() {
            return Ok(cached);
        }
        let missed_keys: PackedRows = missed_rows.iter().map(|&row| keys.at(row)).collect();
        let missed_keys = PackedRows::last_of_each_key(&[missed_keys]);
        let missed_values = fetch(&missed_keys)?;
        let fetched = missed_keys.iter().zip(missed_values.iter()).map(|((key, _), (_, value))| (key, value)).collect();
        self.insert_fetched(&fetched);

        let mut values = PackedRows::with_capacity(keys.len());
        let mut missed_rows = missed_rows.into_iter().peekable();
        for row in 0..keys.len() {
            let was_missed = missed_rows.next_if_eq(&row).is_some();
            let value = if was_missed { fetched.search(keys.key(row)).flatten() } else { cached.value(row) };
            values.push(&[], value);
        }
        Ok(values)
    }

    /// The cached value of each key, and the rows of the keys that were missed.
    fn look_up(&self, keys: &PackedRows) -> (PackedRows, Vec<usize>) {
        let mut values = PackedRows::with_capacity(keys.len());
        let mut missed_rows = Vec::new();
        let contents = self.contents.read();
        look_up_each(&contents.shards, keys, |shard, key| {
            let cached = shard.get(key, contents.clock - 1);
            if cached.is_none() {
                missed_rows.push(values.len());
            }
            values.push(&[], cached.flatten());
        });
        (values, missed_rows)
    }

    fn insert_fetched(&self, fetched: &PackedRows) {
        let CacheContents { shards, clock } = &mut *self.contents.write();
        for (key, value) in fetched.iter() {
            let key = HashedKey::new(key);
            shards[key.shard()].map.set(key, value, *clock - 1);
        }
        for shard in shards {
            shard.evict_if_over(self.bytes_per_shard, *clock);
        }
    }

    /// Applies a batch's writes, and gives them back without those that set a key to its cached value. The store must
    /// have all that earlier batches wrote, since their keys may now be evicted.
    pub fn write(&self, writes: &ChangeSet) -> ChangeSet {
        let CacheContents { shards, clock } = &mut *self.contents.write();
        if clock.checked_add(TICKS_PER_BATCH).is_none() {
            shards.fill_with(CacheShard::default);
            *clock = 0;
        }
        *clock += TICKS_PER_BATCH;
        let now = *clock;
        apply_by_shard(shards, writes, |shard, key, value| {
            if shard.get(key, now - 1) != Some(value) {
                shard.map.set(key, value, now);
                shard.changed.push(key.bytes, value);
            }
        });
        let mut changed = Vec::new();
        for shard in shards {
            shard.bytes_after_eviction = 0;
            shard.evict_if_over(self.bytes_per_shard, now);
            if !shard.changed.is_empty() {
                changed.push(std::mem::take(&mut shard.changed));
            }
        }
        ChangeSet::new(changed)
    }

    pub fn clear(&self) {
        self.contents.write().shards.fill_with(CacheShard::default);
    }
}
