//! The plain values of a page or a dictionary, left as they are stored until some of them are taken.
//!
//! Numbers are read straight from the page, so a row that is filtered out costs nothing here.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, PrimitiveArray, StringViewArray, UInt32Array, new_null_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int64Type, TimeUnit,
    TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
};
use bytes::Bytes;
use parquet::basic::Type as PhysicalType;
use parquet::schema::types::ColumnDescriptor;

use crate::compute::select;
use crate::compute::simd::prefetch;
use crate::compute::views::{INLINE_BYTES, MAX_STRING_BYTES, view_from_head};

const PREFETCH_BYTES: usize = 1024;
/// The bits of a length that keep its bytes from being ASCII.
const NOT_ASCII: u32 = 0x8080_8080;

/// Which values to take.
#[derive(Clone)]
pub enum Selection {
    Consecutive(Range<usize>),
    /// Each is below the number of values, or is a null whose value is 0.
    Listed(UInt32Array),
}

impl Selection {
    pub fn len(&self) -> usize {
        match self {
            Selection::Consecutive(range) => range.len(),
            Selection::Listed(codes) => codes.len(),
        }
    }

    /// Only some of its rows, which are counted so that its first is `first`.
    pub fn narrowed(&self, rows: &[u32], first: u32) -> Selection {
        let rows = rows.iter().map(|row| (row - first) as usize);
        Selection::Listed(match self {
            Selection::Consecutive(range) => UInt32Array::from_iter_values(rows.map(|row| (range.start + row) as u32)),
            Selection::Listed(codes) => {
                let (all, nulls) = (&codes.values()[..], arrow::array::Array::nulls(codes));
                let nulls = nulls.map(|nulls| rows.clone().map(|row| nulls.is_valid(row)).collect());
                UInt32Array::new(rows.map(|row| all[row]).collect::<Vec<_>>().into(), nulls)
            }
        })
    }
}

type TakeFn = fn(&[u8], &Selection, &DataType) -> ArrayRef;

/// How a column's values are stored, and what they become.
#[derive(Clone)]
pub struct ValueLayout {
    data_type: DataType,
    encoding: PlainEncoding,
}

#[derive(Clone, Copy)]
enum PlainEncoding {
    Numbers { width: usize, take: TakeFn },
    BigEndianDecimals { width: usize },
    Strings,
}

impl ValueLayout {
    /// `None` for a type that is left to the library.
    pub fn of(column: &ColumnDescriptor, stated: &DataType) -> Option<ValueLayout> {
        use {DataType::*, PhysicalType::*, TimeUnit::*};
        macro_rules! numbers {
            ($stored:ty $(as $narrow:ty)? => $arrow:ty) => {
                PlainEncoding::Numbers {
                    width: size_of::<$stored>(),
                    take: |bytes, selection, data_type| {
                        take::<_, $arrow>(bytes, selection, data_type, |bytes| {
                            let value = <$stored>::from_le_bytes(bytes) $(as $narrow)?;
                            value.into()
                        })
                    },
                }
            };
        }
        let data_type = match stated {
            Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32 => Int64,
            other => other.clone(),
        };
        let encoding = match (column.physical_type(), stated) {
            (INT32, Int8) => numbers!(i32 as i8 => Int64Type),
            (INT32, Int16) => numbers!(i32 as i16 => Int64Type),
            (INT32, Int32) => numbers!(i32 => Int64Type),
            (INT32, UInt8) => numbers!(i32 as u8 => Int64Type),
            (INT32, UInt16) => numbers!(i32 as u16 => Int64Type),
            (INT32, UInt32) => numbers!(u32 => Int64Type),
            (INT32, Date32) => numbers!(i32 => Date32Type),
            (INT32, Decimal128(..)) => numbers!(i32 => Decimal128Type),
            (INT64, Int64) => numbers!(i64 => Int64Type),
            (INT64, Decimal128(..)) => numbers!(i64 => Decimal128Type),
            (INT64, Timestamp(Millisecond, _)) => numbers!(i64 => TimestampMillisecondType),
            (INT64, Timestamp(Microsecond, _)) => numbers!(i64 => TimestampMicrosecondType),
            (INT64, Timestamp(Nanosecond, _)) => numbers!(i64 => TimestampNanosecondType),
            (FLOAT, Float32) => numbers!(f32 => Float32Type),
            (DOUBLE, Float64) => numbers!(f64 => Float64Type),
            (FIXED_LEN_BYTE_ARRAY, Decimal128(..)) if (1..=16).contains(&column.type_length()) => {
                PlainEncoding::BigEndianDecimals { width: column.type_length() as usize }
            }
            (BYTE_ARRAY, Utf8View) => PlainEncoding::Strings,
            _ => return None,
        };
        Some(ValueLayout { data_type, encoding })
    }

