//! Keeps the executors of several processes in step. Process 0 gives the orders.
//!
//! All run the same steps, and so come to the same **meetings**. One that fails goes straight to the next and says so, and
//! all then stop there. Of several failures, that of the earliest step counts, and then that of the lowest process, which
//! has the earliest rows: it is the one that a single process would have met.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::lanes::SplitId;
use super::{BatchReport, Result, RunError};
use crate::cluster::{Audience, Link};
use crate::sources::ProgressChanges;
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Make a new executor. The value means nothing here.
    Start(serde_json::Value),
    /// Move to the next batch, and report.
    Look,
    Run {
        txid: u64,
        may_flush: bool,
    },
    Measure,
    Exit {
        has_succeeded: bool,
    },
}

#[derive(Serialize, Deserialize)]
enum Note {
    Said(serde_json::Value),
    Failed { step: usize, failure: Failure },
}

#[derive(Serialize, Deserialize)]
enum Failure {
    /// It keeps its form, since process 0 may start again with wider types.
    BadRow {
        path: String,
        line: u64,
        message: String,
        help: Option<String>,
        is_unforeseen: bool,
    },
    Other(Diagnostic),
}

impl Failure {
    fn of(error: &RunError, process: usize) -> Failure {
        match error {
            RunError::Value(diagnostic) => Failure::Other(diagnostic.clone()),
            &RunError::Io(IoError::BadRow { ref path, line, ref message, ref help, is_unforeseen }) => {
                Failure::BadRow {
                    path: path.clone(),
                    line,
                    message: message.clone(),
                    help: help.clone(),
                    is_unforeseen,
                }
            }
            RunError::Io(error @ IoError::System { .. }) => {
                Failure::Other(Diagnostic::new(format!("in process {process}: {error}")))
            }
            RunError::Io(error) => Failure::Other(Diagnostic::new(error.to_string()).maybe_help(error.help())),
            error => Failure::Other(Diagnostic::new(error.to_string())),
        }
    }

    fn into_error(self) -> RunError {
        match self {
            Failure::BadRow { path, line, message, help, is_unforeseen } => {
                IoError::BadRow { path, line, message, help, is_unforeseen }.into()
            }
            Failure::Other(diagnostic) => diagnostic.into(),
        }
    }
}

/// What another process has to tell process 0 of its scans.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    /// Of the topics, as are the progress, the backlogs and the lanes. Process 0 knows the other sources as well as any.
    pub has_next_batch: bool,
    pub progress: BTreeMap<String, ProgressChanges>,
    pub backlogs: Vec<(String, u64)>,
    pub read: Vec<SplitId>,
    pub waiting: Vec<SplitId>,
    pub notices: Vec<String>,
    pub rows: u64,
    pub rejected_rows: u64,
}

pub struct Coordinator<'a> {
    pub link: &'a Link,
    /// The step that this process is in.
    pub step: AtomicUsize,
    /// Whether a meeting has found a failure, so that the others are at no further one.
    has_stopped: AtomicBool,
    /// The reports that [`Coordinator::add_news`] has yet to pass on.
    reports: Mutex<Vec<Report>>,
    pub others_have_next_batch: AtomicBool,
    backlogs: Mutex<Vec<(String, u64)>>,
}

