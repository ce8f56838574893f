//! Keeps one copy of each long string, so that its Arrow view can stand for it in a key.

use std::hash::BuildHasher;

use arrow::array::make_view;
use arrow::buffer::Buffer;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::compute::views::INLINE_BYTES;

const BLOCK_BYTES: usize = 16 << 20;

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
        let hash = self.hasher.hash_one(bytes) as u32;
        let known =
            self.entries.find(table_hash(hash), |entry| entry.hash == hash && entry.bytes(&self.blocks) == bytes);
        let entry = known.copied().unwrap_or_else(|| self.insert(hash, bytes));
        make_view(bytes, entry.block, entry.offset)
    }

    fn insert(&mut self, hash: u32, bytes: &[u8]) -> InternedString {
        if self.blocks.last().is_none_or(|block| block.len() + bytes.len() > BLOCK_BYTES) {
            self.blocks.push(Vec::new());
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
    pub fn buffers(&self) -> Vec<Buffer> {
        self.blocks.iter().map(Buffer::from_slice_ref).collect()
    }
}
