//! Hands out tasks to workers, and carries each task's morsels from operator to operator.
//!
//! An operator meets the executor in two ways. When it ends an input or a batch it has a [`Driver`], with which it runs
//! tasks. Within a task it has an [`Output`], with which it sends morsels on.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};

use super::coordinator::Coordinator;
use super::graph::Vertex;
use super::reorder::{Origin, ReorderBuffer};
use super::sequence::SequenceNumber;
use super::splits::{SplitActivity, SplitId};
use super::watermark::{self, Watermark};
use super::{Executor, Morsel, Operator, OrderedItem, Result, RunError, Settings, any_has_next_batch};
use crate::data::Rows;
use crate::eval::EvalContext;
use crate::plan::distribution::Placement;
use crate::spill::{MemoryPool, SpillableRows};
use crate::support::caller;

/// What all the operators share while one batch runs.
pub struct RunningBatch<'a> {
    pub vertices: &'a [Vertex<'a>],
    txid: u64,
    now: i64,
    pub may_flush: bool,
    settings: Settings,
    memory: &'a MemoryPool,
    coordinator: Option<&'a Coordinator<'a>>,
    next_task_number: AtomicU64,
    next_row_number: AtomicU64,
    pub split_activity: Mutex<SplitActivity>,
}

impl<'a> RunningBatch<'a> {
    pub fn new(executor: &'a Executor<'a>, txid: u64, now: i64, may_flush: bool) -> RunningBatch<'a> {
        RunningBatch {
            vertices: &executor.graph.vertices,
            txid,
            now,
            may_flush,
            settings: executor.settings,
            memory: &executor.memory,
            coordinator: executor.coordinator.as_ref(),
            next_task_number: AtomicU64::new(0),
            next_row_number: AtomicU64::new(0),
            split_activity: Mutex::default(),
        }
    }

    /// Calls the operator of a vertex with a driver, so that it can run tasks.
    pub fn drive(&'a self, vertex: usize, call: impl FnOnce(&dyn Operator, &Driver) -> Result) -> Result {
        self.timed(None, Some(vertex), || call(&*self.vertices[vertex].operator, &Driver { batch: self, vertex }))
    }

    /// Does some work. If the run is measured, its time is added to the vertex `callee` and taken off `caller`.
    #[inline]
    fn timed<T>(&self, caller: Option<usize>, callee: Option<usize>, work: impl FnOnce() -> T) -> T {
        let start = if self.settings.measures { Some(Instant::now()) } else { None };
        let result = work();
        if let Some(start) = start {
            let nanos = start.elapsed().as_nanos() as i64;
            self.add_time(caller, -nanos);
            self.add_time(callee, nanos);
        }
        result
    }

    fn add_time(&self, vertex: Option<usize>, nanos: i64) {
        if let Some(vertex) = vertex
            && let Some(meter) = &self.vertices[vertex].meter
        {
            meter.add_time(nanos);
        }
    }

    fn eval_context(&self, vertex: usize, partition: u32) -> EvalContext {
        EvalContext { txid: self.txid, now: self.now, partition, partitions: self.vertices[vertex].partitions }
    }
}

/// What an operator runs tasks with. Only one operator has a driver at a time.
pub struct Driver<'a> {
    batch: &'a RunningBatch<'a>,
    vertex: usize,
}

