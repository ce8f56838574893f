//! The rows of a result, or of one batch.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use trq::{BoxError, Engine};

use crate::capsules;

#[pyclass(frozen, module = "trq._native")]
pub struct Rows {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    #[pyo3(get)]
    txid: u64,
}

impl Rows {
    /// A run that has started again may give wider types than `compiled` has. A program with no output has no fields.
    pub fn new(compiled: Option<SchemaRef>, batches: Vec<RecordBatch>, txid: u64) -> Rows {
        let schema = batches.first().map(RecordBatch::schema).or(compiled);
        Rows { schema: schema.unwrap_or_else(|| Arc::new(Schema::empty())), batches, txid }
    }

    /// Has trq itself read the first rows as strings, so that each value is spelled as the command spells it.
    fn first_cells(&self, count: usize) -> Result<Vec<Vec<Option<String>>>, BoxError> {
        let columns = self.schema.fields().iter().enumerate();
        let fields: Vec<Field> = columns.map(|(at, field)| Field::clone(field).with_name(format!("c{at}"))).collect();
        let as_strings: Vec<String> = fields.iter().map(|field| format!("{}: string", field.name())).collect();
        let program = format!(r#"from input("rows", schema: {{{}}}) | take {count}"#, as_strings.join(", "));
        let schema = Arc::new(Schema::new(fields));
        let renamed = self.batches.iter().map(|batch| RecordBatch::try_new(schema.clone(), batch.columns().to_vec()));
        let renamed: Vec<_> = renamed.take(count).collect();
        let engine = Engine::new().threads(1).input("rows", schema);
        let mut cells = Vec::new();
        for batch in engine.compile(&program)?.feed("rows", renamed)?.run()? {
            let texts = batch.columns().iter().map(|column| column.as_string::<i64>());
            let mut texts: Vec<_> = texts.map(|texts| texts.iter()).collect();
            for _ in 0..batch.num_rows() {
                cells.push(texts.iter_mut().map(|column| column.next().flatten().map(str::to_owned)).collect());
            }
        }
        Ok(cells)
    }
}

#[pymethods]
impl Rows {
    fn __len__(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    fn names(&self) -> Vec<&str> {
        self.schema.fields().iter().map(|field| field.name().as_str()).collect()
    }

    fn are_numbers(&self) -> Vec<bool> {
        self.schema.fields().iter().map(|field| field.data_type().is_numeric()).collect()
    }

    fn head(&self, py: Python, count: usize) -> PyResult<Vec<Vec<Option<String>>>> {
        if self.batches.is_empty() || self.schema.fields().is_empty() {
            return Ok(Vec::new());
        }
        py.detach(|| self.first_cells(count)).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn export<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        capsules::export_stream(py, self.schema.clone(), self.batches.clone())
    }
}
