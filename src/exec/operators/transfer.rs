//! Moves rows between processes. Rows that come from another process are held, on disk if need be, until every process
//! has sent all of its own.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::cluster::{LEADER, Link, MorselHeader};
use crate::compute::{hash, select};
use crate::exec::driver::{Driver, Output};
use crate::exec::operator_state::int_array;
use crate::exec::splits::SplitId;
use crate::exec::{Morsel, Operator, Result};
use crate::plan::distribution::Move;
use crate::plan::profile::Measured;
use crate::plan::{Node, positions};
use crate::spill::SpillableRows;

/// No batch has more tasks than fit in this many bits.
const TASK_BITS: u32 = 44;

pub struct Transfer<'a> {
    link: &'a Link,
    /// The index of this operator's vertex, which is its address in every process.
    vertex: u32,
    how: &'a Move,
    key_columns: Vec<usize>,
    partitions: u32,
    /// Whether rows that stay in this process go on at once. Otherwise they are held too, to be put in order.
    passes_local_rows: bool,
    /// Whether each row gets two more columns, which sort as the rows did before they moved.
    numbers_rows: bool,
    local_rows: Mutex<Vec<(MorselHeader, SpillableRows)>>,
    /// What has gone to other processes.
    sent_rows: AtomicU64,
    sent_bytes: AtomicU64,
}

impl<'a> Transfer<'a> {
    /// `must_hold` is for a consumer whose rows would be out of order even in a single process.
    pub fn new(
        link: &'a Link,
        vertex: usize,
        how: &'a Move,
        input: &Node,
        keeps_order: bool,
        must_hold: bool,
    ) -> Transfer<'a> {
        // The leader's rows of a single partition come before all others anyway.
        let local_rows_come_first = !must_hold && link.is_leader() && input.partitions == 1;
        Transfer {
            link,
            vertex: vertex as u32,
            how,
            key_columns: if let Move::ByKey(keys) = how { positions(&input.fields, keys) } else { Vec::new() },
            partitions: input.partitions,
            passes_local_rows: !keeps_order || local_rows_come_first,
            numbers_rows: false,
            local_rows: Mutex::default(),
            sent_rows: AtomicU64::new(0),
            sent_bytes: AtomicU64::new(0),
        }
    }

    pub fn numbering_rows(self) -> Transfer<'a> {
        Transfer { numbers_rows: true, ..self }
    }

    fn send_to(&self, process: usize, Morsel { partition, rows }: Morsel, out: &Output) -> Result {
        let is_local = process == self.link.share.index;
        if is_local && self.passes_local_rows {
            return out.send(partition, rows);
        }
        let sequence = out.number_rows(rows.len);
        let header = MorselHeader {
            vertex: self.vertex,
            partition,
            sender: self.link.share.index as u32,
            sequence: [sequence.task, sequence.row],
            split: SplitId::encode(out.split),
        };
        if is_local {
            let held = out.memory().hold(&rows)?;
            self.local_rows.lock().push((header, held));
        } else {
            let bytes = self.link.send_rows(process, header, &rows)?;
            self.sent_rows.fetch_add(rows.len as u64, Relaxed);
            self.sent_bytes.fetch_add(bytes, Relaxed);
        }
        Ok(())
    }

    fn send_by_key(&self, Morsel { partition, mut rows }: Morsel, out: &Output) -> Result {
        let (share, count) = (self.link.share, self.link.share.count);
        let processes = hash::owners_of(&rows.select(&self.key_columns).columns, rows.len, share);
        if self.numbers_rows {
            let first = out.number_rows(rows.len);
            let sender_and_task = (share.index as i64) << TASK_BITS | first.task as i64;
            rows.columns.push(int_array(vec![sender_and_task; rows.len]));
            rows.columns.push(int_array((first.row as i64..).take(rows.len).collect()));
        }
        for (process, rows) in select::split_rows(&rows, &processes, count) {
            self.send_to(process as usize, Morsel { partition, rows }, out)?;
        }
        Ok(())
    }
}

impl Operator for Transfer<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        match self.how {
            Move::Leader => self.send_to(LEADER, morsel, out),
            Move::ByPartition => {
                let owner = self.link.share.owner(morsel.partition.into(), self.partitions.into());
                self.send_to(owner, morsel, out)
            }
            Move::ByKey(_) => self.send_by_key(morsel, out),
        }
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let mut morsels = std::mem::take(&mut *self.local_rows.lock());
        driver.coordinator().barrier::<()>(None)?;
        morsels.extend(self.link.take_rows(self.vertex)?);
        morsels.sort_unstable_by_key(|(header, _)| *header);
        driver.run(morsels.into_iter(), |(header, rows), out| {
            out.with_split(SplitId::decode(header.split)).send(header.partition, rows.load()?)
        })
    }

    fn report_profile(&self, measured: &mut Measured) {
        measured.add_crossed((self.sent_rows.load(Relaxed), self.sent_bytes.load(Relaxed)));
    }
}

/// In a follower, stands in for an operator that runs only in the leader.
pub struct LeaderOnly;

impl Operator for LeaderOnly {
    fn push(&self, _: usize, _: Morsel, _: &Output) -> Result {
        unreachable!("this operator's rows have gone to the leader")
    }
}

/// Passes some columns on. It stands in for an operator that gets a copy of its rows in other processes.
pub struct PassColumns(pub Vec<usize>);

impl Operator for PassColumns {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        out.send_located(morsel.partition, morsel.rows.select(&self.0), out.locate)
    }
}
