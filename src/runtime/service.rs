//! Answers the HTTP server's queries from the committed states of a run.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::console::peek_on_stderr;
use super::query::{PreparedQuery, QueryRequest};
use super::{Error, Program, Rules};
use crate::bind::Parsed;
use crate::checkpoint::CheckpointCoordinator;
use crate::compute::select;
use crate::data::{Field, Rows};
use crate::exec::Settings;
use crate::formats::write::EncodedRows;
use crate::plan::state::{Role, State};
use crate::serve::{Answer, Metrics, QueryFailure, Service};
use crate::sinks::SinkWriter;
use crate::support::IoError;

/// An answer is held whole, so that a slow client holds no snapshot.
const MAX_ANSWER_BYTES: usize = 64 << 20;

/// A query may use the run's memory limit divided by this.
const QUERIES_PER_MEMORY_LIMIT: usize = 32;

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

impl QueryService {
    pub fn new(
        program: &Program,
        rules: Rules,
        run_settings: Settings,
        coordinator: Arc<CheckpointCoordinator>,
        metrics: Arc<Mutex<Metrics>>,
    ) -> QueryService {
        let memory_limit = run_settings.memory_limit / QUERIES_PER_MEMORY_LIMIT;
        QueryService {
            parsed: program.parsed.clone(),
            states: program.logical.states.clone(),
            arguments: program.queries.iter().map(|query| (query.name.clone(), query.arguments.clone())).collect(),
            rules,
            settings: Settings { is_serial: true, memory_limit, ..run_settings },
            coordinator,
            metrics,
        }
    }

    fn run_query(&self, request: &QueryRequest, deadline: Instant) -> Result<Answer, Error> {
        let prepared = PreparedQuery::new(&self.parsed, &self.states, request, &self.rules)?;
        let snapshot = self.coordinator.snapshot()?;
        let buffer = Arc::new(Mutex::new(AnswerBuffer::default()));
        let settings = Settings { deadline: Some(deadline), ..self.settings };
        prepared.run(&snapshot, Box::new(AnswerWriter(buffer.clone())), &peek_on_stderr, settings)?;
        let rows = std::mem::take(&mut buffer.lock().rows);
        Ok(Answer { txid: snapshot.txid, fields: prepared.fields(), rows })
    }
}

impl Service for QueryService {
    fn arguments(&self, query: &str) -> Option<Vec<Field>> {
        self.arguments.get(query).cloned()
    }

    fn answer(&self, query: &str, arguments: &[String], deadline: Instant) -> Result<Answer, QueryFailure> {
        let request = QueryRequest { name: query.to_owned(), arguments: arguments.to_vec(), is_remote: true };
        self.run_query(&request, deadline).map_err(|error| match error {
            // The query compiled with other arguments, so these are at fault.
            Error::Program(errors) => {
                QueryFailure::BadArgument(errors.first().map(ToString::to_string).unwrap_or_default())
            }
            Error::TimedOut | Error::Io(IoError::AnswerTooLarge { .. }) => QueryFailure::OverLimit(error.to_string()),
            Error::Data(_) | Error::Io(_) => QueryFailure::Failed(error.to_string()),
        })
    }

    fn metrics(&self) -> Metrics {
        let mut state_sizes = Vec::new();
        for (state, rows) in self.states.iter().zip(self.coordinator.sizes().unwrap_or_default()) {
            if !matches!(state.role, Role::Window | Role::ValueLog) {
                state_sizes.push((state.name.clone(), rows));
            }
        }
        let commit_time = self.coordinator.commit_time();
        Metrics {
            txid: self.coordinator.committed_txid(),
            commits: commit_time.commits,
            commit_time: commit_time.total,
            state_sizes,
            ..self.metrics.lock().clone()
        }
    }
}

#[derive(Default)]
struct AnswerBuffer {
    rows: Vec<Rows>,
    bytes: usize,
}

/// Collects an answer's rows, and fails the query when they take more than [`MAX_ANSWER_BYTES`].
struct AnswerWriter(Arc<Mutex<AnswerBuffer>>);

impl SinkWriter for AnswerWriter {
    fn encode(&self, rows: Rows) -> Result<EncodedRows, IoError> {
        Ok(EncodedRows::Rows(select::compact_rows(&rows)))
    }

    fn write(&self, _txid: u64, encoded: EncodedRows) -> Result<(), IoError> {
        let EncodedRows::Rows(rows) = encoded else { unreachable!("`encode` gives rows") };
        let mut buffer = self.0.lock();
        // Each row counts for a byte, so that rows without fields are limited too.
        buffer.bytes += rows.len + rows.columns.iter().map(select::used_bytes).sum::<usize>();
        if buffer.bytes > MAX_ANSWER_BYTES {
            return Err(IoError::AnswerTooLarge { limit_mib: MAX_ANSWER_BYTES >> 20 });
        }
        buffer.rows.push(rows);
        Ok(())
    }
}
