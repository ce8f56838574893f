//! The language's order: `-0.0` equals `0.0`, every NaN is one value above all numbers, and nulls come last.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeListArray, StructArray, UInt32Array};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Float64Type};
use arrow::row::{RowConverter, Rows as EncodedRows, SortField};

use crate::data::{Type, Value};

/// The one float that stands for all those equal to it.
#[inline]
pub fn canonical(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value + 0.0 }
}

/// An int that orders as the float does.
#[inline]
pub fn float_rank(value: f64) -> i64 {
    let bits = canonical(value).to_bits() as i64;
    bits ^ (((bits >> 63) as u64) >> 1) as i64
}

/// Arrow's row format tells the zeros and the NaNs apart, so keys go through this first.
fn canonical_floats(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Float64 => Arc::new(array.as_primitive::<Float64Type>().unary::<_, Float64Type>(canonical)),
        DataType::LargeList(_) => {
            let (item, offsets, values, nulls) = array.as_list::<i64>().clone().into_parts();
            Arc::new(LargeListArray::new(item, offsets, canonical_floats(&values), nulls))
        }
        DataType::Struct(fields) if !fields.is_empty() => {
            let (fields, columns, nulls) = array.as_struct().clone().into_parts();
            Arc::new(StructArray::new(fields, columns.iter().map(canonical_floats).collect(), nulls))
        }
        _ => array.clone(),
    }
}

/// For two values of one type.
pub fn compare_values(a: &Value, b: &Value) -> Ordering {
    use Value::*;
    match (a, b) {
        (Bool(a), Bool(b)) => a.cmp(b),
        (Int(a), Int(b)) | (Timestamp(a), Timestamp(b)) | (Duration(a), Duration(b)) => a.cmp(b),
        (Float(a), Float(b)) => float_rank(*a).cmp(&float_rank(*b)),
        (Decimal(a), Decimal(b)) => a.cmp(b),
        (String(a), String(b)) => a.cmp(b),
        (Date(a), Date(b)) => a.cmp(b),
        (List(a), List(b)) | (Record(a), Record(b)) => {
            let mut parts = a.iter().zip(b.iter()).map(|(a, b)| compare_values(a, b));
            parts.find(|ordering| ordering.is_ne()).unwrap_or(a.len().cmp(&b.len()))
        }
        _ => a.is_null().cmp(&b.is_null()),
    }
}

/// Turns keys into bytes that compare as the keys do.
pub struct KeyEncoder(RowConverter);

impl KeyEncoder {
    /// Takes each key's type, and whether it descends.
    pub fn new<'a>(keys: impl IntoIterator<Item = (&'a Type, bool)>) -> KeyEncoder {
        let field = |(ty, descending): (&Type, bool)| {
            SortField::new_with_options(ty.to_arrow(), SortOptions { descending, nulls_first: false })
        };
        KeyEncoder(RowConverter::new(keys.into_iter().map(field).collect()).expect("Arrow can order every type"))
    }

    pub fn encode(&self, keys: &[ArrayRef]) -> EncodedRows {
        let keys: Vec<ArrayRef> = keys.iter().map(canonical_floats).collect();
        self.0.convert_columns(&keys).expect("the keys have the encoder's types")
    }

    pub fn decode<'a>(&self, rows: impl Iterator<Item = &'a [u8]>) -> Vec<ArrayRef> {
        let parser = self.0.parser();
        self.0.convert_rows(rows.map(|row| parser.parse(row))).expect("this encoder made the rows")
    }
}

/// Most comparisons end in the first bytes of the keys, so those are compared as a number.
#[inline]
fn prefix(key: &[u8]) -> u128 {
    match key.first_chunk() {
        Some(&bytes) => u128::from_be_bytes(bytes),
        None => key
            .iter()
            .enumerate()
            .fold(0, |prefix, (position, &byte)| prefix | u128::from(byte) << (120 - 8 * position)),
    }
}

/// How many bytes all these keys start with alike.
fn shared_length<'a>(mut keys: impl Iterator<Item = &'a [u8]>) -> usize {
    let first = keys.next().unwrap_or_default();
    let alike = |length: usize, key: &[u8]| match key.get(..length) {
        Some(start) if *start == first[..length] => length,
        _ => first[..length].iter().zip(key).take_while(|(a, b)| a == b).count(),
    };
    keys.fold(first.len(), alike)
}

