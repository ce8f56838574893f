//! Holds morsels until their input has ended, on disk if there is no room for them.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::driver::{Driver, Order, Output};
use super::{Morsel, Operator, Result};
use crate::spill::{Kept, SpillBuffer};

/// Takes morsels in any order, and gives them back by partition and then in order.
#[derive(Default)]
pub struct Buffer(Mutex<Vec<(u32, Order, Kept)>>);

impl Buffer {
    pub fn add(&self, Morsel { partition, rows }: Morsel, out: &Output) -> Result {
        let held = (partition, out.order(rows.len), out.memory().keep(&rows)?);
        self.0.lock().push(held);
        Ok(())
    }

    pub fn rows(&self) -> usize {
        self.0.lock().iter().map(|(.., kept)| kept.len).sum()
    }

    pub fn bytes(&self) -> usize {
        self.0.lock().iter().map(|(.., kept)| kept.bytes).sum()
    }

    /// Each morsel with its partition.
    pub fn take(&self) -> Vec<(u32, Kept)> {
        let mut morsels = std::mem::take(&mut *self.0.lock());
        morsels.sort_unstable_by_key(|(partition, order, _)| (*partition, *order));
        morsels.into_iter().map(|(partition, _, kept)| (partition, kept)).collect()
    }

    /// A pile for each partition that has rows.
    pub fn take_piles(&self) -> BTreeMap<u32, SpillBuffer> {
        let mut piles = BTreeMap::<u32, SpillBuffer>::new();
        self.take().into_iter().for_each(|(partition, kept)| piles.entry(partition).or_default().push(kept));
        piles
    }
}

/// By itself, it makes a stream sequential.
impl Operator for Buffer {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        self.add(morsel, out)
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        driver.send_all(self.take())
    }
}
