//! Runs the batches of a physical plan.
//!
//! A **morsel** is a few thousand rows of one partition. A worker takes a task from a scan and pushes each of its
//! morsels through every operator that can pass rows on, exchanges included, while they are in its cache. An operator
//! that needs its whole input keeps what it is given, and when that input has ended hands out tasks of its own.
//!
//! `driver` hands out the tasks, in order. `turns` lets an operator that needs that order see morsels one at a time,
//! and `buffer` holds those that must wait for the end of their input. `lanes` tells windows which files have a backlog.
//!
//! Each process of a cluster has an executor of the same plan, with transfers among its `slots`. They act as one
//! (`together`), kept in step by their `coordinator`.

mod buffer;
mod coordinator;
mod driver;
mod generated;
mod lanes;
mod operators;
mod profile;
mod slots;
mod together;
mod turns;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

pub use self::coordinator::{Coordinator, Order};
use crate::cluster::Link;
use crate::compute::select;
use crate::data::Rows;
use crate::plan::NodeId;
use crate::plan::physical::PhysicalPlan;
use crate::plan::profile::{Measured, Profile};
use crate::sinks::{Piece, Writer};
use crate::sources::{Opened, ProgressChanges, Resume};
use crate::spill::Memory;
use crate::state::{StateAccess, StateError};
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;
use driver::{Driver, Output};
pub use generated::rows_read_of_generated;
use slots::Slot;

/// Sizes that change no result. Tests make them tiny, to reach every path with a few rows.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub morsel_rows: usize,
    /// How much text a scan decodes in one task.
    pub chunk_bytes: usize,
    /// After how many rows a partial aggregate first asks whether it pays.
    pub trial_rows: usize,
    /// At how many groups a partial aggregate sends on what it has.
    pub partial_groups: usize,
    /// Past this many bytes, work spills to disk.
    pub memory_limit: usize,
    /// Whether to count rows, bytes and time, for [`Executor::profile`].
    pub measures: bool,
    /// Whether all work stays on the calling thread, so that a query takes none from a batch.
    pub is_serial: bool,
    pub deadline: Option<Instant>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            morsel_rows: 8192,
            chunk_bytes: 512 << 10,
            trial_rows: 100_000,
            partial_groups: 1 << 20,
            memory_limit: usize::MAX,
            measures: false,
            is_serial: false,
            deadline: None,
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
    /// It has run past [`Settings::deadline`].
    #[error("the query took too long")]
    TimedOut,
    /// This task's rows are no longer wanted. It never leaves the driver.
    #[error("the task was cancelled")]
    Cancelled,
    /// A `take` has its rows, and nothing else needs the rest of their source. It never leaves that scan.
    #[error("the source was stopped")]
    Satisfied,
}

type Result<T = ()> = std::result::Result<T, RunError>;

#[derive(Clone)]
struct Morsel {
    partition: u32,
    rows: Rows,
}

/// What an operator keeps for its turn.
enum Waiting {
    Morsel(Morsel),
    Piece(Piece),
}

impl Waiting {
    fn bytes(&self) -> usize {
        match self {
            Waiting::Piece(Piece::Text(text)) => text.capacity(),
            Waiting::Piece(Piece::Rows(rows)) | Waiting::Morsel(Morsel { rows, .. }) => select::bytes_of_rows(rows),
        }
    }
}

/// One operator serves every batch and every thread.
trait Operator: Send + Sync {
    /// Takes a morsel from the input at `port`, in any order and from many threads at once.
    fn push(&self, port: usize, morsel: Morsel, out: &Output) -> Result;

    /// Takes back what it gave to [`Output::wait_for_turn`], in order and one at a time.
    fn take_turn(&self, _waiting: Waiting, _out: &Output) -> Result {
        Ok(())
    }

    /// The input at `port` has given all its rows of this batch.
    fn end_input(&self, _port: usize, _driver: &Driver) -> Result {
        Ok(())
    }

    /// Every input has ended. It gives out all that it still has, and is then ready for the next batch.
    fn end_batch(&self, _driver: &Driver) -> Result {
        Ok(())
    }

    /// Adds what only it knows to what was measured of it.
    fn report(&self, _measured: &mut Measured) {}

    /// Whether it is a source that has another batch. It is asked between its batches, any number of times.
    fn has_next_batch(&self) -> Result<bool> {
        Ok(false)
    }

    /// Adds what it has to say between batches.
    fn report_batch(&self, _report: &mut BatchReport) {}
}

