//! Sorts each partition, once it has all of it.

use arrow::array::{ArrayRef, NullArray};

use super::Site;
use crate::compute::order::{KeyEncoder, sorted_indices};
use crate::compute::select;
use crate::data::{Rows, Type};
use crate::eval::{Evaluator, Place};
use crate::exec::buffer::Buffer;
use crate::exec::driver::{Driver, Output};
use crate::exec::{Morsel, Operator, Result};
use crate::plan::SortKey;

/// Computes sort keys. With none, all rows tie.
pub struct Keys {
    values: Vec<Evaluator>,
    pub encoder: KeyEncoder,
}

impl Keys {
    pub fn new(site: Site, order: &[SortKey]) -> Keys {
        let values = order.iter().map(|key| Evaluator::over(site.input.to_vec(), &key.value)).collect();
        let types = order.iter().map(|key| (&key.value.ty, key.descending));
        Keys { values, encoder: KeyEncoder::new(types.chain(order.is_empty().then_some((&Type::Null, false)))) }
    }

    pub fn compute(&self, rows: &Rows, place: Place) -> Result<Vec<ArrayRef>> {
        if self.values.is_empty() {
            return Ok(vec![std::sync::Arc::new(NullArray::new(rows.len))]);
        }
        self.values.iter().map(|key| Ok(key.array(&rows.columns, rows.len, place)?)).collect()
    }
}

pub struct Sort {
    keys: Keys,
    passed: Vec<usize>,
    /// The passed columns, and then the keys.
    buffer: Buffer,
    morsel_rows: usize,
}

impl Sort {
    pub fn new(site: Site, order: &[SortKey]) -> Sort {
        Sort {
            keys: Keys::new(site, order),
            passed: site.passed(),
            buffer: Buffer::default(),
            morsel_rows: site.settings.morsel_rows,
        }
    }

    fn sort(&self, partition: u32, pieces: Vec<Rows>, driver: &Driver) -> Result {
        let mut rows = select::concat_rows(&pieces);
        drop(pieces);
        let order = sorted_indices(&self.keys.encoder.encode(&rows.columns.split_off(self.passed.len())), true);
        let starts = (0..rows.len).step_by(self.morsel_rows);
        driver.run(starts, |start, out| {
            out.send(partition, select::take_rows(&rows, &order.slice(start, self.morsel_rows.min(rows.len - start))))
        })
    }
}

impl Operator for Sort {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        let mut rows = morsel.rows.select(&self.passed);
        rows.columns.extend(self.keys.compute(&morsel.rows, out.place(morsel.partition))?);
        self.buffer.add(Morsel { rows, ..morsel }, out);
        Ok(())
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let mut morsels = self.buffer.take().into_iter().peekable();
        while let Some(partition) = morsels.peek().map(|morsel| morsel.partition) {
            let pieces = std::iter::from_fn(|| morsels.next_if(|morsel| morsel.partition == partition))
                .map(|morsel| morsel.rows);
            self.sort(partition, pieces.collect(), driver)?;
        }
        Ok(())
    }
}
