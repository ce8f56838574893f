//! The ids of keys of one word whose values lie close together, in an array that needs no hash.
//!
//! It is a cache before the hash table, which still has every key. So it may be dropped or made anew at any time.

use crate::compute::simd::with_simd;

/// Such an array misses the cache no less than the table does.
const MAX_VALUES: u64 = 1 << 19;
/// An array is made only once it would have no more places than this for each row that has come.
const MAX_VALUES_PER_ROW: u64 = 8;

#[derive(Default)]
pub struct DenseIds {
    /// The value of the first place. Places wrap around the ends of the ints.
    first: u64,
    /// Each value's id plus one, or 0 if that is not known here.
    pub numbers: Vec<u32>,
    /// The least and the greatest key so far.
    range: Option<[i64; 2]>,
    rows: u64,
}

impl DenseIds {
    /// Whether all these keys have a place. It makes room for them if that is worth it.
    pub fn covers(&mut self, keys: &[u64]) -> bool {
        let [least, greatest] = self.range.unwrap_or([i64::MAX, i64::MIN]);
        if keys.is_empty() || (least <= greatest && greatest.abs_diff(least) >= MAX_VALUES) {
            return false;
        }
        let [least, greatest] = with_simd!(
            #[inline(always)]
            || keys.iter().fold([least, greatest], |[low, high], &key| [low.min(key as i64), high.max(key as i64)]),
        );
        self.range = Some([least, greatest]);
        self.rows += keys.len() as u64;
        let span = greatest.abs_diff(least);
        if span >= MAX_VALUES.min(MAX_VALUES_PER_ROW * self.rows) {
            self.numbers = Vec::new();
            return false;
        }
        if self.place(least as u64).saturating_add(span as usize) >= self.numbers.len() {
            // The margins keep keys that ascend or descend from making it anew for each morsel.
            let margin = span / 4;
            self.first = (least as u64).wrapping_sub(margin);
            self.numbers = vec![0; (span + 2 * margin + 1) as usize];
        }
        true
    }

    #[inline(always)]
    pub fn place(&self, key: u64) -> usize {
        key.wrapping_sub(self.first) as usize
    }
}
