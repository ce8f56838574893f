//! Keeps a run within its memory limit, by moving rows to disk.
//!
//! | Share of the limit | For |
//! | --- | --- |
//! | A half | What operators hold until their input ends. They take a [`Reservation`] for it. |
//! | A quarter | The hash table or the sort that each thread is working on |
//! | The rest | Morsels on their way |
//!
//! An operator gives the rows that it must hold to [`MemoryPool::hold`]. They stay in memory if there is room to
//! reserve, and are otherwise written to a file. The operator need not know which. It collects them in a
//! [`SpillBuffer`], and when its input has ended it splits that into **parts**, each small enough for one thread.
//!
//! With a limit of 1 GiB and 4 threads, say, a join holds the first 512 MiB of its inputs in memory. It then splits both
//! by a hash of the key into parts of at most 16 MiB, and joins each pair of parts by itself.

mod buffer;
mod file;
mod meter;
mod ranges;
mod split;
mod system;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use self::buffer::{SpillBuffer, SpillableRows};
pub use self::file::{Extent, SpillFiles};
use self::meter::MemoryMeter;
pub use self::ranges::{KeyRange, RowOrder, is_in_order, split_by_range};
pub use self::split::{part_count, parts_by_hash, split, split_by_key, split_serially};
pub use self::system::{default_limit, peak_resident_bytes};
use crate::support::diagnostic::Diagnostic;

type Result<T = ()> = std::result::Result<T, Diagnostic>;

/// However high the limit is, a larger morsel is no faster.
const MAX_MORSEL_BYTES: usize = 16 << 20;

/// The memory of one executor. Its clones share it.
#[derive(Clone)]
pub struct MemoryPool {
    state: Arc<PoolState>,
    meter: Option<Arc<MemoryMeter>>,
}

struct PoolState {
    limit: usize,
    threads: usize,
    reserved: AtomicUsize,
    files: SpillFiles,
}

impl MemoryPool {
    pub fn new(limit: usize, threads: usize) -> MemoryPool {
        let state = PoolState { limit, threads, reserved: AtomicUsize::new(0), files: SpillFiles::default() };
        MemoryPool { state: Arc::new(state), meter: None }
    }

    /// The same pool, with a new meter for all that is done through the result. Any meter of `self` counts that too.
    pub fn with_meter(&self) -> MemoryPool {
        MemoryPool { state: self.state.clone(), meter: Some(Arc::new(MemoryMeter::within(self.meter.clone()))) }
    }

    pub fn meter(&self) -> Option<&MemoryMeter> {
        self.meter.as_deref()
    }

    /// What one thread may use for its current task.
    pub fn working_bytes(&self) -> usize {
        self.state.limit / 4 / self.state.threads
    }

    /// How many bytes of rows one thread can sort or put in a hash table. Either takes several times the rows' size.
    pub fn part_bytes(&self) -> usize {
        self.working_bytes() / 4
    }

    /// A morsel is limited in rows, which may be very wide. Whatever copies or holds one first cuts it to this size.
    pub fn morsel_bytes(&self) -> usize {
        MAX_MORSEL_BYTES.min(self.part_bytes() / 2)
    }

    /// How many bytes of keys a sort may sample. No other thread is working meanwhile.
    fn sample_bytes(&self) -> usize {
        self.state.limit / 32
    }

    /// How many bytes of morsels may wait in a reorder buffer.
    pub fn reorder_bytes(&self) -> usize {
        self.state.limit / 16
    }

    /// Whether so little is reserved that rows may pin more than they use. The pieces of a split together use all that they
    /// pin, so they are then not worth copying.
    pub fn has_plenty(&self) -> bool {
        self.state.limit >= 1 << 30 && self.state.reserved.load(Relaxed) < self.state.limit / 8
    }

    /// A reservation of no bytes yet.
    pub fn new_reservation(&self) -> Reservation {
        Reservation { pool: self.clone(), bytes: 0 }
    }
}

/// Some bytes of the pool, which are given back when this is dropped.
pub struct Reservation {
    pool: MemoryPool,
    bytes: usize,
}

impl Reservation {
    /// Says whether there was room. If there was not, the reservation stays as it was.
    pub fn try_resize(&mut self, bytes: usize) -> bool {
        if bytes == self.bytes {
            return true;
        }
        let PoolState { limit, reserved, .. } = &*self.pool.state;
        let resize = |total: usize| {
            let new_total = total - self.bytes + bytes;
            if bytes < self.bytes || new_total <= limit / 2 { Some(new_total) } else { None }
        };
        let has_room = reserved.fetch_update(Relaxed, Relaxed, resize).is_ok();
        if has_room {
            self.set_bytes(bytes);
        }
        has_room
    }

    /// For what cannot go to disk. It takes the bytes even if there is no room.
    pub fn resize(&mut self, bytes: usize) {
        let reserved = &self.pool.state.reserved;
        reserved.fetch_add(bytes, Relaxed);
        reserved.fetch_sub(self.bytes, Relaxed);
        self.set_bytes(bytes);
    }

    fn set_bytes(&mut self, bytes: usize) {
        if let Some(meter) = self.pool.meter() {
            meter.record_resize(self.bytes, bytes);
        }
        self.bytes = bytes;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.try_resize(0);
    }
}
