//! What every other module may use. It imports none of them.
//!
//! Most of it serves what a user is shown. An error is data, a [`diagnostic::Diagnostic`] or an [`IoError`], from
//! wherever it is found until `runtime` renders it. Only then are a program's [`secrets`] taken out of it, so the code
//! that makes a message may quote any value. The command prints the text through [`screen`], which keeps it clear of
//! the progress line.
//!
//! Several engines may run in one process, so a `static` here is only for what the process has one of, such as its
//! terminal or its panic hook.

pub mod caller;
pub mod crash;
pub mod diagnostic;
pub mod http;
mod io_error;
pub mod outage;
pub mod panics;
pub mod printable;
pub mod screen;
pub mod secrets;
mod size;
mod ticker;
pub mod tls;

pub use io_error::{IoError, Rejection, causes, with_causes};
pub use size::parse_size;
pub use ticker::Ticker;

/// Microseconds since 1970.
pub fn clock() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}
