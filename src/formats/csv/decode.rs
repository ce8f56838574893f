//! From a chunk to morsels, a strip at a time: scans the strip, lists the records that are good rows, and hands the
//! wanted cells to their builders.
//!
//! Without `rejects:`, the first bad row ends the chunk, after the rows before it. With it, bad rows are taken out
//! first, so that which rows are rejected does not depend on which columns the program reads.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::new_null_array;
use arrow::buffer::Buffer;

use super::columns::{Cells, ColumnBuilder, FileColumn, TypeOrigin, builder};
use super::dialect::{Dialect, without_end_mark};
use super::footer::FooterCheck;
use super::plain_rows::plain_rows;
use super::scan::CellIndex;
use super::{errors, records};
use crate::data::{Rows, Type};
use crate::formats::Morsels;
use crate::formats::text::{Chunk, RecordEndFinder, RowError, TextFormat, valid_utf8};
use crate::support::IoError;

/// How to read one file.
#[derive(Clone)]
pub struct CsvFormat {
    pub dialect: Dialect,
    /// The number of cells in the header.
    pub width: usize,
    pub wanted: Vec<FileColumn>,
    /// With `rejects:`, the columns that a row must fit, whether they are wanted or not.
    pub checked: Option<Vec<FileColumn>>,
    pub is_partly_sampled: bool,
    pub morsel_rows: usize,
    /// From `skip_last:`.
    pub skipped_last_rows: u64,
    /// If the end of the file shows only in the run, the sample against which its last rows are then judged.
    pub footer_sample: Option<Buffer>,
}

impl CsvFormat {
    /// A format that only finds and checks rows.
    pub fn new(dialect: Dialect, width: usize, is_partly_sampled: bool) -> CsvFormat {
        CsvFormat {
            dialect,
            width: width.max(1),
            wanted: Vec::new(),
            checked: None,
            is_partly_sampled,
            morsel_rows: 1,
            skipped_last_rows: 0,
            footer_sample: None,
        }
    }

    /// Whether a record is no row. With one column, an empty line is how a null is written.
    #[inline(always)]
    fn skips(&self, index: &CellIndex, text: &[u8], cells: &Range<usize>) -> bool {
        let may_be_blank = cells.len() != self.width || self.dialect.is_from_spreadsheet;
        self.width > 1 && may_be_blank && index.is_blank(text, cells, &self.dialect)
    }

    fn cells<'a>(&'a self, text: &'a str, index: &'a CellIndex, rows: &'a [u32], position: usize) -> Cells<'a> {
        Cells { text, index, dialect: &self.dialect, rows, position, is_last: position + 1 == self.width }
    }
}

impl TextFormat for CsvFormat {
    fn whole_records(&self, text: &[u8]) -> usize {
        self.dialect.whole_records(text)
    }

    fn sure_record_end(&self, text: &[u8]) -> Option<usize> {
        // Which rows the partition before has held back shows only from the start of the file.
        if self.skipped_last_rows > 0 { None } else { self.dialect.sure_record_end(text) }
    }

    fn stray_record(&self, text: &[u8]) -> Option<usize> {
        records::stray_record(&self.dialect, text)
    }

    fn likely_stray_record(&self, text: &[u8]) -> Option<usize> {
        self.stray_record(text).filter(|&len| records::look_like_rows(&self.dialect, &text[len..], self.width))
    }

    fn record_end_finder(&self, start: &[u8]) -> RecordEndFinder {
        records::record_end_finder(&self.dialect, start)
    }

    fn skipped_last_rows(&self) -> u64 {
        self.skipped_last_rows
    }

    fn checks_end(&self) -> bool {
        self.footer_sample.is_some()
    }

    fn end_warnings(&self, tail: &[u8]) -> Vec<String> {
        let Some(sample) = &self.footer_sample else { return Vec::new() };
        let check = FooterCheck { dialect: &self.dialect, width: self.width, sample, is_whole: false };
        check.guesses(tail).iter().map(|guess| format!("{}; {}", guess.message, guess.help)).collect()
    }

