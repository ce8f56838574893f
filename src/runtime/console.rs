//! Where a run's printed rows and its `peek` lines go.

use crate::data::Field;
use crate::io::write::{self, StdoutFormat, Writer};
use crate::io::{IoError, screen};
use crate::plan::endpoint::Sink;

pub trait Console: Sync {
    /// Opens a sink that prints.
    fn open(&self, sink: &Sink, fields: &[Field]) -> Result<Box<dyn Writer>, IoError>;

    /// Takes whole lines.
    fn peek(&self, lines: &[u8]);
}

/// This process's standard output, in that format, and its standard error.
impl Console for StdoutFormat {
    fn open(&self, sink: &Sink, fields: &[Field]) -> Result<Box<dyn Writer>, IoError> {
        write::open(sink, fields, *self)
    }

    fn peek(&self, lines: &[u8]) {
        peek_on_stderr(lines);
    }
}

pub fn peek_on_stderr(lines: &[u8]) {
    screen::tell(lines);
}
