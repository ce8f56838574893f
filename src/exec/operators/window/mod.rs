//! Windows.
//!
//! A window is two operators. [`AssignTimestamps`], before the repartition, gives each row its time and its pane, sets
//! late rows aside and produces the watermark. [`Window`], after it, keeps the open windows in its operator state, and
//! emits those that its input's watermark has reached.
//!
//! Open windows are made of **entries**: a time, the keys, and then each call's columns. For combiners those columns are
//! the partial result of a pane. With a reducer they are the arguments of one row, since an earlier row may yet come.
//!
//! ```text
//! window sliding(10m, 5m, on: at) | aggregate count()
//!
//! rows at 10:01, 10:02, 10:07, 10:11       entries (10:00, 2), (10:05, 1), (10:10, 1)
//! the watermark moves to 10:11             [09:55, 10:05) gives 2, and [10:00, 10:10) gives 2 + 1
//!                                          (10:00, 2) expires, since no open window has that pane
//! ```
//!
//! A batch is worked on in memory if there is room for the open windows and its new entries. Otherwise all are `spilled`.

mod admission;
mod closed;
mod panes;
mod sessions;
mod spilled;
mod split_times;
mod timestamps;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::closed::{ClosedWindows, EmitTask};
use self::panes::Panes;
use self::sessions::Sessions;
use self::spilled::SpilledWindows;
pub use self::timestamps::AssignTimestamps;
use super::BuildContext;
use super::aggregate::{AggregateSpec, AggregateTable, MergeStep, PartialStep};
use crate::compute::footprint;
use crate::data::{Rows, Type};
use crate::eval::EvalContext;
use crate::exec::driver::{Driver, Output};
use crate::exec::morsel_buffer::MorselBuffer;
use crate::exec::operator_state::{
    INTERVAL_BYTES, MergedRows, RowMerger, StateRows, StateTable, timestamp_array, timestamps,
};
use crate::exec::watermark::Watermark;
use crate::exec::{BatchReport, Morsel, Operator, Result};
use crate::plan::aggregate::Phase;
use crate::plan::positions;
use crate::plan::window::{self, Measure, WindowShape};
use crate::spill::{MemoryPool, Reservation, SpillBuffer};
use crate::support::clock;

/// Sorting entries and aggregating them takes about this many times their size.
const PEAK_BYTES_PER_ENTRY_BYTE: usize = 4;

pub struct Window<'a> {
    plan: &'a window::Window,
    spec: AggregateSpec<'a>,
    key_types: Vec<Type>,
    /// The type of `window_start` and `window_end`.
    bound_type: Type,
    /// The columns that are sent, among the bounds, the keys, the results and their time.
    output: Vec<usize>,
    morsel_rows: usize,
    /// In a test, no time passes.
    has_fixed_clock: bool,
    input: BatchInput,
    entries: StateTable,
    /// By partition, for those that have an open window. At least one of the two is empty.
    open: Mutex<BTreeMap<u32, OpenWindows>>,
    spilled: Mutex<BTreeMap<u32, SpilledWindows>>,
    /// For the windows that are in memory.
    reservation: Mutex<Reservation>,
    /// Every window that ends at or before this watermark has been emitted.
    emitted_up_to: AtomicI64,
}

/// Where a batch's rows wait for its end.
#[expect(clippy::large_enum_variant, reason = "a window has just one")]
enum BatchInput {
    /// Combiners aggregate them by pane. There is no partial step here if that was done before the repartition.
    Aggregated { partial: Option<PartialStep>, merge: MergeStep },
    /// A reducer needs every row, in order.
    Buffered(MorselBuffer),
}

/// The open windows of one partition.
enum OpenWindows {
    Panes(Panes),
    Sessions(Box<Sessions>),
}

impl OpenWindows {
    /// Adds new entries, and closes the windows that end after the watermark `from` and no later than `to`.
    fn advance(
        &mut self,
        new: StateRows,
        from: Watermark,
        to: Watermark,
        aggregator: EntryAggregator,
    ) -> Result<Option<ClosedWindows>> {
        match self {
            OpenWindows::Panes(panes) => panes.advance(new, from, to, aggregator),
            OpenWindows::Sessions(sessions) => sessions.advance(new, to, aggregator),
        }
    }

