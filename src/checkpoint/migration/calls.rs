//! Finds what an old state has kept for each aggregate call of the new program, and converts that.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, new_null_array};
use arrow::datatypes::Int64Type;

use super::widen::{widen, widens};
use crate::compute::aggregates::{Accumulator, Groups};
use crate::data::{Field, Rows, Type};
use crate::eval::{EvalContext, accumulator_maker};
use crate::plan::aggregate::{AggregateFunction, StateCall};
use crate::plan::state::StateSchema;
use crate::support::diagnostic::Diagnostic;

/// The part of a sum of decimals that counts how often it has passed 128 bits. A sum of ints or floats has none.
const CARRY: &str = "carry";

/// A column of the old state's rows.
#[derive(Clone)]
pub struct OldColumn {
    pub position: usize,
    pub field: Field,
}

impl OldColumn {
    pub fn of_value(old: &StateSchema, value: usize) -> OldColumn {
        OldColumn { position: old.keys.len() + value, field: old.values[value].clone() }
    }

    pub fn widened(&self, rows: &Rows, ty: &Type) -> Result<ArrayRef, Diagnostic> {
        widen(&rows.columns[self.position], &self.field.ty, ty)
    }
}

/// Where an old state has one call. It has the result, the partial result or both.
pub struct OldCall {
    /// As in the names of its hidden fields and its value log.
    pub number: usize,
    /// The value that is just this call.
    result: Option<OldColumn>,
    /// Each has the name of its part.
    parts: Vec<OldColumn>,
}

impl OldCall {
    pub fn find(old: &StateSchema, number: usize, result: Option<OldColumn>) -> OldCall {
        let (prefix, mut parts) = (format!("_trq_{number}_"), Vec::new());
        for (position, hidden) in (old.keys.len() + old.values.len()..).zip(&old.hidden) {
            if let Some(name) = hidden.name.strip_prefix(&prefix) {
                parts.push(OldColumn { position, field: Field::new(name, hidden.ty.clone()) });
            }
        }
        OldCall { number, result, parts }
    }

    pub fn part_count(&self) -> usize {
        self.parts.len()
    }

    fn part(&self, name: &str) -> Option<&OldColumn> {
        self.parts.iter().find(|part| part.field.name == name)
    }

    /// The result, unless it was stored in a wider type than the call gives.
    fn result_for(&self, call: &StateCall) -> Option<&OldColumn> {
        self.result.as_ref().filter(|result| widens(&result.field.ty, &call.output_type))
    }

    /// Whether the call can go on from what was kept.
    pub fn fits(&self, call: &StateCall) -> bool {
        if self.parts.is_empty() {
            return call.function.result_is_partial() && self.result_for(call).is_some();
        }
        call.partial_parts.iter().all(|new| match self.part(&new.name) {
            Some(old) => widens(&old.field.ty, &new.ty),
            None => new.name == CARRY,
        })
    }

    /// Whether the result is known without reading a value log.
    pub fn has_result(&self, call: &StateCall) -> bool {
        call.function.holistic().is_none() || self.result_for(call).is_some()
    }

    pub fn partial(&self, call: &StateCall, rows: &Rows) -> Result<Vec<ArrayRef>, Diagnostic> {
        if self.parts.is_empty() {
            let result = self.result_for(call).expect("the call fits").widened(rows, &call.output_type)?;
            let AggregateFunction::Builtin(builtin) = call.function else { return Ok(vec![result]) };
            return Ok(builtin.partial_from_result(result));
        }
        if let Some(carry) = self.part(CARRY)
            && rows.columns[carry.position].as_primitive::<Int64Type>().iter().flatten().any(|carry| carry != 0)
            && self.parts[0].field.ty != call.partial_parts[0].ty
        {
            return Err(Diagnostic::new("a total has more than 38 digits"));
        }
        let convert = |new: &Field| match self.part(&new.name) {
            Some(old) => old.widened(rows, &new.ty),
            None => Ok(Arc::new(Int64Array::from(vec![0; rows.len])) as ArrayRef),
        };
        call.partial_parts.iter().map(convert).collect()
    }

    pub fn result(&self, call: &StateCall, rows: &Rows, context: EvalContext) -> Result<ArrayRef, Diagnostic> {
        if let Some(result) = self.result_for(call) {
            return result.widened(rows, &call.output_type);
        }
        if !self.has_result(call) {
            return Ok(new_null_array(&call.output_type.to_arrow(), rows.len));
        }
        let (mut accumulator, ids) = (empty_accumulator(call, context), Vec::from_iter(0..rows.len as u32));
        accumulator.merge(Groups { ids: &ids, count: rows.len }, &self.partial(call, rows)?)?;
        accumulator.finish(rows.len)
    }
}

pub fn empty_accumulator(call: &StateCall, context: EvalContext) -> Box<dyn Accumulator> {
    accumulator_maker(&call.function, call.argument_types.clone())(context)
}
