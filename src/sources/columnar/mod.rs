//! Parquet and Arrow IPC: files that state their types and hold their rows in parts that decode on their own.
//!
//! A format is a [`Table`]. `types` says what each Arrow type is in the language, `convert` makes it so, and `reader`
//! deals the parts to batches, partitions and tasks, for `scan` to decode.
//! `prune` passes over the parts that `statistics` show to be unwanted, and `flat` over the rows that `sieve` does.
//! `fed` reads the batches of an embedding program by the same rules.

mod convert;
mod fed;
mod flat;
mod guard;
mod ipc;
pub(super) mod known;
mod parquet;
mod prune;
mod reader;
mod scan;
mod sieve;
mod statistics;
mod storage;
#[cfg(test)]
mod tests;
mod types;

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;

pub use self::convert::convert;
pub use self::fed::inspect_feed;
use self::sieve::ScanPredicate;
pub use self::types::language_type;
use super::file::SourceFile;
use super::{Input, ReadRequest, Reader};
use crate::data::{Field, Rows};
use crate::plan::endpoint::{FileSource, SourceField};
use crate::support::IoError;

/// What a format's library reports. [`TableFile::guarded`] names the file in it.
type Failure = Box<dyn std::error::Error + Send + Sync>;
type Parts = Box<dyn Iterator<Item = Result<Arc<dyn Part>, Failure>> + Send>;
type Batches = Box<dyn Iterator<Item = Result<Decoded, Failure>> + Send>;

/// Rows in the file's own types.
struct Decoded {
    /// How many rows were gone through, with those that the sieve has dropped.
    passed: usize,
    rows: Rows,
}

impl From<RecordBatch> for Decoded {
    fn from(batch: RecordBatch) -> Decoded {
        Decoded { passed: batch.num_rows(), rows: Rows::new(batch.columns().to_vec(), batch.num_rows()) }
    }
}

/// One file, with its types known.
trait Table: Send + Sync {
    fn schema(&self) -> SchemaRef;

    /// Unknown for a stream, until it has been read.
    fn rows(&self) -> Option<u64>;

    /// Its parts in order, with only the columns at these ascending positions.
    fn parts(&self, columns: &[usize]) -> Result<Parts, Failure>;
}

/// A row group, or a record batch.
trait Part: Send + Sync {
    fn rows(&self) -> usize;

    /// Whether decoding may start in the middle without much waste.
    fn is_cheap_to_split(&self) -> bool;

    /// Decodes `len` rows from `start` on, at most `morsel_rows` at a time. It may drop those that fail the sieve.
    fn decode(
        &self,
        start: usize,
        len: usize,
        morsel_rows: usize,
        sieve: &Arc<ScanPredicate>,
    ) -> Result<Batches, Failure>;

    /// What the file says of the column at this position, which need not be one that is decoded.
    fn statistics(&self, _column: usize) -> Option<Statistics> {
        None
    }
}

/// What is known of one column of a part without decoding it.
struct Statistics {
    nulls: Option<u64>,
    /// Bounds of the values other than null and NaN, as arrays of one row. No row need have them.
    min: Option<ArrayRef>,
    max: Option<ArrayRef>,
    may_have_nan: bool,
}

/// How a field of the source is read from one file.
struct Column {
    field: Field,
    /// Its position in the file. Without one it is all nulls.
    stored: Option<usize>,
    is_declared: bool,
}

struct TableFile {
    file: Arc<SourceFile>,
    format: &'static str,
    table: Box<dyn Table>,
    /// The names of its columns, made distinct.
    names: Vec<String>,
}

impl TableFile {
    fn guarded<T>(&self, work: impl FnOnce() -> Result<T, Failure>) -> Result<T, IoError> {
        guard::guarded(&self.file, self.format, work)
    }
}

pub fn inspect_parquet(files: Vec<Arc<SourceFile>>, source: &FileSource) -> Result<Box<dyn Input>, IoError> {
    inspect(files, source, "Parquet", parquet::open)
}

pub fn inspect_arrow(files: Vec<Arc<SourceFile>>, source: &FileSource) -> Result<Box<dyn Input>, IoError> {
    inspect(files, source, "Arrow IPC", ipc::open)
}

fn inspect(
    files: Vec<Arc<SourceFile>>,
    source: &FileSource,
    format: &'static str,
    open: impl Fn(&Arc<SourceFile>) -> Result<Box<dyn Table>, Failure>,
) -> Result<Box<dyn Input>, IoError> {
    let open = |file: Arc<SourceFile>| {
        let table = guard::guarded(&file, format, || open(&file))?;
        Ok(Arc::new(TableFile { names: types::distinct_names(&table.schema()), file, format, table }))
    };
    let files = files.into_iter().map(open).collect::<Result<Vec<_>, IoError>>()?;
    let fields = types::source_fields(&files, &source.schema);
    let is_checked = |&position: &usize| source.schema.iter().any(|given| given.name == fields[position].field.name);
    let checked = source.options.has_rejects.then(|| (0..fields.len()).filter(is_checked).collect());
    Ok(Box::new(Tables { fields, files, schema: source.schema.clone(), checked: checked.unwrap_or_default() }))
}

struct Tables {
    files: Vec<Arc<TableFile>>,
    fields: Vec<SourceField>,
    schema: Vec<Field>,
    /// With `rejects:`, the positions of the fields that a row must fit, whether they are wanted or not.
    checked: Vec<usize>,
}

impl Input for Tables {
    fn fields(&self) -> &[SourceField] {
        &self.fields
    }

    fn files(&self) -> Vec<PathBuf> {
        self.files.iter().filter_map(|table| table.file.path.clone()).collect()
    }

    fn estimated_rows(&self) -> Option<u64> {
        self.files.iter().try_fold(0u64, |rows, file| rows.checked_add(file.table.rows()?))
    }

    fn reader(&self, request: ReadRequest) -> Result<Box<dyn Reader>, IoError> {
        Ok(Box::new(reader::TableReader::new(self, &request)))
    }
}
