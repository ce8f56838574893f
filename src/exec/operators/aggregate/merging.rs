//! The second step of an aggregation: partial results are dealt to shards by key, and each shard is merged by itself,
//! so that all threads can work on it and each table fits a cache.

use parking_lot::Mutex;

use super::answering_partitions;
use super::table::{Recipe, Table};
use crate::compute::{hash, select};
use crate::data::Rows;
use crate::eval::Place;
use crate::exec::driver::{Driver, Output};
use crate::exec::operators::Site;
use crate::exec::{Morsel, Result};
use crate::plan::aggregate::Aggregate;

const SHARDS: usize = 64;

pub struct Merging {
    /// The first rows are not dealt to shards, since few rows are sooner merged in one table. `None` once they are.
    first: Mutex<Option<(Vec<Morsel>, usize)>>,
    shards_per_partition: usize,
    /// Those of partition 0 come first.
    shards: Vec<Mutex<Shard>>,
    /// How many rows may wait in one place before they are worked on.
    most_waiting: usize,
}

#[derive(Default)]
struct Shard {
    waiting: Vec<Rows>,
    waiting_rows: usize,
    table: Option<Table>,
}

impl Shard {
    fn merge(&mut self, recipe: &Recipe, place: Place) -> Result {
        let table = self.table.get_or_insert_with(|| recipe.final_table(place));
        self.waiting_rows = 0;
        self.waiting.drain(..).try_for_each(|rows| table.add_partials(&rows))
    }
}

impl Merging {
    pub fn new(site: Site, aggregate: &Aggregate) -> Merging {
        let partitions = site.node.partitions as usize;
        let shards_per_partition = if aggregate.keys.is_empty() { 1 } else { SHARDS.div_ceil(partitions) };
        Merging {
            first: Mutex::new(Some((Vec::new(), 0))),
            shards_per_partition,
            shards: (0..partitions * shards_per_partition).map(|_| Mutex::default()).collect(),
            most_waiting: 4 * site.settings.morsel_rows,
        }
    }

    pub fn add(&self, recipe: &Recipe, partial: Morsel, out: &Output) -> Result {
        let partial = Morsel { rows: select::compact_rows(&partial.rows), ..partial };
        let mut first = self.first.lock();
        let to_deal = match &mut *first {
            Some((morsels, rows)) if *rows + partial.rows.len <= self.most_waiting => {
                *rows += partial.rows.len;
                morsels.push(partial);
                return Ok(());
            }
            _ => first.take().map_or_else(Vec::new, |(morsels, _)| morsels),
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
        for (shard, rows) in pieces {
            let mut shard = self.shards[partition as usize * count + shard as usize].lock();
            shard.waiting_rows += rows.len;
            shard.waiting.push(rows);
            if shard.waiting_rows > self.most_waiting.max(2 * shard.table.as_ref().map_or(0, Table::group_count)) {
                shard.merge(recipe, out.place(partition))?;
            }
        }
        Ok(())
    }

    pub fn finish(&self, recipe: &Recipe, driver: &Driver) -> Result {
        self.finish_with(recipe, driver, |partition, table, out| {
            out.send(partition, table.into_results()?.select(&recipe.output))
        })
    }

    /// Hands over each shard's table, with its partition.
    pub fn finish_with(
        &self,
        recipe: &Recipe,
        driver: &Driver,
        take: impl Fn(u32, Table, &Output) -> Result + Sync,
    ) -> Result {
        let count = self.shards_per_partition;
        for morsel in self.first.lock().replace((Vec::new(), 0)).into_iter().flat_map(|(morsels, _)| morsels) {
            self.shards[morsel.partition as usize * count].lock().waiting.push(morsel.rows);
        }
        let answering = answering_partitions(&recipe.aggregate.keys, recipe.aggregate.scope, driver);
        let shards = self
            .shards
            .iter()
            .enumerate()
            .map(|(index, shard)| ((index / count) as u32, std::mem::take(&mut *shard.lock())));
        let has_work = |(partition, shard): &(u32, Shard)| {
            answering.contains(partition) || shard.table.is_some() || !shard.waiting.is_empty()
        };
        driver.run(shards.filter(has_work).collect::<Vec<_>>().into_iter(), |(partition, mut shard), out| {
            shard.merge(recipe, out.place(partition))?;
            take(partition, shard.table.expect("merging makes the table"), out)
        })
    }
}
