//! Decodes the flat columns of a Parquet row group with late materialization: rows are filtered before their values are
//! made. Take `city = "Oslo"` on a dictionary-encoded column:
//!
//! ```text
//! dictionary  Rome Oslo Bern  →  mask 0 1 0      the condition is evaluated once for each distinct value
//! codes       0 1 1 2 0       →  kept rows 1, 2  each row costs one look-up, and only these two get values
//! ```
//!
//! The library reads and decompresses the pages. `column` goes through them, `hybrid` unpacks their codes, `filter`
//! drops rows, and `values` makes arrays. On anything unusual or damaged they give `None`, and the library takes over.

mod column;
mod filter;
mod hybrid;
#[cfg(test)]
mod tests;
mod values;

use arrow::array::{ArrayRef, UInt32Array};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

pub use self::column::ColumnReader;
use self::column::Segment;
pub use self::filter::ColumnFilter;
use self::values::Selection;
pub use self::values::ValueLayout;
use crate::compute::select;
use crate::data::Rows;
use crate::formats::columnar::RawMorsel;

#[derive(Default)]
pub struct FlatDecoder {
    pub flat: Vec<(ColumnReader, ColumnFilter)>,
    /// The library's reader of the other columns, which gives a batch for each morsel.
    pub others: Option<ParquetRecordBatchReader>,
    /// For each column of the result, whether it is the next of `flat` or the next of `others`.
    pub is_flat: Vec<bool>,
}

impl FlatDecoder {
    pub fn read(&mut self, rows: usize) -> Option<RawMorsel> {
        let (mut mask, mut flat) = (None, Vec::with_capacity(self.flat.len()));
        for (reader, filter) in &mut self.flat {
            let (segments, mut start) = (reader.read(rows)?, 0);
            for segment in &segments {
                if filter.can_drop_rows(segment) {
                    filter.apply(segment, &mut mask.get_or_insert_with(|| vec![1u8; rows])[start..]);
                }
                start += segment.selection.len();
            }
            flat.push(segments);
        }
        // `None` if all rows are kept.
        let kept = mask.map(|mask| select::indices_of_bytes(&mask)).filter(|kept| kept.len() < rows);
        let others = match &mut self.others {
            Some(batches) => batches.next()?.ok().filter(|batch| batch.num_rows() == rows)?.columns().to_vec(),
            None => Vec::new(),
        };
        let mut flat = flat.iter().map(|segments| take(segments, kept.as_ref().map(|kept| &kept.values()[..])));
        let mut others = others.iter().map(|all| kept.as_ref().map_or(all.clone(), |kept| select::take(all, kept)));
        let columns = self.is_flat.iter().map(|&is_flat| if is_flat { flat.next() } else { others.next() });
        let len = kept.as_ref().map_or(rows, UInt32Array::len);
        Some(RawMorsel { scanned: rows, rows: Rows::new(columns.collect::<Option<_>>()?, len) })
    }
}

/// Makes the values of the kept rows, which are ascending and counted from the start of the first segment.
fn take(segments: &[Segment], mut kept: Option<&[u32]>) -> ArrayRef {
    let mut start = 0;
    let take_segment = |Segment { values, selection, .. }: &Segment| {
        let Some(kept) = &mut kept else { return values.take(selection) };
        let end = start + selection.len() as u32;
        let own;
        (own, *kept) = kept.split_at(kept.partition_point(|&row| row < end));
        let first = std::mem::replace(&mut start, end);
        let rows = own.iter().map(|row| (row - first) as usize);
        values.take(&Selection::Listed(match selection {
            Selection::Consecutive(range) => UInt32Array::from_iter_values(rows.map(|row| (range.start + row) as u32)),
            Selection::Listed(codes) => {
                let (all, nulls) = (&codes.values()[..], arrow::array::Array::nulls(codes));
                let nulls = nulls.map(|nulls| rows.clone().map(|row| nulls.is_valid(row)).collect());
                UInt32Array::new(rows.map(|row| all[row]).collect::<Vec<_>>().into(), nulls)
            }
        }))
    };
    match &segments.iter().map(take_segment).collect::<Vec<_>>()[..] {
        [whole] => whole.clone(),
        pieces => select::concat_some(pieces.iter()),
    }
}
