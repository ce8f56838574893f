//! Lets other threads wake a run that waits, ask it to stop, and see how far it has got.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct RunControl {
    is_woken: Mutex<bool>,
    woken: Condvar,
    is_stopping: Arc<AtomicBool>,
    /// The scans add to it as they go.
    pub rows_read: Arc<AtomicU64>,
    latest_txid: AtomicU64,
    reads_pipe: AtomicBool,
}

impl RunControl {
    pub fn wake(&self) {
        *self.is_woken.lock() = true;
        self.woken.notify_all();
    }

    /// Asks the run to finish the current batch, and to start no other.
    pub fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        self.wake();
    }

    pub(super) fn note_start(&self, committed_txid: u64, reads_pipe: bool) {
        self.reads_pipe.store(reads_pipe, SeqCst);
        self.note_batch(committed_txid);
    }

    pub(super) fn note_batch(&self, txid: u64) {
        self.latest_txid.store(txid, SeqCst);
    }

    /// Whether a cluster that has lost a process may start again. Rows that were taken from a pipe would be lost unseen.
    pub fn may_restart(&self) -> bool {
        !self.is_stopping() && !self.reads_pipe.load(SeqCst)
    }

    /// That of the last batch that was ended, or else the one that the run started from. It is 0 until that is known.
    pub fn latest_txid(&self) -> u64 {
        self.latest_txid.load(SeqCst)
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    /// The flag behind [`RunControl::is_stopping`], for the sources, which do not import this module.
    pub(super) fn stop_flag(&self) -> Arc<AtomicBool> {
        self.is_stopping.clone()
    }

    /// Blocks until a wake or the deadline. A wake since the last wait counts, so none is lost.
    pub fn wait(&self, deadline: Option<Instant>) {
        let mut is_woken = self.is_woken.lock();
        match deadline {
            Some(deadline) => _ = self.woken.wait_while_until(&mut is_woken, |is_woken| !*is_woken, deadline),
            None => self.woken.wait_while(&mut is_woken, |is_woken| !*is_woken),
        }
        *is_woken = false;
    }
}
