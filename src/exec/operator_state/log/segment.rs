//! Some consecutive rows of a log.

use std::ops::RangeInclusive;

use arrow::array::UInt32Array;

use crate::compute::select;
use crate::data::Rows;
use crate::exec::Result;
use crate::exec::operator_state::timestamps;
use crate::spill::{MemoryPool, SpillableRows};

pub struct Segment {
    /// What it is saved under. Ids ascend with positions.
    pub id: i64,
    pub rows: SpillableRows,
    positions: Positions,
    /// A bit for each row.
    pub removed: Vec<u64>,
    /// How many rows are not removed.
    pub live: usize,
    time_column: Option<usize>,
    /// No live row is outside these times.
    pub earliest: i64,
    latest: i64,
    pub is_earliest_exact: bool,
    /// How many rows were live when it was last saved, if it has been.
    pub saved_live: Option<usize>,
}

enum Positions {
    From(u64),
    /// The rows of a segment that was rewritten keep their positions, so that the index stays true.
    Listed(Vec<u64>),
}

impl Segment {
    /// There must be a row.
    pub fn new(id: i64, start: u64, rows: &Rows, time_column: Option<usize>, memory: &MemoryPool) -> Result<Segment> {
        let (mut earliest, mut latest) = (i64::MIN, i64::MAX);
        if let Some(column) = time_column {
            let times = timestamps(&rows.columns[column]).iter().copied();
            (earliest, latest) = (times.clone().fold(i64::MAX, i64::min), times.fold(i64::MIN, i64::max));
        }
        // A slice would keep all of a larger array in memory.
        let own = select::take_rows(rows, &UInt32Array::from_iter_values(0..rows.len as u32));
        Ok(Segment {
            id,
            rows: memory.hold(&own)?,
            positions: Positions::From(start),
            removed: vec![0; rows.len.div_ceil(64)],
            live: rows.len,
            time_column,
            earliest,
            latest,
            is_earliest_exact: true,
            saved_live: None,
        })
    }

    /// One segment with the live rows of some neighbours.
    pub fn merged(segments: &[Segment], memory: &MemoryPool) -> Result<Segment> {
        let (mut pieces, mut positions) = (Vec::new(), Vec::new());
        for segment in segments {
            pieces.push(segment.load_live()?);
            positions.extend(segment.live_rows().map(|row| segment.position_of(row)));
        }
        let (first, rows) = (&segments[0], select::concat_rows(&pieces));
        let mut merged = Segment::new(first.id, positions[0], &rows, first.time_column, memory)?;
        if positions.last() != Some(&(merged.end() - 1)) {
            merged.positions = Positions::Listed(positions);
        }
        Ok(merged)
    }

    pub fn start_at(&mut self, start: u64) {
        self.positions = Positions::From(start);
    }

    pub fn start(&self) -> u64 {
        self.position_of(0)
    }

    /// The position after its last row's.
    pub fn end(&self) -> u64 {
        self.position_of(self.rows.len as u32 - 1) + 1
    }

    #[inline]
    pub fn position_of(&self, row: u32) -> u64 {
        match &self.positions {
            Positions::From(start) => start + u64::from(row),
            Positions::Listed(positions) => positions[row as usize],
        }
    }

    /// The position must be before its end.
    #[inline]
    pub fn live_row_at(&self, position: u64) -> Option<u32> {
        let row = match &self.positions {
            Positions::From(start) => position.checked_sub(*start)? as u32,
            Positions::Listed(positions) => positions.binary_search(&position).ok()? as u32,
        };
        if self.is_live(row) { Some(row) } else { None }
    }

    #[inline]
    fn is_live(&self, row: u32) -> bool {
        self.removed[row as usize / 64] & 1 << (row % 64) == 0
    }

    pub fn live_rows(&self) -> impl Iterator<Item = u32> {
        (0..self.rows.len as u32).filter(|&row| self.is_live(row))
    }

    pub fn load_live(&self) -> Result<Rows> {
        let rows = self.rows.load()?;
        if self.live == rows.len {
            return Ok(rows);
        }
        Ok(select::take_rows(&rows, &UInt32Array::from(self.live_rows().collect::<Vec<_>>())))
    }

    pub fn live_bytes(&self) -> usize {
        self.rows.bytes * self.live / self.rows.len
    }

    pub fn is_mostly_removed(&self) -> bool {
        4 * self.live <= self.rows.len
    }

    /// The row must be live.
    pub fn remove(&mut self, row: u32) {
        self.removed[row as usize / 64] |= 1 << (row % 64);
        self.live -= 1;
        self.is_earliest_exact = false;
    }

    pub fn overlaps(&self, times: &RangeInclusive<i64>) -> bool {
        self.live > 0 && self.earliest <= *times.end() && *times.start() <= self.latest
    }

    pub fn may_have_time_before(&self, bound: i64) -> bool {
        self.live > 0 && self.earliest < bound
    }

    fn times<'a>(&self, rows: &'a Rows) -> &'a [i64] {
        timestamps(&rows.columns[self.time_column.expect("only a log with times is asked about them")])
    }

    pub fn rows_before(&self, bound: i64) -> Result<Rows> {
        let rows = self.rows.load()?;
        if self.latest < bound && self.live == rows.len {
            return Ok(rows);
        }
        let times = self.times(&rows);
        let wanted = self.live_rows().filter(|&row| times[row as usize] < bound);
        Ok(select::take_rows(&rows, &UInt32Array::from(wanted.collect::<Vec<_>>())))
    }

    pub fn expire_before(&mut self, bound: i64) -> Result {
        if !self.may_have_time_before(bound) {
            return Ok(());
        }
        if self.latest < bound {
            self.removed.fill(u64::MAX);
            self.live = 0;
            return Ok(());
        }
        let rows = self.rows.load()?;
        let mut earliest = i64::MAX;
        for (row, &time) in (0..).zip(self.times(&rows)) {
            if !self.is_live(row) {
                continue;
            }
            if time < bound {
                self.remove(row);
            } else {
                earliest = earliest.min(time);
            }
        }
        (self.earliest, self.is_earliest_exact) = (earliest, true);
        Ok(())
    }

    pub fn live_times(&self) -> Result<Vec<i64>> {
        let rows = self.rows.load()?;
        let times = self.times(&rows);
        Ok(self.live_rows().map(|row| times[row as usize]).collect())
    }

    pub fn update_earliest(&mut self) -> Result {
        self.earliest = self.live_times()?.into_iter().fold(i64::MAX, i64::min);
        self.is_earliest_exact = true;
        Ok(())
    }
}
