//! From a chunk to morsels: checks each record's shape, and hands the wanted cells to their builders.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::new_null_array;

use super::columns::{Cells, ColumnBuilder, builder};
use super::dialect::{Dialect, without_end_mark};
use super::faults;
use super::infer::Column;
use super::scan::Index;
use super::sift::sift;
use super::spelling::Spelling;
use crate::data::Rows;
use crate::formats::Morsels;
use crate::formats::text::{Chunk, RowError, TextFormat, valid_utf8};
use crate::support::IoError;

/// How to read one file.
pub struct CsvFormat {
    pub dialect: Dialect,
    /// The number of cells in the header.
    pub width: usize,
    pub wanted: Vec<FileColumn>,
    /// With `rejects:`, the columns that a row must fit, whether they are wanted or not.
    pub checked: Option<Vec<FileColumn>>,
    pub is_partly_sampled: bool,
    pub morsel_rows: usize,
}

pub struct FileColumn {
    pub column: Arc<Column>,
    /// Without one it is all nulls.
    pub place: Option<Place>,
}

/// Which cell of a file's rows holds a column, and in what spelling.
#[derive(Clone)]
pub struct Place {
    pub cell: usize,
    pub spelling: Spelling,
}

impl CsvFormat {
    /// Whether a record is no row. With one column, an empty line is how a null is written.
    #[inline(always)]
    pub fn skips(&self, index: &Index, text: &[u8], cells: &Range<usize>) -> bool {
        let may_be_blank = cells.len() != self.width || self.dialect.is_from_spreadsheet;
        self.width > 1 && may_be_blank && index.is_blank(text, cells, &self.dialect)
    }

    pub fn cells<'a>(&'a self, text: &'a str, index: &'a Index, rows: &'a [u32], place: &Place) -> Cells<'a> {
        Cells { text, index, dialect: &self.dialect, rows, place: place.cell, is_last: place.cell + 1 == self.width }
    }
}

impl TextFormat for CsvFormat {
    fn whole_records(&self, text: &[u8]) -> usize {
        self.dialect.whole_records(text)
    }

    fn sure_record_end(&self, text: &[u8]) -> Option<usize> {
        self.dialect.sure_record_end(text)
    }

    fn first_rows(&self, text: &[u8], limit: u64) -> (usize, u64) {
        let (full_len, text) = (text.len(), without_end_mark(text));
        let mut index = Index::default();
        let (mut len, mut rows) = (0, 0);
        while len < text.len() && rows < limit {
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

    fn decode(self: Arc<Self>, mut chunk: Chunk) -> Morsels {
        chunk.bytes = chunk.bytes.slice_with_length(0, without_end_mark(&chunk.bytes).len());
        let (index, rows, rejects) = Default::default();
        Box::new(Decoder { format: self, chunk, start: 0, index, rows, rejects, error: None })
    }

    /// A CR ends it for sure. Should an LF follow, that is only a blank line.
    fn is_finished(&self, last_record: &[u8]) -> bool {
        let is_whole = || self.dialect.whole_records(&[last_record, b"\n"].concat()) > last_record.len();
        self.width > 1 && last_record.ends_with(b"\r") && is_whole()
    }

    fn is_padding(&self, rest: &[u8]) -> bool {
        without_end_mark(rest).is_empty()
    }

    fn long_row_help(&self) -> Option<String> {
        Some(faults::LONG_ROW_HELP.into())
    }
}

struct Decoder {
    format: Arc<CsvFormat>,
    chunk: Chunk,
    /// Where the next strip starts in the chunk.
    start: usize,
    index: Index,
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
        let rows = (self.start < self.chunk.bytes.len()).then(|| self.morsel()).filter(|rows| rows.len > 0);
        if rows.is_none() && !self.rejects.is_empty() {
            return Some(Err(self.chunk.reject(mem::take(&mut self.rejects))));
        }
        rows.map(Ok).or_else(|| self.error.take().map(Err))
    }
}

impl Decoder {
    fn morsel(&mut self) -> Rows {
        let format = self.format.clone();
        let limit = format.morsel_rows.max(1);
        let capacity = limit.min((self.chunk.bytes.len() - self.start) / format.width + 1);
        let builder = |wanted: &FileColumn| {
            let place = wanted.place.as_ref()?;
            Some(builder(&wanted.column, &place.spelling, &self.chunk.bytes, capacity))
        };
        let mut builders: Vec<_> = format.wanted.iter().map(builder).collect();
        let mut len = 0;
        while len < limit && self.start < self.chunk.bytes.len() {
            match self.strip(&mut builders, limit - len) {
                Ok(strip_len) => self.start += strip_len,
                Err(complaint) => {
                    self.error =
                        Some(self.chunk.error(RowError { position: self.start + complaint.position, ..complaint }));
                    self.start = self.chunk.bytes.len();
                }
            }
            len += self.rows.len();
        }
        let columns =
            builders.into_iter().zip(&format.wanted).map(|(builder, wanted)| match builder.map(|it| it.finish()) {
                None => new_null_array(&wanted.column.field.ty.to_arrow(), len),
                Some(array) if array.len() > len => array.slice(0, len),
                Some(array) => array,
            });
        Rows::new(columns.collect(), len)
    }

