//! Counts the memory that is reserved and the bytes that are spilled, for `explain --analyze`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub struct MemoryMeter {
    /// A meter that counts all that this one does: the run's, for an operator's.
    parent: Option<Arc<MemoryMeter>>,
    reserved_bytes: AtomicU64,
    peak_bytes: AtomicU64,
    spilled_bytes: AtomicU64,
}

impl MemoryMeter {
    pub(super) fn within(parent: Option<Arc<MemoryMeter>>) -> MemoryMeter {
        MemoryMeter { parent, ..MemoryMeter::default() }
    }

    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes.load(Relaxed)
    }

    pub fn spilled_bytes(&self) -> u64 {
        self.spilled_bytes.load(Relaxed)
    }

    /// One reservation has changed its size.
    pub(super) fn record_resize(&self, old_bytes: usize, new_bytes: usize) {
        let change = old_bytes.abs_diff(new_bytes) as u64;
        if new_bytes > old_bytes {
            self.peak_bytes.fetch_max(self.reserved_bytes.fetch_add(change, Relaxed) + change, Relaxed);
        } else {
            self.reserved_bytes.fetch_sub(change, Relaxed);
        }
        if let Some(parent) = &self.parent {
            parent.record_resize(old_bytes, new_bytes);
        }
    }

    pub(super) fn record_spill(&self, bytes: usize) {
        self.spilled_bytes.fetch_add(bytes as u64, Relaxed);
        if let Some(parent) = &self.parent {
            parent.record_spill(bytes);
        }
    }
}
