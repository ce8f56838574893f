//! The table of a hash join. Any number of threads fill it at once, and then any number probe it.
//!
//! Rows of one bucket form a chain. Keys that are ints in a narrow range need no hash: each has a bucket of its own, at
//! its rank among them. So sorted keys go through the table in order, and no key is compared.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Date32Type, Int64Type};

use super::functions::{Argument, Comparison, Failures, Function, Kernel};
use super::hash::{hash_rows, mix};
use super::int_set::{IntRanks, IntSet};
use super::select;
use super::simd::prefetch;
use crate::data::{Column, Type};

/// Rows are numbered from 1 in the table, so that 0 can end a chain.
pub const MAX_ROWS: usize = u32::MAX as usize - 1;
const PREFETCH_DISTANCE: usize = 16;

pub struct JoinTable {
    keys: Vec<ArrayRef>,
    /// The `==` of each key, or none if equal tags mean equal keys.
    equals: Vec<Kernel>,
    /// A word for each row that is equal for equal keys.
    tags: ScalarBuffer<i64>,
    is_valid: Option<NullBuffer>,
    buckets: Buckets,
    /// For each row, the one that was put in its bucket before it.
    previous: Vec<AtomicU32>,
    /// The keys, if they are ints in a narrow range.
    pub present: Option<Arc<IntSet>>,
    /// Whether some chain has more than one row.
    has_chains: AtomicBool,
}

enum Buckets {
    Hashed(Vec<Bucket>),
    /// The last row put in with each key.
    Ranked(IntRanks, Vec<AtomicU32>),
}

/// The last row put in a bucket, with a Bloom filter of the bucket's tags, so that most misses end here.
#[derive(Default)]
struct Bucket {
    last: AtomicU32,
    filter: AtomicU32,
}

/// Pairs of a probing row and a row of the table.
#[derive(Default)]
pub struct Matches {
    pub probed: Vec<u32>,
    pub built: Vec<u32>,
}

impl Matches {
    pub fn filtered(self, is_kept: &BooleanBuffer) -> Matches {
        if is_kept.count_set_bits() == self.probed.len() {
            return self;
        }
        let kept = |rows: &[u32]| is_kept.set_indices().map(|pair| rows[pair]).collect();
        Matches { probed: kept(&self.probed), built: kept(&self.built) }
    }
}

/// A single int or date is its own tag, and then equal tags need no second look.
fn exact_tags(keys: &[ArrayRef]) -> Option<ScalarBuffer<i64>> {
    match (keys, keys[0].data_type()) {
        ([key], DataType::Int64) => Some(key.as_primitive::<Int64Type>().values().clone()),
        ([key], DataType::Date32) => {
            Some(key.as_primitive::<Date32Type>().values().iter().map(|&day| i64::from(day)).collect())
        }
        _ => None,
    }
}

fn tags(keys: &[ArrayRef]) -> ScalarBuffer<i64> {
    exact_tags(keys).unwrap_or_else(|| hash_rows(keys, keys[0].len()).into_iter().map(|hash| hash as i64).collect())
}

/// A row with a null in its key matches nothing.
pub fn validity(keys: &[ArrayRef]) -> Option<NullBuffer> {
    keys.iter().fold(None, |valid, key| NullBuffer::union(valid.as_ref(), key.logical_nulls().as_ref()))
}

fn zeros<T: Default>(len: usize) -> Vec<T> {
    std::iter::repeat_with(T::default).take(len).collect()
}

/// A tag's bucket, and its two bits in that bucket's filter.
#[inline(always)]
fn locate(buckets: &[Bucket], tag: i64) -> (&Bucket, u32) {
    let hash = mix(0, tag as u64).wrapping_mul(0xd6e8_feb8_6659_fd93);
    (&buckets[(hash >> 32) as usize & (buckets.len() - 1)], 1 << (hash >> 27 & 31) | 1 << (hash >> 22 & 31))
}

