//! What can go wrong in reading from a source or writing to a sink.

use std::error::Error;

use super::diagnostic::Diagnostic;

#[derive(Debug, thiserror::Error)]
pub enum IoError {
    #[error("no file matches \"{0}\"")]
    NoMatch(String),

    /// A followed source has neither a row to take its types from nor a `schema:`. Asking again later may succeed.
    #[error("\"{0}\" has no rows yet to learn its fields from; `schema:` can give them")]
    NoDataYet(String),

    /// `action` completes "cannot …", as in "read" or "create".
    #[error("cannot {action} {path}: {source}")]
    System { action: &'static str, path: String, source: std::io::Error },

    /// The file as a whole is damaged, or is not what the program says it is.
    #[error("{path}: {message}")]
    BadFile { path: String, message: String },

    /// One row cannot be read. The message names the field and shows the value.
    #[error("{path}:{line}: {message}")]
    BadRow {
        path: String,
        line: u64,
        message: String,
        help: Option<String>,
        /// Whether the row may be sound, and only unlike those that were sampled, so that resampling may cure it.
        is_sample_mismatch: bool,
    },

    #[error("{message}")]
    Kafka { message: String, help: Option<String> },

    /// Rows that a source with `rejects:` has passed over. Unlike any other error, more rows may follow it.
    #[error("some rows cannot be read")]
    Rejected(Vec<Rejection>),

    /// Whatever reads standard output has stopped, as `head` does.
    #[error("standard output was closed")]
    ClosedPipe,

    /// The embedding program no longer wants the call that this is a part of.
    #[error("the run was cancelled")]
    Cancelled,

    /// The server holds an answer whole, and this one has passed its limit.
    #[error("the answer is larger than {limit_mib} MiB")]
    AnswerTooLarge { limit_mib: usize },
}

/// A row that cannot be read, as it goes to the `rejects:` sink.
#[derive(Debug)]
pub struct Rejection {
    /// Where the row starts.
    pub line: u64,
    pub error: String,
    pub text: String,
}

impl IoError {
    pub fn help(&self) -> Option<&str> {
        match self {
            IoError::BadRow { help, .. } | IoError::Kafka { help, .. } => help.as_deref(),
            _ => None,
        }
    }

    pub fn reading(path: impl ToString, source: std::io::Error) -> IoError {
        IoError::System { action: "read", path: path.to_string(), source }
    }
}

impl From<&IoError> for Diagnostic {
    fn from(error: &IoError) -> Diagnostic {
        Diagnostic::new(error.to_string()).maybe_help(error.help())
    }
}

/// The error, and then each that it was caused by.
pub fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<std::io::Error>() {
        // Its `source` would pass over the error that it wraps.
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

pub fn with_causes(error: &dyn Error) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
