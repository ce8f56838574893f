//! Puts the items that parallel tasks produce back into task order, holding only a bounded amount of them.
//!
//! No thread is set aside for this. Whichever worker finds that the next item is ready delivers it, and goes on until
//! the next is not. A worker that has run too far ahead blocks.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::splits::SplitId;
use super::{OrderedItem, Result, RunError};

const ITEMS_PER_THREAD: usize = 32;
const NO_TASK: u64 = u64::MAX;

/// Gives an item back to the operator that enqueued it. It takes the item's task, its origin, and the item.
type Deliver<'a> = &'a dyn Fn(u64, Origin, OrderedItem) -> Result;

/// The vertex that has enqueued an item, and the split that its rows come from.
#[derive(Clone, Copy)]
pub struct Origin {
    pub vertex: usize,
    pub split: Option<SplitId>,
}

pub struct ReorderBuffer {
    queue: Mutex<Queue>,
    has_room: Condvar,
    max_items: usize,
    max_bytes: usize,
    /// The earliest task that has failed, or [`NO_TASK`]. Later tasks are cancelled, and earlier ones go on.
    failed_task: AtomicU64,
}

#[derive(Default)]
struct Queue {
    /// The number of the task at the front of `tasks`.
    first_task: u64,
    tasks: VecDeque<TaskItems>,
    /// The count and the size of the items of all tasks.
    items: usize,
    bytes: usize,
    /// Whether some worker is delivering items. Only one does at a time.
    is_delivering: bool,
    error: Option<RunError>,
}

#[derive(Default)]
struct TaskItems {
    items: VecDeque<QueuedItem>,
    has_ended: bool,
}

struct QueuedItem {
    origin: Origin,
    bytes: usize,
    item: OrderedItem,
}

impl Queue {
    fn task(&mut self, number: u64) -> &mut TaskItems {
        let index = (number - self.first_task) as usize;
        if index >= self.tasks.len() {
            self.tasks.resize_with(index + 1, TaskItems::default);
        }
        &mut self.tasks[index]
    }
}

impl ReorderBuffer {
    pub fn new(first_task: u64, max_bytes: usize) -> ReorderBuffer {
        ReorderBuffer {
            queue: Mutex::new(Queue { first_task, ..Queue::default() }),
            has_room: Condvar::new(),
            max_items: ITEMS_PER_THREAD * rayon::current_num_threads(),
            max_bytes,
            failed_task: AtomicU64::new(NO_TASK),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failed_task.load(Relaxed) != NO_TASK
    }

    pub fn has_failed_before(&self, task: u64) -> bool {
        self.failed_task.load(Relaxed) < task
    }

    fn has_failed_up_to(&self, task: u64) -> bool {
        self.failed_task.load(Relaxed) <= task
    }

    /// Adds an item, delivers all that are ready, and then blocks while the buffer is too full.
    pub fn enqueue(&self, task: u64, origin: Origin, item: OrderedItem, deliver: Deliver) -> Result {
        let bytes = item.bytes();
        let mut queue = self.queue.lock();
        if !self.has_failed_up_to(task) {
            queue.task(task).items.push_back(QueuedItem { origin, bytes, item });
            queue.items += 1;
            queue.bytes += bytes;
            self.deliver_ready(&mut queue, deliver);
        }
        while self.must_block(&queue, task) {
            self.has_room.wait(&mut queue);
        }
        if self.has_failed_up_to(task) { Err(RunError::Cancelled) } else { Ok(()) }
    }

    fn must_block(&self, queue: &Queue, task: u64) -> bool {
        let is_full = queue.items > self.max_items || queue.bytes > self.max_bytes;
        // The first task waits only for a delivery that is under way, so some worker can always go on.
        let others_can_make_room = task != queue.first_task || queue.is_delivering;
        is_full && others_can_make_room && !self.has_failed_up_to(task)
    }

    pub fn end_task(&self, task: u64, result: Result, deliver: Deliver) {
        let mut queue = self.queue.lock();
        queue.task(task).has_ended = true;
        if let Err(error) = result
            && !self.has_failed_up_to(task)
        {
            self.fail(&mut queue, task, error);
        }
        self.deliver_ready(&mut queue, deliver);
    }

    fn deliver_ready(&self, queue: &mut MutexGuard<Queue>, deliver: Deliver) {
        if queue.is_delivering {
            return;
        }
        queue.is_delivering = true;
        while !self.has_failed_before(queue.first_task) {
            let number = queue.first_task;
            let task = queue.task(number);
            if let Some(QueuedItem { origin, bytes, item }) = task.items.pop_front() {
                queue.items -= 1;
                queue.bytes -= bytes;
                self.has_room.notify_all();
                // This error replaces any that the task has ended with, because the item came before that.
                if let Err(error) = MutexGuard::unlocked(queue, || deliver(number, origin, item)) {
                    self.fail(queue, number, error);
                    queue.task(number).items.clear();
                }
            } else if task.has_ended {
                queue.tasks.pop_front();
                queue.first_task += 1;
            } else {
                break;
            }
        }
        queue.is_delivering = false;
        self.has_room.notify_all();
    }

    fn fail(&self, queue: &mut Queue, task: u64, error: RunError) {
        self.failed_task.fetch_min(task, Relaxed);
        queue.error = Some(error);
        self.has_room.notify_all();
    }

    /// Returns a guard that keeps the other workers from waiting for ever on one that has panicked.
    pub fn fail_on_panic(&self) -> impl Drop + '_ {
        struct PanicGuard<'a>(&'a ReorderBuffer);
        impl Drop for PanicGuard<'_> {
            fn drop(&mut self) {
                if std::thread::panicking() {
                    self.0.fail(&mut self.0.queue.lock(), 0, RunError::Cancelled);
                }
            }
        }
        PanicGuard(self)
    }

    pub fn into_result(self) -> Result {
        match self.queue.into_inner().error {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }
}
