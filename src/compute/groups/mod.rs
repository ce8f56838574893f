//! Gives each distinct key a dense id, counting up in the order that keys are first seen.
//!
//! The keys `"Oslo"`, `"Lyon"`, `"Oslo"` get the ids 0, 1, 0. Accumulators then keep their state in vectors that are
//! indexed by id, and never see a key.
//!
//! A key of any types is first packed into a few 64-bit words: one for an int, two for a string's view, and so on. So
//! one hash table serves all types, and looking a key up is hashing and comparing those words.

mod dense_ids;
mod interner;
mod key_packer;
mod runs;
#[cfg(test)]
mod tests;

use std::hash::BuildHasher;

use arrow::array::ArrayRef;

use super::simd::prefetch;
use crate::data::{Rows, Type};
use dense_ids::DenseIds;
use key_packer::KeyPacker;
use runs::Runs;

const EMPTY: u32 = 0;
const FIRST_SLOTS: usize = 64;
/// Up to this many slots, a table is kept emptier, since that costs no room in the cache.
const SPARSE_UP_TO_SLOTS: usize = 1 << 14;
/// A table that fits a cache grows in larger steps, since it then costs more to rebuild than to clear.
const GROWS_FAST_UP_TO_SLOTS: usize = 1 << 16;
/// Up to this many slots, a table and its keys are in the first cache.
const FEW_SLOTS: usize = 1 << 12;
/// Rows are looked up this many at a time, so that what one pass has brought into the cache is there for the next.
const BLOCK: usize = 256;

pub struct GroupTable {
    packer: KeyPacker,
    /// Open addressing, at most half full. A slot has its key's id plus one in as many low bits as number the slots,
    /// and more of the key's hash in the others.
    slots: Vec<u32>,
    /// The words of each group's key, by id.
    keys: Vec<u64>,
    len: usize,
    /// Random, so that no input can be made to collide.
    seeds: [u64; 2],
    row_words: Vec<u64>,
    /// Of the keys in the last block.
    were_mostly_new: bool,
    dense: DenseIds,
    runs: Runs,
}

