//! The table of a join that has inequalities. A key's rows lie together, sorted by the first inequality's field.
//!
//! For `where lo <= x and x < hi`, with `lo` and `hi` in the table, and a probing row that has `x` = 6:
//!
//! ```text
//! lo                  1  2  4  5  8       a binary search: the rows before 8 have lo <= 6
//! hi                  3  9  5  7  9
//! greatest hi so far  3  9  9  9  9       another: none before the second row has hi > 6
//! matches                ^     ^          those between are tested, passing over whole blocks with no hi > 6
//! ```
//!
//! So a probing row costs about log n for each match. Values are [ordinals](super::ordinals), inverted where that makes
//! the first inequality an upper bound on the table's rows and the second a lower bound.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, Ordering::Relaxed};

use arrow::array::ArrayRef;
use arrow::buffer::ScalarBuffer;
use rayon::prelude::*;

use super::functions::Comparison;
use super::groups::GroupTable;
use super::join::{JoinTable, Matches, validity};
use super::ordinals::{Scale, SortEntry, entries_by_group, ordinals};
use super::simd::prefetch;
use crate::data::{Rows, Type};

/// Each level of blocks is 16 times as wide as the one below.
const BLOCK_BITS: usize = 4;
/// So many binary searches take their steps together, and so wait for the memory together.
const LANES: usize = 32;
const ROWS_PER_GROUPING: usize = 1 << 16;

/// Its rows, and those that probe it, have the keys first and then the fields of the inequalities.
pub struct RangeTable {
    /// The different keys, each at the number of its group. `None` if the join has no keys.
    pub keys: Option<JoinTable>,
    key_count: usize,
    /// The position at which each group starts, and then the end.
    starts: Vec<usize>,
    /// The row at each position.
    rows: Vec<u32>,
    upper: Option<UpperBound>,
    lower: Option<LowerBound>,
    /// For each position whose row is known to have matched, a later one up to which all have.
    matched_until: Vec<AtomicU32>,
}

/// Turns the values of one inequality into ordinals.
struct Axis {
    /// For a type that has no ordinals of its own.
    scale: Option<Scale>,
    is_inverted: bool,
    is_strict: bool,
}

struct UpperBound {
    axis: Axis,
    values: Vec<i64>,
    least: i64,
}

struct LowerBound {
    axis: Axis,
    /// Those of the rows that have been [struck out](LowerBound::strike_out) are the least int.
    values: Vec<AtomicI64>,
    /// The greatest value from the start of each position's group up to it.
    greatest_so_far: Vec<i64>,
    /// For each level, the greatest value of each block. The last level has one block.
    blocks: Vec<Vec<AtomicI64>>,
}

/// The positions that one probing row has still to try.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub row: u32,
    next: u32,
    end: u32,
    /// The bound that is being searched for, and at last the lower one.
    bound: i64,
}

impl Cursor {
    pub fn is_done(&self) -> bool {
        self.next >= self.end
    }
}

impl Axis {
    /// Also gives the ordinals of the table's own values, not yet inverted.
    fn new(values: &ArrayRef, ty: &Type, comparison: Comparison, is_upper: bool) -> (Axis, ScalarBuffer<i64>) {
        let (scale, own) = match ordinals(values) {
            Some(own) => (None, own),
            None => {
                let (scale, own) = Scale::of(values, ty);
                (Some(scale), own)
            }
        };
        let is_less = matches!(comparison, Comparison::Less | Comparison::LessOrEqual);
        let is_strict = matches!(comparison, Comparison::Less | Comparison::Greater);
        (Axis { scale, is_inverted: is_less != is_upper, is_strict }, own)
    }

    fn inverted(&self, ordinal: i64) -> i64 {
        if self.is_inverted { !ordinal } else { ordinal }
    }

    /// For each probing value, the last ordinal that matches it, or `None` if none can. `inwards` is 1 or -1.
    fn bounds(&self, values: &ArrayRef, inwards: i64) -> impl Fn(usize) -> Option<i64> {
        let ints = match &self.scale {
            Some(scale) => scale.ordinals(values),
            None => ordinals(values).expect("both sides have one type"),
        };
        let (nulls, step) = (values.logical_nulls(), if self.is_strict { inwards } else { 0 });
        move |row| {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                return None;
            }
            self.inverted(ints[row]).checked_add(step)
        }
    }
}

