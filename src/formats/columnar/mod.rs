//! What Parquet and Arrow share: files that state their types, and hold their rows in parts that decode on their own.
//!
//! A format opens a file as a [`Table`] of [`Part`]s, in the file's own Arrow types. All else is done here. Say that a scan
//! wants `price` where `day = 3`, and that one file has `price` as a 32-bit int and another as a float:
//!
//! - `types` makes the field a float, and `convert` turns each decoded array into that.
//! - `prune` passes over a part whose statistics have no day 3, and a part may drop further rows by the `predicate`.
//! - The `cursor` cuts the other parts into slices by their counts of rows alone, which `scan` decodes on any thread.

pub(super) mod bytes;
pub(super) mod convert;
mod cursor;
mod file;
mod guard;
pub(super) mod predicate;
mod prune;
mod scan;
#[cfg(test)]
mod tests;
mod types;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;

pub use self::convert::convert;
pub use self::cursor::ColumnarCursor;
pub use self::file::{ColumnarFile, ColumnarFormat, TableFile, infer, may_start_with, with_known_schema};
pub use self::predicate::ScanPredicate;
pub use self::types::language_type;
use crate::data::{Field, Rows};

/// What a format's library reports. [`TableFile::guarded`] names the file in it.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;
pub type Parts = Box<dyn Iterator<Item = Result<Arc<dyn Part>, Failure>> + Send>;
pub type Batches = Box<dyn Iterator<Item = Result<Decoded, Failure>> + Send>;

/// One file, with its types known.
pub trait Table: Send + Sync {
    fn schema(&self) -> SchemaRef;

    /// Unknown for a stream, until it has been read.
    fn rows(&self) -> Option<u64>;

    /// Its parts in order, with only the columns at these ascending positions.
    fn parts(&self, columns: &[usize]) -> Result<Parts, Failure>;

    /// Whether its footer describes all of its content, so that two files with the same ends are the same.
    fn is_described_by_footer(&self) -> bool {
        false
    }
}

/// A row group, or a record batch.
pub trait Part: Send + Sync {
    fn rows(&self) -> usize;

    /// Whether decoding may start in the middle without much waste.
    fn is_cheap_to_split(&self) -> bool;

    /// Decodes `len` rows from `start` on, at most `morsel_rows` at a time. It may drop those that fail the predicate.
    fn decode(
        &self,
        start: usize,
        len: usize,
        morsel_rows: usize,
        predicate: &Arc<ScanPredicate>,
    ) -> Result<Batches, Failure>;

    /// What the file says of the column at this position, which need not be one that is decoded.
    fn statistics(&self, _column: usize) -> Option<Statistics> {
        None
    }
}

impl Part for RecordBatch {
    fn rows(&self) -> usize {
        self.num_rows()
    }

    fn is_cheap_to_split(&self) -> bool {
        true
    }

    fn decode(&self, start: usize, len: usize, morsel_rows: usize, _: &Arc<ScanPredicate>) -> Result<Batches, Failure> {
        let batch = self.slice(start, len);
        Ok(Box::new((0..len).step_by(morsel_rows).map(move |at| Ok(batch.slice(at, morsel_rows.min(len - at)).into()))))
    }
}

/// Rows in the file's own types.
pub struct Decoded {
    /// How many rows were gone through, with those that the predicate has dropped.
    pub passed: usize,
    pub rows: Rows,
}

impl From<RecordBatch> for Decoded {
    fn from(batch: RecordBatch) -> Decoded {
        Decoded { passed: batch.num_rows(), rows: Rows::new(batch.columns().to_vec(), batch.num_rows()) }
    }
}

/// What is known of one column of a part without decoding it.
pub struct Statistics {
    pub nulls: Option<u64>,
    /// Bounds of the values other than null and NaN, as arrays of one row. No row need have them.
    pub min: Option<ArrayRef>,
    pub max: Option<ArrayRef>,
    pub may_have_nan: bool,
}

/// How a field of the source is read from one file.
pub struct Column {
    field: Field,
    /// Its position in the file. Without one it is all nulls.
    stored: Option<usize>,
    is_declared: bool,
}
