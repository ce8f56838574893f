//! Keeps the best rows of each group, without holding or sorting the rest.
//!
//! Each worker collects candidates, and thins them when they have doubled. A group that is full then has a bar, its
//! worst kept row, and a later row is a candidate only if it beats that. With very many groups, candidates are set aside
//! in a pile, which is decided a part at a time.

use std::collections::BTreeMap;

use arrow::array::UInt32Array;
use arrow::row::Rows as EncodedRows;
use parking_lot::Mutex;

use super::Site;
use super::sort::Keys;
use crate::compute::groups::GroupTable;
use crate::compute::order::sorted_indices;
use crate::compute::select;
use crate::data::{Rows, Type};
use crate::exec::driver::{Driver, Order, Output, PerWorker};
use crate::exec::{Morsel, Operator, Result};
use crate::plan::{self, positions};
use crate::spill::{self, Memory, SpillBuffer};

pub struct Top {
    limit: u64,
    keys: Keys,
    group_types: Vec<Type>,
    /// A candidate has the columns that are passed on, then the group's, and then the sort keys.
    kept_columns: Vec<usize>,
    passed_width: usize,
    morsel_rows: usize,
    workers: PerWorker<Worker>,
    /// By partition. A row there has two more columns, for its order.
    set_aside: Mutex<BTreeMap<u32, SpillBuffer>>,
}

#[derive(Default)]
struct Worker {
    candidates: BTreeMap<u32, Candidates>,
    bytes: usize,
}

/// They are in the order that they came in.
struct Candidates {
    table: GroupTable,
    pieces: Vec<Rows>,
    piece_bytes: usize,
    groups: Vec<u32>,
    orders: Vec<Order>,
    thinned_to: usize,
    /// The keys at the last thinning, and among them the bar of each group that was full.
    bars: Option<(EncodedRows, Vec<Option<u32>>)>,
}

impl Candidates {
    fn add_piece(&mut self, rows: &Rows) {
        self.piece_bytes += select::bytes_of_rows(rows);
        self.pieces.push(select::compact_rows(rows));
    }

    fn bytes(&self) -> usize {
        let bars = self.bars.as_ref().map_or(0, |(keys, _)| keys.size());
        self.piece_bytes + self.table.bytes() + bars + (size_of::<Order>() + size_of::<u32>()) * self.orders.len()
    }

    /// The rows, with their order.
    fn into_rows(self) -> Rows {
        let mut rows = select::concat_rows(&self.pieces);
        rows.columns.extend(Order::to_columns(&self.orders));
        rows
    }
}

impl Top {
    pub fn new(site: Site, top: &plan::Top) -> Top {
        Top {
            limit: top.limit,
            keys: Keys::new(site, &top.order),
            group_types: site.plan.fields.types(&top.groups),
            kept_columns: [site.passed(), positions(site.input, &top.groups)].concat(),
            passed_width: site.node.fields.len(),
            morsel_rows: site.settings.morsel_rows,
            workers: PerWorker::default(),
            set_aside: Mutex::default(),
        }
    }

    fn no_candidates(&self) -> Candidates {
        let table = GroupTable::new(&self.group_types);
        Candidates {
            table,
            pieces: Vec::new(),
            piece_bytes: 0,
            groups: Vec::new(),
            orders: Vec::new(),
            thinned_to: 0,
            bars: None,
        }
    }

    fn groups_of(&self, rows: &Rows, table: &mut GroupTable) -> Vec<u32> {
        let mut groups = Vec::new();
        table.assign(&rows.columns[self.passed_width..self.kept_columns.len()], rows.len, &mut groups);
        groups
    }

    fn encode(&self, rows: &Rows) -> EncodedRows {
        self.keys.encoder.encode(&rows.columns[self.kept_columns.len()..])
    }

    fn offer(&self, candidates: &mut Candidates, rows: Rows, first: Order) {
        let groups = self.groups_of(&rows, &mut candidates.table);
        let mut chosen: Vec<u32> = (0..rows.len as u32).collect();
        if let Some((bar_keys, bars)) = &candidates.bars {
            let keys = self.encode(&rows);
            let bar_of = |row: u32| bars.get(groups[row as usize] as usize).copied().flatten();
            chosen.retain(|&row| bar_of(row).is_none_or(|bar| keys.row(row as usize) < bar_keys.row(bar as usize)));
        }
        if chosen.is_empty() {
            return;
        }
        candidates.groups.extend(chosen.iter().map(|&row| groups[row as usize]));
        candidates.orders.extend(chosen.iter().map(|&row| first.plus(row)));
        candidates.add_piece(&select::take_rows(&rows, &chosen.into()));
        if candidates.groups.len() > (self.morsel_rows / 8).max(2 * candidates.thinned_to) {
            self.thin(candidates);
        }
    }

