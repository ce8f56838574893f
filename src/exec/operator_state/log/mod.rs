//! A table that rows are appended to, recalled from by key, and removed from by position or by time.
//!
//! Rows lie in **segments**, which never change but for a bitmap of the removed ones. So a segment can go to disk past
//! the memory limit, and is written to the checkpoint once. A row's **position** counts up in order of arrival.
//!
//! ```text
//! segment 1   positions 0..4    ann 10:00   bob 10:01   (removed)   ann 10:02
//! segment 2   positions 4..6    eve 10:03   bob 10:05
//!
//! recall(bob)                   the index gives 1 and 5, which are read from their segments
//! expire_before(10:03)          drops segment 1 without reading it
//! ```
//!
//! An operator recalls the rows of the keys that it has just been given, works on those as on any other arrays, and then
//! removes and appends what has changed. Rows are indexed only when something is first recalled after they came, so one
//! that expires sooner costs nothing there.

mod index;
mod segment;
mod stored;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array, new_empty_array};

use self::index::{KeyIndex, MIN_PARALLEL_HASHES, WantedHashes, key_hashes};
use self::segment::Segment;
use self::stored::StoredSegments;
use crate::compute::{footprint, select};
use crate::data::{IdSequence, Rows, Share, Type};
use crate::exec::Result;
use crate::spill::{MemoryPool, SpillBuffer};
use crate::state::StateAccess;

/// A segment is one value in a store, and is read whole for any of its rows.
const MAX_SEGMENT_BYTES: usize = 1 << 20;
/// How many segments' rows are sorted at a time to be indexed.
const SEGMENTS_PER_RUN: usize = 32;

/// A log's rows have their keys first. If a timestamp follows those and `has_time` is set, that is their time.
#[derive(Clone)]
pub struct LogShape {
    pub types: Vec<Type>,
    pub key_count: usize,
    pub has_time: bool,
}

impl LogShape {
    pub fn timed(types: Vec<Type>, key_count: usize) -> LogShape {
        LogShape { types, key_count, has_time: true }
    }

    fn time_column(&self) -> Option<usize> {
        if self.has_time { Some(self.key_count) } else { None }
    }

    pub fn no_rows(&self) -> Rows {
        Rows::new(self.types.iter().map(|ty| new_empty_array(&ty.to_arrow())).collect(), 0)
    }

    /// As [`select::concat_rows`], but with this shape's columns even if there is no piece.
    pub fn concat(&self, pieces: &[Rows]) -> Rows {
        if pieces.is_empty() { self.no_rows() } else { select::concat_rows(pieces) }
    }
}

/// Rows of a log, in order of arrival.
pub struct Recalled {
    pub rows: Rows,
    pub positions: Vec<u64>,
}

pub struct RowLog {
    pub shape: LogShape,
    segment_rows: usize,
    memory: MemoryPool,
    /// In order of position.
    segments: Vec<Segment>,
    next_position: u64,
    ids: IdSequence,
    index: KeyIndex,
    /// The index has every row before this position, and may still have some that were removed.
    indexed_until: u64,
    stored: Option<StoredSegments>,
}

impl RowLog {
    pub(super) fn open(
        shape: LogShape,
        segment_rows: usize,
        memory: &MemoryPool,
        state: Option<Arc<dyn StateAccess>>,
        share: Share,
    ) -> Result<RowLog> {
        let mut stored = state.map(|state| StoredSegments::new(state, shape.types.clone()));
        let (segments, ids) = match &mut stored {
            Some(stored) => stored.load(&shape, share, memory)?,
            None => (Vec::new(), share.ids_after(0)),
        };
        Ok(RowLog {
            shape,
            segment_rows,
            memory: memory.clone(),
            next_position: segments.last().map_or(0, Segment::end),
            ids,
            segments,
            index: KeyIndex::default(),
            indexed_until: 0,
            stored,
        })
    }

    pub fn len(&self) -> usize {
        self.segments.iter().map(|segment| segment.live).sum()
    }

    fn segment_bytes(&self) -> usize {
        MAX_SEGMENT_BYTES.min(self.memory.morsel_bytes())
    }

