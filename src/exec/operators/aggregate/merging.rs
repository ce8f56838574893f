//! The second step of an aggregation: partial results are dealt to shards by key, and each shard is merged by itself,
//! so that all threads can work on it and each table fits a cache.

use parking_lot::Mutex;

use super::answering_partitions;
use super::shard::Shard;
use super::table::{Recipe, Table};
use crate::compute::{hash, select};
use crate::exec::driver::{Driver, Output};
use crate::exec::operators::Site;
use crate::exec::{Morsel, Result};
use crate::plan::aggregate::Aggregate;

const SHARDS: usize = 64;

pub struct Merging {
    /// The first rows are not dealt to shards, since few rows are sooner merged in one table. `None` once they are.
    first: Mutex<Option<First>>,
    shards_per_partition: usize,
    /// Those of partition 0 come first.
    shards: Vec<Mutex<Shard>>,
    /// How many rows may wait in one place before they are worked on.
    most_waiting: usize,
}

#[derive(Default)]
struct First {
    morsels: Vec<Morsel>,
    rows: usize,
    bytes: usize,
}

impl Merging {
    pub fn new(site: Site, aggregate: &Aggregate) -> Merging {
        let partitions = site.node.partitions as usize;
        let shards_per_partition = if aggregate.keys.is_empty() { 1 } else { SHARDS.div_ceil(partitions) };
        Merging {
            first: Mutex::new(Some(First::default())),
            shards_per_partition,
            shards: (0..partitions * shards_per_partition).map(|_| Mutex::default()).collect(),
            most_waiting: 4 * site.settings.morsel_rows,
        }
    }

    pub fn add(&self, recipe: &Recipe, partial: Morsel, out: &Output) -> Result {
        let bytes = select::bytes_of_rows(&partial.rows);
        let mut first = self.first.lock();
        let to_deal = match &mut *first {
            Some(first)
                if first.rows + partial.rows.len <= self.most_waiting
                    && first.bytes + bytes <= out.memory().part_bytes() =>
            {
                first.rows += partial.rows.len;
                first.bytes += bytes;
                first.morsels.push(Morsel { rows: select::compact_rows(&partial.rows), ..partial });
                return Ok(());
            }
            _ => first.take().unwrap_or_default().morsels,
        };
        drop(first);
        to_deal.into_iter().chain([partial]).try_for_each(|morsel| self.deal(recipe, morsel, out))
    }

    fn deal(&self, recipe: &Recipe, Morsel { partition, rows }: Morsel, out: &Output) -> Result {
        let count = self.shards_per_partition;
        let pieces = if count == 1 {
            vec![(0, rows)]
        } else {
            // The high bits chose the partition, so the low ones choose the shard.
            let hashes = hash::hash_rows(&rows.columns[..recipe.aggregate.keys.len()], rows.len).into_iter();
            select::split_rows(&rows, &hashes.map(|hash| hash::bucket(hash << 32, count)).collect::<Vec<_>>(), count)
        };
        let is_due = |rows: usize, groups: usize| rows > self.most_waiting.max(2 * groups);
        pieces.into_iter().try_for_each(|(shard, rows)| {
            // Or a shard that waits long would keep the strings of all the others.
            let rows = select::compact_rows(&rows);
            let mut shard = self.shards[partition as usize * count + shard as usize].lock();
            shard.add(recipe, rows, is_due, out.place(partition), out.memory())
        })
    }

    pub fn finish(&self, recipe: &Recipe, driver: &Driver) -> Result {
        self.finish_with(recipe, driver, |partition, table, out| {
            out.send(partition, table.into_results()?.select(&recipe.output))
        })
    }

    /// Merges each shard in a task, in the order of the partitions, and hands over its table.
    pub fn finish_with(
        &self,
        recipe: &Recipe,
        driver: &Driver,
        take: impl Fn(u32, Table, &Output) -> Result + Sync,
    ) -> Result {
        let count = self.shards_per_partition;
        let first = self.first.lock().replace(First::default());
        for morsel in first.unwrap_or_default().morsels {
            self.shards[morsel.partition as usize * count].lock().push(morsel.rows);
        }
        let answering = answering_partitions(&recipe.aggregate.keys, recipe.aggregate.scope, driver);
        let mut tasks = Vec::new();
        for (index, shard) in self.shards.iter().enumerate() {
            let (partition, shard) = ((index / count) as u32, &mut *shard.lock());
            if answering.contains(&partition) || !shard.is_empty() {
                let parts = std::mem::take(shard).into_parts(recipe, driver.memory())?;
                tasks.extend(parts.into_iter().map(|part| (partition, part)));
            }
        }
        driver.run(tasks.into_iter(), |(partition, shard), out| {
            take(partition, shard.into_table(recipe, out.place(partition), out.memory())?, out)
        })
    }
}
