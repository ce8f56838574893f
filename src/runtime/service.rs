//! Answers the server's queries from the ledger of a run.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::console::peek_on_stderr;
use super::query::Prepared;
use super::{Error, Program, Rules};
use crate::bind::Parsed;
use crate::compute::select;
use crate::data::{Field, Rows};
use crate::exec::Settings;
use crate::plan::state::{Role, State};
use crate::serve::{Answer, Metrics, QueryFailure, Service};
use crate::sinks::{Piece, Writer};
use crate::state::CheckpointCoordinator;
use crate::support::IoError;
use crate::support::secrets::hide;

/// An answer is held whole, so that a slow client holds no snapshot.
const MOST_ANSWER_BYTES: usize = 64 << 20;

/// Each query may use this share of the run's memory limit.
const QUERIES_PER_MEMORY_LIMIT: usize = 32;

pub struct LiveQueries {
    parsed: Arc<Parsed>,
    states: Vec<State>,
    arguments: HashMap<String, Vec<Field>>,
    rules: Rules,
    settings: Settings,
    ledger: Arc<CheckpointCoordinator>,
    metrics: Arc<Mutex<Metrics>>,
}

impl LiveQueries {
    pub fn new(
        program: &Program,
        rules: Rules,
        run: Settings,
        ledger: Arc<CheckpointCoordinator>,
        metrics: Arc<Mutex<Metrics>>,
    ) -> LiveQueries {
        let settings = Settings { is_serial: true, memory_limit: run.memory_limit / QUERIES_PER_MEMORY_LIMIT, ..run };
        let arguments = program.queries.iter().map(|query| (query.name.clone(), query.arguments.clone())).collect();
        LiveQueries {
            parsed: program.parsed.clone(),
            states: program.logical.states.clone(),
            arguments,
            rules,
            settings,
            ledger,
            metrics,
        }
    }

    fn try_to_answer(&self, query: &str, arguments: &[String], deadline: Instant) -> Result<Answer, Error> {
        let prepared = Prepared::new(&self.parsed, &self.states, query, arguments, &self.rules)?;
        let (snapshot, kept) = (self.ledger.snapshot()?, Arc::new(Mutex::new(Kept::default())));
        let settings = Settings { deadline: Some(deadline), ..self.settings };
        let result = prepared.run(&snapshot, Box::new(Keeper(kept.clone())), &peek_on_stderr, settings);
        let Kept { rows, bytes } = std::mem::take(&mut *kept.lock());
        if bytes > MOST_ANSWER_BYTES {
            return Err(Error::OverLimit(format!("the answer is larger than {} MiB", MOST_ANSWER_BYTES >> 20)));
        }
        result.map(|()| Answer { txid: snapshot.txid, fields: prepared.fields(), rows })
    }
}

impl Service for LiveQueries {
    fn arguments(&self, query: &str) -> Option<Vec<Field>> {
        self.arguments.get(query).cloned()
    }

    fn answer(&self, query: &str, arguments: &[String], deadline: Instant) -> Result<Answer, QueryFailure> {
        self.try_to_answer(query, arguments, deadline).map_err(|error| match error {
            // The query compiled with other arguments, so these are at fault.
            Error::Program(errors) => QueryFailure::BadArgument(
                errors.first().map_or_else(String::new, |error| hide(&error.details().message)),
            ),
            Error::OverLimit(message) => QueryFailure::OverLimit(message),
            error => QueryFailure::Failed(hide(&error.to_string())),
        })
    }

    fn metrics(&self) -> Metrics {
        let sizes = self.states.iter().zip(self.ledger.sizes().unwrap_or_default());
        let state_sizes =
            sizes.filter(|(state, _)| state.role != Role::Window).map(|(it, rows)| (it.name.clone(), rows));
        let time = self.ledger.commit_time();
        Metrics {
            txid: self.ledger.committed_txid(),
            commits: time.commits,
            commit_time: time.total,
            state_sizes: state_sizes.collect(),
            ..self.metrics.lock().clone()
        }
    }
}

#[derive(Default)]
struct Kept {
    rows: Vec<Rows>,
    bytes: usize,
}

/// Keeps an answer's rows, and ends the query when they are too many.
struct Keeper(Arc<Mutex<Kept>>);

impl Writer for Keeper {
    fn encode(&self, rows: Rows) -> Result<Piece, IoError> {
        Ok(Piece::Rows(select::compact_rows(&rows)))
    }

    fn write(&self, _: u64, piece: Piece) -> Result<(), IoError> {
        let (Piece::Rows(rows), kept) = (piece, &mut *self.0.lock()) else { unreachable!("it encodes rows as rows") };
        kept.bytes += rows.len + rows.columns.iter().map(select::used_bytes).sum::<usize>();
        kept.rows.push(rows);
        if kept.bytes > MOST_ANSWER_BYTES { Err(IoError::ClosedPipe) } else { Ok(()) }
    }

    fn end_batch(&self, _: u64) -> Result<(), IoError> {
        Ok(())
    }

    fn finish(&self) -> Result<(), IoError> {
        Ok(())
    }

    fn publish(&self) -> Result<(), IoError> {
        Ok(())
    }
}
