//! Registers Python functions with an engine.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Schema};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use trq::Engine;

use crate::capsules::{self, Array};
use crate::job::{Events, Failure};
use crate::shutdown;

#[derive(FromPyObject)]
pub struct Function(String, Py<PyAny>, Vec<DeclaredType>, DeclaredType);

#[derive(FromPyObject)]
enum DeclaredType {
    /// As a program writes it.
    Named(String),
    Arrow(#[pyo3(from_py_with = capsules::import_type)] DataType),
}

impl DeclaredType {
    /// The compiler reads a name, as the type of a field.
    fn to_arrow(&self, function: &str) -> Result<DataType, Failure> {
        let name = match self {
            DeclaredType::Arrow(data_type) => return Ok(data_type.clone()),
            DeclaredType::Named(name) => name,
        };
        let engine = Engine::new().threads(1).input("none", Arc::new(Schema::empty()));
        let program = engine.compile(&format!(r#"from input("none", schema: {{value: {name}}})"#));
        match program.ok().and_then(|program| program.schema()) {
            Some(schema) if schema.fields().len() == 1 => Ok(schema.field(0).data_type().clone()),
            _ => Err(Failure::of_program(&format!(
                "cannot register `{function}`: `{name}` is not a type\n  = help: the types are bool, int, float, \
                 decimal(P, S), string, date, timestamp, duration, [T] and {{name: T}}"
            ))),
        }
    }
}

impl Function {
    pub fn register(self, engine: Engine, events: &Events) -> Result<Engine, Failure> {
        let Function(name, compute, arguments, result) = self;
        let arguments = arguments.iter().map(|declared| declared.to_arrow(&name)).collect::<Result<Vec<_>, _>>()?;
        let result = result.to_arrow(&name)?;
        let events = events.clone();
        Ok(engine.function(&name.clone(), &arguments, result.clone(), move |arrays| {
            // After an error the engine calls again with fewer rows. Those calls must not reach the user's code.
            if events.is_cancelled.load(SeqCst) {
                return Err("the run was cancelled".into());
            }
            Python::attach(|py| call(compute.bind(py), arrays, &result)).map_err(|exception| {
                let failure = Failure::of_run(&format!("`{name}` raised {exception}"));
                events.abort(Failure { cause: Some(exception), ..failure });
                "the run was cancelled".into()
            })
        }))
    }
}

/// The package's wrapper gets an empty array of the result's type, and then the arguments.
fn call(compute: &Bound<PyAny>, arrays: &[ArrayRef], result: &DataType) -> PyResult<ArrayRef> {
    let arguments = [&[arrow::array::new_empty_array(result)], arrays].concat();
    capsules::import_array(&shutdown::call(compute, PyTuple::new(compute.py(), arguments.into_iter().map(Array))?)?)
}
