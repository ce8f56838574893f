//! Sends each row to its partition of the next stage. It holds nothing: a morsel is split and pushed on at once.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::datatypes::{DataType, Int64Type};
use parking_lot::Mutex;

use super::BuildContext;
use crate::compute::{hash, select};
use crate::data::Rows;
use crate::eval::{EvalContext, Evaluator};
use crate::exec::driver::{Driver, Locate, Output};
use crate::exec::profile::KeySample;
use crate::exec::{Morsel, Operator, Result};
use crate::plan::Repartition;
use crate::plan::profile::Measured;
use crate::support::diagnostic::{Diagnostic, Span};

pub struct Exchange<'a> {
    repartition: &'a Repartition,
    keys: Vec<Evaluator>,
    passed: Vec<usize>,
    /// The number of partitions before the exchange, and after it.
    senders: u32,
    receivers: u32,
    /// How many rows of this batch `shuffle` has sent.
    shuffled_rows: AtomicU64,
    /// `None` unless the run is measured.
    key_sample: Option<Mutex<KeySample>>,
}

impl<'a> Exchange<'a> {
    pub fn new(context: BuildContext, repartition: &'a Repartition, senders: u32) -> Exchange<'a> {
        let keys = context.node.op.expressions();
        Exchange {
            repartition,
            keys: keys.into_iter().map(|key| Evaluator::over(context.input.to_vec(), key)).collect(),
            passed: context.passed_columns(),
            senders,
            receivers: context.node.partitions,
            shuffled_rows: AtomicU64::new(0),
            key_sample: if context.settings.measures { Some(Mutex::default()) } else { None },
        }
    }

    /// Each partition gets as many rows as it would by round robin, but as one slice.
    fn shuffle(&self, rows: Rows, out: &Output) -> Result {
        let receivers = self.receivers as usize;
        let first = (self.shuffled_rows.fetch_add(rows.len as u64, Relaxed) % u64::from(self.receivers)) as usize;
        let mut start = 0;
        for step in 0..receivers.min(rows.len) {
            let share = rows.len / receivers + usize::from(step < rows.len % receivers);
            let partition = ((first + step) % receivers) as u32;
            out.send_located(partition, rows.slice(start, share), &|row| (out.locate)(start + row))?;
            start += share;
        }
        Ok(())
    }

    fn send_by_hash(&self, keys: &[ArrayRef], rows: Rows, out: &Output) -> Result {
        if let Some(sample) = &self.key_sample {
            sample.lock().add(keys, rows.len);
        }
        let targets = hash::partitions_of(keys, rows.len, self.receivers);
        self.send_to_targets(&targets, rows, out.locate, out)
    }

    /// For `partition E`, whose value for each row is a partition's number or a list of them.
    fn send_by_number(&self, values: &ArrayRef, span: Span, rows: Rows, out: &Output) -> Result {
        let is_list = matches!(values.data_type(), DataType::LargeList(_));
        let (numbers, source_rows) = if is_list {
            select::flatten(values)
        } else {
            (values.clone(), UInt32Array::from_iter_values(0..rows.len as u32))
        };
        if values.null_count() > 0 || numbers.null_count() > 0 {
            return Err(Diagnostic::at(span, "a row's partition is null").help("give it a default with `??`").into());
        }
        let numbers = numbers.as_primitive::<Int64Type>().values();
        let targets: Vec<u32> = numbers.iter().map(|number| number.rem_euclid(self.receivers.into()) as u32).collect();
        if !is_list {
            return self.send_to_targets(&targets, rows, out.locate, out);
        }
        // A row goes to a partition once, however often its list names that.
        let mut copies: Vec<(u32, u32)> = source_rows.values().iter().copied().zip(targets).collect();
        copies.sort_unstable();
        copies.dedup();
        let (source_rows, targets): (Vec<u32>, Vec<u32>) = copies.into_iter().unzip();
        let source_rows = UInt32Array::from(source_rows);
        let locate = |row: usize| (out.locate)(source_rows.value(row) as usize);
        self.send_to_targets(&targets, select::take_rows(&rows, &source_rows), &locate, out)
    }

    /// `targets` has the partition of each row.
    fn send_to_targets(&self, targets: &[u32], rows: Rows, locate: Locate, out: &Output) -> Result {
        for (partition, rows) in select::split_rows(&rows, targets, self.receivers as usize) {
            let input_row = |row: usize| (0..targets.len()).filter(|&input| targets[input] == partition).nth(row);
            out.send_located(partition, rows, &|row| locate(input_row(row)?))?;
        }
        Ok(())
    }
}

impl Operator for Exchange<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        // The keys are computed where the rows come from.
        let eval_context = EvalContext { partitions: self.senders, ..out.eval_context(morsel.partition) };
        let keys = self.keys.iter().map(|key| key.array(&morsel.rows.columns, morsel.rows.len, eval_context));
        let keys = keys.collect::<std::result::Result<Vec<_>, _>>()?;
        let rows = morsel.rows.select(&self.passed);
        let send = |partition: u32, rows: Rows| out.send_located(partition, rows, out.locate);
        match self.repartition {
            Repartition::Custom(expr) => self.send_by_number(&keys[0], expr.span, rows, out),
            _ if self.receivers == 1 => send(0, rows),
            Repartition::Global => send(0, rows),
            Repartition::BatchGlobal => send((eval_context.txid % u64::from(self.receivers)) as u32, rows),
            Repartition::Broadcast => (0..self.receivers).try_for_each(|partition| send(partition, rows.clone())),
            Repartition::Shuffle => self.shuffle(rows, out),
            Repartition::By(_) => self.send_by_hash(&keys, rows, out),
        }
    }

    fn end_batch(&self, _: &Driver) -> Result {
        self.shuffled_rows.store(0, Relaxed);
        Ok(())
    }

    fn report_profile(&self, measured: &mut Measured) {
        measured.commonest_key = self.key_sample.as_ref().and_then(|sample| sample.lock().commonest());
    }
}
