//! The type that each column of PostgreSQL is copied as, and decoding its binary form. The server casts all others to text.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, LargeListArray, PrimitiveArray, StringViewArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, DurationMicrosecondType, Field, Float32Type, Float64Type,
    Int64Type, TimeUnit, TimestampMicrosecondType,
};
use postgres::types::{Kind, Type};

use crate::data::{MAX_DECIMAL_DIGITS, MICROS_PER_DAY};

/// PostgreSQL counts from the year 2000.
const EPOCH_DAYS: i32 = 10_957;
const MALFORMED: &str = "a value in an unknown form";

pub struct Column {
    pub name: String,
    pub layout: Layout,
    /// Whether it is a numeric that is read as a float.
    pub is_rounded: bool,
    described: (Type, i32),
}

pub enum Layout {
    Bool,
    Int,
    Float32,
    Float64,
    Decimal { precision: u8, scale: i8 },
    Date,
    Timestamp,
    Duration,
    Bytes,
    Text,
    List(Box<Layout>),
}

impl Column {
    /// A numeric that `schema:` gives a type is copied as text, from which any type can be made exactly.
    pub fn new(column: &postgres::Column, is_declared: bool) -> Column {
        let (mut is_rounded, modifier) = (false, column.type_modifier());
        let layout = Layout::of(column.type_(), &mut || match decimal_layout(modifier) {
            Some(decimal) => decimal,
            None if is_declared => Layout::Text,
            None => {
                is_rounded = true;
                Layout::Float64
            }
        });
        Column { name: column.name().into(), layout, is_rounded, described: (column.type_().clone(), modifier) }
    }

    pub fn describes(&self, column: &postgres::Column) -> bool {
        self.name == column.name() && self.described == (column.type_().clone(), column.type_modifier())
    }
}

/// A numeric's modifier holds its precision and its scale, if it has them.
fn decimal_layout(modifier: i32) -> Option<Layout> {
    let both = u32::try_from(modifier.checked_sub(4)?).ok()?;
    let (precision, scale) = (both >> 16, both & 0xffff);
    let fits = precision <= MAX_DECIMAL_DIGITS.into() && scale <= precision;
    if fits { Some(Layout::Decimal { precision: precision as u8, scale: scale as i8 }) } else { None }
}

impl Layout {
    fn of(ty: &Type, numeric: &mut dyn FnMut() -> Layout) -> Layout {
        match (ty.kind(), ty) {
            (Kind::Domain(base), _) => Layout::of(base, numeric),
            (Kind::Array(element), _) => Layout::List(Box::new(Layout::of(element, numeric))),
            (_, &Type::BOOL) => Layout::Bool,
            (_, &Type::INT2 | &Type::INT4 | &Type::INT8 | &Type::OID) => Layout::Int,
            (_, &Type::FLOAT4) => Layout::Float32,
            (_, &Type::FLOAT8) => Layout::Float64,
            (_, &Type::NUMERIC) => numeric(),
            (_, &Type::DATE) => Layout::Date,
            (_, &Type::TIMESTAMP | &Type::TIMESTAMPTZ) => Layout::Timestamp,
            (_, &Type::INTERVAL | &Type::TIME) => Layout::Duration,
            (_, &Type::BYTEA) => Layout::Bytes,
            _ => Layout::Text,
        }
    }

