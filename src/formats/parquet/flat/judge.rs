//! Decides by one column which rows are not wanted. A null row is judged as if it had the first value, which does no harm,
//! since a sieve wants no null.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int64Type;

use super::column::Stretch;
use super::values::{Picks, Values};
use crate::compute::int_set::IntSet;
use crate::formats::columnar::predicate::ScanPredicate;

/// A dictionary is worth testing if its values come at least this many times, on average.
const LEAST_REPEATS: usize = 2;
/// Rows are no longer looked up one by one in a set that has more than this share of them.
const MAX_FOUND: f64 = 0.6;

pub struct Judge {
    sieve: Arc<ScanPredicate>,
    /// The column's, in the file.
    position: usize,
    rows: usize,
    sets: Vec<Arc<IntSet>>,
    /// Once the dictionary is known: 1 for each of its values that passes, if it was tested.
    verdicts: Option<Option<Vec<u8>>>,
    is_dictionary_wanted_whole: bool,
}

fn ints(array: &ArrayRef) -> Option<&[i64]> {
    Some(array.as_primitive_opt::<Int64Type>()?.values())
}

fn and(passes: &mut [u8], others: impl IntoIterator<Item = u8>) {
    passes.iter_mut().zip(others).for_each(|(passes, other)| *passes &= other);
}

impl Judge {
    pub fn new(sieve: Arc<ScanPredicate>, position: usize, rows: usize) -> Judge {
        Judge { sets: sieve.sets(position), sieve, position, rows, verdicts: None, is_dictionary_wanted_whole: false }
    }

    pub fn has_a_say(&mut self, stretch: &Stretch) -> bool {
        if stretch.is_coded && self.verdicts.is_none() {
            let verdicts = self.judge(&stretch.values);
            self.is_dictionary_wanted_whole = verdicts.as_ref().is_some_and(|verdicts| !verdicts.contains(&0));
            self.verdicts = Some(verdicts);
        }
        match self.verdicts {
            Some(Some(_)) if stretch.is_coded => !self.is_dictionary_wanted_whole,
            _ => !self.sets.is_empty(),
        }
    }

    fn judge(&self, dictionary: &Values) -> Option<Vec<u8>> {
        let is_tested = self.sieve.tests(self.position) || !self.sets.is_empty();
        if !is_tested || dictionary.len == 0 || dictionary.len * LEAST_REPEATS > self.rows {
            return None;
        }
        let (values, mut verdicts) = (dictionary.pick(&Picks::Consecutive(0..dictionary.len)), vec![1; dictionary.len]);
        if let Some(passes) = self.sieve.passes(self.position, &values) {
            and(&mut verdicts, passes.iter().map(u8::from));
        }
        if let Some(ints) = ints(&values) {
            self.sets.iter().for_each(|set| and(&mut verdicts, set.contains(ints)));
        }
        Some(verdicts)
    }

    /// Zeroes the places in `passes` of the stretch's rows that fail.
    pub fn strike_out(&mut self, stretch: &Stretch, passes: &mut [u8]) {
        if let (true, Some(Some(verdicts)), Picks::Listed(codes)) = (stretch.is_coded, &self.verdicts, &stretch.picks) {
            return strike_out_codes(verdicts, codes.values(), passes);
        }
        let values = stretch.values.pick(&stretch.picks);
        self.sets.retain(|set| {
            let Some(found) = ints(&values).map(|ints| set.contains(ints)) else { return false };
            let count: usize = found.iter().map(|&found| usize::from(found)).sum();
            and(passes, found);
            count as f64 <= MAX_FOUND * values.len() as f64
        });
    }
}

/// Apart, so that the compiler knows that `passes` is none of the others.
#[inline(never)]
fn strike_out_codes(verdicts: &[u8], codes: &[u32], passes: &mut [u8]) {
    and(passes, codes.iter().map(|&code| verdicts[code as usize]));
}
