//! Keeps the executors of several processes in step. The leader broadcasts a command, and all carry it out.
//!
//! All processes end the same vertices in the same order, and so come to the same barriers. One that fails goes straight
//! to the next barrier and sends its failure, and all then stop there. Of several failures, the one at the earliest vertex
//! is reported, and then the one in the lowest process, which has the earliest rows. That is the failure that a single
//! process would have met.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::splits::SplitActivity;
use super::{BatchReport, Result, RunError};
use crate::cluster::{Link, Recipients};
use crate::sources::ProgressChanges;
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;

const PLAIN_DATA: &str = "what processes send each other is plain data";
const SAME_RELEASE: &str = "the processes are of one release, and at the same barrier";

#[derive(Serialize, Deserialize)]
pub enum LeaderCommand {
    /// Compile the program, and open its states. The runtime writes and reads the value.
    Start(serde_json::Value),
    /// Make an executor.
    Build,
    /// Move each source to its next batch.
    NextBatch,
    RunBatch {
        txid: u64,
        /// What `now()` gives. It is read from the leader's clock for all processes.
        now: i64,
        may_flush: bool,
    },
    /// The batch before this one is committed. Let the next one see this one's writes, and have them ready to commit.
    EndBatch {
        txid: u64,
    },
    /// Send the leader what has been measured.
    Profile,
    Exit {
        has_succeeded: bool,
    },
}

/// What a process sends at a barrier.
#[derive(Serialize, Deserialize)]
enum BarrierMessage {
    Value(serde_json::Value),
    Failed { vertex: usize, error: RemoteError },
}

/// A [`RunError`] in a form that can be sent.
#[derive(Serialize, Deserialize)]
enum RemoteError {
    /// A bad row keeps its fields, since the leader may start again with wider types because of it.
    BadRow {
        path: String,
        line: u64,
        message: String,
        help: Option<String>,
        is_sample_mismatch: bool,
    },
    Other(Diagnostic),
}

impl RemoteError {
    fn new(error: &RunError, process: usize) -> RemoteError {
        let diagnostic = match error {
            RunError::Io(IoError::BadRow { path, line, message, help, is_sample_mismatch }) => {
                let (path, message, help) = (path.clone(), message.clone(), help.clone());
                return RemoteError::BadRow {
                    path,
                    line: *line,
                    message,
                    help,
                    is_sample_mismatch: *is_sample_mismatch,
                };
            }
            RunError::Value(diagnostic) => diagnostic.clone(),
            RunError::Io(error @ IoError::System { .. }) => Diagnostic::new(format!("in process {process}: {error}")),
            RunError::Io(error) => Diagnostic::new(error.to_string()).maybe_help(error.help()),
            error => Diagnostic::new(error.to_string()),
        };
        RemoteError::Other(diagnostic)
    }

    fn into_error(self) -> RunError {
        match self {
            RemoteError::BadRow { path, line, message, help, is_sample_mismatch } => {
                IoError::BadRow { path, line, message, help, is_sample_mismatch }.into()
            }
            RemoteError::Other(diagnostic) => diagnostic.into(),
        }
    }
}

/// What a follower tells the leader about its operators. The two counts are of all its sources. The rest is only of its
/// partitions of topics, since the leader knows any other source as well as a follower does.
#[derive(Default, Serialize, Deserialize)]
pub struct FollowerReport {
    pub has_next_batch: bool,
    pub progress: BTreeMap<String, ProgressChanges>,
    pub backlogs: Vec<(String, u64)>,
    pub splits: SplitActivity,
    pub notices: Vec<String>,
    pub rows: u64,
    pub rejected_rows: u64,
    pub held: HeldRows,
}

/// What a follower's operators keep for later batches.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct HeldRows {
    pub by_vertex: Vec<(usize, u64)>,
    pub has_open_windows: bool,
    pub waiting_rows: u64,
    /// How long it is until the clock closes a window.
    pub time_to_deadline: Option<Duration>,
}

/// What the leader has learnt from its followers' reports.
#[derive(Default)]
struct Followers {
    /// The reports that are not yet merged into a [`BatchReport`].
    unmerged: Vec<FollowerReport>,
    /// The rest are from the latest reports.
    have_next_batch: bool,
    backlogs: Vec<(String, u64)>,
    held: Vec<HeldRows>,
    deadline: Option<Instant>,
}

pub struct Coordinator<'a> {
    pub link: &'a Link,
    /// The index of the vertex that this process is ending.
    vertex: AtomicUsize,
    /// Whether a barrier of the current command has brought a failure. The others then come to no further barrier.
    has_aborted: AtomicBool,
    followers: Mutex<Followers>,
}

