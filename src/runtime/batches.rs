//! The loop of a run: a batch when there are rows, a commit after it, and a wait when a followed source has none.
//!
//! A commit goes on in the background while the next batch runs.

use std::collections::BTreeMap;
use std::time::Instant;

use parking_lot::Mutex;

use super::operator_status::{RECORD_KEY, StatusRecord};
use super::{Error, RunControl};
use crate::checkpoint::CheckpointCoordinator;
use crate::exec::{BatchReport, Executor};
use crate::plan::Plan;
use crate::plan::status::{ListedOperator, OperatorStatus};
use crate::serve::Metrics;
use crate::sinks::SinkWriter;
use crate::sources::ProgressChanges;
use crate::support::caller;
use crate::support::diagnostic::counted;

pub struct BatchLoop<'a> {
    pub executor: &'a Executor<'a>,
    pub plan: &'a Plan,
    pub writers: Vec<&'a dyn SinkWriter>,
    pub listed_operators: Vec<ListedOperator>,
    /// A run that keeps nothing from batch to batch has none.
    pub coordinator: Option<&'a CheckpointCoordinator>,
    pub control: &'a RunControl,
    pub metrics: &'a Mutex<Metrics>,
    pub notify: &'a dyn Fn(&str),
    /// For the notes that nobody has to act on.
    pub inform: &'a dyn Fn(&str),
    pub refresh_tables: &'a mut dyn FnMut() -> Result<(), Error>,
    pub has_checkpoint: bool,
    pub drains: bool,
    /// Whether a batch prints or peeks at rows, which the user then sees before the batch commits.
    pub prints_rows: bool,
    /// The changes of the sources' positions that go into the next commit, by progress key.
    pub unsaved_progress: BTreeMap<String, ProgressChanges>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    InputEnded,
    Stopped,
}

