//! Drops the first rows of each partition, holding none.

use foldhash::HashMap;
use parking_lot::Mutex;

use super::BuildContext;
use crate::exec::driver::{Driver, Output};
use crate::exec::{Morsel, Operator, OrderedItem, Result};

pub struct Skip {
    rows: u64,
    passed: Vec<usize>,
    /// Whether a result depends on the order of the rows that go on. If not, they need not wait for it.
    keeps_order: bool,
    /// How many rows of each partition have been dropped in this batch.
    skipped: Mutex<HashMap<u32, u64>>,
}

impl Skip {
    pub fn new(context: BuildContext, rows: u64, keeps_order: bool) -> Skip {
        Skip { rows, passed: context.passed_columns(), keeps_order, skipped: Mutex::default() }
    }
}

impl Operator for Skip {
    fn push(&self, _: usize, Morsel { partition, rows }: Morsel, out: &Output) -> Result {
        let rows = rows.select(&self.passed);
        if !self.keeps_order && self.skipped.lock().get(&partition) == Some(&self.rows) {
            return out.send(partition, rows);
        }
        out.enqueue(OrderedItem::Morsel(Morsel { partition, rows }))
    }

    fn push_in_order(&self, item: OrderedItem, out: &Output) -> Result {
        let Morsel { partition, rows } = item.into_morsel();
        let dropped = {
            let mut skipped = self.skipped.lock();
            let skipped = skipped.entry(partition).or_default();
            let dropped = (self.rows - *skipped).min(rows.len as u64);
            *skipped += dropped;
            dropped as usize
        };
        out.send(partition, rows.slice(dropped, rows.len - dropped))
    }

    fn end_batch(&self, _: &Driver) -> Result {
        self.skipped.lock().clear();
        Ok(())
    }
}
