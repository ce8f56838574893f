//! The statistics of a Parquet row group, as far as they can be trusted.
//!
//! The library turns the stored bounds into Arrow values. Some writers got bounds wrong, though, and a wrong bound would
//! silently lose rows. So the cases that are known to be doubtful are left without bounds.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{ColumnOrder, SortOrder};
use parquet::file::metadata::FileMetaData;
use parquet::file::statistics::Statistics;

use crate::formats::columnar::ColumnStatistics;
use crate::support::panics;

pub fn read(metadata: &ArrowReaderMetadata, row_group: usize, column: usize, leaf: usize) -> Option<ColumnStatistics> {
    let (group, field) = (metadata.metadata().row_group(row_group), metadata.schema().field(column));
    let (chunk, data_type) = (group.columns().get(leaf)?, field.data_type());
    let stored = chunk.statistics()?;
    let read_bounds = || {
        // The library has no bounds for durations, which are stored as plain numbers.
        let number = Field::new("", DataType::Int64, true);
        let field = if matches!(data_type, DataType::Duration(_)) { &number } else { field };
        let converter = StatisticsConverter::from_column_index(leaf, field, metadata.parquet_schema()).ok()?;
        let min = cast(&converter.row_group_mins([group]).ok()?, data_type).ok()?;
        let mut max = cast(&converter.row_group_maxes([group]).ok()?, data_type).ok()?;
        if data_type.is_string() && !stored.max_is_exact() {
            max = padded(&max)?;
        }
        Some([min, max])
    };
    let is_trusted = has_known_order(metadata.metadata().file_metadata(), leaf, stored, data_type)
        && has_usable_bounds(stored, data_type, chunk.column_descr().type_length());
    Some(ColumnStatistics {
        nulls: stored.null_count_opt(),
        // The library panics on a decimal bound that is too long for its type.
        bounds: if is_trusted { panics::catch(read_bounds).ok().flatten() } else { None },
        // Few writers state it for numbers, which none cuts short.
        is_exact: if data_type.is_string() { [stored.min_is_exact(), stored.max_is_exact()] } else { [true; 2] },
        may_have_nan: data_type.is_floating() && stored.nan_count_opt() != Some(0),
    })
}

/// Upper bounds that allow for a writer that cut the greatest string short and did not round it up.
pub fn padded(maxes: &ArrayRef) -> Option<ArrayRef> {
    let texts = cast(maxes, &DataType::Utf8View).ok()?;
    let padded = texts.as_string_view().iter().map(|text| text.map(|text| format!("{text}{}", char::MAX)));
    Some(Arc::new(StringViewArray::from_iter(padded)))
}

/// `width` is the length of a fixed-length value.
fn has_usable_bounds(stored: &Statistics, data_type: &DataType, width: i32) -> bool {
    let is_whole = |bound: Option<&[u8]>| bound.is_some_and(|bytes| bytes.len() as i32 == width);
    match stored {
        // A writer that let NaN into one bound may have got the other wrong.
        Statistics::Float(floats) => floats.min_opt().is_some() && floats.min_opt() <= floats.max_opt(),
        Statistics::Double(floats) => floats.min_opt().is_some() && floats.min_opt() <= floats.max_opt(),
        Statistics::ByteArray(_) => data_type.is_string(),
        Statistics::FixedLenByteArray(_) => {
            data_type.is_decimal() && is_whole(stored.min_bytes_opt()) && is_whole(stored.max_bytes_opt())
        }
        Statistics::Int96(_) => false,
        Statistics::Boolean(_) | Statistics::Int32(_) | Statistics::Int64(_) => true,
    }
}

/// Old writers compared everything as signed, also unsigned integers and the bytes of strings and decimals.
fn has_known_order(file: &FileMetaData, leaf: usize, stored: &Statistics, data_type: &DataType) -> bool {
    let order = file.column_orders().map_or(Some(&ColumnOrder::UNDEFINED), |orders| orders.get(leaf));
    let is_stated = |wanted| order == Some(&ColumnOrder::TYPE_DEFINED_ORDER(wanted)) && !stored.is_min_max_deprecated();
    match stored {
        Statistics::ByteArray(_) => is_stated(SortOrder::UNSIGNED),
        // Arrow C++ put decimals in the wrong order until 4.0, when it also took another name.
        Statistics::FixedLenByteArray(_) => {
            is_stated(SortOrder::SIGNED) && !file.created_by().is_some_and(|by| by.starts_with("parquet-cpp version"))
        }
        _ if data_type.is_unsigned_integer() => is_stated(SortOrder::UNSIGNED),
        Statistics::Int32(_) | Statistics::Int64(_) => {
            matches!(order, Some(ColumnOrder::UNDEFINED | ColumnOrder::TYPE_DEFINED_ORDER(SortOrder::SIGNED)))
        }
        _ => order.is_some_and(|order| *order != ColumnOrder::UNKNOWN),
    }
}
