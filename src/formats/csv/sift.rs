//! For a source with `rejects:`: tells a strip's sound rows from the others, whichever columns are wanted.

use std::ops::Range;

use arrow::buffer::Buffer;

use super::columns::builder;
use super::decode::{CsvFormat, FileColumn};
use super::faults;
use super::infer::Typing;
use super::scan::Index;
use crate::data::Type;
use crate::formats::text::valid_utf8;

/// Lists the sound rows, hands the others to `reject`, and gives the length of the strip. Its text is valid.
pub fn sift(
    format: &CsvFormat,
    checked: &[FileColumn],
    index: &Index,
    bytes: &[u8],
    rows: &mut Vec<u32>,
    mut reject: impl FnMut(Range<usize>, String),
) -> usize {
    let text = valid_utf8(&bytes[..index.len(bytes)]);
    let has_quotes = memchr::memchr(format.dialect.quote, text.as_bytes()).is_some();
    rows.clear();
    for cells in index.record_cells().filter(|cells| !format.skips(index, bytes, cells)) {
        let cell = |cell: usize| &text[index.span(bytes, cell, cell + 1 == cells.end)];
        let badly_quoted = || cells.clone().map(cell).find(|cell| format.dialect.unquote(cell).is_none());
        let span = index.record_span(bytes, &cells);
        if cells.len() != format.width {
            reject(span.clone(), faults::ragged(bytes, span.start, cells.len(), format.width).message);
        } else if let Some(cell) = has_quotes.then(badly_quoted).flatten() {
            reject(span, faults::text_after_quote("a cell", cell));
        } else {
            rows.push(cells.start as u32);
        }
    }

    let no_source = Buffer::default();
    for FileColumn { column, place } in checked {
        let takes_anything = column.field.ty == Type::String && column.typing != Typing::OnlyNulls;
        let Some(place) = place.as_ref().filter(|_| !takes_anything) else { continue };
        let (mut fitting, mut rest) = (Vec::with_capacity(rows.len()), &rows[..]);
        loop {
            let cells = format.cells(text, index, rest, place);
            let Err(row) = builder(column, &place.spelling, &no_source, 0).append(cells) else { break };
            let record = rest[row] as usize..rest[row] as usize + format.width;
            let complaint = faults::misfit(text, cells.span(row), column, &place.spelling, format);
            reject(index.record_span(bytes, &record), complaint.message);
            fitting.extend(&rest[..row]);
            rest = &rest[row + 1..];
        }
        fitting.extend(rest);
        *rows = fitting;
    }

    let Some(position) = index.open_quote else { return text.len() };
    reject(text.len()..bytes.len(), faults::open_quote(bytes, position).message);
    bytes.len()
}
