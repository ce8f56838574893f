//! Digests of text, and a hash of any value.
//!
//! Programs store what `hash` gives, and choose samples by it, so its results may never change. That is why it does
//! not share the code that assigns rows to partitions.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{ArrowNativeType, DataType};
use md5::Md5;
use sha2::{Digest, Sha256};
use xxhash_rust::xxh3::xxh3_64;

use super::call::{Call, Values, body};
use super::definition::{FunctionDef, FunctionProperties, never};
use super::time::midnight;
use super::writer::TextWriter;
use crate::data::Type;

pub const FUNCTIONS: &[FunctionDef] = &[
    FunctionDef {
        name: "md5",
        usage: &["md5(s)"],
        help: "The MD5 digest of the string in UTF-8, in lower-case hexadecimal.",
        arity: 1..=1,
        signature: |call| call.fixed(&[Type::String], Type::String),
        can_fail: never,
        kernel: |_| body(hex_digest::<Md5>),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "sha256",
        usage: &["sha256(s)"],
        help: "The SHA-256 digest of the string in UTF-8, in lower-case hexadecimal.",
        arity: 1..=1,
        signature: |call| call.fixed(&[Type::String], Type::String),
        can_fail: never,
        kernel: |_| body(hex_digest::<Sha256>),
        properties: FunctionProperties::DEFAULT,
    },
    FunctionDef {
        name: "hash",
        usage: &["hash(x)"],
        help: "An int that is not negative, and is the same for equal values in every release.",
        arity: 1..=1,
        signature: |_| Ok(Type::Int),
        can_fail: never,
        kernel: |_| body(hash),
        properties: FunctionProperties::DEFAULT,
    },
];

fn hex_digest<D: Digest>(call: &mut Call) -> ArrayRef {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let (texts, mut hex) = (call.texts(0), String::new());
    let write = |writer: &mut TextWriter, row| {
        hex.clear();
        for &byte in D::digest(texts.get(row)).iter() {
            hex.extend([byte >> 4, byte & 15].map(|digit| char::from(DIGITS[usize::from(digit)])));
        }
        writer.push(&hex);
        Ok(())
    };
    TextWriter::write_rows(call, 2 * <D as Digest>::output_size() * call.rows, write).finish()
}

fn hash(call: &mut Call) -> ArrayRef {
    call.numbers(hash_each(&call.array(0)).into_iter().map(|hash| (hash >> 1) as i64).collect())
}

/// A null, which can only be a part of a list or a record, has the hash 0.
///
/// Where it can, a value keeps its hash when its type is widened, since an inferred type depends on the other rows.
fn hash_each(array: &ArrayRef) -> Vec<u64> {
    fn numbers<T: ArrowNativeType>(array: &ArrayRef, hash: impl Fn(T) -> u64) -> Vec<u64> {
        Values::<T>::of(array).0.iter().map(|&value| hash(value)).collect()
    }
    let mut hashes = match array.data_type() {
        DataType::Null => vec![0; array.len()],
        DataType::Boolean => array.as_boolean().values().iter().map(|value| hash_int(value.into())).collect(),
        DataType::Float64 => numbers(array, hash_float),
        &DataType::Decimal128(_, scale) => numbers(array, |digits| hash_decimal(digits, scale as u8)),
        DataType::Date32 => numbers(array, |date| hash_int(midnight(date))),
        DataType::Utf8View => array.as_string_view().bytes_iter().map(xxh3_64).collect(),
        DataType::LargeList(_) => hash_lists(array),
        DataType::Struct(_) => hash_records(array),
        _ => numbers(array, hash_int),
    };
    if let Some(nulls) = array.nulls() {
        (!nulls.inner()).set_indices().for_each(|row| hashes[row] = 0);
    }
    hashes
}

fn hash_int(value: i64) -> u64 {
    xxh3_64(&value.to_le_bytes())
}

fn hash_float(value: f64) -> u64 {
    const NAN_BITS: u64 = 0x7ff8 << 48;
    if value.fract() == 0.0 && (i64::MIN as f64..-(i64::MIN as f64)).contains(&value) {
        return hash_int(value as i64);
    }
    let bits = if value.is_nan() { NAN_BITS } else { value.to_bits() };
    xxh3_64(&bits.to_le_bytes())
}

fn hash_decimal(mut digits: i128, mut scale: u8) -> u64 {
    while scale > 0 && digits % 10 == 0 {
        (digits, scale) = (digits / 10, scale - 1);
    }
    match i64::try_from(digits) {
        Ok(whole) if scale == 0 => hash_int(whole),
        _ => {
            let mut bytes = [scale; 17];
            bytes[..16].copy_from_slice(&digits.to_le_bytes());
            xxh3_64(&bytes)
        }
    }
}

fn hash_lists(array: &ArrayRef) -> Vec<u64> {
    let lists = array.as_list::<i64>();
    let (first, last) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
    let hashes = hash_each(&lists.values().slice(first, last - first));
    let words: Vec<[u8; 8]> = hashes.into_iter().map(u64::to_le_bytes).collect();
    let of_list = |ends: &[i64]| xxh3_64(words[ends[0] as usize - first..ends[1] as usize - first].as_flattened());
    lists.offsets().windows(2).map(of_list).collect()
}

/// Fields are taken in the order of their names, since equal records may have them in any order.
fn hash_records(array: &ArrayRef) -> Vec<u64> {
    let records = array.as_struct();
    let mut fields: Vec<_> = records.fields().iter().zip(records.columns()).collect();
    fields.sort_by_key(|(field, _)| field.name());
    let columns: Vec<Vec<u64>> = fields.into_iter().map(|(_, column)| hash_each(column)).collect();
    let mut bytes = Vec::new();
    let of_record = |row: usize| {
        bytes.clear();
        bytes.extend(columns.iter().flat_map(|hashes| hashes[row].to_le_bytes()));
        xxh3_64(&bytes)
    };
    (0..records.len()).map(of_record).collect()
}