impl LowerBound {
    fn new(axis: Axis, values: Vec<i64>, starts: &[usize]) -> LowerBound {
        let mut greatest_so_far = values.clone();
        for group in starts.windows(2) {
            for position in group[0] + 1..group[1] {
                greatest_so_far[position] = greatest_so_far[position].max(greatest_so_far[position - 1]);
            }
        }
        let values: Vec<AtomicI64> = values.into_iter().map(AtomicI64::new).collect();
        let widened = |level: &[AtomicI64]| -> Vec<AtomicI64> {
            level.chunks(1 << BLOCK_BITS).map(|block| AtomicI64::new(greatest(block))).collect()
        };
        let wider = |level: &Vec<AtomicI64>| if level.len() > 1 { Some(widened(level)) } else { None };
        let blocks = std::iter::successors(Some(widened(&values)), wider).collect();
        LowerBound { axis, values, greatest_so_far, blocks }
    }

    /// The first position from this one on whose value is at least `bound`, or one that is not before `end`.
    #[inline]
    fn next_match(&self, mut position: usize, end: usize, bound: i64) -> usize {
        while position < end && self.values[position].load(Relaxed) < bound {
            let mut bits = 0;
            for level in &self.blocks {
                let wider = bits + BLOCK_BITS;
                if position.trailing_zeros() < wider as u32 || level[position >> wider].load(Relaxed) >= bound {
                    break;
                }
                bits = wider;
            }
            position += 1 << bits;
        }
        position
    }

    /// Makes later searches pass over a position. Values only fall, so a race can leave a block's value too high, which
    /// costs a few steps, but never too low.
    fn strike_out(&self, mut position: usize) {
        self.values[position].store(i64::MIN, Relaxed);
        let mut narrower = &self.values;
        for level in &self.blocks {
            position >>= BLOCK_BITS;
            let start = position << BLOCK_BITS;
            let remaining = greatest(&narrower[start..narrower.len().min(start + (1 << BLOCK_BITS))]);
            if level[position].fetch_min(remaining, Relaxed) <= remaining {
                return;
            }
            narrower = level;
        }
    }
}

fn greatest(values: &[AtomicI64]) -> i64 {
    values.iter().map(|value| value.load(Relaxed)).fold(i64::MIN, i64::max)
}

impl RangeTable {
    /// Each comparison has the table's value on its left. A task may not pass `in_parallel`.
    pub fn new(
        rows: &Rows,
        types: &[Type],
        key_count: usize,
        comparisons: &[Comparison],
        in_parallel: bool,
    ) -> RangeTable {
        let compared = &rows.columns[key_count..key_count + comparisons.len()];
        let (keys, mut groups, group_count) = group_rows(rows, &types[..key_count]);
        // Rows with a null to compare match nothing, and go into one more group, which no key leads to.
        if let Some(is_valid) = validity(compared) {
            (!is_valid.inner()).set_indices().for_each(|row| groups[row] = group_count as u32);
        }
        let axis = |at: usize| Some(Axis::new(compared.get(at)?, &types[key_count + at], comparisons[at], at == 0));
        let (order, mut starts, upper) = match axis(0) {
            Some((axis, own)) => {
                let (mut entries, starts) = entries_by_group(&groups, group_count + 1, &own, axis.is_inverted);
                entries.truncate(starts[group_count]);
                sort_groups(&mut entries, &starts[..=group_count], in_parallel);
                let values: Vec<i64> = entries.iter().map(|entry| entry.key()).collect();
                let least = values.iter().copied().fold(i64::MAX, i64::min);
                (entries.iter().map(|entry| entry.row()).collect(), starts, Some(UpperBound { axis, values, least }))
            }
            None => {
                let (order, starts) = super::select::counting_sort(&groups, group_count + 1, |row| row);
                (order, starts, None)
            }
        };
        starts.truncate(group_count + 1);
        let lower = axis(1).map(|(axis, own)| {
            let values = order.iter().map(|&row| axis.inverted(own[row as usize])).collect();
            LowerBound::new(axis, values, &starts)
        });
        RangeTable { keys, key_count, starts, rows: order, upper, lower, matched_until: Vec::new() }
    }

    /// Lets [`RangeTable::advance`] be told which rows to pass over.
    pub fn allow_skipping(&mut self) {
        self.matched_until = (1..=self.rows.len() as u32).map(AtomicU32::new).collect();
    }

