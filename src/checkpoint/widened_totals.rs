//! Converts a state whose totals have had nothing but nulls to add, and are now to add floats.
//!
//! `sum(x)` of a field with no type yet is the int 0. If the field's first value is 2.5, the total must become a float.
//! A zero is the same number in either type, and a `max(x)` beside it that has no type yet is null in any. Other changes
//! of a state's types are refused.

use arrow::array::{ArrayRef, AsArray, new_null_array};
use arrow::datatypes::{DataType, Float64Type};

use crate::data::Type;
use crate::plan::state::StateSchema;
use crate::state::Result;
use crate::state::packed::{ChangeSet, PackedRows, RowCodec};
use crate::state::store::{StateDescriptor, StoreView};

const PAGE_ROWS: usize = 1 << 16;

/// All rows of the state `old` in the schema `new`, or `None` unless the change is of this kind. `pending` are the
/// state's changes in the redo record.
pub fn converted_rows(
    view: &dyn StoreView,
    old: &StateDescriptor,
    pending: Option<&ChangeSet>,
    new: &StateSchema,
) -> Result<Option<PackedRows>> {
    let Some(widened) = widened_columns(&old.schema, new) else { return Ok(None) };
    let (mut pages, mut cursor) = (Vec::new(), None);
    loop {
        let page = view.scan(old, cursor.as_deref(), PAGE_ROWS)?;
        pages.push(page.rows);
        cursor = page.next_cursor;
        if cursor.is_none() {
            break;
        }
    }
    pages.extend(pending.map(|changes| changes.in_key_order().clone()));
    let stored: PackedRows = PackedRows::last_of_each_key(&pages).iter().filter(|(_, value)| value.is_some()).collect();
    let Some(mut rows) = RowCodec::new(&old.schema).unpack_rows(stored.iter()) else { return Ok(None) };
    for (column, ty) in widened {
        if *rows.columns[column].data_type() == DataType::Null {
            rows.columns[column] = new_null_array(&ty.to_arrow(), rows.len);
            continue;
        }
        let Some(floats) = zeros_as_floats(&rows.columns[column]) else { return Ok(None) };
        rows.columns[column] = floats;
    }
    Ok(Some(RowCodec::new(new).pack_rows(&rows)))
}

/// The positions and new types of the values that become floats or get a type, if the schemas differ in nothing else.
fn widened_columns(old: &StateSchema, new: &StateSchema) -> Option<Vec<(usize, Type)>> {
    let shape = |schema: &StateSchema| (schema.values.len(), schema.hidden.len());
    if old.keys != new.keys || old.definition != new.definition || shape(old) != shape(new) {
        return None;
    }
    let (old_values, new_values) = (old.values.iter().chain(&old.hidden), new.values.iter().chain(&new.hidden));
    let mut widened = Vec::new();
    for (position, (before, after)) in old_values.zip(new_values).enumerate() {
        if before == after {
            continue;
        }
        // The partial result of a sum of ints is a wide decimal.
        let was_whole = before.ty == Type::Int || before.ty == Type::wide_decimal(0);
        let may_change = before.ty == Type::Null || (was_whole && after.ty == Type::Float);
        if !may_change || before.name != after.name {
            return None;
        }
        widened.push((old.keys.len() + position, after.ty.clone()));
    }
    Some(widened)
}

/// `None` unless each number is zero or null.
fn zeros_as_floats(numbers: &ArrayRef) -> Option<ArrayRef> {
    let floats = arrow::compute::cast(numbers, &Type::Float.to_arrow()).ok()?;
    let is_all_zero = floats.as_primitive::<Float64Type>().iter().flatten().all(|number| number == 0.0);
    if is_all_zero { Some(floats) } else { None }
}