/// What the operators have to say between batches. Changes and counts are those since they were last asked.
#[derive(Default)]
pub struct BatchReport {
    /// By the key of each source.
    pub progress: BTreeMap<String, ProgressChanges>,
    pub notices: Vec<String>,
    pub rows: u64,
    pub late_rows: u64,
    pub rejected_rows: u64,
    /// Each tracked source's title, and the bytes that wait in it.
    pub backlogs: Vec<(String, u64)>,
    /// Whether a source may have rows later, although it has none now.
    pub is_followed: bool,
    pub holds_piped_rows: bool,
    pub has_open_windows: bool,
    /// When the clock closes a window.
    pub deadline: Option<Instant>,
}

/// What a plan reads and writes.
pub struct Endpoints<'a> {
    pub inputs: &'a [Opened],
    /// Where a tracked source goes on, given the key of its progress if it has one.
    pub resume: &'a dyn Fn(Option<&str>) -> Resume,
    /// By `StateId`.
    pub states: &'a [Arc<dyn StateAccess>],
    pub writers: &'a HashMap<NodeId, Box<dyn Writer>>,
    pub peeks: Peeks<'a>,
    /// The scans add to it as they go.
    pub rows_read: Arc<AtomicU64>,
    /// The other processes, if the plan is spread.
    pub link: Option<&'a Link>,
}

/// Takes whole lines of what `peek` shows.
pub type Peeks<'a> = &'a (dyn Fn(&[u8]) + Sync);

/// Uses the threads of the rayon pool that it is made and run in.
pub struct Executor<'a> {
    /// Each comes after its inputs.
    slots: Vec<Slot<'a>>,
    settings: Settings,
    memory: Memory,
    coordinator: Option<Coordinator<'a>>,
    rows_read: Arc<AtomicU64>,
}

impl<'a> Executor<'a> {
    pub fn new(physical: &'a PhysicalPlan, endpoints: &Endpoints<'a>, settings: Settings) -> Result<Executor<'a>> {
        let memory =
            Memory::new(settings.memory_limit, if settings.is_serial { 1 } else { rayon::current_num_threads() });
        endpoints.link.inspect(|link| link.keep_rows_in(&memory));
        let (slots, coordinator) = (slots::build(physical, endpoints, settings)?, endpoints.link.map(Coordinator::new));
        Ok(Executor { slots, settings, memory, coordinator, rows_read: endpoints.rows_read.clone() })
    }

    /// With `may_flush`, the batch emits the windows still open if it is the last.
    pub fn run_batch(&self, txid: u64, may_flush: bool) -> Result {
        let Some(coordinator) = &self.coordinator else { return self.run_own_part(txid, may_flush) };
        coordinator.give(&Order::Run { txid, may_flush });
        self.run_together(coordinator, txid, may_flush)
    }

    /// A scan's input has always ended, so ending each operator in turn runs the whole batch.
    fn run_own_part(&self, txid: u64, may_flush: bool) -> Result {
        let batch = driver::Batch::new(self, txid, may_flush);
        for (position, slot) in self.slots.iter().enumerate() {
            self.coordinator.as_ref().inspect(|coordinator| coordinator.step.store(position, Relaxed));
            batch.drive(position, |driver| slot.operator.end_batch(driver))?;
            if let Some(coordinator) = self.coordinator.as_ref().filter(|_| slot.reads_own_partitions) {
                self.pool_lanes(coordinator, &batch, may_flush)?;
            }
            for &(reader, port) in &slot.readers {
                batch.drive(reader, |driver| self.slots[reader].operator.end_input(port, driver))?;
            }
        }
        Ok(())
    }

    /// What was measured in all batches so far.
    pub fn profile(&self) -> Result<Profile> {
        let Some(coordinator) = self.coordinator.as_ref().filter(|_| self.settings.measures) else {
            return Ok(self.own_profile());
        };
        coordinator.give(&Order::Measure);
        self.measure_together(coordinator)
    }

    fn own_profile(&self) -> Profile {
        let mut profile = Profile::default();
        self.slots.iter().for_each(|slot| slot.report(&mut profile));
        profile
    }

    /// Moves every source to its next batch, and says whether any has one. It comes before every batch.
    pub fn next_batch(&self) -> Result<bool> {
        let Some(coordinator) = &self.coordinator else { return any_has_next_batch(self.slots.iter()) };
        coordinator.give(&Order::Look);
        self.look_together(coordinator)
    }

    pub fn batch_report(&self) -> BatchReport {
        let mut report = BatchReport::default();
        self.slots.iter().for_each(|slot| slot.operator.report_batch(&mut report));
        self.coordinator
            .as_ref()
            .map(|coordinator| self.rows_read.fetch_add(coordinator.add_news(&mut report), Relaxed));
        report
    }
}

fn any_has_next_batch<'a>(mut slots: impl Iterator<Item = &'a Slot<'a>>) -> Result<bool> {
    slots.try_fold(false, |any, slot| Ok(slot.operator.has_next_batch()? || any))
}
