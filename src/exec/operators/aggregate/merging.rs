//! The second step of an aggregation: partial results are dealt to shards by key, and each shard is merged by itself,
//! so that all threads can work on it and each table fits a cache.

use parking_lot::Mutex;

use super::answering_partitions;
use super::shard::Shard;
use super::table::{Recipe, Table};
use crate::compute::{hash, select};
use crate::exec::driver::{Driver, Output, PerWorker};
use crate::exec::operators::Site;
use crate::exec::{Morsel, Result};
use crate::plan::aggregate::Aggregate;

const SHARDS: usize = 64;
/// A worker gathers this many morsels before it deals them, so that no shard's piece is too small to be worth its arrays.
const MORSELS_PER_DEAL: usize = 4;
/// Merging brings a shard's whole table through the cache. So rows wait until they fill this many morsels, and are this
/// many for each group, unless memory is short.
const MORSELS_PER_MERGE: usize = 64;
const ROWS_PER_GROUP_AND_MERGE: usize = 4;

pub struct Merging {
    /// The first rows are not dealt to shards, since few rows are sooner merged in one table. `None` once they are.
    first: Mutex<Option<Gathered>>,
    shards_per_partition: usize,
    /// Those of partition 0 come first.
    shards: Vec<Mutex<Shard>>,
    undealt: PerWorker<Gathered>,
    morsel_rows: usize,
}

#[derive(Default)]
struct Gathered {
    morsels: Vec<Morsel>,
    rows: usize,
    bytes: usize,
}

impl Gathered {
    fn push(&mut self, morsel: Morsel, bytes: usize) {
        (self.rows, self.bytes) = (self.rows + morsel.rows.len, self.bytes + bytes);
        self.morsels.push(Morsel { rows: select::compact_rows(&morsel.rows), ..morsel });
    }
}

impl Merging {
    pub fn new(site: Site, aggregate: &Aggregate) -> Merging {
        let partitions = site.node.partitions as usize;
        let shards_per_partition = if aggregate.keys.is_empty() { 1 } else { SHARDS.div_ceil(partitions) };
        Merging {
            first: Mutex::new(Some(Gathered::default())),
            shards_per_partition,
            shards: (0..partitions * shards_per_partition).map(|_| Mutex::default()).collect(),
            undealt: PerWorker::default(),
            morsel_rows: site.settings.morsel_rows,
        }
    }

    pub fn add(&self, recipe: &Recipe, partial: Morsel, out: &Output) -> Result {
        let (bytes, most_bytes) = (select::bytes_of_rows(&partial.rows), out.memory().part_bytes());
        let mut first = self.first.lock();
        let earlier = match &mut *first {
            Some(first)
                if first.rows + partial.rows.len <= 4 * self.morsel_rows && first.bytes + bytes <= most_bytes =>
            {
                first.push(partial, bytes);
                return Ok(());
            }
            _ => first.take().unwrap_or_default(),
        };
        drop(first);
        self.deal_all(recipe, earlier, out)?;
        let mut undealt = self.undealt.own(out);
        undealt.push(partial, bytes);
        let is_due = undealt.rows >= MORSELS_PER_DEAL * self.morsel_rows || undealt.bytes > most_bytes / 4;
        if is_due { self.deal_all(recipe, std::mem::take(&mut *undealt), out) } else { Ok(()) }
    }

    fn deal_all(&self, recipe: &Recipe, Gathered { mut morsels, .. }: Gathered, out: &Output) -> Result {
        morsels.sort_by_key(|morsel| morsel.partition);
        morsels.chunk_by(|a, b| a.partition == b.partition).try_for_each(|morsels| {
            let rows = select::concat_rows(&morsels.iter().map(|morsel| morsel.rows.clone()).collect::<Vec<_>>());
            self.deal(recipe, Morsel { partition: morsels[0].partition, rows }, out)
        })
    }

    fn deal(&self, recipe: &Recipe, Morsel { partition, rows }: Morsel, out: &Output) -> Result {
        let count = self.shards_per_partition;
        let rows = recipe.narrowed(rows);
        let pieces = if count == 1 {
            vec![(0, rows)]
        } else {
            // The high bits chose the partition, so the low ones choose the shard.
            let hashes = hash::hash_rows(&rows.columns[..recipe.aggregate.keys.len()], rows.len).into_iter();
            select::split_rows(&rows, &hashes.map(|hash| hash::bucket(hash << 32, count)).collect::<Vec<_>>(), count)
        };
        let is_due = |rows: usize, groups: usize| {
            rows > (MORSELS_PER_MERGE * self.morsel_rows).max(ROWS_PER_GROUP_AND_MERGE * groups)
        };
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
        let undealt: Vec<Gathered> = self.undealt.take_all().filter(|gathered| gathered.rows > 0).collect();
        driver.run(undealt.into_iter(), |gathered, out| self.deal_all(recipe, gathered, out))?;
        let count = self.shards_per_partition;
        let first = self.first.lock().replace(Gathered::default());
        for morsel in first.unwrap_or_default().morsels {
            self.shards[morsel.partition as usize * count].lock().push(morsel.rows);
        }
        let answering = answering_partitions(&recipe.aggregate.keys, recipe.aggregate.scope, driver);
        let run = |tasks: Vec<(u32, Shard)>| {
            driver.run(tasks.into_iter(), |(partition, shard), out| {
                take(partition, shard.into_table(recipe, out.place(partition), out.memory())?, out)
            })
        };
        let mut tasks = Vec::new();
        for (index, shard) in self.shards.iter().enumerate() {
            let (partition, shard) = ((index / count) as u32, std::mem::take(&mut *shard.lock()));
            if answering.contains(&partition) || !shard.is_empty() {
                let parts = shard.into_parts(recipe, driver.memory())?;
                let was_split = parts.len() > 1;
                tasks.extend(parts.into_iter().map(|part| (partition, part)));
                // The parts of one shard may fit in memory, where those of all would be written out again.
                if was_split {
                    run(std::mem::take(&mut tasks))?;
                }
            }
        }
        run(tasks)
    }
}