impl JoinTable {
    /// An empty table for these rows. [`JoinTable::insert`] must then be called for all of them.
    pub fn new(keys: Vec<ArrayRef>, types: &[Type]) -> JoinTable {
        let equal =
            |ty| Kernel::new(&Function::Compare(Comparison::Equal), &[Argument { ty, constant: None }; 2], &Type::Bool);
        let (rows, is_exact) = (keys[0].len(), matches!(types, [Type::Int | Type::Date]));
        let tags = tags(&keys);
        let (present, equals) = if is_exact {
            (IntSet::of(&tags).map(Arc::new), Vec::new())
        } else {
            (None, types.iter().map(equal).collect())
        };
        let buckets = match present.clone().map(IntRanks::new) {
            Some(ranks) => {
                let lasts = zeros(ranks.count());
                Buckets::Ranked(ranks, lasts)
            }
            None => Buckets::Hashed(zeros(rows.next_power_of_two())),
        };
        JoinTable {
            present,
            equals,
            tags,
            is_valid: validity(&keys),
            buckets,
            previous: zeros(rows),
            has_chains: AtomicBool::new(false),
            keys,
        }
    }

    pub fn insert(&self, rows: Range<usize>) {
        let is_valid = |row: usize| self.is_valid.as_ref().is_none_or(|valid| valid.is_valid(row));
        let mut has_chains = false;
        let mut link = |last: &AtomicU32, row: usize| {
            let previous = last.swap(row as u32 + 1, Relaxed);
            if previous != 0 {
                self.previous[row].store(previous, Relaxed);
                has_chains = true;
            }
        };
        // Backwards, so that a chain gives the rows of a range in their order.
        match &self.buckets {
            Buckets::Hashed(buckets) => {
                for row in rows.rev().filter(|&row| is_valid(row)) {
                    prefetch(locate(buckets, self.tags[row.saturating_sub(PREFETCH_DISTANCE)]).0);
                    let (bucket, bits) = locate(buckets, self.tags[row]);
                    bucket.filter.fetch_or(bits, Relaxed);
                    link(&bucket.last, row);
                }
            }
            Buckets::Ranked(ranks, lasts) => {
                let (_, ranks) = ranks.find(&self.tags[rows.clone()]);
                for position in (0..ranks.len()).rev().filter(|position| is_valid(rows.start + position)) {
                    prefetch(&lasts[ranks[position.saturating_sub(PREFETCH_DISTANCE)] as usize]);
                    link(&lasts[ranks[position] as usize], rows.start + position);
                }
            }
        }
        self.has_chains.fetch_or(has_chains, Relaxed);
    }

    /// For ranked keys, the start of each probing row's chain, if it has one.
    fn ranked_matches(&self, keys: &[ArrayRef]) -> Option<Matches> {
        let Buckets::Ranked(ranks, lasts) = &self.buckets else { return None };
        let (probed, mut built) = ranks.find(&tags(keys));
        for rank in &mut built {
            *rank = lasts[*rank as usize].load(Relaxed).wrapping_sub(1);
        }
        let (matches, is_valid) = (Matches { probed, built }, validity(keys));
        if is_valid.is_none() && self.is_valid.is_none() {
            return Some(matches);
        }
        // The ints that lie under nulls have ranks too.
        let is_match = |pair: usize| {
            matches.built[pair] != u32::MAX
                && is_valid.as_ref().is_none_or(|valid| valid.is_valid(matches.probed[pair] as usize))
        };
        let is_match = BooleanBuffer::collect_bool(matches.probed.len(), is_match);
        Some(matches.filtered(&is_match))
    }

