//! How values are formatted, as text and as JSON. `string(x)`, `to_json(x)`, `peek` and every text sink share it.
//!
//! A [`ValueFormatter`] looks at an array's type once, and then appends any of its rows to a buffer without allocating.

pub mod scalar;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StringViewBuilder};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, DurationMicrosecondType, Float64Type, Int64Type, TimestampMicrosecondType,
};

use crate::data::Rows;

/// What `string(x)` gives: lists and records as JSON, and null for null.
pub fn to_text(array: &ArrayRef) -> ArrayRef {
    if array.data_type() == &DataType::Utf8View {
        return array.clone();
    }
    format_all(array, |formatter, row, out| formatter.text(row, out))
}

/// What `to_json(x)` gives: null for null.
pub fn to_json(array: &ArrayRef) -> ArrayRef {
    format_all(array, |formatter, row, out| formatter.json(row, out))
}

/// Each row as one JSON object.
pub fn json_objects(names: &[String], rows: &Rows) -> Vec<String> {
    let formatter = ObjectFormatter::new(names.iter().map(String::as_str), &rows.columns);
    let object = |row| {
        let mut out = Vec::new();
        formatter.json(row, &mut out);
        as_str(&out).to_owned()
    };
    (0..rows.len).map(object).collect()
}

/// Bytes that are not UTF-8, such as a number in binary, are `0x` and their hexadecimal digits, so that they stay distinct.
pub fn bytes_as_text(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = std::str::from_utf8(bytes) {
        return text.into();
    }
    let mut text = String::from("0x");
    push_hex(bytes, &mut text);
    text.into()
}

pub fn push_hex(bytes: &[u8], out: &mut String) {
    let digit = |value: u8| char::from(b"0123456789abcdef"[usize::from(value)]);
    out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 0xf)]));
}

fn format_all(array: &dyn Array, format: impl Fn(&ValueFormatter, usize, &mut Vec<u8>)) -> ArrayRef {
    let formatter = ValueFormatter::new(array);
    let mut builder = StringViewBuilder::with_capacity(array.len());
    let mut formatted = Vec::new();
    for row in 0..array.len() {
        if formatter.is_null(row) {
            builder.append_null();
        } else {
            formatted.clear();
            format(&formatter, row, &mut formatted);
            builder.append_value(as_str(&formatted));
        }
    }
    Arc::new(builder.finish())
}

fn as_str(formatted: &[u8]) -> &str {
    std::str::from_utf8(formatted).expect("formatted text is made of ASCII and whole strings")
}

/// Formats the rows of an array whose type came from [`Type::to_arrow`](crate::data::Type::to_arrow).
pub struct ValueFormatter<'a> {
    nulls: Option<NullBuffer>,
    values: TypedValues<'a>,
}

