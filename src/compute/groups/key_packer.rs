//! Packs keys into words, such that equal keys have equal words, and unpacks them again.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, NullArray, PrimitiveArray, StringViewArray,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, DurationMicrosecondType, Float64Type, Int64Type,
    TimestampMicrosecondType,
};

use super::interner::Interner;
use crate::compute::order::{KeyEncoder, canonical};
use crate::compute::views::INLINE_BYTES;
use crate::data::Type;

pub struct KeyPacker {
    parts: Vec<KeyPart>,
    value_words: usize,
    /// Words with a bit for each part that is null. There are none until a null is met.
    null_words: usize,
    interner: Interner,
}

struct KeyPart {
    ty: Type,
    /// Its first word in the key.
    offset: usize,
    /// A list or record is encoded as bytes, and then kept as a string is.
    nested: Option<KeyEncoder>,
}

fn word_count(ty: &Type) -> usize {
    match ty {
        Type::Decimal { .. } | Type::String | Type::List(_) | Type::Record(_) => 2,
        _ => 1,
    }
}

impl KeyPacker {
    pub fn new(types: &[Type]) -> KeyPacker {
        let mut value_words = 0;
        let part = |ty: &Type| {
            let offset = value_words;
            value_words += word_count(ty);
            let nested = match ty {
                Type::List(_) | Type::Record(_) => Some(KeyEncoder::new([(ty, false)])),
                _ => None,
            };
            KeyPart { ty: ty.clone(), offset, nested }
        };
        let parts = types.iter().map(part).collect();
        KeyPacker { parts, value_words, null_words: 0, interner: Interner::default() }
    }

    pub fn width(&self) -> usize {
        self.value_words + self.null_words
    }

    pub fn interned_bytes(&self) -> usize {
        self.interner.bytes()
    }

    /// The key of each row, in `buffer` unless a column already is that. This may raise the width.
    pub fn words<'a>(&mut self, columns: &'a [ArrayRef], rows: usize, buffer: &'a mut Vec<u64>) -> &'a [u64] {
        if let [column] = columns
            && self.null_words == 0
            && column.null_count() == 0
            && let Some(words) = own_words(column)
        {
            return words;
        }
        self.encode(columns, rows, buffer);
        buffer
    }

    fn encode(&mut self, columns: &[ArrayRef], rows: usize, words: &mut Vec<u64>) {
        if columns.iter().any(|column| column.null_count() > 0) {
            self.null_words = self.parts.len().div_ceil(64);
        }
        let width = self.width();
        if self.null_words > 0 {
            words.clear();
        }
        words.resize(rows * width, 0);
        for (position, (part, column)) in self.parts.iter().zip(columns).enumerate() {
            part.encode(column, words.chunks_exact_mut(width), &mut self.interner);
            for row in column.nulls().map(|nulls| !nulls.inner()).iter().flat_map(BooleanBuffer::set_indices) {
                let key = &mut words[row * width..][..width];
                key[part.offset..][..word_count(&part.ty)].fill(0);
                key[self.value_words + position / 64] |= 1 << (position % 64);
            }
        }
    }

    pub fn decode(mut self, words: &[u64], rows: usize) -> Vec<ArrayRef> {
        let (width, buffers) = (self.width(), std::mem::take(&mut self.interner).into_buffers());
        let column = |(position, part): (usize, &KeyPart)| {
            let is_valid =
                |row: usize| words[row * width + self.value_words + position / 64] & (1 << (position % 64)) == 0;
            let nulls = if self.null_words > 0 {
                Some(NullBuffer::new(BooleanBuffer::collect_bool(rows, is_valid)))
            } else {
                None
            };
            let keys = words.chunks_exact(width).map(|key| &key[part.offset..]);
            part.decode(keys, nulls.filter(|nulls| nulls.null_count() > 0), &buffers)
        };
        self.parts.iter().enumerate().map(column).collect()
    }
}

/// A column that already is packed keys: the values of ints, or the views of strings that are all short.
fn own_words(column: &ArrayRef) -> Option<&[u64]> {
    match column.as_string_view_opt() {
        Some(strings) if is_all_inline(strings) => Some(strings.views().inner().typed_data()),
        Some(_) => None,
        None => Some(column.as_primitive_opt::<Int64Type>()?.values().inner().typed_data()),
    }
}

fn is_all_inline(strings: &StringViewArray) -> bool {
    strings.data_buffers().is_empty()
        || strings.views().iter().fold(0, |longest, &view| longest.max(view as u32)) as usize <= INLINE_BYTES
}

