//! Arrow's PyCapsule interface, by which libraries share arrays with no copy. Reading a capsule cannot be done in safe Rust.

use std::ffi::CStr;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, RecordBatch, RecordBatchIterator, RecordBatchOptions, make_array, new_empty_array,
};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type, to_ffi};
use arrow::ffi_stream::FFI_ArrowArrayStream;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};

use crate::shutdown;

const STREAM: &CStr = c"arrow_array_stream";
const ARRAY: &CStr = c"arrow_array";
const SCHEMA: &CStr = c"arrow_schema";

fn python_error(error: ArrowError) -> PyErr {
    PyValueError::new_err(error.to_string())
}

fn pointer<T>(capsule: &Bound<PyAny>, name: &CStr) -> PyResult<NonNull<T>> {
    Ok(capsule.cast::<PyCapsule>()?.pointer_checked(Some(name))?.cast())
}

/// Arrow lacks some types of Polars, and a period of pandas would be read as the number that it is stored as.
fn is_readable(column: &FFI_ArrowSchema) -> bool {
    Field::try_from(column).is_ok_and(|field| field.extension_type_name() != Some("pandas.period"))
}

/// The arrays of another library's stream.
pub struct ImportedStream {
    stream: FFI_ArrowArrayStream,
    data_type: DataType,
}

impl ImportedStream {
    pub fn open(object: &Bound<PyAny>) -> PyResult<ImportedStream> {
        let capsule = shutdown::call(&object.getattr("__arrow_c_stream__")?, PyTuple::empty(object.py()))?;
        // SAFETY: a capsule of this name holds such a struct. Moving it out leaves one that its destructor knows to be released.
        let stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer(&capsule, STREAM)?.as_ptr()) };
        let mut imported = ImportedStream { stream, data_type: DataType::Null };
        let (Some(_), Some(get_schema)) = (imported.stream.release(), imported.stream.get_schema()) else {
            return Err(PyValueError::new_err("its stream has been read already"));
        };
        let mut schema = FFI_ArrowSchema::empty();
        // SAFETY: the stream is not released, and both pointers are valid.
        if unsafe { get_schema(&mut imported.stream, &mut schema) } != 0 {
            return Err(PyValueError::new_err(imported.last_error()));
        }
        if let Some(column) = schema.children().find(|column| !is_readable(column)) {
            let name = column.name().unwrap_or_default();
            return Err(PyValueError::new_err(format!("`{name}` has a type of its library's own; cast it or drop it")));
        }
        imported.data_type = DataType::try_from(&schema).map_err(python_error)?;
        Ok(imported)
    }

    /// Its fields and its record batches. `None` if it is a single column.
    pub fn into_table(self) -> Option<(SchemaRef, impl Iterator<Item = Result<RecordBatch, ArrowError>>)> {
        let DataType::Struct(fields) = &self.data_type else { return None };
        let schema = Arc::new(Schema::new(fields.clone()));
        let of_batches = schema.clone();
        let to_batch = move |rows: ArrayRef| {
            if rows.null_count() > 0 {
                return Err(ArrowError::ExternalError("it has a null in place of a row".into()));
            }
            let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
            RecordBatch::try_new_with_options(of_batches.clone(), rows.as_struct().columns().to_vec(), &options)
        };
        Some((schema, self.map(move |rows| to_batch(rows?))))
    }

    /// For after a call that has failed.
    fn last_error(&mut self) -> String {
        // SAFETY: the interface gives null, or a string that lasts until the next call.
        let text = self.stream.get_last_error().and_then(|get| unsafe { get(&mut self.stream).as_ref() });
        // SAFETY: the same.
        text.map_or("it has failed".into(), |text| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
    }
}

impl Iterator for ImportedStream {
    type Item = Result<ArrayRef, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let (mut array, get_next) = (FFI_ArrowArray::empty(), self.stream.get_next()?);
        // SAFETY: the stream is not released, and both pointers are valid.
        if unsafe { get_next(&mut self.stream, &mut array) } != 0 {
            return Some(Err(ArrowError::ExternalError(self.last_error().into())));
        }
        // SAFETY: a stream's arrays are of its type.
        if array.is_released() { None } else { Some(unsafe { import(array, &self.data_type) }) }
    }
}

