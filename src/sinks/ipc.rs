//! Arrow IPC: the file format, and the stream format for a reader that cannot seek.

use std::io;

use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::writer::{FileWriter, StreamWriter};

use super::format::{Format, OpenFile};
use super::output::Output;
use super::{Piece, columnar};
use crate::data::{Field, Rows};

pub struct Ipc {
    schema: SchemaRef,
    is_stream: bool,
}

impl Ipc {
    pub fn file(fields: &[Field]) -> Ipc {
        Ipc { schema: columnar::schema(fields), is_stream: false }
    }

    pub fn stream(fields: &[Field]) -> Ipc {
        Ipc { schema: columnar::schema(fields), is_stream: true }
    }
}

impl Format for Ipc {
    fn encode(&self, rows: Rows) -> io::Result<Piece> {
        columnar::compact(&rows).map(Piece::Rows)
    }

    fn start(&self, out: Output) -> io::Result<Box<dyn OpenFile>> {
        let framing = if self.is_stream {
            StreamWriter::try_new(out, &self.schema).map(Framing::Stream)
        } else {
            FileWriter::try_new(out, &self.schema).map(Framing::File)
        };
        Ok(Box::new(IpcFile { schema: self.schema.clone(), framing: framing.map_err(io_error)? }))
    }
}

enum Framing {
    File(FileWriter<Output>),
    Stream(StreamWriter<Output>),
}

struct IpcFile {
    schema: SchemaRef,
    framing: Framing,
}

impl OpenFile for IpcFile {
    fn write(&mut self, piece: Piece) -> io::Result<()> {
        let batch = piece.into_rows().to_record_batch(&self.schema);
        match &mut self.framing {
            Framing::File(writer) => writer.write(&batch).map_err(io_error),
            Framing::Stream(writer) => writer.write(&batch).map_err(io_error),
        }
    }

    fn end_batch(&mut self) -> io::Result<()> {
        match &mut self.framing {
            Framing::File(writer) => writer.flush().map_err(io_error),
            Framing::Stream(writer) => writer.flush().map_err(io_error),
        }
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        match &mut self.framing {
            Framing::File(writer) => writer.finish().map_err(io_error)?,
            Framing::Stream(writer) => writer.finish().map_err(io_error)?,
        }
        self.end_batch()
    }
}

/// Unwraps the system's own error, by which a closed pipe is known.
fn io_error(error: ArrowError) -> io::Error {
    match error {
        ArrowError::IoError(_, source) => source,
        other => io::Error::other(other),
    }
}
