//! The second step of an aggregation. Partial results are distributed to shards by key, and each shard is merged by
//! itself, so that all threads can work and each table fits in a cache.

use arrow::array::ArrayRef;
use parking_lot::Mutex;

use super::rare_groups::{RareGroups, counter_hashes};
use super::shard::Shard;
use super::{AggregateSpec, AggregateTable, partitions_with_default_row};
use crate::compute::{footprint, hash, select};
use crate::data::Rows;
use crate::exec::driver::{Driver, Output};
use crate::exec::operators::BuildContext;
use crate::exec::per_worker::PerWorker;
use crate::exec::{Morsel, Result};
use crate::plan::aggregate::Aggregate;

const SHARDS: usize = 64;
/// A batch with no more than this many morsels of partial results is sooner merged in one table for each partition.
const MAX_UNSHARDED_MORSELS: usize = 4;
/// Few partial results are still much work if they are lists of many values.
const MAX_UNSHARDED_BYTES: usize = 2 << 20;
/// A worker collects this many morsels before it distributes them, so that each shard's piece is worth its arrays.
const MORSELS_PER_DISTRIBUTION: usize = 4;
/// Merging brings a shard's whole table through the cache. So, unless memory is short, its rows are buffered until they
/// fill this many morsels, and are this many for each group.
const MORSELS_PER_MERGE: usize = 64;
const ROWS_PER_GROUP_AND_MERGE: usize = 4;

pub struct MergeStep {
    /// The batch's partial results, for as long as they are too few to shard.
    unsharded: Mutex<Option<PendingMorsels>>,
    undistributed: PerWorker<PendingMorsels>,
    /// Those of partition 0 come first.
    shards: Vec<Mutex<Shard>>,
    shards_per_partition: usize,
    morsel_rows: usize,
    pub rare_groups: Option<RareGroups>,
}

/// Partial results on their way to one shard.
struct ShardPiece {
    shard: u32,
    rows: Rows,
    /// Set if rare groups are to be dropped.
    hashes: Option<ArrayRef>,
}

#[derive(Default)]
struct PendingMorsels {
    morsels: Vec<Morsel>,
    rows: usize,
    bytes: usize,
}

impl PendingMorsels {
    fn push(&mut self, morsel: Morsel, bytes: usize) {
        self.rows += morsel.rows.len;
        self.bytes += bytes;
        self.morsels.push(Morsel { rows: footprint::compact_rows(&morsel.rows), ..morsel });
    }
}

impl MergeStep {
    pub fn new(context: BuildContext, aggregate: &Aggregate) -> MergeStep {
        let partitions = context.node.partitions as usize;
        let shards_per_partition = if aggregate.keys.is_empty() { 1 } else { SHARDS.div_ceil(partitions) };
        MergeStep {
            unsharded: Mutex::new(Some(PendingMorsels::default())),
            undistributed: PerWorker::default(),
            shards: (0..partitions * shards_per_partition).map(|_| Mutex::default()).collect(),
            shards_per_partition,
            morsel_rows: context.settings.morsel_rows,
            rare_groups: aggregate.commonest.map(|commonest| RareGroups::new(commonest, partitions)),
        }
    }

    pub fn add(&self, spec: &AggregateSpec, partials: Morsel, out: &Output) -> Result {
        let bytes = footprint::bytes_of_rows(&partials.rows);
        let part_bytes = out.memory().part_bytes();

        let mut unsharded = self.unsharded.lock();
        if let Some(pending) = &mut *unsharded
            && pending.rows + partials.rows.len <= MAX_UNSHARDED_MORSELS * self.morsel_rows
            && pending.bytes + bytes <= part_bytes.min(MAX_UNSHARDED_BYTES)
        {
            pending.push(partials, bytes);
            return Ok(());
        }
        let earlier = unsharded.take();
        drop(unsharded);
        if let Some(earlier) = earlier {
            self.distribute(spec, earlier, out)?;
        }

        let mut pending = self.undistributed.own(out);
        pending.push(partials, bytes);
        if pending.rows >= MORSELS_PER_DISTRIBUTION * self.morsel_rows || pending.bytes > part_bytes / 4 {
            self.distribute(spec, std::mem::take(&mut *pending), out)?;
        }
        Ok(())
    }