    fn first_rows(&self, text: &[u8], limit: u64) -> (usize, u64) {
        let (full_len, text) = (text.len(), without_end_mark(text));
        let mut index = CellIndex::default();
        let (mut len, mut rows) = (0, 0);
        while len < text.len() && rows < limit {
            let (plain_len, plain) = plain_rows(&text[len..], &self.dialect, limit - rows);
            (len, rows) = (len + plain_len, rows + plain);
            let rest = &text[len..];
            index.scan(rest, &self.dialect, (limit - rows) as usize);
            if index.open_quote.is_some() && index.records == 0 {
                return (full_len, rows + 1);
            }
            let blanks = index.record_cells().filter(|cells| self.skips(&index, rest, cells));
            rows += (index.records - blanks.count()) as u64;
            len += index.len(rest);
        }
        (if len == text.len() { full_len } else { len }, rows)
    }

    fn has_rejects(&self) -> bool {
        self.dialect.has_rejects
    }

    fn decode_rows(self: Arc<Self>, mut chunk: Chunk) -> Morsels {
        chunk.bytes = chunk.bytes.slice_with_length(0, without_end_mark(&chunk.bytes).len());
        let (index, rows, rejects) = Default::default();
        Box::new(Decoder { format: self, chunk, start: 0, index, rows, rejects, error: None })
    }

    /// A CR surely ends the record. Should an LF follow, that is only a blank line.
    fn is_finished(&self, last_record: &[u8]) -> bool {
        let is_whole = || self.dialect.whole_records(&[last_record, b"\n"].concat()) > last_record.len();
        self.width > 1 && last_record.ends_with(b"\r") && is_whole()
    }

    fn is_padding(&self, rest: &[u8]) -> bool {
        without_end_mark(rest).is_empty()
    }

    fn long_row_help(&self) -> Option<String> {
        Some(errors::LONG_ROW_HELP.into())
    }
}

/// The builder of a wanted column, and which cell of each row it takes. `None` if the file lacks the column.
type PositionedBuilder = Option<(usize, Box<dyn ColumnBuilder>)>;

struct Decoder {
    format: Arc<CsvFormat>,
    chunk: Chunk,
    /// Where the next strip starts in the chunk.
    start: usize,
    index: CellIndex,
    /// The number of the first cell of each of the strip's rows.
    rows: Vec<u32>,
    /// Where each rejected row is in the chunk, and what is wrong with it.
    rejects: Vec<(Range<usize>, String)>,
    /// Held back until the rows before it are out, so that what is given does not depend on where morsels end.
    error: Option<IoError>,
}

impl Iterator for Decoder {
    type Item = Result<Rows, IoError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.start < self.chunk.bytes.len() {
            let rows = self.morsel();
            if rows.len > 0 {
                return Some(Ok(rows));
            }
        }
        if !self.rejects.is_empty() {
            return Some(Err(self.chunk.reject(mem::take(&mut self.rejects))));
        }
        self.error.take().map(Err)
    }
}

impl Decoder {
    fn morsel(&mut self) -> Rows {
        let format = self.format.clone();
        let limit = format.morsel_rows;
        let capacity = limit.min((self.chunk.bytes.len() - self.start) / format.width + 1);
        let builder = |column: &FileColumn| Some((column.position?, builder(column, &self.chunk.bytes, capacity)));
        let mut builders: Vec<_> = format.wanted.iter().map(builder).collect();
        let mut len = 0;
        while len < limit && self.start < self.chunk.bytes.len() {
            match self.strip(&mut builders, limit - len) {
                Ok(strip_len) => self.start += strip_len,
                Err(error) => {
                    self.error = Some(self.chunk.error(RowError { position: self.start + error.position, ..error }));
                    self.start = self.chunk.bytes.len();
                }
            }
            len += self.rows.len();
        }
        let finish = |(builder, column): (PositionedBuilder, &FileColumn)| match builder {
            // A builder may have gone past a row that failed in a later column.
            Some((_, builder)) => {
                let array = builder.finish();
                if array.len() > len { array.slice(0, len) } else { array }
            }
            None => new_null_array(&column.field.ty.to_arrow(), len),
        };
        Rows::new(builders.into_iter().zip(&format.wanted).map(finish).collect(), len)
    }

