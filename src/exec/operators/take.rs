//! Passes on the first rows of each partition, holding none.

use foldhash::HashMap;
use parking_lot::Mutex;

use super::Site;
use crate::exec::driver::{Driver, Output};
use crate::exec::{Morsel, Operator, Result, RunError, Waiting};
use crate::plan::{self, TopRole};

pub struct Take {
    limit: u64,
    stops_source: bool,
    passed: Vec<usize>,
    taken: Mutex<HashMap<u32, u64>>,
}

impl Take {
    pub fn new(site: Site, top: &plan::Top) -> Take {
        Take {
            limit: top.limit,
            stops_source: top.role == TopRole::StopsSource,
            passed: site.passed(),
            taken: Mutex::default(),
        }
    }
}

impl Operator for Take {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        if !self.stops_source && self.taken.lock().get(&morsel.partition) == Some(&self.limit) {
            return Ok(());
        }
        out.wait_for_turn(Waiting::Morsel(Morsel { rows: morsel.rows.select(&self.passed), ..morsel }))
    }

    fn take_turn(&self, waiting: Waiting, out: &Output) -> Result {
        let Waiting::Morsel(Morsel { partition, rows }) = waiting else { unreachable!("a take waits with morsels") };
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
