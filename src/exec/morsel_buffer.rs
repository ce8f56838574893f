//! Holds morsels until their input has ended, on disk if there is no room for them in memory.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::driver::{Driver, Output};
use super::sequence::SequenceNumber;
use super::{Morsel, Operator, Result};
use crate::compute::footprint;
use crate::data::Rows;
use crate::spill::{SpillBuffer, SpillableRows};

/// Takes morsels in any order, and gives them back by partition and then in order.
#[derive(Default)]
pub struct MorselBuffer(Mutex<Vec<HeldMorsel>>);

struct HeldMorsel {
    partition: u32,
    sequence: SequenceNumber,
    rows: SpillableRows,
}

impl MorselBuffer {
    pub fn add(&self, Morsel { partition, rows }: Morsel, out: &Output) -> Result {
        for rows in footprint::chunks_by_bytes(rows, out.memory().morsel_bytes()) {
            let held = HeldMorsel { partition, sequence: out.number_rows(rows.len), rows: out.memory().hold(&rows)? };
            self.0.lock().push(held);
        }
        Ok(())
    }

    pub fn row_count(&self) -> usize {
        self.0.lock().iter().map(|held| held.rows.len).sum()
    }

    pub fn bytes(&self) -> usize {
        self.0.lock().iter().map(|held| held.rows.bytes).sum()
    }

    /// Shows each morsel, in no order, and keeps it.
    pub fn for_each(&self, mut visit: impl FnMut(&Rows)) -> Result {
        for held in self.0.lock().iter() {
            visit(&held.rows.load()?);
        }
        Ok(())
    }

    /// Empties the buffer, and returns each morsel with its partition.
    pub fn take(&self) -> Vec<(u32, SpillableRows)> {
        let mut morsels = std::mem::take(&mut *self.0.lock());
        morsels.sort_unstable_by_key(|held| (held.partition, held.sequence));
        morsels.into_iter().map(|held| (held.partition, held.rows)).collect()
    }

    /// Empties the buffer, and returns the rows of each partition that has any.
    pub fn take_by_partition(&self) -> BTreeMap<u32, SpillBuffer> {
        let mut partitions = BTreeMap::<u32, SpillBuffer>::new();
        for (partition, rows) in self.take() {
            partitions.entry(partition).or_default().push(rows);
        }
        partitions
    }
}

/// As a vertex of its own, it makes a stream sequential: all of one partition is sent before any of the next.
impl Operator for MorselBuffer {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        self.add(morsel, out)
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        driver.send_all(self.take())
    }
}
