//! Sorts each partition, once it has all of it.
//!
//! This is a sample sort. A large partition is first split into ranges of keys, at bounds that are chosen from a sample.
//! Each range is then sorted by one thread, in its cache, and is all that needs to be in memory.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray};

use super::BuildContext;
use crate::compute::order::{KeyEncoder, sorted_indices};
use crate::compute::select;
use crate::data::{Rows, Type};
use crate::eval::{EvalContext, Evaluator};
use crate::exec::driver::{Driver, Output};
use crate::exec::morsel_buffer::MorselBuffer;
use crate::exec::{Morsel, Operator, Result};
use crate::plan::SortKey;
use crate::spill::{self, KeyRange, RowOrder};

/// Computes sort keys. If there are none it gives one key that is always null, so that all rows tie.
pub struct SortKeys {
    evaluators: Vec<Evaluator>,
}

impl SortKeys {
    pub fn new(context: BuildContext, order: &[SortKey]) -> SortKeys {
        let evaluators = order.iter().map(|key| Evaluator::over(context.input.to_vec(), &key.value)).collect();
        SortKeys { evaluators }
    }

    /// The type of each key that is computed for this order, and whether it descends.
    pub fn types(order: &[SortKey]) -> Vec<(&Type, bool)> {
        if order.is_empty() {
            return vec![(&Type::Null, false)];
        }
        order.iter().map(|key| (&key.value.ty, key.descending)).collect()
    }

    pub fn compute(&self, rows: &Rows, eval_context: EvalContext) -> Result<Vec<ArrayRef>> {
        if self.evaluators.is_empty() {
            return Ok(vec![Arc::new(NullArray::new(rows.len))]);
        }
        self.evaluators.iter().map(|key| Ok(key.array(&rows.columns, rows.len, eval_context)?)).collect()
    }
}

pub struct Sort {
    keys: SortKeys,
    passed: Vec<usize>,
    /// How many of those are sent.
    width: usize,
    /// Rows are held as the passed columns, and then the keys that are not among those.
    order: RowOrder,
    /// How many rows of each partition are sent.
    limit: u64,
    buffer: MorselBuffer,
    morsel_rows: usize,
}

impl Sort {
    pub fn new(context: BuildContext, order: &[SortKey], limit: u64) -> Sort {
        let passed_fields = &context.node.fields;
        let mut key_columns = Vec::new();
        let mut width = passed_fields.len();
        for key in order {
            match passed_fields.iter().position(|&field| key.value.as_field() == Some(field)) {
                Some(column) => key_columns.push(column),
                None => {
                    key_columns.push(width);
                    width += 1;
                }
            }
        }
        Sort {
            keys: SortKeys::new(context, order),
            passed: context.passed_columns(),
            width: passed_fields.len(),
            order: RowOrder { key_columns, encoder: KeyEncoder::new(SortKeys::types(order)) },
            limit,
            buffer: MorselBuffer::default(),
            morsel_rows: context.settings.morsel_rows,
        }
    }

    /// Sorts by columns of these types, which follow the `width` columns that it sends.
    pub fn by_last_columns(width: usize, types: &[Type], morsel_rows: usize) -> Sort {
        let encoder = KeyEncoder::new(types.iter().map(|ty| (ty, false)));
        Sort {
            keys: SortKeys { evaluators: Vec::new() },
            passed: (0..width + types.len()).collect(),
            width,
            order: RowOrder { key_columns: (width..width + types.len()).collect(), encoder },
            limit: u64::MAX,
            buffer: MorselBuffer::default(),
            morsel_rows,
        }
    }

    /// Sorts a range, and sends its first `wanted` rows.
    fn send_range(&self, partition: u32, range: KeyRange, wanted: usize, out: &Output) -> Result {
        let mut rows = range.rows.into_rows()?;
        if range.is_sorted {
            rows.columns.truncate(self.width);
            return out.send(partition, rows.slice(0, wanted));
        }
        let order = sorted_indices(&self.order.encode_keys(&rows));
        rows.columns.truncate(self.width);
        for start in (0..wanted).step_by(self.morsel_rows) {
            let positions = order.slice(start, self.morsel_rows.min(wanted - start));
            out.send(partition, select::take_rows(&rows, &positions))?;
        }
        Ok(())
    }
}

impl Operator for Sort {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        let keys = self.keys.compute(&morsel.rows, out.eval_context(morsel.partition))?;
        let mut rows = morsel.rows.select(&self.passed);
        for (key, &column) in keys.into_iter().zip(&self.order.key_columns) {
            if column >= self.passed.len() {
                rows.columns.push(key);
            }
        }
        self.buffer.add(Morsel { rows, ..morsel }, out)
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let mut tasks = Vec::new();
        for (partition, rows) in self.buffer.take_by_partition() {
            let mut remaining = self.limit;
            for range in spill::split_by_range(rows, &self.order, driver.memory())? {
                let wanted = remaining.min(range.rows.len as u64);
                if wanted > 0 {
                    remaining -= wanted;
                    tasks.push((partition, range, wanted as usize));
                }
            }
        }
        driver.run(tasks.into_iter(), |(partition, range, wanted), out| self.send_range(partition, range, wanted, out))
    }
}
