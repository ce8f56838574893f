//! The start of a file: the names in its header, and a sample of its rows.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::dialect::{Dialect, without_end_mark};
use super::faults;
use super::layout::{self, Layout};
use super::scan::Index;
use crate::formats::text::{Chunk, MAX_FIELDS, MAX_ROW_BYTES, valid_utf8};
use crate::plan::endpoint::ReadOptions;
use crate::storage::InputFile;
use crate::support::IoError;

pub struct Head {
    pub layout: Layout,
    /// All different. A file with nothing in it has none.
    pub names: Vec<String>,
    /// The first whole records after the header.
    pub sample: Chunk,
}

/// Reads about `limit` bytes, or as many more as it takes to reach the end of the first row.
pub fn read_head(
    file: &Arc<InputFile>,
    options: &ReadOptions,
    known: &HashSet<&str>,
    mut limit: usize,
) -> Result<Head, IoError> {
    let detect = |bytes: &[u8], is_whole| layout::detect(file, bytes, is_whole, options, known);
    let (sample, layout) = loop {
        let mut sample = file.sample(limit, |bytes| detect(bytes, false).has_data)?;
        if let Some(message) = faults::other_format(&sample.bytes, options) {
            return Err(file.bad_file(message));
        }
        if sample.is_whole {
            sample.bytes.truncate(without_end_mark(&sample.bytes).len());
        }
        let layout = detect(&sample.bytes, sample.is_whole);
        if sample.is_whole || layout.has_data || limit > MAX_ROW_BYTES || is_too_wide(&sample.bytes, &layout) {
            break (sample, layout);
        }
        limit = (limit * 4).min(MAX_ROW_BYTES + 1);
    };
    let mut chunk = Chunk::new(file.clone(), 0, sample.bytes, sample.is_whole);
    let first_row = layout.first_row.unwrap_or(layout.start);
    if is_too_wide(&chunk.bytes, &layout) {
        return Err(chunk.bad_row(first_row, format!("there are more fields than the limit of {MAX_FIELDS}"), None));
    }
    if layout.first_row.is_none() && !sample.is_whole {
        let message = format!("the header is longer than the limit of {} MiB", MAX_ROW_BYTES >> 20);
        return Err(chunk.bad_row(first_row, message, Some(faults::LONG_ROW_HELP.into())));
    }
    let mut rows = chunk.clone();
    rows.split_off_front(first_row);
    let names = take_names(&mut rows, &layout)?;
    if layout.has_header {
        chunk = rows;
    } else {
        chunk.split_off_front(layout.start);
    }
    if !sample.is_whole {
        chunk = chunk.split_off_front(layout.dialect.whole_records(&chunk.bytes));
    }
    Ok(Head { layout, names: distinct(names), sample: chunk })
}

/// This can be told before the first row has ended.
fn is_too_wide(text: &[u8], layout: &Layout) -> bool {
    let mut index = Index::default();
    index.scan(&text[layout.first_row.unwrap_or(layout.start)..], &layout.dialect, 1);
    index.record_cells().next().is_some_and(|cells| cells.len() > MAX_FIELDS)
}

/// Takes the first row from the chunk. In a file with only blank rows that takes them all.
fn take_names(chunk: &mut Chunk, layout: &Layout) -> Result<Vec<String>, IoError> {
    let mut index = Index::default();
    loop {
        index.scan(&chunk.bytes, &layout.dialect, 1);
        if let Some(position) = index.open_quote {
            return Err(chunk.error(faults::open_quote(&chunk.bytes, position)));
        }
        let row = chunk.split_off_front(index.len(&chunk.bytes));
        let Some(cells) = index.record_cells().next() else { return Ok(Vec::new()) };
        match layout.first_row {
            Some(_) if layout.has_header => return header_names(&row, &index, cells.len(), &layout.dialect),
            Some(_) => return Ok((0..cells.len()).map(name_by_place).collect()),
            None => {}
        }
    }
}

pub fn name_by_place(place: usize) -> String {
    format!("c{}", place + 1)
}

fn header_names(header: &Chunk, index: &Index, width: usize, dialect: &Dialect) -> Result<Vec<String>, IoError> {
    let text = valid_utf8(&header.bytes);
    if text.len() < header.bytes.len() {
        return Err(header.error(header.bad_encoding(text.len())));
    }
    let name = |place: usize| {
        let cell = text[index.span(&header.bytes, place, place + 1 == width)].trim();
        let name = dialect.unquote(cell).unwrap_or(cell.into());
        if name.trim().is_empty() { name_by_place(place) } else { name.trim().to_owned() }
    };
    Ok((0..width).map(name).collect())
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
