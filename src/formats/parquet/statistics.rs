//! The statistics of a Parquet row group, as far as they can be trusted.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array, StringViewArray, UInt64Array,
};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::{ColumnOrder, SortOrder};
use parquet::file::metadata::FileMetaData;
use parquet::file::statistics::{Statistics as Stored, ValueStatistics};

use crate::formats::columnar::Statistics;

/// The position among the stored columns of one that is not nested.
pub fn only_leaf(metadata: &ArrowReaderMetadata, column: usize) -> Option<usize> {
    let schema = metadata.parquet_schema();
    // A group with no columns has no Arrow field, and moves those after it.
    let is_aligned = schema.root_schema().get_fields().len() == metadata.schema().fields().len();
    if !is_aligned || metadata.schema().field(column).data_type().is_nested() {
        return None;
    }
    // No column has fewer leaves before it than columns.
    (column..schema.num_columns()).find(|&leaf| schema.get_column_root_idx(leaf) == column)
}

pub fn read(metadata: &ArrowReaderMetadata, row_group: usize, column: usize) -> Option<Statistics> {
    let (leaf, data_type) = (only_leaf(metadata, column)?, metadata.schema().field(column).data_type());
    let chunk = metadata.metadata().row_group(row_group).columns().get(leaf)?;
    let stored = chunk.statistics()?;
    let is_trusted = has_known_order(metadata.metadata().file_metadata(), leaf, stored, data_type);
    let width = chunk.column_descr().type_length();
    let bound = |end| is_trusted.then(|| bound(stored, end, data_type, width)).flatten();
    Some(Statistics {
        nulls: stored.null_count_opt(),
        min: bound(End::Min),
        max: bound(End::Max),
        may_have_nan: data_type.is_floating() && stored.nan_count_opt() != Some(0),
    })
}

/// Old writers compared everything as signed, also unsigned integers and the bytes of strings and decimals.
fn has_known_order(file: &FileMetaData, leaf: usize, stored: &Stored, data_type: &DataType) -> bool {
    let order = file.column_orders().map_or(Some(&ColumnOrder::UNDEFINED), |orders| orders.get(leaf));
    let is_stated = |wanted| order == Some(&ColumnOrder::TYPE_DEFINED_ORDER(wanted)) && !stored.is_min_max_deprecated();
    match stored {
        Stored::ByteArray(_) => is_stated(SortOrder::UNSIGNED),
        // Arrow C++ put decimals in the wrong order until 4.0, when it also took another name.
        Stored::FixedLenByteArray(_) => {
            is_stated(SortOrder::SIGNED) && !file.created_by().is_some_and(|by| by.starts_with("parquet-cpp version"))
        }
        _ if data_type.is_unsigned_integer() => is_stated(SortOrder::UNSIGNED),
        Stored::Int32(_) | Stored::Int64(_) => {
            matches!(order, Some(ColumnOrder::UNDEFINED | ColumnOrder::TYPE_DEFINED_ORDER(SortOrder::SIGNED)))
        }
        _ => order.is_some_and(|order| *order != ColumnOrder::UNKNOWN),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    Min,
    Max,
}

impl End {
    fn of<T>(self, stored: &ValueStatistics<T>) -> Option<&T> {
        if self == End::Min { stored.min_opt() } else { stored.max_opt() }
    }

    /// A writer that let NaN into one bound may have got the other wrong.
    fn of_floats<T: Copy + Into<f64>>(self, stored: &ValueStatistics<T>) -> Option<ArrayRef> {
        let (min, max): (f64, f64) = ((*stored.min_opt()?).into(), (*stored.max_opt()?).into());
        (min <= max).then(|| Arc::new(Float64Array::from(vec![if self == End::Min { min } else { max }])) as _)
    }
}

/// One row that converts as the column's values do. `width` is the length of a fixed-length value.
fn bound(stored: &Stored, end: End, data_type: &DataType, width: i32) -> Option<ArrayRef> {
    use DataType::*;
    Some(match (stored, data_type) {
        (Stored::Boolean(stored), Boolean) => Arc::new(BooleanArray::from(vec![*end.of(stored)?])),
        (Stored::Int32(stored), UInt8 | UInt16 | UInt32) => integer((*end.of(stored)? as u32).into(), data_type)?,
        (Stored::Int32(stored), Date32) => Arc::new(Date32Array::from(vec![*end.of(stored)?])),
        (Stored::Int32(stored), _) if data_type.is_numeric() => integer((*end.of(stored)?).into(), data_type)?,
        (Stored::Int64(stored), UInt64) => Arc::new(UInt64Array::from(vec![*end.of(stored)? as u64])),
        (Stored::Int64(stored), _) => integer(*end.of(stored)?, data_type)?,
        (Stored::Float(stored), Float32) => end.of_floats(stored)?,
        (Stored::Double(stored), Float64) => end.of_floats(stored)?,
        (Stored::ByteArray(stored), Utf8 | LargeUtf8 | Utf8View) => {
            let mut text = str::from_utf8(end.of(stored)?.data()).ok()?.to_owned();
            // This allows for a writer that cut the greatest value short and did not round it up.
            if end == End::Max && !stored.max_is_exact() {
                text.push(char::MAX);
            }
            Arc::new(StringViewArray::from(vec![text]))
        }
        (Stored::FixedLenByteArray(stored), _) => {
            let bytes =
                Some(end.of(stored)?.data()).filter(|bytes| bytes.len() <= 16 && bytes.len() as i32 == width)?;
            let (first, rest) = bytes.split_first()?;
            decimal(rest.iter().fold(i128::from(*first as i8), |high, &low| high << 8 | i128::from(low)), data_type)?
        }
        _ => return None,
    })
}

fn integer(number: i64, data_type: &DataType) -> Option<ArrayRef> {
    let array = Int64Array::from(vec![number]);
    match data_type {
        DataType::Timestamp(unit, _) => cast(&array, &DataType::Timestamp(*unit, None)).ok(),
        _ if data_type.is_integer() || matches!(data_type, DataType::Duration(_)) => cast(&array, data_type).ok(),
        _ => decimal(number.into(), data_type),
    }
}

fn decimal(digits: i128, data_type: &DataType) -> Option<ArrayRef> {
    use DataType::*;
    let (Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal128(precision, scale)) = *data_type else {
        return None;
    };
    Some(Arc::new(Decimal128Array::from(vec![digits]).with_precision_and_scale(precision, scale).ok()?))
}
