//! Picks, joins and rearranges the values of arrays. Arrow's kernels do the work; they cannot fail on our types.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, LargeListArray, PrimitiveArray, Scalar, StringViewArray, StructArray,
    UInt32Array, downcast_primitive_array, new_empty_array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{ArrowPrimitiveType, DataType};

use crate::data::{Column, Rows, Type};

const KNOWN_TYPE: &str = "Arrow can select from every type of the language";

pub fn indices_of(mask: &BooleanBuffer) -> UInt32Array {
    let mut indices = Vec::with_capacity(mask.count_set_bits());
    indices.extend(mask.set_indices_u32());
    UInt32Array::from(indices)
}

/// The positions of the ones among zeros and ones. No branch depends on them.
pub fn indices_of_bytes(bits: &[u8]) -> UInt32Array {
    /// For each eight bits, the positions of those that are set.
    static POSITIONS: [[u32; 8]; 256] = {
        let mut positions = [[0; 8]; 256];
        let mut byte = 0;
        while byte < 256 {
            let (mut bit, mut count) = (0, 0);
            while bit < 8 {
                positions[byte][count] = bit;
                count += byte >> bit & 1;
                bit += 1;
            }
            byte += 1;
        }
        positions
    };
    let (mut indices, mut count) = (vec![0u32; bits.len() + 8], 0);
    let (eights, rest) = bits.as_chunks::<8>();
    let last = std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0));
    for (first, eight) in (0u32..).step_by(8).zip(eights.iter().chain([&last])) {
        let word = u64::from_le_bytes(*eight);
        // The first product gathers the eight bytes as the bits of its top byte, and the second adds them up there.
        let positions = POSITIONS[(word.wrapping_mul(0x0102_0408_1020_4080) >> 56) as usize];
        indices[count..count + 8].copy_from_slice(&positions.map(|position| first + position));
        count += (word.wrapping_mul(0x0101_0101_0101_0101) >> 56) as usize;
    }
    indices.truncate(count);
    indices.into()
}

/// A null index gives a null.
pub fn take(array: &ArrayRef, indices: &UInt32Array) -> ArrayRef {
    if array.is_empty() {
        return new_null_array(array.data_type(), indices.len());
    }
    let taken = arrow::compute::take(array, indices, None).expect(KNOWN_TYPE);
    match taken.as_string_view_opt() {
        Some(strings) if indices.null_count() > 0 && !strings.data_buffers().is_empty() => {
            Arc::new(with_empty_nulls(strings))
        }
        _ => taken,
    }
}

/// A null would otherwise be counted, and copied, as the string that lies under it.
fn with_empty_nulls(strings: &StringViewArray) -> StringViewArray {
    let view = |(row, &view): (usize, &u128)| if strings.is_valid(row) { view } else { 0 };
    let views = strings.views().iter().enumerate().map(view).collect();
    StringViewArray::new(views, strings.data_buffers().to_vec(), strings.nulls().cloned())
}

pub fn take_rows(rows: &Rows, indices: &UInt32Array) -> Rows {
    Rows::new(rows.columns.iter().map(|column| take(column, indices)).collect(), indices.len())
}

/// The reverse of `take`: puts the values at these positions among `len` rows, with nulls between.
pub fn scatter(values: &ArrayRef, positions: &UInt32Array, len: usize) -> ArrayRef {
    let (mut sources, mut is_filled) = (vec![0u32; len], vec![false; len]);
    for (source, &position) in (0u32..).zip(positions.values()) {
        (sources[position as usize], is_filled[position as usize]) = (source, true);
    }
    take(values, &UInt32Array::new(sources.into(), Some(NullBuffer::from(is_filled))))
}

pub fn concat(arrays: &[ArrayRef], ty: &Type) -> ArrayRef {
    if arrays.is_empty() { new_empty_array(&ty.to_arrow()) } else { concat_some(arrays.iter()) }
}

pub fn concat_some<'a>(arrays: impl Iterator<Item = &'a ArrayRef>) -> ArrayRef {
    arrow::compute::concat(&arrays.map(|array| array.as_ref()).collect::<Vec<_>>()).expect(KNOWN_TYPE)
}

/// With no input, the result has no columns.
pub fn concat_rows(inputs: &[Rows]) -> Rows {
    let width = inputs.first().map_or(0, |rows| rows.columns.len());
    let columns = (0..width).map(|column| concat_some(inputs.iter().map(|rows| &rows.columns[column])));
    Rows::new(columns.collect(), inputs.iter().map(|rows| rows.len).sum())
}

