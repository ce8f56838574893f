//! Parquet files, a row group at a time.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{Encoding, Type as PhysicalType};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::flat::{ColumnWalk, FlatColumns, Form, Sifted};
use super::statistics;
use crate::compute::select;
use crate::data::Rows;
use crate::formats::columnar::bytes::{FileBytes, Location};
use crate::formats::columnar::{Batches, Decoded, Failure, Part, Parts, ScanPredicate, Statistics, Table};
use crate::storage::InputFile;

pub fn open(file: &Arc<InputFile>) -> Result<Box<dyn Table>, Failure> {
    let location = Location::of(file)?;
    let stated = ArrowReaderMetadata::load(&location.open()?, ArrowReaderOptions::new())?;
    if !stated.metadata().row_groups().iter().all(has_possible_row_count) {
        return Err("a row group has a wrong count of rows".into());
    }
    let mut leaves = stated.parquet_schema().columns().iter().map(|column| column.physical_type());
    let fields: Fields = stated.schema().fields().iter().map(|field| preferred(field, &mut leaves)).collect();
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    // The library refuses some layouts of old writers. Converting after decoding serves for those.
    let metadata = ArrowReaderMetadata::try_new(stated.metadata().clone(), options).unwrap_or(stated);
    Ok(Box::new(ParquetFile { location, metadata }))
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
/// wrap around outside the years 1677 to 2262. `leaves` gives the stored type of each simple part in turn.
fn preferred(field: &FieldRef, leaves: &mut dyn Iterator<Item = PhysicalType>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(preferred(item, leaves)),
        DataType::LargeList(item) => DataType::LargeList(preferred(item, leaves)),
        DataType::ListView(item) => DataType::ListView(preferred(item, leaves)),
        DataType::LargeListView(item) => DataType::LargeListView(preferred(item, leaves)),
        DataType::FixedSizeList(item, len) => DataType::FixedSizeList(preferred(item, leaves), *len),
        DataType::Map(entry, is_sorted) => DataType::Map(preferred(entry, leaves), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| preferred(field, leaves)).collect()),
        DataType::Dictionary(_, value) => preferred_leaf(value, leaves.next()),
        leaf => preferred_leaf(leaf, leaves.next()),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

fn preferred_leaf(data_type: &DataType, stored: Option<PhysicalType>) -> DataType {
    match (data_type, stored) {
        (DataType::Utf8 | DataType::LargeUtf8, _) => DataType::Utf8View,
        (DataType::Timestamp(..), Some(PhysicalType::INT96)) => DataType::Timestamp(TimeUnit::Microsecond, None),
        _ => data_type.clone(),
    }
}

struct ParquetFile {
    location: Location,
    metadata: ArrowReaderMetadata,
}

impl ParquetFile {
    /// The row groups to read, each with its position in the file.
    fn row_groups(&self) -> impl Iterator<Item = (usize, &RowGroupMetaData)> {
        self.metadata.metadata().row_groups().iter().enumerate().filter(|(_, group)| group.num_rows() > 0)
    }
}

impl Table for ParquetFile {
    fn schema(&self) -> SchemaRef {
        self.metadata.schema().clone()
    }

    fn rows(&self) -> Option<u64> {
        self.row_groups().try_fold(0u64, |rows, (_, group)| rows.checked_add(group.num_rows() as u64))
    }

    fn is_described_by_footer(&self) -> bool {
        true
    }

    fn parts(&self, columns: &[usize]) -> Result<Parts, Failure> {
        let scan = Arc::new(Scan {
            storage: self.location.open()?,
            metadata: self.metadata.clone(),
            columns: columns.iter().map(|&column| (column, flat_form(&self.metadata, column))).collect(),
            is_flat: columns.iter().all(|&column| !self.metadata.schema().field(column).data_type().is_nested()),
        });
        let part = |(position, group): (usize, &RowGroupMetaData)| -> Result<Arc<dyn Part>, Failure> {
            Ok(Arc::new(RowGroup { scan: scan.clone(), position, rows: group.num_rows().try_into()? }))
        };
        Ok(Box::new(self.row_groups().map(part).collect::<Vec<_>>().into_iter()))
    }
}

struct Scan {
    storage: FileBytes,
    metadata: ArrowReaderMetadata,
    /// The position of each, and its leaf and form if `flat` can decode it.
    columns: Vec<(usize, Option<(usize, Form)>)>,
    is_flat: bool,
}

#[derive(Clone)]
struct RowGroup {
    scan: Arc<Scan>,
    position: usize,
    rows: usize,
}

impl Part for RowGroup {
    fn rows(&self) -> usize {
        self.rows
    }

    /// A page of a flat column says how many rows it has, so it can be passed over unread.
    fn is_cheap_to_split(&self) -> bool {
        self.scan.is_flat
    }

    fn decode(
        &self,
        start: usize,
        len: usize,
        morsel_rows: usize,
        sieve: &Arc<ScanPredicate>,
    ) -> Result<Batches, Failure> {
        let (group, end) = (self.clone(), start + len);
        let all: Vec<usize> = self.scan.columns.iter().map(|(column, _)| *column).collect();
        let mut mixed = self.mixed(start, len, morsel_rows, sieve);
        let (mut at, mut by_library) = (start, None);
        Ok(Box::new(std::iter::from_fn(move || {
            let rows = Some(morsel_rows.min(end - at)).filter(|&rows| rows > 0)?;
            if let Some(decoded) = mixed.as_mut().and_then(|mixed| mixed.read(rows)) {
                at += rows;
                return Some(Ok(decoded));
            }
            mixed = None;
            match by_library.get_or_insert_with(|| group.by_library(&all, at, end - at, morsel_rows)) {
                Ok(batches) => batches.next().map(|batch| Ok(batch?.into())),
                Err(error) => Some(Err(error.to_string().into())),
            }
        })))
    }

    fn statistics(&self, column: usize) -> Option<Statistics> {
        statistics::read(&self.scan.metadata, self.position, column)
    }
}

fn flat_form(metadata: &ArrowReaderMetadata, column: usize) -> Option<(usize, Form)> {
    let leaf = statistics::only_leaf(metadata, column)?;
    let descriptor = metadata.parquet_schema().column(leaf);
    let is_flat = descriptor.max_rep_level() == 0 && descriptor.max_def_level() <= 1;
    Form::of(&descriptor, metadata.schema().field(column).data_type()).filter(|_| is_flat).map(|form| (leaf, form))
}

impl RowGroup {
    fn by_library(
        &self,
        columns: &[usize],
        start: usize,
        len: usize,
        morsel_rows: usize,
    ) -> parquet::errors::Result<ParquetRecordBatchReader> {
        let Scan { storage, metadata, .. } = &*self.scan;
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(storage.clone(), metadata.clone())
            .with_row_groups(vec![self.position])
            .with_projection(ProjectionMask::roots(metadata.parquet_schema(), columns.iter().copied()))
            .with_batch_size(morsel_rows.min(len));
        if len < self.rows {
            builder = builder.with_offset(start).with_limit(len);
        }
        builder.build()
    }

    fn walk(&self, leaf: usize, form: &Form) -> Option<ColumnWalk> {
        use Encoding::*;
        let chunk = self.scan.metadata.metadata().row_group(self.position).columns().get(leaf)?;
        #[expect(deprecated, reason = "old files list it for the levels that they do not have")]
        let is_known = |encoding| matches!(encoding, PLAIN | RLE | BIT_PACKED | PLAIN_DICTIONARY | RLE_DICTIONARY);
        let pages = SerializedPageReader::new(Arc::new(self.scan.storage.clone()), chunk, self.rows, None).ok()?;
        let is_nullable = chunk.column_descr().max_def_level() > 0;
        chunk.encodings().all(is_known).then(|| ColumnWalk::new(Box::new(pages), form.clone(), is_nullable))
    }

    fn mixed(&self, start: usize, len: usize, morsel_rows: usize, sieve: &Arc<ScanPredicate>) -> Option<Mixed> {
        let (mut walks, mut others, mut is_flat) = (Vec::new(), Vec::new(), Vec::new());
        for (column, form) in &self.scan.columns {
            let walk = form.as_ref().and_then(|(leaf, form)| self.walk(*leaf, form));
            is_flat.push(walk.is_some());
            match walk {
                Some(walk) => walks.push((*column, walk)),
                None => others.push(*column),
            }
        }
        let others =
            (!others.is_empty()).then(|| self.by_library(&others, start, len, morsel_rows)).transpose().ok()?;
        Some(Mixed { flat: FlatColumns::new(walks, start, len, sieve.clone())?, others, is_flat })
    }
}

/// Decodes the flat columns itself, and has the library decode the others.
struct Mixed {
    flat: FlatColumns,
    others: Option<ParquetRecordBatchReader>,
    is_flat: Vec<bool>,
}

impl Mixed {
    fn read(&mut self, rows: usize) -> Option<Decoded> {
        let Sifted { kept, columns } = self.flat.read(rows)?;
        let others = match &mut self.others {
            Some(batches) => batches.next()?.ok().filter(|batch| batch.num_rows() == rows)?.columns().to_vec(),
            None => Vec::new(),
        };
        let sift = |column: ArrayRef| kept.as_ref().map_or(column.clone(), |kept| select::take(&column, kept));
        let (mut flat, mut others) = (columns.into_iter(), others.into_iter().map(sift));
        let columns = self.is_flat.iter().map(|&is_flat| if is_flat { flat.next() } else { others.next() });
        let len = kept.as_ref().map_or(rows, |kept| kept.len());
        Some(Decoded { passed: rows, rows: Rows::new(columns.collect::<Option<_>>()?, len) })
    }
}
