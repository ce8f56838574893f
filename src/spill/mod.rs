//! Keeps a run within its memory limit.
//!
//! Half of the limit is for what operators hold until their input ends. They take a [`Lease`] on it, and rows that get
//! none go to a `file`. A quarter is shared among the threads, for the table or the sort that each is working on, and
//! the rest is left for morsels on their way. An operator whose input is too large to work on at once puts it in a
//! `pile`, which `split` deals into parts that are small enough. `system` finds the default limit.

mod buffer;
mod file;
mod split;
mod system;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use self::buffer::{Kept, SpillBuffer};
pub use split::{deal, deal_alone, part_count, split_by_key};
pub use system::default_limit;

use crate::support::diagnostic::Diagnostic;

type Result<T = ()> = std::result::Result<T, Diagnostic>;

/// The memory of one executor. Its clones share it.
#[derive(Clone)]
pub struct Memory(Arc<Shared>);

struct Shared {
    limit: usize,
    threads: usize,
    leased: AtomicUsize,
    files: file::Files,
}

impl Memory {
    pub fn new(limit: usize, threads: usize) -> Memory {
        Memory(Arc::new(Shared { limit, threads, leased: AtomicUsize::new(0), files: file::Files::default() }))
    }

    /// What one thread may use for the work in hand.
    pub fn working_bytes(&self) -> usize {
        self.0.limit / 4 / self.0.threads
    }

    /// The most rows, in bytes, that one thread can sort or put in a table, which takes several times their size.
    pub fn part_bytes(&self) -> usize {
        self.working_bytes() / 4
    }

    /// For the morsels that wait for their turn.
    pub fn waiting_bytes(&self) -> usize {
        self.0.limit / 16
    }

    /// A lease on nothing yet.
    pub fn lease(&self) -> Lease {
        Lease { memory: self.clone(), bytes: 0 }
    }
}

/// A share of the memory, which is given back when this is dropped.
pub struct Lease {
    memory: Memory,
    bytes: usize,
}

impl Lease {
    /// Says whether there was room. If there was not, it stays as it was.
    pub fn resize(&mut self, bytes: usize) -> bool {
        let Shared { limit, leased, .. } = &*self.memory.0;
        let resized =
            |all: usize| Some(all - self.bytes + bytes).filter(|&all| bytes <= self.bytes || all <= limit / 2);
        let has_room = bytes == self.bytes || leased.fetch_update(Relaxed, Relaxed, resized).is_ok();
        self.bytes = if has_room { bytes } else { self.bytes };
        has_room
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.resize(0);
    }
}
