//! Runs the batches of a physical plan.
//!
//! A **morsel** is a few thousand rows of one partition. A scan cuts a batch into numbered **tasks**. A worker takes a
//! task and pushes each of its morsels through every operator that can pass rows on, while they are in its cache. An
//! operator that needs its whole input holds the morsels, and runs tasks of its own when that input has ended.
//!
//! ```text
//! from csv("in.csv") | filter n > 0 | sort n | into csv("out.csv")
//!
//! scan.end_batch    runs a task for each chunk of the file:   decode → filter.push → sort.push, which holds the rows
//! filter.end_batch  has nothing left to do
//! sort.end_batch    runs a task for each range of keys:       sort → sink.push → sink.push_in_order
//! sink.end_batch    ends the batch in the writer
//! ```
//!
//! So a batch is run by ending each vertex of the `graph` in turn. Tasks finish in any order, and a partition's order
//! is that of the task numbers. `reorder` restores it as the rows go by, and `morsel_buffer` once the input has ended.
//!
//! What outlives a batch is a stream's `watermark` and an operator's `operator_state`.
//!
//! With several processes, each has an executor of the same graph. Process 0 is the **leader** and the others are its
//! **followers**. The `coordinator` keeps them in step.

mod coordinator;
mod distributed;
mod driver;
mod graph;
mod morsel_buffer;
mod operator_state;
mod operators;
mod per_worker;
mod profile;
mod reorder;
mod sequence;
mod splits;
mod status;
mod watermark;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

pub use self::coordinator::{Coordinator, LeaderCommand};
use self::driver::{Driver, Output, RunningBatch};
use self::graph::{ExecutionGraph, Vertex};
pub use self::operators::rewind;
use self::status::WatermarkStatus;
pub use self::status::saved_watermark;
use self::watermark::Watermark;
use crate::cluster::Link;
use crate::compute::footprint;
use crate::data::Rows;
use crate::formats::write::EncodedRows;
use crate::plan::NodeId;
use crate::plan::physical::PhysicalPlan;
use crate::plan::profile::{Measured, Profile, RunTotals};
use crate::sinks::SinkWriter;
use crate::sources::{ProgressChanges, Resume, SourceHandle};
use crate::spill::{MemoryPool, peak_resident_bytes};
use crate::state::{StateAccess, StateError};
use crate::support::diagnostic::Diagnostic;
use crate::support::{IoError, clock};

/// Sizes and limits that change no result. Tests make the sizes tiny, to reach every path with a few rows.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub morsel_rows: usize,
    /// How much text a scan decodes in one task.
    pub chunk_bytes: usize,
    /// After how many rows a partial aggregate first checks whether grouping them saves anything.
    pub trial_rows: usize,
    /// At how many groups a partial aggregate sends on its partial results.
    pub partial_groups: usize,
    /// A table of so many groups still fits the cache.
    pub small_table_groups: usize,
    /// Past this many bytes, work spills to disk.
    pub memory_limit: usize,
    /// Whether to count rows, bytes and time, for [`Executor::profile`].
    pub measures: bool,
    /// Whether all work stays on the calling thread, so that a query takes no worker from a batch.
    pub is_serial: bool,
    pub deadline: Option<Instant>,
    /// In a test, the time that the clock always shows. It is the one setting that results depend on.
    pub fixed_clock: Option<i64>,
}

impl Settings {
    pub fn with_memory_limit(bytes: usize) -> Settings {
        // Below this, spilling would only write smaller pieces: the process itself takes more.
        const MIN_MEMORY_LIMIT: usize = 16 << 20;
        Settings { memory_limit: bytes.max(MIN_MEMORY_LIMIT), ..Settings::default() }
    }

