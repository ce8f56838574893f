//! Values as ints that order alike, so that one loop can sort or search values of any type.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{
    DataType, Date32Type, DurationMicrosecondType, Float64Type, Int64Type, TimestampMicrosecondType,
};
use arrow::row::Rows as EncodedKeys;

use super::order::{KeyEncoder, float_rank, sorted_indices};
use super::select;
use crate::data::Type;

/// An int for each value, if the type has no more values than there are ints. A null gets any int.
pub fn ordinals(values: &ArrayRef) -> Option<ScalarBuffer<i64>> {
    Some(match values.data_type() {
        DataType::Int64 => values.as_primitive::<Int64Type>().values().clone(),
        DataType::Timestamp(..) => values.as_primitive::<TimestampMicrosecondType>().values().clone(),
        DataType::Duration(_) => values.as_primitive::<DurationMicrosecondType>().values().clone(),
        DataType::Date32 => values.as_primitive::<Date32Type>().values().iter().map(|&day| i64::from(day)).collect(),
        DataType::Float64 => {
            values.as_primitive::<Float64Type>().values().iter().map(|&value| float_rank(value)).collect()
        }
        _ => return None,
    })
}

/// Each value's position among the different values, in ascending order, and a row that has each of those.
pub fn dense_ranks(values: &ArrayRef, ty: &Type) -> (Vec<u32>, Vec<u32>) {
    rank_keys(&KeyEncoder::new([(ty, false)]).encode(std::slice::from_ref(values)))
}

fn rank_keys(keys: &EncodedKeys) -> (Vec<u32>, Vec<u32>) {
    let (mut ranks, mut rows) = (vec![0; keys.num_rows()], Vec::<u32>::new());
    for &row in sorted_indices(keys).values() {
        if rows.last().is_none_or(|&last| keys.row(last as usize) != keys.row(row as usize)) {
            rows.push(row);
        }
        ranks[row as usize] = rows.len() as u32 - 1;
    }
    (ranks, rows)
}

/// Some values of any type, in order. Other values get ints that compare with those of these as the values do: the
/// ones that are here get 1, 3, 5… and the ones between them 0, 2, 4…
pub struct Scale {
    encoder: KeyEncoder,
    keys: EncodedKeys,
    /// A row of `keys` for each different value.
    ascending: Vec<u32>,
}

impl Scale {
    /// Also gives the ints of these values.
    pub fn of(values: &ArrayRef, ty: &Type) -> (Scale, ScalarBuffer<i64>) {
        let encoder = KeyEncoder::new([(ty, false)]);
        let keys = encoder.encode(std::slice::from_ref(values));
        let (ranks, ascending) = rank_keys(&keys);
        (Scale { encoder, keys, ascending }, ranks.into_iter().map(|rank| 2 * i64::from(rank) + 1).collect())
    }

    pub fn ordinals(&self, values: &ArrayRef) -> ScalarBuffer<i64> {
        let keys = self.encoder.encode(std::slice::from_ref(values));
        let ordinal = |key| match self.ascending.binary_search_by(|&row| self.keys.row(row as usize).cmp(&key)) {
            Ok(equal) => 2 * equal as i64 + 1,
            Err(above) => 2 * above as i64,
        };
        keys.iter().map(ordinal).collect()
    }
}

/// The rows of each group in turn, in the order of a stable sort by their keys.
pub fn sort_within_groups(groups: &[u32], group_count: usize, keys: &[i64], is_descending: bool) -> UInt32Array {
    let (mut entries, starts) = entries_by_group(groups, group_count, keys, is_descending);
    for group in starts.windows(2) {
        entries[group[0]..group[1]].sort_unstable();
    }
    entries.iter().map(|entry| entry.row()).collect::<Vec<_>>().into()
}

/// A key and then a row, in one number, so that sorting entries is a stable sort of the rows.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SortEntry(i128);

impl SortEntry {
    pub fn key(self) -> i64 {
        (self.0 >> 64) as i64
    }

    pub fn row(self) -> u32 {
        self.0 as u32
    }
}

/// The entries of each group in turn, and where each group starts (with the end last). Descending keys are inverted.
pub fn entries_by_group(
    groups: &[u32],
    group_count: usize,
    keys: &[i64],
    is_descending: bool,
) -> (Vec<SortEntry>, Vec<usize>) {
    let flip = if is_descending { -1 } else { 0 };
    select::counting_sort(groups, group_count, |row| {
        SortEntry(i128::from(keys[row as usize] ^ flip) << 64 | i128::from(row))
    })
}

/// Marks each row whose value differs from that of the row before it.
pub fn mark_changes(values: &ArrayRef, ty: &Type, has_changed: &mut [bool]) {
    let Some(later) = has_changed.get_mut(1..) else { return };
    if values.null_count() == 0
        && let Some(ints) = ordinals(values)
    {
        for (has_changed, pair) in later.iter_mut().zip(ints.windows(2)) {
            *has_changed |= pair[0] != pair[1];
        }
    } else if *ty == Type::String {
        let differs =
            arrow::compute::kernels::cmp::distinct(&values.slice(0, later.len()), &values.slice(1, later.len()));
        differs.expect("strings can be compared").values().set_indices().for_each(|row| later[row] = true);
    } else {
        let keys = KeyEncoder::new([(ty, false)]).encode(std::slice::from_ref(values));
        for (row, has_changed) in later.iter_mut().enumerate() {
            *has_changed |= keys.row(row) != keys.row(row + 1);
        }
    }
}
