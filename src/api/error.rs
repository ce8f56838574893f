//! The one error type.

use std::fmt;

use crate::runtime::{self, MessageRenderer, ProgramText};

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
}

impl Error {
    /// What it is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(super) fn from_runtime(error: &runtime::Error, program: &ProgramText) -> Error {
        let kind = if matches!(error, runtime::Error::Program(_)) { ErrorKind::Program } else { ErrorKind::Run };
        Error { kind, text: MessageRenderer::plain(program).error(error), source: None }
    }

    pub(super) fn from_callback(source: BoxError) -> Error {
        let text = format!("error: the rows were not taken: {source}");
        Error { kind: ErrorKind::Callback, text, source: Some(source) }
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
