//! The public API, which may never change in a way that breaks a caller. Its types are opaque for that reason.
//!
//! `engine` collects what is registered and compiles, and `program` runs. `extensions` fits the caller's Rust code to
//! the language's types, `delivery` brings a run's rows to the caller's thread, and `error` is what can go wrong.

mod delivery;
mod engine;
mod error;
mod extensions;
mod program;

pub use engine::Engine;
pub use error::{BoxError, Error, ErrorKind};
pub use extensions::Combiner;
pub use program::{Program, Stopper};