    fn entry_count(&self) -> usize {
        match self {
            OpenWindows::Panes(panes) => panes.entry_count(),
            OpenWindows::Sessions(sessions) => sessions.entry_count(),
        }
    }

    /// The end of the first window that is open at this watermark.
    fn next_end(&self, watermark: Watermark) -> Option<i128> {
        match self {
            OpenWindows::Panes(panes) => panes.next_end(watermark),
            OpenWindows::Sessions(sessions) => sessions.next_end(),
        }
    }

    /// About how much memory they take between batches.
    fn bytes(&self) -> usize {
        match self {
            OpenWindows::Panes(panes) => panes.bytes(),
            OpenWindows::Sessions(sessions) => sessions.bytes(),
        }
    }

    /// About how much memory it would take to close them all.
    fn peak_bytes(&self) -> usize {
        match self {
            OpenWindows::Panes(panes) => PEAK_BYTES_PER_ENTRY_BYTE * panes.bytes(),
            // Most of their size is that of their index, which is not copied.
            OpenWindows::Sessions(sessions) => 2 * sessions.bytes(),
        }
    }

    fn into_entries(self) -> Vec<StateRows> {
        match self {
            OpenWindows::Panes(panes) => panes.into_entries(),
            OpenWindows::Sessions(sessions) => vec![sessions.into_entries()],
        }
    }
}

/// Aggregates the entries of one partition.
#[derive(Clone, Copy)]
struct EntryAggregator<'a> {
    spec: &'a AggregateSpec<'a>,
    eval_context: EvalContext,
    morsel_rows: usize,
}

impl EntryAggregator<'_> {
    /// Whether entries are partial results, and not a reducer's rows.
    fn has_partials(&self) -> bool {
        !self.spec.aggregate.has_reducer()
    }

    /// Its first key is a time.
    fn new_table(&self) -> AggregateTable {
        self.spec.new_table(self.eval_context)
    }

    /// Partial results can be merged while they wait. A reducer's rows cannot.
    fn merger(&self) -> Option<&dyn RowMerger> {
        if self.has_partials() { Some(self) } else { None }
    }
}

impl RowMerger for EntryAggregator<'_> {
    fn merge(&self, entries: &Rows) -> Result<Option<MergedRows>> {
        let mut table = self.new_table();
        table.add_partials(entries)?;
        if table.group_count() == entries.len {
            return Ok(None);
        }
        let groups = table.take_last_group_ids();
        Ok(Some(MergedRows { rows: table.into_partial()?, groups }))
    }
}

impl<'a> Window<'a> {
    pub fn new(context: BuildContext, plan: &'a window::Window) -> Result<Window<'a>> {
        let (aggregate, fields, partitions) = (&plan.aggregate, &context.plan.fields, context.node.partitions);
        let merge_step = || MergeStep::new(context, aggregate);
        let input = if aggregate.has_reducer() {
            BatchInput::Buffered(MorselBuffer::default())
        } else if aggregate.phase == Phase::Whole {
            BatchInput::Aggregated { partial: Some(PartialStep::new(context.settings)), merge: merge_step() }
        } else {
            BatchInput::Aggregated { partial: None, merge: merge_step() }
        };
        let (entries, loaded) = context.operator_state(plan.state).declare_table(plan.keys().len(), partitions)?;
        let watermark = context.input_watermark;
        let window = Window {
            plan,
            spec: AggregateSpec::without_output(context, aggregate),
            key_types: fields.types(plan.keys()),
            bound_type: fields[plan.start].ty.clone(),
            output: positions(&plan.outputs(), &context.node.fields),
            morsel_rows: context.settings.morsel_rows,
            has_fixed_clock: context.settings.fixed_clock.is_some(),
            input,
            entries,
            open: Mutex::default(),
            spilled: Mutex::default(),
            reservation: Mutex::new(context.memory.new_reservation()),
            emitted_up_to: AtomicI64::new(watermark),
        };
        for (partition, rows) in loaded {
            window.load(
                rows,
                watermark,
                EvalContext { txid: 0, now: context.settings.clock(), partition, partitions },
            )?;
        }
        window.reserve_open_windows();
        Ok(window)
    }

    /// Makes a partition's windows in memory, from the entries of all that are open at the watermark.
    fn load(&self, entries: StateRows, watermark: Watermark, eval_context: EvalContext) -> Result {
        let mut open = self.no_open_windows(&self.entries);
        open.advance(entries, watermark, watermark, self.aggregator(eval_context))?;
        self.open.lock().insert(eval_context.partition, open);
        Ok(())
    }

    fn no_open_windows(&self, table: &StateTable) -> OpenWindows {
        match self.plan.windowing.shape {
            WindowShape::Sliding(sliding) => {
                OpenWindows::Panes(Panes::new(sliding, table, !self.plan.aggregate.has_reducer()))
            }
            WindowShape::Session { gap } => {
                OpenWindows::Sessions(Box::new(Sessions::new(gap, table, self.key_types.clone())))
            }
        }
    }

    fn aggregator(&self, eval_context: EvalContext) -> EntryAggregator<'_> {
        EntryAggregator { spec: &self.spec, eval_context, morsel_rows: self.morsel_rows }
    }

