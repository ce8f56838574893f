//! Whole records in memory, and where in their file they came from.

use std::io::{self, BufRead, BufReader, Read};
use std::mem;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::buffer::Buffer;

use super::count_lines;
use crate::storage::InputFile;
use crate::storage::encoding::Basis;
use crate::support::{IoError, Rejection};

#[derive(Clone)]
pub struct Chunk {
    pub bytes: Buffer,
    pub file: Arc<InputFile>,
    /// Where the bytes start in the file, after decompression and decoding.
    pub offset: u64,
    /// The line ends from the end of `prefix` to here. `None` if the file is read again when an error needs them.
    pub(super) lines_before: Option<u64>,
    pub(super) prefix: Option<Arc<UnreadPrefix>>,
    /// Whether the file is known to end where these bytes do.
    pub ends_file: bool,
    /// If set, the chunk stands for one row over the limit, of this length, and `bytes` are only an excerpt.
    pub(super) oversized_len: Option<u64>,
}

/// The first `len` bytes of a file, where reading began after them. Their lines are counted once, on demand.
pub struct UnreadPrefix {
    pub len: u64,
    pub lines: OnceLock<u64>,
}

impl Chunk {
    /// Text with no line before it, such as a sample.
    pub fn new(file: Arc<InputFile>, offset: u64, bytes: Vec<u8>, ends_file: bool) -> Chunk {
        let bytes = Buffer::from_vec(bytes);
        Chunk { bytes, file, offset, lines_before: Some(0), prefix: None, ends_file, oversized_len: None }
    }

    /// How many bytes of the file it stands for.
    pub(super) fn file_len(&self) -> u64 {
        self.oversized_len.unwrap_or(self.bytes.len() as u64)
    }

    /// The start of the chunk as one short line, which every format counts as a row.
    pub(super) fn excerpt(&self) -> Chunk {
        const EXCERPT_BYTES: usize = 1024;
        let start = String::from_utf8_lossy(&self.bytes[..self.bytes.len().min(EXCERPT_BYTES)]);
        let line = start.replace(['\n', '\r'], " ") + "…";
        Chunk { bytes: Buffer::from_vec(line.into_bytes()), ends_file: false, ..self.clone() }
    }

    /// Removes the first `len` bytes, and gives them as a chunk of their own. A row over the limit is never divided.
    pub fn split_off_front(&mut self, len: usize) -> Chunk {
        if self.oversized_len.is_some() {
            let offset = if len == 0 { self.offset } else { self.offset + self.file_len() };
            let empty = Chunk::new(self.file.clone(), offset, Vec::new(), false);
            return if len == 0 { empty } else { mem::replace(self, empty) };
        }
        let ends_file = self.ends_file && len == self.bytes.len();
        let front = Chunk { bytes: self.bytes.slice_with_length(0, len), ends_file, ..self.clone() };
        self.bytes.advance(len);
        self.offset += len as u64;
        self.lines_before = self.lines_before.map(|lines| lines + count_lines(&front.bytes));
        front
    }

    /// Gives an error in this chunk its file and line.
    pub fn error(&self, RowError { position, message, help, is_sample_mismatch }: RowError) -> IoError {
        match self.first_line() {
            Ok(first) => {
                let line = first + count_lines(&self.bytes[..position]);
                IoError::BadRow { path: self.file.name.clone(), line, message, help, is_sample_mismatch }
            }
            Err(_) => self.file.bad_file(format!("at byte {}: {message}", self.offset + position as u64)),
        }
    }

    /// For a byte at `position` that is not UTF-8.
    pub fn bad_encoding(&self, position: usize) -> RowError {
        let charset = self.file.charset();
        let (message, help) = charset.explain(self.bytes[position]);
        RowError { position, message, help: Some(help), is_sample_mismatch: charset.basis == Basis::Assumed }
    }

    /// The report of the rows at these places, each with what is wrong with it.
    pub fn reject(&self, mut rows: Vec<(Range<usize>, String)>) -> IoError {
        rows.sort_by_key(|(span, _)| span.start);
        let (mut line, mut counted) = match self.first_line() {
            Ok(line) => (line, 0),
            Err(error) => return error,
        };
        let rejection = |(span, error): (Range<usize>, String)| {
            let start = span.start;
            line += count_lines(&self.bytes[mem::replace(&mut counted, start)..start]);
            let text = String::from_utf8_lossy(&self.bytes[start..span.end]);
            Rejection { line, error, text: text.trim_end_matches(['\r', '\n']).to_owned() }
        };
        IoError::Rejected(rows.into_iter().map(rejection).collect())
    }

    /// The number of the line on which the chunk starts, from 1.
    pub(super) fn first_line(&self) -> Result<u64, IoError> {
        let count = |len| skip_lines(self.file.open()?, len).map_err(|error| self.file.failed(error));
        let mut lines = self.lines_before.map_or_else(|| count(self.offset), Ok)?;
        if let Some(prefix) = &self.prefix {
            let counted = prefix.lines.get().copied().map_or_else(|| count(prefix.len), Ok)?;
            lines += prefix.lines.get_or_init(|| counted);
        }
        Ok(lines + 1)
    }
}

/// What is wrong at a position in a chunk. The other fields are those of [`IoError::BadRow`].
pub struct RowError {
    pub position: usize,
    pub message: String,
    pub help: Option<String>,
    pub is_sample_mismatch: bool,
}

impl RowError {
    pub fn new(position: usize, message: String, help: Option<String>) -> RowError {
        RowError { position, message, help, is_sample_mismatch: false }
    }
}

/// Reads past `len` bytes, and counts the line ends among them.
pub fn skip_lines(stream: impl Read, len: u64) -> io::Result<u64> {
    let mut stream = BufReader::with_capacity(len.clamp(1, 1 << 18) as usize, stream.take(len));
    let (mut lines, mut follows_return) = (0, false);
    loop {
        let text = stream.fill_buf()?;
        if text.is_empty() {
            return Ok(lines);
        }
        lines += count_lines(text) - u64::from(follows_return && text[0] == b'\n');
        follows_return = text.ends_with(b"\r");
        let len = text.len();
        stream.consume(len);
    }
}

/// The bytes up to the first that is not UTF-8.
pub fn valid_utf8(bytes: &[u8]) -> &str {
    simdutf8::basic::from_utf8(bytes).unwrap_or_else(|_| bytes.utf8_chunks().next().map_or("", |start| start.valid()))
}
