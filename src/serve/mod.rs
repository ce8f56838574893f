//! Answers queries over HTTP while a program runs. It knows nothing of plans or states: the run is a [`Service`] to it.
//!
//! One thread handles every connection, and never waits for the service. For `GET /query/top?n=3`, it checks the token,
//! waits for one of a limited number of query permits, and has a pool thread call the service, which writes its rows to
//! an [`Answer`]. So a slow query holds up no other request, and `/healthz` always answers.
//!
//! An answer is complete before any of it is sent, so that a failure has its status and a slow client holds no snapshot.
//! `body` limits what the answers that wait for their clients take.

mod access;
mod answer;
mod body;
mod json_object;
mod limits;
mod listener;
mod prometheus;
mod query;
mod reply;
mod routes;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

pub use self::access::check_address;
pub use self::answer::Answer;
pub use self::listener::Listener;
use crate::data::Field;
use crate::plan::status::OperatorStatus;

/// What the server asks of the run. Many threads call it at once, each with a stack of [`crate::plan::STACK_BYTES`].
pub trait Service: Send + Sync {
    /// A query's arguments, or `None` if there is no such query.
    fn arguments(&self, query: &str) -> Option<Vec<Field>>;

    /// Takes each argument's value as text, in order, as `--param` would. The query runs on the calling thread.
    fn answer(&self, query: &str, arguments: &[String], deadline: Instant, answer: Answer) -> Result<(), QueryFailure>;

    fn metrics(&self) -> Metrics;

    /// How many bytes of answers may wait in memory for their clients. The others wait on disk.
    fn answer_memory(&self) -> usize;
}

pub enum QueryFailure {
    BadArgument(String),
    /// The query ran past its deadline, or its answer is too large to hold.
    OverLimit(String),
    /// Other answers have taken the room for this one.
    Busy,
    Failed(String),
}

/// Totals since the run began, but for the last commit, the sizes and the operators.
#[derive(Clone, Debug, Default)]
pub struct Metrics {
    pub txid: u64,
    pub batches: u64,
    pub batch_time: Duration,
    pub commits: u64,
    pub commit_time: Duration,
    pub rows: u64,
    pub late_rows: u64,
    pub rejected_rows: u64,
    /// Each source's name, and the bytes that wait to be read.
    pub backlogs: Vec<(String, u64)>,
    /// Each state's name and rows.
    pub state_sizes: Vec<(String, u64)>,
    /// In microseconds since 1970. It may have been made by an earlier run.
    pub last_commit: Option<i64>,
    pub operators: Vec<OperatorStatus>,
}
