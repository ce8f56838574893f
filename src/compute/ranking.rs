//! Picks the best rows of each group, without sorting the others.
//!
//! Each row has a **lead**: an int made from the start of its first key. A row with a lower lead is better, and only rows
//! with equal leads have their keys compared. So most rows are turned away by one comparison of ints.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type};

use super::functions::comparator;
use super::order::KeyEncoder;
use super::ordinals::{SortEntry, entries_by_group, ordinals};
use super::select::covered_elements;
use crate::data::Type;

/// An int for each value, such that a lesser value never has a greater one. Nulls have the greatest.
pub fn coarse_ordinals(values: &ArrayRef) -> Vec<i64> {
    let mut ints: Vec<i64> = match values.data_type() {
        DataType::Boolean => values.as_boolean().values().iter().map(i64::from).collect(),
        DataType::Decimal128(..) => {
            values.as_primitive::<Decimal128Type>().values().iter().map(|&value| decimal_ordinal(value)).collect()
        }
        DataType::Utf8View => values.as_string_view().bytes_iter().map(text_ordinal).collect(),
        DataType::LargeList(_) => {
            let offsets = values.as_list::<i64>().offsets();
            let (first, elements) = (offsets[0], coarse_ordinals(&covered_elements(values)));
            let of_list =
                |ends: &[i64]| if ends[0] < ends[1] { elements[(ends[0] - first) as usize] } else { i64::MIN };
            offsets.windows(2).map(of_list).collect()
        }
        DataType::Struct(fields) if !fields.is_empty() => coarse_ordinals(values.as_struct().column(0)),
        _ => ordinals(values).map_or_else(|| vec![0; values.len()], |ints| ints.to_vec()),
    };
    put_nulls_last(&mut ints, values);
    ints
}

fn decimal_ordinal(value: i128) -> i64 {
    value.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// From its first eight bytes.
#[inline]
fn text_ordinal(text: &[u8]) -> i64 {
    let bits = match text.first_chunk() {
        Some(&start) => u64::from_be_bytes(start),
        None => (0..).zip(text).fold(0, |bits, (position, &byte)| bits | u64::from(byte) << (56 - 8 * position)),
    };
    bits as i64 ^ i64::MIN
}

fn put_nulls_last(ints: &mut [i64], values: &ArrayRef) {
    if let Some(nulls) = values.nulls().filter(|nulls| nulls.null_count() > 0) {
        (!nulls.inner()).set_indices().for_each(|row| ints[row] = i64::MAX);
    }
}

type Comparator<'a> = Box<dyn Fn(usize, usize) -> Ordering + 'a>;

/// The order of a sort: the type of each key, and whether it descends.
pub struct Ranking(Vec<(Type, bool)>);

/// What [`Ranking::best_rows`] gives.
pub struct BestRows {
    /// Group by group.
    pub rows: Vec<u32>,
    /// For each group, the lead of its worst row if it is full, and otherwise the greatest int.
    pub thresholds: Vec<i64>,
}

fn is_nested(ty: &Type) -> bool {
    matches!(ty, Type::List(_) | Type::Record(_))
}

impl Ranking {
    /// There must be a key.
    pub fn new<'a>(keys: impl IntoIterator<Item = (&'a Type, bool)>) -> Ranking {
        Ranking(keys.into_iter().map(|(ty, descending)| (ty.clone(), descending)).collect())
    }

    pub fn leads(&self, first_key: &ArrayRef) -> Vec<i64> {
        self.leads_of_key(0, first_key)
    }

    /// The leads of the first two keys, such that a better row never has a greater pair. They tell apart the many rows that
    /// tie on a count. `None` if there is no second key, or if rows with equal leads may differ in the first.
    pub fn lead_pairs(&self, keys: &[ArrayRef]) -> Option<Vec<[i64; 2]>> {
        let [first, second, ..] = keys else { return None };
        if is_nested(&self.0[0].0) || self.0[0].0 == Type::String {
            return None;
        }
        // Nulls and huge decimals share the least and the greatest lead with other values.
        let pair = |(lead, next)| if lead == i64::MIN || lead == i64::MAX { [lead, 0] } else { [lead, next] };
        Some(self.leads(first).into_iter().zip(self.leads_of_key(1, second)).map(pair).collect())
    }

    fn leads_of_key(&self, position: usize, key: &ArrayRef) -> Vec<i64> {
        let (ty, descending) = &self.0[position];
        // Nulls within a list or a record stay last in a descending order, so that is not the reverse of the other.
        if *descending && is_nested(ty) {
            return vec![0; key.len()];
        }
        let mut leads = coarse_ordinals(key);
        if *descending {
            leads.iter_mut().for_each(|lead| *lead = !*lead);
            put_nulls_last(&mut leads, key);
        }
        leads
    }

    fn comparators<'a>(&self, keys: &'a [ArrayRef]) -> Vec<Comparator<'a>> {
        let of_key = |(key, (ty, descending)): (&'a ArrayRef, &(Type, bool))| -> Comparator<'a> {
            if !descending {
                return comparator(key, key);
            }
            if is_nested(ty) {
                let encoded = KeyEncoder::new([(ty, true)]).encode(std::slice::from_ref(key));
                return Box::new(move |a, b| encoded.row(a).cmp(&encoded.row(b)));
            }
            let ascending = comparator(key, key);
            let is_null = move |row: usize| key.nulls().is_some_and(|nulls| nulls.is_null(row));
            if key.null_count() == 0 {
                return Box::new(move |a, b| ascending(b, a));
            }
            Box::new(move |a, b| if is_null(a) || is_null(b) { ascending(a, b) } else { ascending(b, a) })
        };
        keys.iter().zip(&self.0).map(of_key).collect()
    }

    /// At most `limit` rows of each group, with the best first if they are `in_order`. Of rows that tie, the first wins.
    pub fn best_rows(
        &self,
        keys: &[ArrayRef],
        groups: &[u32],
        group_count: usize,
        limit: usize,
        in_order: bool,
    ) -> BestRows {
        let (mut entries, starts) = entries_by_group(groups, group_count, &self.leads(&keys[0]), false);
        let comparators = self.comparators(keys);
        let by_keys = |a: u32, b: u32| {
            let mut orderings = comparators.iter().map(|compare| compare(a as usize, b as usize));
            orderings.find(|ordering| ordering.is_ne()).unwrap_or(a.cmp(&b))
        };
        let compare = |a: &SortEntry, b: &SortEntry| a.key().cmp(&b.key()).then_with(|| by_keys(a.row(), b.row()));
        let mut best = BestRows { rows: Vec::new(), thresholds: vec![i64::MAX; group_count] };
        for (bounds, threshold) in starts.windows(2).zip(&mut best.thresholds) {
            let mut own = &mut entries[bounds[0]..bounds[1]];
            if own.len() >= limit && limit > 0 {
                *threshold = own.select_nth_unstable_by(limit - 1, compare).1.key();
            }
            let count = limit.min(own.len());
            own = &mut own[..count];
            if in_order {
                own.sort_unstable_by(compare);
            }
            best.rows.extend(own.iter().map(|entry| entry.row()));
        }
        best
    }
}