/// For each row, `then` where the mask is set and `otherwise` where it is not.
pub fn choose(mask: &BooleanBuffer, then: &Column, otherwise: &Column) -> Column {
    match mask.count_set_bits() {
        count if count == mask.len() || then.stored().data_type().is_null() => return then.clone(),
        0 => return otherwise.clone(),
        _ => {}
    }
    let stored = then.stored();
    Column::Array(downcast_primitive_array!(
        stored => choose_primitives(mask, stored, then, otherwise),
        _ => {
            let mask = BooleanArray::new(mask.clone(), None);
            match (then, otherwise) {
                (Column::Constant(a), Column::Constant(b)) => {
                    zip(&mask, &Scalar::new(a), &Scalar::new(b)).expect(KNOWN_TYPE)
                }
                _ => {
                    let pick = |(row, is_set)| if is_set { (0, then.index(row)) } else { (1, otherwise.index(row)) };
                    let picks: Vec<_> = mask.values().iter().enumerate().map(pick).collect();
                    arrow::compute::interleave(&[then.stored(), otherwise.stored()], &picks).expect(KNOWN_TYPE)
                }
            }
        }
    ))
}

fn choose_primitives<T: ArrowPrimitiveType>(
    mask: &BooleanBuffer,
    like: &PrimitiveArray<T>,
    then: &Column,
    otherwise: &Column,
) -> ArrayRef {
    let rows = mask.len();
    let mut values = match otherwise.stored().as_primitive::<T>().values() {
        constant if otherwise.is_constant() => vec![constant[0]; rows],
        values => values.to_vec(),
    };
    let chosen = like.values();
    match then {
        Column::Constant(_) => mask.set_indices().for_each(|row| values[row] = chosen[0]),
        Column::Array(_) => mask.set_indices().for_each(|row| values[row] = chosen[row]),
    }
    let validity = |column: &Column| match column.stored().nulls().filter(|nulls| nulls.null_count() > 0) {
        None => BooleanBuffer::new_set(rows),
        Some(_) if column.is_constant() => BooleanBuffer::new_unset(rows),
        Some(nulls) => nulls.inner().clone(),
    };
    let nulls = NullBuffer::new(&(mask & &validity(then)) | &(&!mask & &validity(otherwise)));
    let nulls = Some(nulls).filter(|nulls| nulls.null_count() > 0);
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(like.data_type().clone()))
}

/// Strings are views into whole chunks of input. Before rows are kept, this copies those that use little of theirs.
pub fn compact(array: &ArrayRef) -> ArrayRef {
    compact_beyond(array, 2)
}

/// Copies the strings that pin more than this many times their own size.
fn compact_beyond(array: &ArrayRef, factor: usize) -> ArrayRef {
    let compact = |array: &ArrayRef| compact_beyond(array, factor);
    match array.data_type() {
        DataType::Utf8View => {
            let strings = array.as_string_view();
            let pinned: usize = strings.data_buffers().iter().map(|buffer| buffer.capacity().max(buffer.len())).sum();
            let is_wasteful = pinned > factor * strings.total_buffer_bytes_used() || strings.data_buffers().len() > 16;
            if is_wasteful { Arc::new(strings.gc()) } else { array.clone() }
        }
        DataType::LargeList(_) => {
            let (item, offsets, values, nulls) = array.as_list::<i64>().clone().into_parts();
            let (first, last) = (offsets[0], offsets[offsets.len() - 1]);
            let values = compact(&values.slice(first as usize, (last - first) as usize));
            Arc::new(LargeListArray::new(item, OffsetBuffer::from_lengths(offsets.lengths()), values, nulls))
        }
        DataType::Struct(fields) if !fields.is_empty() => {
            let (fields, columns, nulls) = array.as_struct().clone().into_parts();
            Arc::new(StructArray::new(fields, columns.iter().map(compact).collect(), nulls))
        }
        _ => array.clone(),
    }
}

pub fn compact_rows(rows: &Rows) -> Rows {
    Rows::new(rows.columns.iter().map(compact).collect(), rows.len)
}

/// A record's fields, each null where the record is.
pub fn record_parts(records: &ArrayRef) -> Vec<ArrayRef> {
    let parts = records.as_struct().columns().iter();
    let Some(nulls) = records.nulls().filter(|nulls| nulls.null_count() > 0) else { return parts.cloned().collect() };
    let rows = UInt32Array::new((0..records.len() as u32).collect(), Some(nulls.clone()));
    parts.map(|part| take(part, &rows)).collect()
}

/// Every element of some lists, in order, and the row of the list that each came from.
pub fn flatten(lists: &ArrayRef) -> (ArrayRef, UInt32Array) {
    let lists = lists.as_list::<i64>();
    let offsets = lists.offsets();
    let (first, last) = (offsets[0] as usize, offsets[lists.len()] as usize);
    let mut owners = Vec::with_capacity(last - first);
    for (row, length) in offsets.lengths().enumerate() {
        owners.extend(std::iter::repeat_n(row as u32, length));
    }
    let elements = lists.values().slice(first, last - first);
    // Arrow lets a null list cover elements.
    let covers_elements =
        |nulls: &&NullBuffer| (!nulls.inner()).set_indices().any(|row| offsets[row] < offsets[row + 1]);
    let Some(nulls) = lists.nulls().filter(covers_elements) else { return (elements, owners.into()) };
    let kept =
        indices_of(&BooleanBuffer::collect_bool(owners.len(), |element| nulls.is_valid(owners[element] as usize)));
    owners.retain(|&row| nulls.is_valid(row as usize));
    (take(&elements, &kept), owners.into())
}

