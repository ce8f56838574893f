//! The arrays that go into Arrow and Parquet files.
//!
//! Strings are copied out of their views. Many readers do not know views, and a few of them can keep a whole buffer
//! of input alive. Likewise a slice of a list array lets go of the other lists' elements.

use std::io;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeListArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use arrow::error::ArrowError;

use crate::data::{Field, Rows};

pub fn schema(fields: &[Field]) -> SchemaRef {
    Arc::new(Schema::new(fields.iter().map(|field| stored_field(&field.to_arrow())).collect::<Fields>()))
}

/// The same rows, with the types of [`schema`].
pub fn compact(rows: &Rows) -> io::Result<Rows> {
    let columns = rows.columns.iter().map(compact_array).collect::<Result<_, _>>().map_err(io::Error::other)?;
    Ok(Rows::new(columns, rows.len))
}

fn stored_field(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Utf8View => DataType::LargeUtf8,
        DataType::LargeList(item) => DataType::LargeList(stored_field(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(stored_field).collect()),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

fn compact_array(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    match array.data_type() {
        DataType::Utf8View => arrow::compute::cast(array, &DataType::LargeUtf8),
        DataType::LargeList(item) => {
            let list = array.as_list::<i64>();
            let (first, end) = (list.offsets()[0] as usize, list.offsets()[list.len()] as usize);
            let elements = compact_array(&list.values().slice(first, end - first))?;
            let offsets = OffsetBuffer::from_lengths(list.offsets().lengths());
            Ok(Arc::new(LargeListArray::try_new(stored_field(item), offsets, elements, list.nulls().cloned())?))
        }
        DataType::Struct(fields) => {
            let fields = fields.iter().map(stored_field).collect();
            let columns = array.as_struct().columns().iter().map(compact_array).collect::<Result<_, _>>()?;
            Ok(Arc::new(StructArray::try_new_with_length(fields, columns, array.nulls().cloned(), array.len())?))
        }
        _ => Ok(array.clone()),
    }
}
