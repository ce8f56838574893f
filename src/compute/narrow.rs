//! Keeps counts and sums in 32 bits while they fit, for rows that wait in great numbers.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Int32Type, Int64Type};

/// The array itself, unless it is of ints or decimals that are all small.
pub fn narrow(array: &ArrayRef) -> ArrayRef {
    fn narrowed<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &ArrayRef) -> Option<ArrayRef> {
        let values = array.as_primitive::<T>().values().iter().map(|&value| value.into());
        let all_fit = values.clone().fold(true, |all, value: i128| all & (i128::from(value as i32) == value));
        all_fit
            .then(|| Arc::new(Int32Array::new(values.map(|value| value as i32).collect(), array.nulls().cloned())) as _)
    }
    let narrowed = match array.data_type() {
        DataType::Int64 => narrowed::<Int64Type>(array),
        DataType::Decimal128(..) => narrowed::<Decimal128Type>(array),
        _ => None,
    };
    narrowed.unwrap_or_else(|| array.clone())
}

/// Undoes [`narrow`], given the type that the array had.
pub fn widen(array: &ArrayRef, data_type: &DataType) -> ArrayRef {
    match (array.as_primitive_opt::<Int32Type>(), data_type) {
        (None, _) => array.clone(),
        (Some(small), DataType::Int64) => Arc::new(small.unary::<_, Int64Type>(i64::from)),
        (Some(small), _) => Arc::new(small.unary::<_, Decimal128Type>(i128::from).with_data_type(data_type.clone())),
    }
}