    pub fn clock(&self) -> i64 {
        self.fixed_clock.unwrap_or_else(clock)
    }
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            morsel_rows: 8192,
            chunk_bytes: 512 << 10,
            trial_rows: 100_000,
            partial_groups: 1 << 20,
            small_table_groups: 1 << 15,
            memory_limit: usize::MAX,
            measures: false,
            is_serial: false,
            deadline: None,
            fixed_clock: None,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// An expression or an aggregate failed on the data.
    #[error(transparent)]
    Value(#[from] Diagnostic),
    #[error(transparent)]
    Io(#[from] IoError),
    #[error(transparent)]
    State(#[from] StateError),
    /// The run has gone past [`Settings::deadline`].
    #[error("the query took too long")]
    TimedOut,
    /// An earlier task has failed, so this task's rows are no longer wanted. The driver returns the earlier error.
    #[error("the task was cancelled")]
    Cancelled,
    /// A `take` has all its rows, and nothing else needs the rest of their source. The scan catches this, and stops.
    #[error("the source was stopped")]
    Satisfied,
}

type Result<T = ()> = std::result::Result<T, RunError>;

#[derive(Clone)]
struct Morsel {
    partition: u32,
    rows: Rows,
}

/// What an operator gives to [`Output::enqueue`], to get it back in the order of the tasks.
enum OrderedItem {
    Morsel(Morsel),
    /// Rows that are encoded already, so that only writing them has to wait.
    Encoded(EncodedRows),
}

impl OrderedItem {
    fn bytes(&self) -> usize {
        match self {
            OrderedItem::Morsel(morsel) => footprint::bytes_of_rows(&morsel.rows),
            OrderedItem::Encoded(EncodedRows::Rows(rows)) => footprint::bytes_of_rows(rows),
            OrderedItem::Encoded(EncodedRows::Text(text)) => text.capacity(),
        }
    }

    /// For an operator that enqueues only morsels.
    fn into_morsel(self) -> Morsel {
        match self {
            OrderedItem::Morsel(morsel) => morsel,
            OrderedItem::Encoded(_) => unreachable!("an operator gets back the kind of item that it enqueued"),
        }
    }

    /// For an operator that enqueues only encoded rows.
    fn into_encoded(self) -> EncodedRows {
        match self {
            OrderedItem::Encoded(piece) => piece,
            OrderedItem::Morsel(_) => unreachable!("an operator gets back the kind of item that it enqueued"),
        }
    }
}

/// One instance of an operator serves every batch, every partition and every thread.
trait Operator: Send + Sync {
    /// Takes a morsel from the input at `port`. Morsels come in any order, and from many threads at once.
    fn push(&self, port: usize, morsel: Morsel, out: &Output) -> Result;

    /// Takes back the items that this operator gave to [`Output::enqueue`], in order and one at a time.
    fn push_in_order(&self, _item: OrderedItem, _out: &Output) -> Result {
        Ok(())
    }

    /// The input at `port` has given all its rows of this batch.
    fn end_input(&self, _port: usize, _driver: &Driver) -> Result {
        Ok(())
    }

    /// Every input has ended. The operator sends the rows that it still owes, and is then ready for the next batch.
    fn end_batch(&self, _driver: &Driver) -> Result {
        Ok(())
    }

    /// Lets an operator that produces a watermark move it on. This is called once in each batch, after this operator
    /// and every scan have ended.
    fn advance_watermark(&self, _driver: &Driver) -> Result {
        Ok(())
    }

    /// The watermark of this operator's output, given the least of its inputs' watermarks.
    fn output_watermark(&self, input: Watermark) -> Watermark {
        input
    }

    /// Whether this is a source that has another batch. It is asked between its batches, any number of times.
    fn has_next_batch(&self) -> Result<bool> {
        Ok(false)
    }

    /// Adds this operator's source positions, warnings and counts since the last call.
    fn report_batch(&self, _report: &mut BatchReport) {}

    /// How many rows it keeps for later batches, if it is an operator that does.
    fn held_rows(&self) -> Option<u64> {
        None
    }

    /// For an operator that produces a watermark.
    fn watermark_status(&self) -> Option<WatermarkStatus> {
        None
    }

    /// For a scan: what the user knows one of its splits by.
    fn split_name(&self, _split: u32) -> Option<String> {
        None
    }

    /// Adds the measurements that only this operator can take, for `explain --analyze`.
    fn report_profile(&self, _measured: &mut Measured) {}
}

/// What the runtime learns from the operators between batches. Changes and counts are those since the last report.
#[derive(Default)]
pub struct BatchReport {
    /// The positions that have changed, by the key of each source.
    pub progress: BTreeMap<String, ProgressChanges>,
    pub notices: Vec<String>,
    pub rows: u64,
    pub late_rows: u64,
    pub rejected_rows: u64,
    /// Each tracked source's title, and how many of its bytes are unread.
    pub backlogs: Vec<(String, u64)>,
    /// Whether a source may have rows later, although it has none now.
    pub is_followed: bool,
    pub holds_piped_rows: bool,
    pub has_open_windows: bool,
    /// How many rows the operators of timed streams hold until the watermark moves on.
    pub waiting_rows: u64,
    /// When the clock will next close a window.
    pub deadline: Option<Instant>,
    /// When an idle source may next move a watermark.
    pub idle_deadline: Option<Instant>,
}

impl BatchReport {
    /// Whether a watermark that moved far enough would bring out something more.
    pub fn waits_for_watermark(&self) -> bool {
        self.has_open_windows || self.waiting_rows > 0
    }

    /// When a batch is next due even if no row comes.
    pub fn next_deadline(&self) -> Option<Instant> {
        let idle_deadline = if self.waits_for_watermark() { self.idle_deadline } else { None };
        self.deadline.into_iter().chain(idle_deadline).min()
    }
}

/// What a plan reads and writes.
pub struct Endpoints<'a> {
    pub inputs: &'a [SourceHandle],
    /// Where a tracked source resumes, given the key of its progress if it has one.
    pub resume: &'a dyn Fn(Option<&str>) -> Resume,
    /// By `StateId`.
    pub states: &'a [Arc<dyn StateAccess>],
    pub writers: &'a HashMap<NodeId, Box<dyn SinkWriter>>,
    pub peeks: Peeks<'a>,
    /// The scans add to this count as they read.
    pub rows_read: Arc<AtomicU64>,
    /// The connection to the other processes, if the plan is distributed.
    pub link: Option<&'a Link>,
}

/// Takes whole lines of what `peek` shows.
pub type Peeks<'a> = &'a (dyn Fn(&[u8]) + Sync);

/// Runs one plan, batch after batch. It uses the threads of the rayon pool that it is made and run in.
pub struct Executor<'a> {
    graph: ExecutionGraph<'a>,
    settings: Settings,
    memory: MemoryPool,
    /// `None` if this is the only process.
    coordinator: Option<Coordinator<'a>>,
    rows_read: Arc<AtomicU64>,
    started: Instant,
    batches: AtomicU64,
}

impl<'a> Executor<'a> {
    /// In a cluster, all processes call this at once.
    pub fn new(physical: &'a PhysicalPlan, endpoints: &Endpoints<'a>, settings: Settings) -> Result<Executor<'a>> {
        let threads = if settings.is_serial { 1 } else { rayon::current_num_threads() };
        let mut memory = MemoryPool::new(settings.memory_limit, threads);
        if settings.measures {
            memory = memory.with_meter();
        }
        if let Some(link) = endpoints.link {
            link.reset_inbox(&memory);
        }
        let coordinator = endpoints.link.map(Coordinator::new);
        let mut graph = ExecutionGraph::build(physical, endpoints, settings, &memory, coordinator.as_ref());
        if let Some(coordinator) = &coordinator {
            graph = distributed::finish_building(coordinator, graph);
        }
        Ok(Executor {
            graph: graph?,
            settings,
            memory,
            coordinator,
            rows_read: endpoints.rows_read.clone(),
            started: Instant::now(),
            batches: AtomicU64::new(0),
        })
    }

