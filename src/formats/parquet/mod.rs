//! Parquet. A part is a row group, whose `statistics` may show that no row of it is wanted.
//!
//! Within a row group that is read, `flat` decodes the columns that are not nested, and makes values only for the rows
//! that pass the scan's predicate. The `parquet` library decodes all other columns, and takes over if `flat` gives up.

mod distinct;
mod flat;
mod footer;
mod page_index;
mod repeats;
mod statistics;
pub(super) mod write;

use std::ops::Range;
use std::sync::Arc;
use std::{iter, slice};

use arrow::datatypes::{DataType, FieldRef, Fields, Schema, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{Compression, Encoding, LogicalType, Type as PhysicalType};
use parquet::column::page::PageReader;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{Int96, Int96Type};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;

use self::flat::{ColumnFilter, ColumnReader, FlatDecoder, LibraryColumns, SnappyPages, ValueLayout};
use super::columnar::bytes::{FileBytes, FileLocation};
use super::columnar::{
    ColumnStatistics, ColumnarFormat, Failure, Part, Parts, RawMorsels, SliceFilter, Table, UUID_EXTENSION,
};
use crate::storage::InputFile;
use crate::support::panics;

pub static PARQUET: ColumnarFormat =
    ColumnarFormat { name: "Parquet", magic: b"PAR1", stream_magic: None, open_table, new_encoder: write::encoder };

fn open_table(file: &Arc<InputFile>) -> Result<Table, Failure> {
    let location = FileLocation::of(file)?;
    let stated = ArrowReaderMetadata::try_new(Arc::new(footer::read(&location.open()?)?), ArrowReaderOptions::new())?;
    if !stated.metadata().row_groups().iter().all(has_possible_row_count) {
        return Err("a row group has a wrong count of rows".into());
    }
    let mut leaves = stated.parquet_schema().columns().iter();
    let fields: Fields = stated.schema().fields().iter().map(|field| preferred(field, &mut leaves)).collect();
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    // The library refuses some layouts of old writers. Converting after decoding serves for those.
    let metadata = ArrowReaderMetadata::try_new(stated.metadata().clone(), options).unwrap_or(stated);
    let rows =
        metadata.metadata().row_groups().iter().try_fold(0u64, |rows, group| rows.checked_add(group.num_rows() as u64));
    let schema = metadata.schema().clone();
    let parts = Box::new(move |columns: &[usize]| Ok(row_groups(location.open()?, metadata.clone(), columns.into())));
    Ok(Table { rows, is_described_by_footer: true, ..Table::new(file, PARQUET.name, schema, parts) })
}

fn row_groups(file: FileBytes, metadata: ArrowReaderMetadata, columns: Arc<[usize]>) -> Parts {
    let leaves = metadata.parquet_schema().columns();
    let int96_leaves: Arc<[usize]> =
        (0..leaves.len()).filter(|&leaf| leaves[leaf].physical_type() == PhysicalType::INT96).collect();
    Box::new((0..metadata.metadata().num_row_groups()).map(move |position| {
        let rows = metadata.metadata().row_group(position).num_rows().try_into()?;
        let (file, metadata, columns) = (file.clone(), metadata.clone(), columns.clone());
        Ok(Arc::new(RowGroup { file, metadata, columns, int96_leaves: int96_leaves.clone(), position, rows })
            as Arc<dyn Part>)
    }))
}

/// `count()` decodes nothing, so nothing else would notice a wrong count.
fn has_possible_row_count(group: &RowGroupMetaData) -> bool {
    let fits = |column: &ColumnChunkMetaData| match column.column_descr().max_rep_level() {
        0 => column.num_values() == group.num_rows(),
        _ => column.num_values() >= group.num_rows(),
    };
    group.num_rows() >= 0 && group.columns().iter().all(fits)
}

/// The field as it is best decoded: strings as views, no dictionaries, and INT96 in microseconds, since nanoseconds
/// wrap around outside the years 1677 to 2262. A UUID is marked as one. `leaves` gives each stored column in turn.
fn preferred(field: &FieldRef, leaves: &mut slice::Iter<ColumnDescPtr>) -> FieldRef {
    let mut metadata = field.metadata().clone();
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(preferred(item, leaves)),
        DataType::LargeList(item) => DataType::LargeList(preferred(item, leaves)),
        DataType::ListView(item) => DataType::ListView(preferred(item, leaves)),
        DataType::LargeListView(item) => DataType::LargeListView(preferred(item, leaves)),
        DataType::FixedSizeList(item, len) => DataType::FixedSizeList(preferred(item, leaves), *len),
        DataType::Map(entry, is_sorted) => DataType::Map(preferred(entry, leaves), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| preferred(field, leaves)).collect()),
        leaf => {
            let stored = leaves.next();
            if stored.is_some_and(|column| column.logical_type_ref() == Some(&LogicalType::Uuid)) {
                metadata.insert(UUID_EXTENSION.0.to_owned(), UUID_EXTENSION.1.to_owned());
            }
            preferred_leaf(leaf, stored.map(|column| column.physical_type()))
        }
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type).with_metadata(metadata))
}

