//! A hash map from packed keys to packed values, with no allocation for each row. Memory states and caches are built on it.
//!
//! All keys and values lie in one buffer, and the hash table holds only their offsets. A value that is replaced by one of
//! the same length is overwritten in place. Otherwise its bytes become garbage, until the buffer is compacted.

use std::hash::BuildHasher;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use hashbrown::HashTable;

use super::packed::{ChangeSet, PackedRow, PackedRows};
use crate::compute::simd::prefetch;

/// A large map is split into this many, so that growing, compacting or copying one is never a long pause.
pub const SHARDS: usize = 64;

/// Fewer changes than this are not worth another thread.
const CHANGES_PER_THREAD: usize = 20_000;

/// This many keys are prefetched together, and then used.
const PREFETCHED_KEYS: usize = 64;

const ABSENT: usize = usize::MAX;

#[derive(Clone, Copy)]
pub struct HashedKey<'a> {
    pub bytes: &'a [u8],
    hash: u64,
}

impl<'a> HashedKey<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> HashedKey<'a> {
        static HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
        HashedKey { bytes, hash: HASHER.hash_one(bytes) }
    }

    /// The hash table uses a hash's lowest and highest bits, so the shard is chosen by bits in between.
    #[inline]
    pub fn shard(self) -> usize {
        (self.hash >> 40) as usize % SHARDS
    }
}

#[derive(Default)]
pub struct KeyMap {
    slots: HashTable<KeySlot>,
    /// Each key, and its value straight after it.
    bytes: Vec<u8>,
    /// How many of the bytes no slot points to.
    garbage_bytes: usize,
}

struct KeySlot {
    start: usize,
    /// [`ABSENT`] if the key is known to have no value.
    value_len: usize,
    key_len: u32,
    /// With this, the table grows without reading the keys.
    hash: u64,
    /// When it was last used, by the clock of whoever owns the map.
    last_used: AtomicU32,
}

impl KeySlot {
    #[inline]
    fn key<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.start..][..self.key_len as usize]
    }

    #[inline]
    fn value<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        if self.value_len == ABSENT {
            return None;
        }
        Some(&bytes[self.start + self.key_len as usize..][..self.value_len])
    }

    fn len(&self) -> usize {
        self.key_len as usize + if self.value_len == ABSENT { 0 } else { self.value_len }
    }
}

/// An estimate of a slot's memory, with its share of the hash table's spare capacity.
const SLOT_BYTES: usize = 2 * size_of::<KeySlot>();

impl KeyMap {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn size_in_bytes(&self) -> usize {
        self.bytes.len() + self.slots.len() * SLOT_BYTES
    }

    /// Finding a key takes three cache misses in a row. In a loop that only prefetches, the misses of many keys overlap.
    #[inline]
    fn prefetch(&self, key: HashedKey) {
        if let Some(byte) = self.slots.find(key.hash, |_| true).and_then(|slot| self.bytes.get(slot.start)) {
            prefetch(byte);
        }
    }

    /// `None` if the map has no such key, and `Some(None)` if it has the key with no value.
    /// The key is marked as used `now`.
    #[inline]
    pub fn get(&self, key: HashedKey, now: u32) -> Option<Option<&[u8]>> {
        let slot = self.slots.find(key.hash, |slot| slot.key(&self.bytes) == key.bytes)?;
        if slot.last_used.load(Relaxed) < now {
            slot.last_used.store(now, Relaxed);
        }
        Some(slot.value(&self.bytes))
    }

    pub fn set(&mut self, key: HashedKey, value: Option<&[u8]>, now: u32) {
        let KeyMap { slots, bytes, garbage_bytes } = self;
        let value_len = value.map_or(ABSENT, <[u8]>::len);
        let append = |bytes: &mut Vec<u8>| {
            let key_len = u32::try_from(key.bytes.len()).expect("a key is under 4 GiB");
            let slot = KeySlot { start: bytes.len(), value_len, key_len, hash: key.hash, last_used: now.into() };
            bytes.extend_from_slice(key.bytes);
            bytes.extend_from_slice(value.unwrap_or_default());
            slot
        };
        match slots.find_mut(key.hash, |slot| slot.key(bytes) == key.bytes) {
            Some(slot) if slot.value_len == value_len => {
                let value = value.unwrap_or_default();
                bytes[slot.start + key.bytes.len()..][..value.len()].copy_from_slice(value);
                slot.last_used = now.into();
            }
            Some(slot) => {
                *garbage_bytes += slot.len();
                *slot = append(bytes);
                self.compact_if_due();
            }
            None => {
                let slot = append(bytes);
                slots.insert_unique(key.hash, slot, |slot| slot.hash);
            }
        }
    }

