//! Opens the tables that a program reads with `input`.

use std::sync::atomic::Ordering::SeqCst;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use pyo3::prelude::*;

use crate::capsules::ImportedStream;
use crate::job::{Events, Failure};

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>;

#[derive(FromPyObject)]
pub struct Input {
    pub name: String,
    table: Py<PyAny>,
    /// Whether it must be read to its end before the next input is opened.
    is_read_first: bool,
}

impl Input {
    pub fn open(&self, events: &Events) -> Result<(SchemaRef, Batches), Failure> {
        let name = &self.name;
        let stream = Python::attach(|py| ImportedStream::open(self.table.bind(py))).map_err(|exception| {
            let failure = Failure::of_run(&format!("the input {name:?} cannot be read: {exception}"));
            Failure { cause: Some(exception), ..failure }
        })?;
        let Some((schema, batches)) = stream.into_table() else {
            return Err(Failure::of_program(&format!("the input {name:?} is a single column, and must be a table")));
        };
        if !self.is_read_first {
            return Ok((schema, Box::new(batches)));
        }
        let all: Result<Vec<_>, _> = batches.take_while(|_| !events.is_cancelled.load(SeqCst)).collect();
        let all = all.map_err(|error| Failure::of_run(&format!("the input {name:?} cannot be read: {error}")))?;
        Ok((schema, Box::new(all.into_iter().map(Ok))))
    }
}
