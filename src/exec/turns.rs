//! Puts what parallel tasks produce back into task order, holding only a bounded amount of it.
//!
//! No thread is set aside for this. Whichever worker finds that the next item is ready delivers it, and goes on until
//! the next is not. A worker that has run too far ahead waits.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{Result, RunError, Waiting};

const ITEMS_PER_THREAD: usize = 32;

/// Gives an item, with its task and the slot of its operator, its turn.
type Deliver<'a> = &'a dyn Fn(u64, usize, Waiting) -> Result;

pub struct ReorderBuffer {
    state: Mutex<State>,
    has_room: Condvar,
    most_items: usize,
    most_bytes: usize,
    /// The earliest task that has failed, or `u64::MAX`. Later ones are cancelled, and earlier ones go on.
    failed_task: AtomicU64,
}

#[derive(Default)]
struct State {
    /// The task at the front of `tasks`.
    first: u64,
    tasks: VecDeque<Task>,
    items: usize,
    bytes: usize,
    is_delivering: bool,
    error: Option<RunError>,
}

#[derive(Default)]
struct Task {
    /// Each with its slot and its size.
    items: VecDeque<(usize, usize, Waiting)>,
    has_ended: bool,
}

impl State {
    fn task(&mut self, number: u64) -> &mut Task {
        let index = (number - self.first) as usize;
        self.tasks.resize_with(self.tasks.len().max(index + 1), Task::default);
        &mut self.tasks[index]
    }
}

impl ReorderBuffer {
    pub fn new(first_task: u64, most_bytes: usize) -> ReorderBuffer {
        ReorderBuffer {
            state: Mutex::new(State { first: first_task, ..State::default() }),
            has_room: Condvar::new(),
            most_items: ITEMS_PER_THREAD * rayon::current_num_threads(),
            most_bytes,
            failed_task: AtomicU64::new(u64::MAX),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed_before(u64::MAX)
    }

    pub fn has_failed_before(&self, task: u64) -> bool {
        self.failed_task.load(Relaxed) < task
    }

    pub fn wait(&self, task: u64, slot: usize, waiting: Waiting, deliver: Deliver) -> Result {
        let bytes = waiting.bytes();
        let mut state = self.state.lock();
        if !self.has_failed_before(task + 1) {
            state.task(task).items.push_back((slot, bytes, waiting));
            state.items += 1;
            state.bytes += bytes;
            self.deliver_ready(&mut state, deliver);
        }
        // The first task waits only for a delivery that is under way, so some worker can always go on.
        while (state.items > self.most_items || state.bytes > self.most_bytes)
            && (task != state.first || state.is_delivering)
            && !self.has_failed_before(task + 1)
        {
            self.has_room.wait(&mut state);
        }
        if self.has_failed_before(task + 1) { Err(RunError::Cancelled) } else { Ok(()) }
    }

    pub fn end_task(&self, task: u64, result: Result, deliver: Deliver) {
        let mut state = self.state.lock();
        state.task(task).has_ended = true;
        match result {
            Err(error) if !self.has_failed_before(task + 1) => self.fail(&mut state, task, error),
            _ => {}
        }
        self.deliver_ready(&mut state, deliver);
    }

    fn deliver_ready(&self, state: &mut MutexGuard<State>, deliver: Deliver) {
        if std::mem::replace(&mut state.is_delivering, true) {
            return;
        }
        while !self.has_failed_before(state.first) {
            let number = state.first;
            let task = state.task(number);
            if let Some((slot, bytes, waiting)) = task.items.pop_front() {
                state.items -= 1;
                state.bytes -= bytes;
                self.has_room.notify_all();
                // This item came before whatever else its task may have failed on.
                if let Err(error) = MutexGuard::unlocked(state, || deliver(number, slot, waiting)) {
                    self.fail(state, number, error);
                    state.task(number).items.clear();
                }
            } else if task.has_ended {
                state.tasks.pop_front();
                state.first += 1;
            } else {
                break;
            }
        }
        state.is_delivering = false;
        self.has_room.notify_all();
    }

    fn fail(&self, state: &mut State, task: u64, error: RunError) {
        self.failed_task.fetch_min(task, Relaxed);
        state.error = Some(error);
        self.has_room.notify_all();
    }

    /// Keeps the other workers from waiting for ever on one that has panicked.
    pub fn fail_on_panic(&self) -> impl Drop + '_ {
        struct Guard<'a>(&'a ReorderBuffer);
        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                if std::thread::panicking() {
                    self.0.fail(&mut self.0.state.lock(), 0, RunError::Cancelled);
                }
            }
        }
        Guard(self)
    }

    pub fn into_result(self) -> Result {
        self.state.into_inner().error.map_or(Ok(()), Err)
    }
}
