//! Keeps the best rows of each group, without holding or sorting the rest.
//!
//! Each worker collects **candidates**, and prunes them to the best whenever their number or their size has doubled. A
//! group that is full then has a **threshold**, its worst kept row, and a later row becomes a candidate only if it beats
//! that.
//!
//! Candidates that outgrow a worker's memory go to a spill buffer. That is split by group, and the winners are picked a
//! part at a time. If one group's candidates do not fit in memory, their part is sorted a range at a time.

use std::collections::BTreeMap;

use arrow::array::UInt32Array;
use arrow::row::Rows as EncodedKeys;
use parking_lot::Mutex;

use super::BuildContext;
use super::sort::SortKeys;
use crate::compute::groups::GroupTable;
use crate::compute::order::{KeyEncoder, sorted_indices};
use crate::compute::select;
use crate::data::{Rows, Type};
use crate::exec::driver::{Driver, Output};
use crate::exec::per_worker::PerWorker;
use crate::exec::sequence::SequenceNumber;
use crate::exec::{Morsel, Operator, Result};
use crate::plan::{self, positions};
use crate::spill::{self, KeyRange, MemoryPool, RowOrder, SpillBuffer};

pub struct Top {
    limit: u64,
    keys: SortKeys,
    key_encoder: KeyEncoder,
    /// The order of collected candidates: by group, by the sort keys, and then by sequence number.
    collected_order: RowOrder,
    group_types: Vec<Type>,
    /// The input's columns that are passed on, and then those of the group. A candidate has these, and then the sort keys.
    kept_columns: Vec<usize>,
    passed_count: usize,
    morsel_rows: usize,
    workers: PerWorker<WorkerCandidates>,
    /// The candidates that workers have handed in, by partition. Each has two more columns, for its sequence number.
    collected: Mutex<BTreeMap<u32, SpillBuffer>>,
}

#[derive(Default)]
struct WorkerCandidates {
    by_partition: BTreeMap<u32, Candidates>,
    bytes: usize,
}

/// They are in order of arrival.
struct Candidates {
    table: GroupTable,
    pieces: Vec<Rows>,
    piece_bytes: usize,
    /// These two have an element for each candidate.
    groups: Vec<u32>,
    sequence: Vec<SequenceNumber>,
    count_after_pruning: usize,
    bytes_after_pruning: usize,
    thresholds: Option<Thresholds>,
}

struct Thresholds {
    /// The sort keys of all the candidates before the last pruning.
    keys: EncodedKeys,
    /// For each group that was full, the position of its threshold among `keys`.
    by_group: Vec<Option<u32>>,
}

/// All the collected candidates of some groups.
enum Part {
    Small(SpillBuffer),
    Large(Vec<KeyRange>),
}

impl Candidates {
    fn new(group_types: &[Type]) -> Candidates {
        Candidates {
            table: GroupTable::new(group_types),
            pieces: Vec::new(),
            piece_bytes: 0,
            groups: Vec::new(),
            sequence: Vec::new(),
            count_after_pruning: 0,
            bytes_after_pruning: 0,
            thresholds: None,
        }
    }

    fn add_piece(&mut self, rows: &Rows) {
        self.piece_bytes += select::bytes_of_rows(rows);
        self.pieces.push(select::compact_rows(rows));
    }

    fn bytes(&self) -> usize {
        let threshold_bytes = self.thresholds.as_ref().map_or(0, |thresholds| thresholds.keys.size());
        let list_bytes = (size_of::<SequenceNumber>() + size_of::<u32>()) * self.sequence.len();
        self.piece_bytes + self.table.bytes() + threshold_bytes + list_bytes
    }

    /// The rows, with their sequence numbers.
    fn into_rows(self) -> Rows {
        let mut rows = select::concat_rows(&self.pieces);
        rows.columns.extend(SequenceNumber::to_columns(&self.sequence));
        rows
    }
}

