//! A `running` over all of a key's rows in order of event time.
//!
//! A row is **pending** until the watermark passes it, since an earlier one may yet come. Rows then go in order of time
//! through the `history`, which gives their results, and with `lead` wait once more, in `leads`.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::history::History;
use super::leads::Leads;
use crate::data::Rows;
use crate::exec::driver::{Driver, Output};
use crate::exec::operator_state::{LogShape, RowLog};
use crate::exec::operators::BuildContext;
use crate::exec::operators::slices::{Slice, SliceBuffer, in_time_order, send_by_key, task_ranges};
use crate::exec::watermark::Watermark;
use crate::exec::{BatchReport, Morsel, Operator, Result};
use crate::plan::positions;
use crate::plan::running::{Running, RunningTiming};

pub struct TimedRunning<'a> {
    group_count: usize,
    input_columns: Vec<usize>,
    /// Positions among a pending row's columns, its results, and then those of `lead`.
    output: Vec<usize>,
    partitions: u32,
    morsel_rows: usize,
    buffer: SliceBuffer,
    held: Mutex<Held<'a>>,
    /// The time of the earliest row that waits for `lead`.
    earliest_waiting: AtomicI64,
}

struct Held<'a> {
    pending: RowLog,
    history: History<'a>,
    leads: Option<Leads>,
}

impl<'a> TimedRunning<'a> {
    pub fn new(context: BuildContext, plan: &'a Running, timing: &RunningTiming) -> Result<TimedRunning<'a>> {
        let (fields, group_count) = (&context.plan.fields, plan.groups.len());
        let tables = plan.held_types(timing, fields);
        let log = |table: usize| {
            context.declare_log(timing.states.get(table).copied(), LogShape::timed(tables[table].clone(), group_count))
        };
        let leads = if plan.has_lead() { Some(Leads::new(plan, timing, log(2)?)) } else { None };
        let held = Held { pending: log(0)?, history: History::new(plan, timing, fields, log(1)?), leads };

        let (pending, looking_back) = (plan.pending_fields(timing), plan.outputs_without_leads());
        let looking_ahead = plan.outputs().into_iter().filter(|field| !looking_back.contains(field)).collect();
        let input_columns = positions(context.input, &pending);
        let mut output = positions(&[pending, looking_back, looking_ahead].concat(), &context.node.fields);
        if context.restores_order {
            // The time follows the keys.
            output.push(group_count);
        }
        let running = TimedRunning {
            group_count,
            input_columns,
            output,
            partitions: context.node.partitions,
            morsel_rows: context.settings.morsel_rows,
            buffer: SliceBuffer::new(context.settings.morsel_rows),
            held: Mutex::new(held),
            earliest_waiting: AtomicI64::new(i64::MAX),
        };
        running.update_earliest_waiting(&mut running.held.lock())?;
        Ok(running)
    }

    fn run_slice(&self, slice: Slice, held: &mut Held, driver: &Driver) -> Result {
        let watermark = slice.watermark;
        for morsel in slice.morsels {
            held.pending.append(&morsel.rows.load()?)?;
        }
        for rows in in_time_order(held.pending.take_before(watermark)?, self.group_count, driver.memory())? {
            let mut rows = rows?;
            let results = held.history.add(&rows, driver.eval_context(0))?;
            rows.columns.extend(results);
            if let Some(leads) = &mut held.leads {
                rows = leads.add(&rows)?;
            }
            self.send(rows, driver)?;
        }
        if let Some(leads) = &mut held.leads {
            let quiet = leads.waiting.rows_before(watermark.saturating_sub(leads.keep))?;
            for rows in quiet.into_chunks(driver.memory().part_bytes()) {
                self.send(leads.end_quiet_runs(&rows.into_rows()?, watermark)?, driver)?;
            }
        }
        held.history.expire(watermark)?;
        held.logs().try_for_each(RowLog::compact)
    }

    fn send(&self, rows: Rows, driver: &Driver) -> Result {
        driver.run(task_ranges(rows.len, self.morsel_rows), |(start, len), out| {
            let rows = rows.slice(start, len);
            send_by_key(&rows.columns[..self.group_count], rows.select(&self.output), self.partitions, out)
        })
    }

    fn update_earliest_waiting(&self, held: &mut Held) -> Result {
        if let Some(leads) = &mut held.leads {
            self.earliest_waiting.store(leads.waiting.earliest_time()?.unwrap_or(i64::MAX), Relaxed);
        }
        Ok(())
    }
}

impl Held<'_> {
    fn logs(&mut self) -> impl Iterator<Item = &mut RowLog> {
        [&mut self.pending, &mut self.history.log]
            .into_iter()
            .chain(self.leads.as_mut().map(|leads| &mut leads.waiting))
    }
}

impl Operator for TimedRunning<'_> {
    fn push(&self, port: usize, morsel: Morsel, out: &Output) -> Result {
        let morsel = Morsel { rows: morsel.rows.select(&self.input_columns), ..morsel };
        self.buffer.add(port, morsel, Some(self.group_count), out)
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let mut held = self.held.lock();
        for slice in self.buffer.take(driver) {
            self.run_slice(slice, &mut held, driver)?;
        }
        held.logs().try_for_each(RowLog::save)?;
        self.update_earliest_waiting(&mut held)
    }

    fn output_watermark(&self, input: Watermark) -> Watermark {
        input.min(self.earliest_waiting.load(Relaxed))
    }

    fn held_rows(&self) -> Option<u64> {
        Some(self.held.lock().logs().map(|log| log.len() as u64).sum())
    }

    fn report_batch(&self, report: &mut BatchReport) {
        let held = self.held.lock();
        report.waiting_rows += (held.pending.len() + held.leads.as_ref().map_or(0, |leads| leads.waiting.len())) as u64;
    }
}
