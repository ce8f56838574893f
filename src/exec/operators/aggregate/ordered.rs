//! An aggregate with a reducer, which must see each partition's rows in order.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::shard::Shard;
use super::{AggregateSpec, partitions_with_default_row};
use crate::exec::driver::{Driver, Output};
use crate::exec::{Morsel, Operator, OrderedItem, Result};

pub struct OrderedAggregate<'a> {
    spec: AggregateSpec<'a>,
    /// One for each partition.
    shards: Mutex<BTreeMap<u32, Shard>>,
}

impl<'a> OrderedAggregate<'a> {
    pub fn new(spec: AggregateSpec<'a>) -> OrderedAggregate<'a> {
        OrderedAggregate { spec, shards: Mutex::default() }
    }
}

impl Operator for OrderedAggregate<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        out.enqueue(OrderedItem::Morsel(Morsel { rows: morsel.rows.select(&self.spec.input), ..morsel }))
    }

    fn push_in_order(&self, item: OrderedItem, out: &Output) -> Result {
        let Morsel { partition, rows } = item.into_morsel();
        let mut shards = self.shards.lock();
        let shard = shards.entry(partition).or_default();
        shard.buffer(rows);
        shard.process_buffered(&self.spec, true, out.eval_context(partition), out.memory())
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let spec = &self.spec;
        let mut shards = std::mem::take(&mut *self.shards.lock());
        for partition in partitions_with_default_row(&spec.aggregate.keys, spec.aggregate.scope, driver) {
            shards.entry(partition).or_default();
        }
        let mut tasks = Vec::new();
        for (partition, shard) in shards {
            tasks.extend(shard.into_parts(spec, driver.memory())?.into_iter().map(|part| (partition, part)));
        }
        driver.run(tasks.into_iter(), |(partition, shard), out| {
            let table = shard.into_table(spec, out.eval_context(partition), out.memory())?;
            out.send(partition, table.into_results()?.select(&spec.output))
        })
    }
}
