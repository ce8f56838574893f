//! Converts a state whose totals have had nothing but nulls to add, and are now to add floats.
//!
//! `sum(x)` of a field with no type yet is the int 0. If the field's first value is 2.5, the total must become a float.
//! A zero is the same number in either type, and a `max(x)` beside it that has no type yet is null in any. So is a field
//! with no type yet among the rows that an operator holds. Any other change is for `migration`, and must be accepted.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Float64Type;

use crate::data::Type;
use crate::plan::state::StateSchema;
use crate::state::packed::{PackedRows, RowCodec};
use crate::state::{Result, StateView};

const PAGE_ROWS: usize = 1 << 16;

/// All rows of a stored state in the schema `new`, or `None` unless the change is of this kind.
pub fn converted_rows(view: StateView, new: &StateSchema) -> Result<Option<PackedRows>> {
    let old = view.descriptor.clone();
    let Some(widened) = widened_columns(&old.schema, new) else { return Ok(None) };
    let stored = PackedRows::last_of_each_key(&view.pages(PAGE_ROWS).collect::<Result<Vec<_>>>()?);
    // A null has the same bytes in every type, so values that only get a type are read in that one.
    let mut readable = old.schema.clone();
    let new_values = new.values.iter().chain(&new.hidden);
    for (before, after) in readable.values.iter_mut().chain(&mut readable.hidden).zip(new_values) {
        if only_gets_types(&before.ty, &after.ty) {
            before.ty = after.ty.clone();
        }
    }
    let Some(mut rows) = RowCodec::new(&readable).unpack_rows(stored.iter()) else { return Ok(None) };
    for column in widened {
        let Some(floats) = zeros_as_floats(&rows.columns[column]) else { return Ok(None) };
        rows.columns[column] = floats;
    }
    Ok(Some(RowCodec::new(new).pack_rows(&rows)))
}

/// The positions of the values that become floats, if the schemas differ only in those and in parts that get a type.
fn widened_columns(old: &StateSchema, new: &StateSchema) -> Option<Vec<usize>> {
    let shape = |schema: &StateSchema| (schema.values.len(), schema.hidden.len());
    if old.keys != new.keys || old.definition != new.definition || shape(old) != shape(new) {
        return None;
    }
    let (old_values, new_values) = (old.values.iter().chain(&old.hidden), new.values.iter().chain(&new.hidden));
    let mut widened = Vec::new();
    for (position, (before, after)) in old_values.zip(new_values).enumerate() {
        if before.name != after.name {
            return None;
        }
        if only_gets_types(&before.ty, &after.ty) {
            continue;
        }
        // The partial result of a sum of ints is a wide decimal.
        let was_whole = before.ty == Type::Int || before.ty == Type::wide_decimal(0);
        if !was_whole || after.ty != Type::Float {
            return None;
        }
        widened.push(old.keys.len() + position);
    }
    Some(widened)
}

/// Whether the two are the same, but for parts that have no type in the first.
fn only_gets_types(before: &Type, after: &Type) -> bool {
    match (before, after) {
        (Type::Null, _) => true,
        (Type::List(before), Type::List(after)) => only_gets_types(before, after),
        (Type::Record(before), Type::Record(after)) if before.len() == after.len() => before
            .iter()
            .zip(after.iter())
            .all(|(before, after)| before.name == after.name && only_gets_types(&before.ty, &after.ty)),
        _ => before == after,
    }
}

/// `None` unless each number is zero or null.
fn zeros_as_floats(numbers: &ArrayRef) -> Option<ArrayRef> {
    let floats = arrow::compute::cast(numbers, &Type::Float.to_arrow()).ok()?;
    let is_all_zero = floats.as_primitive::<Float64Type>().iter().flatten().all(|number| number == 0.0);
    if is_all_zero { Some(floats) } else { None }
}
