//! The public API: a thin front on `runtime`, as the command line is. It may never change in a way that breaks a
//! caller, which is why its types are opaque.
//!
//! An [`Engine`] is only settings and registrations. `compile` makes a [`Program`] from them, and `run` consumes that.
//! Where the command would print, the API hands things to its caller: rows to a closure, messages to a listener, and a
//! failure as an [`Error`] with the same text. It prints nothing, handles no signal and never ends the process.

mod context;
mod delivery;
mod engine;
mod error;
mod extensions;
mod program;

pub use engine::Engine;
pub use error::{BoxError, Error, ErrorKind};
pub use extensions::Combiner;
pub use program::{Program, Stopper};