    fn distribute(&self, spec: &AggregateSpec, pending: PendingMorsels, out: &Output) -> Result {
        let mut morsels = pending.morsels;
        // With no keys a row may hold a great many values, which are not worth copying to join them with a few others.
        if spec.aggregate.keys.is_empty() {
            return morsels.into_iter().try_for_each(|Morsel { partition, rows }| {
                self.add_to_shard(spec, partition, ShardPiece { shard: 0, rows, hashes: None }, out)
            });
        }
        morsels.sort_by_key(|morsel| morsel.partition);
        for of_one_partition in morsels.chunk_by(|a, b| a.partition == b.partition) {
            let partition = of_one_partition[0].partition;
            let pieces: Vec<Rows> = of_one_partition.iter().map(|morsel| morsel.rows.clone()).collect();
            for piece in self.split_by_shard(spec, spec.narrowed(select::concat_rows(&pieces))) {
                self.add_to_shard(spec, partition, piece, out)?;
            }
        }
        Ok(())
    }

    fn split_by_shard(&self, spec: &AggregateSpec, mut rows: Rows) -> Vec<ShardPiece> {
        let count = self.shards_per_partition;
        if count == 1 {
            return vec![ShardPiece { shard: 0, rows, hashes: None }];
        }
        // The high bits of the hash chose the partition, so the low ones choose the shard.
        let hashes = hash::hash_rows(&rows.columns[..spec.aggregate.keys.len()], rows.len);
        let shards: Vec<u32> = hashes.iter().map(|hash| hash::bucket(hash << 32, count)).collect();
        if self.rare_groups.is_some() {
            rows.columns.push(counter_hashes(&hashes));
        }
        let piece = |(shard, mut rows): (u32, Rows)| {
            let hashes = if self.rare_groups.is_some() { rows.columns.pop() } else { None };
            ShardPiece { shard, rows, hashes }
        };
        select::split_rows(&rows, &shards, count).into_iter().map(piece).collect()
    }

    fn add_to_shard(&self, spec: &AggregateSpec, partition: u32, piece: ShardPiece, out: &Output) -> Result {
        let ShardPiece { shard, rows, hashes } = piece;
        // Without this, a shard that buffers its rows for long would keep the strings of all the other shards alive.
        let rows = if out.memory().has_plenty() { rows } else { footprint::compact_rows(&rows) };
        let mut shard = self.shards[partition as usize * self.shards_per_partition + shard as usize].lock();
        shard.buffer(rows);
        if let Some(hashes) = hashes {
            shard.buffer_hashes(hashes);
        }
        let enough_rows = (MORSELS_PER_MERGE * self.morsel_rows).max(ROWS_PER_GROUP_AND_MERGE * shard.group_count());
        let is_due = shard.buffered_rows() > enough_rows;
        shard.process_buffered(spec, is_due, out.eval_context(partition), out.memory())
    }

    /// Ends a batch. It merges each shard in a task, in the order of the partitions, and gives `take_table` the shard's
    /// partition and table.
    pub fn finish(
        &self,
        spec: &AggregateSpec,
        driver: &Driver,
        take_table: impl Fn(u32, AggregateTable, &Output) -> Result + Sync,
    ) -> Result {
        let undistributed: Vec<_> = self.undistributed.take_all().filter(|pending| pending.rows > 0).collect();
        driver.run(undistributed.into_iter(), |pending, out| self.distribute(spec, pending, out))?;
        let unsharded = self.unsharded.lock().replace(PendingMorsels::default());
        for morsel in unsharded.unwrap_or_default().morsels {
            self.shards[morsel.partition as usize * self.shards_per_partition].lock().buffer(morsel.rows);
        }

        if let Some(rare_groups) = &self.rare_groups {
            rare_groups.start_batch();
        }
        let merge_shards = |shards: Vec<(u32, Shard)>| {
            driver.run(shards.into_iter(), |(partition, mut shard), out| {
                if let Some(rare_groups) = &self.rare_groups {
                    shard.drop_rare_groups(spec, partition, rare_groups);
                }
                take_table(partition, shard.into_table(spec, out.eval_context(partition), out.memory())?, out)
            })
        };
        let with_default_row = partitions_with_default_row(&spec.aggregate.keys, spec.aggregate.scope, driver);
        let mut tasks = Vec::new();
        for (index, shard) in self.shards.iter().enumerate() {
            let partition = (index / self.shards_per_partition) as u32;
            let shard = std::mem::take(&mut *shard.lock());
            if shard.is_empty() && !with_default_row.contains(&partition) {
                continue;
            }
            let parts = shard.into_parts(spec, driver.memory())?;
            let was_split = parts.len() > 1;
            tasks.extend(parts.into_iter().map(|part| (partition, part)));
            // The parts of one shard may fit in memory, where those of all shards would be written out again.
            if was_split {
                merge_shards(std::mem::take(&mut tasks))?;
            }
        }
        merge_shards(tasks)
    }
}