impl KeyPart {
    fn encode(&self, column: &ArrayRef, keys: std::slice::ChunksExactMut<u64>, interner: &mut Interner) {
        let offset = self.offset;
        let put_wide =
            |key: &mut [u64], wide: u128| key[offset..offset + 2].copy_from_slice(&[wide as u64, (wide >> 64) as u64]);
        macro_rules! put {
            ($arrow_type:ty, $to_word:expr) => {
                keys.zip(column.as_primitive::<$arrow_type>().values())
                    .for_each(|(key, &value)| key[offset] = $to_word(value))
            };
        }
        match (&self.ty, &self.nested) {
            (_, Some(encoder)) => {
                let encoded = encoder.encode(std::slice::from_ref(column));
                keys.zip(encoded.iter()).for_each(|(key, row)| put_wide(key, interner.view(row.data())));
            }
            (Type::Bool, _) => {
                keys.zip(column.as_boolean().values()).for_each(|(key, value)| key[offset] = value.into())
            }
            (Type::Int, _) => put!(Int64Type, |value| value as u64),
            (Type::Float, _) => put!(Float64Type, |value| canonical(value).to_bits()),
            (Type::Date, _) => put!(Date32Type, |value| value as u64),
            (Type::Timestamp, _) => put!(TimestampMicrosecondType, |value| value as u64),
            (Type::Duration, _) => put!(DurationMicrosecondType, |value| value as u64),
            (Type::Decimal { .. }, _) => {
                keys.zip(column.as_primitive::<Decimal128Type>().values())
                    .for_each(|(key, &value)| put_wide(key, value as u128));
            }
            (Type::String, _) if is_all_inline(column.as_string_view()) => {
                keys.zip(column.as_string_view().views()).for_each(|(key, &view)| put_wide(key, view));
            }
            (Type::String, _) => {
                keys.zip(interner.views(column.as_string_view())).for_each(|(key, view)| put_wide(key, view));
            }
            _ => keys.for_each(|key| key[offset] = 0),
        }
    }

    fn decode<'a>(
        &self,
        keys: impl ExactSizeIterator<Item = &'a [u64]>,
        nulls: Option<NullBuffer>,
        buffers: &[arrow::buffer::Buffer],
    ) -> ArrayRef {
        let wide = |key: &[u64]| u128::from(key[0]) | u128::from(key[1]) << 64;
        let ty = &self.ty;
        match (ty, &self.nested) {
            (_, Some(encoder)) => {
                let encoded = BinaryViewArray::new(keys.map(wide).collect(), buffers.to_vec(), nulls);
                let null = encoder.encode(&[arrow::array::new_null_array(&ty.to_arrow(), 1)]);
                encoder.decode(encoded.iter().map(|bytes| bytes.unwrap_or(null.row(0).data()))).remove(0)
            }
            (Type::Bool, _) => Arc::new(BooleanArray::new(keys.map(|key| key[0] != 0).collect(), nulls)),
            (Type::Int, _) => primitives::<Int64Type>(keys.map(|key| key[0] as i64), nulls, ty),
            (Type::Float, _) => primitives::<Float64Type>(keys.map(|key| f64::from_bits(key[0])), nulls, ty),
            (Type::Date, _) => primitives::<Date32Type>(keys.map(|key| key[0] as i32), nulls, ty),
            (Type::Timestamp, _) => primitives::<TimestampMicrosecondType>(keys.map(|key| key[0] as i64), nulls, ty),
            (Type::Duration, _) => primitives::<DurationMicrosecondType>(keys.map(|key| key[0] as i64), nulls, ty),
            (Type::Decimal { .. }, _) => primitives::<Decimal128Type>(keys.map(|key| wide(key) as i128), nulls, ty),
            // SAFETY: each view was a string's own, or points to the copy of one in `buffers`. Checking the text again takes
            // a tenth of the time to group by many strings.
            (Type::String, _) => {
                Arc::new(unsafe { StringViewArray::new_unchecked(keys.map(wide).collect(), buffers.into(), nulls) })
            }
            _ => Arc::new(NullArray::new(keys.len())),
        }
    }
}

fn primitives<T: ArrowPrimitiveType>(
    values: impl Iterator<Item = T::Native>,
    nulls: Option<NullBuffer>,
    ty: &Type,
) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(values.collect(), nulls).with_data_type(ty.to_arrow()))
}
