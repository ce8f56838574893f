//! The operator before a window's repartition. It gives each row a time and a pane, or sets it aside as late, and it
//! produces the stream's watermark.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::TimestampMicrosecondType;
use parking_lot::Mutex;

use super::admission::Admission;
use super::split_times::SplitTimes;
use crate::compute::select;
use crate::exec::driver::{Driver, Output};
use crate::exec::morsel_buffer::MorselBuffer;
use crate::exec::operator_state::{ScalarName, StateScalar, int_array};
use crate::exec::operators::BuildContext;
use crate::exec::status::{WaitsFor, WatermarkStatus};
use crate::exec::watermark::{NO_WATERMARK, Watermark};
use crate::exec::{BatchReport, Morsel, Operator, OrderedItem, Result};
use crate::plan::source::SourceKind;
use crate::plan::status::WaitReason;
use crate::plan::window::{self, Measure, WindowShape};
use crate::plan::{NodeId, Op, Plan, positions};
use crate::sinks::SinkWriter;
use crate::support::clock;
use crate::support::diagnostic::{Diagnostic, Span};

pub struct AssignTimestamps<'a> {
    plan: &'a window::AssignTimestamps,
    span: Span,
    /// The column of `on:`, or of the stream's time.
    event_time_column: Option<usize>,
    /// The columns that are sent, among those of the input, the time and the pane.
    output: Vec<usize>,
    /// The scans whose backlogs hold the watermark back.
    scans: Vec<NodeId>,
    /// The labels of those scans that read files or topics, for an error about a row whose line is not known.
    source_labels: Vec<String>,
    time: Mutex<StreamTime>,
    late: LateRows<'a>,
}

/// How far time has got on the stream.
struct StreamTime {
    /// It moves only between batches, so whether a row is late does not depend on the order of the morsels.
    watermark: StateScalar,
    /// The greatest time of a row that was not late.
    latest: Option<i64>,
    /// `latest` as of the end of the last batch.
    saved_latest: StateScalar,
    /// See [`ScalarName::LatestHeld`].
    latest_held: Option<i64>,
    splits: SplitTimes,
    waits_for: Option<WaitsFor>,
    /// The clock is read once for a batch's rows, so that no result depends on how long its morsels take.
    now: Option<i64>,
}

impl StreamTime {
    fn watermark(&self) -> Watermark {
        self.watermark.get().unwrap_or(NO_WATERMARK)
    }

    fn now(&mut self) -> i64 {
        *self.now.get_or_insert_with(clock)
    }
}

struct LateRows<'a> {
    /// `None` unless they are written somewhere.
    writer: Option<&'a dyn SinkWriter>,
    columns: Vec<usize>,
    /// They are put in order at the end of the batch, so that the other rows need not wait for that.
    buffer: MorselBuffer,
    /// Since the last report.
    count: AtomicU64,
}

/// The scans that a node's rows come from. The search stops at an earlier window, which has waited for its own.
fn upstream_scans(plan: &Plan, id: NodeId) -> Vec<NodeId> {
    let (mut unvisited, mut seen) = (vec![id], foldhash::HashSet::default());
    while let Some(id) = unvisited.pop() {
        if seen.insert(id) && !matches!(plan[id].op, Op::Window(_)) {
            unvisited.extend(plan.inputs(id));
        }
    }
    seen.into_iter().filter(|&id| matches!(plan[id].op, Op::Scan(_))).collect()
}

fn source_labels(plan: &Plan, scans: &[NodeId]) -> Vec<String> {
    let mut labels = Vec::new();
    for &id in scans {
        if let Op::Scan(scan) = &plan[id].op
            && matches!(scan.source.kind, SourceKind::Files(..) | SourceKind::Kafka(..))
        {
            labels.push(scan.source.label.clone());
        }
    }
    labels.sort();
    labels
}

/// The start of each time's pane.
fn pane_column(shape: WindowShape, times: &[i64]) -> ArrayRef {
    // Neighbours are mostly in one pane, and dividing is slow.
    let mut pane = 0..0;
    let pane_start = |time: &i64| {
        if !pane.contains(time) {
            pane = shape.pane(*time);
        }
        pane.start
    };
    int_array(times.iter().map(pane_start).collect())
}