    /// Moves every source to its next batch, and says whether any has one. It must be called before every batch.
    pub fn next_batch(&self) -> Result<bool> {
        let Some(coordinator) = &self.coordinator else { return any_has_next_batch(&self.graph.vertices) };
        coordinator.broadcast(&LeaderCommand::NextBatch);
        self.next_batch_distributed(coordinator)
    }

    /// With `may_flush`, the batch also emits the windows that are still open if it turns out to be the last.
    pub fn run_batch(&self, txid: u64, may_flush: bool) -> Result {
        self.batches.fetch_add(1, Relaxed);
        let now = self.settings.clock();
        let Some(coordinator) = &self.coordinator else { return self.run_batch_locally(txid, now, may_flush) };
        coordinator.broadcast(&LeaderCommand::RunBatch { txid, now, may_flush });
        self.run_batch_distributed(coordinator, txid, now, may_flush)
    }

    /// A scan has no input to wait for, so ending each vertex in turn runs the whole batch.
    fn run_batch_locally(&self, txid: u64, now: i64, may_flush: bool) -> Result {
        let batch = RunningBatch::new(self, txid, now, may_flush);
        let (first_timed, count) = (self.graph.first_watermark_reader, self.graph.vertices.len());
        for index in 0..first_timed {
            self.end_vertex(&batch, index)?;
        }
        // Every scan has ended, so it can now be told whether this batch is the last, and watermarks can move.
        for index in 0..first_timed {
            self.propagate_watermark(&batch, index)?;
        }
        for index in first_timed..count {
            self.end_vertex(&batch, index)?;
            self.propagate_watermark(&batch, index)?;
        }
        Ok(())
    }

