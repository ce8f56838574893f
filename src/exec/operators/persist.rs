//! Puts rows into a state or a table, and passes them on.

use std::sync::Arc;

use arrow::array::ArrayRef;
use parking_lot::Mutex;

use super::BuildContext;
use crate::compute::format;
use crate::compute::groups::GroupTable;
use crate::data::Rows;
use crate::exec::driver::Output;
use crate::exec::{Morsel, Operator, OrderedItem, Result};
use crate::plan::positions;
use crate::plan::state::{self, Repeats};
use crate::state::StateAccess;
use crate::support::diagnostic::{Diagnostic, Span};

pub struct Persist {
    state: Arc<dyn StateAccess>,
    stored: Vec<usize>,
    passed: Vec<usize>,
    /// Whether rows may have the same key, so that their order decides which is stored or refused.
    needs_order: bool,
    /// `None` unless the rows go into a `table`.
    key_check: Option<Mutex<UniqueKeyCheck>>,
}

impl Persist {
    pub fn new(context: BuildContext, persist: &state::Persist) -> Persist {
        let (state, fields) = (&context.plan.states[persist.state], &context.plan.fields);
        let keys = &persist.columns[..state.schema.keys.len()];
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
        Persist {
            state: context.states[persist.state].clone(),
            stored: positions(context.input, &persist.columns),
            passed: context.passed_columns(),
            needs_order: persist.repeats != Repeats::Impossible,
            key_check,
        }
    }
}

impl Operator for Persist {
    fn push(&self, _: usize, Morsel { partition, rows }: Morsel, out: &Output) -> Result {
        let stored = rows.select(&self.stored);
        if self.needs_order {
            out.enqueue(OrderedItem::Morsel(Morsel { partition, rows: stored }))?;
        } else {
            self.state.put(stored);
        }
        out.send(partition, rows.select(&self.passed))
    }

    fn push_in_order(&self, item: OrderedItem, _: &Output) -> Result {
        let rows = item.into_morsel().rows;
        if let Some(check) = &self.key_check {
            check.lock().check(&rows)?;
        }
        self.state.put(rows);
        Ok(())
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
