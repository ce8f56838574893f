//! Probes a join's table with a morsel, and sends what the join gives for it.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, BooleanBufferBuilder, UInt32Array};
use arrow::buffer::NullBuffer;

use super::condition::MatchedRows;
use super::output::Selection;
use super::{BuildSide, Join, Table, other};
use crate::compute::join::Matches;
use crate::compute::range_table::RangeTable;
use crate::compute::{footprint, select};
use crate::data::Rows;
use crate::exec::driver::Output;
use crate::exec::{Morsel, Result};
use crate::plan::join::{JoinOutput, LEFT};

/// One morsel on its way through a table.
struct Probe<'a> {
    join: &'a Join<'a>,
    build: &'a BuildSide,
    partition: u32,
    rows: Rows,
    out: &'a Output<'a>,
}

impl Join<'_> {
    /// If the table has only a block of its side, a row that matches nothing may yet match in another block. So with
    /// `is_matched`, which has an element for each row of the morsel, matches are noted and no row is sent alone.
    pub(super) fn probe(
        &self,
        build: &BuildSide,
        morsel: Morsel,
        is_matched: Option<&mut [bool]>,
        out: &Output,
    ) -> Result {
        let probe = Probe { join: self, build, partition: morsel.partition, rows: morsel.rows, out };
        match (self.plan.output, &build.table, is_matched) {
            (JoinOutput::Pairs, _, is_matched) => probe.send_pairs(is_matched),
            (JoinOutput::Nearest, Table::Sorted(table), is_matched) => probe.send_nearest(table, is_matched),
            (JoinOutput::Nearest, Table::Hashed(_), _) => unreachable!("an as-of join has an inequality"),
            _ if build.side == LEFT => probe.mark_built_rows(),
            (_, _, Some(is_matched)) => probe.mark_probing_rows(is_matched),
            (_, _, None) => {
                let mut is_matched = vec![false; probe.rows.len];
                probe.mark_probing_rows(&mut is_matched)?;
                self.send_alone(LEFT, probe.partition, &probe.rows, &is_matched, out)
            }
        }
    }

    /// Whether some rows of this side are sent without a partner, once it is known which have matched.
    pub(super) fn sends_alone(&self, side: usize) -> bool {
        self.plan.keeps_unmatched[side] || (side == LEFT && self.plan.output == JoinOutput::LeftRow)
    }

    /// Sends the rows that have matched in a semi join, and in any other those that have not.
    pub(super) fn send_alone(
        &self,
        side: usize,
        partition: u32,
        rows: &Rows,
        is_matched: &[bool],
        out: &Output,
    ) -> Result {
        let sends_matched = self.plan.output == JoinOutput::LeftRow;
        let is_sent: Vec<u8> = is_matched.iter().map(|&is_matched| u8::from(is_matched == sends_matched)).collect();
        let own = Selection { rows, positions: &select::indices_of_bytes(&is_sent) };
        out.send(partition, self.output.rows(side, own, None))
    }

    /// The same for some rows of a table, which all rows of the other side have probed.
    pub(super) fn send_built_alone(
        &self,
        build: &BuildSide,
        partition: u32,
        range: Range<usize>,
        out: &Output,
    ) -> Result {
        if build.is_matched.is_empty() {
            return Ok(());
        }
        let rows = build.rows.slice(range.start, range.len());
        let mut is_matched: Vec<bool> = build.is_matched[range].iter().map(|mark| mark.load(Relaxed)).collect();
        // Only one row of each key has been marked.
        if self.plan.output.tests_existence()
            && let Table::Hashed(table) = &build.table
        {
            let Matches { probed, built } = table.first_matches(&rows.columns[..self.plan.keys.len()]);
            for (row, marked) in probed.into_iter().zip(built) {
                is_matched[row as usize] = build.is_matched[marked as usize].load(Relaxed);
            }
        }
        self.send_alone(build.side, partition, &rows, &is_matched, out)
    }
}

