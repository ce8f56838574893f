//! A hash map from packed keys to packed values, with no allocation for each. Memory states and caches are made of it.

use std::hash::BuildHasher;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use hashbrown::HashTable;

use super::packed::{Changes, Entries, Entry};
use crate::compute::vector::prefetch;

/// A large map is split into this many, so that growing, tidying or copying one is never a long pause.
pub const SHARDS: usize = 64;

/// Fewer changes than this are not worth another thread.
const CHANGES_PER_THREAD: usize = 20_000;

/// This many keys are prefetched together, and then used.
const PREFETCHED_KEYS: usize = 64;

const ABSENT: usize = usize::MAX;

#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub bytes: &'a [u8],
    hash: u64,
}

impl<'a> Key<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Key<'a> {
        static HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
        Key { bytes, hash: HASHER.hash_one(bytes) }
    }

    /// The table uses the lowest bits of a hash and the highest, so this takes some between.
    #[inline]
    pub fn shard(self) -> usize {
        (self.hash >> 40) as usize % SHARDS
    }
}

#[derive(Default)]
pub struct KeyMap {
    slots: HashTable<Slot>,
    /// Each key, and its value straight after it.
    bytes: Vec<u8>,
    /// How many of the bytes no slot points to.
    garbage: usize,
}

struct Slot {
    start: usize,
    /// [`ABSENT`] if the key is known to have no value.
    value_len: usize,
    key_len: u32,
    /// When it was last used, by the clock of whoever owns the map.
    used: AtomicU32,
}

impl Slot {
    #[inline]
    fn key<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.start..][..self.key_len as usize]
    }

    #[inline]
    fn value<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        (self.value_len != ABSENT).then(|| &bytes[self.start + self.key_len as usize..][..self.value_len])
    }

    fn len(&self) -> usize {
        self.key_len as usize + if self.value_len == ABSENT { 0 } else { self.value_len }
    }
}

/// What a slot is reckoned to take, with the room that the table keeps free.
const SLOT_BYTES: usize = 2 * size_of::<Slot>();

impl KeyMap {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn size_in_bytes(&self) -> usize {
        self.bytes.len() + self.slots.len() * SLOT_BYTES
    }

    /// Finding a key waits for memory three times over. In a loop of nothing but this, those waits overlap.
    #[inline]
    fn prefetch(&self, key: Key) {
        if let Some(byte) = self.slots.find(key.hash, |_| true).and_then(|slot| self.bytes.get(slot.start)) {
            prefetch(byte);
        }
    }

    /// The outer `None` means that the map does not mention the key. One that it does counts as used `now`.
    #[inline]
    pub fn get(&self, key: Key, now: u32) -> Option<Option<&[u8]>> {
        let slot = self.slots.find(key.hash, |slot| slot.key(&self.bytes) == key.bytes)?;
        if slot.used.load(Relaxed) < now {
            slot.used.store(now, Relaxed);
        }
        Some(slot.value(&self.bytes))
    }

    pub fn set(&mut self, key: Key, value: Option<&[u8]>, now: u32) {
        let KeyMap { slots, bytes, garbage } = self;
        let value_len = value.map_or(ABSENT, <[u8]>::len);
        let append = |bytes: &mut Vec<u8>| {
            let key_len = u32::try_from(key.bytes.len()).expect("a key is under 4 GiB");
            let slot = Slot { start: bytes.len(), value_len, key_len, used: now.into() };
            bytes.extend_from_slice(key.bytes);
            bytes.extend_from_slice(value.unwrap_or_default());
            slot
        };
        match slots.find_mut(key.hash, |slot| slot.key(bytes) == key.bytes) {
            Some(slot) if slot.value_len == value_len => {
                let value = value.unwrap_or_default();
                bytes[slot.start + key.bytes.len()..][..value.len()].copy_from_slice(value);
                slot.used = now.into();
            }
            Some(slot) => {
                *garbage += slot.len();
                *slot = append(bytes);
                self.tidy_if_due();
            }
            None => {
                let slot = append(bytes);
                slots.insert_unique(key.hash, slot, |slot| Key::new(slot.key(bytes)).hash);
            }
        }
    }

