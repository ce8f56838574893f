//! Sends each row to its partition of the next stage. It holds nothing: a morsel is split and pushed on at once.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::datatypes::{DataType, Int64Type};

use super::Site;
use crate::compute::{hash, select};
use crate::data::Rows;
use crate::eval::{Evaluator, Place};
use crate::exec::driver::{Driver, Output};
use crate::exec::profile::KeySample;
use crate::exec::{Morsel, Operator, Result};
use crate::plan::profile::Measured;
use crate::plan::{Expr, Repartition};
use crate::support::diagnostic::{Diagnostic, Span};

pub struct Exchange<'a> {
    repartition: &'a Repartition,
    keys: Vec<Evaluator>,
    carried: Vec<usize>,
    senders: u32,
    receivers: u32,
    /// How many rows of this batch `shuffle` has dealt.
    dealt: AtomicU64,
    sample: Option<KeySample>,
}

impl<'a> Exchange<'a> {
    pub fn new(site: Site, repartition: &'a Repartition, senders: u32) -> Exchange<'a> {
        let keys = site
            .node
            .op
            .expressions()
            .into_iter()
            .map(|key: &Expr| Evaluator::over(site.input.to_vec(), key))
            .collect();
        Exchange {
            repartition,
            keys,
            carried: site.passed(),
            senders,
            receivers: site.node.partitions,
            dealt: AtomicU64::new(0),
            sample: site.settings.measures.then(KeySample::default),
        }
    }

    /// As dealing rows one by one would, each partition gets its share to within a row, but as one slice.
    fn shuffle(&self, rows: Rows, out: &Output) -> Result {
        let receivers = self.receivers as usize;
        let first = (self.dealt.fetch_add(rows.len as u64, Relaxed) % u64::from(self.receivers)) as usize;
        let mut start = 0;
        for step in 0..receivers.min(rows.len) {
            let share = rows.len / receivers + usize::from(step < rows.len % receivers);
            out.send(((first + step) % receivers) as u32, rows.slice(start, share))?;
            start += share;
        }
        Ok(())
    }

    fn send_each_to(&self, targets: &[u32], rows: Rows, out: &Output) -> Result {
        select::split_rows(&rows, targets, self.receivers as usize)
            .into_iter()
            .try_for_each(|(partition, rows)| out.send(partition, rows))
    }

    fn send_as_told(&self, told: &ArrayRef, span: Span, rows: Rows, out: &Output) -> Result {
        let is_list = matches!(told.data_type(), DataType::LargeList(_));
        let (numbers, owners) = if is_list {
            select::flatten(told)
        } else {
            (told.clone(), UInt32Array::from_iter_values(0..rows.len as u32))
        };
        if told.null_count() > 0 || numbers.null_count() > 0 {
            return Err(Diagnostic::at(span, "a row's partition is null").help("give it a default with `??`").into());
        }
        let targets = numbers
            .as_primitive::<Int64Type>()
            .values()
            .iter()
            .map(|number| number.rem_euclid(self.receivers.into()) as u32);
        if !is_list {
            return self.send_each_to(&targets.collect::<Vec<_>>(), rows, out);
        }
        let mut copies: Vec<(u32, u32)> = owners.values().iter().copied().zip(targets).collect();
        copies.sort_unstable();
        copies.dedup();
        let (owners, targets): (Vec<u32>, Vec<u32>) = copies.into_iter().unzip();
        self.send_each_to(&targets, select::take_rows(&rows, &owners.into()), out)
    }
}

impl Operator for Exchange<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        let place = Place { partitions: self.senders, ..out.place(morsel.partition) };
        let keys = self.keys.iter().map(|key| key.array(&morsel.rows.columns, morsel.rows.len, place));
        let keys = keys.collect::<std::result::Result<Vec<_>, _>>()?;
        let rows = morsel.rows.select(&self.carried);
        match self.repartition {
            Repartition::Custom(told) => self.send_as_told(&keys[0], told.span, rows, out),
            _ if self.receivers == 1 => out.send(0, rows),
            Repartition::Global => out.send(0, rows),
            Repartition::BatchGlobal => out.send((place.txid % u64::from(self.receivers)) as u32, rows),
            Repartition::Broadcast => (0..self.receivers).try_for_each(|partition| out.send(partition, rows.clone())),
            Repartition::Shuffle => self.shuffle(rows, out),
            Repartition::By(_) => {
                self.sample.as_ref().inspect(|sample| sample.add(&keys, rows.len));
                let hashes = hash::hash_rows(&keys, rows.len).into_iter();
                self.send_each_to(
                    &hashes.map(|hash| hash::bucket(hash, self.receivers as usize)).collect::<Vec<_>>(),
                    rows,
                    out,
                )
            }
        }
    }

    fn report(&self, measured: &mut Measured) {
        measured.commonest_key = self.sample.as_ref().and_then(KeySample::commonest);
    }

    fn end_batch(&self, _: &Driver) -> Result {
        self.dealt.store(0, Relaxed);
        Ok(())
    }
}
