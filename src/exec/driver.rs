//! Hands out tasks to workers, and carries each task's morsels from operator to operator.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use arrow::array::{ArrayRef, AsArray, UInt64Array};
use arrow::datatypes::UInt64Type;
use parking_lot::{Mutex, MutexGuard};

use super::coordinator::Coordinator;
use super::lanes::{LaneReport, SplitId};
use super::turns::ReorderBuffer;
use super::{Executor, Morsel, Result, RunError, Settings, Slot, Waiting};
use crate::data::Rows;
use crate::eval::Place;
use crate::plan::distribution::Placement;
use crate::spill::{Kept, Memory};

/// A row's place in its partition. How two of them compare does not depend on threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Order {
    task: u64,
    /// Counts up within a task, with gaps.
    row: u64,
}

impl Order {
    /// That of a later row of the same morsel.
    pub fn plus(self, rows: u32) -> Order {
        Order { row: self.row + u64::from(rows), ..self }
    }

    pub fn to_words(self) -> [u64; 2] {
        [self.task, self.row]
    }

    /// As two columns, for rows that are spilled with their order.
    pub fn to_columns(orders: &[Order]) -> [ArrayRef; 2] {
        let column =
            |part: fn(&Order) -> u64| Arc::new(UInt64Array::from_iter_values(orders.iter().map(part))) as ArrayRef;
        [column(|order| order.task), column(|order| order.row)]
    }

    pub fn from_columns(columns: &[ArrayRef]) -> Vec<Order> {
        let [tasks, rows] = [0, 1].map(|column| columns[column].as_primitive::<UInt64Type>().values());
        tasks.iter().zip(rows).map(|(&task, &row)| Order { task, row }).collect()
    }
}

pub struct Batch<'a> {
    slots: &'a [Slot<'a>],
    txid: u64,
    may_flush: bool,
    settings: Settings,
    memory: &'a Memory,
    tasks: AtomicU64,
    rows: AtomicU64,
    pub lanes: Mutex<LaneReport>,
    coordinator: Option<&'a Coordinator<'a>>,
}

impl<'a> Batch<'a> {
    pub fn new(
        Executor { slots, settings, memory, coordinator, .. }: &'a Executor<'a>,
        txid: u64,
        may_flush: bool,
    ) -> Batch<'a> {
        let (tasks, rows, lanes) = Default::default();
        Batch {
            slots,
            txid,
            may_flush,
            settings: *settings,
            memory,
            tasks,
            rows,
            lanes,
            coordinator: coordinator.as_ref(),
        }
    }

    /// Lets an operator run tasks.
    pub fn drive(&'a self, slot: usize, work: impl FnOnce(&Driver) -> Result) -> Result {
        self.timed(None, Some(slot), || work(&Driver { batch: self, slot }))
    }

    /// Counts the time of some work for one operator, and not for the one that called it.
    #[inline]
    fn timed<T>(&self, caller: Option<usize>, callee: Option<usize>, work: impl FnOnce() -> T) -> T {
        let start = self.settings.measures.then(Instant::now);
        let result = work();
        if let Some(nanos) = start.map(|start| start.elapsed().as_nanos() as i64) {
            for (slot, nanos) in [(caller, -nanos), (callee, nanos)] {
                slot.and_then(|slot| self.slots[slot].meter.as_ref()).inspect(|meter| meter.add_time(nanos));
            }
        }
        result
    }

    fn place(&self, slot: usize, partition: u32) -> Place {
        Place { txid: self.txid, partition, partitions: self.slots[slot].partitions }
    }
}

/// What an operator runs tasks with. Only one operator does so at a time.
pub struct Driver<'a> {
    batch: &'a Batch<'a>,
    slot: usize,
}

impl Driver<'_> {
    pub fn place(&self, partition: u32) -> Place {
        self.batch.place(self.slot, partition)
    }

    pub fn memory(&self) -> &Memory {
        self.batch.memory
    }

    /// Whether this batch must emit the windows still open. Only an operator that ends after every scan may ask.
    pub fn flushes_windows(&self) -> Result<bool> {
        let others_go_on =
            self.batch.coordinator.is_some_and(|coordinator| coordinator.others_have_next_batch.load(Relaxed));
        Ok(self.batch.may_flush && !others_go_on && !super::any_has_next_batch(self.batch.slots.iter())?)
    }

    pub fn coordinator(&self) -> &Coordinator<'_> {
        self.batch.coordinator.expect("only a plan that is spread asks for the other processes")
    }

    /// Those that this process answers for, unless it shares them with the others.
    pub fn own_partitions(&self) -> Range<u32> {
        let Slot { placement, partitions, .. } = self.batch.slots[self.slot];
        let Some(coordinator) = self.batch.coordinator.filter(|_| placement == Placement::ByPartition) else {
            return 0..partitions;
        };
        let own = coordinator.link.share.owned(partitions.into());
        own.start as u32..own.end as u32
    }

    /// What the scans that have ended have to tell of their files.
    pub fn lanes(&self) -> MutexGuard<'_, LaneReport> {
        self.batch.lanes.lock()
    }

    /// Works on every task, on all threads unless the tasks say that there is only one. Of several errors it gives
    /// that of the earliest task, as one thread would.
    pub fn run<T>(&self, tasks: impl Iterator<Item = T> + Send, work: impl Fn(T, &Output) -> Result + Sync) -> Result {
        let workers = match tasks.size_hint().1 {
            Some(0) => return Ok(()),
            _ if self.batch.settings.is_serial => 1,
            most => rayon::current_num_threads().min(most.unwrap_or(usize::MAX)),
        };
        let turns = ReorderBuffer::new(self.batch.tasks.load(Relaxed), self.memory().waiting_bytes());
        let tasks = Mutex::new(tasks.fuse());
        let next = || {
            let mut tasks = tasks.lock();
            let task = if turns.has_failed() { None } else { self.batch.timed(None, Some(self.slot), || tasks.next()) };
            task.map(|task| (task, self.batch.tasks.fetch_add(1, Relaxed)))
        };
        let run_worker = |worker: usize| {
            let _guard = turns.fail_on_panic();
            while let Some((task, number)) = next() {
                let out = Output {
                    batch: self.batch,
                    turns: &turns,
                    slot: self.slot,
                    worker,
                    task: number,
                    has_turn: false,
                    lane: None,
                };
                let result = self.batch.coordinator.map_or(Ok(()), Coordinator::check_others);
                let result = result.and_then(|()| self.batch.timed(None, Some(self.slot), || work(task, &out)));
                turns.end_task(number, result, &|task, slot, waiting| out.give_turn(task, slot, waiting));
            }
        };
        self.batch.timed(Some(self.slot), None, || match workers {
            1 => run_worker(0),
            _ => rayon::in_place_scope(|scope| {
                (1..workers).for_each(|worker| scope.spawn(move |_| run_worker(worker)));
                run_worker(0);
            }),
        });
        turns.into_result()
    }

    /// Sends morsels that were held, each with its partition.
    pub fn send_all(&self, morsels: Vec<(u32, Kept)>) -> Result {
        self.run(morsels.into_iter(), |(partition, kept), out| out.send(partition, kept.load()?))
    }
}

