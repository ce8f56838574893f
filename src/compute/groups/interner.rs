//! Keeps one copy of each long string, so that its Arrow view can stand for it in a key.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;

use arrow::array::{Array, StringViewArray, make_view};
use arrow::buffer::Buffer;
use foldhash::fast::RandomState;

use crate::compute::hash::mix;
use crate::compute::simd::prefetch;
use crate::compute::views::{INLINE_BYTES, long_view};

/// Each block is twice as large as the last, within these bounds. So no block is ever copied to make it larger.
const BLOCK_BYTES: RangeInclusive<usize> = 1 << 10..=4 << 20;
const BLOCK_ROWS: usize = 64;
const RECENT_VIEWS: usize = 256;
const FIRST_SLOTS: usize = 16;
/// A table that fits a cache grows in larger steps, since it then costs more to rebuild than to clear.
const GROWS_FAST_UP_TO_SLOTS: usize = 1 << 15;
const CACHE_LINE_BYTES: usize = 64;

#[derive(Default)]
pub struct Interner {
    /// Open addressing, at most three quarters full. Unlike a library's table, it lets a slot be prefetched.
    slots: Vec<InternedString>,
    len: usize,
    blocks: Vec<Vec<u8>>,
    hasher: RandomState,
}

/// An empty slot has a length of 0.
#[derive(Clone, Copy, Default)]
struct InternedString {
    hash: u32,
    length: u32,
    block: u32,
    offset: u32,
}

impl InternedString {
    fn bytes(self, blocks: &[Vec<u8>]) -> &[u8] {
        &blocks[self.block as usize][self.offset as usize..][..self.length as usize]
    }
}

/// Asks for the start of a string that is not empty, and for its end.
#[inline(always)]
fn prefetch_text(bytes: &[u8]) {
    for position in [0, CACHE_LINE_BYTES.min(bytes.len() - 1), bytes.len() - 1] {
        prefetch(bytes.as_ptr().wrapping_add(position));
    }
}

/// The rows whose strings are not null, and too long to be within their views.
fn long_rows(strings: &StringViewArray) -> Vec<u32> {
    let (mut rows, mut count) = (vec![0; strings.len()], 0);
    for (row, &view) in (0u32..).zip(strings.views()) {
        rows[count] = row;
        count += usize::from(view as u32 as usize > INLINE_BYTES);
    }
    rows.truncate(count);
    if strings.null_count() > 0 {
        rows.retain(|&row| strings.is_valid(row as usize));
    }
    rows
}

impl Interner {
    /// Equal bytes always give the same view.
    pub fn view(&mut self, bytes: &[u8]) -> u128 {
        if bytes.len() <= INLINE_BYTES {
            return make_view(bytes, 0, 0);
        }
        self.reserve(1);
        self.view_of_long(self.hasher.hash_one(bytes) as u32, bytes)
    }

    /// [`Interner::view`] of each string. A null gets any view.
    ///
    /// Finding a string takes three cache misses in a row: its text, its slot and the copy. So a block of rows goes through
    /// one pass for each, which asks for what the next will read.
    pub fn views(&mut self, strings: &StringViewArray) -> Vec<u128> {
        let (mut views, long_rows) = (strings.views().to_vec(), long_rows(strings));
        let text = |row: u32| strings.value(row as usize).as_bytes();
        // After a join or a dictionary, equal strings have equal views, which need to be interned only once.
        let mut recent = [(0u128, 0u128); RECENT_VIEWS];
        let recent_slot = |view: u128| mix(0, (view >> 64) as u64) as usize % RECENT_VIEWS;
        let mut unknown: Vec<(u32, u32)> = Vec::with_capacity(BLOCK_ROWS);
        for rows in long_rows.chunks(BLOCK_ROWS) {
            for &row in rows {
                let view = &mut views[row as usize];
                match recent[recent_slot(*view)] {
                    (seen, interned) if seen == *view => *view = interned,
                    _ => {
                        prefetch_text(text(row));
                        unknown.push((row, 0));
                    }
                }
            }
            self.reserve(unknown.len());
            let mask = self.slots.len() - 1;
            for (row, hash) in &mut unknown {
                *hash = self.hasher.hash_one(text(*row)) as u32;
                prefetch(&self.slots[*hash as usize & mask]);
            }
            for &(_, hash) in &unknown {
                let entry = self.slots[self.first_slot(hash, |_| true)];
                if entry.length > 0 {
                    prefetch_text(entry.bytes(&self.blocks));
                }
            }
            for (row, hash) in unknown.drain(..) {
                let (view, interned) = (&mut views[row as usize], self.view_of_long(hash, text(row)));
                recent[recent_slot(*view)] = (*view, interned);
                *view = interned;
            }
        }
        views
    }

    /// The first slot for this hash that is empty, or has that hash and is wanted.
    #[inline(always)]
    fn first_slot(&self, hash: u32, is_wanted: impl Fn(InternedString) -> bool) -> usize {
        let mask = self.slots.len() - 1;
        let mut index = hash as usize & mask;
        loop {
            let entry = self.slots[index];
            if entry.length == 0 || (entry.hash == hash && is_wanted(entry)) {
                return index;
            }
            index = (index + 1) & mask;
        }
    }

    /// Makes room for this many more strings.
    fn reserve(&mut self, more: usize) {
        if 4 * (self.len + more) < 3 * self.slots.len() {
            return;
        }
        let slots_per_string = if self.slots.len() < GROWS_FAST_UP_TO_SLOTS { 4 } else { 2 };
        let slot_count = (slots_per_string * (self.len + more)).next_power_of_two().max(FIRST_SLOTS);
        let old = std::mem::replace(&mut self.slots, vec![InternedString::default(); slot_count]);
        for entry in old.into_iter().filter(|entry| entry.length > 0) {
            let index = self.first_slot(entry.hash, |_| false);
            self.slots[index] = entry;
        }
    }

    /// There must be room for the string.
    #[inline(always)]
    fn view_of_long(&mut self, hash: u32, bytes: &[u8]) -> u128 {
        let index = self.first_slot(hash, |entry| entry.bytes(&self.blocks) == bytes);
        if self.slots[index].length == 0 {
            self.slots[index] = self.store(hash, bytes);
            self.len += 1;
        }
        long_view(bytes, self.slots[index].block, self.slots[index].offset as usize)
    }

    fn store(&mut self, hash: u32, bytes: &[u8]) -> InternedString {
        if self.blocks.last().is_none_or(|block| block.len() + bytes.len() > block.capacity()) {
            let doubled = self.blocks.last().map_or(0, |block| 2 * block.capacity());
            self.blocks
                .push(Vec::with_capacity(doubled.clamp(*BLOCK_BYTES.start(), *BLOCK_BYTES.end()).max(bytes.len())));
        }
        let block = self.blocks.len() - 1;
        let entry = InternedString {
            hash,
            length: bytes.len() as u32,
            block: block as u32,
            offset: self.blocks[block].len() as u32,
        };
        self.blocks[block].extend_from_slice(bytes);
        entry
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..]) + self.blocks.iter().map(Vec::capacity).sum::<usize>()
    }

    /// The buffers that the views point into.
    pub fn into_buffers(self) -> Vec<Buffer> {
        self.blocks.into_iter().map(Buffer::from_vec).collect()
    }
}
