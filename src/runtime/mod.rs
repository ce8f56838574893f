//! Joins the parts: compiles a program against real files and stores, and runs its batches.
//!
//! `program` compiles, with `catalog` and `source_keys` to answer the binder. `run` opens what a run needs, `outputs`
//! among it, and `batches` is its loop, which `control` wakes and stops. `query` answers one query, and `service` does
//! so for the server. `resample` decides when to compile or start again, with all of a source as its sample.
//! `status` tells what is committed. What is printed goes to a `console`. Further `processes` compile from process 0's
//! `script`.

mod batches;
mod catalog;
mod console;
mod control;
mod outputs;
mod processes;
mod program;
mod query;
mod resample;
mod run;
mod script;
mod service;
mod source_keys;
mod status;

pub use console::Console;
pub use control::Control;
pub use processes::{dismiss_others, follow};
pub use program::{Program, Rules, parse, parse_with};
pub use query::{Request, answer_from_store};
#[cfg(test)]
pub use run::dry_run;
pub use run::{RunOptions, analyze, run};
pub use status::{Stores, status};

use crate::bind::BindError;
use crate::exec::RunError;
use crate::plan::STACK_BYTES;
use crate::state::StateError;
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Found before any row is read.
    #[error("the program is wrong")]
    Program(Vec<Diagnostic>),
    /// The program cannot be run on this data.
    #[error(transparent)]
    Data(Diagnostic),
    #[error(transparent)]
    Io(#[from] IoError),
    /// A query has run past its deadline, or its answer is too large.
    #[error("{0}")]
    OverLimit(String),
}

impl From<BindError> for Error {
    fn from(error: BindError) -> Error {
        match error {
            BindError::Program(errors) => Error::Program(errors),
            BindError::Input(error) => Error::Io(error),
            BindError::Store(error) => error.into(),
        }
    }
}

impl From<StateError> for Error {
    fn from(error: StateError) -> Error {
        match error {
            StateError::Store { message, help } => {
                Error::Data(help.into_iter().fold(Diagnostic::new(message), Diagnostic::help))
            }
            StateError::Unreachable(message) => Error::Data(Diagnostic::new(message)),
            StateError::Io(error) => Error::Io(error),
        }
    }
}

impl From<RunError> for Error {
    fn from(error: RunError) -> Error {
        match error {
            RunError::Value(error) => Error::Data(error),
            RunError::Io(error) => Error::Io(error),
            RunError::State(error) => error.into(),
            RunError::TimedOut => Error::OverLimit(error.to_string()),
            RunError::Cancelled | RunError::Satisfied => Error::Data(Diagnostic::new(error.to_string())),
        }
    }
}

/// Does the work on a pool of this many threads, or of one for each core. All else here must be called within it.
pub fn on_threads<T: Send>(threads: Option<usize>, work: impl FnOnce() -> T + Send) -> Result<T, Error> {
    let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES).build();
    Ok(pool
        .map_err(|error| Error::Data(Diagnostic::new(format!("cannot start {threads} threads: {error}"))))?
        .install(work))
}
