//! Parquet, with Snappy and statistics. Rows are buffered until they fill a row group, whose columns are then encoded in
//! parallel.

use std::io::{self, Write};
use std::sync::Arc;
use std::{iter, mem, panic, thread};

use arrow::array::{Array, ArrayRef, AsArray, LargeListArray, StructArray};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field as ArrowField, FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;
use parking_lot::Mutex;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowWriterOptions, compute_leaves};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;

use super::repeats::has_repeats;
use crate::data::{Field, Rows, Type, quote_name};
use crate::formats::nested::leaf_count;
use crate::formats::write::{EncodedRows, Encoder, FormatWriter, WriteOptions, columnar};

#[derive(Clone, Copy, Default)]
pub struct RowGroupSize {
    pub rows: usize,
    /// In memory, before encoding.
    pub bytes: usize,
}

/// A row group ends when it reaches either limit.
const MAX_ROW_GROUP: RowGroupSize = RowGroupSize { rows: 128 << 10, bytes: 64 << 20 };

/// A smaller row group is encoded sooner than threads are started.
const MIN_PARALLEL_BYTES: usize = 256 << 10;

/// A column with more distinct values than fit here gains little from a dictionary, and is quicker to write without.
const MAX_DICTIONARY_BYTES: usize = 256 << 10;

/// In a wider table a chunk has only one page. An index of pages would then tell nothing, and stay in memory until the footer.
const MAX_INDEXED_LEAVES: usize = 1000;

pub fn encoder(fields: &[Field], _: &WriteOptions) -> io::Result<Box<dyn Encoder>> {
    if fields.is_empty() {
        return Err(io::Error::other("Parquet cannot hold rows that have no fields"));
    }
    let is_empty_record = |ty: &Type| matches!(ty, Type::Record(fields) if fields.is_empty());
    if let Some(field) = fields.iter().find(|field| field.ty.contains(&is_empty_record)) {
        let name = quote_name(&field.name);
        return Err(io::Error::other(format!(
            "Parquet cannot hold a record with no fields, as in `{field}`; drop it, or write `to_json({name})`"
        )));
    }
    Ok(Box::new(ParquetEncoder { fields: fields.to_vec(), limit: MAX_ROW_GROUP }))
}

pub struct ParquetEncoder {
    pub fields: Vec<Field>,
    pub limit: RowGroupSize,
}

impl Encoder for ParquetEncoder {
    fn encode(&self, rows: Rows) -> io::Result<EncodedRows> {
        let mut compacted = columnar::compact(&rows)?;
        drop(rows);
        // A reader reserves room for more rows than it may find, and these arrays are kept until their row group is full.
        compacted.columns.iter_mut().for_each(|column| column.shrink_to_fit());
        Ok(EncodedRows::Rows(compacted))
    }

    fn start(&self, out: Box<dyn Write + Send>) -> io::Result<Box<dyn FormatWriter>> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_page_size_limit(MAX_DICTIONARY_BYTES);
        if self.fields.iter().map(|field| leaf_count(&field.ty)).sum::<usize>() > MAX_INDEXED_LEAVES {
            properties = properties.set_statistics_enabled(EnabledStatistics::Chunk).set_offset_index_disabled(true);
        }
        // Parquet has no durations. They are stored as microseconds, and only an Arrow schema in the file can say so.
        let has_durations = self.fields.iter().any(|field| field.ty.contains(&|ty| *ty == Type::Duration));
        let options = ArrowWriterOptions::new().with_properties(properties.clone().build());
        let options = options.with_skip_arrow_metadata(!has_durations);
        let (schema, limit) = (columnar::schema(&self.fields), self.limit);
        let (file, _) = ArrowWriter::try_new_with_options(out, schema.clone(), options)
            .and_then(ArrowWriter::into_serialized_writer)
            .map_err(io_error)?;
        let buffered_size = RowGroupSize::default();
        Ok(Box::new(ParquetWriter { file, properties, schema, limit, buffered: Vec::new(), buffered_size }))
    }
}

struct ParquetWriter {
    file: SerializedFileWriter<Box<dyn Write + Send>>,
    properties: WriterPropertiesBuilder,
    schema: SchemaRef,
    limit: RowGroupSize,
    /// The rows of the next row group: some arrays for each leaf.
    buffered: Vec<Vec<ArrayRef>>,
    buffered_size: RowGroupSize,
}

impl FormatWriter for ParquetWriter {
    fn write(&mut self, encoded: EncodedRows) -> io::Result<()> {
        let rows = encoded.into_rows();
        let mut rest = Rows::new(rows.columns.iter().flat_map(split_into_leaves).collect(), rows.len);
        let bytes_per_row = rest.columns.iter().map(memory_size).sum::<usize>().div_ceil(rest.len);
        while rest.len > 0 {
            let size = &mut self.buffered_size;
            let room_by_bytes = (self.limit.bytes - size.bytes).div_ceil(bytes_per_row);
            let taken = rest.len.min(self.limit.rows - size.rows).min(room_by_bytes);
            self.buffered.resize(rest.columns.len(), Vec::new());
            for (arrays, leaf) in iter::zip(&mut self.buffered, &rest.columns) {
                append(arrays, leaf.slice(0, taken)).map_err(io::Error::other)?;
            }
            size.rows += taken;
            size.bytes += taken * bytes_per_row;
            if size.rows >= self.limit.rows || size.bytes >= self.limit.bytes {
                self.write_row_group().map_err(io_error)?;
            }
            rest = rest.slice(taken, rest.len - taken);
        }
        Ok(())
    }

