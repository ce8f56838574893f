//! The one place where rows are held until their input has ended.

use parking_lot::Mutex;

use super::driver::{Driver, Order, Output};
use super::{Morsel, Operator, Result};
use crate::compute::select;

/// Takes morsels in any order, and gives them back by partition and then in order.
#[derive(Default)]
pub struct Buffer(Mutex<Vec<(Order, Morsel)>>);

impl Buffer {
    pub fn add(&self, morsel: Morsel, out: &Output) {
        let kept = Morsel { rows: select::compact_rows(&morsel.rows), ..morsel };
        let order = out.order(kept.rows.len);
        self.0.lock().push((order, kept));
    }

    pub fn rows(&self) -> usize {
        self.0.lock().iter().map(|(_, morsel)| morsel.rows.len).sum()
    }

    pub fn take(&self) -> Vec<Morsel> {
        let mut morsels = std::mem::take(&mut *self.0.lock());
        morsels.sort_unstable_by_key(|(order, morsel)| (morsel.partition, *order));
        morsels.into_iter().map(|(_, morsel)| morsel).collect()
    }
}

/// By itself, it makes a stream sequential.
impl Operator for Buffer {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        self.add(morsel, out);
        Ok(())
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        driver.send_all(self.take())
    }
}