    pub fn append(&mut self, rows: &Rows) -> Result {
        if rows.len == 0 {
            return Ok(());
        }
        let (max_bytes, time_column) = (self.segment_bytes(), self.shape.time_column());
        for rows in rows.chunks(self.segment_rows).flat_map(|rows| footprint::chunks_by_bytes(rows, max_bytes)) {
            self.segments.push(Segment::new(self.ids.next_id(), self.next_position, &rows, time_column, &self.memory)?);
            self.next_position += rows.len as u64;
        }
        Ok(())
    }

    /// The rows that have the keys of any of these rows. A few with other keys may be among them.
    pub fn recall(&mut self, keyed: &Rows) -> Result<Recalled> {
        self.recall_within(keyed, i64::MIN..=i64::MAX)
    }

    /// As [`RowLog::recall`], but it may leave out rows whose time is not among these.
    pub fn recall_within(&mut self, keyed: &Rows, times: RangeInclusive<i64>) -> Result<Recalled> {
        let (mut pieces, mut positions) = (Vec::new(), Vec::new());
        if keyed.len > 0 && self.segments.iter().any(|segment| segment.overlaps(&times)) {
            let found = self.find(keyed)?;
            for (number, wanted) in self.by_segment(&found) {
                let segment = &self.segments[number];
                let rows: Vec<u32> = wanted.iter().filter_map(|&position| segment.live_row_at(position)).collect();
                if !rows.is_empty() && segment.overlaps(&times) {
                    positions.extend(rows.iter().map(|&row| segment.position_of(row)));
                    pieces.push(select::take_rows(&segment.rows.load()?, &UInt32Array::from(rows)));
                }
            }
        }
        Ok(Recalled { rows: self.shape.concat(&pieces), positions })
    }

    /// Whether [`RowLog::all_within`] would give at most so many rows, and a thread has room for them.
    pub fn has_few_within(&self, times: &RangeInclusive<i64>, max_rows: usize) -> bool {
        let segments = || self.segments.iter().filter(|segment| segment.overlaps(times));
        segments().map(|segment| segment.live).sum::<usize>() <= max_rows
            && segments().map(|segment| segment.rows.bytes).sum::<usize>() <= self.memory.part_bytes()
    }

    /// The rows of any key that have these times, and some others. It needs no index.
    pub fn all_within(&self, times: &RangeInclusive<i64>) -> Result<Recalled> {
        let (mut pieces, mut positions) = (Vec::new(), Vec::new());
        for segment in self.segments.iter().filter(|segment| segment.overlaps(times)) {
            pieces.push(segment.load_live()?);
            positions.extend(segment.live_rows().map(|row| segment.position_of(row)));
        }
        Ok(Recalled { rows: self.shape.concat(&pieces), positions })
    }

    /// The positions that the index has for the keys of these rows.
    fn find(&mut self, keyed: &Rows) -> Result<Vec<u64>> {
        let keys = self.keys_of(keyed);
        let wanted = || WantedHashes::of(keys, keyed.len);
        let (updated, wanted) = if keyed.len < MIN_PARALLEL_HASHES {
            (self.update_index(), wanted())
        } else {
            rayon::join(|| self.update_index(), wanted)
        };
        updated?;
        self.index.find(&wanted)
    }