    pub fn remove(&mut self, key: Key) {
        if let Ok(found) = self.slots.find_entry(key.hash, |slot| slot.key(&self.bytes) == key.bytes) {
            self.garbage += found.remove().0.len();
            self.tidy_if_due();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Entry<'_>> {
        self.slots.iter().map(|slot| (slot.key(&self.bytes), slot.value(&self.bytes)))
    }

    /// Keeps the keys that were used at `pinned`, and as many of the next most recent as fit in `size` bytes with them.
    pub fn shrink_to(&mut self, size: usize, pinned: u32) {
        let mut slots: Vec<Slot> = self.slots.drain().collect();
        slots.sort_unstable_by_key(|slot| std::cmp::Reverse(slot.used.load(Relaxed)));
        let mut total = 0;
        for slot in slots {
            total += slot.len() + SLOT_BYTES;
            if total > size && slot.used.load(Relaxed) != pinned {
                break;
            }
            let hash = |slot: &Slot| Key::new(slot.key(&self.bytes)).hash;
            self.slots.insert_unique(hash(&slot), slot, hash);
        }
        self.tidy();
    }

    fn tidy_if_due(&mut self) {
        if 2 * self.garbage > self.bytes.len() {
            self.tidy();
        }
    }

    fn tidy(&mut self) {
        if self.slots.capacity() > 4 * self.slots.len() {
            self.slots.shrink_to_fit(|slot| Key::new(slot.key(&self.bytes)).hash);
        }
        let mut kept = Vec::with_capacity(self.slots.iter().map(Slot::len).sum());
        for slot in &mut self.slots {
            let start = std::mem::replace(&mut slot.start, kept.len());
            kept.extend_from_slice(&self.bytes[start..][..slot.len()]);
        }
        (self.bytes, self.garbage) = (kept, 0);
    }
}

/// Hashes the keys, and shows them to `visit` in order, each with its shard.
#[inline]
pub fn look_up_each<'s, S: AsRef<KeyMap>>(shards: &'s [S], keys: &Entries, mut visit: impl FnMut(&'s S, Key)) {
    in_runs(keys.iter().map(|(key, _)| Key::new(key)), |run| {
        run.iter().for_each(|&key| shards[key.shard()].as_ref().prefetch(key));
        run.iter().for_each(|&key| visit(&shards[key.shard()], key));
    });
}

#[inline]
fn in_runs<T>(mut items: impl Iterator<Item = T>, mut visit: impl FnMut(&[T])) {
    let mut run = Vec::with_capacity(PREFETCHED_KEYS);
    while let Some(first) = items.next() {
        run.clear();
        run.push(first);
        run.extend(items.by_ref().take(PREFETCHED_KEYS - 1));
        visit(&run);
    }
}

/// Shows each change to the one of [`SHARDS`] shards that has its key, in order.
///
/// Callers hold a lock that the thread pool's workers may be waiting for, so this starts threads of its own.
pub fn apply_by_shard<S: AsRef<KeyMap> + Send>(
    shards: &mut [S],
    changes: &Changes,
    apply: impl Fn(&mut S, Key, Option<&[u8]>) + Sync,
) {
    let threads = (changes.len() / CHANGES_PER_THREAD).clamp(1, rayon::current_num_threads().min(8));
    let share = SHARDS.div_ceil(threads);
    let work = |(part, shards): (usize, &mut [S])| {
        let keyed = changes.in_order_made().map(|(key, value)| (Key::new(key), value));
        let placed = keyed.map(|(key, value)| (key.shard().wrapping_sub(part * share), key, value));
        in_runs(placed.filter(|&(shard, ..)| shard < share), |run| {
            run.iter().for_each(|&(shard, key, _)| shards[shard].as_ref().prefetch(key));
            run.iter().for_each(|&(shard, key, value)| apply(&mut shards[shard], key, value));
        });
    };
    std::thread::scope(|scope| {
        let mut parts = shards.chunks_mut(share).enumerate();
        let own = parts.next();
        parts.for_each(|part| drop(scope.spawn(|| work(part))));
        own.into_iter().for_each(&work);
    });
}
