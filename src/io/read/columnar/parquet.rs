//! Parquet files, a row group at a time.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type as PhysicalType;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};

use super::storage::{Location, Storage};
use super::{Batches, Failure, Part, Parts, Statistics, Table, statistics};
use crate::io::read::file::SourceFile;

pub fn open(file: &Arc<SourceFile>) -> Result<Box<dyn Table>, Failure> {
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

    fn parts(&self, columns: &[usize]) -> Result<Parts, Failure> {
        let scan = Arc::new(Scan {
            storage: self.location.open()?,
            metadata: self.metadata.clone(),
            columns: ProjectionMask::roots(self.metadata.parquet_schema(), columns.iter().copied()),
            is_flat: columns.iter().all(|&column| !self.metadata.schema().field(column).data_type().is_nested()),
        });
        let part = |(position, group): (usize, &RowGroupMetaData)| -> Result<Arc<dyn Part>, Failure> {
            Ok(Arc::new(RowGroup { scan: scan.clone(), position, rows: group.num_rows().try_into()? }))
        };
        Ok(Box::new(self.row_groups().map(part).collect::<Vec<_>>().into_iter()))
    }
}

struct Scan {
    storage: Storage,
    metadata: ArrowReaderMetadata,
    columns: ProjectionMask,
    is_flat: bool,
}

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

    fn decode(&self, start: usize, len: usize, morsel_rows: usize) -> Result<Batches, Failure> {
        let Scan { storage, metadata, columns, .. } = &*self.scan;
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(storage.clone(), metadata.clone())
            .with_row_groups(vec![self.position])
            .with_projection(columns.clone())
            .with_batch_size(morsel_rows.min(len));
        if len < self.rows {
            builder = builder.with_offset(start).with_limit(len);
        }
        Ok(Box::new(builder.build()?.map(|batch| Ok(batch?))))
    }

    fn statistics(&self, column: usize) -> Option<Statistics> {
        statistics::read(&self.scan.metadata, self.position, column)
    }
}
