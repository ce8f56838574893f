//! The hash that assigns rows to partitions. Equal values hash alike in every batch, run and process, so it has no
//! random seed.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, DurationMicrosecondType, Float64Type, Int64Type, TimestampMicrosecondType,
};

use super::order::canonical;
use super::views::INLINE_BYTES;
use crate::data::Share;

const NULL: u64 = 0x6e75_6c6c_6e75_6c6c;

/// Folds a word into a hash. Both halves of a wide product count, so every bit moves every other.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

#[inline(always)]
fn mix_wide(hash: u64, wide: u128) -> u64 {
    mix(mix(hash, wide as u64), (wide >> 64) as u64)
}

/// A hash for each row of these columns.
pub fn hash_rows(columns: &[ArrayRef], rows: usize) -> Vec<u64> {
    let mut hashes = vec![0; rows];
    columns.iter().for_each(|column| add_column(&mut hashes, column));
    // One product leaves consecutive ints in a pattern, which a sketch or a remainder would show.
    hashes.iter_mut().for_each(|hash| *hash = mix(*hash, 0));
    hashes
}

/// Which of `count` buckets a hash falls in, by its high bits.
#[inline]
pub fn bucket(hash: u64, count: usize) -> u32 {
    ((u128::from(hash) * count as u128) >> 64) as u32
}

/// The partition of each row, as a repartition by these keys sends it.
pub fn partitions_of(keys: &[ArrayRef], rows: usize, partitions: u32) -> Vec<u32> {
    hash_rows(keys, rows).into_iter().map(|hash| bucket(hash, partitions as usize)).collect()
}

/// Keys fall into this many groups, and each process of a cluster owns a range of the groups.
const KEY_GROUPS: usize = 4096;

/// The process that owns each row's key. Process 0 owns the one key that has no columns.
pub fn owners_of(keys: &[ArrayRef], rows: usize, share: Share) -> Vec<u32> {
    if keys.is_empty() || share.count == 1 {
        return vec![0; rows];
    }
    // The hash is mixed again, so that a process gets keys of every partition and every shard.
    let groups = hash_rows(keys, rows).into_iter().map(|hash| bucket(mix(hash, 1), KEY_GROUPS));
    groups.map(|group| (group as usize * share.count / KEY_GROUPS) as u32).collect()
}

/// The rows whose keys this process owns.
pub fn owned_rows(keys: &[ArrayRef], rows: usize, share: Share) -> BooleanBuffer {
    let owners = owners_of(keys, rows, share);
    BooleanBuffer::collect_bool(rows, |row| owners[row] as usize == share.index)
}

fn add_column(hashes: &mut [u64], column: &ArrayRef) {
    let nulls = column.logical_nulls().filter(|nulls| nulls.null_count() > 0);
    // The loops below also hash whatever lies under a null, so the hashes of those rows are saved, and redone after.
    let null_rows: Vec<(usize, u64)> = match nulls {
        Some(nulls) => (!nulls.inner()).set_indices().map(|row| (row, hashes[row])).collect(),
        None => Vec::new(),
    };
    match column.data_type() {
        DataType::Boolean => add(hashes, column.as_boolean().values().iter(), |hash, value| mix(hash, value.into())),
        DataType::Int64 => add_ints(hashes, column.as_primitive::<Int64Type>().values()),
        DataType::Timestamp(..) => add_ints(hashes, column.as_primitive::<TimestampMicrosecondType>().values()),
        DataType::Duration(_) => add_ints(hashes, column.as_primitive::<DurationMicrosecondType>().values()),
        DataType::Date32 => add_ints(hashes, column.as_primitive::<Date32Type>().values()),
        DataType::Float64 => {
            add(hashes, column.as_primitive::<Float64Type>().values(), |hash, &value| {
                mix(hash, canonical(value).to_bits())
            });
        }
        DataType::Decimal128(..) => {
            add(hashes, column.as_primitive::<Decimal128Type>().values(), |hash, &value| mix_wide(hash, value as u128));
        }
        DataType::Utf8View => {
            let strings = column.as_string_view();
            add(hashes, strings.views().iter().enumerate(), |hash, (row, &view)| match view as u32 as usize {
                0..=INLINE_BYTES => mix_wide(hash, view),
                _ if strings.is_null(row) => hash,
                _ => mix_long(hash, strings.value(row).as_bytes()),
            });
        }
        DataType::LargeList(_) => {
            let lists = column.as_list::<i64>();
            let (first, last) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
            let elements = hash_rows(&[lists.values().slice(first, last - first)], last - first);
            add(hashes, lists.offsets().windows(2), |hash, range| {
                let elements = &elements[range[0] as usize - first..range[1] as usize - first];
                elements.iter().fold(mix(hash, elements.len() as u64), |hash, &element| mix(hash, element))
            });
        }
        DataType::Struct(_) => column.as_struct().columns().iter().for_each(|part| add_column(hashes, part)),
        _ => {}
    }
    for (row, before) in null_rows {
        hashes[row] = mix(before, NULL);
    }
}

#[inline(always)]
fn add<T>(hashes: &mut [u64], values: impl IntoIterator<Item = T>, step: impl Fn(u64, T) -> u64) {
    hashes.iter_mut().zip(values).for_each(|(hash, value)| *hash = step(*hash, value));
}

fn add_ints<T: Copy + Into<i64>>(hashes: &mut [u64], values: &[T]) {
    add(hashes, values, |hash, &value| mix(hash, value.into() as u64));
}

/// For eight bytes or more. The last word overlaps the one before, in place of padding.
fn mix_long(hash: u64, bytes: &[u8]) -> u64 {
    let (words, _) = bytes.as_chunks::<8>();
    let words = words.iter().chain(bytes.last_chunk::<8>());
    words.fold(mix(hash, bytes.len() as u64), |hash, word| mix(hash, u64::from_le_bytes(*word)))
}
