//! How a sink's rows become bytes: a format, and for text a compression.

use std::io::{self, BufWriter, Write};

use super::StdoutFormat;
use crate::data::{Field, Rows};
use crate::formats;
use crate::formats::write::{EncodedRows, Encoder, FormatWriter, WriteOptions, table};
use crate::plan::endpoint::{FileFormat, FileSink};
use crate::storage::Compression;
use crate::storage::output::ObjectWriter;

const BUFFER_BYTES: usize = 64 << 10;

pub struct SinkEncoding {
    encoder: Box<dyn Encoder>,
    pub compression: Compression,
    /// As it is in the file. It is compressed even if it is empty, since a file of no bytes is not valid gzip or zstd.
    pub header: Vec<u8>,
    pub is_text: bool,
}

impl SinkEncoding {
    pub fn for_file(sink: &FileSink, fields: &[Field], is_stream: bool) -> io::Result<SinkEncoding> {
        let path = sink.path.to_ascii_lowercase();
        let (plain_path, compression) = Compression::split_extension(&path);
        let compression = if sink.format.is_text() { compression } else { Compression::None };
        let tabs = plain_path.ends_with(".tsv");
        let options = WriteOptions { tabs, spreadsheet: sink.spreadsheet, is_stream, max_width: None };
        let encoder = formats::of(sink.format).encoder(fields, &options)?;
        Ok(SinkEncoding {
            header: compression.compress(encoder.header())?,
            encoder,
            compression,
            is_text: sink.format.is_text(),
        })
    }

    pub fn for_stdout(format: StdoutFormat, fields: &[Field]) -> io::Result<SinkEncoding> {
        let max_width = terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0.into());
        let options =
            WriteOptions { tabs: format == StdoutFormat::Tsv, spreadsheet: false, is_stream: true, max_width };
        let encoder = match format {
            StdoutFormat::Table => table::encoder(fields, &options),
            StdoutFormat::Csv | StdoutFormat::Tsv => formats::of(FileFormat::Csv).encoder(fields, &options),
            StdoutFormat::Jsonl => formats::of(FileFormat::Jsonl).encoder(fields, &options),
            StdoutFormat::Arrow => formats::of(FileFormat::Arrow).encoder(fields, &options),
        }?;
        Ok(SinkEncoding {
            header: encoder.header(),
            encoder,
            compression: Compression::None,
            is_text: format != StdoutFormat::Arrow,
        })
    }

    /// Text is compressed here, so that all threads share that work too.
    pub fn encode(&self, rows: Rows) -> io::Result<EncodedRows> {
        if rows.len == 0 {
            return Ok(EncodedRows::EMPTY);
        }
        match self.encoder.encode(rows)? {
            EncodedRows::Text(text) => self.compression.compress(text).map(EncodedRows::Text),
            rows => Ok(rows),
        }
    }

    pub fn start(&self, out: ObjectWriter) -> io::Result<Box<dyn FormatWriter>> {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
        out.write_all(&self.header)?;
        self.encoder.start(Box::new(out))
    }
}