impl<'a> AssignTimestamps<'a> {
    pub fn new(
        context: BuildContext,
        plan: &'a window::AssignTimestamps,
        writers: &'a HashMap<NodeId, Box<dyn SinkWriter>>,
    ) -> Result<AssignTimestamps<'a>> {
        let state = context.operator_state(plan.state);
        let saved_latest = state.declare_scalar(ScalarName::LatestTime)?;
        let time = StreamTime {
            watermark: state.declare_scalar(ScalarName::Watermark)?,
            latest: saved_latest.get(),
            saved_latest,
            latest_held: state.declare_scalar(ScalarName::LatestHeld)?.get(),
            splits: SplitTimes::default(),
            waits_for: None,
            now: None,
        };
        let (writer, columns) = match plan.kept_late() {
            Some(late) => (Some(writers[&context.id].as_ref()), positions(context.input, &late.fields)),
            None => (None, Vec::new()),
        };
        let scans = upstream_scans(context.plan, context.id);
        Ok(AssignTimestamps {
            plan,
            span: context.node.span,
            event_time_column: plan.windowing.event_time().map(|field| positions(context.input, &[field])[0]),
            output: positions(&[context.input, &[plan.time, plan.pane]].concat(), &context.node.fields),
            source_labels: source_labels(context.plan, &scans),
            scans,
            time: Mutex::new(time),
            late: LateRows { writer, columns, buffer: MorselBuffer::default(), count: AtomicU64::new(0) },
        })
    }

    fn goes_by_stream_time(&self) -> bool {
        matches!(self.plan.windowing.measure, Measure::Stream(_))
    }

    /// Sends rows that are not late, with these times.
    fn send(&self, Morsel { partition, mut rows }: Morsel, times: Vec<i64>, out: &Output) -> Result {
        let Some(&first) = times.first() else { return Ok(()) };
        let (least, greatest) = times.iter().fold((first, first), |(low, high), &time| (low.min(time), high.max(time)));
        {
            let mut time = self.time.lock();
            time.splits.record(out.split, least, greatest);
            time.latest = time.latest.max(Some(greatest));
        }
        let panes = pane_column(self.plan.windowing.shape, &times);
        rows.columns.extend([int_array(times), panes]);
        out.send(partition, rows.select(&self.output))
    }

    fn assign_event_times(&self, column: usize, morsel: Morsel, out: &Output) -> Result {
        let (watermark, now) = {
            let mut time = self.time.lock();
            (time.watermark(), time.now())
        };
        let admission = Admission::new(self.plan, watermark, now);
        let column = morsel.rows.columns[column].as_primitive::<TimestampMicrosecondType>().clone();
        let times = column.values();
        let mut is_on_time = BooleanBuffer::collect_bool(times.len(), |row| admission.on_time.contains(&times[row]));
        if let Some(nulls) = column.nulls() {
            is_on_time = &is_on_time & nulls.inner();
        }
        if is_on_time.count_set_bits() == times.len() {
            return self.send(morsel, times.to_vec(), out);
        }

        let late_rows = select::indices_of(&!&is_on_time);
        if self.plan.late.is_none() {
            let row = late_rows.value(0) as usize;
            let time = if column.is_valid(row) { Some(times[row]) } else { None };
            return Err(self.late_row_error(&admission, time, (out.locate)(row)).into());
        }
        self.late.count.fetch_add(late_rows.len() as u64, Relaxed);
        if self.late.writer.is_some() {
            let rows = select::take_rows(&morsel.rows.select(&self.late.columns), &late_rows);
            self.late.buffer.add(Morsel { rows, ..morsel }, out)?;
        }
        let on_time_rows = select::indices_of(&is_on_time);
        let times = on_time_rows.values().iter().map(|&row| times[row as usize]).collect();
        self.send(Morsel { rows: select::take_rows(&morsel.rows, &on_time_rows), ..morsel }, times, out)
    }

    fn late_row_error(&self, admission: &Admission, time: Option<i64>, location: Option<String>) -> Diagnostic {
        let error = admission.late_row_error(time, location.as_deref(), self.span);
        if location.is_some() || self.source_labels.is_empty() {
            return error;
        }
        error.help(format!(
            "the row stems from {}; its line is not known once it was joined, aggregated, held or read by another process",
            self.source_labels.join(" or ")
        ))
    }

    /// A row's time is its number. Numbers skip ahead to the watermark if `--drain` has moved that on.
    fn assign_row_numbers(&self, morsel: Morsel, out: &Output) -> Result {
        let first = {
            let time = self.time.lock();
            time.latest.map_or(0, |latest| latest + 1).max(time.watermark())
        };
        let end = first.saturating_add(morsel.rows.len as i64);
        if end == i64::MAX || self.plan.windowing.shape.last_end(end - 1) > i64::MAX.into() {
            let message = format!("the `window_end` of row {} does not fit in an int", end - 1);
            return Err(Diagnostic::at(self.span, message).help("use a smaller window").into());
        }
        self.send(morsel, (first..end).collect(), out)
    }

    /// No row is late by arrival, even if the clock was set back or `--drain` has closed the window of this moment.
    fn assign_arrival_time(&self, morsel: Morsel, out: &Output) -> Result {
        let arrival = {
            let mut time = self.time.lock();
            time.now().max(time.watermark()).max(time.latest.unwrap_or(i64::MIN))
        };
        let times = vec![arrival; morsel.rows.len];
        self.send(morsel, times, out)
    }
}