    pub fn remove(&mut self, key: HashedKey) {
        if let Ok(found) = self.slots.find_entry(key.hash, |slot| slot.key(&self.bytes) == key.bytes) {
            let (slot, _) = found.remove();
            self.garbage_bytes += slot.len();
            self.compact_if_due();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = PackedRow<'_>> {
        self.slots.iter().map(|slot| (slot.key(&self.bytes), slot.value(&self.bytes)))
    }

    /// Keeps the keys that were last used at `pinned_time`, and as many of the next most recent as fit in `size` bytes.
    pub fn evict_to(&mut self, size: usize, pinned_time: u32) {
        let mut slots: Vec<KeySlot> = self.slots.drain().collect();
        slots.sort_unstable_by_key(|slot| std::cmp::Reverse(slot.last_used.load(Relaxed)));
        let mut total = 0;
        for slot in slots {
            total += slot.len() + SLOT_BYTES;
            if total > size && slot.last_used.load(Relaxed) != pinned_time {
                break;
            }
            self.slots.insert_unique(slot.hash, slot, |slot| slot.hash);
        }
        self.compact();
    }

    fn compact_if_due(&mut self) {
        if 2 * self.garbage_bytes > self.bytes.len() {
            self.compact();
        }
    }

    fn compact(&mut self) {
        if self.slots.capacity() > 4 * self.slots.len() {
            self.slots.shrink_to_fit(|slot| slot.hash);
        }
        let mut kept = Vec::with_capacity(self.slots.iter().map(KeySlot::len).sum());
        for slot in &mut self.slots {
            let start = std::mem::replace(&mut slot.start, kept.len());
            kept.extend_from_slice(&self.bytes[start..][..slot.len()]);
        }
        self.bytes = kept;
        self.garbage_bytes = 0;
    }
}

/// Calls `visit` with each key and its shard, in the keys' order. The keys are hashed and prefetched first.
#[inline]
pub fn look_up_each<'s, S: AsRef<KeyMap>>(shards: &'s [S], keys: &PackedRows, mut visit: impl FnMut(&'s S, HashedKey)) {
    for_each_chunk(keys.iter().map(|(key, _)| HashedKey::new(key)), |chunk| {
        for &key in chunk {
            shards[key.shard()].as_ref().prefetch(key);
        }
        for &key in chunk {
            visit(&shards[key.shard()], key);
        }
    });
}

/// Calls `visit` with up to [`PREFETCHED_KEYS`] items at a time.
#[inline]
fn for_each_chunk<T>(mut items: impl Iterator<Item = T>, mut visit: impl FnMut(&[T])) {
    let mut chunk = Vec::with_capacity(PREFETCHED_KEYS);
    while let Some(first) = items.next() {
        chunk.clear();
        chunk.push(first);
        chunk.extend(items.by_ref().take(PREFETCHED_KEYS - 1));
        visit(&chunk);
    }
}

/// Calls `apply` with each change and the shard of its key. Each of the [`SHARDS`] shards gets its changes in order.
///
/// Each thread takes a range of the shards, and skips the changes of the others. The threads are not the pool's, since
/// callers hold a lock that the pool's workers may be waiting for.
pub fn apply_by_shard<S: AsRef<KeyMap> + Send>(
    shards: &mut [S],
    changes: &ChangeSet,
    apply: impl Fn(&mut S, HashedKey, Option<&[u8]>) + Sync,
) {
    let threads = (changes.len() / CHANGES_PER_THREAD).clamp(1, rayon::current_num_threads().min(8));
    let shards_per_thread = SHARDS.div_ceil(threads);
    let apply_to_range = &|range_number: usize, range: &mut [S]| {
        let first_shard = range_number * shards_per_thread;
        let hashed = changes.in_write_order().map(|(key, value)| (HashedKey::new(key), value));
        // A shard before the range wraps around to a large index, so one comparison tests both ends.
        let indexed = hashed.map(|(key, value)| (key.shard().wrapping_sub(first_shard), key, value));
        for_each_chunk(indexed.filter(|&(index, ..)| index < shards_per_thread), |chunk| {
            for &(index, key, _) in chunk {
                range[index].as_ref().prefetch(key);
            }
            for &(index, key, value) in chunk {
                apply(&mut range[index], key, value);
            }
        });
    };
    let (own_range, other_shards) = shards.split_at_mut(shards_per_thread);
    std::thread::scope(|scope| {
        for (range_number, range) in (1..).zip(other_shards.chunks_mut(shards_per_thread)) {
            scope.spawn(move || apply_to_range(range_number, range));
        }
        apply_to_range(0, own_range);
    });
}