    /// Gives the matches in the order of the probing rows, about `max_matches` at a time, each time with the number of
    /// probing rows whose matches have all been given.
    pub fn probe<E>(
        &self,
        keys: &[ArrayRef],
        max_matches: usize,
        mut emit: impl FnMut(Matches, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let (tags, mut matches) = (tags(keys), Matches::default());
        let ranked = self.ranked_matches(keys);
        let is_ranked = ranked.is_some();
        let candidates = match ranked {
            Some(only) if !self.has_chains.load(Relaxed) && only.probed.len() <= max_matches => {
                return emit(only, tags.len());
            }
            Some(first) => first.probed.into_iter().zip(first.built).map(|(row, built)| (row, built + 1)).collect(),
            None => self.candidates(&tags, validity(keys)),
        };
        for (position, &(row, mut next)) in candidates.iter().enumerate() {
            if let Some(&(_, ahead)) = candidates.get(position + PREFETCH_DISTANCE) {
                prefetch(&self.tags[ahead as usize - 1]);
                prefetch(&self.previous[ahead as usize - 1]);
            }
            while next != 0 {
                let built = next as usize - 1;
                if is_ranked || self.tags[built] == tags[row as usize] {
                    if matches.probed.len() == max_matches {
                        emit(self.verified(std::mem::take(&mut matches), keys), row as usize)?;
                    }
                    matches.probed.push(row);
                    matches.built.push(built as u32);
                }
                next = self.previous[built].load(Relaxed);
            }
        }
        emit(self.verified(matches, keys), tags.len())
    }

    /// One match for each probing row that has any, in no order. Equal keys get the same one.
    pub fn first_matches(&self, keys: &[ArrayRef]) -> Matches {
        if let Some(matches) = self.ranked_matches(keys) {
            return matches;
        }
        let (tags, mut found) = (tags(keys), Matches::default());
        let mut pending = self.candidates(&tags, validity(keys));
        while !pending.is_empty() {
            let mut tried = Matches::default();
            for (position, &(row, mut next)) in pending.iter().enumerate() {
                if let Some(&(_, ahead)) = pending.get(position + PREFETCH_DISTANCE) {
                    prefetch(&self.tags[ahead as usize - 1]);
                }
                while next != 0 && self.tags[next as usize - 1] != tags[row as usize] {
                    next = self.previous[next as usize - 1].load(Relaxed);
                }
                if next != 0 {
                    tried.probed.push(row);
                    tried.built.push(next - 1);
                }
            }
            pending.clear();
            // Where only the hashes were equal, the search goes on down the chain.
            if let Some(are_equal) = self.equal_pairs(&tried, keys) {
                let after = |pair: usize| (tried.probed[pair], self.previous[tried.built[pair] as usize].load(Relaxed));
                pending.extend((!&are_equal).set_indices().map(after).filter(|&(_, next)| next != 0));
                tried = tried.filtered(&are_equal);
            }
            found.probed.append(&mut tried.probed);
            found.built.append(&mut tried.built);
        }
        found
    }

    /// The rows that pass their bucket's filter, each with the start of its chain. The loop has no branch to
    /// mispredict.
    fn candidates(&self, tags: &[i64], is_valid: Option<NullBuffer>) -> Vec<(u32, u32)> {
        let Buckets::Hashed(buckets) = &self.buckets else { unreachable!("ranked keys need no filter") };
        let (mut candidates, mut count) = (vec![(0, 0); tags.len()], 0);
        let located: Vec<(&Bucket, u32)> = tags.iter().map(|&tag| locate(buckets, tag)).collect();
        for (position, &(bucket, bits)) in located.iter().enumerate() {
            prefetch(located[(position + 2 * PREFETCH_DISTANCE).min(located.len() - 1)].0);
            candidates[count] = (position as u32, bucket.last.load(Relaxed));
            count += usize::from(bucket.filter.load(Relaxed) & bits == bits);
        }
        candidates.truncate(count);
        if let Some(is_valid) = is_valid {
            candidates.retain(|&(row, _)| is_valid.is_valid(row as usize));
        }
        candidates
    }

    /// Drops the pairs whose hashes are equal but whose keys are not.
    fn verified(&self, matches: Matches, keys: &[ArrayRef]) -> Matches {
        match self.equal_pairs(&matches, keys) {
            Some(are_equal) => matches.filtered(&are_equal),
            None => matches,
        }
    }

    /// Which of these pairs have equal keys, unless their tags have shown that all do.
    fn equal_pairs(&self, matches: &Matches, keys: &[ArrayRef]) -> Option<BooleanBuffer> {
        let count = matches.probed.len();
        if self.equals.is_empty() || count == 0 {
            return None;
        }
        let (probed, built) = (UInt32Array::from(matches.probed.clone()), UInt32Array::from(matches.built.clone()));
        let mut are_equal = BooleanBuffer::new_set(count);
        for ((equal, theirs), own) in self.equals.iter().zip(keys).zip(&self.keys) {
            let sides = [Column::Array(select::take(theirs, &probed)), Column::Array(select::take(own, &built))];
            are_equal = &are_equal & equal.call(&sides, count, &mut Failures::default()).as_boolean().values();
        }
        Some(are_equal)
    }
}
