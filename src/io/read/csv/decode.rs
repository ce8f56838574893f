//! From a chunk to morsels: checks each record's shape, and hands the wanted cells to their builders.

use std::sync::Arc;

use arrow::array::new_null_array;

use super::columns::{Cells, ColumnBuilder, builder};
use super::dialect::Dialect;
use super::faults;
use super::infer::Column;
use super::scan::Index;
use crate::data::Rows;
use crate::io::IoError;
use crate::io::read::Morsels;
use crate::io::read::text::{Chunk, TextFormat, valid_utf8};

/// How to read one file.
pub struct CsvFormat {
    pub dialect: Dialect,
    /// The number of cells in the header.
    pub width: usize,
    pub columns: Arc<[Column]>,
    /// Where each of `columns` is in this file, if it has it.
    pub places: Vec<Option<usize>>,
    pub morsel_rows: usize,
}

impl CsvFormat {
    /// With one column, an empty line is how a null is written.
    fn skips_blank_lines(&self) -> bool {
        self.width > 1
    }
}

impl TextFormat for CsvFormat {
    fn whole_records(&self, text: &[u8]) -> usize {
        self.dialect.whole_records(text)
    }

    fn first_rows(&self, text: &[u8], limit: u64) -> (usize, u64) {
        let mut index = Index::default();
        let (mut len, mut rows) = (0, 0);
        while len < text.len() && rows < limit {
            let rest = &text[len..];
            index.scan(rest, &self.dialect, (limit - rows) as usize);
            if index.open_quote.is_some() && index.records == 0 {
                return (text.len(), rows + 1);
            }
            let blanks = index.record_cells().filter(|cells| self.skips_blank_lines() && index.is_blank(rest, cells));
            rows += (index.records - blanks.count()) as u64;
            len += index.len(rest);
        }
        (len, rows)
    }

    fn decode(self: Arc<Self>, chunk: Chunk) -> Morsels {
        Box::new(Decoder { format: self, chunk, start: 0, index: Index::default(), rows: Vec::new(), error: None })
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
    /// Held back until the rows before it are out, so that what is given does not depend on where morsels end.
    error: Option<IoError>,
}

impl Iterator for Decoder {
    type Item = Result<Rows, IoError>;

    fn next(&mut self) -> Option<Self::Item> {
        let rows = (self.start < self.chunk.bytes.len()).then(|| self.morsel()).filter(|rows| rows.len > 0);
        rows.map(Ok).or_else(|| self.error.take().map(Err))
    }
}

/// Why a strip's rows end early, with a position in the strip.
enum Fault {
    OpenQuote(usize),
    Ragged { position: usize, cells: usize },
    Encoding(usize),
    Misfit { position: usize, end: usize, column: usize },
}

impl Decoder {
    fn morsel(&mut self) -> Rows {
        let format = self.format.clone();
        let limit = format.morsel_rows.max(1);
        let capacity = limit.min((self.chunk.bytes.len() - self.start) / format.width + 1);
        let mut builders: Vec<_> =
            format.columns.iter().map(|column| builder(column, &self.chunk.bytes, capacity)).collect();
        let mut len = 0;
        while len < limit && self.start < self.chunk.bytes.len() {
            match self.strip(&mut builders, limit - len) {
                None => self.start += self.index.len(&self.chunk.bytes[self.start..]),
                Some(fault) => (self.error, self.start) = (Some(self.describe(fault)), self.chunk.bytes.len()),
            }
            len += self.rows.len();
        }
        let columns =
            builders.into_iter().zip(&format.places).map(|(builder, place)| match (builder.finish(), place) {
                (array, None) => new_null_array(array.data_type(), len),
                (array, _) if array.len() > len => array.slice(0, len),
                (array, _) => array,
            });
        Rows::new(columns.collect(), len)
    }

    /// Decodes up to `limit` rows. Each step drops the rows from its fault on, so the last fault found is the first.
    fn strip(&mut self, builders: &mut [Box<dyn ColumnBuilder>], limit: usize) -> Option<Fault> {
        let Decoder { format, index, rows, .. } = self;
        let bytes = &self.chunk.bytes[self.start..];
        index.scan(bytes, &format.dialect, limit);
        let mut fault = find_rows(format, index, bytes, rows).or(index.open_quote.map(Fault::OpenQuote));

        let row_end = |&first_cell: &u32| index.start(first_cell as usize + format.width).min(bytes.len());
        let len = rows.last().map_or(0, row_end);
        let text = valid_utf8(&bytes[..len]);
        if text.len() < len {
            rows.truncate(rows.partition_point(|row| row_end(row) <= text.len()));
            fault = Some(Fault::Encoding(text.len()));
        }

        for (column, (builder, place)) in builders.iter_mut().zip(&format.places).enumerate() {
            let Some(place) = *place else { continue };
            let cells =
                Cells { text, index, dialect: &format.dialect, rows, place, is_last: place + 1 == format.width };
            if let Err(row) = builder.append(cells) {
                let span = cells.span(row);
                fault = Some(Fault::Misfit { position: span.start, end: span.end, column });
                rows.truncate(row);
            }
        }
        fault
    }

    fn describe(&self, fault: Fault) -> IoError {
        let Decoder { format, chunk, start, .. } = self;
        match fault {
            Fault::OpenQuote(position) => faults::open_quote(chunk, start + position),
            Fault::Ragged { position, cells } => faults::ragged(chunk, start + position, cells, format.width),
            Fault::Encoding(position) => chunk.bad_encoding(start + position),
            Fault::Misfit { position, end, column } => {
                faults::misfit(chunk, start + position..start + end, &format.columns[column], &format.dialect)
            }
        }
    }
}

/// Lists the records that are rows, up to the first that has the wrong number of cells.
fn find_rows(format: &CsvFormat, index: &Index, text: &[u8], rows: &mut Vec<u32>) -> Option<Fault> {
    rows.clear();
    if index.record_cells().fold(true, |is_regular, cells| is_regular & (cells.len() == format.width)) {
        rows.extend((0..index.records as u32).map(|row| row * format.width as u32));
        return None;
    }
    for cells in index.record_cells() {
        if cells.len() == format.width {
            rows.push(cells.start as u32);
        } else if !index.is_blank(text, &cells) {
            return Some(Fault::Ragged { position: index.start(cells.start), cells: cells.len() });
        }
    }
    None
}
