//! Lets other threads wake a run that waits, ask it to stop, and see how far it has got.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use crate::sources::{Progress, Resume};

#[derive(Default)]
pub struct Control {
    is_woken: Mutex<bool>,
    woken: Condvar,
    is_stopping: Arc<AtomicBool>,
    pub rows_read: Arc<AtomicU64>,
}

impl Control {
    pub fn wake(&self) {
        *self.is_woken.lock() = true;
        self.woken.notify_all();
    }

    /// The run finishes the batch in hand, and starts no other.
    pub fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        self.wake();
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    /// For a source, which cannot ask this module.
    pub fn resume(self: &Arc<Self>, progress: Progress, drains: bool, accepts_change: bool) -> Resume {
        let (control, is_stopping) = (self.clone(), self.is_stopping.clone());
        Resume { progress, drains, accepts_change, is_stopping, wake: Arc::new(move || control.wake()) }
    }

    /// Returns at once if it was woken since the last wait.
    pub fn wait(&self, until: Option<Instant>) {
        let mut is_woken = self.is_woken.lock();
        match until {
            Some(until) => _ = self.woken.wait_while_until(&mut is_woken, |is_woken| !*is_woken, until),
            None => self.woken.wait_while(&mut is_woken, |is_woken| !*is_woken),
        }
        *is_woken = false;
    }
}
