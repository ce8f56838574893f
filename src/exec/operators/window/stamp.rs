//! The step of a window before its repartition: it gives each row a time and a pane, or sets it aside as late.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::TimestampMicrosecondType;
use parking_lot::Mutex;

use super::admission::Admission;
use super::clock;
use super::entries::int_array;
use super::watermark::{Lanes, SharedProgress};
use crate::compute::select;
use crate::exec::buffer::Buffer;
use crate::exec::driver::{Driver, Output};
use crate::exec::operators::Site;
use crate::exec::{BatchReport, Morsel, Operator, Result, Waiting};
use crate::plan::window::{self, Measure, Shape};
use crate::plan::{NodeId, Op, Plan, positions};
use crate::sinks::Writer;
use crate::support::diagnostic::{Diagnostic, Span};

pub struct Stamp<'a> {
    plan: &'a window::Stamp,
    span: Span,
    /// The column of `on:`.
    on: Option<usize>,
    /// Among the input's columns, the time and the pane.
    output: Vec<usize>,
    progress: SharedProgress,
    /// The clock is read once in a batch, so that no result depends on how long its morsels take.
    now: Mutex<Option<i64>>,
    scans: Vec<NodeId>,
    lanes: Mutex<Lanes>,
    late: LateRows<'a>,
}

struct LateRows<'a> {
    /// `None` unless they are kept.
    writer: Option<&'a dyn Writer>,
    columns: Vec<usize>,
    /// They wait for the end of the batch, so that the other rows need not wait for their order.
    waiting: Buffer,
    count: AtomicU64,
}

/// The sources of a node's rows. An earlier window has already waited for its own.
fn scans_before(plan: &Plan, id: NodeId) -> Vec<NodeId> {
    let (mut pending, mut seen) = (vec![id], foldhash::HashSet::default());
    while let Some(id) = pending.pop() {
        if seen.insert(id) && !matches!(plan[id].op, Op::Window(_)) {
            pending.extend(plan.inputs(id));
        }
    }
    seen.into_iter().filter(|&id| matches!(plan[id].op, Op::Scan(_))).collect()
}

fn panes(shape: Shape, times: &[i64]) -> ArrayRef {
    // Neighbours are mostly in one pane, and dividing is slow.
    let mut pane = 0..0;
    let start = |time: &i64| {
        if !pane.contains(time) {
            pane = shape.pane(*time);
        }
        pane.start
    };
    int_array(times.iter().map(start).collect())
}