impl Top {
    pub fn new(context: BuildContext, top: &plan::Top) -> Top {
        let group_types = context.plan.fields.types(&top.groups);
        let passed_count = context.node.fields.len();
        let mut collected_keys: Vec<(&Type, bool)> = group_types.iter().map(|ty| (ty, false)).collect();
        collected_keys.extend(SortKeys::types(&top.order));
        collected_keys.extend([(&Type::Int, false); 2]);
        let key_columns = (passed_count..passed_count + collected_keys.len()).collect();
        Top {
            limit: top.limit,
            keys: SortKeys::new(context, &top.order),
            key_encoder: KeyEncoder::new(SortKeys::types(&top.order)),
            collected_order: RowOrder { key_columns, encoder: KeyEncoder::new(collected_keys) },
            group_types,
            kept_columns: [context.passed_columns(), positions(context.input, &top.groups)].concat(),
            passed_count,
            morsel_rows: context.settings.morsel_rows,
            workers: PerWorker::default(),
            collected: Mutex::default(),
        }
    }

    fn assign_groups(&self, rows: &Rows, table: &mut GroupTable) -> Vec<u32> {
        let mut groups = Vec::new();
        table.assign(&rows.columns[self.passed_count..self.kept_columns.len()], rows.len, &mut groups);
        groups
    }

    fn encode_keys(&self, rows: &Rows) -> EncodedKeys {
        self.key_encoder.encode(&rows.columns[self.kept_columns.len()..])
    }

    /// Makes candidates of the rows that beat their group's threshold. `first` is the number of the first row.
    fn offer(&self, candidates: &mut Candidates, rows: Rows, first: SequenceNumber, memory: &MemoryPool) {
        let groups = self.assign_groups(&rows, &mut candidates.table);
        let mut accepted: Vec<u32> = (0..rows.len as u32).collect();
        if let Some(thresholds) = &candidates.thresholds {
            let keys = self.encode_keys(&rows);
            accepted.retain(|&row| match thresholds.by_group.get(groups[row as usize] as usize) {
                Some(&Some(threshold)) => keys.row(row as usize) < thresholds.keys.row(threshold as usize),
                _ => true,
            });
        }
        if accepted.is_empty() {
            return;
        }
        candidates.groups.extend(accepted.iter().map(|&row| groups[row as usize]));
        candidates.sequence.extend(accepted.iter().map(|&row| first.plus(row)));
        candidates.add_piece(&select::take_rows(&rows, &accepted.into()));
        let are_many = candidates.groups.len() > (self.morsel_rows / 8).max(2 * candidates.count_after_pruning);
        let are_large = candidates.piece_bytes > memory.morsel_bytes().max(2 * candidates.bytes_after_pruning);
        if are_many || are_large {
            self.prune(candidates);
        }
    }

    /// Returns the rows to keep, best first, and for each group that is full its last row among those.
    fn best_rows(&self, keys: &EncodedKeys, groups: &[u32], group_count: usize) -> (Vec<u32>, Vec<Option<u32>>) {
        let mut best = Vec::new();
        let mut thresholds = vec![None; group_count];
        let mut counts = vec![0; group_count];
        for &row in sorted_indices(keys).values() {
            let group = groups[row as usize] as usize;
            counts[group] += 1;
            if counts[group] <= self.limit {
                best.push(row);
            }
            if counts[group] == self.limit {
                thresholds[group] = Some(row);
            }
        }
        (best, thresholds)
    }

    fn prune(&self, candidates: &mut Candidates) {
        let rows = select::concat_rows(&std::mem::take(&mut candidates.pieces));
        let keys = self.encode_keys(&rows);
        let (mut best, by_group) = self.best_rows(&keys, &candidates.groups, candidates.table.len());
        best.sort_unstable();
        candidates.groups = best.iter().map(|&row| candidates.groups[row as usize]).collect();
        candidates.sequence = best.iter().map(|&row| candidates.sequence[row as usize]).collect();
        candidates.count_after_pruning = best.len();
        candidates.piece_bytes = 0;
        candidates.add_piece(&select::take_rows(&rows, &best.into()));
        candidates.bytes_after_pruning = candidates.piece_bytes;
        candidates.thresholds = Some(Thresholds { keys, by_group });
    }