    pub fn sql_type(&self) -> String {
        match self {
            Layout::Bool => "bool".into(),
            Layout::Int => "int8".into(),
            Layout::Float32 => "float4".into(),
            Layout::Float64 => "float8".into(),
            Layout::Decimal { .. } => "numeric".into(),
            Layout::Date => "date".into(),
            Layout::Timestamp => "timestamptz".into(),
            Layout::Duration => "interval".into(),
            Layout::Bytes => "bytea".into(),
            Layout::Text => "text".into(),
            Layout::List(element) => format!("{}[]", element.sql_type()),
        }
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Layout::Bool => DataType::Boolean,
            Layout::Int => DataType::Int64,
            Layout::Float32 => DataType::Float32,
            Layout::Float64 => DataType::Float64,
            Layout::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale),
            Layout::Date => DataType::Date32,
            Layout::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Layout::Duration => DataType::Duration(TimeUnit::Microsecond),
            Layout::Bytes => DataType::Binary,
            Layout::Text => DataType::Utf8View,
            Layout::List(element) => DataType::LargeList(Arc::new(Field::new_list_field(element.data_type(), true))),
        }
    }

    /// The error says what kind of value has no counterpart.
    pub fn decode(&self, values: &[Option<&[u8]>]) -> Result<ArrayRef, &'static str> {
        match self {
            Layout::Bool => Ok(Arc::new(BooleanArray::from_iter(values.iter().map(|value| Some((*value)? == [1]))))),
            Layout::Int => self.numbers::<Int64Type>(values, |bytes| Ok(i64::from_be_bytes(fixed(bytes)?))),
            Layout::Float32 => self.numbers::<Float32Type>(values, |bytes| Ok(f32::from_be_bytes(fixed(bytes)?))),
            Layout::Float64 => self.numbers::<Float64Type>(values, |bytes| Ok(f64::from_be_bytes(fixed(bytes)?))),
            Layout::Decimal { scale, .. } => self.numbers::<Decimal128Type>(values, |bytes| decimal(bytes, *scale)),
            Layout::Date => self.numbers::<Date32Type>(values, |bytes| match i32::from_be_bytes(fixed(bytes)?) {
                i32::MIN | i32::MAX => Err("an infinite date"),
                days => Ok(days.saturating_add(EPOCH_DAYS)),
            }),
            Layout::Timestamp => {
                self.numbers::<TimestampMicrosecondType>(values, |bytes| match i64::from_be_bytes(fixed(bytes)?) {
                    i64::MIN | i64::MAX => Err("an infinite time"),
                    micros => Ok(micros.saturating_add(i64::from(EPOCH_DAYS) * MICROS_PER_DAY)),
                })
            }
            Layout::Duration => self.numbers::<DurationMicrosecondType>(values, duration),
            Layout::Bytes => Ok(Arc::new(BinaryArray::from_iter(values))),
            Layout::Text => {
                let texts = values.iter().map(|value| value.map(simdutf8::basic::from_utf8).transpose());
                Ok(Arc::new(texts.collect::<Result<StringViewArray, _>>().map_err(|_| "text that is not UTF-8")?))
            }
            Layout::List(element) => lists(element, values),
        }
    }

    fn numbers<T: ArrowPrimitiveType>(
        &self,
        values: &[Option<&[u8]>],
        decode: impl Fn(&[u8]) -> Result<T::Native, &'static str>,
    ) -> Result<ArrayRef, &'static str> {
        let array: PrimitiveArray<T> =
            values.iter().map(|value| value.map(&decode).transpose()).collect::<Result<_, _>>()?;
        Ok(Arc::new(array.with_data_type(self.data_type())))
    }
}

fn fixed<const N: usize>(bytes: &[u8]) -> Result<[u8; N], &'static str> {
    bytes.try_into().map_err(|_| MALFORMED)
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], &'static str> {
    fixed(bytes.split_off(..N).ok_or(MALFORMED)?)
}

/// Microseconds, days and months.
fn duration(mut bytes: &[u8]) -> Result<i64, &'static str> {
    let (micros, days) = (i64::from_be_bytes(take(&mut bytes)?), i32::from_be_bytes(take(&mut bytes)?));
    if take(&mut bytes)? != [0; 4] {
        return Err("an interval of months, which has no fixed length");
    }
    i64::from(days)
        .checked_mul(MICROS_PER_DAY)
        .and_then(|of_days| of_days.checked_add(micros))
        .ok_or("too long an interval")
}

/// The number of digits, the first one's power, the sign and the scale, and then the digits, in base 10,000.
fn decimal(mut bytes: &[u8], scale: i8) -> Result<i128, &'static str> {
    const NEGATIVE: i16 = 0x4000;
    let mut next = || take(&mut bytes).map(i16::from_be_bytes);
    let (count, weight, sign, _) = (next()?, next()?, next()?, next()?);
    if sign != 0 && sign != NEGATIVE {
        return Err("a numeric that is NaN or infinite");
    }
    let mut value = 0i128;
    for position in 0..count {
        let (digit, power) = (i128::from(next()?), 4 * i32::from(weight - position) + i32::from(scale));
        let factor = 10i128.checked_pow(power.unsigned_abs()).ok_or(MALFORMED)?;
        value += if power < 0 { digit / factor } else { digit.checked_mul(factor).ok_or(MALFORMED)? };
    }
    Ok(if sign == NEGATIVE { -value } else { value })
}

/// The number of dimensions, a flag and the elements' type. Then each dimension's length and first index, and the elements.
fn lists(element: &Layout, values: &[Option<&[u8]>]) -> Result<ArrayRef, &'static str> {
    let (mut elements, mut lengths) = (Vec::new(), Vec::new());
    for value in values {
        let before = elements.len();
        if let Some(mut bytes) = *value {
            let dimensions = i32::from_be_bytes(take(&mut bytes)?);
            if dimensions > 1 {
                return Err("an array of several dimensions");
            }
            bytes.split_off(..if dimensions == 0 { 8 } else { 16 }).ok_or(MALFORMED)?;
            while !bytes.is_empty() {
                let length = usize::try_from(i32::from_be_bytes(take(&mut bytes)?)).ok();
                elements.push(length.map(|length| bytes.split_off(..length).ok_or(MALFORMED)).transpose()?);
            }
        }
        lengths.push(elements.len() - before);
    }
    let item = Arc::new(Field::new_list_field(element.data_type(), true));
    let nulls = NullBuffer::from_iter(values.iter().map(Option::is_some));
    Ok(Arc::new(LargeListArray::new(
        item,
        OffsetBuffer::from_lengths(lengths),
        element.decode(&elements)?,
        Some(nulls),
    )))
}
