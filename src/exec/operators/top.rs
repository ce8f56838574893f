//! Keeps the best rows of each group, without holding or sorting the rest.
//!
//! Each worker collects **candidates**, and prunes them to the best whenever their number or their size has doubled. A
//! group that is full then has a **threshold**, the lead of its worst kept row, and a later row becomes a candidate only
//! if its own lead is no worse. `compute/ranking.rs` says what a lead is.
//!
//! Candidates that outgrow a worker's memory go to a spill buffer. That is split by group, and the winners are picked a
//! part at a time. If one group's candidates do not fit in memory, their part is sorted a range at a time.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::BuildContext;
use super::sort::SortKeys;
use crate::compute::groups::GroupTable;
use crate::compute::order::{KeyEncoder, sorted_indices};
use crate::compute::ranking::{BestRows, Ranking};
use crate::compute::{footprint, select};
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
    ranking: Ranking,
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
    /// For each group, as of the last pruning.
    thresholds: Vec<i64>,
    /// With no groups, the first two leads of a row that `limit` rows are no worse than.
    pair_threshold: Option<[i64; 2]>,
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
            thresholds: Vec::new(),
            pair_threshold: None,
        }
    }

    fn add_piece(&mut self, rows: &Rows) {
        self.piece_bytes += footprint::bytes_of_rows(rows);
        self.pieces.push(footprint::compact_rows(rows));
    }

    /// The positions must ascend.
    fn keep(&mut self, positions: Vec<u32>) {
        let rows = select::concat_rows(&std::mem::take(&mut self.pieces));
        self.groups = positions.iter().map(|&row| self.groups[row as usize]).collect();
        self.sequence = positions.iter().map(|&row| self.sequence[row as usize]).collect();
        self.piece_bytes = 0;
        self.add_piece(&select::take_rows(&rows, &positions.into()));
    }

    fn bytes(&self) -> usize {
        let threshold_bytes = size_of_val(&self.thresholds[..]);
        let list_bytes = (size_of::<SequenceNumber>() + size_of::<u32>()) * self.sequence.len();
        self.piece_bytes + self.table.bytes() + threshold_bytes + list_bytes
    }

    /// The pieces, with their rows' sequence numbers.
    fn into_pieces(self) -> impl Iterator<Item = Rows> {
        let mut start = 0;
        self.pieces.into_iter().map(move |mut piece| {
            piece.columns.extend(SequenceNumber::to_columns(&self.sequence[start..start + piece.len]));
            start += piece.len;
            piece
        })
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
            ranking: Ranking::new(SortKeys::types(&top.order)),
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

    fn sort_keys(&self, rows: &Rows) -> Rows {
        Rows::new(rows.columns[self.kept_columns.len()..].to_vec(), rows.len)
    }

    fn best_rows(&self, keys: &Rows, groups: &[u32], group_count: usize, in_order: bool) -> BestRows {
        self.ranking.best_rows(
            &keys.columns,
            groups,
            group_count,
            self.limit.min(keys.len as u64 + 1) as usize,
            in_order,
        )
    }

    /// The rows that may be among the best of their groups, in their order.
    fn contenders(&self, candidates: &mut Candidates, keys: &Rows, groups: &[u32]) -> Vec<u32> {
        let (group_count, leads) = (candidates.table.len(), self.ranking.leads(&keys.columns[0]));
        candidates.thresholds.resize(group_count, i64::MAX);
        let (mut rows, mut count) = (vec![0; keys.len], 0);
        for (row, (&lead, &group)) in (0u32..).zip(leads.iter().zip(groups)) {
            rows[count] = row;
            count += usize::from(lead <= candidates.thresholds[group as usize]);
        }
        rows.truncate(count);
        let are_few = |rows: &[u32]| rows.len() as u64 <= self.limit.saturating_mul(2 * group_count as u64);
        if !are_few(&rows) && self.group_types.is_empty() {
            self.drop_ties_by_second_key(&mut candidates.pair_threshold, keys, &mut rows);
        }
        if are_few(&rows) {
            return rows;
        }
        // Most of these cannot win, and are better dropped before their other columns are copied.
        let groups: Vec<u32> = rows.iter().map(|&row| groups[row as usize]).collect();
        let mut best = self.best_rows(&select::take_rows(keys, &rows.clone().into()), &groups, group_count, false);
        for (threshold, own) in candidates.thresholds.iter_mut().zip(best.thresholds) {
            *threshold = own.min(*threshold);
        }
        best.rows.sort_unstable();
        best.rows.iter().map(|&row| rows[row as usize]).collect()
    }

    /// There must be no groups.
    fn drop_ties_by_second_key(&self, threshold: &mut Option<[i64; 2]>, keys: &Rows, rows: &mut Vec<u32>) {
        let Some(pairs) = self.ranking.lead_pairs(&keys.columns) else { return };
        if let Some(threshold) = *threshold {
            rows.retain(|&row| pairs[row as usize] <= threshold);
        }
        if self.limit > 0 && rows.len() as u64 > self.limit {
            let mut left: Vec<[i64; 2]> = rows.iter().map(|&row| pairs[row as usize]).collect();
            let worst = *left.select_nth_unstable(self.limit as usize - 1).1;
            rows.retain(|&row| pairs[row as usize] <= worst);
            *threshold = Some(worst);
        }
    }

    /// Makes candidates of the rows that may win. `first` is the number of the first row.
    fn offer(&self, candidates: &mut Candidates, rows: Rows, first: SequenceNumber, memory: &MemoryPool) {
        let groups = self.assign_groups(&rows, &mut candidates.table);
        let accepted = self.contenders(candidates, &self.sort_keys(&rows), &groups);
        if accepted.is_empty() {
            return;
        }
        candidates.groups.extend(accepted.iter().map(|&row| groups[row as usize]));
        candidates.sequence.extend(accepted.iter().map(|&row| first.plus(row)));
        candidates.add_piece(&if accepted.len() == rows.len {
            rows
        } else {
            select::take_rows(&rows, &accepted.into())
        });
        let are_many = candidates.groups.len() > (self.morsel_rows / 8).max(2 * candidates.count_after_pruning);
        let are_large = candidates.piece_bytes > memory.morsel_bytes().max(2 * candidates.bytes_after_pruning);
        if are_many || are_large {
            self.prune(candidates);
        }
    }

    fn prune(&self, candidates: &mut Candidates) {
        let keys: Vec<Rows> = candidates.pieces.iter().map(|piece| self.sort_keys(piece)).collect();
        let mut best = self.best_rows(&select::concat_rows(&keys), &candidates.groups, candidates.table.len(), false);
        // Copying the candidates pays only if many are dropped.
        if 4 * best.rows.len() <= 3 * candidates.groups.len() {
            best.rows.sort_unstable();
            candidates.keep(best.rows);
        }
        candidates.count_after_pruning = candidates.groups.len();
        candidates.bytes_after_pruning = candidates.piece_bytes;
        candidates.thresholds = best.thresholds;
    }

    fn collect(&self, worker: WorkerCandidates, memory: &MemoryPool) -> Result {
        for (partition, candidates) in worker.by_partition {
            let morsels = candidates.into_pieces().flat_map(|rows| rows.chunks(self.morsel_rows).collect::<Vec<_>>());
            for rows in morsels.flat_map(|rows| footprint::chunks_by_bytes(rows, memory.morsel_bytes())) {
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
        let keyed = Rows::new(rows.columns.split_off(self.passed_count), rows.len);
        let mut keys = select::take_rows(&keyed, &by_arrival.clone().into());

        let (mut table, mut groups) = (GroupTable::new(&self.group_types), Vec::new());
        let group_keys: Vec<_> = keys.columns.drain(..self.group_types.len()).collect();
        table.assign(&group_keys, keys.len, &mut groups);
        let best = self.best_rows(&keys, &groups, table.len(), true);
        select::take_rows(&rows, &best.rows.iter().map(|&row| by_arrival[row as usize]).collect::<Vec<_>>().into())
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
        for rows in footprint::chunks_by_bytes(rows, memory.morsel_bytes()) {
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
