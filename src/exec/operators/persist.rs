//! Puts rows into a state or a table, and passes them on.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Site;
use crate::compute::format;
use crate::compute::groups::GroupTable;
use crate::data::Rows;
use crate::exec::driver::Output;
use crate::exec::{Morsel, Operator, Result, Waiting};
use crate::plan::positions;
use crate::plan::state::{self, Repeats};
use crate::state::StateAccess;
use crate::support::diagnostic::{Diagnostic, Span};

pub struct Persist {
    state: Arc<dyn StateAccess>,
    stored: Vec<usize>,
    passed: Vec<usize>,
    needs_order: bool,
    table: Option<Mutex<TableKeys>>,
}

impl Persist {
    pub fn new(site: Site, persist: &state::Persist) -> Persist {
        let state = &site.plan.states[persist.state];
        let keys = &persist.columns[..state.schema.keys.len()];
        let table = || TableKeys {
            table: state.name.clone(),
            names: site.plan.fields.names(keys).map(str::to_owned).collect(),
            seen: GroupTable::new(&site.plan.fields.types(keys)),
            rows: 0,
            span: site.node.span,
        };
        Persist {
            state: site.states[persist.state].clone(),
            stored: positions(site.input, &persist.columns),
            passed: site.passed(),
            needs_order: persist.repeats != Repeats::Impossible,
            table: (persist.repeats == Repeats::Refused).then(|| Mutex::new(table())),
        }
    }
}

impl Operator for Persist {
    fn push(&self, _: usize, Morsel { partition, rows }: Morsel, out: &Output) -> Result {
        match self.needs_order {
            true => out.wait_for_turn(Waiting::Morsel(Morsel { partition, rows: rows.select(&self.stored) }))?,
            false => self.state.put(rows.select(&self.stored)),
        }
        out.send(partition, rows.select(&self.passed))
    }

    fn take_turn(&self, waiting: Waiting, _: &Output) -> Result {
        let Waiting::Morsel(Morsel { rows, .. }) = waiting else { unreachable!("a persist waits with morsels") };
        self.table.as_ref().map_or(Ok(()), |keys| keys.lock().add(&rows))?;
        self.state.put(rows);
        Ok(())
    }
}

/// The keys of a table so far.
struct TableKeys {
    table: String,
    names: Vec<String>,
    seen: GroupTable,
    rows: usize,
    span: Span,
}

impl TableKeys {
    fn add(&mut self, rows: &Rows) -> std::result::Result<(), Diagnostic> {
        let (keys, mut ids) = (Rows::new(rows.columns[..self.names.len()].to_vec(), rows.len), Vec::new());
        let spelled = |row| format::json_objects(&self.names, &keys.slice(row, 1)).concat();
        let first_null = |key: &arrow::array::ArrayRef| key.logical_nulls()?.iter().position(|is_valid| !is_valid);
        if let Some(row) = keys.columns.iter().filter_map(first_null).min() {
            let message = format!("the table `{}` has a row with a null key: {}", self.table, spelled(row));
            return Err(Diagnostic::at(self.span, message).help("leave such rows out with `filter … is not null`"));
        }
        self.seen.assign(&keys.columns, keys.len, &mut ids);
        // Ids count up as keys are first seen, so without repeats each is its row's number.
        if let Some(row) = (0..keys.len).find(|&row| ids[row] as usize != self.rows + row) {
            let message = format!("the table `{}` has two rows with the key {}", self.table, spelled(row));
            return Err(Diagnostic::at(self.span, message).help("keep one of them with `group_by … | take 1`"));
        }
        self.rows += keys.len;
        Ok(())
    }
}
