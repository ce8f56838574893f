//! One partition's rows of a table, when they do not fit in memory.
//!
//! They are spilled in pieces, and all that stays in memory of a piece is its earliest time. The operator takes out the
//! rows before some time, works through them in **parts** that fit, and inserts again those that it still needs. Rows
//! carry their ids to disk and back, so none is saved twice.

use arrow::buffer::BooleanBuffer;

use super::{RowMerger, StateRows, StateTable, times};
use crate::compute::order::KeyEncoder;
use crate::compute::{footprint, select};
use crate::data::Type;
use crate::exec::Result;
use crate::spill::{self, MemoryPool, RowOrder, SpillBuffer, SpillableRows};

/// A piece that is smaller than this may be joined to the next.
const SMALL_PIECE_BYTES: usize = 128 << 10;

pub struct RowsOnDisk {
    table: StateTable,
    key_types: Vec<Type>,
    /// Rows of one time and key are in order of arrival.
    pieces: Vec<Piece>,
    /// The least that the pieces have taken at the end of a batch, since they were last merged.
    least_bytes: usize,
}

struct Piece {
    earliest: i64,
    rows: SpillableRows,
}

/// Rows that were taken out of a [`RowsOnDisk`].
pub struct TakenRows {
    rows: SpillBuffer,
    key_count: usize,
}

/// All the taken rows of some keys, in ranges of time that each fit in a thread's memory.
pub struct Part {
    ranges: Vec<SpillBuffer>,
}

impl RowsOnDisk {
    pub(super) fn new(table: StateTable, key_types: Vec<Type>) -> RowsOnDisk {
        RowsOnDisk { table, key_types, pieces: Vec::new(), least_bytes: usize::MAX }
    }

    pub fn row_count(&self) -> usize {
        self.pieces.iter().map(|piece| piece.rows.len).sum()
    }

    /// What the rows take when they are in memory.
    pub fn bytes(&self) -> usize {
        self.pieces.iter().map(|piece| piece.rows.bytes).sum()
    }

    pub fn first_time(&self) -> Option<i64> {
        self.pieces.iter().map(|piece| piece.earliest).min()
    }

    /// Saves those of the rows that are not saved yet, and spills them all.
    pub fn insert(&mut self, rows: StateRows, memory: &MemoryPool) -> Result {
        if rows.is_empty() {
            return Ok(());
        }
        let mut rows = self.table.save(rows).0;
        // Without this, a long run of small batches would leave a piece for each.
        let small_bytes = SMALL_PIECE_BYTES.min(memory.morsel_bytes() / 2);
        while let Some(last) = self.pieces.pop_if(|last| last.rows.bytes < small_bytes && last.rows.len <= 2 * rows.len)
        {
            rows = select::concat_rows(&[last.rows.load()?, rows]);
        }
        for rows in footprint::chunks_by_bytes(rows, memory.morsel_bytes()) {
            let earliest = times(&rows).iter().copied().fold(i64::MAX, i64::min);
            self.pieces.push(Piece { earliest, rows: memory.spill(&rows)? });
        }
        Ok(())
    }

    /// Adds a batch's new rows, and takes out all rows before the bound. New rows that are taken are not saved.
    pub fn take_before(&mut self, bound: i128, new: SpillBuffer, memory: &MemoryPool) -> Result<TakenRows> {
        let mut taken = SpillBuffer::default();
        for piece in std::mem::take(&mut self.pieces) {
            if i128::from(piece.earliest) < bound {
                self.take_or_insert(StateRows(piece.rows.load()?), bound, &mut taken, memory)?;
            } else {
                self.pieces.push(piece);
            }
        }
        for rows in new.into_loaded() {
            self.take_or_insert(StateRows::new(rows?), bound, &mut taken, memory)?;
        }
        Ok(TakenRows { rows: taken, key_count: self.key_types.len() })
    }

    fn take_or_insert(&mut self, rows: StateRows, bound: i128, taken: &mut SpillBuffer, memory: &MemoryPool) -> Result {
        let times = rows.times();
        let is_before = BooleanBuffer::collect_bool(rows.len(), |row| i128::from(times[row]) < bound);
        match is_before.count_set_bits() {
            0 => self.insert(rows, memory)?,
            count if count == rows.len() => taken.push(memory.hold(&rows.0)?),
            _ => {
                taken.push(memory.hold(&rows.take(&select::indices_of(&is_before)).0)?);
                self.insert(rows.take(&select::indices_of(&!&is_before)), memory)?;
            }
        }
        Ok(())
    }

    /// Makes one row of those that have one time and key, whenever the rows have doubled. So what is on disk and in the
    /// checkpoint follows the number of groups, and not that of the batches. A task may not call this.
    pub fn merge_if_doubled(&mut self, merger: &dyn RowMerger, memory: &MemoryPool) -> Result {
        self.least_bytes = self.least_bytes.min(self.bytes());
        if self.bytes() <= 2 * self.least_bytes {
            return Ok(());
        }
        let rows = std::mem::take(&mut self.pieces).into_iter().map(|piece| piece.rows).collect();
        for range in spill::split_by_range(rows, &order_by_time_and(&self.key_types), memory)? {
            if range.rows.len > 0 {
                self.insert(self.table.merge(StateRows(range.rows.into_rows()?), merger)?, memory)?;
            }
        }
        self.least_bytes = self.bytes();
        Ok(())
    }

    pub fn into_rows(self) -> Result<StateRows> {
        let rows: SpillBuffer = self.pieces.into_iter().map(|piece| piece.rows).collect();
        Ok(StateRows(rows.into_rows()?))
    }
}

impl TakenRows {
    /// Splits the rows by key, and then by time where the rows of one key are too many. A task may not call this.
    pub fn into_parts(self, memory: &MemoryPool) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        for [rows] in spill::split_by_key([self.rows], 1..1 + self.key_count, |[rows]| rows.bytes, memory)? {
            let mut ranges: Vec<SpillBuffer> = if rows.bytes > memory.part_bytes() {
                let ranges = spill::split_by_range(rows, &order_by_time_and(&[]), memory)?;
                ranges.into_iter().map(|range| range.rows).collect()
            } else {
                vec![rows]
            };
            ranges.retain(|range| range.len > 0);
            if !ranges.is_empty() {
                parts.push(Part { ranges });
            }
        }
        Ok(parts)
    }
}

impl Part {
    /// Loads each range in turn. None is empty, and none has a row that is earlier than a row of the one before.
    pub fn into_ranges(self) -> impl ExactSizeIterator<Item = Result<StateRows>> {
        self.ranges.into_iter().map(|range| Ok(StateRows(range.into_rows()?)))
    }
}

fn order_by_time_and(key_types: &[Type]) -> RowOrder {
    let types = [&[Type::Int], key_types].concat();
    RowOrder { key_columns: (0..types.len()).collect(), encoder: KeyEncoder::new(types.iter().map(|ty| (ty, false))) }
}
