//! Compiles a program against real files and stores, and runs it. The command line and the Rust API are both thin
//! fronts on this module.
//!
//! The compiler touches no file, and the executor knows only one batch. The runtime supplies what both lack. Take
//!
//! ```text
//! checkpoint sqlite("db"); from csv("log.csv") | filter status >= 500 | into csv("errors.csv")
//! ```
//!
//! 1. [`Program::compile`] binds it, and samples `log.csv` when the binder asks for that file's fields.
//! 2. [`run`] optimizes the plan, opens `errors.csv`, and recovers the last committed position in `log.csv` from `db`.
//! 3. The batch loop then runs a batch, commits its output together with the new position, and goes on until the
//!    input ends or a [`RunControl`] stops it.
//!
//! Types that come from a sample can be wrong. The runtime then samples the whole source and compiles again.
//!
//! Tables and queries have plans of their own, which are one batch and commit nothing. With several processes, only
//! the leader does all of the above. Each follower has just an executor, which the leader drives.

mod batches;
mod catalog;
mod console;
mod control;
mod describe;
pub mod editor;
mod error;
mod executor;
mod explanation;
mod forget;
mod messages;
mod operator_status;
mod outputs;
mod preflight;
mod processes;
mod program;
mod query;
mod refresh;
mod replay;
mod resample;
mod retype;
mod rewind;
mod run;
mod service;
mod session;
mod source_keys;
mod statistics;
mod status;
mod testing;
mod text;

pub use console::{Console, peek_on_stderr};
pub use control::RunControl;
pub use describe::{describe, describing_program};
pub use error::Error;
pub use explanation::{ExplainFormat, ExplainOptions, PlanKind, check, explain};
pub use forget::forget;
pub use messages::MessageRenderer;
pub use processes::{run_follower, stop_followers};
#[cfg(test)]
pub use program::parse;
pub use program::{Program, Rules, parse_with};
pub use query::{QueryRequest, answer_from_store};
pub use rewind::rewind;
pub use run::{RunOptions, run};
#[cfg(test)]
pub use session::dry_run;
pub use status::{Stores, status};
pub use testing::{TestOutcome, run_test, test_names};
pub use text::{ProgramText, read_import};

use std::sync::Arc;

use self::catalog::LiveCatalog;
use crate::plan::STACK_BYTES;
use crate::support::caller::{self, Caller};
use crate::support::diagnostic::Diagnostic;

/// Does the work on a new pool of this many threads, or of one for each core.
///
/// Compiling and running must happen inside it: the executor uses the current pool, and deep programs need its stacks.
pub fn on_threads<T: Send>(threads: Option<usize>, work: impl FnOnce() -> T + Send) -> Result<T, Error> {
    on_threads_for(None, threads, work)
}

/// As [`on_threads`], for a caller of the Rust API.
pub fn on_threads_for<T: Send>(
    caller: Option<Arc<Caller>>,
    threads: Option<usize>,
    work: impl FnOnce() -> T + Send,
) -> Result<T, Error> {
    let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    let builder = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES);
    match builder.start_handler(move |_| caller::set(caller.clone())).build() {
        Ok(pool) => Ok(pool.install(work)),
        Err(error) => Err(Error::Data(Diagnostic::new(format!("cannot start {threads} threads: {error}")))),
    }
}