fn preferred_leaf(data_type: &DataType, stored: Option<PhysicalType>) -> DataType {
    match (data_type, stored) {
        (DataType::Dictionary(_, value), _) => preferred_leaf(value, stored),
        (DataType::Binary | DataType::LargeBinary, _) => DataType::BinaryView,
        (DataType::Utf8 | DataType::LargeUtf8, _) => DataType::Utf8View,
        (DataType::Timestamp(..), Some(PhysicalType::INT96)) => DataType::Timestamp(TimeUnit::Microsecond, None),
        _ => data_type.clone(),
    }
}

#[derive(Clone)]
struct RowGroup {
    file: FileBytes,
    metadata: ArrowReaderMetadata,
    /// The positions of the columns to decode.
    columns: Arc<[usize]>,
    int96_leaves: Arc<[usize]>,
    /// The row group's position in the file.
    position: usize,
    rows: usize,
}

impl Part for RowGroup {
    fn rows(&self) -> usize {
        self.rows
    }

    /// A page of a flat column says how many rows it has, so it can be skipped unread.
    fn is_cheap_to_split(&self) -> bool {
        self.columns.iter().all(|&column| !self.metadata.schema().field(column).data_type().is_nested())
    }

    fn decode(&self, mut rows: Range<usize>, morsel_rows: usize, filter: &SliceFilter) -> Result<RawMorsels, Failure> {
        self.file.prefetch(|| self.chunk_ranges());
        let (group, mut fallback) = (self.clone(), None);
        let mut flat = Some(self.flat_decoder(&rows, morsel_rows, filter));
        Ok(Box::new(iter::from_fn(move || {
            if rows.is_empty() {
                return None;
            }
            let next = rows.start..rows.start + morsel_rows.min(rows.len());
            if let Some(morsel) = flat.as_mut().and_then(|flat| flat.read(next)) {
                rows.start += morsel.scanned;
                return Some(Ok(morsel));
            }
            flat = None;
            match fallback.get_or_insert_with(|| group.library_reader(&group.columns, &rows, morsel_rows)) {
                Ok(batches) => batches.next().map(|batch| Ok(batch?.into())),
                Err(error) => Some(Err(error.to_string().into())),
            }
        })))
    }

    fn statistics(&self, column: usize) -> Option<ColumnStatistics> {
        statistics::read(&self.metadata, self.position, column, self.leaf_of(column)?)
    }

    fn page_statistics(&self, column: usize) -> Option<Vec<(Range<usize>, ColumnStatistics)>> {
        let leaf = self.leaf_of(column)?;
        // The library panics on some damaged indexes, and the pages can be read without one.
        panics::catch(|| page_index::read(&self.file, &self.metadata, self.position, column, leaf)).ok()?
    }

    fn distinct_count(&self, column: usize) -> Option<u64> {
        let chunk = self.metadata.metadata().row_group(self.position).columns().get(self.leaf_of(column)?)?;
        distinct::count(&self.file, chunk, self.rows)
    }

    fn drops_nanoseconds(&self, column: usize) -> bool {
        let stored = self.metadata.parquet_schema();
        let chunks = self.metadata.metadata().row_group(self.position).columns();
        let is_own = |leaf: &usize| stored.get_column_root_idx(*leaf) == column;
        let mut leaves = self.int96_leaves.iter().copied().filter(is_own);
        leaves.any(|leaf| self.starts_with_nanoseconds(&chunks[leaf]).unwrap_or(false))
    }
}

impl RowGroup {
    /// Where the columns to decode are in the file.
    fn chunk_ranges(&self) -> Vec<Range<u64>> {
        let stored = self.metadata.parquet_schema();
        let range = |(leaf, chunk): (usize, &ColumnChunkMetaData)| {
            self.columns.binary_search(&stored.get_column_root_idx(leaf)).ok()?;
            let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok()?;
            Some(start..start + u64::try_from(chunk.compressed_size()).ok()?)
        };
        self.metadata.metadata().row_group(self.position).columns().iter().enumerate().filter_map(range).collect()
    }

