//! Answers the HTTP server's queries from the committed states of a run.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

use super::console::peek_on_stderr;
use super::query::{PreparedQuery, QueryRequest};
use super::{Error, Program, Rules};
use crate::bind::Parsed;
use crate::checkpoint::CheckpointCoordinator;
use crate::compute::footprint;
use crate::data::{Field, Rows};
use crate::exec::Settings;
use crate::formats::write::EncodedRows;
use crate::plan::state::{Role, State};
use crate::serve::{Answer, Metrics, QueryFailure, Service};
use crate::sinks::SinkWriter;
use crate::support::IoError;

/// The most that the rows of one answer may take, as arrays.
const MAX_ANSWER_BYTES: usize = 64 << 20;

/// A query may use the run's memory limit divided by this.
const QUERIES_PER_MEMORY_LIMIT: usize = 32;

/// Many queries run at once, so under a low limit they have smaller morsels: a row for this many bytes of a query's
/// memory, and a chunk of text of this share of it.
const QUERY_BYTES_PER_MORSEL_ROW: usize = 8 << 10;
const CHUNKS_PER_QUERY_MEMORY: usize = 32;

/// Answers that wait for their clients may take the memory of this many queries, up to a size past which a disk is as good.
const QUERIES_OF_ANSWER_MEMORY: usize = 2;
const MAX_ANSWER_MEMORY: usize = 256 << 20;

const HOLD_ANSWER: &str = "hold the answer in";

pub struct QueryService {
    parsed: Arc<Parsed>,
    states: Vec<State>,
    /// By the name of each query.
    arguments: HashMap<String, Vec<Field>>,
    rules: Rules,
    settings: Settings,
    coordinator: Arc<CheckpointCoordinator>,
    metrics: Arc<Mutex<Metrics>>,
}

fn query_settings(run: Settings) -> Settings {
    let memory_limit = run.memory_limit / QUERIES_PER_MEMORY_LIMIT;
    Settings {
        is_serial: true,
        memory_limit,
        morsel_rows: run.morsel_rows.min(memory_limit / QUERY_BYTES_PER_MORSEL_ROW).max(1),
        chunk_bytes: run.chunk_bytes.min(memory_limit / CHUNKS_PER_QUERY_MEMORY).max(1),
        ..run
    }
}

impl QueryService {
    pub fn new(
        program: &Program,
        rules: Rules,
        run_settings: Settings,
        coordinator: Arc<CheckpointCoordinator>,
        metrics: Arc<Mutex<Metrics>>,
    ) -> QueryService {
        QueryService {
            parsed: program.parsed.clone(),
            states: program.logical.states.clone(),
            arguments: program.queries.iter().map(|query| (query.name.clone(), query.arguments.clone())).collect(),
            rules,
            settings: query_settings(run_settings),
            coordinator,
            metrics,
        }
    }

    fn run_query(&self, request: &QueryRequest, deadline: Instant, answer: Answer) -> Result<(), Error> {
        let state_rows = |id: usize| self.coordinator.sizes().ok()?.get(id).copied();
        let prepared = PreparedQuery::new(&self.parsed, &self.states, request, &self.rules, &state_rows)?;
        let snapshot = self.coordinator.snapshot()?;
        answer.begin(snapshot.txid, prepared.fields());
        let writer = AnswerWriter { answer, bytes: AtomicUsize::new(0) };
        let settings = Settings { deadline: Some(deadline), ..self.settings };
        prepared.run(&snapshot, Box::new(writer), &peek_on_stderr, settings)
    }
}

impl Service for QueryService {
    fn arguments(&self, query: &str) -> Option<Vec<Field>> {
        self.arguments.get(query).cloned()
    }

    fn answer(&self, query: &str, arguments: &[String], deadline: Instant, answer: Answer) -> Result<(), QueryFailure> {
        let request = QueryRequest { name: query.to_owned(), arguments: arguments.to_vec(), is_remote: true };
        self.run_query(&request, deadline, answer).map_err(|error| match error {
            // The query compiled with other arguments, so these are at fault.
            Error::Program(errors) => {
                QueryFailure::BadArgument(errors.first().map(ToString::to_string).unwrap_or_default())
            }
            Error::TimedOut | Error::Io(IoError::AnswerTooLarge { .. }) => QueryFailure::OverLimit(error.to_string()),
            Error::Io(IoError::System { action: HOLD_ANSWER, source, .. })
                if source.kind() == ErrorKind::ResourceBusy =>
            {
                QueryFailure::Busy
            }
            Error::Data(_) | Error::Io(_) => QueryFailure::Failed(error.to_string()),
        })
    }

    fn answer_memory(&self) -> usize {
        MAX_ANSWER_MEMORY.min(QUERIES_OF_ANSWER_MEMORY * self.settings.memory_limit)
    }

    fn metrics(&self) -> Metrics {
        let mut state_sizes = Vec::new();
        for (state, rows) in self.states.iter().zip(self.coordinator.sizes().unwrap_or_default()) {
            if !matches!(state.role, Role::Window | Role::Held | Role::ValueLog | Role::Expiry(_)) {
                state_sizes.push((state.name.clone(), rows));
            }
        }
        let commit_time = self.coordinator.commit_time();
        let of_batches = self.metrics.lock().clone();
        Metrics {
            last_commit: commit_time.last.or(of_batches.last_commit),
            txid: self.coordinator.committed_txid(),
            commits: commit_time.commits,
            commit_time: commit_time.total,
            state_sizes,
            ..of_batches
        }
    }
}

/// Writes rows to an answer, and fails the query when they have taken more than [`MAX_ANSWER_BYTES`].
struct AnswerWriter {
    answer: Answer,
    bytes: AtomicUsize,
}

impl SinkWriter for AnswerWriter {
    fn encode(&self, rows: Rows) -> Result<EncodedRows, IoError> {
        Ok(EncodedRows::Rows(rows))
    }

    fn write(&self, _txid: u64, encoded: EncodedRows) -> Result<(), IoError> {
        let EncodedRows::Rows(rows) = encoded else { unreachable!("`encode` gives rows") };
        // Each row counts for a byte, so that rows without fields are limited too.
        let bytes = rows.len + footprint::used_bytes_of_rows(&rows);
        if self.bytes.fetch_add(bytes, Relaxed) + bytes > MAX_ANSWER_BYTES {
            return Err(IoError::AnswerTooLarge { limit_mib: MAX_ANSWER_BYTES >> 20 });
        }
        self.answer.write(&rows).map_err(|source| IoError::System {
            action: HOLD_ANSWER,
            path: std::env::temp_dir().display().to_string(),
            source,
        })
    }
}
