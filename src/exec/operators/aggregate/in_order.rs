//! An aggregation with a reducer, which must see each partition's rows in order.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::answering_partitions;
use super::shard::Shard;
use super::table::Recipe;
use crate::exec::driver::{Driver, Output};
use crate::exec::{Morsel, Operator, Result, Waiting};

pub struct InOrder<'a> {
    recipe: Recipe<'a>,
    /// By partition.
    shards: Mutex<BTreeMap<u32, Shard>>,
}

impl<'a> InOrder<'a> {
    pub fn new(recipe: Recipe<'a>) -> InOrder<'a> {
        InOrder { recipe, shards: Mutex::default() }
    }
}

impl Operator for InOrder<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        out.wait_for_turn(Waiting::Morsel(Morsel { rows: morsel.rows.select(&self.recipe.input), ..morsel }))
    }

    fn take_turn(&self, waiting: Waiting, out: &Output) -> Result {
        let Waiting::Morsel(Morsel { partition, rows }) = waiting else { unreachable!("a reducer waits with morsels") };
        let mut shards = self.shards.lock();
        shards.entry(partition).or_default().add(&self.recipe, rows, |_, _| true, out.place(partition), out.memory())
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let (mut shards, recipe) = (std::mem::take(&mut *self.shards.lock()), &self.recipe);
        for partition in answering_partitions(&recipe.aggregate.keys, recipe.aggregate.scope, driver) {
            shards.entry(partition).or_default();
        }
        let mut tasks = Vec::new();
        for (partition, shard) in shards {
            tasks.extend(shard.into_parts(recipe, driver.memory())?.into_iter().map(|part| (partition, part)));
        }
        driver.run(tasks.into_iter(), |(partition, shard), out| {
            let table = shard.into_table(recipe, out.place(partition), out.memory())?;
            out.send(partition, table.into_results()?.select(&recipe.output))
        })
    }
}