    fn keys_of<'a>(&self, rows: &'a Rows) -> &'a [ArrayRef] {
        &rows.columns[..self.shape.key_count]
    }

    /// Cuts ascending positions into those of each segment. It leaves out any that no segment covers.
    fn by_segment<'a>(&self, mut positions: &'a [u64]) -> Vec<(usize, &'a [u64])> {
        let mut parts = Vec::new();
        while let Some(&first) = positions.first() {
            let number = self.segments.partition_point(|segment| segment.end() <= first);
            let Some(segment) = self.segments.get(number) else { break };
            let start = positions.partition_point(|&position| position < segment.start());
            let end = positions.partition_point(|&position| position < segment.end());
            parts.push((number, &positions[start..end]));
            positions = &positions[end..];
        }
        parts
    }

    fn update_index(&mut self) -> Result {
        self.index.drop_before(self.segments.first().map_or(self.next_position, Segment::start));
        // An index that is mostly of removed rows is quicker to build again than to go on searching.
        if self.index.len() > 2 * self.len() + self.segment_rows {
            (self.index, self.indexed_until) = (KeyIndex::default(), 0);
        }
        let first = self.segments.partition_point(|segment| segment.end() <= self.indexed_until);
        for segments in self.segments[first..].chunks(SEGMENTS_PER_RUN) {
            let mut entries = Vec::new();
            for segment in segments.iter().filter(|segment| segment.live > 0) {
                let rows = segment.rows.load()?;
                let hashes = key_hashes(self.keys_of(&rows), rows.len);
                let all = segment.live_rows().map(|row| (hashes[row as usize], segment.position_of(row)));
                entries.extend(all.filter(|&(_, position)| position >= self.indexed_until));
            }
            let is_live = |position: u64| {
                let number = self.segments.partition_point(|segment| segment.end() <= position);
                self.segments.get(number).is_some_and(|segment| segment.live_row_at(position).is_some())
            };
            self.index.add(entries, &is_live, &self.memory)?;
        }
        self.indexed_until = self.next_position;
        Ok(())
    }

    /// The positions must ascend.
    pub fn remove(&mut self, positions: &[u64]) {
        for (number, removed) in self.by_segment(positions) {
            let segment = &mut self.segments[number];
            for &position in removed {
                if let Some(row) = segment.live_row_at(position) {
                    segment.remove(row);
                }
            }
        }
    }

    /// The rows whose time is before the bound, in order of arrival.
    pub fn rows_before(&self, bound: i64) -> Result<SpillBuffer> {
        let mut buffer = SpillBuffer::default();
        for segment in self.segments.iter().filter(|segment| segment.may_have_time_before(bound)) {
            let rows = segment.rows_before(bound)?;
            if rows.len > 0 {
                buffer.push(self.memory.hold(&rows)?);
            }
        }
        Ok(buffer)
    }

    pub fn expire_before(&mut self, bound: i64) -> Result {
        for segment in &mut self.segments {
            segment.expire_before(bound)?;
        }
        self.drop_empty_segments();
        Ok(())
    }

    pub fn take_before(&mut self, bound: i64) -> Result<SpillBuffer> {
        let rows = self.rows_before(bound)?;
        self.expire_before(bound)?;
        Ok(rows)
    }

    /// The least time of any row.
    pub fn earliest_time(&mut self) -> Result<Option<i64>> {
        loop {
            let live = self.segments.iter_mut().filter(|segment| segment.live > 0);
            let Some(segment) = live.min_by_key(|segment| segment.earliest) else { return Ok(None) };
            if segment.is_earliest_exact {
                return Ok(Some(segment.earliest));
            }
            segment.update_earliest()?;
        }
    }

    /// A time that so many rows are at or after. It goes by the rows that came last.
    pub fn time_reached_by(&self, count: usize) -> Result<Option<i64>> {
        let mut times = Vec::new();
        for segment in self.segments.iter().rev() {
            times.extend(segment.live_times()?);
            if let Some(position) = times.len().checked_sub(count) {
                return Ok(Some(*times.select_nth_unstable(position).1));
            }
        }
        Ok(None)
    }

    fn drop_empty_segments(&mut self) {
        for segment in self.segments.extract_if(.., |segment| segment.live == 0) {
            if let Some(stored) = &mut self.stored {
                stored.note_dropped(&segment);
            }
        }
    }

    /// Merges small segments, and rewrites those that have lost most of their rows. As in an LSM tree, a segment is merged
    /// only with one that is at least half as large, so a row is copied a few times at most.
    pub fn compact(&mut self) -> Result {
        self.drop_empty_segments();
        for segment in std::mem::take(&mut self.segments) {
            let mut merged = vec![segment];
            let (mut rows, mut bytes) = (merged[0].live, merged[0].live_bytes());
            while let Some(older) = self.segments.last()
                && older.live <= 2 * rows
                && rows + older.live <= self.segment_rows
                && bytes + older.live_bytes() <= self.segment_bytes()
            {
                (rows, bytes) = (rows + older.live, bytes + older.live_bytes());
                merged.extend(self.segments.pop());
            }
            if merged.len() == 1 && !merged[0].is_mostly_removed() {
                self.segments.append(&mut merged);
                continue;
            }
            merged.reverse();
            if let Some(stored) = &mut self.stored {
                merged.iter().for_each(|segment| stored.note_dropped(segment));
            }
            self.segments.push(Segment::merged(&merged, &self.memory)?);
        }
        Ok(())
    }

    /// Ends a batch, and writes what has changed in it.
    pub fn save(&mut self) -> Result {
        self.compact()?;
        match &mut self.stored {
            Some(stored) => stored.save(&mut self.segments),
            None => Ok(()),
        }
    }
}
