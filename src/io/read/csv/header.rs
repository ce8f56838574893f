//! The start of a file: the names in its header, and a sample of its rows.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::buffer::Buffer;

use super::dialect::Dialect;
use super::faults;
use super::scan::Index;
use crate::io::IoError;
use crate::io::read::file::SourceFile;
use crate::io::read::text::{BYTE_ORDER_MARK, Chunk, MAX_ROW_BYTES, valid_utf8};

pub const MAX_FIELDS: usize = 100_000;

pub struct Head {
    /// All different. A file with nothing in it has none.
    pub names: Vec<String>,
    /// The first whole records after the header.
    pub sample: Chunk,
    pub is_whole: bool,
}

/// Reads about `limit` bytes, or as many more as it takes to reach the end of the first row.
pub fn read_head(file: &Arc<SourceFile>, dialect: &Dialect, mut limit: usize) -> Result<Head, IoError> {
    loop {
        let sample = file.sample(limit, |bytes| has_a_row(bytes, dialect))?;
        if !sample.is_whole && limit <= MAX_ROW_BYTES && !has_a_row(&sample.bytes, dialect) {
            limit = (limit * 4).min(MAX_ROW_BYTES + 1);
            continue;
        }
        let mut chunk = Chunk {
            bytes: Buffer::from_vec(sample.bytes),
            file: file.clone(),
            offset: 0,
            lines_before: Some(0),
            ends_file: sample.is_whole,
        };
        chunk.split_off_front(preamble_len(&chunk.bytes));
        if !sample.is_whole {
            chunk = chunk.split_off_front(dialect.whole_records(&chunk.bytes));
            if chunk.bytes.is_empty() {
                let message = format!("the header is longer than the limit of {} MiB", MAX_ROW_BYTES >> 20);
                return Err(chunk.bad_row(0, message, Some(faults::LONG_ROW_HELP.into())));
            }
        }
        let names = take_header(&mut chunk, dialect)?;
        return Ok(Head { names: distinct(names), sample: chunk, is_whole: sample.is_whole });
    }
}

/// The length of what comes before the header: a byte-order mark and blank lines.
fn preamble_len(text: &[u8]) -> usize {
    let mark = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
    match text[mark..].trim_ascii_start().len() {
        0 => text.len(),
        rest => memchr::memrchr(b'\n', &text[..text.len() - rest]).map_or(mark, |line_end| line_end + 1),
    }
}

/// Whether a whole row follows the header.
fn has_a_row(text: &[u8], dialect: &Dialect) -> bool {
    let text = &text[preamble_len(text)..];
    let records = text[..dialect.whole_records(text)].trim_ascii_end();
    dialect.whole_records(records) > 0
}

fn take_header(chunk: &mut Chunk, dialect: &Dialect) -> Result<Vec<String>, IoError> {
    let mut index = Index::default();
    index.scan(&chunk.bytes, dialect, 1);
    if let Some(position) = index.open_quote {
        return Err(faults::open_quote(chunk, position));
    }
    let header = chunk.split_off_front(index.len(&chunk.bytes));
    let text = valid_utf8(&header.bytes);
    if text.len() < header.bytes.len() {
        return Err(header.bad_encoding(text.len()));
    }
    let width = index.record_cells().next().map_or(0, |cells| cells.len());
    let bad_header = |message: String| header.bad_row(0, message, None);
    if width > MAX_FIELDS {
        return Err(bad_header(format!("the header has {width} fields, and the limit is {MAX_FIELDS}")));
    }
    let name = |place: usize| {
        let cell = text[index.span(&header.bytes, place, place + 1 == width)].trim();
        if cell.contains('\r') && !(dialect.is_quoted(cell) && dialect.unquote(cell).is_some()) {
            return Err(bad_header("lines end with a bare CR, and only LF and CRLF are understood".into()));
        }
        let name = dialect.unquote(cell).unwrap_or(cell.into());
        Ok(if name.trim().is_empty() { format!("c{}", place + 1) } else { name.trim().to_owned() })
    };
    (0..width).map(name).collect()
}

/// Gives each repeat of a name the next of `_2`, `_3`… that the header does not already use.
fn distinct(names: Vec<String>) -> Vec<String> {
    let mut taken: HashSet<String> = names.iter().cloned().collect();
    let mut last_suffixes: HashMap<String, usize> = HashMap::new();
    let rename = |name: String| {
        let Some(suffix) = last_suffixes.get_mut(&name) else {
            last_suffixes.insert(name.clone(), 1);
            return name;
        };
        loop {
            *suffix += 1;
            let renamed = format!("{name}_{suffix}");
            if taken.insert(renamed.clone()) {
                return renamed;
            }
        }
    };
    names.into_iter().map(rename).collect()
}