/// An operator's way out, within one task. No lock may be held while it is used: it can call back into any operator.
#[derive(Clone, Copy)]
pub struct Output<'a> {
    batch: &'a Batch<'a>,
    turns: &'a ReorderBuffer,
    slot: usize,
    worker: usize,
    task: u64,
    /// Whether all that comes before this morsel has had its turn.
    has_turn: bool,
    /// The file that this morsel's rows come from, unless they have waited anywhere.
    pub lane: Option<SplitId>,
}

impl Output<'_> {
    pub fn in_lane(&self, lane: Option<SplitId>) -> Self {
        Output { lane, ..*self }
    }

    pub fn send(&self, partition: u32, rows: Rows) -> Result {
        if rows.len > self.batch.settings.morsel_rows {
            return rows.chunks(self.batch.settings.morsel_rows).try_for_each(|rows| self.send(partition, rows));
        }
        self.check_in_time()?;
        let Some((last, others)) = self.batch.slots[self.slot].readers.split_last().filter(|_| rows.len > 0) else {
            return Ok(());
        };
        self.batch.slots[self.slot].meter.as_ref().inspect(|meter| meter.add_sent(partition, &rows));
        let push = |&(slot, port): &(usize, usize), rows: Rows| {
            let reader = &self.batch.slots[slot];
            reader.meter.as_ref().inspect(|meter| meter.add_received(&rows));
            self.batch.timed(Some(self.slot), Some(slot), || {
                reader.operator.push(port, Morsel { partition, rows }, &Output { slot, ..*self })
            })
        };
        others.iter().try_for_each(|reader| push(reader, rows.clone()))?;
        push(last, rows)
    }

    /// Has the operator's `take_turn` called with this, after it has been called with all that comes earlier.
    pub fn wait_for_turn(&self, waiting: Waiting) -> Result {
        if self.has_turn {
            return self.batch.slots[self.slot].operator.take_turn(waiting, self);
        }
        let deliver = |task, slot, waiting| self.give_turn(task, slot, waiting);
        self.batch.timed(Some(self.slot), None, || self.turns.wait(self.task, self.slot, waiting, &deliver))
    }

    fn give_turn(&self, task: u64, slot: usize, waiting: Waiting) -> Result {
        let out = Output { slot, task, has_turn: true, lane: None, ..*self };
        self.batch.timed(None, Some(slot), || self.batch.slots[slot].operator.take_turn(waiting, &out))
    }

    /// Fails if an earlier task has, so that a long task need not run to its end.
    pub fn check_wanted(&self) -> Result {
        if self.turns.has_failed_before(self.task) { Err(RunError::Cancelled) } else { self.check_in_time() }
    }

    fn check_in_time(&self) -> Result {
        let is_late = self.batch.settings.deadline.is_some_and(|deadline| Instant::now() > deadline);
        if is_late { Err(RunError::TimedOut) } else { Ok(()) }
    }

    pub fn memory(&self) -> &Memory {
        self.batch.memory
    }

    /// The order of the first row of the morsel in hand.
    pub fn order(&self, rows: usize) -> Order {
        Order { task: self.task, row: self.batch.rows.fetch_add(rows as u64, Relaxed) }
    }

    pub fn place(&self, partition: u32) -> Place {
        self.batch.place(self.slot, partition)
    }
}

/// A value for each worker, so that none waits for another.
pub struct PerWorker<T>(Vec<Padded<T>>);

/// Keeps two workers' values out of one cache line.
#[repr(align(128))]
struct Padded<T>(Mutex<T>);

impl<T: Default> Default for PerWorker<T> {
    fn default() -> Self {
        PerWorker((0..rayon::current_num_threads()).map(|_| Padded(Mutex::default())).collect())
    }
}

impl<T: Default> PerWorker<T> {
    pub fn own(&self, out: &Output) -> MutexGuard<'_, T> {
        self.0[out.worker].0.lock()
    }

    pub fn take_all(&self) -> impl Iterator<Item = T> {
        self.0.iter().map(|value| std::mem::take(&mut *value.0.lock()))
    }
}
