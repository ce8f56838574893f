//! Reads a state's committed rows, as one batch in the first partition.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::BuildContext;
use crate::exec::driver::{Driver, Output};
use crate::exec::{Morsel, Operator, Result, RunError};
use crate::plan::positions;
use crate::plan::source::Scan;
use crate::plan::state::StateId;
use crate::state::StateAccess;

pub struct ScanState {
    state: Arc<dyn StateAccess>,
    columns: Vec<usize>,
    morsel_rows: usize,
    is_read: AtomicBool,
}

impl ScanState {
    pub fn new(context: BuildContext, scan: &Scan, state: StateId) -> ScanState {
        ScanState {
            state: context.states[state].clone(),
            columns: positions(&scan.offered, &context.node.fields),
            morsel_rows: context.settings.morsel_rows,
            is_read: AtomicBool::new(false),
        }
    }
}

impl Operator for ScanState {
    fn push(&self, _: usize, _: Morsel, _: &Output) -> Result {
        unreachable!("a scan has no input")
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        if self.is_read.swap(true, Relaxed) {
            return Ok(());
        }
        let morsels = self.state.scan(self.morsel_rows)?;
        match driver.run(morsels, |rows, out| out.send(0, rows?.select(&self.columns))) {
            Err(RunError::Satisfied) => Ok(()),
            result => result,
        }
    }

    fn has_next_batch(&self) -> Result<bool> {
        Ok(!self.is_read.load(Relaxed))
    }
}