enum TypedValues<'a> {
    Null,
    Bool(&'a BooleanBuffer),
    Int(&'a [i64]),
    Float(&'a [f64]),
    Decimal { digits: &'a [i128], scale: usize },
    String(&'a StringViewArray),
    Date(&'a [i32]),
    Timestamp(&'a [i64]),
    Duration(&'a [i64]),
    List { offsets: &'a [i64], elements: Box<ValueFormatter<'a>> },
    Record(ObjectFormatter<'a>),
}

impl<'a> ValueFormatter<'a> {
    pub fn new(array: &'a dyn Array) -> Self {
        let values = match array.data_type() {
            DataType::Null => TypedValues::Null,
            DataType::Boolean => TypedValues::Bool(array.as_boolean().values()),
            DataType::Int64 => TypedValues::Int(array.as_primitive::<Int64Type>().values()),
            DataType::Float64 => TypedValues::Float(array.as_primitive::<Float64Type>().values()),
            DataType::Decimal128(_, scale) => {
                TypedValues::Decimal { digits: array.as_primitive::<Decimal128Type>().values(), scale: *scale as usize }
            }
            DataType::Utf8View => TypedValues::String(array.as_string_view()),
            DataType::Date32 => TypedValues::Date(array.as_primitive::<Date32Type>().values()),
            DataType::Timestamp(..) => {
                TypedValues::Timestamp(array.as_primitive::<TimestampMicrosecondType>().values())
            }
            DataType::Duration(_) => TypedValues::Duration(array.as_primitive::<DurationMicrosecondType>().values()),
            DataType::LargeList(_) => {
                let list = array.as_list::<i64>();
                TypedValues::List {
                    offsets: list.value_offsets(),
                    elements: Box::new(ValueFormatter::new(list.values())),
                }
            }
            DataType::Struct(fields) => {
                let names = fields.iter().map(|field| field.name().as_str());
                TypedValues::Record(ObjectFormatter::new(names, array.as_struct().columns()))
            }
            other => unreachable!("no type of the language is held as {other}"),
        };
        // A `NullArray` has no buffer of nulls, and one under a long list would be costly to make.
        ValueFormatter { nulls: array.nulls().cloned(), values }
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        matches!(self.values, TypedValues::Null) || self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a row as `string(x)` formats it, or nothing for a null.
    #[inline]
    pub fn text(&self, row: usize, out: &mut Vec<u8>) {
        if !self.is_null(row) {
            self.value_text(row, out);
        }
    }

    /// Appends a row as JSON.
    #[inline]
    pub fn json(&self, row: usize, out: &mut Vec<u8>) {
        if self.is_null(row) {
            return out.extend_from_slice(b"null");
        }
        let quoted = match &self.values {
            TypedValues::String(strings) => return scalar::json_string(strings.value(row), out),
            TypedValues::Float(floats) => !floats[row].is_finite(),
            TypedValues::Date(_) | TypedValues::Timestamp(_) | TypedValues::Duration(_) => true,
            _ => false,
        };
        if quoted {
            out.push(b'"');
            self.value_text(row, out);
            out.push(b'"');
        } else {
            self.value_text(row, out);
        }
    }

    fn value_text(&self, row: usize, out: &mut Vec<u8>) {
        match &self.values {
            TypedValues::Null => {}
            TypedValues::Bool(bools) => out.extend_from_slice(if bools.value(row) { b"true" } else { b"false" }),
            TypedValues::Int(ints) => scalar::int(ints[row], out),
            TypedValues::Float(floats) => scalar::float(floats[row], out),
            TypedValues::Decimal { digits, scale } => scalar::decimal(digits[row], *scale, out),
            TypedValues::String(strings) => out.extend_from_slice(strings.value(row).as_bytes()),
            TypedValues::Date(days) => scalar::date(days[row].into(), out),
            TypedValues::Timestamp(micros) => scalar::timestamp(micros[row], out),
            TypedValues::Duration(micros) => scalar::duration(micros[row], out),
            TypedValues::List { offsets, elements } => {
                out.push(b'[');
                for element in offsets[row]..offsets[row + 1] {
                    if element > offsets[row] {
                        out.push(b',');
                    }
                    elements.json(element as usize, out);
                }
                out.push(b']');
            }
            TypedValues::Record(record) => record.json(row, out),
        }
    }
}

/// Formats named columns as JSON objects: the rows of a stream, or the values of a record.
pub struct ObjectFormatter<'a> {
    /// Each field with all that goes before its value, as in `,"name":`.
    fields: Vec<(Vec<u8>, ValueFormatter<'a>)>,
}

impl<'a> ObjectFormatter<'a> {
    pub fn new<'n>(names: impl IntoIterator<Item = &'n str>, columns: &'a [ArrayRef]) -> Self {
        let field = |(index, (name, column)): (usize, (&str, &'a ArrayRef))| {
            let mut key = if index == 0 { Vec::new() } else { vec![b','] };
            scalar::json_string(name, &mut key);
            key.push(b':');
            (key, ValueFormatter::new(column))
        };
        ObjectFormatter { fields: names.into_iter().zip(columns).enumerate().map(field).collect() }
    }

    pub fn json(&self, row: usize, out: &mut Vec<u8>) {
        out.push(b'{');
        for (key, formatter) in &self.fields {
            out.extend_from_slice(key);
            formatter.json(row, out);
        }
        out.push(b'}');
    }
}
