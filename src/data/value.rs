//! One value, for literals and for work that goes a row at a time.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, LargeListArray, NullArray, PrimitiveArray, StringViewArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, DurationMicrosecondType, Float64Type, Int64Type,
    TimestampMicrosecondType,
};

use super::{Field, Type};

/// A value without its type: a decimal's scale and a record's names are in the [`Type`] beside it.
///
/// `==` is identity, for comparing plans: it tells `0.0` from `-0.0`, which the language's `==` does not.
#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// The digits, without the point.
    Decimal(i128),
    String(Arc<str>),
    /// Days since 1970.
    Date(i32),
    /// Microseconds since 1970, in UTC.
    Timestamp(i64),
    /// Microseconds.
    Duration(i64),
    List(Arc<[Value]>),
    Record(Arc<[Value]>),
}

impl Value {
    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    /// The memory that it takes, with all that it points to.
    pub fn bytes(&self) -> usize {
        size_of::<Value>() + self.as_str().map_or(0, str::len) + self.parts().iter().map(Value::bytes).sum::<usize>()
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Value::String(text) = self { Some(text) } else { None }
    }

    pub fn as_int(&self) -> Option<i64> {
        if let Value::Int(number) = self { Some(*number) } else { None }
    }

    /// A list's elements or a record's fields. Null has none.
    pub fn parts(&self) -> &[Value] {
        if let Value::List(parts) | Value::Record(parts) = self { parts } else { &[] }
    }

    /// Reads one row of an array whose type came from [`Type::to_arrow`].
    pub fn at(array: &dyn Array, row: usize) -> Value {
        if array.is_null(row) {
            return Value::Null;
        }
        match array.data_type() {
            DataType::Boolean => Value::Bool(array.as_boolean().value(row)),
            DataType::Int64 => Value::Int(array.as_primitive::<Int64Type>().value(row)),
            DataType::Float64 => Value::Float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Decimal128(..) => Value::Decimal(array.as_primitive::<Decimal128Type>().value(row)),
            DataType::Utf8View => Value::String(array.as_string_view().value(row).into()),
            DataType::Date32 => Value::Date(array.as_primitive::<Date32Type>().value(row)),
            DataType::Timestamp(..) => Value::Timestamp(array.as_primitive::<TimestampMicrosecondType>().value(row)),
            DataType::Duration(_) => Value::Duration(array.as_primitive::<DurationMicrosecondType>().value(row)),
            DataType::LargeList(_) => {
                let list = array.as_list::<i64>();
                let elements = list.offsets()[row] as usize..list.offsets()[row + 1] as usize;
                Value::List(elements.map(|element| Value::at(list.values(), element)).collect())
            }
            DataType::Struct(_) => {
                Value::Record(array.as_struct().columns().iter().map(|column| Value::at(column, row)).collect())
            }
            _ => Value::Null,
        }
    }

    /// An array of one row.
    pub fn to_array(&self, ty: &Type) -> ArrayRef {
        array_of(&[self], ty)
    }

    /// An array of these values, which must all be of the type.
    pub fn array<'a>(values: impl IntoIterator<Item = &'a Value>, ty: &Type) -> ArrayRef {
        array_of(&values.into_iter().collect::<Vec<_>>(), ty)
    }
}

fn array_of(values: &[&Value], ty: &Type) -> ArrayRef {
    macro_rules! natives {
        ($variant:ident) => {
            values.iter().map(|value| if let Value::$variant(native) = value { Some(*native) } else { None })
        };
    }
    let nulls = || {
        Some(NullBuffer::from_iter(values.iter().map(|value| !value.is_null()))).filter(|nulls| nulls.null_count() > 0)
    };
    match ty {
        Type::Null => Arc::new(NullArray::new(values.len())),
        Type::Bool => Arc::new(BooleanArray::from_iter(natives!(Bool))),
        Type::Int => primitives::<Int64Type>(natives!(Int), ty),
        Type::Float => primitives::<Float64Type>(natives!(Float), ty),
        Type::Decimal { .. } => primitives::<Decimal128Type>(natives!(Decimal), ty),
        Type::Date => primitives::<Date32Type>(natives!(Date), ty),
        Type::Timestamp => primitives::<TimestampMicrosecondType>(natives!(Timestamp), ty),
        Type::Duration => primitives::<DurationMicrosecondType>(natives!(Duration), ty),
        Type::String => Arc::new(StringViewArray::from_iter(values.iter().map(|value| value.as_str()))),
        Type::List(element) => {
            let offsets = OffsetBuffer::from_lengths(values.iter().map(|list| list.parts().len()));
            let elements = Value::array(values.iter().flat_map(|list| list.parts()), element);
            Arc::new(LargeListArray::new(element.arrow_item(), offsets, elements, nulls()))
        }
        Type::Record(fields) if fields.is_empty() => Arc::new(StructArray::new_empty_fields(values.len(), nulls())),
        Type::Record(fields) => {
            let column = |(index, field): (usize, &Field)| {
                Value::array(values.iter().map(|record| record.parts().get(index).unwrap_or(&Value::Null)), &field.ty)
            };
            let columns = fields.iter().enumerate().map(column).collect();
            Arc::new(StructArray::new(fields.iter().map(Field::to_arrow).collect(), columns, nulls()))
        }
    }
}

fn primitives<T: ArrowPrimitiveType>(values: impl Iterator<Item = Option<T::Native>>, ty: &Type) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::from_iter(values).with_data_type(ty.to_arrow()))
}

impl PartialEq for Value {
    fn eq(&self, other: &Value) -> bool {
        use Value::*;
        match (self, other) {
            (Null, Null) => true,
            (Bool(a), Bool(b)) => a == b,
            (Int(a), Int(b)) | (Timestamp(a), Timestamp(b)) | (Duration(a), Duration(b)) => a == b,
            (Float(a), Float(b)) => a.to_bits() == b.to_bits(),
            (Decimal(a), Decimal(b)) => a == b,
            (String(a), String(b)) => a == b,
            (Date(a), Date(b)) => a == b,
            (List(a), List(b)) | (Record(a), Record(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Value::Null => 0u8.hash(state),
            Value::Bool(value) => value.hash(state),
            Value::Int(value) | Value::Timestamp(value) | Value::Duration(value) => value.hash(state),
            Value::Float(value) => value.to_bits().hash(state),
            Value::Decimal(value) => value.hash(state),
            Value::String(value) => value.hash(state),
            Value::Date(value) => value.hash(state),
            Value::List(parts) | Value::Record(parts) => parts.hash(state),
        }
    }
}
