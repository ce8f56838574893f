//! Packs Arrow arrays into entries, and unpacks them again.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, Date32Array, Decimal128Array, Float64Array,
    Int64Array, LargeListArray, NullArray, NullBufferBuilder, StringViewArray, StructArray,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, DurationMicrosecondType, Float64Type, Int64Type, TimestampMicrosecondType,
};

use super::{END, Entries, Entry, NULL, PRESENT, Unpacker, is_counted};
use super::{pack_bool, pack_decimal, pack_float, pack_int, pack_string};
use crate::compute::order::canonical;
use crate::compute::views::ViewBuilder;
use crate::data::{Field, Rows, Type};
use crate::plan::state::StateSchema;

/// Converts the rows of one state. A packed value holds the values and then the hidden fields.
pub struct Codec {
    keys: Vec<Type>,
    values: Vec<Type>,
}

impl Codec {
    pub fn new(schema: &StateSchema) -> Codec {
        let ty = |field: &Field| field.ty.clone();
        Codec {
            keys: schema.keys.iter().map(ty).collect(),
            values: schema.values.iter().chain(&schema.hidden).map(ty).collect(),
        }
    }

    /// The entries have no values.
    pub fn pack_keys(&self, keys: &Rows) -> Entries {
        self.pack(keys, false)
    }

    pub fn pack_rows(&self, rows: &Rows) -> Entries {
        debug_assert_eq!(rows.columns.len(), self.keys.len() + self.values.len());
        self.pack(rows, true)
    }

    fn pack(&self, rows: &Rows, has_values: bool) -> Entries {
        debug_assert!(
            rows.columns
                .iter()
                .zip(self.keys.iter().chain(&self.values))
                .all(|(a, ty)| *a.data_type() == ty.to_arrow())
        );
        let packers: Vec<Packer> = rows.columns.iter().map(Packer::new).collect();
        let (keys, values) = packers.split_at(self.keys.len());
        let mut entries = Entries::with_capacity(rows.len);
        for row in 0..rows.len {
            entries.push_key(|out| keys.iter().for_each(|packer| packer.pack(row, true, out)));
            if has_values {
                entries.add_value(|out| values.iter().for_each(|packer| packer.pack(row, false, out)));
            }
        }
        entries
    }

    /// An entry with no value gives nulls. `None` if the bytes are damaged.
    pub fn unpack_values<'a>(&self, entries: impl ExactSizeIterator<Item = Entry<'a>>) -> Option<Rows> {
        unpack(&self.values, entries.map(|(_, value)| value))
    }

    pub fn unpack_rows<'a>(&self, entries: impl ExactSizeIterator<Item = Entry<'a>> + Clone) -> Option<Rows> {
        let mut rows = unpack(&self.keys, entries.clone().map(|(key, _)| Some(key)))?;
        rows.columns.extend(self.unpack_values(entries)?.columns);
        Some(rows)
    }
}

fn unpack<'a>(types: &[Type], rows: impl ExactSizeIterator<Item = Option<&'a [u8]>>) -> Option<Rows> {
    let len = rows.len();
    let mut builders: Vec<Builder> = types.iter().map(|ty| Builder::new(ty, len)).collect();
    for bytes in rows {
        match bytes.map(Unpacker) {
            Some(mut unpacker) => builders.iter_mut().try_for_each(|builder| builder.unpack(&mut unpacker))?,
            None => builders.iter_mut().for_each(Builder::push_null),
        }
    }
    Some(Rows::new(builders.into_iter().zip(types).map(|(builder, ty)| builder.finish(ty)).collect(), len))
}

/// An array whose type has been looked at once.
struct Packer<'a> {
    nulls: Option<&'a NullBuffer>,
    values: Source<'a>,
}

