//! Decides by one column which rows to drop, by zeroing their bytes in a mask.
//!
//! A dictionary whose values repeat is tested once. Otherwise each row's value is, for as long as that drops enough rows.
//! A null row is tested as if it had the first value. That does no harm, since the plan drops a null row in any case.

use super::column::Segment;
use super::values::{PlainValues, Selection};
use crate::compute::select;
use crate::compute::simd::with_simd;
use crate::formats::columnar::ColumnPredicate;

/// A dictionary is worth testing if its values come at least this many times, on average.
const MIN_REPEATS: usize = 2;
/// Rows are no longer tested one by one once more than this share of them pass, since the plan tests those again.
const MAX_PASS_RATE: f64 = 0.25;
/// The same for a join's keys, which cost less to look up here than in the join.
const MAX_HIT_RATE: f64 = 0.6;
/// How many rows it takes to judge that share.
const SAMPLE_ROWS: usize = 512;

pub struct ColumnFilter {
    predicate: ColumnPredicate,
    /// How many rows will be read.
    rows: usize,
    /// Once the dictionary is known: 1 for each of its values that passes, if it was tested.
    dictionary_mask: Option<Option<Vec<u8>>>,
    all_codes_pass: bool,
    /// Whether the footer says that every page uses the dictionary.
    has_only_codes: bool,
    tests_rows: bool,
    /// Of the rows that were tested one by one.
    tested: usize,
    passed: usize,
}

fn and(mask: &mut [u8], others: impl IntoIterator<Item = u8>) {
    mask.iter_mut().zip(others).for_each(|(mask, other)| *mask &= other);
}

fn count_ones(mask: &[u8]) -> usize {
    mask.iter().map(|&byte| u32::from(byte)).sum::<u32>() as usize
}

impl ColumnFilter {
    /// With no other column to save work on, a condition on each row would only do the plan's work for it.
    pub fn new(predicate: ColumnPredicate, rows: usize, has_other_columns: bool, has_only_codes: bool) -> ColumnFilter {
        let tests_rows = (has_other_columns || predicate.has_join_keys()) && !predicate.has_long_list();
        ColumnFilter {
            predicate,
            rows,
            dictionary_mask: None,
            all_codes_pass: false,
            has_only_codes,
            tests_rows,
            tested: 0,
            passed: 0,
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
            _ => self.tests_rows,
        }
    }

    /// Whether the dictionary has shown that no row of the row group passes.
    pub fn drops_all_rows(&self) -> bool {
        self.has_only_codes && matches!(&self.dictionary_mask, Some(Some(mask)) if !mask.contains(&1))
    }

    fn test_dictionary(&self, dictionary: &PlainValues) -> Option<Vec<u8>> {
        if dictionary.len == 0 || dictionary.len * MIN_REPEATS > self.rows {
            return None;
        }
        self.predicate.evaluate(&dictionary.take(&Selection::Consecutive(0..dictionary.len)))
    }

    /// Zeroes the places in `mask`, which has one for each of the segment's rows, of those that fail.
    pub fn apply(&mut self, segment: &Segment, mask: &mut [u8]) {
        if segment.uses_dictionary
            && let Some(Some(dictionary_mask)) = &self.dictionary_mask
            && let Selection::Listed(codes) = &segment.selection
        {
            return apply_dictionary_mask(dictionary_mask, codes.values(), mask);
        }
        if self.tested == 0 && mask.len() > SAMPLE_ROWS {
            let sample: Vec<u32> = (0..mask.len() as u32).step_by(mask.len() / SAMPLE_ROWS).collect();
            self.test_rows(&segment.values, &segment.selection.narrowed(&sample, 0));
        }
        if !self.tests_rows {
            return;
        }
        if 2 * count_ones(mask) > mask.len() {
            if let Some(passed) = self.test_rows(&segment.values, &segment.selection) {
                and(mask, passed);
            }
            return;
        }
        let live = select::indices_of_bytes(mask);
        if let Some(passed) = self.test_rows(&segment.values, &segment.selection.narrowed(live.values(), 0)) {
            live.values().iter().zip(passed).for_each(|(&row, passed)| mask[row as usize] = passed);
        }
    }

    /// Also decides whether later rows are tested.
    fn test_rows(&mut self, values: &PlainValues, selection: &Selection) -> Option<Vec<u8>> {
        let Some(passed) = self.predicate.evaluate(&values.take(selection)) else {
            self.tests_rows = false;
            return None;
        };
        self.tested += passed.len();
        self.passed += count_ones(&passed);
        let max_rate = if self.predicate.has_join_keys() { MAX_HIT_RATE } else { MAX_PASS_RATE };
        self.tests_rows = self.tested < SAMPLE_ROWS || self.passed as f64 <= max_rate * self.tested as f64;
        Some(passed)
    }
}

/// Not inlined, so that the compiler knows that `mask` does not overlap the other slices.
#[inline(never)]
fn apply_dictionary_mask(dictionary_mask: &[u8], codes: &[u32], mask: &mut [u8]) {
    if dictionary_mask.len() > u32::BITS as usize {
        return and(mask, codes.iter().map(|&code| dictionary_mask[code as usize]));
    }
    // Shifts are vectorised, which loads are not.
    let bits = dictionary_mask.iter().rfold(0u32, |bits, &passes| bits << 1 | u32::from(passes));
    with_simd!(
        #[inline(always)]
        || mask.iter_mut().zip(codes).for_each(|(mask, &code)| *mask &= bits.wrapping_shr(code) as u8 & 1),
    )
}
