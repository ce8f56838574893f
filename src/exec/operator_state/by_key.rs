//! One partition's rows of a table, indexed by key and interval of time.
//!
//! Every row belongs to an [`Interval`], which has a key and a span of time. Those of one key do not overlap. A batch
//! **stages** its new rows, and makes intervals of them. It **takes** out of the index the intervals that it needs: those
//! that its own overlap, and those that have expired. It then hands each interval to `delete` or to `save`.
//!
//! Two ordered maps find the intervals. The rows themselves stay in arrays, a chunk for each batch.
//!
//! Where rows can be merged, a small interval is one row. One that holds many values, as for `median`, would then be
//! copied and saved whole in every batch. So it gains a row with each batch, and those are merged only once they take
//! several times as much as the largest of them. That drops repeated values, at a constant cost for each new one.
//!
//! Only rows are saved, and not intervals. After a restart, the operator makes its intervals again from the loaded rows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::UInt32Array;

use super::{RowMerger, StateRows, StateTable};
use crate::compute::groups::GroupTable;
use crate::compute::order::KeyEncoder;
use crate::data::{Rows, Type};
use crate::exec::Result;
use crate::exec::watermark::Watermark;

/// The values of a row's keys, as bytes.
type EncodedKey = Arc<[u8]>;

/// Where a row is. Of two rows with one key and time, the one at the lesser location came first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RowLocation {
    chunk: u32,
    row: u32,
}

/// Stands for the staged rows, which are newer than any chunk.
const STAGED_CHUNK: u32 = u32::MAX;

/// An interval whose rows take no more than this is merged in every batch.
const SMALL_INTERVAL_BYTES: usize = 512;
/// Any other is merged when its rows take this many times as much as the largest of them.
const GROWTH_BETWEEN_MERGES: usize = 4;
/// About what a chunk's arrays take, however few its rows are.
const CHUNK_OVERHEAD_BYTES: usize = 1024;
/// About what an interval takes besides its rows, with its key and its place in both maps.
pub const INTERVAL_BYTES: usize = 320;

/// Some rows of one key. They expire together, when the watermark reaches `end`.
pub struct Interval {
    key: EncodedKey,
    pub start: i64,
    pub end: i64,
    /// Its rows from earlier batches.
    kept: Vec<RowLocation>,
    /// The size of all the kept rows, and of the largest.
    kept_bytes: usize,
    largest_row_bytes: usize,
    /// The positions of its rows among the staged ones.
    staged: Vec<u32>,
}

impl Interval {
    /// Staged rows must be added in order of time.
    pub fn add_staged_row(&mut self, row: u32) {
        self.staged.push(row);
    }

    /// Grows to cover an interval that was taken from the index, and takes over its rows.
    pub fn absorb(&mut self, mut other: Interval) {
        self.start = self.start.min(other.start);
        self.end = self.end.max(other.end);
        // Appending the shorter list keeps an interval that grows in every batch from being copied in every batch.
        if other.kept.len() > self.kept.len() {
            std::mem::swap(&mut other.kept, &mut self.kept);
        }
        self.kept.append(&mut other.kept);
        self.kept_bytes += other.kept_bytes;
        self.largest_row_bytes = self.largest_row_bytes.max(other.largest_row_bytes);
    }

    pub fn row_count(&self) -> usize {
        self.kept.len() + self.staged.len()
    }

    fn keep(&mut self, location: RowLocation, bytes: usize) {
        self.kept.push(location);
        self.kept_bytes += bytes;
        self.largest_row_bytes = self.largest_row_bytes.max(bytes);
    }

    fn is_due_for_merge(&self) -> bool {
        self.kept_bytes <= SMALL_INTERVAL_BYTES || self.kept_bytes >= GROWTH_BETWEEN_MERGES * self.largest_row_bytes
    }

    fn staged_locations(&self) -> impl Iterator<Item = RowLocation> {
        self.staged.iter().map(|&row| RowLocation { chunk: STAGED_CHUNK, row })
    }

    fn locations(&self) -> impl Iterator<Item = RowLocation> {
        self.kept.iter().copied().chain(self.staged_locations())
    }
}

/// The keys of the staged rows.
pub struct StagedKeys {
    /// For each row, the number of its key.
    pub numbers: Vec<u32>,
    keys: Vec<EncodedKey>,
}

impl StagedKeys {
    /// An interval with no rows yet, for the key of this number.
    pub fn new_interval(&self, number: u32, start: i64, end: i64) -> Interval {
        let key = self.keys[number as usize].clone();
        Interval { key, start, end, kept: Vec::new(), kept_bytes: 0, largest_row_bytes: 0, staged: Vec::new() }
    }
}

/// The order in which an interval's rows are wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowOrder {
    Any,
    /// By time, and then by arrival.
    ByTime,
}