enum Source<'a> {
    Null,
    Bool(&'a BooleanBuffer),
    Int(&'a [i64]),
    Date(&'a [i32]),
    Float(&'a [f64]),
    Decimal(&'a [i128]),
    String(&'a StringViewArray),
    List(&'a [i64], Box<Packer<'a>>),
    Record(Vec<Packer<'a>>),
}

impl<'a> Packer<'a> {
    fn new(array: &'a ArrayRef) -> Packer<'a> {
        let values = match array.data_type() {
            DataType::Boolean => Source::Bool(array.as_boolean().values()),
            DataType::Int64 => Source::Int(array.as_primitive::<Int64Type>().values()),
            DataType::Timestamp(..) => Source::Int(array.as_primitive::<TimestampMicrosecondType>().values()),
            DataType::Duration(_) => Source::Int(array.as_primitive::<DurationMicrosecondType>().values()),
            DataType::Date32 => Source::Date(array.as_primitive::<Date32Type>().values()),
            DataType::Float64 => Source::Float(array.as_primitive::<Float64Type>().values()),
            DataType::Decimal128(..) => Source::Decimal(array.as_primitive::<Decimal128Type>().values()),
            DataType::Utf8View => Source::String(array.as_string_view()),
            DataType::LargeList(_) => {
                let list = array.as_list::<i64>();
                Source::List(list.value_offsets(), Box::new(Packer::new(list.values())))
            }
            DataType::Struct(_) => Source::Record(array.as_struct().columns().iter().map(Packer::new).collect()),
            DataType::Null => Source::Null,
            other => unreachable!("no type of the language is held as {other}"),
        };
        Packer { nulls: array.nulls(), values }
    }

    fn pack(&self, row: usize, is_key: bool, out: &mut Vec<u8>) {
        if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
            return out.push(NULL);
        }
        match &self.values {
            Source::Null => out.push(NULL),
            Source::Bool(values) => pack_bool(values.value(row), out),
            Source::Int(values) => pack_int(values[row], out),
            Source::Date(values) => pack_int(values[row].into(), out),
            Source::Float(values) => pack_float(if is_key { canonical(values[row]) } else { values[row] }, out),
            Source::Decimal(values) => pack_decimal(values[row], out),
            Source::String(values) => pack_string(values.value(row), out),
            Source::List(offsets, elements) => {
                out.push(PRESENT);
                (offsets[row]..offsets[row + 1]).for_each(|element| elements.pack(element as usize, is_key, out));
                out.push(END);
            }
            Source::Record(fields) => {
                out.push(PRESENT);
                fields.iter().for_each(|field| field.pack(row, is_key, out));
            }
        }
    }
}

struct Builder {
    nulls: NullBufferBuilder,
    values: Built,
}

enum Built {
    Null,
    Bool(BooleanBufferBuilder),
    Int(Vec<i64>),
    Float(Vec<f64>),
    Decimal(Vec<i128>),
    String(ViewBuilder),
    List(Vec<usize>, Box<Builder>),
    Record(Vec<Builder>),
}

impl Builder {
    fn new(ty: &Type, rows: usize) -> Builder {
        let values = match ty {
            _ if is_counted(ty) => Built::Int(Vec::with_capacity(rows)),
            Type::Bool => Built::Bool(BooleanBufferBuilder::new(rows)),
            Type::Float => Built::Float(Vec::with_capacity(rows)),
            Type::Decimal { .. } => Built::Decimal(Vec::with_capacity(rows)),
            Type::String => Built::String(ViewBuilder::with_capacity(rows)),
            Type::List(element) => Built::List(Vec::with_capacity(rows), Box::new(Builder::new(element, rows))),
            Type::Record(fields) => Built::Record(fields.iter().map(|field| Builder::new(&field.ty, rows)).collect()),
            _ => Built::Null,
        };
        Builder { nulls: NullBufferBuilder::new(rows), values }
    }

    fn push_null(&mut self) {
        self.nulls.append_null();
        match &mut self.values {
            Built::Null => {}
            Built::Bool(values) => values.append(false),
            Built::Int(values) => values.push(0),
            Built::Float(values) => values.push(0.0),
            Built::Decimal(values) => values.push(0),
            Built::String(values) => values.push_null(),
            Built::List(lengths, _) => lengths.push(0),
            Built::Record(fields) => fields.iter_mut().for_each(Builder::push_null),
        }
    }

    fn unpack(&mut self, bytes: &mut Unpacker) -> Option<()> {
        if !bytes.is_present()? {
            self.push_null();
            return Some(());
        }
        self.nulls.append_non_null();
        match &mut self.values {
            Built::Null => return None,
            Built::Bool(values) => values.append(bytes.bool()?),
            Built::Int(values) => values.push(bytes.int()?),
            Built::Float(values) => values.push(bytes.float()?),
            Built::Decimal(values) => values.push(bytes.decimal()?),
            Built::String(values) => values.push(&bytes.string()?),
            Built::List(lengths, elements) => {
                let before = elements.nulls.len();
                while !bytes.is_at_end() {
                    elements.unpack(bytes)?;
                }
                lengths.push(elements.nulls.len() - before);
            }
            Built::Record(fields) => fields.iter_mut().try_for_each(|field| field.unpack(bytes))?,
        }
        Some(())
    }

    fn finish(mut self, ty: &Type) -> ArrayRef {
        let (len, nulls) = (self.nulls.len(), self.nulls.finish());
        match (self.values, ty) {
            (Built::Bool(mut values), _) => Arc::new(BooleanArray::new(values.finish(), nulls)),
            (Built::Int(days), Type::Date) => {
                Arc::new(Date32Array::new(days.into_iter().map(|days| days as i32).collect(), nulls))
            }
            (Built::Int(values), _) => counts(Int64Array::new(values.into(), nulls), ty),
            (Built::Float(values), _) => Arc::new(Float64Array::new(values.into(), nulls)),
            (Built::Decimal(values), _) => {
                Arc::new(Decimal128Array::new(values.into(), nulls).with_data_type(ty.to_arrow()))
            }
            (Built::String(values), _) => values.finish_ref(),
            (Built::List(lengths, elements), Type::List(element)) => {
                let offsets = OffsetBuffer::from_lengths(lengths);
                Arc::new(LargeListArray::new(element.arrow_item(), offsets, elements.finish(element), nulls))
            }
            (Built::Record(builders), _) if builders.is_empty() => Arc::new(StructArray::new_empty_fields(len, nulls)),
            (Built::Record(builders), Type::Record(fields)) => {
                let columns = builders.into_iter().zip(fields.iter()).map(|(builder, field)| builder.finish(&field.ty));
                Arc::new(StructArray::new(fields.iter().map(Field::to_arrow).collect(), columns.collect(), nulls))
            }
            _ => Arc::new(NullArray::new(len)),
        }
    }
}

fn counts(ints: Int64Array, ty: &Type) -> ArrayRef {
    match ty {
        Type::Timestamp => Arc::new(ints.reinterpret_cast::<TimestampMicrosecondType>().with_data_type(ty.to_arrow())),
        Type::Duration => Arc::new(ints.reinterpret_cast::<DurationMicrosecondType>()),
        _ => Arc::new(ints),
    }
}