/// The rows in the order of a stable sort by their keys.
///
/// It sorts by the first bytes in which the keys differ, and then each run of ties by the bytes after those.
pub fn sorted_indices(keys: &EncodedRows) -> UInt32Array {
    let mut entries: Vec<u128> = (0..keys.num_rows() as u128).collect();
    let mut unsorted = vec![(0..entries.len(), 0)];
    while let Some((range, depth)) = unsorted.pop() {
        let (start, entries) = (range.start, &mut entries[range]);
        let Some(depth) = sort_by_next_bytes(entries, keys, depth) else { continue };
        let mut run_start = start;
        for ties in entries.chunk_by(|a, b| a >> 32 == b >> 32) {
            if ties.len() > 1 {
                unsorted.push((run_start..run_start + ties.len(), depth));
            }
            run_start += ties.len();
        }
    }
    entries.iter().map(|&entry| entry as u32).collect::<Vec<_>>().into()
}

/// An entry is 12 bytes of a key and then its row, so sorting entries as numbers is stable. These keys are alike up to
/// `depth`. Gives how far those that now tie are alike, unless they are equal.
fn sort_by_next_bytes(entries: &mut [u128], keys: &EncodedRows, depth: usize) -> Option<usize> {
    const ENTRY_BYTES: usize = 12;
    let rest = |entry: u128, from: usize| keys.row(entry as u32 as usize).data().get(from..).unwrap_or_default();
    let depth = depth + shared_length(entries.iter().map(|&entry| rest(entry, depth)));
    let mut longest = 0;
    for entry in entries.iter_mut() {
        let key = rest(*entry, depth);
        longest = longest.max(key.len());
        *entry = prefix(key) >> 32 << 32 | u128::from(*entry as u32);
    }
    entries.sort_unstable();
    if longest > ENTRY_BYTES { Some(depth + ENTRY_BYTES) } else { None }
}

/// Keys that cut all keys into numbered ranges. Each split point is also a range by itself, so a key that is very
/// common needs no sorting: the points 10 and 20 give the five ranges `..10`, `10`, `11..20`, `20` and `21..`.
pub struct SplitPoints {
    /// What they all start with.
    start: Vec<u8>,
    /// The rest of each, in order, and its prefix.
    rests: Vec<Vec<u8>>,
    prefixes: Vec<u128>,
}

impl SplitPoints {
    /// About `count` ranges with as many of the sample's keys each. There is at least one bound.
    pub fn of_sample(sample: &EncodedRows, count: usize) -> SplitPoints {
        let order = sorted_indices(sample);
        let at = |bound: usize| sample.row(order.value(bound * order.len() / count.max(2)) as usize).data();
        let mut keys: Vec<&[u8]> = (1..count.max(2)).map(at).collect();
        keys.dedup();
        let shared = shared_length(keys.iter().copied());
        let rests: Vec<Vec<u8>> = keys.iter().map(|key| key[shared..].to_vec()).collect();
        SplitPoints {
            start: keys[0][..shared].to_vec(),
            prefixes: rests.iter().map(|rest| prefix(rest)).collect(),
            rests,
        }
    }

    pub fn range_count(&self) -> usize {
        2 * self.rests.len() + 1
    }

    pub fn has_one_key(range: usize) -> bool {
        range % 2 == 1
    }

    pub fn ranges_of(&self, keys: &EncodedRows) -> Vec<u32> {
        keys.iter().map(|key| self.range_of(key.data()) as u32).collect()
    }

    #[inline]
    fn range_of(&self, key: &[u8]) -> usize {
        let Some(rest) = key.strip_prefix(&self.start[..]) else {
            return if key < &self.start[..] { 0 } else { self.range_count() - 1 };
        };
        let own = prefix(rest);
        let below = self.prefixes.partition_point(|&bound| bound < own);
        if self.prefixes.get(below) != Some(&own) {
            return 2 * below;
        }
        match self.rests[below..].binary_search_by(|bound| bound[..].cmp(rest)) {
            Ok(equal) => 2 * (below + equal) + 1,
            Err(above) => 2 * (below + above),
        }
    }
}