/// A stable counting sort: the rows of each bucket in turn, and where each bucket starts (with the end last).
pub fn bucket_order(buckets: &[u32], bucket_count: usize) -> (UInt32Array, Vec<usize>) {
    let (order, starts) = counting_sort(buckets, bucket_count, |row| row);
    (order.into(), starts)
}

/// As [`bucket_order`], with an item in the place of each row.
#[inline]
pub fn counting_sort<T: Clone + Default>(
    buckets: &[u32],
    bucket_count: usize,
    item: impl Fn(u32) -> T,
) -> (Vec<T>, Vec<usize>) {
    let mut starts = vec![0usize; bucket_count + 2];
    // Counts go two slots on, so that after summing, slot `bucket + 1` is the bucket's start. Placing the rows then
    // moves that slot to the bucket's end, which is the start of the next.
    for &bucket in buckets {
        starts[bucket as usize + 2] += 1;
    }
    for slot in 2..starts.len() {
        starts[slot] += starts[slot - 1];
    }
    let mut order = vec![T::default(); buckets.len()];
    for (row, &bucket) in (0u32..).zip(buckets) {
        let next = &mut starts[bucket as usize + 1];
        order[*next] = item(row);
        *next += 1;
    }
    starts.pop();
    (order, starts)
}

/// The rows of each bucket that has any.
pub fn split_rows(rows: &Rows, buckets: &[u32], bucket_count: usize) -> Vec<(u32, Rows)> {
    let (order, starts) = bucket_order(buckets, bucket_count);
    let filled = (0u32..).zip(starts.windows(2)).filter(|(_, range)| range[0] < range[1]);
    filled.map(|(bucket, range)| (bucket, take_rows(rows, &order.slice(range[0], range[1] - range[0])))).collect()
}

/// A list for each group, of its values in their order.
pub fn lists_by_group(values: &ArrayRef, groups: &[u32], group_count: usize, element: &Type) -> ArrayRef {
    let (order, starts) = bucket_order(groups, group_count);
    let offsets = OffsetBuffer::new(starts.iter().map(|&start| start as i64).collect());
    Arc::new(LargeListArray::new(element.arrow_item(), offsets, take(values, &order), None))
}

/// The bytes of an array's own values, however large the buffers that it shares with others.
pub fn used_bytes(array: &ArrayRef) -> usize {
    match array.data_type() {
        DataType::Utf8View => {
            let strings = array.as_string_view();
            let long_bytes = if strings.data_buffers().is_empty() { 0 } else { strings.total_buffer_bytes_used() };
            size_of::<u128>() * array.len() + long_bytes
        }
        DataType::LargeList(_) => {
            let (lists, offsets) = (array.as_list::<i64>(), array.as_list::<i64>().offsets());
            let (first, last) = (offsets[0] as usize, offsets[lists.len()] as usize);
            size_of::<i64>() * lists.len() + used_bytes(&lists.values().slice(first, last - first))
        }
        DataType::Struct(_) => array.as_struct().columns().iter().map(used_bytes).sum(),
        DataType::Boolean => array.len().div_ceil(8),
        other => other.primitive_width().unwrap_or(0) * array.len(),
    }
}

pub fn used_bytes_of_rows(rows: &Rows) -> usize {
    rows.columns.iter().map(used_bytes).sum()
}

/// Consecutive slices, each of which uses at most `max_bytes` or is a single row.
pub fn chunks_by_bytes(rows: Rows, max_bytes: usize) -> impl Iterator<Item = Rows> {
    let mut next = Some(rows);
    let mut later_halves = Vec::new();
    std::iter::from_fn(move || {
        let mut rows = next.take().or_else(|| later_halves.pop())?;
        while rows.len > 1 && used_bytes_of_rows(&rows) > max_bytes {
            let half = rows.len / 2;
            later_halves.push(rows.slice(half, rows.len - half));
            rows = rows.slice(0, half);
        }
        Some(rows)
    })
}

/// The bytes that an array's strings keep alive and do not use. It is for an array that [`compact`] has returned.
pub fn unused_string_bytes(array: &ArrayRef) -> usize {
    match array.data_type() {
        DataType::Utf8View => {
            let strings = array.as_string_view();
            let pinned: usize = strings.data_buffers().iter().map(|buffer| buffer.capacity().max(buffer.len())).sum();
            if pinned == 0 { 0 } else { pinned.saturating_sub(strings.total_buffer_bytes_used()) }
        }
        DataType::LargeList(_) => unused_string_bytes(array.as_list::<i64>().values()),
        DataType::Struct(_) => array.as_struct().columns().iter().map(unused_string_bytes).sum(),
        _ => 0,
    }
}

/// [`used_bytes`] of every column, and what an array takes however few its rows are.
pub fn bytes_of_rows(rows: &Rows) -> usize {
    const PER_ARRAY: usize = 192;
    rows.columns.iter().map(|column| PER_ARRAY + used_bytes(column)).sum()
}

/// A copy whose strings hold no bytes but their own, since Arrow IPC writes whole every buffer that they point into.
pub fn compact_fully(array: &ArrayRef) -> ArrayRef {
    compact_beyond(array, 1)
}
