//! What a join tells a scan of one of its keys: their range, and a set that has at least all of them.
//!
//! The set is exact for keys that are ints in a narrow range, and otherwise a Bloom filter. That sets a few bits of one
//! word for each key, so a look-up touches one cache line.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array};
use parking_lot::RwLock;

use super::functions::comparator;
use super::hash::hash_rows;
use super::int_set::IntSet;
use super::order::compare_values;
use super::ordinals::ordinals;
use super::select;
use crate::data::{Type, Value};

/// Where a join publishes a key of the side that runs first. It is `None` until that side of the batch has ended.
pub type SharedKeyFilter = Arc<RwLock<Option<Arc<KeyFilter>>>>;

/// With 16 bits for a key, about one in 200 other values passes.
const KEYS_PER_WORD: usize = 4;
/// A larger filter misses the cache as often as the join's own table does.
const MAX_BLOOM_BYTES: usize = 8 << 20;

#[derive(Debug)]
pub struct KeyFilter {
    /// The least and the greatest key. `None` if there is no key but null.
    pub range: Option<[Value; 2]>,
    set: KeySet,
}

#[derive(Debug)]
enum KeySet {
    /// Of the keys' ordinals.
    Exact(Arc<IntSet>),
    /// Its length is a power of two.
    Bloom(Vec<u64>),
    TooLarge,
}

/// A hash's word in a Bloom filter of this many, and its bits there.
#[inline(always)]
fn locate(hash: u64, words: usize) -> (usize, u64) {
    let bit = |shift: u32| 1u64 << (hash >> shift & 63);
    ((hash >> 32) as usize & (words - 1), bit(0) | bit(6) | bit(12) | bit(18))
}

impl KeyFilter {
    /// An empty filter, with room for `count` keys if that takes no more than `max_bytes`.
    pub fn with_capacity(count: usize, max_bytes: usize) -> KeyFilter {
        let words = count.div_ceil(KEYS_PER_WORD).next_power_of_two();
        let fits = words * size_of::<u64>() <= max_bytes.min(MAX_BLOOM_BYTES);
        KeyFilter { range: None, set: if fits { KeySet::Bloom(vec![0; words]) } else { KeySet::TooLarge } }
    }

    /// `exact` is the set of these keys, if that has been made already.
    pub fn of(keys: &ArrayRef, exact: Option<Arc<IntSet>>, max_bytes: usize) -> KeyFilter {
        let mut filter = match exact.or_else(|| IntSet::of(&ordinals(keys)?).map(Arc::new)) {
            Some(set) => KeyFilter { range: None, set: KeySet::Exact(set) },
            None => KeyFilter::with_capacity(keys.len(), max_bytes),
        };
        filter.add(keys);
        filter
    }

    pub fn add(&mut self, keys: &ArrayRef) {
        let keys = match keys.logical_nulls() {
            Some(nulls) if nulls.null_count() > 0 => select::take(keys, &select::indices_of(nulls.inner())),
            _ => keys.clone(),
        };
        let Some(ends) = extreme_rows(&keys) else { return };
        let [least, greatest] = ends.map(|row| Value::at(&keys, row));
        self.range = Some(match self.range.take() {
            None => [least, greatest],
            Some([low, high]) => {
                [std::cmp::min_by(low, least, compare_values), std::cmp::max_by(high, greatest, compare_values)]
            }
        });
        if let KeySet::Bloom(words) = &mut self.set {
            for hash in hash_rows(std::slice::from_ref(&keys), keys.len()) {
                let (word, bits) = locate(hash, words.len());
                words[word] |= bits;
            }
        }
    }

    /// The rows whose value is not null, is within the range, and may be in the set. So equal values all pass, or none does.
    pub fn passing_rows(&self, values: &ArrayRef, ty: &Type) -> UInt32Array {
        let Some(range) = &self.range else { return UInt32Array::from(Vec::<u32>::new()) };
        let rows = select::indices_of_bytes(&self.may_contain(values).unwrap_or_else(|| vec![1; values.len()]));
        let (bounds, nulls) = (Value::array(range, ty), values.logical_nulls());
        let compare = comparator(values, &bounds);
        let passes = |row: usize| {
            nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
                && (matches!(self.set, KeySet::Exact(_)) || (compare(row, 0).is_ge() && compare(row, 1).is_le()))
        };
        UInt32Array::from_iter_values(rows.values().iter().copied().filter(|&row| passes(row as usize)))
    }

    /// 1 for each value that may be a key, and 0 for the others. A null gets either. `None` if there is no set.
    pub fn may_contain(&self, values: &ArrayRef) -> Option<Vec<u8>> {
        match &self.set {
            KeySet::Exact(set) => Some(set.contains(&ordinals(values)?)),
            KeySet::Bloom(words) => {
                let is_found = |hash: u64| {
                    let (word, bits) = locate(hash, words.len());
                    u8::from(words[word] & bits == bits)
                };
                Some(hash_rows(std::slice::from_ref(values), values.len()).into_iter().map(is_found).collect())
            }
            KeySet::TooLarge => None,
        }
    }
}

/// The rows of the least and the greatest of some values that are not null.
fn extreme_rows(values: &ArrayRef) -> Option<[usize; 2]> {
    if let Some(ints) = ordinals(values) {
        let row_of = |extreme: i64| ints.iter().position(|&int| int == extreme);
        return Some([row_of(ints.iter().copied().min()?)?, row_of(ints.iter().copied().max()?)?]);
    }
    let (compare, rows) = (comparator(values, values), 0..values.len());
    Some([rows.clone().min_by(|&a, &b| compare(a, b))?, rows.max_by(|&a, &b| compare(a, b))?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_made_in_pieces_has_every_key_and_few_other_values() {
        let texts = |numbers: std::ops::Range<u32>| {
            let values: Vec<Value> =
                numbers.map(|number| Value::String(format!("customer {number:05}").into())).collect();
            Value::array(values.iter().chain([&Value::Null]), &Type::String)
        };
        let mut filter = KeyFilter::with_capacity(2000, usize::MAX);
        filter.add(&texts(1000..2000));
        filter.add(&texts(0..1000));
        assert_eq!(filter.range, Some(["customer 00000", "customer 01999"].map(|text| Value::String(text.into()))));
        let found = filter.may_contain(&texts(0..12_000)).unwrap();
        assert!(!found[..2000].contains(&0));
        assert!(found[2000..].iter().filter(|&&found| found == 1).count() < 200);
        assert!(KeyFilter::with_capacity(2000, 100).may_contain(&texts(0..1)).is_none());
    }
}
