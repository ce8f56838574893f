//! A set of ints, as a bit for each from the least to the greatest. It is exact, needs no hash, and is read in order
//! when the ints that are looked up are sorted, as keys often are.

use std::sync::Arc;

use super::simd::with_simd;

#[derive(Debug)]
pub struct IntSet {
    least: i64,
    /// The last word is zero, and stands for every int outside the range.
    words: Vec<u64>,
}

impl IntSet {
    /// `None` if it would be larger than the ints themselves, unless it fits a cache and is quick to clear.
    pub fn of(ints: &[i64]) -> Option<IntSet> {
        const SMALL_WORDS: usize = 1 << 17;
        let (least, greatest) = (*ints.iter().min()?, *ints.iter().max()?);
        let span = greatest.abs_diff(least);
        let max_words = ints.len().max(SMALL_WORDS.min(1024 * ints.len()));
        if span / 64 > max_words as u64 {
            return None;
        }
        let mut words = vec![0; (span / 64) as usize + 2];
        for bit in ints.iter().map(|int| int.abs_diff(least)) {
            words[(bit / 64) as usize] |= 1 << (bit % 64);
        }
        Some(IntSet { least, words })
    }

    /// 1 for each of these that is in the set, and 0 for the others.
    pub fn contains(&self, ints: &[i64]) -> Vec<u8> {
        let (words, least, mut found) = (&self.words[..], self.least, vec![0; ints.len()]);
        with_simd!(
            #[inline(always)]
            || {
                for (found, int) in found.iter_mut().zip(ints) {
                    let bit = int.wrapping_sub(least) as u64;
                    *found = (words[((bit / 64) as usize).min(words.len() - 1)] >> (bit % 64) & 1) as u8;
                }
            },
        );
        found
    }
}

/// Numbers the ints of a set from 0, in their order.
pub struct IntRanks {
    set: Arc<IntSet>,
    /// How many ints come before each word of the set, and last how many there are.
    before_word: Vec<u32>,
}

impl IntRanks {
    pub fn new(set: Arc<IntSet>) -> IntRanks {
        let (mut before_word, mut count) = (Vec::with_capacity(set.words.len()), 0);
        for word in &set.words {
            before_word.push(count);
            count += word.count_ones();
        }
        IntRanks { set, before_word }
    }

    pub fn count(&self) -> usize {
        self.before_word[self.before_word.len() - 1] as usize
    }

    /// The positions of those of these ints that are in the set, and the rank of each. The loop has no branch.
    pub fn find(&self, ints: &[i64]) -> (Vec<u32>, Vec<u32>) {
        let (words, before_word, least) = (&self.set.words[..], &self.before_word[..], self.set.least);
        let (mut positions, mut ranks, mut count) = (vec![0; ints.len()], vec![0; ints.len()], 0);
        with_simd!(
            #[inline(always)]
            || {
                for (position, int) in (0u32..).zip(ints) {
                    let bit = int.wrapping_sub(least) as u64;
                    let number = ((bit / 64) as usize).min(words.len() - 1);
                    let up_to_bit = words[number] << (63 - bit % 64);
                    positions[count] = position;
                    ranks[count] = before_word[number] + (up_to_bit << 1).count_ones();
                    count += (up_to_bit >> 63) as usize;
                }
            },
        );
        positions.truncate(count);
        ranks.truncate(count);
        (positions, ranks)
    }
}

#[cfg(test)]
mod tests {
    use super::IntSet;

    #[test]
    fn it_holds_just_its_ints_also_at_the_ends_of_the_range() {
        for least in [i64::MIN, -70, 0, i64::MAX - 200] {
            let ints = [least, least + 63, least + 64, least + 200];
            let asked: Vec<i64> =
                (-300..300).map(|step| least.wrapping_add(step)).chain([i64::MIN, 0, i64::MAX]).collect();
            let expected: Vec<u8> = asked.iter().map(|int| ints.contains(int).into()).collect();
            assert_eq!(IntSet::of(&ints).unwrap().contains(&asked), expected);
        }
        assert!(IntSet::of(&[i64::MIN, i64::MAX]).is_none());
    }
}