    /// Nothing can be read before the footer is there.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        if !self.buffered.is_empty() {
            self.write_row_group().map_err(io_error)?;
        }
        self.file.finish().map_err(io_error)?;
        self.file.inner_mut().flush()
    }
}

impl ParquetWriter {
    fn write_row_group(&mut self) -> Result<(), ParquetError> {
        let (leaves, size) = (mem::take(&mut self.buffered), mem::take(&mut self.buffered_size));
        let threads = if size.bytes < MIN_PARALLEL_BYTES { 1 } else { rayon::current_num_threads() };
        let (stored, fields, properties) = (self.file.schema_descr(), self.schema.fields(), &self.properties);
        let chunks = map_on_own_threads(leaves, threads, |leaf, arrays| {
            encode_leaf(fields[stored.get_column_root_idx(leaf)].name(), arrays, properties.clone())
        });
        let mut row_group = self.file.next_row_group()?;
        for chunk in chunks {
            chunk?.append_to_row_group(&mut row_group)?;
        }
        row_group.close().map(drop)
    }
}

/// The rows of a wide table come a few at a time, and an array for each few would take more memory than its values.
/// So short arrays are joined, each only with one of about its length, so that a value is copied a few times at most.
fn append(arrays: &mut Vec<ArrayRef>, mut array: ArrayRef) -> Result<(), ArrowError> {
    const SHORT_ROWS: usize = 128;
    while let Some(last) =
        arrays.pop_if(|last| last.len().max(array.len()) < SHORT_ROWS && last.len() < 2 * array.len())
    {
        array = concat(&[&last, &array])?;
    }
    arrays.push(array);
    Ok(())
}

/// Parquet stores each leaf of a field on its own. This gives an array for each, with the same nesting: `[{a, b}]` becomes
/// `[{a}]` and `[{b}]`.
fn split_into_leaves(array: &ArrayRef) -> Vec<ArrayRef> {
    let holding =
        |field: &FieldRef, leaf: &ArrayRef| Arc::new(field.as_ref().clone().with_data_type(leaf.data_type().clone()));
    let (mut leaves, nulls): (Vec<ArrayRef>, _) = (Vec::new(), array.nulls());
    match array.data_type() {
        DataType::LargeList(item) => {
            let list = array.as_list::<i64>();
            for leaf in split_into_leaves(list.values()) {
                let item = holding(item, &leaf);
                leaves.push(Arc::new(LargeListArray::new(item, list.offsets().clone(), leaf, nulls.cloned())));
            }
        }
        DataType::Struct(fields) => {
            for (field, column) in iter::zip(fields, array.as_struct().columns()) {
                for leaf in split_into_leaves(column) {
                    let fields = vec![holding(field, &leaf)].into();
                    leaves.push(Arc::new(StructArray::new(fields, vec![leaf], nulls.cloned())));
                }
            }
        }
        _ => leaves.push(array.clone()),
    }
    leaves
}

/// A column's writer takes some 90 kB before it has any value, and the library makes those of a file only all at once. So each
/// leaf gets its writer from a file that has no other column, and that goes nowhere.
fn encode_leaf(
    name: &str,
    arrays: Vec<ArrayRef>,
    properties: WriterPropertiesBuilder,
) -> Result<ArrowColumnChunk, ParquetError> {
    let properties = properties.set_dictionary_enabled(has_repeats(&arrays)).build();
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let field = ArrowField::new(name, arrays[0].data_type().clone(), true);
    let schema = Arc::new(Schema::new(vec![field.clone()]));
    let (_, factory) = ArrowWriter::try_new_with_options(io::sink(), schema, options)?.into_serialized_writer()?;
    let mut writer = factory.create_column_writers(0)?.remove(0);
    for array in arrays {
        compute_leaves(&field, &array)?.iter().try_for_each(|leaf| writer.write(leaf))?;
    }
    writer.close()
}

/// The array's own part of its buffers, and an allowance for the array itself, which counts when rows come few at a time.
fn memory_size(array: &ArrayRef) -> usize {
    const ARRAY_BYTES: usize = 128;
    ARRAY_BYTES + array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size())
}

/// Maps each job and its index, on this thread and some new ones.
///
/// Not on rayon: the caller is a worker that holds the sink's lock. While it waited for a stolen job, rayon would have
/// it run other tasks, and one of those may wait for this very sink.
fn map_on_own_threads<T: Send, R: Send>(jobs: Vec<T>, threads: usize, work: impl Fn(usize, T) -> R + Sync) -> Vec<R> {
    let threads = threads.min(jobs.len());
    let queue = Mutex::new(jobs.into_iter().enumerate());
    let drain = || -> Vec<(usize, R)> {
        iter::from_fn(|| queue.lock().next()).map(|(index, job)| (index, work(index, job))).collect()
    };
    let mut results = thread::scope(|scope| {
        // If the system refuses a thread, the others do its share.
        let others: Vec<_> = (1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, drain)).collect();
        let mut results = drain();
        for other in others {
            results.extend(other.join().unwrap_or_else(|payload| panic::resume_unwind(payload)));
        }
        results
    });
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Unwraps the system's own error, by which a closed pipe is known.
fn io_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(source) => source.downcast().map_or_else(io::Error::other, |source| *source),
        other => io::Error::other(other),
    }
}