impl Driver<'_> {
    pub fn txid(&self) -> u64 {
        self.batch.txid
    }

    pub fn eval_context(&self, partition: u32) -> EvalContext {
        self.batch.eval_context(self.vertex, partition)
    }

    pub fn memory(&self) -> &MemoryPool {
        &self.batch.vertices[self.vertex].memory
    }

    pub fn clock(&self) -> i64 {
        self.batch.settings.clock()
    }

    pub fn coordinator(&self) -> &Coordinator<'_> {
        self.batch.coordinator.expect("only a distributed plan asks for the other processes")
    }

    /// The least watermark of this operator's inputs. It is this batch's only if the operator ends after the scans,
    /// which [`super::graph`] arranges for those that read it.
    pub fn input_watermark(&self) -> Watermark {
        watermark::least(self.batch.vertices, &self.batch.vertices[self.vertex].inputs)
    }

    /// As [`Driver::input_watermark`], for each input by itself.
    pub fn port_watermarks(&self) -> Vec<Watermark> {
        let inputs = self.batch.vertices[self.vertex].inputs.iter();
        inputs.map(|&input| watermark::least(self.batch.vertices, &[input])).collect()
    }

    /// Whether this is the last batch, and must emit all that is held. It may be asked only once every scan has ended.
    pub fn is_final_flush(&self) -> Result<bool> {
        if !self.batch.may_flush || self.batch.coordinator.is_some_and(Coordinator::followers_have_next_batch) {
            return Ok(false);
        }
        Ok(!any_has_next_batch(self.batch.vertices)?)
    }

    /// This operator's partitions, less those that are wholly in other processes.
    pub fn own_partitions(&self) -> Range<u32> {
        let Vertex { placement, partitions, .. } = self.batch.vertices[self.vertex];
        match self.batch.coordinator {
            Some(coordinator) if placement == Placement::ByPartition => {
                let owned = coordinator.link.share.owned(partitions.into());
                owned.start as u32..owned.end as u32
            }
            _ => 0..partitions,
        }
    }

    /// Which splits the scans have read so far in this batch, and which have a backlog.
    pub fn split_activity(&self) -> MutexGuard<'_, SplitActivity> {
        self.batch.split_activity.lock()
    }

    /// Runs `work` on every task, in parallel. Of several errors it returns the earliest task's, as one thread would.
    pub fn run<T>(&self, tasks: impl Iterator<Item = T> + Send, work: impl Fn(T, &Output) -> Result + Sync) -> Result {
        let (batch, vertex) = (self.batch, self.vertex);
        let most_tasks = tasks.size_hint().1.unwrap_or(usize::MAX);
        if most_tasks == 0 {
            return Ok(());
        }
        let workers = if batch.settings.is_serial { 1 } else { rayon::current_num_threads().min(most_tasks) };
        let reorder = ReorderBuffer::new(batch.next_task_number.load(Relaxed), batch.memory.reorder_bytes());

        let tasks = Mutex::new(tasks.fuse());
        let next_task = || {
            // The number is taken under the lock, so that numbers follow the order of the tasks.
            let mut tasks = tasks.lock();
            if reorder.has_failed() {
                return None;
            }
            let task = batch.timed(None, Some(vertex), || tasks.next())?;
            Some((task, batch.next_task_number.fetch_add(1, Relaxed)))
        };
        let run_task = |task: T, out: &Output| {
            caller::check_cancelled()?;
            if let Some(coordinator) = batch.coordinator {
                coordinator.check_no_earlier_failure()?;
            }
            batch.timed(None, Some(vertex), || work(task, out))
        };
        let run_worker = |worker: usize| {
            let _guard = reorder.fail_on_panic();
            while let Some((task, number)) = next_task() {
                let out = Output {
                    batch,
                    reorder: &reorder,
                    vertex,
                    worker,
                    task: number,
                    is_in_order: false,
                    split: None,
                    locate: &|_| None,
                };
                let result = run_task(task, &out);
                reorder.end_task(number, result, &|task, origin, item| out.deliver(task, origin, item));
            }
        };

        // The workers count their own time, so this thread's wait for them is not counted.
        batch.timed(Some(vertex), None, || {
            if workers == 1 {
                return run_worker(0);
            }
            rayon::in_place_scope(|scope| {
                for worker in 1..workers {
                    scope.spawn(move |_| run_worker(worker));
                }
                run_worker(0);
            });
        });
        reorder.into_result()
    }

    /// Sends morsels that were held, each with its partition.
    pub fn send_all(&self, morsels: Vec<(u32, SpillableRows)>) -> Result {
        self.run(morsels.into_iter(), |(partition, rows), out| out.send(partition, rows.load()?))
    }
}

/// Where an operator sends rows, within one task. It can call back into any operator, so no lock may be held across
/// [`Output::send`] or [`Output::enqueue`].
#[derive(Clone, Copy)]
pub struct Output<'a> {
    batch: &'a RunningBatch<'a>,
    reorder: &'a ReorderBuffer,
    vertex: usize,
    worker: usize,
    task: u64,
    /// Whether this call stems from the reorder buffer, so that all earlier rows have been delivered already.
    is_in_order: bool,
    /// The split that the current morsel's rows come from. It is no longer known once they have been held anywhere.
    pub split: Option<SplitId>,
    /// Where a row of the current morsel is in its source, as far as the operators before this one can tell.
    pub locate: Locate<'a>,
}

/// Takes a row's position in a morsel, and gives its place in its source, as in `a.csv:12`. Only errors call it.
pub type Locate<'a> = &'a dyn Fn(usize) -> Option<String>;