    fn propagate_watermark<'b>(&self, batch: &'b RunningBatch<'b>, index: usize) -> Result {
        watermark::propagate(batch, index)?;
        match &self.coordinator {
            Some(coordinator) => watermark::agree(&self.graph.vertices[index], coordinator, &self.graph.source_times),
            None => Ok(()),
        }
    }

    fn end_vertex<'b>(&self, batch: &'b RunningBatch<'b>, index: usize) -> Result {
        let vertex = &self.graph.vertices[index];
        if let Some(coordinator) = &self.coordinator {
            coordinator.enter_vertex(index);
        }
        batch.drive(index, |operator, driver| operator.end_batch(driver))?;
        if let Some(coordinator) = &self.coordinator
            && vertex.reads_own_splits
        {
            self.gather_split_activity(coordinator, batch)?;
        }
        for &(consumer, port) in &vertex.consumers {
            batch.drive(consumer, |operator, driver| operator.end_input(port, driver))?;
        }
        Ok(())
    }

    pub fn batch_report(&self) -> BatchReport {
        let mut report = BatchReport::default();
        for vertex in &self.graph.vertices {
            vertex.operator.report_batch(&mut report);
        }
        if let Some(coordinator) = &self.coordinator {
            let rows_of_followers = coordinator.merge_follower_reports(&mut report);
            self.rows_read.fetch_add(rows_of_followers, Relaxed);
        }
        report
    }

    /// What was measured in all batches so far.
    pub fn profile(&self) -> Result<Profile> {
        match &self.coordinator {
            Some(coordinator) if self.settings.measures => {
                coordinator.broadcast(&LeaderCommand::Profile);
                self.profile_distributed(coordinator)
            }
            _ => Ok(self.local_profile()),
        }
    }

    fn local_profile(&self) -> Profile {
        let mut profile = Profile::default();
        for vertex in &self.graph.vertices {
            vertex.add_to_profile(&mut profile);
        }
        if self.settings.measures {
            profile.run = RunTotals {
                batches: self.batches.load(Relaxed),
                elapsed: self.started.elapsed(),
                peak_resident_bytes: peak_resident_bytes(),
                memory: profile::memory_use(&self.memory),
            };
        }
        profile
    }
}

/// Asks every vertex, even after one has said yes, because asking is what moves a source to its next batch.
fn any_has_next_batch<'a>(vertices: impl IntoIterator<Item = &'a Vertex<'a>>) -> Result<bool> {
    let mut has_next_batch = false;
    for vertex in vertices {
        has_next_batch |= vertex.operator.has_next_batch()?;
    }
    Ok(has_next_batch)
}
