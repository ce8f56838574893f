//! Decodes the flat columns of a Parquet row group with late materialization: rows are filtered before their values are
//! made. Take `city = "Oslo"` on a dictionary-encoded column:
//!
//! ```text
//! dictionary  Rome Oslo Bern  →  mask 0 1 0      the condition is evaluated once for each distinct value
//! codes       0 1 1 2 0       →  kept rows 1, 2  each row costs one look-up, and only these two get values
//! ```
//!
//! The filtered columns are read first, the smallest before the others. Each later column is read only where rows are
//! left, so a page with none is never decompressed.
//!
//! The library reads the pages, and decompresses those that `snappy` does not. `column` goes through them, `hybrid`
//! unpacks their codes, `filter` drops rows, and `values` makes arrays. On anything unusual or damaged they give `None`,
//! and the library takes over.

mod column;
mod filter;
mod hybrid;
mod snappy;
#[cfg(test)]
mod tests;
mod values;

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

pub use self::column::ColumnReader;
use self::column::Segment;
pub use self::filter::ColumnFilter;
pub use self::snappy::SnappyPages;
pub use self::values::ValueLayout;
use crate::compute::select;
use crate::data::Rows;
use crate::formats::columnar::RawMorsel;

/// Rows are passed over in blocks of this many, so that a morsel is read in few runs.
const BLOCK_ROWS: usize = 1024;

#[derive(Default)]
pub struct FlatDecoder {
    pub flat: Vec<ColumnReader>,
    /// In the order in which they are applied, each with its column's position in `flat`.
    pub filters: Vec<(usize, ColumnFilter)>,
    pub others: Option<LibraryColumns>,
    /// For each column of the result, whether it is the next of `flat` or the next of `others`.
    pub is_flat: Vec<bool>,
    /// The rows of the row group that may be wanted, in ascending ranges.
    pub wanted: Vec<Range<usize>>,
}

impl FlatDecoder {
    /// Each call must go on where the last ended.
    pub fn read(&mut self, rows: Range<usize>) -> Option<RawMorsel> {
        let scanned = rows.len();
        if self.wanted.last().is_none_or(|last| last.end <= rows.start) {
            return Some(RawMorsel::dropped(scanned));
        }
        let mut mask = self.wanted_mask(&rows);
        let mut runs = live_runs(mask.as_deref(), scanned);
        let mut read: Vec<Vec<Segment>> = self.flat.iter().map(|_| Vec::new()).collect();
        for (column, filter) in &mut self.filters {
            read[*column] = self.flat[*column].read(rows.start, &runs)?;
            for segment in &read[*column] {
                if filter.can_drop_rows(segment) {
                    filter.apply(segment, &mut mask.get_or_insert_with(|| vec![1u8; scanned])[segment.rows()]);
                }
            }
            runs = live_runs(mask.as_deref(), scanned);
            if runs.is_empty() && filter.drops_all_rows() {
                self.wanted.clear();
                return Some(RawMorsel::dropped(scanned));
            }
        }
        if runs.is_empty() {
            return Some(RawMorsel::dropped(scanned));
        }
        // `None` if all rows are kept.
        let kept = mask.map(|mask| select::indices_of_bytes(&mask)).filter(|kept| kept.len() < scanned);
        let mut flat = Vec::with_capacity(read.len());
        for (reader, mut segments) in self.flat.iter_mut().zip(read) {
            if segments.is_empty() {
                segments = reader.read(rows.start, &runs)?;
            }
            flat.push(take(&segments, kept.as_ref().map(|kept| &kept.values()[..])));
        }
        let others = match &mut self.others {
            Some(others) => others.read(rows)?.columns().to_vec(),
            None => Vec::new(),
        };
        let mut flat = flat.into_iter();
        let mut others = others.iter().map(|all| kept.as_ref().map_or(all.clone(), |kept| select::take(all, kept)));
        let columns = self.is_flat.iter().map(|&is_flat| if is_flat { flat.next() } else { others.next() });
        let rows = Rows::new(columns.collect::<Option<_>>()?, kept.as_ref().map_or(scanned, UInt32Array::len));
        Some(RawMorsel { scanned, kept, rows })
    }

    /// 1 for each of these rows that may be wanted. `None` if all may be.
    fn wanted_mask(&self, rows: &Range<usize>) -> Option<Vec<u8>> {
        let later = &self.wanted[self.wanted.partition_point(|range| range.end <= rows.start)..];
        if later.first().is_some_and(|range| range.start <= rows.start && rows.end <= range.end) {
            return None;
        }
        let mut mask = vec![0; rows.len()];
        for range in later.iter().take_while(|range| range.start < rows.end) {
            mask[range.start.max(rows.start) - rows.start..range.end.min(rows.end) - rows.start].fill(1);
        }
        Some(mask)
    }
}

/// A few ranges that have every row of a morsel that is left in the mask.
fn live_runs(mask: Option<&[u8]>, rows: usize) -> Vec<Range<usize>> {
    let Some(mask) = mask else { return Vec::from_iter(std::iter::once(0..rows)) };
    let mut runs: Vec<Range<usize>> = Vec::new();
    for (start, block) in (0..rows).step_by(BLOCK_ROWS).zip(mask.chunks(BLOCK_ROWS)) {
        // This loop is vectorised, which a search is not.
        if block.iter().fold(0, |any, live| any | live) == 0 {
            continue;
        }
        match runs.last_mut() {
            Some(run) if run.end == start => run.end += block.len(),
            _ => runs.push(start..start + block.len()),
        }
    }
    for run in &mut runs {
        let (start, own) = (run.start, &mask[run.clone()]);
        if let (Some(first), Some(last)) = (memchr::memchr(1, own), memchr::memrchr(1, own)) {
            *run = start + first..start + last + 1;
        }
    }
    runs
}

/// Makes the values of the kept rows of a morsel, which ascend and are all in the segments.
fn take(segments: &[Segment], mut kept: Option<&[u32]>) -> ArrayRef {
    let take_segment = |segment: &Segment| {
        let Some(kept) = &mut kept else { return segment.values.take(&segment.selection) };
        let end = segment.rows().end as u32;
        let own;
        (own, *kept) = kept.split_at(kept.partition_point(|&row| row < end));
        segment.values.take(&segment.selection.narrowed(own, segment.start as u32))
    };
    match &segments.iter().map(take_segment).collect::<Vec<_>>()[..] {
        [whole] => whole.clone(),
        pieces => select::concat_some(pieces.iter()),
    }
}

/// Opens the library's reader at a row of the row group. It gives a batch for each morsel from there on.
type OpenBatches = Box<dyn Fn(usize) -> Option<ParquetRecordBatchReader> + Send>;

/// The columns that the library decodes. Nothing is read before the first morsel with a wanted row, or after the last.
pub struct LibraryColumns {
    open: OpenBatches,
    /// The reader, and the row that it is at.
    reading: Option<(ParquetRecordBatchReader, usize)>,
}

impl LibraryColumns {
    pub fn new(open: OpenBatches) -> LibraryColumns {
        LibraryColumns { open, reading: None }
    }

    fn read(&mut self, rows: Range<usize>) -> Option<RecordBatch> {
        if self.reading.is_none() {
            self.reading = Some(((self.open)(rows.start)?, rows.start));
        }
        let (batches, position) = self.reading.as_mut()?;
        loop {
            let (batch, start) = (batches.next()?.ok()?, *position);
            *position += batch.num_rows();
            if start >= rows.start {
                return if (start..*position) == rows { Some(batch) } else { None };
            }
        }
    }
}