impl Output<'_> {
    pub fn with_split(&self, split: Option<SplitId>) -> Self {
        Output { split, ..*self }
    }

    /// For rows that can no longer be traced to those of the current morsel.
    pub fn without_locations(&self) -> Self {
        Output { locate: &|_| None, ..*self }
    }

    /// Pushes rows to each of this operator's consumers, a morsel at a time.
    pub fn send(&self, partition: u32, rows: Rows) -> Result {
        self.send_located(partition, rows, &|_| None)
    }

    /// As [`Output::send`], for an operator that can tell where each of the rows came from.
    pub fn send_located(&self, partition: u32, rows: Rows, locate: Locate) -> Result {
        let morsel_rows = self.batch.settings.morsel_rows;
        if rows.len > morsel_rows {
            for (number, rows) in rows.chunks(morsel_rows).enumerate() {
                self.send_located(partition, rows, &|row| locate(number * morsel_rows + row))?;
            }
            return Ok(());
        }
        self.check_is_wanted()?;
        if rows.len == 0 {
            return Ok(());
        }
        let vertex = &self.batch.vertices[self.vertex];
        let Some((&last, others)) = vertex.consumers.split_last() else { return Ok(()) };
        if let Some(meter) = &vertex.meter {
            meter.add_sent(partition, &rows);
        }
        for &consumer in others {
            self.push_to(consumer, Morsel { partition, rows: rows.clone() }, locate)?;
        }
        self.push_to(last, Morsel { partition, rows }, locate)
    }

    /// Sends rows as if this operator's only consumer had given them.
    pub fn send_past_consumer(&self, partition: u32, rows: Rows) -> Result {
        let (vertex, _) = self.batch.vertices[self.vertex].consumers[0];
        Output { vertex, ..*self }.send(partition, rows)
    }

    fn push_to(&self, (vertex, port): (usize, usize), morsel: Morsel, locate: Locate) -> Result {
        let consumer = &self.batch.vertices[vertex];
        if let Some(meter) = &consumer.meter {
            meter.add_received(&morsel.rows);
        }
        let out = Output { vertex, locate, ..*self };
        self.batch.timed(Some(self.vertex), Some(vertex), || consumer.operator.push(port, morsel, &out))
    }

    /// Has this operator's `push_in_order` called with the item, after it has been called with all earlier items.
    pub fn enqueue(&self, item: OrderedItem) -> Result {
        if self.is_in_order {
            return self.batch.vertices[self.vertex].operator.push_in_order(item, self);
        }
        let deliver = |task, origin, item| self.deliver(task, origin, item);
        let origin = Origin { vertex: self.vertex, split: self.split };
        self.batch.timed(Some(self.vertex), None, || self.reorder.enqueue(self.task, origin, item, &deliver))
    }

    /// Gives an item back to the operator that enqueued it. This worker may do so for any task and any operator.
    fn deliver(&self, task: u64, Origin { vertex, split }: Origin, item: OrderedItem) -> Result {
        let out = Output { vertex, task, is_in_order: true, split, locate: &|_| None, ..*self };
        self.batch.timed(None, Some(vertex), || self.batch.vertices[vertex].operator.push_in_order(item, &out))
    }

    /// Fails if an earlier task has failed or the run is no longer wanted, so that a long task need not run to its end.
    pub fn check_cancelled(&self) -> Result {
        if self.reorder.has_failed_before(self.task) {
            return Err(RunError::Cancelled);
        }
        self.check_is_wanted()
    }

    /// Fails once the run is cancelled, or past its deadline.
    fn check_is_wanted(&self) -> Result {
        caller::check_cancelled()?;
        match self.batch.settings.deadline {
            Some(deadline) if Instant::now() > deadline => Err(RunError::TimedOut),
            _ => Ok(()),
        }
    }

    /// Numbers the rows of the current morsel, and returns the number of the first.
    pub fn number_rows(&self, count: usize) -> SequenceNumber {
        SequenceNumber { task: self.task, row: self.batch.next_row_number.fetch_add(count as u64, Relaxed) }
    }

    pub fn txid(&self) -> u64 {
        self.batch.txid
    }

    pub fn eval_context(&self, partition: u32) -> EvalContext {
        self.batch.eval_context(self.vertex, partition)
    }

    pub fn memory(&self) -> &MemoryPool {
        &self.batch.vertices[self.vertex].memory
    }

    pub fn worker(&self) -> usize {
        self.worker
    }
}
