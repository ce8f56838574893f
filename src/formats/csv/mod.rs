//! CSV files, as people save them: with any delimiter, titles above the header, `1.234,5` and `31.01.2024`.
//!
//! Before the run, a sample of each file decides how it is read:
//!
//! ```text
//! bytes     Sales 2024⏎day;amount⏎31.01.2024;1.234,5⏎
//! dialect   `;` delimits, one title line, then a header      sniff, with structure, preview and titles
//! stats     `day` fits day-first, `amount` a decimal comma   stats, with notation, dates and numbers
//! types     day: date, amount: float                         resolve for one file, schema for all of them
//! ```
//!
//! A field has one type in the whole source, but each file has its own dialect, and each of its columns its own
//! notation. A choice that would lose a row or change a value if it were wrong gives a warning (`guesses`).
//!
//! During the run, `dialect` finds where a chunk may end, `scan` finds the chunk's cells with the vector instructions
//! in `kernels`, `decode` checks its rows, and `columns` turns the wanted cells into arrays. No other cell is touched.
//! Unusual dialects and stray quotes take a slower path, in `records`.

mod columns;
mod dates;
mod decode;
mod dialect;
mod errors;
mod footer;
mod guesses;
mod kernels;
#[cfg(test)]
mod messy_tests;
mod notation;
mod numbers;
mod plain_header;
mod plain_rows;
mod preview;
mod records;
mod resolve;
mod scan;
mod schema;
mod sniff;
mod stats;
mod structure;
#[cfg(test)]
mod tests;
mod titles;
mod write;

use std::io;
use std::sync::Arc;

use self::dialect::Dialect;
pub use self::dialect::NULL_WORDS;
pub use self::numbers::type_of_cells;
use super::write::{Encoder, WriteOptions};
use super::{Body, Format, InferredFiles, KnownSchema, OpenedFile};
use crate::data::Field;
use crate::plan::endpoint::{FileSource, ReadOptions};
use crate::storage::InputFile;
use crate::support::IoError;

/// The files share this much sample, but each gets at least the minimum.
const SAMPLE_BYTES: usize = 512 << 10;
const MIN_FILE_SAMPLE_BYTES: usize = 32 << 10;

pub struct Csv;

impl Format for Csv {
    fn infer(&self, files: Vec<Arc<InputFile>>, source: &FileSource) -> Result<Box<dyn InferredFiles>, IoError> {
        let sample_bytes = (SAMPLE_BYTES / files.len()).max(MIN_FILE_SAMPLE_BYTES);
        Ok(Box::new(schema::infer(files, source, sample_bytes)?))
    }

    fn open(&self, file: Arc<InputFile>, reading: KnownSchema) -> Result<OpenedFile, IoError> {
        schema::open(file, reading, MIN_FILE_SAMPLE_BYTES)
    }

    /// Sniffs only the whole lines, since an unfinished last line could change how the header is understood.
    fn open_growing(
        &self,
        file: Arc<InputFile>,
        whole_text: Option<&[u8]>,
        reading: KnownSchema,
    ) -> Result<Option<OpenedFile>, IoError> {
        let Some(text) = whole_text else { return self.open(file, reading).map(Some) };
        let Some(line_end) = memchr::memrchr2(b'\n', b'\r', text) else { return Ok(self.open(file, reading).ok()) };
        let default_dialect = Dialect::new(b',', b'"', &ReadOptions::default());
        let mut opened = match self.open(file.cut_at(Some(line_end as u64 + 1)), reading) {
            // Every line end is within quotes, so the header itself is unfinished.
            Err(IoError::BadRow { .. }) if default_dialect.whole_records(text.trim_ascii_start()) == 0 => {
                return Ok(None);
            }
            opened => opened?,
        };
        if let Body::Text(body) = &mut opened.body {
            body.file = file;
        }
        Ok(Some(opened))
    }

    fn encoder(&self, fields: &[Field], options: &WriteOptions) -> io::Result<Box<dyn Encoder>> {
        write::encoder(fields, options)
    }
}
