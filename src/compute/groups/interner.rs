//! Keeps one copy of each long string, so that its Arrow view can stand for it in a key.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;

use arrow::array::{Array, StringViewArray, make_view};
use arrow::buffer::Buffer;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::compute::hash::mix;
use crate::compute::simd::prefetch;
use crate::compute::views::INLINE_BYTES;

/// Each block is twice as large as the last, within these bounds. So no block is ever copied to make it larger.
const BLOCK_BYTES: RangeInclusive<usize> = 1 << 10..=4 << 20;
const BLOCK_ROWS: usize = 64;
const RECENT_VIEWS: usize = 256;
/// About so many strings stay in the cache.
const CACHED_ENTRIES: usize = 4096;

#[derive(Default)]
pub struct Interner {
    entries: HashTable<InternedString>,
    blocks: Vec<Vec<u8>>,
    hasher: RandomState,
}

#[derive(Clone, Copy)]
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

/// The table takes its tags from the high bits and its slots from the low ones.
fn table_hash(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Interner {
    /// Equal bytes always give the same view.
    pub fn view(&mut self, bytes: &[u8]) -> u128 {
        if bytes.len() <= INLINE_BYTES {
            return make_view(bytes, 0, 0);
        }
        self.view_of_long(self.hasher.hash_one(bytes) as u32, bytes)
    }

    /// [`Interner::view`] of each string. A null gets any view.
    pub fn views(&mut self, strings: &StringViewArray) -> Vec<u128> {
        let mut views = strings.views().to_vec();
        // After a join or a dictionary, equal strings have equal views, which need to be interned only once.
        let mut recent = [(0u128, 0u128); RECENT_VIEWS];
        let recent_slot = |view: u128| mix(0, (view >> 64) as u64) as usize % RECENT_VIEWS;
        let mut unknown: Vec<(usize, u32)> = Vec::with_capacity(BLOCK_ROWS);
        for start in (0..views.len()).step_by(BLOCK_ROWS) {
            for (row, view) in (start..start + BLOCK_ROWS).zip(&mut views[start..]) {
                if *view as u32 as usize <= INLINE_BYTES || strings.is_null(row) {
                    continue;
                }
                match recent[recent_slot(*view)] {
                    (seen, interned) if seen == *view => *view = interned,
                    _ => unknown.push((row, self.hasher.hash_one(strings.value(row).as_bytes()) as u32)),
                }
            }
            // Finding a string takes three cache misses in a row. In a loop that only prefetches, those of many overlap.
            if self.entries.len() > CACHED_ENTRIES {
                for &(_, hash) in &unknown {
                    if let Some(entry) = self.entries.find(table_hash(hash), |entry| entry.hash == hash) {
                        entry.bytes(&self.blocks).iter().step_by(64).take(3).for_each(|byte| prefetch(byte));
                    }
                }
            }
            for (row, hash) in unknown.drain(..) {
                let interned = self.view_of_long(hash, strings.value(row).as_bytes());
                recent[recent_slot(views[row])] = (views[row], interned);
                views[row] = interned;
            }
        }
        views
    }

    #[inline]
    fn view_of_long(&mut self, hash: u32, bytes: &[u8]) -> u128 {
        let known =
            self.entries.find(table_hash(hash), |entry| entry.hash == hash && entry.bytes(&self.blocks) == bytes);
        let entry = known.copied().unwrap_or_else(|| self.insert(hash, bytes));
        make_view(bytes, entry.block, entry.offset)
    }

    fn insert(&mut self, hash: u32, bytes: &[u8]) -> InternedString {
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
        self.entries.insert_unique(table_hash(hash), entry, |entry| table_hash(entry.hash));
        entry
    }

    pub fn bytes(&self) -> usize {
        self.entries.allocation_size() + self.blocks.iter().map(Vec::capacity).sum::<usize>()
    }

    /// The buffers that the views point into.
    pub fn into_buffers(self) -> Vec<Buffer> {
        self.blocks.into_iter().map(Buffer::from_vec).collect()
    }
}
