//! Converts a state whose totals have had nothing but nulls to add, and are now to add floats.
//!
//! `sum(x)` of a field with no type yet is the int 0. If the field's first value is 2.5, the total must become a float.
//! Any other change of a state's types is refused, but a zero is the same number in either type.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Float64Type;

use crate::data::{Field, Type};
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
    for column in widened {
        let Some(floats) = zeros_as_floats(&rows.columns[column]) else { return Ok(None) };
        rows.columns[column] = floats;
    }
    Ok(Some(RowCodec::new(new).pack_rows(&rows)))
}

/// The positions of the values that become floats, if the schemas differ in nothing else.
fn widened_columns(old: &StateSchema, new: &StateSchema) -> Option<Vec<usize>> {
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
        if !was_whole || *after != Field::new(&before.name, Type::Float) {
            return None;
        }
        widened.push(old.keys.len() + position);
    }
    Some(widened)
}

/// `None` unless each number is zero or null.
fn zeros_as_floats(numbers: &ArrayRef) -> Option<ArrayRef> {
    let floats = arrow::compute::cast(numbers, &Type::Float.to_arrow()).ok()?;
    let is_all_zero = floats.as_primitive::<Float64Type>().iter().flatten().all(|number| number == 0.0);
    if is_all_zero { Some(floats) } else { None }
}
