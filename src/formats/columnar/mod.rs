//! What Parquet and Arrow share: files that state their types, and hold their rows in parts that decode on their own.
//!
//! A [`ColumnarFormat`] opens a file as a [`Table`] of [`Part`]s, in the file's own Arrow types. All else is done here.
//! Say that a scan wants `price` where `day = 3`, and that one file has `price` as a 32-bit int and another as a float:
//!
//! - `types` makes the field a float, and `convert` turns each decoded array into floats.
//! - `prune` skips a part whose statistics have no day 3, and a part may drop further rows by the `slice_filter`.
//! - The `cursor` cuts the other parts into slices by their row counts alone, which `scan` decodes on any thread.

mod binary;
pub(super) mod bytes;
mod convert;
mod cursor;
mod floats;
mod format;
mod predicate;
mod prune;
#[cfg(test)]
mod prune_tests;
mod scan;
mod slice_filter;
mod table;
#[cfg(test)]
mod tests;
mod times;
mod types;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};

pub use self::binary::UUID_EXTENSION;
pub use self::convert::{Mode, convert, convert_field};
pub use self::cursor::ColumnarCursor;
pub use self::format::{ColumnarFormat, infer};
pub use self::scan::ColumnarFile;
pub use self::slice_filter::{ColumnPredicate, SliceFilter};
pub use self::table::Table;
pub use self::types::{has_binary_or_time, is_lack_of_type, language_type};
use crate::data::Rows;

/// An error of the Parquet or Arrow library. [`Table::catch_errors`] adds the file's name to it.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;
pub type Parts = Box<dyn Iterator<Item = Result<Arc<dyn Part>, Failure>> + Send>;
pub type RawMorsels = Box<dyn Iterator<Item = Result<RawMorsel, Failure>> + Send>;

/// A row group, or a record batch.
pub trait Part: Send + Sync {
    fn rows(&self) -> usize;

    /// Whether decoding may start in the middle without much waste.
    fn is_cheap_to_split(&self) -> bool {
        true
    }

    /// Decodes a range of rows, at most `morsel_rows` at a time. It may drop the rows that fail the filter.
    fn decode(&self, rows: Range<usize>, morsel_rows: usize, _: &SliceFilter) -> Result<RawMorsels, Failure>;

    /// The statistics of the column at this position in the file, which need not be one that is decoded.
    fn statistics(&self, _column: usize) -> Option<ColumnStatistics> {
        None
    }

    /// The rows of each page of that column, in order, with the page's statistics.
    fn page_statistics(&self, _column: usize) -> Option<Vec<(Range<usize>, ColumnStatistics)>> {
        None
    }

    /// About how many values the column at this position in the file has, if that costs little to learn.
    fn distinct_count(&self, _column: usize) -> Option<u64> {
        None
    }

    /// Whether the column at this position in the file is found to have nanoseconds that decoding itself drops.
    fn drops_nanoseconds(&self, _column: usize) -> bool {
        false
    }
}

impl Part for RecordBatch {
    fn rows(&self) -> usize {
        self.num_rows()
    }

    fn decode(&self, rows: Range<usize>, morsel_rows: usize, _: &SliceFilter) -> Result<RawMorsels, Failure> {
        let (batch, end) = (self.clone(), rows.end);
        Ok(Box::new(rows.step_by(morsel_rows).map(move |at| Ok(batch.slice(at, morsel_rows.min(end - at)).into()))))
    }
}

/// Decoded rows, still in the file's own types.
pub struct RawMorsel {
    /// How many rows of the part this covers, including those that the filter dropped.
    pub scanned: usize,
    /// Which of those are left, unless all are.
    pub kept: Option<UInt32Array>,
    /// With no rows, it need have no columns.
    pub rows: Rows,
}

impl RawMorsel {
    pub fn whole(rows: Rows) -> RawMorsel {
        RawMorsel { scanned: rows.len, kept: None, rows }
    }

    pub fn dropped(scanned: usize) -> RawMorsel {
        RawMorsel { scanned, kept: None, rows: Rows::default() }
    }
}

impl From<RecordBatch> for RawMorsel {
    fn from(batch: RecordBatch) -> RawMorsel {
        RawMorsel::whole(Rows::new(batch.columns().to_vec(), batch.num_rows()))
    }
}

/// What is known of one column of a part without decoding it.
pub struct ColumnStatistics {
    pub nulls: Option<u64>,
    /// A lower and an upper bound of the values other than null and NaN. Each is an array of one row, null if unknown.
    pub bounds: Option<[ArrayRef; 2]>,
    /// Whether each bound is one of the values.
    pub is_exact: [bool; 2],
    pub may_have_nan: bool,
}
