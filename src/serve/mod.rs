//! Answers queries over HTTP while a program runs.

use std::time::{Duration, Instant};

use crate::data::{Field, Rows};

/// What the server asks of the run. Many threads call it at once, each with a stack of [`crate::runtime::STACK_BYTES`].
pub trait Service: Send + Sync {
    /// A query's arguments, or `None` if there is no such query.
    fn arguments(&self, query: &str) -> Option<Vec<Field>>;

    /// Takes each argument's value as text, in order, as `--param` would. It runs on the calling thread.
    fn answer(&self, query: &str, arguments: &[String], deadline: Instant) -> Result<Answer, QueryFailure>;

    fn metrics(&self) -> Metrics;
}

pub struct Answer {
    pub txid: u64,
    pub fields: Vec<Field>,
    pub rows: Vec<Rows>,
}

pub enum QueryFailure {
    BadArgument(String),
    /// It ran past its deadline, or its answer is too large to hold.
    OverLimit(String),
    Failed(String),
}

/// Totals since the run began, but for `txid` and the sizes.
#[derive(Clone, Debug, Default)]
pub struct Metrics {
    pub txid: u64,
    pub batches: u64,
    pub batch_time: Duration,
    pub rows: u64,
    pub late_rows: u64,
    pub rejected_rows: u64,
    /// Each source's name, and the bytes that wait to be read.
    pub backlogs: Vec<(String, u64)>,
    /// Each state's name and rows.
    pub state_sizes: Vec<(String, u64)>,
}

/// A socket that is bound, and not yet answered on.
pub struct Listener {}

/// Takes `[HOST:]PORT`. The message says what is wrong with it, or that such a host needs `TRQ_TOKEN`.
pub fn check_address(address: &str) -> Result<(), String> {
    todo!()
}

impl Listener {
    pub fn bind(address: &str) -> std::io::Result<Listener> {
        todo!()
    }

    pub fn address(&self) -> std::net::SocketAddr {
        todo!()
    }

    /// Answers on threads of its own, until the process ends.
    pub fn serve(self, service: std::sync::Arc<dyn Service>) -> std::io::Result<()> {
        todo!()
    }
}
