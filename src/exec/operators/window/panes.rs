//! The open tumbling or sliding windows of one partition.
//!
//! Where windows of combiners overlap much, each batch's panes are also merged into blocks, those into larger blocks,
//! and so on. A window then takes the largest blocks that fit in it and a few smaller ones at each edge, and not all its
//! panes. Only the panes are saved.

use std::sync::Arc;

use super::closed::{Closed, Due};
use super::entries::{Tools, times, unsaved, with_times};
use super::level::{Level, Run};
use crate::compute::select;
use crate::data::Rows;
use crate::exec::Result;
use crate::plan::window::{Shape, Sliding};

/// How many blocks make one of the next level.
const FAN: i64 = 4;

pub struct Panes {
    sliding: Sliding,
    /// The panes, or with a reducer the rows, and then each size of block.
    levels: Vec<Level>,
}

impl Panes {
    pub fn new(sliding: Sliding, combines: bool) -> Panes {
        // A block of half the size fits in every window, wherever that starts.
        let wider = |width: &i64| width.checked_mul(FAN).filter(|&wider| combines && wider <= sliding.size / 2);
        let widths = std::iter::once(1).chain(std::iter::successors(wider(&sliding.every), wider));
        Panes { sliding, levels: widths.map(|width| Level::new(width, None)).collect() }
    }

    /// Takes in entries, and closes the windows that end after `from` and no later than `to`.
    pub fn advance(&mut self, new: Rows, from: i64, to: i64, tools: Tools) -> Result<Option<Closed>> {
        let mut runs = vec![Run::new(new)];
        for level in &self.levels[1..] {
            runs.push(runs[runs.len() - 1].as_ref().map_or(Ok(None), |smaller| blocks(smaller, level.width, tools))?);
        }
        let closed = (self.sliding.end_after(from.into()) <= to.into()).then(|| self.close(&runs, from, to, tools));
        let first_open = Shape::Sliding(self.sliding).first_open(to);
        for (position, (level, run)) in self.levels.iter_mut().zip(runs).enumerate() {
            level.update(run, first_open, if position == 0 { tools } else { tools.saving_nothing() })?;
        }
        Ok(closed)
    }

    fn close(&self, new: &[Option<Run>], from: i64, to: i64, tools: Tools) -> Closed {
        let mut levels = self.levels.clone();
        levels.iter_mut().zip(new).for_each(|(level, run)| level.runs.extend(run.clone()));
        if !tools.combines() {
            // A reducer must meet its rows in one order of time.
            let last_end = self.sliding.end_after(to.into()) - i128::from(self.sliding.every);
            let rows: Vec<Rows> = levels[0].runs.iter().map(|run| run.split(last_end).0).collect();
            levels[0] = Level::new(1, Run::new(select::concat_rows(&rows)));
        }
        let windows = Box::new(windows_with_rows(levels[0].clone(), self.sliding, from, to));
        Closed { levels: Arc::from(levels), windows }
    }

    /// The end of the first window that is open.
    pub fn next_end(&self, watermark: i64) -> Option<i128> {
        Some(self.sliding.end_after(self.levels[0].first_from(i128::MIN)?.max(watermark).into()))
    }
}

fn blocks(smaller: &Run, width: i64, tools: Tools) -> Result<Option<Run>> {
    // A table for each few blocks stays in the cache.
    let (mut rest, mut pieces) = (smaller.clone(), Vec::new());
    while rest.entries.len > 0 {
        let block = |time: &i64| time - time.rem_euclid(width);
        let last = block(&times(&rest.entries)[tools.morsel_rows.min(rest.entries.len) - 1]);
        let some;
        (some, rest.entries) = rest.split(i128::from(last) + i128::from(width));
        let starts = times(&some).iter().map(block).collect();
        pieces.push(tools.merged(&with_times(some, starts))?.into_partial()?);
    }
    Ok(Run::new(unsaved(select::concat_rows(&pieces))))
}

fn windows_with_rows(panes: Level, sliding: Sliding, from: i64, to: i64) -> impl Iterator<Item = Due> + Send {
    let (size, mut next_end) = (i128::from(sliding.size), sliding.end_after(from.into()));
    std::iter::from_fn(move || {
        let first = i128::from(panes.first_from(next_end - size)?);
        let end = if first < next_end { next_end } else { sliding.end_after(first) };
        next_end = end + i128::from(sliding.every);
        (end <= to.into()).then(|| {
            let bounds = (end - size) as i64..end as i64;
            Due { times: bounds.clone(), bounds }
        })
    })
}
