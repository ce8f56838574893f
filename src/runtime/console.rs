//! Where a run's printed rows and its `peek` lines go: to the process's own streams, or to a caller of the Rust API.

use crate::data::Field;
use crate::plan::endpoint::Sink;
use crate::sinks::{CommitMode, SinkWriter, StdoutFormat, open_sink};
use crate::support::printable::printable;
use crate::support::{IoError, screen};

pub trait Console: Sync {
    /// Opens a sink that prints.
    fn open(&self, sink: &Sink, fields: &[Field]) -> Result<Box<dyn SinkWriter>, IoError>;

    /// Shows whole lines of what a `peek` has seen.
    fn peek(&self, lines: &[u8]);
}

/// Rows go to this process's standard output in this format, and `peek` lines to its standard error.
impl Console for StdoutFormat {
    fn open(&self, sink: &Sink, fields: &[Field]) -> Result<Box<dyn SinkWriter>, IoError> {
        Ok(open_sink(sink, fields, CommitMode::AtEnd, *self)?.writer)
    }

    fn peek(&self, lines: &[u8]) {
        peek_on_stderr(lines);
    }
}

pub fn peek_on_stderr(lines: &[u8]) {
    screen::write_stderr(printable(&String::from_utf8_lossy(lines)).as_bytes());
}