impl Operator for AssignTimestamps<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        match self.event_time_column {
            Some(column) if self.goes_by_stream_time() => {
                let times = morsel.rows.columns[column].as_primitive::<TimestampMicrosecondType>().values().to_vec();
                self.send(morsel, times, out)
            }
            Some(column) => self.assign_event_times(column, morsel, out),
            None if self.plan.counts_rows() => out.enqueue(OrderedItem::Morsel(morsel)),
            None => self.assign_arrival_time(morsel, out),
        }
    }

    fn push_in_order(&self, item: OrderedItem, out: &Output) -> Result {
        self.assign_row_numbers(item.into_morsel(), out)
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let Some(writer) = self.late.writer else { return Ok(()) };
        for (_, rows) in self.late.buffer.take() {
            writer.write(driver.txid(), writer.encode(rows.load()?)?)?;
        }
        Ok(writer.end_batch(driver.txid())?)
    }

    fn advance_watermark(&self, driver: &Driver) -> Result {
        let windowing = &self.plan.windowing;
        let mut time = self.time.lock();
        let slowest_backlog = time.splits.end_batch(&driver.split_activity().of_scans(&self.scans));
        let reached = match windowing.measure {
            Measure::Rows => time.latest.map(|latest| latest + 1),
            Measure::Event(_) => time.latest.map(|latest| latest.min(slowest_backlog)),
            Measure::Arrival => Some(driver.clock()),
            Measure::Stream(_) => return Ok(()),
        };
        let mut watermark = reached.unwrap_or(NO_WATERMARK).saturating_sub(windowing.lateness);
        if let Some(latest) = time.latest {
            time.saved_latest.set(latest);
            if driver.is_final_flush()? {
                // This closes every window. It fits in an int, since no row is let in whose windows would not.
                let latest = latest.max(time.latest_held.unwrap_or(latest));
                watermark = watermark.max(windowing.shape.last_end(latest) as i64);
            }
        }
        if watermark > time.watermark() {
            time.watermark.set(watermark);
        }
        let only_scan = if self.scans.len() == 1 { Some(self.scans[0]) } else { None };
        time.waits_for = Some(match time.splits.slowest {
            Some(split) => WaitsFor::split(WaitReason::Backlog, split),
            None => WaitsFor { reason: WaitReason::NextRow, scan: only_scan, split: None },
        });
        time.now = None;
        Ok(())
    }

    /// Where the rows have new times from here on, the input's watermark says nothing about them.
    fn output_watermark(&self, input: Watermark) -> Watermark {
        if self.goes_by_stream_time() { input } else { self.time.lock().watermark() }
    }

    fn watermark_status(&self) -> Option<WatermarkStatus> {
        let time = self.time.lock();
        Some(WatermarkStatus { watermark: time.watermark(), waits_for: time.waits_for, idle_partitions: Vec::new() })
    }

    fn report_batch(&self, report: &mut BatchReport) {
        report.late_rows += self.late.count.swap(0, Relaxed);
    }
}