impl<'a> Coordinator<'a> {
    pub fn new(link: &'a Link) -> Coordinator<'a> {
        Coordinator {
            link,
            vertex: AtomicUsize::new(0),
            has_aborted: AtomicBool::new(false),
            followers: Mutex::default(),
        }
    }

    /// In the leader: sends a command to every follower.
    pub fn broadcast(&self, command: &LeaderCommand) {
        self.link.barrier(Some((Recipients::All, to_bytes(command))));
    }

    /// In a follower: waits for the leader's next command.
    pub fn await_command(&self) -> LeaderCommand {
        if let Some((_, bytes)) = self.link.barrier(None).first()
            && let Ok(command) = serde_json::from_slice(bytes)
        {
            return command;
        }
        LeaderCommand::Exit { has_succeeded: false }
    }

    /// Records how far this process has got, by which failures are ranked.
    pub(super) fn enter_vertex(&self, index: usize) {
        self.vertex.store(index, Relaxed);
    }

    /// Sends a value, if one is given, and waits for every process. Returns the values that the others sent to this one.
    pub fn barrier<T: Serialize + DeserializeOwned>(&self, value: Option<(Recipients, &T)>) -> Result<Vec<T>> {
        let payload = value.map(|(recipients, value)| {
            let message = BarrierMessage::Value(serde_json::to_value(value).expect(PLAIN_DATA));
            (recipients, to_bytes(&message))
        });
        self.decode_payloads(self.link.barrier(payload), None)
    }

    /// Fails if another process has failed earlier in the batch, which makes further work here useless. That process's
    /// error outranks this one, which is therefore never shown.
    pub(super) fn check_no_earlier_failure(&self) -> Result {
        if self.link.has_failure_before(self.vertex.load(Relaxed)) {
            return Err(Diagnostic::new("another process has failed").into());
        }
        Ok(())
    }

    /// Ends the current command with a last barrier, unless an earlier one has aborted it. Each process passes its
    /// outcome, and the leader gets the followers' values.
    pub fn finish_command<T: Serialize + DeserializeOwned>(&self, outcome: Result<T>) -> Result<Vec<T>> {
        let result = match outcome {
            Ok(value) => self.barrier(Some((Recipients::Leader, &value))),
            Err(error) if self.has_aborted.load(Relaxed) => Err(error),
            Err(error) => self.abort(error),
        };
        self.has_aborted.store(false, Relaxed);
        self.vertex.store(0, Relaxed);
        result
    }

    /// Sends this process's error to the next barrier, and returns whichever error there ranks first.
    fn abort<T: DeserializeOwned>(&self, error: RunError) -> Result<Vec<T>> {
        let vertex = self.vertex.load(Relaxed);
        self.link.announce_failure(vertex);
        let message = BarrierMessage::Failed { vertex, error: RemoteError::new(&error, self.link.share.index) };
        let payloads = self.link.barrier(Some((Recipients::All, to_bytes(&message))));
        self.decode_payloads(payloads, Some(error))
    }

    /// The values that a barrier has brought, or else the error that ranks first.
    fn decode_payloads<T: DeserializeOwned>(
        &self,
        payloads: Vec<(usize, Vec<u8>)>,
        own_error: Option<RunError>,
    ) -> Result<Vec<T>> {
        let mut values = Vec::new();
        // By vertex and process, which is their rank.
        let mut errors = BTreeMap::new();
        if let Some(error) = own_error {
            errors.insert((self.vertex.load(Relaxed), self.link.share.index), error);
        }
        for (process, payload) in payloads {
            match serde_json::from_slice(&payload).expect(SAME_RELEASE) {
                BarrierMessage::Value(value) => values.push(value),
                BarrierMessage::Failed { vertex, error } => {
                    errors.insert((vertex, process), error.into_error());
                }
            }
        }
        if let Some((_, error)) = errors.pop_first() {
            self.has_aborted.store(true, Relaxed);
            return Err(error);
        }
        Ok(values.into_iter().map(|value| serde_json::from_value(value).expect(SAME_RELEASE)).collect())
    }

    pub(super) fn record_follower_reports(&self, reports: Vec<FollowerReport>) {
        let mut followers = self.followers.lock();
        followers.have_next_batch = reports.iter().any(|report| report.has_next_batch);
        followers.backlogs = reports.iter().flat_map(|report| report.backlogs.clone()).collect();
        followers.held = reports.iter().map(|report| report.held.clone()).collect();
        let time_left = followers.held.iter().filter_map(|held| held.time_to_deadline).min();
        followers.deadline = time_left.and_then(|time| Instant::now().checked_add(time));
        followers.unmerged.extend(reports);
    }

    pub(super) fn rows_held_by_followers(&self, vertex: usize) -> u64 {
        let followers = self.followers.lock();
        let counts = followers.held.iter().flat_map(|held| &held.by_vertex);
        counts.filter(|(holder, _)| *holder == vertex).map(|(_, rows)| rows).sum()
    }

    pub(super) fn followers_have_next_batch(&self) -> bool {
        self.followers.lock().have_next_batch
    }

    /// Adds what the followers have reported to the leader's own report. Returns how many rows they have read.
    pub(super) fn merge_follower_reports(&self, merged: &mut BatchReport) -> u64 {
        let mut followers = self.followers.lock();
        let mut rows = 0;
        for mut report in std::mem::take(&mut followers.unmerged) {
            for (key, changes) in report.progress {
                merged.progress.entry(key).or_default().extend(changes);
            }
            report.notices.retain(|notice| !merged.notices.contains(notice));
            merged.notices.extend(report.notices);
            merged.rejected_rows += report.rejected_rows;
            rows += report.rows;
        }
        merged.rows += rows;
        for held in &followers.held {
            merged.has_open_windows |= held.has_open_windows;
            merged.waiting_rows += held.waiting_rows;
        }
        merged.deadline = merged.deadline.into_iter().chain(followers.deadline).min();
        for (title, total) in &mut merged.backlogs {
            let of_source = followers.backlogs.iter().filter(|(other, _)| other == title);
            *total += of_source.map(|(_, bytes)| bytes).sum::<u64>();
        }
        rows
    }
}

fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect(PLAIN_DATA)
}
