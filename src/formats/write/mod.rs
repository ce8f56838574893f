//! Rows to bytes.
//!
//! Writing has two steps, so that most of its work needs no order. An [`Encoder`] prepares any rows on any thread: a
//! text format makes their lines, and a columnar format compacts their arrays. A [`FormatWriter`] then takes the
//! results in order, and adds what belongs to the whole file, such as a footer.
//!
//! ```text
//! header()       "n\n"    ─┐
//! encode([1, 2]) "1\n2\n" ─┼─ in order ─→ "n\n1\n2\n3\n"
//! encode([3])    "3\n"    ─┘
//! ```
//!
//! Nothing here knows a path, a position or a compression.

pub mod columnar;
pub mod table;
#[cfg(test)]
pub mod tests;

use std::io::{self, Write};

use crate::data::Rows;

/// A format ignores the options that are not its own.
#[derive(Default)]
pub struct WriteOptions {
    /// CSV: separate cells by tabs.
    pub tabs: bool,
    /// CSV: keep a spreadsheet from reading text as a formula.
    pub spreadsheet: bool,
    /// Arrow: write the stream format, for a reader that cannot seek.
    pub is_stream: bool,
    /// Table: the width to fit.
    pub max_width: Option<usize>,
}

/// A text format needs only `encode`, and `header` if it has one.
pub trait Encoder: Send + Sync {
    /// Does the work that needs no order, for one row or more.
    fn encode(&self, rows: Rows) -> io::Result<EncodedRows>;

    /// The text before the first row. The caller writes it, since it may compress text or append it to an older file.
    fn header(&self) -> Vec<u8> {
        Vec::new()
    }

    /// Starts a file. `out` should be buffered.
    fn start(&self, out: Box<dyn Write + Send>) -> io::Result<Box<dyn FormatWriter>> {
        Ok(Box::new(TextWriter(out)))
    }
}

/// One file, while it is being written.
pub trait FormatWriter: Send {
    /// Takes rows from the encoder that started the file.
    fn write(&mut self, encoded: EncodedRows) -> io::Result<()>;

    /// Lets a reader that is waiting see the rows so far, if the format allows.
    fn flush(&mut self) -> io::Result<()>;

    /// Writes what comes after the rows, and flushes.
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.flush()
    }
}

/// Rows that are ready to be written.
pub enum EncodedRows {
    Text(Vec<u8>),
    Rows(Rows),
}

impl EncodedRows {
    pub const EMPTY: EncodedRows = EncodedRows::Text(Vec::new());

    pub fn is_empty(&self) -> bool {
        match self {
            EncodedRows::Text(text) => text.is_empty(),
            EncodedRows::Rows(rows) => rows.len == 0,
        }
    }

    pub fn into_text(self) -> Vec<u8> {
        let EncodedRows::Text(text) = self else { unreachable!("rows go to the writer that encoded them") };
        text
    }

    pub fn into_rows(self) -> Rows {
        let EncodedRows::Rows(rows) = self else { unreachable!("rows go to the writer that encoded them") };
        rows
    }
}

struct TextWriter(Box<dyn Write + Send>);

impl FormatWriter for TextWriter {
    fn write(&mut self, encoded: EncodedRows) -> io::Result<()> {
        self.0.write_all(&encoded.into_text())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Makes a line of each row. `append_row` writes it without its line end.
pub(super) fn encode_lines(rows: usize, append_row: impl Fn(usize, &mut Vec<u8>)) -> EncodedRows {
    const SAMPLE_ROWS: usize = 64;
    const MAX_GUESSED_BYTES: usize = 16 << 20;
    let mut out = Vec::new();
    for row in 0..rows {
        if row == SAMPLE_ROWS {
            // Guessing the size saves copying the buffer as it grows.
            out.reserve((out.len() * rows / SAMPLE_ROWS * 9 / 8).min(MAX_GUESSED_BYTES));
        }
        append_row(row, &mut out);
        out.push(b'\n');
    }
    EncodedRows::Text(out)
}
