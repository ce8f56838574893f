//! Decides by one column which rows to drop, by zeroing their bytes in a mask.
//!
//! A null row is tested as if it had the first value. That does no harm, since the plan drops a null row in any case.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int64Type;

use super::column::Segment;
use super::values::{PlainValues, Selection};
use crate::compute::int_set::IntSet;
use crate::formats::columnar::ScanPredicate;

/// A dictionary is worth testing if its values come at least this many times, on average.
const MIN_REPEATS: usize = 2;
/// Rows are no longer looked up one by one in a set that has more than this share of them.
const MAX_HIT_RATE: f64 = 0.6;

pub struct ColumnFilter {
    predicate: Arc<ScanPredicate>,
    /// The column's position in the file.
    position: usize,
    /// How many rows will be read.
    rows: usize,
    key_sets: Vec<Arc<IntSet>>,
    /// Once the dictionary is known: 1 for each of its values that passes, if it was tested.
    dictionary_mask: Option<Option<Vec<u8>>>,
    all_codes_pass: bool,
}

fn ints(array: &ArrayRef) -> Option<&[i64]> {
    Some(array.as_primitive_opt::<Int64Type>()?.values())
}

fn and(mask: &mut [u8], others: impl IntoIterator<Item = u8>) {
    mask.iter_mut().zip(others).for_each(|(mask, other)| *mask &= other);
}

impl ColumnFilter {
    pub fn new(predicate: Arc<ScanPredicate>, position: usize, rows: usize) -> ColumnFilter {
        ColumnFilter {
            key_sets: predicate.key_sets(position),
            predicate,
            position,
            rows,
            dictionary_mask: None,
            all_codes_pass: false,
        }
    }

    pub fn can_drop_rows(&mut self, segment: &Segment) -> bool {
        if segment.uses_dictionary && self.dictionary_mask.is_none() {
            let mask = self.test_dictionary(&segment.values);
            self.all_codes_pass = mask.as_ref().is_some_and(|mask| !mask.contains(&0));
            self.dictionary_mask = Some(mask);
        }
        match self.dictionary_mask {
            Some(Some(_)) if segment.uses_dictionary => !self.all_codes_pass,
            _ => !self.key_sets.is_empty(),
        }
    }

    fn test_dictionary(&self, dictionary: &PlainValues) -> Option<Vec<u8>> {
        let is_tested = self.predicate.conditions_on(self.position).next().is_some() || !self.key_sets.is_empty();
        if !is_tested || dictionary.len == 0 || dictionary.len * MIN_REPEATS > self.rows {
            return None;
        }
        let values = dictionary.take(&Selection::Consecutive(0..dictionary.len));
        let mut dictionary_mask = vec![1; dictionary.len];
        if let Some(mask) = self.predicate.evaluate(self.position, &values) {
            and(&mut dictionary_mask, mask.iter().map(u8::from));
        }
        if let Some(ints) = ints(&values) {
            self.key_sets.iter().for_each(|set| and(&mut dictionary_mask, set.contains(ints)));
        }
        Some(dictionary_mask)
    }

    /// Zeroes the places in `mask` of the segment's rows that fail.
    pub fn apply(&mut self, segment: &Segment, mask: &mut [u8]) {
        if segment.uses_dictionary
            && let Some(Some(dictionary_mask)) = &self.dictionary_mask
            && let Selection::Listed(codes) = &segment.selection
        {
            return apply_dictionary_mask(dictionary_mask, codes.values(), mask);
        }
        let values = segment.values.take(&segment.selection);
        self.key_sets.retain(|set| {
            let Some(found) = ints(&values).map(|ints| set.contains(ints)) else { return false };
            let count: usize = found.iter().map(|&found| usize::from(found)).sum();
            and(mask, found);
            count as f64 <= MAX_HIT_RATE * values.len() as f64
        });
    }
}

/// Not inlined, so that the compiler knows that `mask` does not overlap the other slices.
#[inline(never)]
fn apply_dictionary_mask(dictionary_mask: &[u8], codes: &[u32], mask: &mut [u8]) {
    and(mask, codes.iter().map(|&code| dictionary_mask[code as usize]));
}