pub struct RowsByKey {
    table: StateTable,
    key_types: Vec<Type>,
    encoder: KeyEncoder,
    /// By key and start.
    intervals: BTreeMap<(EncodedKey, i64), Interval>,
    /// The end, the key and the start of each interval.
    by_end: BTreeSet<(i64, EncodedKey, i64)>,
    chunks: Vec<StateRows>,
    staged: StateRows,
    /// The size of the chunks, and of those of their rows that are still in an interval.
    chunk_bytes: usize,
    live_bytes: usize,
    live_rows: usize,
}

impl RowsByKey {
    pub(super) fn new(table: StateTable, key_types: Vec<Type>) -> RowsByKey {
        RowsByKey {
            table,
            encoder: KeyEncoder::new(key_types.iter().map(|ty| (ty, false))),
            key_types,
            intervals: BTreeMap::new(),
            by_end: BTreeSet::new(),
            chunks: Vec::new(),
            staged: StateRows::new(Rows::default()),
            chunk_bytes: 0,
            live_bytes: 0,
            live_rows: 0,
        }
    }

    /// About how much memory the rows and the intervals take.
    pub fn bytes(&self) -> usize {
        self.chunk_bytes + self.intervals.len() * INTERVAL_BYTES
    }

    /// The rows of all intervals. Those of one key and time are in order of arrival.
    pub fn into_rows(self) -> StateRows {
        let mut locations: Vec<RowLocation> = self.intervals.values().flat_map(Interval::locations).collect();
        locations.sort_unstable();
        self.gather(locations)
    }

    /// Holds a batch's new rows until `save`, so that intervals can refer to them by position.
    pub fn stage(&mut self, rows: StateRows) -> StagedKeys {
        self.staged = rows;
        let len = self.staged.len();
        if self.key_types.is_empty() || len == 0 {
            return StagedKeys { numbers: vec![0; len], keys: vec![EncodedKey::default()] };
        }
        let (mut groups, mut numbers) = (GroupTable::new(&self.key_types), Vec::new());
        groups.assign(&self.staged.rows().columns[1..=self.key_types.len()], len, &mut numbers);
        let keys = self.encoder.encode(&groups.into_keys()).iter().map(|key| key.data().into()).collect();
        StagedKeys { numbers, keys }
    }

    /// Takes out the latest interval that has the same key as this one and overlaps it.
    pub fn take_overlapping(&mut self, interval: &Interval) -> Option<Interval> {
        let (_, candidate) = self.intervals.range(..(interval.key.clone(), interval.end)).next_back()?;
        if candidate.key != interval.key || candidate.end <= interval.start {
            return None;
        }
        Some(self.take(candidate.key.clone(), candidate.start))
    }

    /// Takes out the intervals that end at or before the watermark, the earliest first.
    pub fn take_expired(&mut self, watermark: Watermark) -> Vec<Interval> {
        let mut expired = Vec::new();
        while let Some((end, key, start)) = self.by_end.first()
            && *end <= watermark
        {
            expired.push(self.take(key.clone(), *start));
        }
        expired
    }

    pub fn row_count(&self) -> usize {
        self.live_rows
    }

    /// The watermark at which the next interval expires.
    pub fn next_expiry(&self) -> Option<i64> {
        self.by_end.first().map(|(end, ..)| *end)
    }

    fn take(&mut self, key: EncodedKey, start: i64) -> Interval {
        let interval = self.intervals.remove(&(key, start)).expect("both maps have the same intervals");
        self.by_end.remove(&(interval.end, interval.key.clone(), interval.start));
        interval
    }

    /// Deletes the rows of these intervals, and returns them one interval after another.
    pub fn delete(&mut self, intervals: &[Interval], order: RowOrder) -> Rows {
        let mut locations = Vec::new();
        for interval in intervals {
            let first = locations.len();
            locations.extend(interval.locations());
            // Staged rows are in order already.
            if order == RowOrder::ByTime && !interval.kept.is_empty() {
                locations[first..].sort_by_cached_key(|&location| (self.time_at(location), location));
            }
            self.live_bytes -= interval.kept_bytes;
            self.live_rows -= interval.kept.len();
        }
        let rows = self.gather(locations);
        self.table.delete(rows.ids());
        rows.rows()
    }

