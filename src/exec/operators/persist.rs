//! Puts rows into a state or a table, or deletes their keys, and passes them on.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use parking_lot::Mutex;

use super::BuildContext;
use super::expiry::Expiry;
use crate::compute::groups::{GroupTable, group_rows};
use crate::compute::{format, select};
use crate::data::{Rows, Type};
use crate::exec::driver::{Driver, Output};
use crate::exec::operator_state::timestamps;
use crate::exec::{Morsel, Operator, OrderedItem, Result};
use crate::plan::positions;
use crate::plan::state::{self, Repeats};
use crate::state::StateAccess;
use crate::support::diagnostic::{Diagnostic, Span};

pub struct Persist {
    state: Arc<dyn StateAccess>,
    key_types: Vec<Type>,
    /// The columns of the input that make a row of the state.
    stored: Vec<usize>,
    delete_column: Option<usize>,
    time_column: Option<usize>,
    passed: Vec<usize>,
    /// Whether rows may have the same key, so that their order decides which is stored or refused.
    needs_order: bool,
    /// `None` unless the rows go into a `table`.
    key_check: Option<Mutex<UniqueKeyCheck>>,
    expiry: Option<Expiry>,
}

impl Persist {
    pub fn new(context: BuildContext, persist: &state::Persist) -> Result<Persist> {
        let (state, fields) = (&context.plan.states[persist.state], &context.plan.fields);
        let keys = persist.keys();
        let key_check = match persist.repeats {
            Repeats::Refused => Some(Mutex::new(UniqueKeyCheck {
                table_name: state.name.clone(),
                key_names: fields.names(keys).map(str::to_owned).collect(),
                seen: GroupTable::new(&fields.types(keys)),
                checked_rows: 0,
                span: context.node.span,
            })),
            Repeats::Impossible | Repeats::LastWins => None,
        };
        let column = |field| positions(context.input, &[field])[0];
        Ok(Persist {
            state: context.states[persist.state].clone(),
            key_types: fields.types(keys),
            delete_column: persist.delete.map(column),
            time_column: persist.time().map(column),
            stored: positions(context.input, &persist.columns),
            passed: context.passed_columns(),
            needs_order: persist.repeats != Repeats::Impossible,
            key_check,
            expiry: persist.expiry.as_ref().map(|expiry| Expiry::new(context, persist.state, expiry)).transpose()?,
        })
    }

    /// Takes rows of the input.
    fn write(&self, rows: &Rows, out: &Output) {
        let keys = rows.select(&self.stored[..self.key_types.len()]);
        let deletes = self.delete_column.map(|column| where_true(&rows.columns[column]));
        if let Some(expiry) = &self.expiry {
            let (times, now) =
                (self.time_column.map(|column| timestamps(&rows.columns[column])), out.eval_context(0).now);
            expiry.note_writes(&keys, |row| {
                if deletes.as_ref().is_some_and(|deletes| deletes.value(row)) {
                    return None;
                }
                Some(times.map_or(now, |times| times[row]))
            });
        }
        let stored = rows.select(&self.stored);
        match deletes {
            Some(deletes) if deletes.count_set_bits() > 0 => {
                self.state.put(select::filter_rows(&stored, &!&deletes));
                self.state.delete(self.deleted_keys(&keys, &deletes));
            }
            _ => self.state.put(stored),
        }
    }

    /// Leaves out the rows that a later one replaces, unless they are needed for a table's check or for their times.
    fn without_overwritten(&self, rows: &Rows) -> Rows {
        if self.key_check.is_some() || self.time_column.is_some() {
            return rows.clone();
        }
        let (_, last_rows) = group_rows(&rows.select(&self.stored[..self.key_types.len()]), &self.key_types);
        if last_rows.len() == rows.len { rows.clone() } else { select::take_rows(rows, &last_rows.into()) }
    }

    /// The keys whose last row deletes them.
    fn deleted_keys(&self, keys: &Rows, deletes: &BooleanBuffer) -> Rows {
        let (_, mut last_rows) = group_rows(keys, &self.key_types);
        last_rows.retain(|&row| deletes.value(row as usize));
        select::take_rows(keys, &UInt32Array::from(last_rows))
    }
}

/// Null counts as false.
fn where_true(condition: &ArrayRef) -> BooleanBuffer {
    let condition = condition.as_boolean();
    match condition.nulls() {
        Some(nulls) => condition.values() & nulls.inner(),
        None => condition.values().clone(),
    }
}

impl Operator for Persist {
    fn push(&self, _: usize, Morsel { partition, rows }: Morsel, out: &Output) -> Result {
        if self.needs_order {
            out.enqueue(OrderedItem::Morsel(Morsel { partition, rows: self.without_overwritten(&rows) }))?;
        } else {
            self.write(&rows, out);
        }
        out.send(partition, rows.select(&self.passed))
    }

    fn push_in_order(&self, item: OrderedItem, out: &Output) -> Result {
        let rows = item.into_morsel().rows;
        if let Some(check) = &self.key_check {
            check.lock().check(&rows.select(&self.stored))?;
        }
        self.write(&rows, out);
        Ok(())
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        match &self.expiry {
            Some(expiry) => expiry.end_batch(driver),
            None => Ok(()),
        }
    }
}

/// Refuses a table's row if its key is null, or is that of an earlier row.
struct UniqueKeyCheck {
    table_name: String,
    key_names: Vec<String>,
    seen: GroupTable,
    checked_rows: usize,
    span: Span,
}

impl UniqueKeyCheck {
    fn check(&mut self, rows: &Rows) -> std::result::Result<(), Diagnostic> {
        let keys = Rows::new(rows.columns[..self.key_names.len()].to_vec(), rows.len);
        let format_key = |row| format::json_objects(&self.key_names, &keys.slice(row, 1)).concat();
        let first_null = |key: &ArrayRef| key.logical_nulls()?.iter().position(|is_valid| !is_valid);
        if let Some(row) = keys.columns.iter().filter_map(first_null).min() {
            let message = format!("the table `{}` has a row with a null key: {}", self.table_name, format_key(row));
            return Err(Diagnostic::at(self.span, message).help("leave such rows out with `filter … is not null`"));
        }
        let mut ids = Vec::new();
        self.seen.assign(&keys.columns, keys.len, &mut ids);
        // Ids count up as keys are first seen, so without repeats each is its row's number.
        if let Some(row) = (0..keys.len).find(|&row| ids[row] as usize != self.checked_rows + row) {
            let message = format!("the table `{}` has two rows with the key {}", self.table_name, format_key(row));
            return Err(Diagnostic::at(self.span, message).help("keep one of them with `group_by … | take 1`"));
        }
        self.checked_rows += keys.len;
        Ok(())
    }
}
