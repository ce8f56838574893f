//! A value for each worker, so that no worker waits for another's lock.

use parking_lot::{Mutex, MutexGuard};

use super::driver::Output;

pub struct PerWorker<T>(Vec<CachePadded<T>>);

/// Keeps two workers' values out of one cache line.
#[repr(align(128))]
struct CachePadded<T>(Mutex<T>);

impl<T: Default> Default for PerWorker<T> {
    fn default() -> Self {
        PerWorker((0..rayon::current_num_threads()).map(|_| CachePadded(Mutex::default())).collect())
    }
}

impl<T: Default> PerWorker<T> {
    /// The value of the worker that is running this task.
    pub fn own(&self, out: &Output) -> MutexGuard<'_, T> {
        self.0[out.worker()].0.lock()
    }

    /// Takes every worker's value, and leaves the default in its place.
    pub fn take_all(&self) -> impl Iterator<Item = T> {
        self.0.iter().map(|value| std::mem::take(&mut *value.0.lock()))
    }
}
