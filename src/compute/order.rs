//! The language's order: `-0.0` equals `0.0`, every NaN is one value above all numbers, and nulls come last.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeListArray, StructArray, UInt32Array};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Float64Type};
use arrow::row::{RowConverter, Rows as EncodedRows, SortField};
use rayon::slice::ParallelSliceMut;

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

/// The rows in the order of a stable sort by their keys. A caller that is one of several workers must not ask for
/// `all_threads`: while it waited for them it could be given another worker's job.
pub fn sorted_indices(keys: &EncodedRows, all_threads: bool) -> UInt32Array {
    const PREFIX_BYTES: usize = 20;
    const PARALLEL_FROM: usize = 1 << 16;
    /// Most comparisons end in the first bytes, so those are kept beside the index rather than behind it.
    #[derive(Clone, Copy)]
    struct Entry {
        prefix: (u64, u64, u32),
        row: u32,
    }
    let entry = |(row, key): (u32, arrow::row::Row)| {
        let (key, mut bytes) = (key.data(), [0u8; PREFIX_BYTES]);
        let length = key.len().min(PREFIX_BYTES);
        bytes[..length].copy_from_slice(&key[..length]);
        let word = |start: usize| u64::from_be_bytes(std::array::from_fn(|byte| bytes[start + byte]));
        Entry { prefix: (word(0), word(8), word(12) as u32), row }
    };
    let mut entries: Vec<Entry> = (0u32..).zip(keys.iter()).map(entry).collect();
    let prefix_is_whole = keys.lengths().all(|length| length <= PREFIX_BYTES);
    let compare = |a: &Entry, b: &Entry| {
        let rest =
            || if prefix_is_whole { Ordering::Equal } else { keys.row(a.row as usize).cmp(&keys.row(b.row as usize)) };
        a.prefix.cmp(&b.prefix).then_with(rest).then(a.row.cmp(&b.row))
    };
    if entries.len() < PARALLEL_FROM || !all_threads {
        entries.sort_unstable_by(compare)
    } else {
        entries.par_sort_unstable_by(compare)
    }
    entries.iter().map(|entry| entry.row).collect::<Vec<_>>().into()
}