    /// The entries that this batch has brought, by partition.
    fn take_new_entries(&self, driver: &Driver) -> Result<BTreeMap<u32, SpillBuffer>> {
        match &self.input {
            BatchInput::Buffered(buffer) => Ok(buffer.take_by_partition()),
            BatchInput::Aggregated { partial, merge } => {
                if let Some(partial) = partial {
                    partial.flush(driver, |partials, out| merge.add(&self.spec, partials, out))?;
                }
                let new = Mutex::new(BTreeMap::<u32, SpillBuffer>::new());
                merge.finish(&self.spec, driver, |partition, table, out| {
                    for rows in footprint::chunks_by_bytes(table.into_partial()?, out.memory().morsel_bytes()) {
                        let held = out.memory().hold(&rows)?;
                        new.lock().entry(partition).or_default().push(held);
                    }
                    Ok(())
                })?;
                Ok(new.into_inner())
            }
        }
    }

    /// About how much memory it would take to add these entries and to close their windows.
    fn peak_bytes_of_entries(&self, count: usize, bytes: usize) -> usize {
        match self.plan.windowing.shape {
            WindowShape::Sliding(_) => PEAK_BYTES_PER_ENTRY_BYTE * bytes,
            // Each may be a session of its own.
            WindowShape::Session { .. } => PEAK_BYTES_PER_ENTRY_BYTE * bytes + INTERVAL_BYTES * count,
        }
    }

    /// Reserves the memory for a batch's work on all the windows, and says whether there was room.
    fn try_reserve_batch(&self, new_entries: &BTreeMap<u32, SpillBuffer>, memory: &MemoryPool) -> bool {
        let of_open: usize = self.open.lock().values().map(OpenWindows::peak_bytes).sum();
        let of_new: usize = new_entries.values().map(|new| self.peak_bytes_of_entries(new.len, new.bytes)).sum();
        self.try_reserve(of_open + of_new, memory)
    }

    /// Windows that take no more than a task may are not worth spilling, even if other operators have filled the pool.
    fn try_reserve(&self, bytes: usize, memory: &MemoryPool) -> bool {
        self.reservation.lock().try_resize(bytes) || bytes <= memory.working_bytes()
    }

    fn reserve_open_windows(&self) {
        let bytes = self.open.lock().values().map(OpenWindows::bytes).sum();
        self.reservation.lock().resize(bytes);
    }

    /// Brings each partition from one watermark to the next, and returns the windows that have closed in it.
    fn advance(
        &self,
        mut new_entries: BTreeMap<u32, SpillBuffer>,
        from: Watermark,
        to: Watermark,
        driver: &Driver,
    ) -> Result<BTreeMap<u32, ClosedWindows>> {
        let mut open = self.open.lock();
        for &partition in new_entries.keys() {
            open.entry(partition).or_insert_with(|| self.no_open_windows(&self.entries));
        }
        let mut tasks = Vec::new();
        for (&partition, windows) in open.iter_mut() {
            let new = new_entries.remove(&partition).unwrap_or_default();
            if new.len > 0 || windows.next_end(from).is_some_and(|end| end <= to.into()) {
                tasks.push((partition, windows, new));
            }
        }
        let closed_by_partition = Mutex::new(BTreeMap::new());
        driver.run(tasks.into_iter(), |(partition, windows, new), out| {
            let new = StateRows::new(new.into_rows()?);
            if let Some(closed) = windows.advance(new, from, to, self.aggregator(out.eval_context(partition)))? {
                closed_by_partition.lock().insert(partition, closed);
            }
            Ok(())
        })?;
        open.retain(|_, windows| windows.next_end(to).is_some());
        Ok(closed_by_partition.into_inner())
    }

