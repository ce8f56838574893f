//! Decodes the flat columns of a Parquet row group, and drops the rows that a filter will not want before their values
//! are made. A condition is tried once on a column's dictionary, and each row then costs a look-up of its code.
//!
//! The library reads and decompresses the pages. `column` walks through them, `hybrid` unpacks their codes, `judge`
//! strikes rows out, and `values` makes arrays. Whatever is unusual or damaged makes this give up, and the library then takes over.

mod column;
mod hybrid;
mod judge;
#[cfg(test)]
mod tests;
mod values;

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};

pub use self::column::ColumnWalk;
use self::column::Stretch;
use self::judge::Judge;
pub use self::values::Form;
use self::values::Picks;
use crate::compute::select;
use crate::formats::columnar::predicate::ScanPredicate;

pub struct FlatColumns(Vec<(ColumnWalk, Judge)>);

pub struct Sifted {
    /// The rows that were kept, unless all were.
    pub kept: Option<UInt32Array>,
    pub columns: Vec<ArrayRef>,
}

impl FlatColumns {
    /// For `rows` rows from `start` on. Each walk comes with its column's position in the file.
    pub fn new(
        walks: Vec<(usize, ColumnWalk)>,
        start: usize,
        rows: usize,
        sieve: Arc<ScanPredicate>,
    ) -> Option<FlatColumns> {
        let flat = |(position, mut walk): (usize, ColumnWalk)| {
            walk.skip(start).map(|()| (walk, Judge::new(sieve.clone(), position, rows)))
        };
        walks.into_iter().map(flat).collect::<Option<_>>().map(FlatColumns)
    }

    pub fn read(&mut self, rows: usize) -> Option<Sifted> {
        let (mut passes, mut read) = (None, Vec::with_capacity(self.0.len()));
        for (walk, judge) in &mut self.0 {
            let (stretches, mut start) = (walk.read(rows)?, 0);
            for stretch in &stretches {
                if judge.has_a_say(stretch) {
                    judge.strike_out(stretch, &mut passes.get_or_insert_with(|| vec![1u8; rows])[start..]);
                }
                start += stretch.picks.len();
            }
            read.push(stretches);
        }
        let kept = passes.map(|passes| select::indices_of_bytes(&passes)).filter(|kept| kept.len() < rows);
        let columns =
            read.iter().map(|stretches| pick(stretches, kept.as_ref().map(|kept| &kept.values()[..]))).collect();
        Some(Sifted { kept, columns })
    }
}

fn pick(stretches: &[Stretch], mut kept: Option<&[u32]>) -> ArrayRef {
    let mut start = 0;
    let of_stretch = |Stretch { values, picks, .. }: &Stretch| {
        let Some(kept) = &mut kept else { return values.pick(picks) };
        let end = start + picks.len() as u32;
        let own;
        (own, *kept) = kept.split_at(kept.partition_point(|&row| row < end));
        let first = std::mem::replace(&mut start, end);
        let rows = own.iter().map(|row| (row - first) as usize);
        values.pick(&Picks::Listed(match picks {
            Picks::Consecutive(range) => UInt32Array::from_iter_values(rows.map(|row| (range.start + row) as u32)),
            Picks::Listed(codes) => {
                let (all, nulls) = (&codes.values()[..], arrow::array::Array::nulls(codes));
                let nulls = nulls.map(|nulls| rows.clone().map(|row| nulls.is_valid(row)).collect());
                UInt32Array::new(rows.map(|row| all[row]).collect::<Vec<_>>().into(), nulls)
            }
        }))
    };
    match &stretches.iter().map(of_stretch).collect::<Vec<_>>()[..] {
        [whole] => whole.clone(),
        pieces => select::concat_some(pieces.iter()),
    }
}
