//! Picks, joins and rearranges the values of arrays. Arrow's kernels do the work; they cannot fail on our types.

use std::hint::select_unpredictable;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, LargeListArray, NullBufferBuilder, PrimitiveArray, Scalar, StringViewArray,
    StructArray, UInt32Array, downcast_primitive_array, new_empty_array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{ArrowPrimitiveType, DataType};
use foldhash::HashMap;

use super::simd::{low_bits, with_simd};
use super::views::INLINE_BYTES;
use crate::data::{Column, Rows, Type};

const KNOWN_TYPE: &str = "Arrow can select from every type of the language";

/// A list of this many numbers is sooner copied whole than a number at a time.
const LONG_LIST: usize = 32;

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

pub fn indices_of(mask: &BooleanBuffer) -> UInt32Array {
    indices_of_words(mask.bit_chunks().iter_padded(), mask.count_set_bits())
}

/// The positions of the ones among zeros and ones.
pub fn indices_of_bytes(bits: &[u8]) -> UInt32Array {
    let (blocks, rest) = bits.as_chunks::<64>();
    let last = std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0));
    let words: Vec<u64> = blocks.iter().chain([&last]).map(low_bits).collect();
    indices_of_words(words.iter().copied(), words.iter().map(|word| word.count_ones() as usize).sum())
}

/// The positions of `count` set bits. Within a word, no branch depends on them.
#[inline(always)]
fn indices_of_words(words: impl Iterator<Item = u64>, count: usize) -> UInt32Array {
    let (mut indices, mut filled) = (vec![0u32; count + 8], 0);
    with_simd!(
        #[inline(always)]
        || {
            for (start, word) in (0u32..).step_by(64).zip(words).filter(|(_, word)| *word != 0) {
                for (first, byte) in (start..).step_by(8).zip(word.to_le_bytes()) {
                    let positions = &POSITIONS[usize::from(byte)];
                    for (index, position) in indices[filled..filled + 8].iter_mut().zip(positions) {
                        *index = first + position;
                    }
                    filled += byte.count_ones() as usize;
                }
            }
        },
    );
    indices.truncate(count);
    indices.into()
}

/// A null index gives a null.
pub fn take(array: &ArrayRef, indices: &UInt32Array) -> ArrayRef {
    if array.is_empty() {
        return new_null_array(array.data_type(), indices.len());
    }
    if let Some(lists) = array.as_list_opt::<i64>()
        && u32::try_from(lists.values().len()).is_ok()
        && (lists.values().len() < LONG_LIST * lists.len() || !lists.values().data_type().is_primitive())
    {
        return take_lists(lists, indices);
    }
    if let Some(records) = array.as_struct_opt()
        && records.num_columns() > 0
    {
        let columns = records.columns().iter().map(|column| take(column, indices)).collect();
        return Arc::new(StructArray::new(records.fields().clone(), columns, take_nulls(records.nulls(), indices)));
    }
    match array.as_string_view_opt() {
        Some(strings) if indices.null_count() > 0 => Arc::new(take_strings_or_nulls(strings, indices)),
        _ => arrow::compute::take(array, indices, None).expect(KNOWN_TYPE),
    }
}

/// Arrow copies each list by itself, which is slow for short ones. This takes all their elements at once.
fn take_lists(lists: &LargeListArray, indices: &UInt32Array) -> ArrayRef {
    let (offsets, nulls) = (lists.value_offsets(), take_nulls(lists.nulls(), indices));
    let (mut ends, mut positions) = (Vec::with_capacity(indices.len() + 1), Vec::with_capacity(indices.len()));
    ends.push(0);
    for (row, &index) in indices.values().iter().enumerate() {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            positions.extend(offsets[index as usize] as u32..offsets[index as usize + 1] as u32);
        }
        ends.push(positions.len() as i64);
    }
    let DataType::LargeList(item) = lists.data_type() else { unreachable!("it is a list") };
    let elements = take(lists.values(), &positions.into());
    Arc::new(LargeListArray::new(item.clone(), OffsetBuffer::new(ends.into()), elements, nulls))
}

fn take_nulls(nulls: Option<&NullBuffer>, indices: &UInt32Array) -> Option<NullBuffer> {
    let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > 0) else { return indices.nulls().cloned() };
    let is_valid = |row: usize| indices.is_valid(row) && nulls.is_valid(indices.value(row) as usize);
    Some(NullBuffer::new(BooleanBuffer::collect_bool(indices.len(), is_valid)))
}

/// A null gets an empty view. It would otherwise be counted, and copied, as the string that lies under it.
fn take_strings_or_nulls(strings: &StringViewArray, indices: &UInt32Array) -> StringViewArray {
    let (all, nulls) = (&strings.views()[..], take_nulls(strings.nulls(), indices));
    // Any number may lie under a null index.
    let mut views: Vec<u128> = indices.values().iter().map(|&row| all[(row as usize).min(all.len() - 1)]).collect();
    if let Some(nulls) = &nulls {
        (!nulls.inner()).set_indices().for_each(|row| views[row] = 0);
    }
    // SAFETY: each view is the array's own or is empty. Checking the text again takes longer than the `take`.
    unsafe { StringViewArray::new_unchecked(views.into(), strings.data_buffers().clone(), nulls) }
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
    let nulls = if positions.len() == len { None } else { Some(NullBuffer::from(is_filled)) };
    take(values, &UInt32Array::new(sources.into(), nulls))
}

/// The rows whose bit is set.
pub fn filter_rows(rows: &Rows, is_kept: &BooleanBuffer) -> Rows {
    if is_kept.count_set_bits() == rows.len { rows.clone() } else { take_rows(rows, &indices_of(is_kept)) }
}

