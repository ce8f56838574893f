//! The bounds of each page of a column chunk, from the page index that some writers put before the footer.
//!
//! The index is read only for a column that is tested, and only once its row group has not been ruled out.

use std::any::Any;
use std::ops::Range;

use arrow::array::Array;
use arrow::compute::cast;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::Type as PhysicalType;
use parquet::file::metadata::page_index::PageIndexProvider;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::index_reader::{decode_column_index, decode_offset_index};
use parquet::file::page_index::offset_index::OffsetIndexMetaData;

use super::statistics;
use crate::formats::columnar::ColumnStatistics;
use crate::formats::columnar::bytes::FileBytes;

/// `None` if there is no index, if it is doubtful, or if the chunk is a single page.
pub fn read(
    file: &FileBytes,
    metadata: &ArrowReaderMetadata,
    row_group: usize,
    column: usize,
    leaf: usize,
) -> Option<Vec<(Range<usize>, ColumnStatistics)>> {
    let (group, field) = (metadata.metadata().row_group(row_group), metadata.schema().field(column));
    let chunk = group.columns().get(leaf)?;
    let (bounds_at, offsets_at) = (chunk.column_index_range()?, chunk.offset_index_range()?);
    // The pages' bounds are as trustworthy as the chunk's, but for NaN and for decimals that were cut short.
    let whole = statistics::read(metadata, row_group, column, leaf)?;
    if whole.bounds.is_none() || whole.may_have_nan || chunk.column_type() == PhysicalType::FIXED_LEN_BYTE_ARRAY {
        return None;
    }
    let bytes = |range: Range<u64>| file.read(range.start, range.end.checked_sub(range.start)?.try_into().ok()?).ok();
    let offsets = decode_offset_index(&bytes(offsets_at)?).ok()?;
    let starts = offsets.page_locations().iter().map(|page| page.first_row_index).chain([group.num_rows()]);
    let starts: Vec<usize> = starts.map(|start| start.try_into().ok()).collect::<Option<_>>()?;
    if starts.len() < 3 || starts[0] != 0 || !starts.is_sorted() {
        return None;
    }
    let index = ChunkIndex(decode_column_index(&bytes(bounds_at)?, chunk.column_type()).ok()?);
    let converter = StatisticsConverter::from_column_index(leaf, field, metadata.parquet_schema()).ok()?;
    let mins = cast(&converter.data_page_mins(&index, [&row_group]).ok()?, field.data_type()).ok()?;
    let mut maxes = cast(&converter.data_page_maxes(&index, [&row_group]).ok()?, field.data_type()).ok()?;
    if field.data_type().is_string() {
        maxes = statistics::padded(&maxes)?;
    }
    if mins.len() != starts.len() - 1 || maxes.len() != mins.len() {
        return None;
    }
    let page = |page: usize| {
        let bounds = Some([mins.slice(page, 1), maxes.slice(page, 1)]);
        let statistics = ColumnStatistics { nulls: None, bounds, is_exact: [false; 2], may_have_nan: false };
        (starts[page]..starts[page + 1], statistics)
    };
    Some((0..mins.len()).map(page).collect())
}

/// The index of one chunk, in the form in which the library converts bounds.
#[derive(Debug)]
struct ChunkIndex(ColumnIndexMetaData);

impl PageIndexProvider for ChunkIndex {
    fn has_offset_indexes(&self) -> bool {
        false
    }

    fn has_column_indexes(&self) -> bool {
        true
    }

    fn column_index(&self, _: usize, _: usize) -> Option<&ColumnIndexMetaData> {
        Some(&self.0)
    }

    fn offset_index(&self, _: usize, _: usize) -> Option<&OffsetIndexMetaData> {
        None
    }

    fn as_any(&self) -> &dyn Any {
        self
    }
}
