//! The loop of a run: a batch when there are rows, a commit after it, and a wait when a followed source has none.

use std::collections::BTreeMap;
use std::time::Instant;

use parking_lot::Mutex;

use super::{Control, Error};
use crate::exec::{BatchReport, Executor};
use crate::serve::Metrics;
use crate::sources::ProgressChanges;
use crate::state::CheckpointCoordinator;
use crate::support::diagnostic::counted;

pub struct Batches<'a> {
    pub executor: &'a Executor<'a>,
    /// A run that keeps nothing from batch to batch has none.
    pub ledger: Option<&'a CheckpointCoordinator>,
    pub control: &'a Control,
    pub metrics: &'a Mutex<Metrics>,
    pub notify: &'a dyn Fn(&str),
    pub has_checkpoint: bool,
    pub drains: bool,
    /// Whether a batch shows rows before it commits. A crash may repeat one such batch, and no more.
    pub shows_rows: bool,
    /// What goes into the next commit, beside what the sources tell.
    pub unsaved: BTreeMap<String, ProgressChanges>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    InputEnded,
    Stopped,
}

impl Batches<'_> {
    /// Every batch that succeeded is committed when this returns, also if a later one failed.
    pub fn run(mut self) -> Result<Ending, Error> {
        let ending = self.run_until_the_end();
        let flushed = self.flush();
        let metrics = self.metrics.lock().clone();
        if flushed.is_ok() {
            self.tell_of_rows_set_aside(metrics.late_rows, metrics.rejected_rows, " in all");
        }
        // After a commit has failed, a flush can only say so.
        let ending = ending.and_then(|ending| flushed.map(|()| ending))?;
        if metrics.batches == 0 && ending == Ending::InputEnded && self.has_checkpoint {
            (self.notify)(&format!("nothing new to read; the last txid is still {}", metrics.txid));
        }
        Ok(ending)
    }

    fn run_until_the_end(&mut self) -> Result<Ending, Error> {
        let mut txid = self.ledger.map_or(0, CheckpointCoordinator::committed_txid);
        self.metrics.lock().txid = txid;
        // What was taken from a pipe cannot be read again, so even a run that is stopping counts it.
        while !self.control.is_stopping() || self.hear().holds_piped_rows {
            let has_rows = self.executor.next_batch()?;
            let report = self.hear();
            let may_flush = !report.is_followed && (self.drains || !self.has_checkpoint);
            // An input with no rows still gives one batch, unless more of it may come.
            let is_only_batch = txid == 0 && !self.has_checkpoint && !report.is_followed;
            let is_due = report.deadline.is_some_and(|deadline| deadline <= Instant::now());
            if has_rows || is_only_batch || is_due || (may_flush && report.has_open_windows) {
                txid += 1;
                self.run_batch(txid, may_flush)?;
                continue;
            }
            self.save_progress()?;
            if !report.is_followed {
                if report.has_open_windows {
                    (self.notify)("some windows are still open; they wait for the next run, or for `--drain`");
                }
                return Ok(Ending::InputEnded);
            }
            // A commit that fails must not go unnoticed until the next row comes.
            self.flush()?;
            self.control.wait(report.deadline);
        }
        let report = self.hear();
        if !self.has_checkpoint && !report.is_followed && txid > 0 && !self.executor.next_batch()? {
            return Ok(Ending::InputEnded);
        }
        if !self.has_checkpoint && report.has_open_windows {
            (self.notify)("the windows that were still open are lost, since there is no checkpoint");
        }
        Ok(Ending::Stopped)
    }

    fn run_batch(&mut self, txid: u64, may_flush: bool) -> Result<(), Error> {
        if self.shows_rows && self.has_checkpoint {
            self.flush()?;
        }
        let start = Instant::now();
        self.executor.run_batch(txid, may_flush)?;
        let report = self.hear();
        if report.is_followed {
            self.tell_of_rows_set_aside(report.late_rows, report.rejected_rows, &format!(" in batch {txid}"));
        }
        self.ledger.map_or(Ok(()), |ledger| ledger.commit(txid, std::mem::take(&mut self.unsaved)))?;
        let metrics = &mut *self.metrics.lock();
        (metrics.txid, metrics.batches) = (txid, metrics.batches + 1);
        metrics.batch_time += start.elapsed();
        Ok(())
    }

    /// Takes in what the operators have to say, and gives the rest of it.
    fn hear(&mut self) -> BatchReport {
        let mut report = self.executor.batch_report();
        report.notices.drain(..).for_each(|notice| (self.notify)(&notice));
        for (key, changes) in std::mem::take(&mut report.progress) {
            self.unsaved.entry(key).or_default().extend(changes);
        }
        let metrics = &mut *self.metrics.lock();
        metrics.rows += report.rows;
        metrics.late_rows += report.late_rows;
        metrics.rejected_rows += report.rejected_rows;
        metrics.backlogs = std::mem::take(&mut report.backlogs);
        report
    }

    fn tell_of_rows_set_aside(&self, late: u64, rejected: u64, when: &str) {
        for (count, noun) in [(late, "late row"), (rejected, "rejected row")] {
            if count > 0 {
                (self.notify)(&format!("{}{when}", counted(count as usize, noun)));
            }
        }
    }

    fn save_progress(&mut self) -> Result<(), Error> {
        let ledger = self.ledger.filter(|_| self.has_checkpoint && !self.unsaved.is_empty());
        Ok(ledger.map_or(Ok(()), |ledger| ledger.save_progress(std::mem::take(&mut self.unsaved)))?)
    }

    fn flush(&self) -> Result<(), Error> {
        Ok(self.ledger.map_or(Ok(()), CheckpointCoordinator::flush)?)
    }
}