    /// INT96 is decoded straight to microseconds. Decoding it all again to see what that drops would double the work, so only
    /// the first rows are looked at: a clock that has nanoseconds shows them at once.
    fn starts_with_nanoseconds(&self, chunk: &ColumnChunkMetaData) -> ParquetResult<bool> {
        const SAMPLE_ROWS: usize = 1024;
        let pages = SerializedPageReader::new(Arc::new(self.file.clone()), chunk, self.rows, None)?;
        let mut reader = ColumnReaderImpl::<Int96Type>::new(chunk.column_descr_ptr(), Box::new(pages));
        let mut times: Vec<Int96> = Vec::new();
        reader.read_records(SAMPLE_ROWS, Some(&mut Vec::new()), Some(&mut Vec::new()), &mut times)?;
        let nanos_of_day = |time: &Int96| (u64::from(time.data()[1]) << 32) | u64::from(time.data()[0]);
        Ok(times.iter().any(|time| nanos_of_day(time) % 1000 != 0))
    }

    /// Parquet stores a chunk for each leaf of the schema. This is the leaf of a column that is not nested.
    fn leaf_of(&self, column: usize) -> Option<usize> {
        let (stored, fields) = (self.metadata.parquet_schema(), self.metadata.schema().fields());
        // A group with no columns has no Arrow field, and moves those after it.
        if stored.root_schema().get_fields().len() != fields.len() || fields[column].data_type().is_nested() {
            return None;
        }
        // No column has fewer leaves before it than columns.
        (column..stored.num_columns()).find(|&leaf| stored.get_column_root_idx(leaf) == column)
    }

    fn library_reader(
        &self,
        columns: &[usize],
        rows: &Range<usize>,
        morsel_rows: usize,
    ) -> ParquetResult<ParquetRecordBatchReader> {
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.clone(), self.metadata.clone())
            .with_row_groups(vec![self.position])
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), columns.iter().copied()))
            .with_batch_size(morsel_rows.min(rows.len()));
        if rows.len() < self.rows {
            builder = builder.with_offset(rows.start).with_limit(rows.len());
        }
        builder.build()
    }

    /// The reader, and the bytes that it would decode. `None` if the type or the encoding is left to the library.
    fn flat_reader(&self, column: usize) -> Option<(ColumnReader, i64)> {
        use Encoding::*;
        let chunk = self.metadata.metadata().row_group(self.position).columns().get(self.leaf_of(column)?)?;
        let leaf = chunk.column_descr();
        #[expect(deprecated, reason = "old files list BIT_PACKED for the levels that they do not have")]
        let is_known = |encoding| matches!(encoding, PLAIN | RLE | BIT_PACKED | PLAIN_DICTIONARY | RLE_DICTIONARY);
        if leaf.max_rep_level() > 0 || leaf.max_def_level() > 1 || !chunk.encodings().all(is_known) {
            return None;
        }
        let layout = ValueLayout::of(leaf, self.metadata.schema().field(column).data_type())?;
        Some((ColumnReader::new(self.pages(chunk).ok()?, layout, leaf.max_def_level() > 0), chunk.uncompressed_size()))
    }

    fn has_only_codes(&self, column: usize) -> bool {
        let chunks = self.metadata.metadata().row_group(self.position).columns();
        let encodings = self.leaf_of(column).and_then(|leaf| chunks.get(leaf)?.page_encoding_stats_mask());
        encodings.is_some_and(|used| used.is_only(Encoding::RLE_DICTIONARY) || used.is_only(Encoding::PLAIN_DICTIONARY))
    }

    fn pages(&self, chunk: &ColumnChunkMetaData) -> ParquetResult<Box<dyn PageReader>> {
        let open = |chunk| SerializedPageReader::new(Arc::new(self.file.clone()), chunk, self.rows, None);
        if chunk.compression() != Compression::SNAPPY {
            return Ok(Box::new(open(chunk)?));
        }
        let uncompressed = chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?;
        Ok(Box::new(SnappyPages(open(&uncompressed)?)))
    }

    fn flat_decoder(&self, rows: &Range<usize>, morsel_rows: usize, filter: &SliceFilter) -> FlatDecoder {
        let mut decoder = FlatDecoder { wanted: filter.ranges.clone(), ..FlatDecoder::default() };
        let (mut others, mut sizes) = (Vec::new(), Vec::new());
        let wanted_rows = filter.ranges.iter().map(Range::len).sum();
        for &column in self.columns.iter() {
            let reader = self.flat_reader(column);
            decoder.is_flat.push(reader.is_some());
            let Some((reader, size)) = reader else {
                others.push(column);
                continue;
            };
            if let Some(predicate) = filter.column(column) {
                let filter =
                    ColumnFilter::new(predicate, wanted_rows, self.columns.len() > 1, self.has_only_codes(column));
                decoder.filters.push((decoder.flat.len(), filter));
            }
            decoder.flat.push(reader);
            sizes.push(size);
        }
        decoder.filters.sort_by_key(|(column, _)| sizes[*column]);
        if !others.is_empty() {
            let (group, end) = (self.clone(), rows.end);
            let open = move |start: usize| group.library_reader(&others, &(start..end), morsel_rows).ok();
            decoder.others = Some(LibraryColumns::new(Box::new(open)));
        }
        decoder
    }
}