impl BatchLoop<'_> {
    /// Every batch that succeeded is committed when this returns, also if a later one failed.
    pub fn run(mut self) -> Result<Ending, Error> {
        let ending = self.run_batches();
        let committed = self.wait_for_commit();
        let rolled = self.roll_sinks(true);
        let metrics = self.metrics.lock().clone();
        if committed.is_ok() {
            self.notify_skipped_rows(metrics.late_rows, metrics.rejected_rows, "in all");
        }
        // The loop's error comes first: if it is that of a commit, waiting could only repeat that a commit has failed.
        let ending = ending?;
        committed?;
        rolled?;
        if metrics.batches == 0 && ending == Ending::InputEnded && self.has_checkpoint {
            (self.inform)(&format!("nothing new to read; the last txid is still {}", metrics.txid));
        }
        Ok(ending)
    }

    fn run_batches(&mut self) -> Result<Ending, Error> {
        let mut txid = self.coordinator.map_or(0, CheckpointCoordinator::committed_txid);
        self.metrics.lock().txid = txid;
        self.show_saved_status();
        let mut was_last_batch_empty = false;
        // Rows that were taken from a pipe cannot be read again, so even a run that is stopping processes them.
        while !self.control.is_stopping() || self.collect_report().holds_piped_rows {
            let has_rows = self.executor.next_batch()?;
            let report = self.collect_report();
            // Open windows are emitted only if no more rows can come, in this run or a later one.
            let may_flush_windows = !report.is_followed && (self.drains || !self.has_checkpoint);
            // An input with no rows still gives one batch, unless more of it may come.
            let is_only_batch = txid == 0 && !self.has_checkpoint && !report.is_followed;
            let is_due = report.next_deadline().is_some_and(|deadline| deadline <= Instant::now());
            let must_flush = may_flush_windows && report.waits_for_watermark();
            // A run that ends does not go on for as long as the clock keeps moving a watermark.
            let may_run_empty = report.is_followed || !was_last_batch_empty;
            if has_rows || is_only_batch || (may_run_empty && (is_due || must_flush)) {
                was_last_batch_empty = !has_rows && !report.is_followed;
                txid += 1;
                self.run_batch(txid, may_flush_windows)?;
                self.roll_sinks(false)?;
                continue;
            }
            self.save_progress()?;
            if !report.is_followed {
                if report.has_open_windows {
                    (self.inform)("some windows are still open; they wait for the next run, or for `--drain`");
                } else if report.waiting_rows > 0 {
                    (self.inform)(
                        "some rows are held until the watermark passes them, in a later run or with `--drain`",
                    );
                }
                return Ok(Ending::InputEnded);
            }
            // A commit that fails must not go unnoticed until the next row comes.
            self.wait_for_commit()?;
            self.control.wait(report.next_deadline().into_iter().chain(self.roll_sinks(false)?).min());
        }
        caller::check_cancelled()?;
        self.ending_after_stop(txid)
    }

    /// Gives the time at which the next sink is due.
    fn roll_sinks(&self, is_ending: bool) -> Result<Option<Instant>, Error> {
        let mut due = Vec::new();
        for writer in &self.writers {
            due.extend(writer.roll(is_ending)?);
        }
        Ok(due.into_iter().min())
    }

    /// A run that was stopped during its last batch has still read all of its input.
    fn ending_after_stop(&mut self, txid: u64) -> Result<Ending, Error> {
        let report = self.collect_report();
        if self.has_checkpoint {
            return Ok(Ending::Stopped);
        }
        if !report.is_followed && txid > 0 && !self.executor.next_batch()? {
            return Ok(Ending::InputEnded);
        }
        if report.has_open_windows {
            (self.notify)("the windows that were still open are lost, since there is no checkpoint");
        } else if report.waiting_rows > 0 {
            (self.notify)("the rows that were held for the watermark are lost, since there is no checkpoint");
        }
        Ok(Ending::Stopped)
    }

    fn run_batch(&mut self, txid: u64, may_flush_windows: bool) -> Result<(), Error> {
        // After a crash, the printed rows of every uncommitted batch are printed again. This keeps that to one batch.
        if self.prints_rows && self.has_checkpoint {
            self.wait_for_commit()?;
        }
        (self.refresh_tables)()?;
        let start = Instant::now();
        self.executor.run_batch(txid, may_flush_windows)?;
        caller::check_cancelled()?;
        let report = self.collect_report();
        if report.is_followed {
            self.notify_skipped_rows(report.late_rows, report.rejected_rows, &format!("in batch {txid}"));
            // A caller may answer that note by cancelling.
            caller::check_cancelled()?;
        }
        let operators = self.operator_statuses();
        if self.has_checkpoint {
            let record = StatusRecord::new(self.plan, &self.listed_operators, &operators);
            self.unsaved_progress.insert(RECORD_KEY.to_owned(), record.to_changes());
        }
        if let Some(coordinator) = self.coordinator {
            let progress = std::mem::take(&mut self.unsaved_progress);
            coordinator.commit_with_followers(txid, progress, || self.executor.end_batch_in_followers(txid))?;
        }
        self.control.note_batch(txid);
        let mut metrics = self.metrics.lock();
        metrics.txid = txid;
        metrics.operators = operators;
        metrics.batches += 1;
        metrics.batch_time += start.elapsed();
        Ok(())
    }

    fn operator_statuses(&self) -> Vec<OperatorStatus> {
        self.listed_operators.iter().map(|operator| self.executor.status_of(self.plan, operator)).collect()
    }

    /// Until this run has had a batch, the metrics say what held the watermarks back when the last run ended.
    fn show_saved_status(&self) {
        let Some(coordinator) = self.coordinator else { return };
        let record = StatusRecord::load(&coordinator.progress(RECORD_KEY));
        let mut operators = self.operator_statuses();
        for (status, operator) in operators.iter_mut().zip(&self.listed_operators) {
            let saved = record.status_of(self.plan, operator);
            (status.wait, status.idle_partitions) = (saved.wait, saved.idle_partitions);
        }
        let mut metrics = self.metrics.lock();
        (metrics.operators, metrics.last_commit) = (operators, record.time);
    }

    /// Asks the operators for their report. Shows its notices, keeps its progress for the next commit, adds its counts
    /// to the metrics, and returns the rest.
    fn collect_report(&mut self) -> BatchReport {
        let mut report = self.executor.batch_report();
        for notice in report.notices.drain(..) {
            (self.notify)(&notice);
        }
        for (key, changes) in std::mem::take(&mut report.progress) {
            self.unsaved_progress.entry(key).or_default().extend(changes);
        }
        let mut metrics = self.metrics.lock();
        metrics.rows += report.rows;
        metrics.late_rows += report.late_rows;
        metrics.rejected_rows += report.rejected_rows;
        metrics.backlogs = std::mem::take(&mut report.backlogs);
        report
    }

    fn notify_skipped_rows(&self, late: u64, rejected: u64, when: &str) {
        for (count, noun) in [(late, "late row"), (rejected, "rejected row")] {
            if count > 0 {
                (self.notify)(&format!("{} {when}", counted(count as usize, noun)));
            }
        }
    }

    /// Commits positions that have changed without a batch, as when a file was renamed.
    fn save_progress(&mut self) -> Result<(), Error> {
        if self.has_checkpoint
            && !self.unsaved_progress.is_empty()
            && let Some(coordinator) = self.coordinator
        {
            coordinator.save_progress(std::mem::take(&mut self.unsaved_progress))?;
        }
        Ok(())
    }

    fn wait_for_commit(&self) -> Result<(), Error> {
        if let Some(coordinator) = self.coordinator {
            coordinator.flush()?;
        }
        Ok(())
    }
}
