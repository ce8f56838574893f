//! Why a program could not be bound.

use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;

/// Only [`BindError::Program`] blames the program's text. The others come from outside it, and are passed on as they
/// are.
#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("the program is wrong")]
    Program(Vec<Diagnostic>),
    /// A source could not be read.
    #[error(transparent)]
    Input(#[from] IoError),
    /// A store could not be read, or does not hold what the program needs.
    #[error(transparent)]
    Store(Diagnostic),
}

impl BindError {
    /// The failure of a statement that uses a wrong one. It adds no message, since the wrong one has had its own.
    pub(super) const REPORTED: BindError = BindError::Program(Vec::new());
}

impl From<Diagnostic> for BindError {
    fn from(error: Diagnostic) -> BindError {
        BindError::Program(vec![error])
    }
}