impl GroupTable {
    /// With no keys there is always exactly one group.
    pub fn new(types: &[Type]) -> GroupTable {
        GroupTable {
            packer: KeyPacker::new(types),
            slots: Vec::new(),
            keys: Vec::new(),
            len: usize::from(types.is_empty()),
            seeds: [0, 1].map(|number| foldhash::quality::RandomState::default().hash_one(number)),
            row_words: Vec::new(),
            were_mostly_new: false,
            dense: DenseIds::default(),
            runs: Runs::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The memory that grows with its groups.
    pub fn bytes(&self) -> usize {
        let slots = size_of_val(&self.slots[..]) + size_of_val(&self.dense.numbers[..]);
        slots + size_of::<u64>() * self.keys.capacity() + self.packer.interned_bytes()
    }

    /// The key of each group, by id.
    pub fn into_keys(self) -> Vec<ArrayRef> {
        self.packer.decode(&self.keys, self.len)
    }

    /// Makes room for this many groups in all, so that the table is not rebuilt on the way there.
    pub fn reserve(&mut self, groups: usize) {
        let slot_count = (2 * groups + 1).next_power_of_two();
        if self.packer.width() > 0 && slot_count > self.slots.len().max(FIRST_SLOTS) {
            self.rebuild(slot_count);
            self.keys.reserve(groups.saturating_sub(self.len) * self.packer.width());
        }
    }

    /// Replaces `ids` with the group of each row.
    pub fn assign(&mut self, keys: &[ArrayRef], rows: usize, ids: &mut Vec<u32>) {
        ids.clear();
        ids.resize(rows, 0);
        if keys.is_empty() {
            return;
        }
        let mut encoded = std::mem::take(&mut self.row_words);
        let width = self.packer.width();
        let words = self.packer.words(keys, rows, &mut encoded);
        if self.packer.width() != width {
            self.widen(width);
        }
        // Each constant width gets a loop of its own, in which hashing and comparing are unrolled.
        match self.packer.width() {
            1 => self.assign_words::<1>(words, ids),
            2 => self.assign_words::<2>(words, ids),
            3 => self.assign_words::<3>(words, ids),
            4 => self.assign_words::<4>(words, ids),
            _ => self.look_up::<0>(words, ids),
        }
        self.row_words = encoded;
    }

    fn assign_words<const WIDTH: usize>(&mut self, words: &[u64], ids: &mut [u32]) {
        let keys = words.as_chunks::<WIDTH>().0;
        if self.slots.len() > FEW_SLOTS && runs::are_common(keys) {
            let mut runs = std::mem::take(&mut self.runs);
            runs.assign(keys, ids, |run_keys, run_ids| self.look_up::<WIDTH>(run_keys, run_ids));
            self.runs = runs;
        } else if WIDTH == 1 && !self.were_mostly_new && self.dense.covers(words) {
            self.look_up_dense(words, ids);
        } else {
            self.look_up::<WIDTH>(words, ids);
        }
    }

    #[inline(never)]
    fn look_up_dense(&mut self, words: &[u64], ids: &mut [u32]) {
        let (mut hashes, mut missed, groups_before) = ([0u32; BLOCK], [0u8; BLOCK], self.len);
        for (words, ids) in words.chunks(BLOCK).zip(ids.chunks_mut(BLOCK)) {
            for (&word, id) in words.iter().zip(&mut *ids) {
                *id = self.dense.numbers[self.dense.place(word)].wrapping_sub(1);
            }
            if !ids.contains(&u32::MAX) {
                continue;
            }
            let mut misses = 0;
            for (row, &id) in ids.iter().enumerate() {
                missed[misses % BLOCK] = row as u8;
                misses += usize::from(id == u32::MAX);
            }
            let missed = missed[..misses].iter().map(|&row| usize::from(row));
            for row in missed.clone() {
                hashes[row] = hash_key(self.seeds, &[words[row]]);
                prefetch(self.slots.as_ptr().wrapping_add(hashes[row] as usize & self.slots.len().wrapping_sub(1)));
            }
            for row in missed {
                ids[row] = self.find_or_add(&[words[row]], hashes[row]);
                let place = self.dense.place(words[row]);
                self.dense.numbers[place] = ids[row] + 1;
            }
        }
        self.were_mostly_new = is_most(self.len - groups_before, ids.len());
    }

    /// In one pass, since there is no cache miss to wait for. It gives up at a new key, and says whether it found all.
    #[inline(always)]
    fn look_up_among_few(&self, width: usize, words: &[u64], ids: &mut [u32]) -> bool {
        let (slots, keys, mask) = (&self.slots[..], &self.keys[..], self.slots.len() as u32 - 1);
        for (key, id) in words.chunks_exact(width).zip(ids) {
            let mut index = hash_key(self.seeds, key) & mask;
            *id = loop {
                let Some(id) = (slots[index as usize] & mask).checked_sub(1) else { return false };
                if same(&keys[id as usize * width..][..width], key) {
                    break id;
                }
                index = (index + 1) & mask;
            };
        }
        true
    }

    /// Most keys are found in the first slot that they try. Those are handled by passes that have no branch to
    /// mispredict, each of which asks for what the next will read. The rest then go one by one, in their order.
    /// A `WIDTH` of 0 stands for any.
    #[inline(never)]
    fn look_up<const WIDTH: usize>(&mut self, words: &[u64], ids: &mut [u32]) {
        let width = if WIDTH == 0 { self.packer.width() } else { WIDTH };
        let (mut hashes, mut missed) = ([0u32; BLOCK], [0u8; BLOCK]);
        for (words, ids) in words.chunks(BLOCK * width).zip(ids.chunks_mut(BLOCK)) {
            if self.len == 0 {
                self.find_or_add(&words[..width], hash_key(self.seeds, &words[..width]));
            }
            if self.slots.len() <= FEW_SLOTS && self.look_up_among_few(width, words, ids) {
                self.were_mostly_new = false;
                continue;
            }
            let (slots, keys, mask) = (&self.slots[..], &self.keys[..], self.slots.len() as u32 - 1);
            let (seeds, key_at) = (self.seeds, |row: usize| &words[row * width..][..width]);
            for (row, hash) in hashes[..ids.len()].iter_mut().enumerate() {
                *hash = hash_key(seeds, key_at(row));
                prefetch(slots.as_ptr().wrapping_add((*hash & mask) as usize));
            }
            // Where nearly every key is new, guessing is wasted.
            if self.were_mostly_new {
                let groups_before = self.len;
                for (row, id) in ids.iter_mut().enumerate() {
                    *id = self.find_or_add(key_at(row), hashes[row]);
                }
                self.were_mostly_new = is_most(self.len - groups_before, ids.len());
                continue;
            }
            for (&hash, id) in hashes.iter().zip(&mut *ids) {
                let number = slots[(hash & mask) as usize] ^ (hash & !mask);
                // Any other key will do as a guess, and the first is surely in the cache.
                *id = std::hint::select_unpredictable(number.wrapping_sub(1) < mask, number.wrapping_sub(1), 0);
                prefetch(keys.as_ptr().wrapping_add(*id as usize * width));
            }
            let mut misses = 0;
            for (row, &id) in ids.iter().enumerate() {
                missed[misses % BLOCK] = row as u8;
                misses += usize::from(!same(&keys[id as usize * width..][..width], key_at(row)));
            }
            for row in missed[..misses].iter().map(|&row| usize::from(row)) {
                ids[row] = self.find_or_add(key_at(row), hashes[row]);
            }
            self.were_mostly_new = is_most(misses, ids.len());
        }
    }

    #[inline(always)]
    fn find_or_add(&mut self, key: &[u64], hash: u32) -> u32 {
        let slots_per_key = match self.slots.len() {
            ..FEW_SLOTS => 16,
            FEW_SLOTS..SPARSE_UP_TO_SLOTS => 8,
            _ => 2,
        };
        if slots_per_key * self.len >= self.slots.len() {
            let growth = if self.slots.len() < GROWS_FAST_UP_TO_SLOTS { 4 } else { 2 };
            self.rebuild((growth * self.slots.len()).max(FIRST_SLOTS));
        }
        let (mask, width) = (self.slots.len() as u32 - 1, key.len());
        let mut index = hash & mask;
        while self.slots[index as usize] != EMPTY {
            let id = (self.slots[index as usize] ^ (hash & !mask)) - 1;
            if id < mask && same(&self.keys[id as usize * width..][..width], key) {
                return id;
            }
            index = (index + 1) & mask;
        }
        self.len += 1;
        self.slots[index as usize] = hash & !mask | self.len as u32;
        self.keys.extend_from_slice(key);
        self.len as u32 - 1
    }

    /// Keys go back in the order of their ids, so that the first seen, which are mostly the commonest, get their first
    /// slot.
    #[cold]
    fn rebuild(&mut self, slot_count: usize) {
        self.slots = Vec::new();
        self.slots.resize(slot_count, EMPTY);
        let mask = slot_count as u32 - 1;
        let (width, mut hashes, mut number) = (self.packer.width(), [0u32; BLOCK], 0);
        for keys in self.keys.chunks(BLOCK * width) {
            for (hash, key) in hashes.iter_mut().zip(keys.chunks_exact(width)) {
                *hash = hash_key(self.seeds, key);
                prefetch(self.slots.as_ptr().wrapping_add((*hash & mask) as usize));
            }
            for hash in &hashes[..keys.len() / width] {
                let mut index = hash & mask;
                while self.slots[index as usize] != EMPTY {
                    index = (index + 1) & mask;
                }
                number += 1;
                self.slots[index as usize] = hash & !mask | number;
            }
        }
    }

    /// The packer has met its first null, and added words for it. They are zero in every key so far.
    #[cold]
    fn widen(&mut self, old_width: usize) {
        let padding = self.packer.width() - old_width;
        let padded = self
            .keys
            .chunks_exact(old_width)
            .flat_map(|key| key.iter().copied().chain(std::iter::repeat_n(0, padding)));
        self.keys = padded.collect();
        self.rebuild(self.slots.len().max(FIRST_SLOTS));
    }
}

/// The group of each row, and the last row of each group.
pub fn group_rows(keys: &Rows, types: &[Type]) -> (Vec<u32>, Vec<u32>) {
    let (mut table, mut groups) = (GroupTable::new(types), Vec::new());
    table.assign(&keys.columns, keys.len, &mut groups);
    let mut last_rows = vec![0; table.len()];
    for (row, &group) in (0u32..).zip(&groups) {
        last_rows[group as usize] = row;
    }
    (groups, last_rows)
}

fn is_most(count: usize, rows: usize) -> bool {
    4 * count > 3 * rows
}

/// One wide product takes in two words.
#[inline(always)]
fn hash_key(seeds: [u64; 2], key: &[u64]) -> u32 {
    let fold = |a: u64, b: u64| {
        let product = u128::from(a) * u128::from(b);
        (product >> 64) as u64 ^ product as u64
    };
    let (pairs, odd) = key.as_chunks::<2>();
    let hash = pairs.iter().fold(seeds[0], |hash, [a, b]| fold(hash ^ a, seeds[1] ^ b));
    let hash = odd.iter().fold(hash, |hash, word| fold(hash ^ word, 0x9e37_79b9_7f4a_7c15));
    (hash.wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32) as u32
}

/// Unlike `==` on slices, this never becomes a call to `memcmp`.
#[inline(always)]
fn same(a: &[u64], b: &[u64]) -> bool {
    (0..a.len()).fold(0, |difference, word| difference | (a[word] ^ b[word])) == 0
}
