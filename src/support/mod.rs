//! What every other module may use: messages, secrets, retries and crash points.

pub mod crash;
pub mod diagnostic;
mod io_error;
pub mod outage;
pub mod panics;
pub mod screen;
pub mod secrets;

pub use io_error::{IoError, Rejection};
