//! Sinks that cannot stage: standard output, pipes and devices. A reader sees each batch as it ends.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::encoding::SinkEncoding;
use super::printed::{HAS_HEADER, NotingWriter, Printed};
use super::{OpenSink, SinkWriter};
use crate::data::Rows;
use crate::formats::write::{EncodedRows, FormatWriter};
use crate::storage::output::{OutputStream, write_error};
use crate::support::IoError;

pub struct StreamSink {
    /// What messages call the sink.
    name: String,
    encoding: SinkEncoding,
    stream: OutputStream,
    /// Started only when it must be, so that a run that fails before its first row prints nothing.
    writer: Mutex<Option<Box<dyn FormatWriter>>>,
    has_streamed: AtomicBool,
    ignores_closed_pipe: bool,
    is_closed: AtomicBool,
}

impl StreamSink {
    pub fn open(name: &str, mut encoding: SinkEncoding, stream: OutputStream) -> OpenSink {
        if matches!(stream, OutputStream::Stdout) && HAS_HEADER.load(Relaxed) {
            encoding.header.clear();
        }
        let (name, ignores_closed_pipe) = (name.to_owned(), false);
        let (writer, has_streamed, is_closed) = Default::default();
        let sink = StreamSink { name, encoding, stream, writer, has_streamed, ignores_closed_pipe, is_closed };
        OpenSink { writer: Box::new(sink), publisher: None }
    }

    fn start(&self) -> io::Result<Box<dyn FormatWriter>> {
        self.has_streamed.store(!self.stream.is_null_device(), Relaxed);
        let kind = match self.stream {
            _ if self.stream.is_null_device() => Printed::Nothing,
            OutputStream::Stdout if self.encoding.is_text => Printed::Lines,
            _ => Printed::Unfinished,
        };
        self.encoding.start(Box::new(NotingWriter { out: self.stream.open()?, kind }))
    }

    /// Does nothing once the pipe is closed.
    fn with_writer(
        &self,
        action: impl FnOnce(&mut Option<Box<dyn FormatWriter>>) -> io::Result<()>,
    ) -> Result<(), IoError> {
        if self.is_closed.load(Relaxed) {
            return Ok(());
        }
        match action(&mut self.writer.lock()).map_err(|error| write_error(&self.name, error)) {
            Err(IoError::ClosedPipe) if self.ignores_closed_pipe => {
                self.is_closed.store(true, Relaxed);
                Ok(())
            }
            other => other,
        }
    }
}

impl SinkWriter for StreamSink {
    fn encode(&self, rows: Rows) -> Result<EncodedRows, IoError> {
        if self.is_closed.load(Relaxed) {
            return Ok(EncodedRows::EMPTY);
        }
        self.encoding.encode(rows).map_err(|error| write_error(&self.name, error))
    }

    fn write(&self, _: u64, encoded: EncodedRows) -> Result<(), IoError> {
        self.with_writer(|writer| match writer {
            _ if encoded.is_empty() => Ok(()),
            Some(writer) => writer.write(encoded),
            None => writer.insert(self.start()?).write(encoded),
        })
    }

    fn end_batch(&self, _: u64) -> Result<(), IoError> {
        self.with_writer(|writer| match writer {
            Some(writer) => writer.flush(),
            None => Ok(()),
        })
    }

    fn finish(&self) -> Result<(), IoError> {
        self.with_writer(|writer| match writer.take() {
            Some(writer) => writer.finish(),
            None => self.start()?.finish(),
        })
    }

    fn has_streamed(&self) -> bool {
        self.has_streamed.load(Relaxed)
    }

    fn ignore_closed_pipe(&mut self) {
        self.ignores_closed_pipe = true;
    }
}
