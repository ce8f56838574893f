//! The one error type.

use std::fmt;

use crate::runtime::{self, MessageRenderer, ProgramText};
use crate::support::IoError;

/// Any error from your own code. `?` makes one from most errors, and `.into()` from a string.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a program could not be compiled or run.
///
/// It displays as the `trq` command would show it, without colour. The wording may change between releases.
///
/// ```
/// let error = trq::Engine::new().compile("from range(3) | filter m > 1").unwrap_err();
/// assert_eq!(error.kind(), trq::ErrorKind::Program);
/// assert!(error.to_string().starts_with("error: there is no field `m`\n --> program:1:24"));
/// ```
pub struct Error {
    kind: ErrorKind,
    text: String,
    source: Option<BoxError>,
    is_waiting_for_data: bool,
}

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The program is wrong, or a param or a registration is. The command would exit with 2.
    Program,
    /// A file, a store, the data or a registered function failed. The command would exit with 1.
    Run,
    /// The closure given to [`Program::run_with`](crate::Program::run_with) returned an error, which is this one's
    /// [`source`](std::error::Error::source).
    Callback,
    /// The flag given to [`Engine::cancel_flag`](crate::Engine::cancel_flag) was set.
    Cancelled,
}

impl Error {
    /// What it is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether a followed source has no row yet to learn its fields from. The command waits then, and compiles again.
    pub fn is_waiting_for_data(&self) -> bool {
        self.is_waiting_for_data
    }

    pub(super) fn from_runtime(error: &runtime::Error, program: &ProgramText) -> Error {
        let kind = if matches!(error, runtime::Error::Program(_)) { ErrorKind::Program } else { ErrorKind::Run };
        let is_waiting_for_data = matches!(error, runtime::Error::Io(IoError::NoDataYet(_)));
        Error { kind, text: MessageRenderer::plain(program).error(error), source: None, is_waiting_for_data }
    }

    pub(super) fn cancelled() -> Error {
        let text = format!("error: {}", IoError::Cancelled);
        Error { kind: ErrorKind::Cancelled, text, source: None, is_waiting_for_data: false }
    }

    pub(super) fn from_callback(source: BoxError) -> Error {
        let text = format!("error: the rows were not taken: {source}");
        Error { kind: ErrorKind::Callback, text, source: Some(source), is_waiting_for_data: false }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

/// The same as it displays, so that `unwrap` and an error from `main` can be read.
impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
