//! Parquet, with Snappy and statistics. Rows are held until they fill a row group, whose columns are then encoded in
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

use super::format::{Format, OpenFile};
use super::output::Output;
use super::{Piece, columnar};
use crate::data::{Field, Rows, Type, quote_name};

#[derive(Clone, Copy, Default)]
pub struct Size {
    pub rows: usize,
    /// In memory, before encoding.
    pub bytes: usize,
}

/// A row group ends when it reaches either.
pub const ROW_GROUP: Size = Size { rows: 128 << 10, bytes: 64 << 20 };

/// A smaller row group is encoded sooner than threads are started.
const MIN_PARALLEL_BYTES: usize = 256 << 10;

/// A column with more distinct values than fit here gains little from a dictionary, and is quicker to write without.
const MAX_DICTIONARY_BYTES: usize = 256 << 10;

pub struct Parquet {
    schema: SchemaRef,
    row_group: Size,
    /// Parquet has no durations. They are stored as microseconds, and only an Arrow schema in the file can say so.
    has_durations: bool,
}

impl Parquet {
    pub fn new(fields: &[Field], row_group: Size) -> io::Result<Parquet> {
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
        let has_durations = fields.iter().any(|field| field.ty.contains(&|ty| *ty == Type::Duration));
        Ok(Parquet { schema: columnar::schema(fields), row_group, has_durations })
    }
}

impl Format for Parquet {
    fn encode(&self, rows: Rows) -> io::Result<Piece> {
        columnar::compact(&rows).map(Piece::Rows)
    }

    fn start(&self, out: Output) -> io::Result<Box<dyn OpenFile>> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_page_size_limit(MAX_DICTIONARY_BYTES)
            .build();
        let options =
            ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(!self.has_durations);
        let (file, factory) = ArrowWriter::try_new_with_options(out, self.schema.clone(), options)
            .and_then(ArrowWriter::into_serialized_writer)
            .map_err(io_error)?;
        let (schema, limit) = (self.schema.clone(), self.row_group);
        Ok(Box::new(ParquetFile { file, factory, schema, limit, held: Vec::new(), held_size: Size::default() }))
    }
}

struct ParquetFile {
    file: SerializedFileWriter<Output>,
    factory: ArrowRowGroupWriterFactory,
    schema: SchemaRef,
    limit: Size,
    /// The rows of the next row group.
    held: Vec<Rows>,
    held_size: Size,
}

impl OpenFile for ParquetFile {
    fn write(&mut self, piece: Piece) -> io::Result<()> {
        let mut rest = piece.into_rows();
        let bytes_per_row = rest.columns.iter().map(bytes_held).sum::<usize>().div_ceil(rest.len);
        while rest.len > 0 {
            let room_by_bytes = (self.limit.bytes - self.held_size.bytes).div_ceil(bytes_per_row);
            let taken = rest.len.min(self.limit.rows - self.held_size.rows).min(room_by_bytes);
            self.held.push(rest.slice(0, taken));
            self.held_size.rows += taken;
            self.held_size.bytes += taken * bytes_per_row;
            if self.held_size.rows >= self.limit.rows || self.held_size.bytes >= self.limit.bytes {
                self.write_row_group().map_err(io_error)?;
            }
            rest = rest.slice(taken, rest.len - taken);
        }
        Ok(())
    }

    /// Nothing can be read before the footer is there.
    fn end_batch(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        if !self.held.is_empty() {
            self.write_row_group().map_err(io_error)?;
        }
        self.file.finish().map_err(io_error)?;
        self.file.inner_mut().flush()
    }
}

impl ParquetFile {
    fn write_row_group(&mut self) -> Result<(), ParquetError> {
        let (pieces, size) = (mem::take(&mut self.held), mem::take(&mut self.held_size));
        // A list or a record has a writer for each of its leaves.
        let mut writers_by_field: Vec<Vec<_>> = self.schema.fields().iter().map(|_| Vec::new()).collect();
        let writers = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
        for (leaf, writer) in writers.into_iter().enumerate() {
            writers_by_field[self.file.schema_descr().get_column_root_idx(leaf)].push(writer);
        }
        let threads = if size.bytes < MIN_PARALLEL_BYTES { 1 } else { rayon::current_num_threads() };
        let fields = self.schema.fields();
        let encoded = map_on_own_threads(writers_by_field, threads, |index, writers| {
            encode_field(&fields[index], pieces.iter().map(|rows| &rows.columns[index]), writers)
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

/// The array's own part of its buffers, and an allowance for the array itself, which counts when pieces are tiny.
fn bytes_held(array: &ArrayRef) -> usize {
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