    /// Decodes up to `limit` rows, and gives the length of their text, or an error with a position in that text.
    ///
    /// Each step drops the rows from its error on, so the last error found is the first in the file.
    fn strip(&mut self, builders: &mut [PositionedBuilder], limit: usize) -> Result<usize, RowError> {
        self.index.scan(&self.chunk.bytes[self.start..], &self.format.dialect, limit);
        self.rows.clear();
        let mut outcome = if self.format.has_rejects() { Ok(self.list_rows_and_rejects()) } else { self.list_rows() };

        let Decoder { format, index, rows, chunk, start, .. } = self;
        let bytes = &chunk.bytes[*start..];
        let row_end = |&first_cell: &u32| index.start(first_cell as usize + format.width).min(bytes.len());
        let len = rows.last().map_or(0, row_end);
        let text = valid_utf8(&bytes[..len]);
        if text.len() < len {
            rows.truncate(rows.partition_point(|row| row_end(row) <= text.len()));
            outcome = Err(RowError { position: text.len(), ..chunk.bad_encoding(*start + text.len()) });
        }

        for (builder, column) in builders.iter_mut().zip(&format.wanted) {
            let Some((position, builder)) = builder else { continue };
            let cells = format.cells(text, index, rows, *position);
            if let Err(row) = builder.append(cells) {
                outcome = Err(errors::bad_cell(text, cells.span(row), column, format));
                rows.truncate(row);
            }
        }
        outcome
    }

    /// Lists the strip's rows, up to the first that cannot be read, and gives the length of the strip.
    fn list_rows(&mut self) -> Result<usize, RowError> {
        let Decoder { format, index, rows, chunk, start, .. } = self;
        let (text, width) = (&chunk.bytes[*start..], format.width);
        let is_regular = index.record_cells().fold(true, |is_regular, cells| is_regular & (cells.len() == width));
        if is_regular && !format.dialect.is_from_spreadsheet {
            rows.extend((0..index.records as u32).map(|row| row * width as u32));
        } else {
            for cells in index.record_cells().filter(|cells| !format.skips(index, text, cells)) {
                if cells.len() != width {
                    return Err(errors::wrong_width(text, index.start(cells.start), cells.len(), width));
                }
                rows.push(cells.start as u32);
            }
        }
        index.open_quote.map_or(Ok(index.len(text)), |position| Err(errors::open_quote(text, position)))
    }

    /// Lists the strip's good rows, rejects the others, and gives the length of the strip. Its text is valid UTF-8.
    fn list_rows_and_rejects(&mut self) -> usize {
        let Decoder { format, index, rows, chunk, start, rejects, .. } = self;
        let mut reject = |span: Range<usize>, message| rejects.push((*start + span.start..*start + span.end, message));
        let (bytes, dialect) = (&chunk.bytes[*start..], &format.dialect);
        let text = valid_utf8(&bytes[..index.len(bytes)]);
        let has_quotes = memchr::memchr(dialect.quote, text.as_bytes()).is_some();
        for cells in index.record_cells().filter(|cells| !format.skips(index, bytes, cells)) {
            let mut cell_texts = index.cell_spans(bytes, &cells).map(|span| &text[span]);
            let span = index.record_span(bytes, &cells);
            if index.has_stray_quote(&cells) {
                reject(span, errors::open_quote(bytes, index.start(cells.end - 1)).message);
            } else if cells.len() != format.width {
                reject(span.clone(), errors::wrong_width(bytes, span.start, cells.len(), format.width).message);
            } else if has_quotes && let Some(cell) = cell_texts.find(|cell| dialect.unquote(cell).is_none()) {
                reject(span, errors::text_after_quote("a cell", cell));
            } else {
                rows.push(cells.start as u32);
            }
        }

        let no_source = Buffer::default();
        for column in format.checked.iter().flatten() {
            let Some(position) = column.position else { continue };
            // The first value of a field with no type yet is no bad row.
            let is_text = column.field.ty == Type::String && column.origin != TypeOrigin::OnlyNulls;
            if is_text || column.field.ty == Type::Null {
                continue;
            }
            // A builder stops at the first cell that does not fit, so a new one goes on after each such cell.
            let (mut fitting, mut rest) = (Vec::with_capacity(rows.len()), &rows[..]);
            loop {
                let cells = format.cells(text, index, rest, position);
                let Err(row) = builder(column, &no_source, 0).append(cells) else { break };
                let record = rest[row] as usize..rest[row] as usize + format.width;
                reject(
                    index.record_span(bytes, &record),
                    errors::bad_cell(text, cells.span(row), column, format).message,
                );
                fitting.extend(&rest[..row]);
                rest = &rest[row + 1..];
            }
            fitting.extend(rest);
            *rows = fitting;
        }

        let Some(position) = index.open_quote else { return text.len() };
        reject(text.len()..bytes.len(), errors::open_quote(bytes, position).message);
        bytes.len()
    }
}
