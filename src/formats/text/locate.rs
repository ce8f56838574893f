//! Finds the line of a row that was decoded, for an error that a later operator reports.
//!
//! Decoders keep no line numbers, and not every record gives a row. So this decodes the chunk again, and bisects for the
//! fewest records that give the row. That costs nothing until there is an error.

use std::sync::Arc;

use super::{Chunk, TextFormat, count_lines, line_ends};

/// As in `a.csv:12`. `row` counts the rows that the chunk has given, from 0.
pub fn locate_row(format: &Arc<dyn TextFormat>, chunk: &Chunk, row: usize) -> Option<String> {
    let first_line = chunk.first_line().ok()?;
    // With its place known, a chunk that rejects a row does not count the file's lines once more.
    let chunk = Chunk { lines_before: Some(first_line - 1), prefix: None, ..chunk.clone() };
    let end_of = |records: u64| format.first_rows(&chunk.bytes, records).0;
    let gives_row = |records: u64| {
        let morsels = format.clone().decode(chunk.clone().split_off_front(end_of(records)));
        morsels.flatten().map(|rows| rows.len).sum::<usize>() > row
    };
    let (mut too_few, mut enough) = (0, format.first_rows(&chunk.bytes, u64::MAX).1);
    while too_few + 1 < enough {
        let middle = too_few.midpoint(enough);
        if gives_row(middle) {
            enough = middle;
        } else {
            too_few = middle;
        }
    }
    let start = if too_few == 0 { 0 } else { end_of(too_few) };
    let record = &chunk.bytes[start..end_of(enough)];
    let line = first_line + count_lines(&chunk.bytes[..start]) + lines_before_row(&**format, record);
    Some(format!("{}:{line}", chunk.file.name))
}

/// The same for chunks that were decoded one after another.
pub fn locate_row_among(format: &Arc<dyn TextFormat>, chunks: &[Chunk], mut row: usize) -> Option<String> {
    for chunk in chunks {
        let rows: usize = format.clone().decode(chunk.clone()).flatten().map(|rows| rows.len).sum();
        if row < rows {
            return locate_row(format, chunk, row);
        }
        row -= rows;
    }
    None
}

/// A record's text may start with blank lines, or with what comes before an element of a JSON array.
fn lines_before_row(format: &dyn TextFormat, record: &[u8]) -> u64 {
    let (mut start, mut lines) = (0, 0);
    for end in line_ends(record) {
        let line = &record[start..end];
        if end == record.len() || (format.has_row(line) && !matches!(line.trim_ascii(), b"[" | b",")) {
            break;
        }
        (start, lines) = (end, lines + 1);
    }
    lines
}
