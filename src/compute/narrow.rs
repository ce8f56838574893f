//! Keeps counts and sums in 32 bits while they fit, so that rows that are held for long take less memory.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Int32Type, Int64Type};

/// As 32-bit ints, if the array is of ints or decimals that all fit. Otherwise the array itself.
pub fn narrow(array: &ArrayRef) -> ArrayRef {
    fn narrowed<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &ArrayRef) -> Option<ArrayRef> {
        let values = array.as_primitive::<T>().values().iter().map(|&value| value.into());
        let all_fit = values.clone().fold(true, |all, value: i128| all & (i128::from(value as i32) == value));
        if !all_fit {
            return None;
        }
        Some(Arc::new(Int32Array::new(values.map(|value| value as i32).collect(), array.nulls().cloned())))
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

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, Int64Array};

    use super::*;

    #[test]
    fn widening_gives_back_what_was_narrowed() {
        let (least, most) = (i64::from(i32::MIN), i64::from(i32::MAX));
        for (value, fits) in [(least - 1, false), (least, true), (most, true), (most + 1, false)] {
            let decimals =
                Decimal128Array::from(vec![None, Some(value.into())]).with_precision_and_scale(38, 2).unwrap();
            for array in [Arc::new(Int64Array::from(vec![Some(value), None])) as ArrayRef, Arc::new(decimals)] {
                assert_eq!(narrow(&array).data_type() == &DataType::Int32, fits);
                assert_eq!(&widen(&narrow(&array), array.data_type()), &array);
            }
        }
    }
}
