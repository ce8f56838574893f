//! A source whose rows an embedding program gives, as Arrow batches.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use parking_lot::Mutex;

use super::describe;
use crate::data::{Type, Value};

pub type RecordBatches = Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>;

pub struct Feed {
    pub name: String,
    pub schema: SchemaRef,
    /// Set after the program is compiled, and taken by its run.
    pub batches: Mutex<Option<RecordBatches>>,
}

impl Feed {
    /// What plans and messages call it.
    pub fn label(&self) -> String {
        format!("input {}", describe::value(&Value::String(self.name.as_str().into()), &Type::String))
    }
}
