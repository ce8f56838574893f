//! What the operators that span batches have in common: they hold a batch, and then work through it in **slices**.
//!
//! A slice is as many morsels as fit in a thread's memory. Once the batch has ended, the earliest time in all later
//! slices is known, and serves as a watermark within the batch. So an operator holds no more for one huge batch than it
//! would for many small ones.
//!
//! ```text
//! slices       10:00–10:07   10:05–10:12   10:11–10:20        the input's watermark is 10:15
//! watermark          10:05         10:11         10:15
//! ```

use arrow::array::ArrayRef;
use parking_lot::Mutex;

use crate::compute::order::KeyEncoder;
use crate::compute::{footprint, hash, select};
use crate::data::{Rows, Type};
use crate::exec::driver::{Driver, Output};
use crate::exec::operator_state::{sorted_by_column, timestamps};
use crate::exec::sequence::SequenceNumber;
use crate::exec::watermark::{NO_WATERMARK, Watermark};
use crate::exec::{Morsel, Result};
use crate::spill::{self, MemoryPool, RowOrder, SpillBuffer, SpillableRows};

/// More would not stay in the cache.
const MORSELS_PER_SLICE: usize = 16;
const MAX_SORTED_ROWS: usize = 1 << 20;

/// Takes the morsels of a batch, from any number of ports.
pub struct SliceBuffer {
    morsels: Mutex<Vec<HeldMorsel>>,
    slice_rows: usize,
}

pub struct HeldMorsel {
    port: usize,
    sequence: SequenceNumber,
    earliest: i64,
    pub partition: u32,
    pub rows: SpillableRows,
}

pub struct Slice {
    /// Those of each port are in order of arrival.
    pub morsels: Vec<HeldMorsel>,
    /// No later slice or batch has a row before this time.
    pub watermark: Watermark,
    /// The same, for each port by itself.
    pub port_watermarks: Vec<Watermark>,
}

impl Slice {
    pub fn load(&self, port: usize) -> Result<Vec<Rows>> {
        let morsels = self.morsels.iter().filter(|morsel| morsel.port == port);
        Ok(morsels.map(|morsel| morsel.rows.load()).collect::<std::result::Result<_, _>>()?)
    }
}

impl SliceBuffer {
    pub fn new(morsel_rows: usize) -> SliceBuffer {
        SliceBuffer { morsels: Mutex::default(), slice_rows: MORSELS_PER_SLICE * morsel_rows }
    }

    pub fn add(
        &self,
        port: usize,
        Morsel { partition, rows }: Morsel,
        time_column: Option<usize>,
        out: &Output,
    ) -> Result {
        for rows in footprint::chunks_by_bytes(rows, out.memory().morsel_bytes()) {
            let earliest = time_column.map_or(NO_WATERMARK, |column| time_range(&rows.columns[column]).0);
            let sequence = out.number_rows(rows.len);
            let held = HeldMorsel { port, sequence, earliest, partition, rows: out.memory().hold(&rows)? };
            self.morsels.lock().push(held);
        }
        Ok(())
    }

    /// Empties the buffer. There is a slice even if no row has come, since the watermark may have moved.
    pub fn take(&self, driver: &Driver) -> Vec<Slice> {
        let mut morsels = std::mem::take(&mut *self.morsels.lock());
        morsels.sort_unstable_by_key(|morsel| (morsel.port, morsel.sequence));
        // Each morsel takes the earliest time from it on in its port. Sorting by that keeps the ports in step.
        for position in (1..morsels.len()).rev() {
            if morsels[position - 1].port == morsels[position].port {
                morsels[position - 1].earliest = morsels[position - 1].earliest.min(morsels[position].earliest);
            }
        }
        morsels.sort_by_key(|morsel| morsel.earliest);

        let (mut parts, mut current, mut rows, mut bytes) = (Vec::new(), Vec::new(), 0, 0);
        let max_bytes = driver.memory().part_bytes();
        for morsel in morsels {
            if rows > 0 && (rows + morsel.rows.len > self.slice_rows || bytes + morsel.rows.bytes > max_bytes) {
                parts.push(std::mem::take(&mut current));
                (rows, bytes) = (0, 0);
            }
            (rows, bytes) = (rows + morsel.rows.len, bytes + morsel.rows.bytes);
            current.push(morsel);
        }
        parts.push(current);

        let (mut slices, mut watermarks) = (Vec::new(), driver.port_watermarks());
        for morsels in parts.into_iter().rev() {
            let port_watermarks = watermarks.clone();
            for morsel in &morsels {
                watermarks[morsel.port] = watermarks[morsel.port].min(morsel.earliest);
            }
            let watermark = port_watermarks.iter().copied().fold(i64::MAX, i64::min);
            slices.push(Slice { morsels, watermark, port_watermarks });
        }
        slices.reverse();
        slices
    }
}

/// The least and the greatest of some timestamps.
pub fn time_range(times: &ArrayRef) -> (i64, i64) {
    let times = timestamps(times).iter().copied();
    (times.clone().fold(i64::MAX, i64::min), times.fold(i64::MIN, i64::max))
}

/// Gives rows in order of time, in chunks that fit in a thread's memory. Rows of one time keep their order.
pub fn in_time_order(
    rows: SpillBuffer,
    time_column: usize,
    memory: &MemoryPool,
) -> Result<impl Iterator<Item = Result<Rows>> + use<>> {
    let mut chunks = Vec::new();
    if rows.bytes > 2 * memory.part_bytes() || rows.len > MAX_SORTED_ROWS {
        let order = RowOrder { key_columns: vec![time_column], encoder: KeyEncoder::new([(&Type::Timestamp, false)]) };
        chunks.extend(spill::split_by_range(rows, &order, memory)?.into_iter().map(|range| range.rows));
    } else {
        chunks.push(rows);
    }
    chunks.retain(|chunk| chunk.len > 0);
    Ok(chunks.into_iter().map(move |chunk| Ok(sorted_by_column(chunk.into_rows()?, time_column))))
}

/// Sends each row to the partition that a repartition by these keys would.
pub fn send_by_key(keys: &[ArrayRef], rows: Rows, partitions: u32, out: &Output) -> Result {
    if partitions == 1 || keys.is_empty() {
        return out.send(0, rows);
    }
    let parts = select::split_rows(&rows, &hash::partitions_of(keys, rows.len, partitions), partitions as usize);
    parts.into_iter().try_for_each(|(partition, rows)| out.send(partition, rows))
}

/// The first row and the length of each task that some rows are cut into.
pub fn task_ranges(len: usize, morsel_rows: usize) -> impl Iterator<Item = (usize, usize)> + Send {
    (0..len).step_by(morsel_rows).map(move |start| (start, morsel_rows.min(len - start)))
}
