//! Keeps the best rows of each group, without holding or sorting the rest.
//!
//! Each worker collects candidates, and thins them when they have doubled. A group that is full then has a bar, its
//! worst kept row, and a later row is a candidate only if it beats that.

use std::collections::BTreeMap;

use arrow::array::UInt32Array;
use arrow::row::Rows as EncodedRows;

use super::Site;
use super::sort::Keys;
use crate::compute::groups::GroupTable;
use crate::compute::order::sorted_indices;
use crate::compute::select;
use crate::data::{Rows, Type};
use crate::exec::driver::{Driver, Order, Output, PerWorker};
use crate::exec::{Morsel, Operator, Result};
use crate::plan::{self, positions};

pub struct Top {
    limit: u64,
    keys: Keys,
    group_types: Vec<Type>,
    /// A candidate has the columns that are passed on, then the group's, and then the sort keys.
    kept_columns: Vec<usize>,
    passed_width: usize,
    fewest_to_thin: usize,
    candidates: PerWorker<BTreeMap<u32, Candidates>>,
}

/// They are in the order that they came in.
struct Candidates {
    table: GroupTable,
    pieces: Vec<Rows>,
    groups: Vec<u32>,
    orders: Vec<Order>,
    thinned_to: usize,
    /// The keys at the last thinning, and among them the bar of each group that was full.
    bars: Option<(EncodedRows, Vec<Option<u32>>)>,
}

impl Top {
    pub fn new(site: Site, top: &plan::Top) -> Top {
        Top {
            limit: top.limit,
            keys: Keys::new(site, &top.order),
            group_types: site.plan.fields.types(&top.groups),
            kept_columns: [site.passed(), positions(site.input, &top.groups)].concat(),
            passed_width: site.node.fields.len(),
            fewest_to_thin: site.settings.morsel_rows / 8,
            candidates: PerWorker::default(),
        }
    }

    fn no_candidates(&self) -> Candidates {
        let table = GroupTable::new(&self.group_types);
        Candidates { table, pieces: Vec::new(), groups: Vec::new(), orders: Vec::new(), thinned_to: 0, bars: None }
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
        candidates.pieces.push(select::compact_rows(&select::take_rows(&rows, &chosen.into())));
        if candidates.groups.len() > self.fewest_to_thin.max(2 * candidates.thinned_to) {
            self.thin(candidates);
        }
    }

    /// The rows to keep, best first, and the last of each group that is full.
    fn best(&self, keys: &EncodedRows, groups: &[u32], group_count: usize) -> (Vec<u32>, Vec<Option<u32>>) {
        let (mut best, mut bars, mut counts) = (Vec::new(), vec![None; group_count], vec![0; group_count]);
        for &row in sorted_indices(keys, false).values() {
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
        candidates.pieces = vec![select::compact_rows(&select::take_rows(&rows, &best.into()))];
        candidates.bars = Some((keys, bars));
    }

    /// The winners among all workers' candidates for one partition, group by group.
    fn decide(&self, all: Vec<Candidates>) -> Rows {
        let orders: Vec<Order> = all.iter().flat_map(|candidates| candidates.orders.iter().copied()).collect();
        let mut by_arrival: Vec<u32> = (0..orders.len() as u32).collect();
        by_arrival.sort_by_key(|&row| orders[row as usize]);
        let pieces: Vec<Rows> = all.into_iter().flat_map(|candidates| candidates.pieces).collect();
        let mut rows = select::take_rows(&select::concat_rows(&pieces), &by_arrival.into());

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
        self.offer(
            self.candidates.own(out).entry(morsel.partition).or_insert_with(|| self.no_candidates()),
            rows,
            first,
        );
        Ok(())
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let mut partitions: BTreeMap<u32, Vec<Candidates>> = BTreeMap::new();
        for (partition, candidates) in self.candidates.take_all().flatten() {
            partitions.entry(partition).or_default().push(candidates);
        }
        driver.run(partitions.into_iter(), |(partition, all), out| out.send(partition, self.decide(all)))
    }
}