    /// A cursor for each probing row that may have a match, in the order of the rows.
    pub fn find(&self, probing: &Rows) -> Vec<Cursor> {
        let (keys, compared) = probing.columns.split_at(self.key_count);
        let cursor = |row: u32, group: u32| {
            let (start, end) = (self.starts[group as usize], self.starts[group as usize + 1]);
            Cursor { row, next: start as u32, end: end as u32, bound: i64::MIN }
        };
        let mut cursors: Vec<Cursor> = match &self.keys {
            Some(table) => {
                let found = table.first_matches(keys);
                found.probed.into_iter().zip(found.built).map(|(row, group)| cursor(row, group)).collect()
            }
            None => (0..probing.len as u32).map(|row| cursor(row, 0)).collect(),
        };
        cursors.sort_unstable_by_key(|cursor| cursor.row);
        if let Some(upper) = &self.upper {
            set_bounds(&mut cursors, upper.axis.bounds(&compared[0], -1));
            search(&mut cursors, &upper.values, |value, bound| value <= bound, |cursor, end| cursor.end = end);
        }
        if let Some(lower) = &self.lower {
            set_bounds(&mut cursors, lower.axis.bounds(&compared[1], 1));
            search(
                &mut cursors,
                &lower.greatest_so_far,
                |value, bound| value < bound,
                |cursor, start| cursor.next = start,
            );
        }
        cursors.retain(|cursor| !cursor.is_done());
        cursors
    }

    /// Whether a probing row could match, if its values to compare lie between those of these rows.
    pub fn may_match(&self, extremes: &[ArrayRef]) -> bool {
        let reaches_upper = |upper: &UpperBound| {
            (0..extremes[0].len()).filter_map(upper.axis.bounds(&extremes[0], -1)).any(|bound| upper.least <= bound)
        };
        let reaches_lower = |lower: &LowerBound| {
            let greatest = lower.blocks.last().map_or(i64::MIN, |top| greatest(top));
            (0..extremes[1].len()).filter_map(lower.axis.bounds(&extremes[1], 1)).any(|bound| greatest >= bound)
        };
        self.upper.as_ref().is_none_or(reaches_upper) && self.lower.as_ref().is_none_or(reaches_lower)
    }

    /// For a join with one inequality: the match that is nearest to equality, and of several the last.
    pub fn nearest(&self, cursors: &[Cursor]) -> Matches {
        Matches {
            probed: cursors.iter().map(|cursor| cursor.row).collect(),
            built: cursors.iter().map(|cursor| self.rows[cursor.end as usize - 1]).collect(),
        }
    }

    /// Takes up to `quota` matches from each cursor in turn, until it has `max_matches`. Also gives how many cursors it
    /// is done with. A row for which `is_skipped` is set is passed over.
    pub fn advance(
        &self,
        cursors: &mut [Cursor],
        quota: usize,
        max_matches: usize,
        is_skipped: &[AtomicBool],
    ) -> (Matches, usize) {
        const PREFETCH_DISTANCE: usize = 8;
        let mut matches = Matches::default();
        for position in 0..cursors.len() {
            if let Some(ahead) = cursors.get(position + PREFETCH_DISTANCE) {
                prefetch(self.rows.as_ptr().wrapping_add(ahead.next as usize));
                self.lower.iter().for_each(|lower| prefetch(lower.values.as_ptr().wrapping_add(ahead.next as usize)));
            }
            let cursor = &mut cursors[position];
            for _ in 0..quota {
                let next = self.next_match(cursor, is_skipped);
                cursor.next = next.min(cursor.end as usize) as u32;
                if cursor.is_done() {
                    break;
                }
                if matches.probed.len() == max_matches {
                    return (matches, position);
                }
                matches.probed.push(cursor.row);
                matches.built.push(self.rows[next]);
                cursor.next += 1;
            }
        }
        (matches, cursors.len())
    }

    /// The probing rows that have a match which `passing` lets through. Each round tries twice as many, for the rows that
    /// have none yet.
    pub fn rows_with_match<E>(
        &self,
        mut cursors: Vec<Cursor>,
        max_matches: usize,
        mut passing: impl FnMut(Matches) -> Result<Matches, E>,
    ) -> Result<Vec<u32>, E> {
        let (mut rows, mut quota) = (Vec::new(), 1);
        while !cursors.is_empty() {
            for some in cursors.chunks_mut(max_matches / quota) {
                let mut matched = passing(self.advance(some, quota, usize::MAX, &[]).0)?.probed;
                matched.dedup();
                let mut unseen = matched.iter().peekable();
                for cursor in some.iter_mut().filter(|cursor| unseen.next_if_eq(&&cursor.row).is_some()) {
                    cursor.next = cursor.end;
                }
                rows.extend(matched);
            }
            cursors.retain(|cursor| !cursor.is_done());
            quota = max_matches.min(2 * quota);
        }
        Ok(rows)
    }

