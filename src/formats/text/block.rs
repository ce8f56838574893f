//! Memory to read into. It is used again, which saves clearing it and keeps it in the cache.

use std::mem;

use arrow::buffer::Buffer;
use bytes::Bytes;
use parking_lot::Mutex;

/// Room before the bytes for the end of the block before, so that joining the two copies only that.
const HEADROOM: usize = 4096;
const MAX_SPARES: usize = 32;

static SPARES: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

pub struct Block {
    memory: Vec<u8>,
    start: usize,
    end: usize,
}

impl Block {
    /// A block of `len` bytes of no particular value.
    pub fn new(len: usize) -> Block {
        let end = HEADROOM + len;
        let spare = SPARES.lock().pop().filter(|spare| spare.len() >= end);
        Block { memory: spare.unwrap_or_else(|| vec![0; end]), start: HEADROOM, end }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.memory[self.start..self.end]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..self.end]
    }

    pub fn truncate(&mut self, len: usize) {
        self.end = self.start + len;
    }

    /// Puts bytes in front if there is room, and says whether there was.
    pub fn prepend(&mut self, bytes: &[u8]) -> bool {
        let Some(start) = self.start.checked_sub(bytes.len()) else { return false };
        self.memory[start..self.start].copy_from_slice(bytes);
        self.start = start;
        true
    }

    /// Strings keep their buffer alive, so a block that is mostly unused is copied.
    pub fn into_buffer(self) -> Buffer {
        if self.bytes().len() < self.memory.len() / 2 {
            return Buffer::from(self.bytes());
        }
        Buffer::from(Bytes::from_owner(self))
    }
}

impl AsRef<[u8]> for Block {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut spares = SPARES.lock();
        if spares.len() < MAX_SPARES {
            spares.push(mem::take(&mut self.memory));
        }
    }
}