/// The start of the interface's `ArrowArray`, whose fields Arrow's own struct keeps private.
#[repr(C)]
struct ArrayLayout {
    length_null_count_and_offset: [i64; 3],
    buffer_count: i64,
    child_count: i64,
    buffers: *const u8,
    children: *const *mut ArrayLayout,
}

/// # Safety
/// The array must be valid, and of this type.
unsafe fn import(mut array: FFI_ArrowArray, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    // SAFETY: the caller says so, and the two structs have the layout of one struct of C.
    unsafe {
        ignore_buffers_of_nulls((&raw mut array).cast(), data_type);
        from_ffi_and_data_type(array, data_type.clone()).map(make_array)
    }
}

/// Polars gives a column of nothing but nulls one buffer. It should have none, and Arrow would refuse the whole table.
///
/// # Safety
/// As for [`import`].
unsafe fn ignore_buffers_of_nulls(array: *mut ArrayLayout, data_type: &DataType) {
    // SAFETY: the array is ours to change, since it was moved to us.
    let array = unsafe { &mut *array };
    let children = match data_type {
        DataType::Null => return array.buffer_count = 0,
        DataType::Struct(fields) => &fields[..],
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            std::slice::from_ref(item)
        }
        _ => &[],
    };
    for (position, child) in children.iter().enumerate().take(array.child_count as usize) {
        // SAFETY: it has this many children, of these types.
        unsafe { ignore_buffers_of_nulls(*array.children.add(position), child.data_type()) };
    }
}

pub fn import_type(object: &Bound<PyAny>) -> PyResult<DataType> {
    type_in(&object.call_method0("__arrow_c_schema__")?)
}

fn type_in(capsule: &Bound<PyAny>) -> PyResult<DataType> {
    // SAFETY: a capsule of this name holds such a struct, and this one outlives the reference.
    let schema: &FFI_ArrowSchema = unsafe { pointer(capsule, SCHEMA)?.as_ref() };
    DataType::try_from(schema).map_err(python_error)
}

/// From an array, or from a stream of chunks.
pub fn import_array(object: &Bound<PyAny>) -> PyResult<ArrayRef> {
    if !object.hasattr("__arrow_c_array__")? {
        let chunks: Vec<ArrayRef> = ImportedStream::open(object)?.collect::<Result<_, _>>().map_err(python_error)?;
        if chunks.is_empty() {
            return Ok(new_empty_array(&DataType::Null));
        }
        return concat(&chunks.iter().map(AsRef::as_ref).collect::<Vec<_>>()).map_err(python_error);
    }
    let (schema, array): (Bound<PyAny>, Bound<PyAny>) = object.call_method0("__arrow_c_array__")?.extract()?;
    let data_type = type_in(&schema)?;
    // SAFETY: a capsule of this name holds such a struct, and the interface has the two capsules describe one array.
    unsafe { import(FFI_ArrowArray::from_raw(pointer(&array, ARRAY)?.as_ptr()), &data_type) }.map_err(python_error)
}

pub fn export_stream(py: Python<'_>, schema: SchemaRef, batches: Vec<RecordBatch>) -> PyResult<Bound<'_, PyCapsule>> {
    let reader = RecordBatchIterator::new(batches.into_iter().map(Ok), schema);
    PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), STREAM)
}

/// An argument of a registered function.
#[pyclass(frozen, module = "trq._native")]
pub struct Array(pub ArrayRef);

#[pymethods]
impl Array {
    /// The interface lets a producer ignore the schema that is asked for.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_array__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<(Bound<'py, PyCapsule>, Bound<'py, PyCapsule>)> {
        let _ = requested_schema;
        let (array, _) = to_ffi(&self.0.to_data()).map_err(python_error)?;
        let field = Field::new("", self.0.data_type().clone(), true);
        let schema = FFI_ArrowSchema::try_from(field).map_err(python_error)?;
        Ok((PyCapsule::new_with_value(py, schema, SCHEMA)?, PyCapsule::new_with_value(py, array, ARRAY)?))
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }
}
