//! The open tumbling or sliding windows of one partition.
//!
//! Where windows of combiners overlap much, each batch's panes are also merged into **blocks** of 4, those into blocks
//! of 16, and so on. A window then takes the widest blocks that fit in it and a few narrower ones at each edge, and not
//! all its panes. Only the panes are saved.

use std::sync::Arc;

use super::EntryAggregator;
use super::closed::{ClosedWindow, ClosedWindows, Level};
use crate::compute::select;
use crate::data::Rows;
use crate::exec::Result;
use crate::exec::operator_state::{RowsByTime, StateRows, StateTable, TimeIndex, times, with_times};
use crate::exec::watermark::Watermark;
use crate::plan::window::{Sliding, WindowShape};

/// How many blocks make one of the next level.
const FAN_OUT: i64 = 4;

pub struct Panes {
    sliding: Sliding,
    /// The panes, or with a reducer the rows, and then each width of block.
    levels: Vec<OpenLevel>,
}

struct OpenLevel {
    /// See [`Level::width`].
    width: i64,
    entries: RowsByTime,
}

impl Panes {
    pub fn new(sliding: Sliding, table: &StateTable, has_partials: bool) -> Panes {
        let mut levels = vec![OpenLevel { width: 1, entries: table.by_time() }];
        if has_partials {
            let mut narrower = sliding.every;
            // A block of half the size fits in every window, wherever that starts.
            while let Some(width) = narrower.checked_mul(FAN_OUT)
                && width <= sliding.size / 2
            {
                levels.push(OpenLevel { width, entries: StateTable::unsaved().by_time() });
                narrower = width;
            }
        }
        Panes { sliding, levels }
    }

    /// Adds new entries, and closes the windows that end after the watermark `from` and no later than `to`.
    pub fn advance(
        &mut self,
        new: StateRows,
        from: Watermark,
        to: Watermark,
        aggregator: EntryAggregator,
    ) -> Result<Option<ClosedWindows>> {
        self.insert(new, aggregator)?;
        let has_closed_any = self.sliding.end_after(from.into()) <= to.into();
        let closed = if has_closed_any { Some(self.close(from, to, aggregator)) } else { None };

        let first_open = WindowShape::Sliding(self.sliding).first_open(to);
        for level in &mut self.levels {
            // A block is needed for as long as its last moment is.
            level.entries.expire_before(first_open - i128::from(level.width - 1));
            level.entries.save(aggregator.merger())?;
        }
        Ok(closed)
    }

    /// Adds entries to the first level, and the blocks that they make to each wider one.
    fn insert(&mut self, mut new: StateRows, aggregator: EntryAggregator) -> Result {
        for position in 1..self.levels.len() {
            new = new.sorted_by_time();
            let blocks = merge_into_blocks(&new.rows(), self.levels[position].width, aggregator)?;
            self.levels[position - 1].entries.insert(new);
            new = StateRows::new(blocks);
        }
        self.levels.last_mut().expect("there is a level of panes").entries.insert(new);
        Ok(())
    }

    fn close(&self, from: Watermark, to: Watermark, aggregator: EntryAggregator) -> ClosedWindows {
        let mut levels: Vec<Level> = self
            .levels
            .iter()
            .map(|level| Level { width: level.width, entries: level.entries.index().clone() })
            .collect();
        if !aggregator.has_partials() {
            // A reducer must meet all its rows in order of time, and not run by run.
            let last_end = self.sliding.end_after(to.into()) - i128::from(self.sliding.every);
            levels[0].entries = levels[0].entries.single_run_before(last_end);
        }
        let windows = windows_with_entries(levels[0].entries.clone(), self.sliding, from, to);
        ClosedWindows { levels: Arc::from(levels), windows: Box::new(windows) }
    }

    pub fn entry_count(&self) -> usize {
        self.levels[0].entries.index().row_count()
    }

    pub fn bytes(&self) -> usize {
        self.levels.iter().map(|level| level.entries.bytes()).sum()
    }

    /// The panes, or with a reducer the rows. Blocks can be made from them again.
    pub fn into_entries(mut self) -> Vec<StateRows> {
        self.levels.swap_remove(0).entries.into_rows()
    }

    /// The end of the first window that is open at this watermark.
    pub fn next_end(&self, watermark: Watermark) -> Option<i128> {
        let first_time = self.levels[0].entries.index().first_time_from(i128::MIN)?;
        Some(self.sliding.end_after(first_time.max(watermark).into()))
    }
}

/// Merges entries, which are sorted by time, into one for each key and block of this width.
fn merge_into_blocks(entries: &Rows, width: i64, aggregator: EntryAggregator) -> Result<Rows> {
    let block_of = |time: i64| time - time.rem_euclid(width);
    let mut pieces = Vec::new();
    let mut first = 0;
    // Each round takes about a morsel of entries, up to the end of a block, so that its table stays in the cache.
    while first < entries.len {
        let rest = &times(entries)[first..];
        let last_block = block_of(rest[aggregator.morsel_rows.min(rest.len()) - 1]);
        let count = rest.partition_point(|&time| block_of(time) <= last_block);
        let blocks = rest[..count].iter().map(|&time| block_of(time)).collect();
        let mut table = aggregator.new_table();
        table.add_partials(&with_times(entries.slice(first, count), blocks))?;
        pieces.push(table.into_partial()?);
        first += count;
    }
    Ok(select::concat_rows(&pieces))
}

/// The windows that end after `from` and no later than `to`, less those that have no entry.
fn windows_with_entries(
    entries: TimeIndex,
    sliding: Sliding,
    from: Watermark,
    to: Watermark,
) -> impl Iterator<Item = ClosedWindow> + Send {
    let size = i128::from(sliding.size);
    let mut next_end = sliding.end_after(from.into());
    std::iter::from_fn(move || {
        let first_time = i128::from(entries.first_time_from(next_end - size)?);
        let end = if first_time < next_end { next_end } else { sliding.end_after(first_time) };
        if end > to.into() {
            return None;
        }
        next_end = end + i128::from(sliding.every);
        let bounds = (end - size) as i64..end as i64;
        Some(ClosedWindow { entry_times: bounds.clone(), bounds })
    })
}
