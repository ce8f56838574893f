//! Where a run's printed rows and its `peek` lines go.

use crate::data::Field;
use crate::plan::endpoint::Sink;
use crate::sinks as write;
use crate::sinks::{StdoutFormat, Writer};
use crate::support::{IoError, screen};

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
