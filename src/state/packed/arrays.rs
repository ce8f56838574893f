//! Packs Arrow arrays into rows of bytes, and unpacks them again.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, Date32Array, Decimal128Array, Float64Array,
    Int64Array, LargeListArray, NullArray, NullBufferBuilder, StringViewArray, StructArray,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, DurationMicrosecondType, Float64Type, Int64Type, TimestampMicrosecondType,
};

use super::{END, NULL, PRESENT, PackedRow, PackedRows, Unpacker, is_packed_as_int};
use super::{pack_bool, pack_decimal, pack_float, pack_int, pack_string};
use crate::compute::footprint;
use crate::compute::order::canonical;
use crate::compute::views::ViewBuilder;
use crate::data::{Field, Rows, Type};
use crate::plan::state::StateSchema;

/// Converts the rows of one state. A packed value holds the values and then the hidden fields.
pub struct RowCodec {
    keys: Vec<Type>,
    values: Vec<Type>,
}

impl RowCodec {
    pub fn new(schema: &StateSchema) -> RowCodec {
        let ty = |field: &Field| field.ty.clone();
        RowCodec {
            keys: schema.keys.iter().map(ty).collect(),
            values: schema.values.iter().chain(&schema.hidden).map(ty).collect(),
        }
    }

    /// For rows that are only keys, and belong to no state.
    pub fn for_keys(keys: Vec<Type>) -> RowCodec {
        RowCodec { keys, values: Vec::new() }
    }

    /// The packed rows have no values.
    pub fn pack_keys(&self, keys: &Rows) -> PackedRows {
        self.pack(keys, false)
    }

    pub fn pack_rows(&self, rows: &Rows) -> PackedRows {
        debug_assert_eq!(rows.columns.len(), self.keys.len() + self.values.len());
        self.pack(rows, true)
    }

    fn pack(&self, rows: &Rows, has_values: bool) -> PackedRows {
        debug_assert!(
            rows.columns
                .iter()
                .zip(self.keys.iter().chain(&self.values))
                .all(|(column, ty)| *column.data_type() == ty.to_arrow())
        );
        let packers: Vec<ColumnPacker> = rows.columns.iter().map(ColumnPacker::new).collect();
        let (keys, values) = packers.split_at(self.keys.len());
        // Tags take about an eighth more. A buffer that had to grow would be copied, and be left half empty.
        let mut packed = PackedRows::with_room(rows.len, footprint::used_bytes_of_rows(rows) / 8 * 9 + 2 * rows.len);
        for row in 0..rows.len {
            packed.push_key(|out| keys.iter().for_each(|packer| packer.pack(row, true, out)));
            if has_values {
                packed.add_value(|out| values.iter().for_each(|packer| packer.pack(row, false, out)));
            }
        }
        packed
    }

    /// A row with no value gives nulls. `None` if the bytes are damaged.
    pub fn unpack_values<'a>(&self, packed: impl ExactSizeIterator<Item = PackedRow<'a>>) -> Option<Rows> {
        unpack(&self.values, packed.map(|(_, value)| value))
    }

    /// Only the first `count` keys.
    pub fn unpack_keys(&self, packed: &PackedRows, count: usize) -> Option<Rows> {
        unpack(&self.keys[..count], packed.iter().map(|(key, _)| Some(key)))
    }

    pub fn unpack_rows<'a>(&self, packed: impl ExactSizeIterator<Item = PackedRow<'a>> + Clone) -> Option<Rows> {
        let mut rows = unpack(&self.keys, packed.clone().map(|(key, _)| Some(key)))?;
        rows.columns.extend(self.unpack_values(packed)?.columns);
        Some(rows)
    }
}

fn unpack<'a>(types: &[Type], rows: impl ExactSizeIterator<Item = Option<&'a [u8]>>) -> Option<Rows> {
    let len = rows.len();
    let mut builders: Vec<ColumnBuilder> = types.iter().map(|ty| ColumnBuilder::new(ty, len)).collect();
    for bytes in rows {
        match bytes.map(Unpacker) {
            Some(mut unpacker) => builders.iter_mut().try_for_each(|builder| builder.unpack(&mut unpacker))?,
            None => builders.iter_mut().for_each(ColumnBuilder::push_null),
        }
    }
    Some(Rows::new(builders.into_iter().zip(types).map(|(builder, ty)| builder.finish(ty)).collect(), len))
}

/// An array that has been downcast once, so that packing a row needs no further check of its type.
struct ColumnPacker<'a> {
    nulls: Option<&'a NullBuffer>,
    values: ColumnValues<'a>,
}

