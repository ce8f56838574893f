//! Moves rows between processes. Those that come from others wait until all have been sent, on disk if need be.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::cluster::{Label, Link};
use crate::compute::{hash, select};
use crate::exec::driver::{Driver, Output};
use crate::exec::lanes::SplitId;
use crate::exec::{Morsel, Operator, Result};
use crate::plan::distribution::Move;
use crate::plan::profile::Measured;
use crate::plan::{Node, positions};
use crate::spill::Kept;

pub struct Transfer<'a> {
    link: &'a Link,
    slot: u32,
    how: &'a Move,
    keys: Vec<usize>,
    partitions: u32,
    /// Otherwise this process's own rows wait too, and all go on by partition and in order.
    lets_own_pass: bool,
    own: Mutex<Vec<(Label, Kept)>>,
    crossed: [AtomicU64; 2],
}

impl<'a> Transfer<'a> {
    /// `must_hold` is for a reader whose rows would be out of order even in one process.
    pub fn new(
        link: &'a Link,
        slot: usize,
        how: &'a Move,
        input: &Node,
        keeps_order: bool,
        must_hold: bool,
    ) -> Transfer<'a> {
        let lets_own_pass = !keeps_order || (!must_hold && link.share.index == 0 && input.partitions == 1);
        let keys = if let Move::ByKey(keys) = how { positions(&input.fields, keys) } else { Vec::new() };
        let (own, crossed) = Default::default();
        Transfer { link, slot: slot as u32, how, keys, partitions: input.partitions, lets_own_pass, own, crossed }
    }

    fn send_to(&self, process: usize, Morsel { partition, rows }: Morsel, out: &Output) -> Result {
        let is_own = process == self.link.share.index;
        if is_own && self.lets_own_pass {
            return out.send(partition, rows);
        }
        let (order, origin) = (out.order(rows.len).to_words(), SplitId::to_word(out.lane));
        let label = Label { slot: self.slot, partition, process: self.link.share.index as u32, order, origin };
        if is_own {
            let kept = out.memory().keep(&rows)?;
            self.own.lock().push((label, kept));
        } else {
            self.crossed[1].fetch_add(self.link.send(process, label, &rows)?, Relaxed);
            self.crossed[0].fetch_add(rows.len as u64, Relaxed);
        }
        Ok(())
    }
}

impl Operator for Transfer<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        let (share, Morsel { partition, rows }) = (self.link.share, &morsel);
        match self.how {
            Move::Home => self.send_to(0, morsel, out),
            Move::ByPartition => self.send_to(share.owner((*partition).into(), self.partitions.into()), morsel, out),
            Move::ByKey(_) => {
                // Mixed again, so that a process gets keys of every partition and every shard.
                let hashes = hash::hash_rows(&rows.select(&self.keys).columns, rows.len).into_iter();
                let processes: Vec<u32> = hashes.map(|hash| hash::bucket(hash::mix(hash, 1), share.count)).collect();
                let mut parts = select::split_rows(rows, &processes, share.count).into_iter();
                parts.try_for_each(|(process, rows)| {
                    self.send_to(process as usize, Morsel { partition: *partition, rows }, out)
                })
            }
        }
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        let mut morsels = std::mem::take(&mut *self.own.lock());
        driver.coordinator().meet::<()>(None)?;
        morsels.extend(self.link.take(self.slot)?);
        morsels.sort_unstable_by_key(|(label, _)| *label);
        driver.run(morsels.into_iter(), |(label, kept), out| {
            out.in_lane(SplitId::from_word(label.origin)).send(label.partition, kept.load()?)
        })
    }

    fn report(&self, measured: &mut Measured) {
        measured.add_crossed((self.crossed[0].load(Relaxed), self.crossed[1].load(Relaxed)));
    }
}

/// Stands in for an operator that runs only in process 0.
pub struct Absent;

impl Operator for Absent {
    fn push(&self, _: usize, _: Morsel, _: &Output) -> Result {
        unreachable!("its rows have gone to process 0")
    }
}
