//! Whole records in memory, and where in their file they came from.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use arrow::buffer::Buffer;

use crate::io::IoError;
use crate::io::read::file::SourceFile;

#[derive(Clone)]
pub struct Chunk {
    pub bytes: Buffer,
    pub file: Arc<SourceFile>,
    /// Where the bytes start in the file, after decompression.
    pub offset: u64,
    /// How many lines come before. Not kept for a file that can be read again when an error needs to know.
    pub lines_before: Option<u64>,
    /// Whether the file is known to end where these bytes do.
    pub ends_file: bool,
}

impl Chunk {
    /// Removes the first `len` bytes, and gives them as a chunk of their own.
    pub fn split_off_front(&mut self, len: usize) -> Chunk {
        let ends_file = self.ends_file && len == self.bytes.len();
        let front = Chunk { bytes: self.bytes.slice_with_length(0, len), ends_file, ..self.clone() };
        self.bytes.advance(len);
        self.offset += len as u64;
        self.lines_before = self.lines_before.map(|lines| lines + count_lines(&front.bytes));
        front
    }

    /// An error on the line that holds the byte at `position` in this chunk.
    pub fn bad_row(&self, position: usize, message: String, help: Option<String>) -> IoError {
        match self.lines_before.map_or_else(|| self.count_lines_before(), Ok) {
            Ok(before) => {
                let line = before + count_lines(&self.bytes[..position]) + 1;
                IoError::BadRow { path: self.file.name.clone(), line, message, help }
            }
            Err(_) => self.file.bad_file(format!("at byte {}: {message}", self.offset + position as u64)),
        }
    }

    /// The error for a byte at `position` that is not UTF-8.
    pub fn bad_encoding(&self, position: usize) -> IoError {
        let message = format!("the byte 0x{:02X} is not valid UTF-8", self.bytes[position]);
        self.bad_row(position, message, Some("save the file as UTF-8".into()))
    }

    fn count_lines_before(&self) -> Result<u64, IoError> {
        skip_lines(self.file.open()?, self.offset).map_err(|error| self.file.failed(error))
    }
}

/// The number of line ends.
pub fn count_lines(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}

/// Reads past `len` bytes, and counts the line ends among them.
pub fn skip_lines(stream: impl Read, len: u64) -> io::Result<u64> {
    let mut stream = BufReader::with_capacity(len.clamp(1, 1 << 18) as usize, stream.take(len));
    let mut lines = 0;
    loop {
        let text = stream.fill_buf()?;
        if text.is_empty() {
            return Ok(lines);
        }
        lines += count_lines(text);
        let len = text.len();
        stream.consume(len);
    }
}

/// The bytes up to the first that is not UTF-8.
pub fn valid_utf8(bytes: &[u8]) -> &str {
    simdutf8::basic::from_utf8(bytes).unwrap_or_else(|_| bytes.utf8_chunks().next().map_or("", |start| start.valid()))
}
