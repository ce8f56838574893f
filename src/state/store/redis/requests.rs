//! Sends requests that may be large, and tells the ways in which they fail apart.
//!
//! Redis has no reply for a request that is over its limits: it closes the connection, just as in an outage. What sets the
//! two apart is that the server answers everything else, and drops this one request every time.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use redis::{Connection, ConnectionLike, Pipeline, RedisError, Value};

use super::{RedisDatabase, server_message};
use crate::state::{Result, StateError};

/// None of the server's limits can be set lower.
const SMALLEST_LIMIT: usize = 128 << 10;
const MAX_DROPS: u32 = 5;
/// Drops that are further apart are taken for separate outages.
const FORGET_AFTER: Duration = Duration::from_secs(120);

pub const TOO_LARGE_HELP: &str = "make batches smaller with `batch:`, or raise the server's `proto-max-bulk-len` (for one \
    key or value), `client-query-buffer-limit` or `maxmemory-clients`; nothing is lost";

/// How often and when the server last dropped each large request. A request is known by its size.
#[derive(Default)]
pub struct DroppedRequests(Mutex<HashMap<usize, (u32, Instant)>>);

impl DroppedRequests {
    /// Gives how often a request of this size has now been dropped.
    fn add(&self, bytes: usize) -> u32 {
        let mut drops = self.0.lock();
        drops.retain(|_, (_, last)| last.elapsed() < FORGET_AFTER);
        let count = drops.get(&bytes).map_or(1, |(count, _)| count + 1);
        drops.insert(bytes, (count, Instant::now()));
        count
    }
}

pub enum ExecOutcome {
    Done,
    /// A watched key has changed, and nothing was done.
    Conflict,
    /// A command failed with this message, and the others were done all the same.
    Partial(String),
}

impl RedisDatabase {
    /// The error of a request that was sent on a working connection. `action` completes "cannot …".
    pub(super) fn request_error(&self, action: &'static str, request: &Pipeline, error: RedisError) -> StateError {
        if error.is_io_error() && !error.is_timeout() {
            let bytes = request.get_packed_pipeline().len();
            if bytes >= SMALLEST_LIMIT && self.dropped_requests.add(bytes) >= MAX_DROPS {
                let reason = format!("it closes the connection each time that it is sent a request of {bytes} bytes");
                return StateError::new(format!("cannot {action} {}: {reason}", self.label)).help(TOO_LARGE_HELP);
            }
        }
        self.user_error(action)(error)
    }

    /// Runs the commands in a transaction. After an error from the server, none of them has run.
    pub(super) fn exec(&self, connection: &mut Connection, mut commands: Pipeline) -> Result<ExecOutcome> {
        // If MULTI were refused in the same request, the commands would run one by one.
        redis::cmd("MULTI").exec(connection).map_err(self.user_error("write"))?;
        commands.cmd("EXEC");
        let failed = |error: RedisError| self.request_error("write", &commands, error);
        let mut replies =
            connection.req_packed_commands(&commands.get_packed_pipeline(), 0, commands.len()).map_err(failed)?;
        // A command that is refused as it is queued discards the transaction.
        let results = replies.pop();
        for reply in replies {
            reply.extract_error().map_err(failed)?;
        }
        match results {
            Some(Value::ServerError(error)) => Err(failed(error.into())),
            Some(Value::Array(results)) => {
                for result in &results {
                    if let Value::ServerError(error) = result {
                        return Ok(ExecOutcome::Partial(server_message(error)));
                    }
                }
                Ok(ExecOutcome::Done)
            }
            Some(Value::Nil) => Ok(ExecOutcome::Conflict),
            _ => Err(StateError::new(format!("cannot write {}: its answer to EXEC makes no sense", self.label))),
        }
    }
}
