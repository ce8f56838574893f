//! Parquet, with Snappy and statistics. Rows are buffered until they fill a row group, whose columns are then encoded in
//! parallel.

use std::io::{self, Write};
use std::{iter, mem, panic, thread};

use arrow::array::ArrayRef;
use arrow::datatypes::{FieldRef, SchemaRef};
use parking_lot::Mutex;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use crate::data::{Field, Rows, Type, quote_name};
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
        columnar::compact(&rows).map(EncodedRows::Rows)
    }

    fn start(&self, out: Box<dyn Write + Send>) -> io::Result<Box<dyn FormatWriter>> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_page_size_limit(MAX_DICTIONARY_BYTES)
            .build();
        // Parquet has no durations. They are stored as microseconds, and only an Arrow schema in the file can say so.
        let has_durations = self.fields.iter().any(|field| field.ty.contains(&|ty| *ty == Type::Duration));
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(!has_durations);
        let (schema, limit) = (columnar::schema(&self.fields), self.limit);
        let (file, factory) = ArrowWriter::try_new_with_options(out, schema.clone(), options)
            .and_then(ArrowWriter::into_serialized_writer)
            .map_err(io_error)?;
        let buffered_size = RowGroupSize::default();
        Ok(Box::new(ParquetWriter { file, factory, schema, limit, buffered: Vec::new(), buffered_size }))
    }
}

struct ParquetWriter {
    file: SerializedFileWriter<Box<dyn Write + Send>>,
    factory: ArrowRowGroupWriterFactory,
    schema: SchemaRef,
    limit: RowGroupSize,
    /// The rows of the next row group.
    buffered: Vec<Rows>,
    buffered_size: RowGroupSize,
}

impl FormatWriter for ParquetWriter {
    fn write(&mut self, encoded: EncodedRows) -> io::Result<()> {
        let mut rest = encoded.into_rows();
        let bytes_per_row = rest.columns.iter().map(memory_size).sum::<usize>().div_ceil(rest.len);
        while rest.len > 0 {
            let size = &mut self.buffered_size;
            let room_by_bytes = (self.limit.bytes - size.bytes).div_ceil(bytes_per_row);
            let taken = rest.len.min(self.limit.rows - size.rows).min(room_by_bytes);
            self.buffered.push(rest.slice(0, taken));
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
        let (buffered, size) = (mem::take(&mut self.buffered), mem::take(&mut self.buffered_size));
        // A list or a record has a writer for each of its leaves.
        let mut writers_by_field: Vec<Vec<_>> = self.schema.fields().iter().map(|_| Vec::new()).collect();
        let writers = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
        for (leaf, writer) in writers.into_iter().enumerate() {
            writers_by_field[self.file.schema_descr().get_column_root_idx(leaf)].push(writer);
        }
        let threads = if size.bytes < MIN_PARALLEL_BYTES { 1 } else { rayon::current_num_threads() };
        let fields = self.schema.fields();
        let encoded = map_on_own_threads(writers_by_field, threads, |index, writers| {
            encode_field(&fields[index], buffered.iter().map(|rows| &rows.columns[index]), writers)
        });
        let mut row_group = self.file.next_row_group()?;
        for chunks in encoded {
            chunks?.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut row_group))?;
        }
        row_group.close().map(drop)
    }
}

fn encode_field<'a>(
    field: &FieldRef,
    arrays: impl Iterator<Item = &'a ArrayRef>,
    mut writers: Vec<ArrowColumnWriter>,
) -> Result<Vec<ArrowColumnChunk>, ParquetError> {
    for array in arrays {
        for (writer, leaf) in iter::zip(&mut writers, compute_leaves(field, array)?) {
            writer.write(&leaf)?;
        }
    }
    writers.into_iter().map(ArrowColumnWriter::close).collect()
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