    /// The rows to keep, best first, and the last of each group that is full.
    fn best(&self, keys: &EncodedRows, groups: &[u32], group_count: usize) -> (Vec<u32>, Vec<Option<u32>>) {
        let (mut best, mut bars, mut counts) = (Vec::new(), vec![None; group_count], vec![0; group_count]);
        for &row in sorted_indices(keys).values() {
            let group = groups[row as usize] as usize;
            counts[group] += 1;
            if counts[group] <= self.limit {
                best.push(row);
                bars[group] = (counts[group] == self.limit).then_some(row);
            }
        }
        (best, bars)
    }

    fn thin(&self, candidates: &mut Candidates) {
        let rows = select::concat_rows(&candidates.pieces);
        let keys = self.encode(&rows);
        let (mut best, bars) = self.best(&keys, &candidates.groups, candidates.table.len());
        best.sort_unstable();
        candidates.groups = best.iter().map(|&row| candidates.groups[row as usize]).collect();
        candidates.orders = best.iter().map(|&row| candidates.orders[row as usize]).collect();
        candidates.thinned_to = best.len();
        (candidates.pieces, candidates.piece_bytes) = (Vec::new(), 0);
        candidates.add_piece(&select::take_rows(&rows, &best.into()));
        candidates.bars = Some((keys, bars));
    }

    fn set_aside(&self, worker: Worker, memory: &Memory) -> Result {
        for (partition, candidates) in worker.candidates {
            for rows in candidates.into_rows().chunks(self.morsel_rows) {
                let kept = memory.keep(&rows)?;
                self.set_aside.lock().entry(partition).or_default().push(kept);
            }
        }
        Ok(())
    }

    /// The winners among all the candidates of some groups, group by group.
    fn decide(&self, mut rows: Rows) -> Rows {
        let orders = Order::from_columns(&rows.columns.split_off(rows.columns.len() - 2));
        let mut by_arrival: Vec<u32> = (0..orders.len() as u32).collect();
        by_arrival.sort_by_key(|&row| orders[row as usize]);
        let mut rows = select::take_rows(&rows, &by_arrival.into());

        let mut table = GroupTable::new(&self.group_types);
        let groups = self.groups_of(&rows, &mut table);
        let (best, _) = self.best(&self.encode(&rows), &groups, table.len());
        let (by_group, _) =
            select::bucket_order(&best.iter().map(|&row| groups[row as usize]).collect::<Vec<_>>(), table.len());
        rows.columns.truncate(self.passed_width);
        select::take_rows(
            &rows,
            &UInt32Array::from_iter_values(by_group.values().iter().map(|&rank| best[rank as usize])),
        )
    }
}

impl Operator for Top {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        let mut rows = morsel.rows.select(&self.kept_columns);
        rows.columns.extend(self.keys.compute(&morsel.rows, out.place(morsel.partition))?);
        let first = out.order(rows.len);
        let worker = &mut *self.workers.own(out);
        let candidates = worker.candidates.entry(morsel.partition).or_insert_with(|| self.no_candidates());
        let before = candidates.bytes();
        self.offer(candidates, rows, first);
        worker.bytes = (worker.bytes + candidates.bytes()).saturating_sub(before);
        let is_full = !self.group_types.is_empty() && worker.bytes > out.memory().working_bytes() / 2;
        if is_full { self.set_aside(std::mem::take(worker), out.memory()) } else { Ok(()) }
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let (memory, groups) = (driver.memory(), self.passed_width..self.kept_columns.len());
        self.workers.take_all().try_for_each(|worker| self.set_aside(worker, memory))?;
        let mut tasks = Vec::new();
        for (partition, pile) in std::mem::take(&mut *self.set_aside.lock()) {
            let parts = spill::split_by_key([pile], groups.clone(), |[pile]| pile.bytes, memory)?;
            tasks.extend(parts.into_iter().map(|[part]| (partition, part)));
        }
        driver.run(tasks.into_iter(), |(partition, part), out| out.send(partition, self.decide(part.into_rows()?)))
    }
}
