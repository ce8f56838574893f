//! Passes on the first rows of each partition, holding none.

use foldhash::HashMap;
use parking_lot::Mutex;

use super::BuildContext;
use crate::exec::driver::{Driver, Output};
use crate::exec::{Morsel, Operator, OrderedItem, Result, RunError};
use crate::plan::{self, TopRole};

pub struct Take {
    limit: u64,
    /// Whether nothing else reads the source, which can then stop once this has its rows.
    stops_source: bool,
    passed: Vec<usize>,
    /// How many rows of each partition have been sent in this batch.
    taken: Mutex<HashMap<u32, u64>>,
}

impl Take {
    pub fn new(context: BuildContext, top: &plan::Top) -> Take {
        Take {
            limit: top.limit,
            stops_source: top.role == TopRole::StopsSource,
            passed: context.passed_columns(),
            taken: Mutex::default(),
        }
    }
}

impl Operator for Take {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        // The rows of a partition that is full need not wait for their order, only to be dropped.
        if !self.stops_source && self.taken.lock().get(&morsel.partition) == Some(&self.limit) {
            return Ok(());
        }
        out.enqueue(OrderedItem::Morsel(Morsel { rows: morsel.rows.select(&self.passed), ..morsel }))
    }

    fn push_in_order(&self, item: OrderedItem, out: &Output) -> Result {
        let Morsel { partition, rows } = item.into_morsel();
        let (wanted, is_full) = {
            let mut taken = self.taken.lock();
            let taken = taken.entry(partition).or_default();
            let wanted = (self.limit - *taken).min(rows.len as u64);
            *taken += wanted;
            (wanted, *taken == self.limit)
        };
        out.send(partition, rows.slice(0, wanted as usize))?;
        if is_full && self.stops_source { Err(RunError::Satisfied) } else { Ok(()) }
    }

    fn end_batch(&self, _: &Driver) -> Result {
        self.taken.lock().clear();
        Ok(())
    }
}
