//! Sources and sinks, one module to a format.
//!
//! Both are cut in two so that the costly half runs on every core. A reader cuts its input into tasks, in order, and
//! any thread decodes them. A writer encodes rows on any thread, and then writes the pieces in order.
//! `screen` shares the terminal between those and the progress line, and `kafka` has the clients that its reader and
//! its writer share.

mod error;
pub mod kafka;
pub mod read;
pub mod screen;
pub mod write;

pub use error::{IoError, Rejection};
