//! Arrow IPC: the file format, and the stream format for a reader that cannot seek.

use std::io::{self, Write};

use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::writer::{FileWriter, StreamWriter};

use crate::data::{Field, Rows};
use crate::formats::write::{EncodedRows, Encoder, FormatWriter, WriteOptions, columnar};

pub fn encoder(fields: &[Field], options: &WriteOptions) -> io::Result<Box<dyn Encoder>> {
    Ok(Box::new(ArrowEncoder { schema: columnar::schema(fields), is_stream: options.is_stream }))
}

struct ArrowEncoder {
    schema: SchemaRef,
    is_stream: bool,
}

impl Encoder for ArrowEncoder {
    fn encode(&self, rows: Rows) -> io::Result<EncodedRows> {
        columnar::compact(&rows).map(EncodedRows::Rows)
    }

    fn start(&self, out: Box<dyn Write + Send>) -> io::Result<Box<dyn FormatWriter>> {
        let writer = if self.is_stream {
            IpcWriter::Stream(StreamWriter::try_new(out, &self.schema).map_err(io_error)?, self.schema.clone())
        } else {
            IpcWriter::File(FileWriter::try_new(out, &self.schema).map_err(io_error)?, self.schema.clone())
        };
        Ok(Box::new(writer))
    }
}

enum IpcWriter {
    File(FileWriter<Box<dyn Write + Send>>, SchemaRef),
    Stream(StreamWriter<Box<dyn Write + Send>>, SchemaRef),
}

impl FormatWriter for IpcWriter {
    fn write(&mut self, encoded: EncodedRows) -> io::Result<()> {
        let rows = encoded.into_rows();
        match self {
            IpcWriter::File(writer, schema) => writer.write(&rows.to_record_batch(schema)).map_err(io_error),
            IpcWriter::Stream(writer, schema) => writer.write(&rows.to_record_batch(schema)).map_err(io_error),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            IpcWriter::File(writer, _) => writer.flush().map_err(io_error),
            IpcWriter::Stream(writer, _) => writer.flush().map_err(io_error),
        }
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        match &mut *self {
            IpcWriter::File(writer, _) => writer.finish().map_err(io_error)?,
            IpcWriter::Stream(writer, _) => writer.finish().map_err(io_error)?,
        }
        self.flush()
    }
}

/// Unwraps the system's own error, by which a closed pipe is known.
fn io_error(error: ArrowError) -> io::Error {
    match error {
        ArrowError::IoError(_, source) => source,
        other => io::Error::other(other),
    }
}