    fn emit(&self, closed: BTreeMap<u32, ClosedWindows>, driver: &Driver) -> Result {
        let mut tasks = closed
            .into_iter()
            .flat_map(|(partition, closed)| closed.into_tasks(self.morsel_rows).map(move |task| (partition, task)))
            .peekable();
        let work = |(partition, task): (u32, EmitTask), out: &Output| self.send_results(partition, &task, out);
        // Most batches of a live run make one task or none. If the driver is told so, it wakes no other thread.
        let first = tasks.next().into_iter();
        if tasks.peek().is_none() { driver.run(first, work) } else { driver.run(first.chain(tasks), work) }
    }

    fn send_results(&self, partition: u32, task: &EmitTask, out: &Output) -> Result {
        let mut results = task.results(self.aggregator(out.eval_context(partition)), &self.bound_type)?;
        if self.plan.time.is_some() {
            results.columns.push(timestamp_array(timestamps(&results.columns[1]).iter().map(|end| end - 1).collect()));
        }
        out.send(partition, results.select(&self.output))
    }

    /// When the clock will next close a window, for windows of arrival time.
    fn deadline(&self) -> Option<Instant> {
        let windowing = &self.plan.windowing;
        if windowing.measure != Measure::Arrival || self.has_fixed_clock {
            return None;
        }
        let watermark = self.emitted_up_to.load(Relaxed);
        let in_memory = self.open.lock().values().filter_map(|windows| windows.next_end(watermark)).min();
        let on_disk = self.spilled.lock().values().filter_map(|windows| windows.next_end).min();
        let end = in_memory.or(on_disk)?;
        let micros = (end + i128::from(windowing.lateness) - i128::from(clock())).max(0);
        Instant::now().checked_add(Duration::from_micros(micros.try_into().ok()?))
    }
}

impl Operator for Window<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        let morsel = Morsel { rows: morsel.rows.select(&self.spec.input), ..morsel };
        match &self.input {
            BatchInput::Buffered(buffer) => buffer.add(morsel, out),
            BatchInput::Aggregated { partial: None, merge } => merge.add(&self.spec, morsel, out),
            BatchInput::Aggregated { partial: Some(partial), merge } => {
                for partials in partial.add(&self.spec, morsel, out)? {
                    merge.add(&self.spec, partials, out)?;
                }
                Ok(())
            }
        }
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let watermark = driver.input_watermark();
        let previous = self.emitted_up_to.swap(watermark, Relaxed);
        let new_entries = self.take_new_entries(driver)?;
        let is_in_memory = self.spilled.lock().is_empty();
        if is_in_memory && self.try_reserve_batch(&new_entries, driver.memory()) {
            self.emit(self.advance(new_entries, previous, watermark, driver)?, driver)?;
        } else {
            self.advance_on_disk(new_entries, previous, watermark, driver)?;
        }
        self.reserve_open_windows();
        Ok(())
    }

    fn held_rows(&self) -> Option<u64> {
        let in_memory: usize = self.open.lock().values().map(OpenWindows::entry_count).sum();
        let on_disk: usize = self.spilled.lock().values().map(|windows| windows.entries.row_count()).sum();
        Some((in_memory + on_disk) as u64)
    }

    fn report_batch(&self, report: &mut BatchReport) {
        report.has_open_windows |= !self.open.lock().is_empty() || !self.spilled.lock().is_empty();
        if let Some(deadline) = self.deadline()
            && report.deadline.is_none_or(|other| deadline < other)
        {
            report.deadline = Some(deadline);
        }
    }
}