pub fn concat(arrays: &[ArrayRef], ty: &Type) -> ArrayRef {
    if arrays.is_empty() { new_empty_array(&ty.to_arrow()) } else { concat_some(arrays.iter()) }
}

pub fn concat_some<'a>(arrays: impl Iterator<Item = &'a ArrayRef>) -> ArrayRef {
    let arrays: Vec<&ArrayRef> = arrays.collect();
    match arrays[0].data_type() {
        _ if arrays.len() == 1 => arrays[0].clone(),
        DataType::Utf8View => concat_strings(&arrays),
        DataType::LargeList(item) => {
            let lengths = arrays.iter().flat_map(|lists| lists.as_list::<i64>().offsets().lengths());
            let elements: Vec<ArrayRef> = arrays.iter().map(|lists| covered_elements(lists)).collect();
            let (offsets, elements) = (OffsetBuffer::from_lengths(lengths), concat_some(elements.iter()));
            Arc::new(LargeListArray::new(item.clone(), offsets, elements, concat_nulls(&arrays)))
        }
        DataType::Struct(fields) if !fields.is_empty() => {
            let part = |position: usize| {
                let pieces: Vec<ArrayRef> =
                    arrays.iter().map(|array| array.as_struct().column(position).clone()).collect();
                concat_some(pieces.iter())
            };
            Arc::new(StructArray::new(fields.clone(), (0..fields.len()).map(part).collect(), concat_nulls(&arrays)))
        }
        _ => arrow::compute::concat(&arrays.iter().map(|array| array.as_ref()).collect::<Vec<_>>()).expect(KNOWN_TYPE),
    }
}

/// Arrow lists a buffer once for each array that has it. Joining parts of one array, round after round, would then
/// double the list each time.
fn concat_strings(arrays: &[&ArrayRef]) -> ArrayRef {
    let mut views = Vec::with_capacity(arrays.iter().map(|array| array.len()).sum());
    let (mut buffers, mut numbers) = (Vec::new(), HashMap::default());
    for array in arrays {
        let strings = array.as_string_view();
        let mut number_of = |buffer: &Buffer| {
            *numbers.entry((buffer.as_ptr(), buffer.len())).or_insert_with(|| {
                buffers.push(buffer.clone());
                buffers.len() as u32 - 1
            })
        };
        let renumbered: Vec<u32> = strings.data_buffers().iter().map(&mut number_of).collect();
        if renumbered.iter().copied().eq(0..renumbered.len() as u32) {
            views.extend_from_slice(strings.views());
            continue;
        }
        views.extend(strings.views().iter().map(|&view| {
            let old = (view >> 64) as u32;
            let new = renumbered[(old as usize).min(renumbered.len() - 1)];
            view ^ u128::from(select_unpredictable(view as u32 as usize > INLINE_BYTES, old ^ new, 0)) << 64
        }));
    }
    // SAFETY: each view points into the same buffer as before. Checking the text again takes longer than all the rest.
    Arc::new(unsafe { StringViewArray::new_unchecked(views.into(), buffers.into(), concat_nulls(arrays)) })
}

fn concat_nulls(arrays: &[&ArrayRef]) -> Option<NullBuffer> {
    let mut nulls = NullBufferBuilder::new(arrays.iter().map(|array| array.len()).sum());
    for array in arrays {
        match array.nulls() {
            Some(own) => nulls.append_buffer(own),
            None => nulls.append_n_non_nulls(array.len()),
        }
    }
    nulls.finish()
}

/// The elements that some lists cover. A slice of lists has those of the others too.
pub fn covered_elements(lists: &ArrayRef) -> ArrayRef {
    let lists = lists.as_list::<i64>();
    let (first, last) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
    lists.values().slice(first, last - first)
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

/// A record's fields, each null where the record is.
pub fn record_parts(records: &ArrayRef) -> Vec<ArrayRef> {
    let parts = records.as_struct().columns().iter();
    let Some(nulls) = records.nulls().filter(|nulls| nulls.null_count() > 0) else { return parts.cloned().collect() };
    let rows = UInt32Array::new((0..records.len() as u32).collect(), Some(nulls.clone()));
    parts.map(|part| take(part, &rows)).collect()
}

/// Every element of some lists, in order, and where each list starts among them.
pub fn elements_and_offsets(lists: &ArrayRef) -> (ArrayRef, OffsetBuffer<i64>) {
    let offsets = lists.as_list::<i64>().offsets();
    // Arrow lets a null list cover elements. A list that has been taken covers none.
    let covers_elements =
        |nulls: &NullBuffer| (!nulls.inner()).set_indices().any(|row| offsets[row] < offsets[row + 1]);
    if lists.nulls().is_some_and(covers_elements) {
        let rows = UInt32Array::new((0..lists.len() as u32).collect(), lists.nulls().cloned());
        return elements_and_offsets(&take(lists, &rows));
    }
    let from_zero = if offsets[0] == 0 { offsets.clone() } else { OffsetBuffer::from_lengths(offsets.lengths()) };
    (covered_elements(lists), from_zero)
}

/// Every element of some lists, in order, and the row of the list that each came from.
pub fn flatten(lists: &ArrayRef) -> (ArrayRef, UInt32Array) {
    let (elements, offsets) = elements_and_offsets(lists);
    let mut owners = Vec::with_capacity(elements.len());
    for (row, length) in offsets.lengths().enumerate() {
        owners.extend(std::iter::repeat_n(row as u32, length));
    }
    (elements, owners.into())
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