    /// Ends a batch: puts these intervals into the index, and saves their staged rows. With a merger, the staged rows of
    /// an interval become one, whose time is the interval's start. Its kept rows join that one if they are due.
    pub fn save(&mut self, mut intervals: Vec<Interval>, merger: Option<&dyn RowMerger>) -> Result {
        if !intervals.is_empty() {
            // Merging the rows that a restart has loaded would write them all again. Rows that have waited on disk are
            // saved too, but nothing else merges those of one interval.
            let may_merge = !self.staged.is_saved() || self.table.defers_saves;
            let chunk = match merger {
                Some(merger) if may_merge => self.merge_into_chunk(&mut intervals, merger)?,
                _ => self.move_staged_into_chunk(&mut intervals),
            };
            self.chunks.push(self.table.save(chunk.compacted()));
        }
        for mut interval in intervals {
            interval.staged = Vec::new();
            self.by_end.insert((interval.end, interval.key.clone(), interval.start));
            self.intervals.insert((interval.key.clone(), interval.start), interval);
        }
        self.staged = StateRows::new(Rows::default());
        if self.chunk_bytes > 2 * self.live_bytes {
            self.drop_dead_rows();
        }
        Ok(())
    }

    /// Makes the next chunk of one row for each interval, and points the intervals at it.
    fn merge_into_chunk(&mut self, intervals: &mut [Interval], merger: &dyn RowMerger) -> Result<StateRows> {
        let (mut locations, mut starts) = (Vec::new(), Vec::new());
        for interval in &mut *intervals {
            if interval.is_due_for_merge() {
                self.live_rows -= interval.kept.len();
                locations.append(&mut interval.kept);
                self.live_bytes -= interval.kept_bytes;
                (interval.kept_bytes, interval.largest_row_bytes) = (0, 0);
            }
            locations.extend(interval.staged_locations());
            starts.resize(locations.len(), interval.start);
        }
        let merged = self.table.merge(self.gather(locations).with_times(starts), merger)?;
        self.assign_next_chunk(&merged, intervals, |_| 1);
        Ok(merged)
    }

    /// Makes the next chunk of the intervals' staged rows, and points the intervals at it.
    fn move_staged_into_chunk(&mut self, intervals: &mut [Interval]) -> StateRows {
        let rows = self.gather(intervals.iter().flat_map(Interval::staged_locations));
        self.assign_next_chunk(&rows, intervals, |interval| interval.staged.len());
        rows
    }

    /// Gives the rows of the next chunk to the intervals in turn, `row_count` to each.
    fn assign_next_chunk(&mut self, rows: &StateRows, intervals: &mut [Interval], row_count: fn(&Interval) -> usize) {
        let (chunk, row_bytes) = (self.chunks.len() as u32, rows.bytes_of_each());
        let bytes: usize = row_bytes.iter().sum();
        self.live_bytes += bytes;
        self.live_rows += rows.len();
        self.chunk_bytes += bytes + CHUNK_OVERHEAD_BYTES;
        let mut unassigned = (0..).zip(row_bytes);
        for interval in intervals {
            for (row, bytes) in unassigned.by_ref().take(row_count(interval)) {
                interval.keep(RowLocation { chunk, row }, bytes);
            }
        }
    }

    /// Copies the rows that are still in an interval into a single chunk.
    fn drop_dead_rows(&mut self) {
        for interval in self.intervals.values_mut() {
            interval.kept.sort_unstable();
        }
        let live = self.gather(self.intervals.values().flat_map(Interval::locations)).compacted();
        let locations = self.intervals.values_mut().flat_map(|interval| &mut interval.kept);
        for (row, location) in (0..).zip(locations) {
            *location = RowLocation { chunk: 0, row };
        }
        self.chunk_bytes = self.live_bytes;
        self.chunks = vec![live];
    }

    fn chunk(&self, number: u32) -> &StateRows {
        if number == STAGED_CHUNK { &self.staged } else { &self.chunks[number as usize] }
    }

    fn time_at(&self, location: RowLocation) -> i64 {
        self.chunk(location.chunk).times()[location.row as usize]
    }

    /// The rows at these locations, in this order. They are copied a chunk at a time, and then put in order.
    fn gather(&self, locations: impl IntoIterator<Item = RowLocation>) -> StateRows {
        // Each location has beside it the position that its row is to get.
        let mut by_chunk: Vec<(RowLocation, u32)> = locations.into_iter().zip(0..).collect();
        by_chunk.sort_by_key(|(location, _)| location.chunk);

        let mut pieces = Vec::new();
        for in_one_chunk in by_chunk.chunk_by(|(a, _), (b, _)| a.chunk == b.chunk) {
            let (first, _) = in_one_chunk[0];
            let rows = UInt32Array::from_iter_values(in_one_chunk.iter().map(|(location, _)| location.row));
            pieces.push(self.chunk(first.chunk).take(&rows));
        }
        let mut order = vec![0; by_chunk.len()];
        for (copied_to, &(_, position)) in (0u32..).zip(&by_chunk) {
            order[position as usize] = copied_to;
        }
        StateRows::concat(pieces).take(&order.into())
    }
}