    /// Decodes up to `limit` rows, and gives the length of their text or a complaint with a position in it.
    ///
    /// Each step drops the rows from its fault on, so the last fault found is the first.
    fn strip(&mut self, builders: &mut [Option<Box<dyn ColumnBuilder>>], limit: usize) -> Result<usize, RowError> {
        let Decoder { format, index, rows, chunk, start, .. } = self;
        let bytes = &chunk.bytes[*start..];
        index.scan(bytes, &format.dialect, limit);
        let mut outcome = match &format.checked {
            Some(checked) => Ok(sift(format, checked, index, bytes, rows, |span, error| {
                self.rejects.push((*start + span.start..*start + span.end, error));
            })),
            None => find_rows(format, index, bytes, rows),
        };

        let row_end = |&first_cell: &u32| index.start(first_cell as usize + format.width).min(bytes.len());
        let len = rows.last().map_or(0, row_end);
        let text = valid_utf8(&bytes[..len]);
        if text.len() < len {
            rows.truncate(rows.partition_point(|row| row_end(row) <= text.len()));
            outcome = Err(RowError { position: text.len(), ..chunk.bad_encoding(*start + text.len()) });
        }

        for (builder, wanted) in builders.iter_mut().zip(&format.wanted) {
            let (Some(builder), Some(place)) = (builder, &wanted.place) else { continue };
            let cells = format.cells(text, index, rows, place);
            if let Err(row) = builder.append(cells) {
                outcome = Err(faults::misfit(text, cells.span(row), &wanted.column, &place.spelling, format));
                rows.truncate(row);
            }
        }
        outcome
    }
}

/// Lists the records that are rows, up to the first that cannot be read, and gives the length of the strip.
fn find_rows(format: &CsvFormat, index: &Index, text: &[u8], rows: &mut Vec<u32>) -> Result<usize, RowError> {
    rows.clear();
    let is_regular = index.record_cells().fold(true, |is_regular, cells| is_regular & (cells.len() == format.width));
    if is_regular && !format.dialect.is_from_spreadsheet {
        rows.extend((0..index.records as u32).map(|row| row * format.width as u32));
    } else {
        for cells in index.record_cells().filter(|cells| !format.skips(index, text, cells)) {
            if cells.len() != format.width {
                return Err(faults::ragged(text, index.start(cells.start), cells.len(), format.width));
            }
            rows.push(cells.start as u32);
        }
    }
    index.open_quote.map_or(Ok(index.len(text)), |position| Err(faults::open_quote(text, position)))
}