enum ColumnValues<'a> {
    Null,
    Bool(&'a BooleanBuffer),
    Int(&'a [i64]),
    Date(&'a [i32]),
    Float(&'a [f64]),
    Decimal(&'a [i128]),
    String(&'a StringViewArray),
    /// The offsets, and the elements.
    List(&'a [i64], Box<ColumnPacker<'a>>),
    Record(Vec<ColumnPacker<'a>>),
}

impl<'a> ColumnPacker<'a> {
    fn new(array: &'a ArrayRef) -> ColumnPacker<'a> {
        let values = match array.data_type() {
            DataType::Boolean => ColumnValues::Bool(array.as_boolean().values()),
            DataType::Int64 => ColumnValues::Int(array.as_primitive::<Int64Type>().values()),
            DataType::Timestamp(..) => ColumnValues::Int(array.as_primitive::<TimestampMicrosecondType>().values()),
            DataType::Duration(_) => ColumnValues::Int(array.as_primitive::<DurationMicrosecondType>().values()),
            DataType::Date32 => ColumnValues::Date(array.as_primitive::<Date32Type>().values()),
            DataType::Float64 => ColumnValues::Float(array.as_primitive::<Float64Type>().values()),
            DataType::Decimal128(..) => ColumnValues::Decimal(array.as_primitive::<Decimal128Type>().values()),
            DataType::Utf8View => ColumnValues::String(array.as_string_view()),
            DataType::LargeList(_) => {
                let list = array.as_list::<i64>();
                ColumnValues::List(list.value_offsets(), Box::new(ColumnPacker::new(list.values())))
            }
            DataType::Struct(_) => {
                ColumnValues::Record(array.as_struct().columns().iter().map(ColumnPacker::new).collect())
            }
            DataType::Null => ColumnValues::Null,
            other => unreachable!("no type of the language is held as {other}"),
        };
        ColumnPacker { nulls: array.nulls(), values }
    }

    /// In a key, floats that are equal get the same bytes: `-0.0` is `0.0`, and there is one NaN.
    fn pack(&self, row: usize, is_key: bool, out: &mut Vec<u8>) {
        if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
            return out.push(NULL);
        }
        match &self.values {
            ColumnValues::Null => out.push(NULL),
            ColumnValues::Bool(values) => pack_bool(values.value(row), out),
            ColumnValues::Int(values) => pack_int(values[row], out),
            ColumnValues::Date(values) => pack_int(values[row].into(), out),
            ColumnValues::Float(values) => pack_float(if is_key { canonical(values[row]) } else { values[row] }, out),
            ColumnValues::Decimal(values) => pack_decimal(values[row], out),
            ColumnValues::String(values) => pack_string(values.value(row), out),
            ColumnValues::List(offsets, elements) => {
                out.push(PRESENT);
                elements.pack_range(offsets[row] as usize..offsets[row + 1] as usize, is_key, out);
                out.push(END);
            }
            ColumnValues::Record(fields) => {
                out.push(PRESENT);
                fields.iter().for_each(|field| field.pack(row, is_key, out));
            }
        }
    }

    /// Long lists are mostly of ints, which get a loop of their own.
    fn pack_range(&self, rows: Range<usize>, is_key: bool, out: &mut Vec<u8>) {
        let ColumnValues::Int(values) = self.values else { return rows.for_each(|row| self.pack(row, is_key, out)) };
        for row in rows {
            if self.nulls.is_some_and(|nulls| nulls.is_null(row)) { out.push(NULL) } else { pack_int(values[row], out) }
        }
    }
}

/// Collects unpacked values into an array.
struct ColumnBuilder {
    nulls: NullBufferBuilder,
    values: BuilderValues,
}

enum BuilderValues {
    Null,
    Bool(BooleanBufferBuilder),
    Int(Vec<i64>),
    Float(Vec<f64>),
    Decimal(Vec<i128>),
    String(ViewBuilder),
    /// The lists' lengths, and their elements.
    List(Vec<usize>, Box<ColumnBuilder>),
    Record(Vec<ColumnBuilder>),
}

impl ColumnBuilder {
    fn new(ty: &Type, rows: usize) -> ColumnBuilder {
        let values = match ty {
            _ if is_packed_as_int(ty) => BuilderValues::Int(Vec::with_capacity(rows)),
            Type::Bool => BuilderValues::Bool(BooleanBufferBuilder::new(rows)),
            Type::Float => BuilderValues::Float(Vec::with_capacity(rows)),
            Type::Decimal { .. } => BuilderValues::Decimal(Vec::with_capacity(rows)),
            Type::String => BuilderValues::String(ViewBuilder::with_capacity(rows)),
            Type::List(element) => {
                BuilderValues::List(Vec::with_capacity(rows), Box::new(ColumnBuilder::new(element, rows)))
            }
            Type::Record(fields) => {
                BuilderValues::Record(fields.iter().map(|field| ColumnBuilder::new(&field.ty, rows)).collect())
            }
            _ => BuilderValues::Null,
        };
        ColumnBuilder { nulls: NullBufferBuilder::new(rows), values }
    }

    fn push_null(&mut self) {
        self.nulls.append_null();
        match &mut self.values {
            BuilderValues::Null => {}
            BuilderValues::Bool(values) => values.append(false),
            BuilderValues::Int(values) => values.push(0),
            BuilderValues::Float(values) => values.push(0.0),
            BuilderValues::Decimal(values) => values.push(0),
            BuilderValues::String(values) => values.push_null(),
            BuilderValues::List(lengths, _) => lengths.push(0),
            BuilderValues::Record(fields) => fields.iter_mut().for_each(ColumnBuilder::push_null),
        }
    }

    fn unpack(&mut self, bytes: &mut Unpacker) -> Option<()> {
        if !bytes.take_presence()? {
            self.push_null();
            return Some(());
        }
        self.nulls.append_non_null();
        match &mut self.values {
            BuilderValues::Null => return None,
            BuilderValues::Bool(values) => values.append(bytes.bool()?),
            BuilderValues::Int(values) => values.push(bytes.int()?),
            BuilderValues::Float(values) => values.push(bytes.float()?),
            BuilderValues::Decimal(values) => values.push(bytes.decimal()?),
            BuilderValues::String(values) => values.push(&bytes.string()?),
            BuilderValues::List(lengths, elements) => {
                let before = elements.nulls.len();
                while !bytes.take_list_end() {
                    elements.unpack(bytes)?;
                    if let BuilderValues::Int(values) = &mut elements.values {
                        bytes.ints_into(values);
                        elements.nulls.append_n_non_nulls(values.len() - elements.nulls.len());
                    }
                }
                lengths.push(elements.nulls.len() - before);
            }
            BuilderValues::Record(fields) => fields.iter_mut().try_for_each(|field| field.unpack(bytes))?,
        }
        Some(())
    }

    fn finish(mut self, ty: &Type) -> ArrayRef {
        let len = self.nulls.len();
        let nulls = self.nulls.finish();
        match (self.values, ty) {
            (BuilderValues::Bool(mut values), _) => Arc::new(BooleanArray::new(values.finish(), nulls)),
            (BuilderValues::Int(days), Type::Date) => {
                Arc::new(Date32Array::new(days.into_iter().map(|days| days as i32).collect(), nulls))
            }
            (BuilderValues::Int(values), _) => cast_ints(Int64Array::new(values.into(), nulls), ty),
            (BuilderValues::Float(values), _) => Arc::new(Float64Array::new(values.into(), nulls)),
            (BuilderValues::Decimal(values), _) => {
                Arc::new(Decimal128Array::new(values.into(), nulls).with_data_type(ty.to_arrow()))
            }
            (BuilderValues::String(values), _) => values.finish_ref(),
            (BuilderValues::List(lengths, elements), Type::List(element)) => {
                let offsets = OffsetBuffer::from_lengths(lengths);
                Arc::new(LargeListArray::new(element.arrow_item(), offsets, elements.finish(element), nulls))
            }
            (BuilderValues::Record(builders), _) if builders.is_empty() => {
                Arc::new(StructArray::new_empty_fields(len, nulls))
            }
            (BuilderValues::Record(builders), Type::Record(fields)) => {
                let columns = builders.into_iter().zip(fields.iter()).map(|(builder, field)| builder.finish(&field.ty));
                Arc::new(StructArray::new(fields.iter().map(Field::to_arrow).collect(), columns.collect(), nulls))
            }
            _ => Arc::new(NullArray::new(len)),
        }
    }
}

/// Gives ints the Arrow type of `ty`, which is an int, a timestamp or a duration.
fn cast_ints(ints: Int64Array, ty: &Type) -> ArrayRef {
    match ty {
        Type::Timestamp => Arc::new(ints.reinterpret_cast::<TimestampMicrosecondType>().with_data_type(ty.to_arrow())),
        Type::Duration => Arc::new(ints.reinterpret_cast::<DurationMicrosecondType>()),
        _ => Arc::new(ints),
    }
}
