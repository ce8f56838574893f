//! `event_time`: sets late rows aside, and produces the watermark of its source.
//!
//! Whether a row is late depends on the rows before it in its split, so morsels are judged in order. With no `late:`
//! such a row stops the run, so the others go on at once, on all threads, and only their times wait for their turn.
//!
//! The watermark moves only between batches, in two steps: when its input ends each operator works out how far its
//! own source has got (`progress`), and once all have, one whose source is idle or has ended catches up with the others
//! (`peers`).

mod lateness;
mod peers;
mod preview;
mod progress;
mod queued_files;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arrow::array::ArrayRef;
use parking_lot::Mutex;

pub use self::peers::{SourceTime, SourceTimes};
pub use self::preview::Preview;
use self::progress::SourceProgress;
pub use self::progress::rewind_splits;
use super::BuildContext;
use crate::compute::select;
use crate::exec::driver::{Driver, Output};
use crate::exec::splits::SplitId;
use crate::exec::status::WatermarkStatus;
use crate::exec::watermark::Watermark;
use crate::exec::{BatchReport, Morsel, Operator, OrderedItem, Result};
use crate::plan::event_time::{self, TimedRegion, scan_of};
use crate::plan::source::Source;
use crate::plan::{NodeId, Op, Plan, positions};
use crate::sinks::SinkWriter;
use crate::support::clock;
use crate::support::diagnostic::Span;

pub struct EventTime<'a> {
    id: NodeId,
    whole_plan: &'a Plan,
    plan: &'a event_time::EventTime,
    span: Span,
    scan: NodeId,
    source: &'a Source,
    region: TimedRegion,
    peers: SourceTimes,
    time_column: usize,
    passed_columns: Vec<usize>,
    /// Where late rows are written, if anywhere, and their columns.
    late_output: Option<(&'a dyn SinkWriter, Vec<usize>)>,
    /// Since the last report.
    late_rows: AtomicU64,
    progress: Mutex<SourceProgress<'a>>,
}

fn split_of(out: &Output) -> u32 {
    out.split.map(SplitId::number).expect("only row-by-row operators stand between a scan and its `event_time`")
}

impl<'a> EventTime<'a> {
    pub fn new(
        context: BuildContext,
        whole_plan: &'a Plan,
        plan: &'a event_time::EventTime,
        writers: &'a HashMap<NodeId, Box<dyn SinkWriter>>,
    ) -> Result<EventTime<'a>> {
        let scan = scan_of(whole_plan, context.id);
        let Op::Scan(scanned) = &whole_plan[scan].op else { unreachable!("it is a scan") };
        let late_output =
            plan.kept_late().map(|late| (writers[&context.id].as_ref(), positions(context.input, &late.fields)));
        Ok(EventTime {
            id: context.id,
            whole_plan,
            plan,
            span: context.node.span,
            scan,
            source: &scanned.source,
            region: TimedRegion::around(whole_plan, context.id),
            peers: context.links.source_times.clone(),
            time_column: positions(context.input, &[plan.time])[0],
            passed_columns: context.passed_columns(),
            late_output,
            late_rows: AtomicU64::new(0),
            progress: Mutex::new(SourceProgress::load(plan, &context.operator_state(plan.state))?),
        })
    }

    /// Fails if any of these times is late, going by the morsels that have been judged so far. Gives the split's latest.
    fn check_none_is_late(&self, times: &ArrayRef, out: &Output) -> Result<i64> {
        let mut lateness = self.progress.lock().lateness_in(split_of(out));
        match lateness.first_late(times) {
            Some((row, time)) => {
                let location = (out.locate)(row).unwrap_or_else(|| self.source.label.clone());
                Err(lateness.error(time, &location, self.span).into())
            }
            None => Ok(lateness.latest),
        }
    }

    /// Sends the rows that are on time, and writes the others to `late:`.
    fn divert_late_rows(&self, morsel: Morsel, out: &Output) -> Result {
        let mut lateness = self.progress.lock().lateness_in(split_of(out));
        let is_on_time = lateness.judge(&morsel.rows.columns[self.time_column]);
        self.progress.lock().note_rows(split_of(out), lateness.latest);
        let late_rows = morsel.rows.len - is_on_time.count_set_bits();
        self.late_rows.fetch_add(late_rows as u64, Relaxed);
        if late_rows > 0
            && let Some((writer, columns)) = &self.late_output
        {
            writer
                .write(out.txid(), writer.encode(select::filter_rows(&morsel.rows.select(columns), &!&is_on_time))?)?;
        }
        out.send(morsel.partition, select::filter_rows(&morsel.rows.select(&self.passed_columns), &is_on_time))
    }
}

impl Operator for EventTime<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        if self.plan.late.is_some() {
            return out.enqueue(OrderedItem::Morsel(morsel));
        }
        // A row can no longer be located once it has waited. This finds all but those that only the wait shows to be late.
        self.check_none_is_late(&morsel.rows.columns[self.time_column], out)?;
        out.enqueue(OrderedItem::Morsel(Morsel { rows: morsel.rows.select(&[self.time_column]), ..morsel }))?;
        out.send_located(morsel.partition, morsel.rows.select(&self.passed_columns), out.locate)
    }

    fn push_in_order(&self, item: OrderedItem, out: &Output) -> Result {
        let morsel = item.into_morsel();
        if self.plan.late.is_some() {
            return self.divert_late_rows(morsel, out);
        }
        let latest = self.check_none_is_late(&morsel.rows.columns[0], out)?;
        self.progress.lock().note_rows(split_of(out), latest);
        Ok(())
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let activity = driver.split_activity().of_scans(&[self.scan]);
        let backlog = driver.split_activity().timed_backlogs.remove(&self.id).unwrap_or_default();
        self.peers.publish(self.id, self.progress.lock().end_batch(&activity, &backlog));
        match &self.late_output {
            Some((writer, _)) => Ok(writer.end_batch(driver.txid())?),
            None => Ok(()),
        }
    }

    fn advance_watermark(&self, driver: &Driver) -> Result {
        let peers = self.peers.of(&self.region.sources);
        let mut progress = self.progress.lock();
        let final_watermark = |latest: i64| self.region.final_watermark(self.whole_plan, latest);
        let watermark = peers.watermark_of(self.id, driver.is_final_flush()?, final_watermark);
        progress.latest_of_peers = peers.greatest_latest();
        progress.advance_to(watermark, peers.are_all_quiet());
        Ok(())
    }

    fn output_watermark(&self, _input: Watermark) -> Watermark {
        self.progress.lock().watermark()
    }

    fn watermark_status(&self) -> Option<WatermarkStatus> {
        Some(self.progress.lock().status(self.scan))
    }

    fn report_batch(&self, report: &mut BatchReport) {
        report.late_rows += self.late_rows.swap(0, Relaxed);
        if self.source.is_tracked()
            && let Some(quiet) = self.progress.lock().newly_quiet(clock())
        {
            report.notices.push(format!(
                "the watermark waits for {quiet}{}, where no row has come for a minute; with `idle:`, `event_time` goes on",
                self.source.title()
            ));
        }
        if let Some(due) = self.progress.lock().next_idle_check {
            let wait = Duration::from_micros(due.saturating_sub(clock()).max(0) as u64);
            report.idle_deadline = report.idle_deadline.into_iter().chain(Instant::now().checked_add(wait)).min();
        }
    }
}