    fn collect(&self, worker: WorkerCandidates, memory: &MemoryPool) -> Result {
        for (partition, candidates) in worker.by_partition {
            let rows = candidates.into_rows();
            let morsels = rows.chunks(self.morsel_rows);
            for rows in morsels.flat_map(|rows| select::chunks_by_bytes(rows, memory.morsel_bytes())) {
                let held = memory.hold(&rows)?;
                self.collected.lock().entry(partition).or_default().push(held);
            }
        }
        Ok(())
    }

    /// The winners among all the collected candidates of some groups, group by group.
    fn pick_winners(&self, mut rows: Rows) -> Rows {
        // Of rows that tie, the first to arrive wins.
        let sequence = SequenceNumber::from_columns(&rows.columns.split_off(rows.columns.len() - 2));
        let mut by_arrival: Vec<u32> = (0..sequence.len() as u32).collect();
        by_arrival.sort_by_key(|&row| sequence[row as usize]);
        let mut rows = select::take_rows(&rows, &by_arrival.into());

        let mut table = GroupTable::new(&self.group_types);
        let groups = self.assign_groups(&rows, &mut table);
        let (best, _) = self.best_rows(&self.encode_keys(&rows), &groups, table.len());
        let groups_of_best: Vec<u32> = best.iter().map(|&row| groups[row as usize]).collect();
        let (ranks_by_group, _) = select::bucket_order(&groups_of_best, table.len());
        let winners = UInt32Array::from_iter_values(ranks_by_group.values().iter().map(|&rank| best[rank as usize]));
        rows.columns.truncate(self.passed_count);
        select::take_rows(&rows, &winners)
    }

    /// Goes through the candidates in order, and sends the first of each group.
    fn send_winners_of_ranges(&self, partition: u32, ranges: Vec<KeyRange>, out: &Output) -> Result {
        let mut table = GroupTable::new(&self.group_types);
        let mut counts = Vec::new();
        for range in ranges {
            let mut rows = range.rows.into_rows()?;
            let groups = self.assign_groups(&rows, &mut table);
            counts.resize(table.len(), 0);
            let mut winners = Vec::new();
            for &row in sorted_indices(&self.collected_order.encode_keys(&rows)).values() {
                let count = &mut counts[groups[row as usize] as usize];
                if *count < self.limit {
                    *count += 1;
                    winners.push(row);
                }
            }
            rows.columns.truncate(self.passed_count);
            out.send(partition, select::take_rows(&rows, &winners.into()))?;
        }
        Ok(())
    }
}

impl Operator for Top {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        let mut rows = morsel.rows.select(&self.kept_columns);
        rows.columns.extend(self.keys.compute(&morsel.rows, out.eval_context(morsel.partition))?);

        let memory = out.memory();
        let worker = &mut *self.workers.own(out);
        for rows in select::chunks_by_bytes(rows, memory.morsel_bytes()) {
            let first = out.number_rows(rows.len);
            let candidates =
                worker.by_partition.entry(morsel.partition).or_insert_with(|| Candidates::new(&self.group_types));
            let bytes_before = candidates.bytes();
            self.offer(candidates, rows, first, memory);
            worker.bytes = (worker.bytes + candidates.bytes()).saturating_sub(bytes_before);
            if worker.bytes > memory.part_bytes() {
                self.collect(std::mem::take(worker), memory)?;
            }
        }
        Ok(())
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let memory = driver.memory();
        for worker in self.workers.take_all() {
            self.collect(worker, memory)?;
        }
        let mut tasks = Vec::new();
        for (partition, candidates) in std::mem::take(&mut *self.collected.lock()) {
            let group_columns = self.passed_count..self.kept_columns.len();
            for [part] in spill::split_by_key([candidates], group_columns, |[part]| part.bytes, memory)? {
                if part.bytes <= memory.part_bytes() || part.len == 1 {
                    tasks.push((partition, Part::Small(part)));
                } else {
                    tasks.push((partition, Part::Large(spill::split_by_range(part, &self.collected_order, memory)?)));
                }
            }
        }
        driver.run(tasks.into_iter(), |(partition, part), out| match part {
            Part::Small(rows) => out.send(partition, self.pick_winners(rows.into_rows()?)),
            Part::Large(ranges) => self.send_winners_of_ranges(partition, ranges, out),
        })
    }
}