    #[inline]
    fn next_match(&self, cursor: &Cursor, is_skipped: &[AtomicBool]) -> usize {
        let (mut position, end) = (cursor.next as usize, cursor.end as usize);
        loop {
            if let Some(lower) = &self.lower {
                position = lower.next_match(position, end, cursor.bound);
            }
            if position >= end || is_skipped.is_empty() || !is_skipped[self.rows[position] as usize].load(Relaxed) {
                return position;
            }
            // Where skipped rows alternate with rows that are out of bounds, neither kind forms a run to leap over.
            if let Some(lower) = &self.lower {
                lower.strike_out(position);
            }
            position = self.after_skipped(position, is_skipped);
        }
    }

    /// The end of the run of skipped rows that starts here. It is noted along the way, so that no run is walked twice.
    fn after_skipped(&self, start: usize, is_skipped: &[AtomicBool]) -> usize {
        let mut end = start;
        while end < self.rows.len() && is_skipped[self.rows[end] as usize].load(Relaxed) {
            end = self.matched_until[end].load(Relaxed) as usize;
        }
        let mut position = start;
        while position < end {
            position = self.matched_until[position].fetch_max(end as u32, Relaxed) as usize;
        }
        end
    }
}

/// A table of the different keys, the group of each row, and the number of groups.
fn group_rows(rows: &Rows, key_types: &[Type]) -> (Option<JoinTable>, Vec<u32>, usize) {
    if key_types.is_empty() {
        return (None, vec![0; rows.len], 1);
    }
    let mut table = GroupTable::new(key_types);
    let (mut groups, mut of_chunk) = (Vec::with_capacity(rows.len), Vec::new());
    for chunk in rows.chunks(ROWS_PER_GROUPING) {
        table.assign(&chunk.columns[..key_types.len()], chunk.len, &mut of_chunk);
        groups.extend_from_slice(&of_chunk);
    }
    let count = table.len();
    let keys = JoinTable::new(table.into_keys(), key_types);
    keys.insert(0..count);
    (Some(keys), groups, count)
}

fn sort_groups(mut entries: &mut [SortEntry], starts: &[usize], in_parallel: bool) {
    let mut groups = Vec::new();
    for group in starts.windows(2) {
        let own;
        (own, entries) = entries.split_at_mut(group[1] - group[0]);
        if own.len() > 1 {
            groups.push(own);
        }
    }
    if in_parallel {
        let sort = |group: &mut [SortEntry]| {
            if group.len() > ROWS_PER_GROUPING { group.par_sort_unstable() } else { group.sort_unstable() }
        };
        groups.into_par_iter().for_each(sort);
    } else {
        groups.into_iter().for_each(|group| group.sort_unstable());
    }
}

/// Keeps only the cursors that have positions to search, and a bound to search for.
fn set_bounds(cursors: &mut Vec<Cursor>, bound_of: impl Fn(usize) -> Option<i64>) {
    cursors.retain_mut(|cursor| {
        let Some(bound) = bound_of(cursor.row as usize) else { return false };
        cursor.bound = bound;
        !cursor.is_done()
    });
}

/// Gives each cursor the first of its positions whose value is not before its bound. No branch depends on a value.
fn search(
    cursors: &mut [Cursor],
    sorted: &[i64],
    is_before: impl Fn(i64, i64) -> bool,
    found: impl Fn(&mut Cursor, u32),
) {
    for lanes in cursors.chunks_mut(LANES) {
        let mut ranges = [(0u32, 0u32); LANES];
        let mut longest = 0;
        for (range, cursor) in ranges.iter_mut().zip(&*lanes) {
            *range = (cursor.next, cursor.end - cursor.next);
            longest = longest.max(range.1);
            prefetch(sorted.as_ptr().wrapping_add((range.0 + range.1 / 2) as usize));
        }
        while longest > 1 {
            for ((start, len), cursor) in ranges.iter_mut().zip(&*lanes) {
                let half = *len / 2;
                let middle = *start + half;
                *start =
                    std::hint::select_unpredictable(is_before(sorted[middle as usize], cursor.bound), middle, *start);
                *len -= half;
                prefetch(sorted.as_ptr().wrapping_add((*start + *len / 2) as usize));
            }
            longest -= longest / 2;
        }
        for (&(start, _), cursor) in ranges.iter().zip(lanes) {
            let position = start + u32::from(is_before(sorted[start as usize], cursor.bound));
            found(cursor, position);
        }
    }
}