    /// `None` unless the bytes hold so many values.
    pub fn values(&self, bytes: Bytes, len: usize) -> Option<PlainValues> {
        let buffer = match self.encoding {
            PlainEncoding::Numbers { width, .. } if bytes.len() / width < len => return None,
            PlainEncoding::Numbers { take, .. } => ValueBuffer::Bytes(bytes, take),
            PlainEncoding::BigEndianDecimals { width } => {
                let values = bytes.get(..len.checked_mul(width)?)?.chunks_exact(width).map(big_endian);
                ValueBuffer::Array(Arc::new(
                    Decimal128Array::from_iter_values(values).with_data_type(self.data_type.clone()),
                ))
            }
            PlainEncoding::Strings => ValueBuffer::Array(strings(bytes.into(), len)?),
        };
        Some(PlainValues { len, buffer, data_type: self.data_type.clone() })
    }
}

pub struct PlainValues {
    pub len: usize,
    buffer: ValueBuffer,
    data_type: DataType,
}

enum ValueBuffer {
    Bytes(Bytes, TakeFn),
    Array(ArrayRef),
}

impl PlainValues {
    pub fn take(&self, selection: &Selection) -> ArrayRef {
        match (&self.buffer, selection) {
            _ if self.len == 0 => new_null_array(&self.data_type, selection.len()),
            (ValueBuffer::Bytes(bytes, take), _) => take(bytes, selection, &self.data_type),
            (ValueBuffer::Array(array), Selection::Consecutive(range)) => array.slice(range.start, range.len()),
            (ValueBuffer::Array(array), Selection::Listed(codes)) => select::take(array, codes),
        }
    }
}

#[inline(always)]
fn take<const WIDTH: usize, T: ArrowPrimitiveType>(
    bytes: &[u8],
    selection: &Selection,
    data_type: &DataType,
    read: impl Fn([u8; WIDTH]) -> T::Native,
) -> ArrayRef {
    let stored = bytes.as_chunks::<WIDTH>().0;
    let (values, nulls): (Vec<_>, Option<NullBuffer>) = match selection {
        Selection::Consecutive(range) => (stored[range.clone()].iter().map(|&value| read(value)).collect(), None),
        Selection::Listed(codes) => {
            let values = codes.values().iter().map(|&code| read(stored[code as usize])).collect();
            (values, arrow::array::Array::nulls(codes).cloned())
        }
    };
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(data_type.clone()))
}

fn big_endian(bytes: &[u8]) -> i128 {
    bytes[1..].iter().fold(i128::from(bytes[0] as i8), |value, &byte| value << 8 | i128::from(byte))
}

/// Each string follows its length, in four bytes. Mostly those are ASCII, so that a whole run of strings is UTF-8 with
/// the lengths between them, and is checked at once.
fn strings(page: Buffer, len: usize) -> Option<ArrayRef> {
    if len > page.len() / 4 || page.len() > MAX_STRING_BYTES {
        return None;
    }
    let (bytes, mut views) = (&page[..], Vec::with_capacity(len));
    let (mut at, mut checked, mut longest) = (0, 0, 0);
    for _ in 0..len {
        let rest = bytes.get(at..)?;
        // Each length tells where the next is, so the processor cannot read ahead by itself.
        prefetch(rest.as_ptr().wrapping_add(PREFETCH_BYTES));
        let head =
            rest.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|byte| *rest.get(byte).unwrap_or(&0)));
        let head = u128::from_le_bytes(head);
        if head as u32 & NOT_ASCII != 0 {
            simdutf8::basic::from_utf8(&bytes[checked..at]).ok()?;
            checked = at + 4;
        }
        views.push(view_from_head(head, at + 4));
        longest = longest.max(head as u32 as usize);
        at += 4 + head as u32 as usize;
    }
    simdutf8::basic::from_utf8(bytes.get(checked..at)?).ok()?;
    // With no buffer, an array is known to hold only short strings.
    let buffers = if longest > INLINE_BYTES { vec![page] } else { Vec::new() };
    // SAFETY: each string lies in a run that is UTF-8, between ASCII bytes or the run's ends, and its view points to it.
    Some(Arc::new(unsafe { StringViewArray::new_unchecked(views.into(), buffers.into(), None) }))
}
