//! Guesses from a sample whether a column's values repeat enough for a dictionary. Building one that is of no use takes as
//! long as the rest of writing, and makes the file larger. A wrong guess costs only time or size.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use xxhash_rust::xxh3::xxh3_64;

/// A sample of a shorter column would cost more than it can save.
const MIN_ROWS: usize = 2048;

/// For strings and for numbers of 8 bytes. Any other column counts as repeating.
pub fn has_repeats(arrays: &[ArrayRef]) -> bool {
    let rows: usize = arrays.iter().map(|array| array.len()).sum();
    let data_type = arrays[0].data_type();
    if rows < MIN_ROWS || !(*data_type == DataType::LargeUtf8 || data_type.primitive_width() == Some(8)) {
        return true;
    }
    // If each value came twice, a sample of this size would have 8 equal pairs.
    let draws = 0..4 * rows.isqrt();
    let mut positions: Vec<usize> = draws.map(|draw| xxh3_64(&draw.to_le_bytes()) as usize % rows).collect();
    positions.sort_unstable();
    positions.dedup();

    let (mut hashes, mut start) = (Vec::new(), 0);
    for array in arrays {
        let end = positions.partition_point(|&position| position < start + array.len());
        let own = positions[hashes.len()..end].iter().map(|position| position - start);
        hashes.extend(hashes_at(array, own));
        start += array.len();
    }
    hashes.sort_unstable();
    hashes.windows(2).filter(|pair| pair[0] == pair[1]).count() >= 4
}

fn hashes_at(array: &ArrayRef, rows: impl Iterator<Item = usize>) -> Vec<u64> {
    if let Some(strings) = array.as_string_opt::<i64>() {
        return rows.map(|row| xxh3_64(strings.value(row).as_bytes())).collect();
    }
    let data = array.to_data();
    let words = data.buffer::<u64>(0);
    rows.map(|row| words[row]).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, LargeStringArray};

    use super::*;

    #[test]
    fn runs_and_cycles_repeat_and_ids_do_not() {
        type Value = fn(i64) -> i64;
        let cases: [(Value, bool); 4] =
            [(|n| n, false), (|n| n * 7919 % 99_991, false), (|n| n / 5, true), (|n| n % 5000, true)];
        for (value, repeats) in cases {
            let ints: ArrayRef = Arc::new(Int64Array::from_iter_values((0..50_000).map(value)));
            let strings = LargeStringArray::from_iter_values((0..50_000).map(|n| value(n).to_string()));
            for column in [ints, Arc::new(strings)] {
                assert_eq!(has_repeats(&[column.slice(0, 7), column.slice(7, 49_993)]), repeats);
            }
        }
    }
}