impl<'a> Coordinator<'a> {
    pub fn new(link: &'a Link) -> Coordinator<'a> {
        let (step, has_stopped, reports, others_have_next_batch, backlogs) = Default::default();
        Coordinator { link, step, has_stopped, reports, others_have_next_batch, backlogs }
    }

    pub fn leads(&self) -> bool {
        self.link.share.index == 0
    }

    /// In process 0.
    pub fn give(&self, order: &Order) {
        self.link.barrier(Some((Audience::All, to_bytes(order))));
    }

    /// In any other.
    pub fn await_order(&self) -> Order {
        let notes = self.link.barrier(None);
        notes
            .first()
            .and_then(|(_, order)| serde_json::from_slice(order).ok())
            .unwrap_or(Order::Exit { has_succeeded: false })
    }

    /// Gives what the others have said to this one.
    pub fn meet<T: Serialize + DeserializeOwned>(&self, said: Option<(Audience, &T)>) -> Result<Vec<T>> {
        let said = said
            .map(|(audience, said)| (audience, to_bytes(&Note::Said(serde_json::to_value(said).expect(PLAIN_DATA)))));
        self.hear(self.link.barrier(said), None)
    }

    /// Fails once the work in hand is in vain. This error is never the one that counts.
    pub fn check_others(&self) -> Result {
        match self.link.has_alarm_before(self.step.load(Relaxed)) {
            true => Err(Diagnostic::new("another process has failed").into()),
            false => Ok(()),
        }
    }

    /// Ends what was ordered, with a last meeting unless one has already stopped it.
    pub fn conclude<T: Serialize + DeserializeOwned>(&self, outcome: Result<T>) -> Result<Vec<T>> {
        let concluded = match outcome {
            Ok(said) => self.meet(Some((Audience::ProcessZero, &said))),
            Err(error) if self.has_stopped.load(Relaxed) => Err(error),
            Err(error) => {
                self.link.raise_alarm(self.step.load(Relaxed));
                let failed =
                    Note::Failed { step: self.step.load(Relaxed), failure: Failure::of(&error, self.link.share.index) };
                self.hear(self.link.barrier(Some((Audience::All, to_bytes(&failed)))), Some(error))
            }
        };
        self.has_stopped.store(false, Relaxed);
        self.step.store(0, Relaxed);
        concluded
    }

    fn hear<T: DeserializeOwned>(&self, notes: Vec<(usize, Vec<u8>)>, own: Option<RunError>) -> Result<Vec<T>> {
        let mut failures: Vec<_> =
            own.into_iter().map(|error| ((self.step.load(Relaxed), self.link.share.index), error)).collect();
        let mut said = Vec::new();
        for (process, note) in notes {
            match serde_json::from_slice(&note).expect(SAME_RELEASE) {
                Note::Said(value) => said.push(value),
                Note::Failed { step, failure } => failures.push(((step, process), failure.into_error())),
            }
        }
        let Some((_, error)) = failures.into_iter().min_by_key(|(rank, _)| *rank) else {
            return Ok(said.into_iter().map(|value| serde_json::from_value(value).expect(SAME_RELEASE)).collect());
        };
        self.has_stopped.store(true, Relaxed);
        Err(error)
    }

    pub fn file(&self, reports: Vec<Report>) {
        self.others_have_next_batch.store(reports.iter().any(|report| report.has_next_batch), Relaxed);
        *self.backlogs.lock() = reports.iter().flat_map(|report| report.backlogs.clone()).collect();
        self.reports.lock().extend(reports);
    }

    /// Gives how many rows the others have read.
    pub fn add_news(&self, news: &mut BatchReport) -> u64 {
        let before = news.rows;
        for report in std::mem::take(&mut *self.reports.lock()) {
            report
                .progress
                .into_iter()
                .for_each(|(key, changes)| news.progress.entry(key).or_default().extend(changes));
            let is_new = |notice: &String| !news.notices.contains(notice);
            news.notices.extend(report.notices.into_iter().filter(is_new).collect::<Vec<_>>());
            (news.rows, news.rejected_rows) = (news.rows + report.rows, news.rejected_rows + report.rejected_rows);
        }
        for (title, bytes) in self.backlogs.lock().iter() {
            news.backlogs.iter_mut().filter(|(own, _)| own == title).for_each(|(_, own)| *own += bytes);
        }
        news.rows - before
    }
}

const PLAIN_DATA: &str = "what processes say is plain data";
const SAME_RELEASE: &str = "the processes are of one release, and at the same meeting";

fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect(PLAIN_DATA)
}