impl<'a> Stamp<'a> {
    pub fn new(site: Site, plan: &'a window::Stamp, writers: &'a HashMap<NodeId, Box<dyn Writer>>) -> Stamp<'a> {
        let kept = plan.kept_late();
        let on = if let Measure::Event(on) = plan.windowing.measure { Some(on) } else { None };
        Stamp {
            plan,
            span: site.node.span,
            on: on.map(|on| positions(site.input, &[on])[0]),
            output: positions(&[site.input, &[plan.time, plan.pane]].concat(), &site.node.fields),
            progress: site.links.watermarks.of(plan.time),
            now: Mutex::default(),
            scans: scans_before(site.plan, site.id),
            lanes: Mutex::default(),
            late: LateRows {
                writer: kept.map(|_| writers[&site.id].as_ref()),
                columns: kept.map_or_else(Vec::new, |late| positions(site.input, &late.fields)),
                waiting: Buffer::default(),
                count: AtomicU64::new(0),
            },
        }
    }

    fn now(&self) -> i64 {
        *self.now.lock().get_or_insert_with(clock)
    }

    fn send(&self, Morsel { partition, mut rows }: Morsel, times: Vec<i64>, out: &Output) -> Result {
        let Some(&first) = times.first() else { return Ok(()) };
        let (least, greatest) = times.iter().fold((first, first), |(low, high), &it| (low.min(it), high.max(it)));
        self.lanes.lock().saw(out.lane, least, greatest);
        let mut progress = self.progress.lock();
        progress.latest = progress.latest.max(Some(greatest));
        drop(progress);
        let panes = panes(self.plan.windowing.shape, &times);
        rows.columns.extend([int_array(times), panes]);
        out.send(partition, rows.select(&self.output))
    }

    fn by_event_time(&self, on: usize, morsel: Morsel, out: &Output) -> Result {
        let watermark = self.progress.lock().watermark;
        let admission = Admission::new(self.plan, watermark, self.now());
        let column = morsel.rows.columns[on].as_primitive::<TimestampMicrosecondType>().clone();
        let times = column.values();
        let in_range = BooleanBuffer::collect_bool(times.len(), |row| admission.times.contains(&times[row]));
        let in_time = column.nulls().map_or_else(|| in_range.clone(), |nulls| &in_range & nulls.inner());
        if in_time.count_set_bits() == times.len() {
            return self.send(morsel, times.to_vec(), out);
        }
        let late = select::indices_of(&!&in_time);
        if self.plan.late.is_none() {
            let row = late.value(0) as usize;
            return Err(admission.refusal(column.is_valid(row).then(|| times[row]), self.span).into());
        }
        self.late.count.fetch_add(late.len() as u64, Relaxed);
        if self.late.writer.is_some() {
            let rows = select::take_rows(&morsel.rows.select(&self.late.columns), &late);
            self.late.waiting.add(Morsel { rows, ..morsel }, out)?;
        }
        let kept = select::indices_of(&in_time);
        let times = kept.values().iter().map(|&row| times[row as usize]).collect();
        self.send(Morsel { rows: select::take_rows(&morsel.rows, &kept), ..morsel }, times, out)
    }

    /// The watermark is the number of the next row, unless `--drain` has moved it on.
    fn by_count(&self, morsel: Morsel, out: &Output) -> Result {
        let progress = *self.progress.lock();
        let first = progress.latest.map_or(0, |latest| latest + 1).max(progress.watermark);
        let end = first.saturating_add(morsel.rows.len as i64);
        if end == i64::MAX || self.plan.windowing.shape.last_end(end - 1) > i64::MAX.into() {
            let message = format!("the `window_end` of row {} does not fit in an int", end - 1);
            return Err(Diagnostic::at(self.span, message).help("use a smaller window").into());
        }
        self.send(morsel, (first..end).collect(), out)
    }

    /// No row is late by arrival, even if the clock was set back or `--drain` has closed the window of this moment.
    fn by_arrival(&self, morsel: Morsel, out: &Output) -> Result {
        let (now, progress) = (self.now(), *self.progress.lock());
        let times = vec![now.max(progress.watermark).max(progress.latest.unwrap_or(now)); morsel.rows.len];
        self.send(morsel, times, out)
    }

    fn write_late_rows(&self, writer: &dyn Writer, txid: u64) -> Result {
        for (_, kept) in self.late.waiting.take() {
            let rows = kept.load()?;
            writer.write(txid, writer.encode(rows)?)?;
        }
        Ok(writer.end_batch(txid)?)
    }
}

impl Operator for Stamp<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        match self.on {
            Some(on) => self.by_event_time(on, morsel, out),
            None if self.plan.counts_rows() => out.wait_for_turn(Waiting::Morsel(morsel)),
            None => self.by_arrival(morsel, out),
        }
    }

    fn take_turn(&self, waiting: Waiting, out: &Output) -> Result {
        let Waiting::Morsel(morsel) = waiting else { unreachable!("a window waits with morsels") };
        self.by_count(morsel, out)
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let (windowing, latest) = (&self.plan.windowing, self.progress.lock().latest);
        let limit = self.lanes.lock().limit(&driver.lanes().of_scans(&self.scans));
        let reached = match windowing.measure {
            Measure::Rows => latest.map(|latest| latest + 1),
            Measure::Event(_) => latest.map(|latest| latest.min(limit)),
            Measure::Arrival => Some(clock()),
        };
        *self.now.lock() = None;
        let mut progress = self.progress.lock();
        progress.watermark = reached.unwrap_or(i64::MIN).saturating_sub(windowing.lateness).max(progress.watermark);
        drop(progress);
        self.late.writer.map_or(Ok(()), |writer| self.write_late_rows(writer, driver.place(0).txid))
    }

    fn report_batch(&self, report: &mut BatchReport) {
        report.late_rows += self.late.count.swap(0, Relaxed);
    }
}
