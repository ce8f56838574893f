//! How many values a column chunk has: as its writer counted them, or by the length of its dictionary.

use std::sync::Arc;

use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use crate::formats::columnar::bytes::FileBytes;

/// A larger dictionary takes time to decompress, and its writer may have given up on it part of the way.
const MAX_DICTIONARY_BYTES: i64 = 32 << 10;

pub fn count(file: &FileBytes, chunk: &ColumnChunkMetaData, rows: usize) -> Option<u64> {
    if let Some(stated) = chunk.statistics().and_then(|statistics| statistics.distinct_count_opt()) {
        return Some(stated);
    }
    if chunk.data_page_offset().checked_sub(chunk.dictionary_page_offset()?)? > MAX_DICTIONARY_BYTES {
        return None;
    }
    let mut pages = SerializedPageReader::new(Arc::new(file.clone()), chunk, rows, None).ok()?;
    match pages.get_next_page().ok()?? {
        Page::DictionaryPage { num_values, .. } => Some(num_values.into()),
        _ => None,
    }
}
