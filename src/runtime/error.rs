//! The one error type that the errors of the binder, the stores and the executor end up in.

use crate::bind::BindError;
use crate::exec::RunError;
use crate::state::StateError;
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The program, or the way it was invoked, is wrong. This is found before any row is read.
    #[error("the program is wrong")]
    Program(Vec<Diagnostic>),
    /// The program cannot be run on this data.
    #[error(transparent)]
    Data(Diagnostic),
    #[error(transparent)]
    Io(#[from] IoError),
    /// A query has run past its deadline.
    #[error("{}", RunError::TimedOut)]
    TimedOut,
}

impl Error {
    pub fn wrong_program(error: Diagnostic) -> Error {
        Error::Program(vec![error])
    }

    /// The error in the form that is shown to a user. Only a wrong program has more than one diagnostic.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        match self {
            Error::Program(errors) => errors.clone(),
            Error::Data(error) => vec![error.clone()],
            Error::Io(error) => vec![error.into()],
            Error::TimedOut => vec![Diagnostic::new(self.to_string())],
        }
    }
}

impl From<BindError> for Error {
    fn from(error: BindError) -> Error {
        match error {
            BindError::Program(errors) => Error::Program(errors),
            BindError::Input(error) => Error::Io(error),
            BindError::Store(error) => Error::Data(error),
        }
    }
}

impl From<StateError> for BindError {
    fn from(error: StateError) -> BindError {
        match error {
            StateError::Store { message, help } => {
                BindError::Store(help.into_iter().fold(Diagnostic::new(message), Diagnostic::help))
            }
            StateError::Unreachable(message) => BindError::Store(Diagnostic::new(message)),
            StateError::Io(error) => BindError::Input(error),
        }
    }
}

impl From<StateError> for Error {
    fn from(error: StateError) -> Error {
        BindError::from(error).into()
    }
}

impl From<RunError> for Error {
    fn from(error: RunError) -> Error {
        match error {
            RunError::Value(error) => Error::Data(error),
            RunError::Io(error) => Error::Io(error),
            RunError::State(error) => error.into(),
            RunError::TimedOut => Error::TimedOut,
            RunError::Cancelled | RunError::Satisfied => Error::Data(Diagnostic::new(error.to_string())),
        }
    }
}