impl Probe<'_> {
    fn keys(&self) -> &[ArrayRef] {
        &self.rows.columns[..self.join.plan.keys.len()]
    }

    /// The pairs for which the join's condition is true.
    fn passing(&self, pairs: Matches) -> Result<Matches> {
        let rows = MatchedRows { probing_side: other(self.build.side), probing: &self.rows, built: &self.build.rows };
        self.join.condition.passing(pairs, rows, self.partition, self.out)
    }

    fn mark_built(&self, matches: &Matches) {
        if !self.build.is_matched.is_empty() {
            for &row in &matches.built {
                self.build.is_matched[row as usize].store(true, Relaxed);
            }
        }
    }

    fn send(&self, probing_rows: UInt32Array, built_rows: UInt32Array) -> Result {
        let own = Selection { rows: &self.rows, positions: &probing_rows };
        let partners = Selection { rows: &self.build.rows, positions: &built_rows };
        // A wide row may have been repeated for each of many partners.
        let joined = self.join.output.rows(other(self.build.side), own, Some(partners));
        footprint::chunks_by_bytes(joined, self.out.memory().morsel_bytes())
            .try_for_each(|rows| self.out.send(self.partition, rows))
    }

    fn send_pairs(&self, mut is_matched: Option<&mut [bool]>) -> Result {
        let sends_unmatched = self.join.plan.keeps_unmatched[other(self.build.side)] && is_matched.is_none();
        let mut next_unsent = 0;
        let mut send = |pairs: Matches, finished_rows: usize| {
            let matches = self.passing(pairs)?;
            self.mark_built(&matches);
            if let Some(is_matched) = &mut is_matched {
                mark(is_matched, &matches.probed);
            }
            if !sends_unmatched {
                return self.send(matches.probed.into(), matches.built.into());
            }
            let (probing_rows, built_rows) = with_unmatched(matches, &mut next_unsent, finished_rows as u32);
            self.send(probing_rows, built_rows)
        };
        let table = match &self.build.table {
            Table::Hashed(table) => return table.probe(self.keys(), self.join.morsel_rows, send),
            Table::Sorted(table) => table,
        };
        let mut cursors = &mut table.find(&self.rows)[..];
        loop {
            let (pairs, done) = table.advance(cursors, usize::MAX, self.join.morsel_rows, &[]);
            cursors = &mut cursors[done..];
            match cursors.first() {
                Some(next) => send(pairs, next.row as usize)?,
                None => return send(pairs, self.rows.len),
            }
        }
    }

    /// Blocks come nearest first, so a row is settled by the first that has a row for it, even one that is too far.
    fn send_nearest(&self, table: &RangeTable, is_settled: Option<&mut [bool]>) -> Result {
        let mut cursors = table.find(&self.rows);
        let sent: Vec<u32> = match is_settled {
            Some(is_settled) => {
                cursors.retain(|cursor| !std::mem::replace(&mut is_settled[cursor.row as usize], true));
                cursors.iter().map(|cursor| cursor.row).collect()
            }
            None => (0..self.rows.len as u32).collect(),
        };
        let matches = self.passing(table.nearest(&cursors))?;
        let mut partners = matches.probed.into_iter().zip(matches.built).peekable();
        let built_rows = sent.iter().map(|&row| Some(partners.next_if(|&(probed, _)| probed == row)?.1)).collect();
        self.send(sent.into(), built_rows)
    }

    /// For a semi or an anti join whose left side is in the table. A row that has matched is not tried again.
    fn mark_built_rows(&self) -> Result {
        let table = match &self.build.table {
            Table::Hashed(table) => {
                self.mark_built(&table.first_matches(self.keys()));
                return Ok(());
            }
            Table::Sorted(table) => table,
        };
        let mut cursors = &mut table.find(&self.rows)[..];
        while !cursors.is_empty() {
            let (pairs, done) = table.advance(cursors, usize::MAX, self.join.morsel_rows, &self.build.is_matched);
            cursors = &mut cursors[done..];
            self.mark_built(&self.passing(pairs)?);
        }
        Ok(())
    }

    /// For one whose left side probes.
    fn mark_probing_rows(&self, is_matched: &mut [bool]) -> Result {
        let table = match &self.build.table {
            Table::Hashed(table) => {
                mark(is_matched, &table.first_matches(self.keys()).probed);
                return Ok(());
            }
            Table::Sorted(table) => table,
        };
        let mut cursors = table.find(&self.rows);
        cursors.retain(|cursor| !is_matched[cursor.row as usize]);
        mark(is_matched, &table.rows_with_match(cursors, self.join.morsel_rows, |pairs| self.passing(pairs))?);
        Ok(())
    }
}

fn mark(is_matched: &mut [bool], rows: &[u32]) {
    for &row in rows {
        is_matched[row as usize] = true;
    }
}

/// The positions of the matches on the probe side and on the build side, with each probing row that has no match put in
/// its place. Rows from `finished_rows` on may yet match, and those before `next_unsent` were in an earlier call.
fn with_unmatched(matches: Matches, next_unsent: &mut u32, finished_rows: u32) -> (UInt32Array, UInt32Array) {
    let last_row = finished_rows.max(matches.probed.last().copied().unwrap_or(0));
    let most = matches.probed.len() + last_row.saturating_sub(*next_unsent) as usize;
    let (mut probe_rows, mut build_rows) = (Vec::with_capacity(most), Vec::with_capacity(most));
    let mut has_partner = BooleanBufferBuilder::new(most);
    has_partner.append_n(most, true);
    let ends = matches.probed.into_iter().zip(matches.built.into_iter().map(Some));
    for (row, partner) in ends.chain([(finished_rows, None)]) {
        for unmatched in *next_unsent..row {
            has_partner.set_bit(probe_rows.len(), false);
            probe_rows.push(unmatched);
            build_rows.push(0);
        }
        *next_unsent = row.max(*next_unsent);
        if let Some(partner) = partner {
            probe_rows.push(row);
            build_rows.push(partner);
            *next_unsent = row + 1;
        }
    }
    has_partner.truncate(probe_rows.len());
    let nulls = Some(NullBuffer::new(has_partner.finish())).filter(|nulls| nulls.null_count() > 0);
    (probe_rows.into(), UInt32Array::new(build_rows.into(), nulls))
}
