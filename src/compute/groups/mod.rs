//! Gives each distinct key a dense id, counting up in the order that keys are first seen.
//!
//! `words` packs a key of any types into a few machine words, so that one table serves all of them: looking a key up
//! is hashing and comparing those words.

mod interner;
#[cfg(test)]
mod tests;
mod words;

use std::hash::BuildHasher;

use arrow::array::ArrayRef;

use super::hash::mix;
use crate::data::Type;
use words::KeyWords;

const EMPTY: u64 = 0;
const FIRST_SLOTS: usize = 64;
/// A table with more slots than this is unlikely to be in the core's own cache.
const PREFETCH_FROM_SLOTS: usize = 1 << 14;
const PREFETCH_DISTANCE: usize = 16;

pub struct GroupTable {
    layout: KeyWords,
    /// Open addressing, at most half full. A slot is the high half of its key's hash, and then its id plus one.
    slots: Vec<u64>,
    /// The words of each group's key, by id.
    keys: Vec<u64>,
    len: usize,
    /// Random, so that no input can be made to collide.
    seed: u64,
    row_words: Vec<u64>,
    row_hashes: Vec<u32>,
}

impl GroupTable {
    /// With no keys there is always exactly one group.
    pub fn new(types: &[Type]) -> GroupTable {
        GroupTable {
            layout: KeyWords::new(types),
            slots: Vec::new(),
            keys: Vec::new(),
            len: usize::from(types.is_empty()),
            seed: foldhash::fast::RandomState::default().hash_one(0),
            row_words: Vec::new(),
            row_hashes: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The key of each group, by id.
    pub fn keys(&self) -> Vec<ArrayRef> {
        self.layout.decode(&self.keys, self.len)
    }

    /// Replaces `ids` with the group of each row.
    pub fn assign(&mut self, keys: &[ArrayRef], rows: usize, ids: &mut Vec<u32>) {
        ids.clear();
        ids.resize(rows, 0);
        if keys.is_empty() {
            return;
        }
        let mut words = std::mem::take(&mut self.row_words);
        let width = self.layout.width();
        self.layout.encode(keys, rows, &mut words);
        if self.layout.width() != width {
            self.widen(width);
        }
        // Each constant width gets a loop of its own, in which hashing and comparing are unrolled.
        match self.layout.width() {
            1 => self.look_up(&words, 1, ids),
            2 => self.look_up(&words, 2, ids),
            3 => self.look_up(&words, 3, ids),
            4 => self.look_up(&words, 4, ids),
            width => self.look_up(&words, width, ids),
        }
        self.row_words = words;
    }

    #[inline(always)]
    fn look_up(&mut self, words: &[u64], width: usize, ids: &mut [u32]) {
        let mut hashes = std::mem::take(&mut self.row_hashes);
        hashes.clear();
        hashes.extend(words.chunks_exact(width).map(|key| hash_key(self.seed, key)));
        let mut row = 0;
        while row < ids.len() {
            if 2 * self.len >= self.slots.len() {
                self.grow();
            }
            row = self.look_up_until_full(words, width, &hashes, row, ids);
        }
        self.row_hashes = hashes;
    }

    /// Gives the row at which the table had no more room, or the end.
    #[inline(always)]
    fn look_up_until_full(
        &mut self,
        words: &[u64],
        width: usize,
        hashes: &[u32],
        first: usize,
        ids: &mut [u32],
    ) -> usize {
        let slots = &mut self.slots[..];
        let mask = slots.len() - 1;
        let is_large = slots.len() > PREFETCH_FROM_SLOTS;
        let rows = words[first * width..].chunks_exact(width).zip(&hashes[first..]).zip(&mut ids[first..]);
        for (row, ((key, &hash), id)) in (first..).zip(rows) {
            if is_large && let Some(&ahead) = hashes.get(row + PREFETCH_DISTANCE) {
                prefetch(&slots[ahead as usize & mask]);
            }
            let mut index = hash as usize & mask;
            *id = loop {
                let slot = slots[index];
                if slot == EMPTY {
                    if 2 * self.len > mask {
                        return row;
                    }
                    self.len += 1;
                    slots[index] = u64::from(hash) << 32 | self.len as u64;
                    self.keys.extend_from_slice(key);
                    break self.len as u32 - 1;
                }
                let found = slot as u32 - 1;
                if (slot >> 32) as u32 == hash && same(&self.keys[found as usize * width..][..width], key) {
                    break found;
                }
                index = (index + 1) & mask;
            };
        }
        ids.len()
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![EMPTY; (2 * self.slots.len()).max(FIRST_SLOTS)];
        let old = std::mem::replace(&mut self.slots, larger);
        old.into_iter().filter(|&slot| slot != EMPTY).for_each(|slot| self.place(slot));
    }

    fn place(&mut self, slot: u64) {
        let mask = self.slots.len() - 1;
        let mut index = (slot >> 32) as usize & mask;
        while self.slots[index] != EMPTY {
            index = (index + 1) & mask;
        }
        self.slots[index] = slot;
    }

    /// The layout has met its first null, and added words for it. They are zero in every key so far.
    #[cold]
    fn widen(&mut self, old_width: usize) {
        let padding = self.layout.width() - old_width;
        let padded = self
            .keys
            .chunks_exact(old_width)
            .flat_map(|key| key.iter().copied().chain(std::iter::repeat_n(0, padding)));
        self.keys = padded.collect();
        self.slots.fill(EMPTY);
        for id in 0..self.len {
            let width = self.layout.width();
            self.place(u64::from(hash_key(self.seed, &self.keys[id * width..][..width])) << 32 | (id as u64 + 1));
        }
    }
}

#[inline(always)]
fn hash_key(seed: u64, key: &[u64]) -> u32 {
    let hash = key.iter().fold(seed, |hash, &word| mix(hash, word));
    (hash.wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32) as u32
}

/// Unlike `==` on slices, this never becomes a call to `memcmp`.
#[inline(always)]
fn same(a: &[u64], b: &[u64]) -> bool {
    a.iter().zip(b).fold(0, |difference, (a, b)| difference | (a ^ b)) == 0
}

/// Asks for a value to be brought into the cache, so that several misses are waited for at once.
#[inline(always)]
pub fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch reads and writes nothing.
    unsafe {
        std::arch::x86_64::_mm_prefetch(std::ptr::from_ref(value).cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}
