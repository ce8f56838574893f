//! Cuts a columnar file into slices, by the row counts of its parts alone.
//!
//! A slice is usually a range of one part's rows, which a task decodes later. With a small `batch:`, the cursor instead
//! decodes each part itself from start to end, and its slices hold finished rows.

use std::iter;
use std::sync::Arc;

use super::scan::MIN_SEEK_ROWS;
use super::{ColumnarFile, Part, Parts};
use crate::data::Rows;
use crate::formats::pushdown::SliceStatistics;
use crate::formats::{Found, Limit, Morsels, Slice};
use crate::support::IoError;

/// A part with more rows than this is shared among tasks, where that is cheap.
const MAX_TASK_ROWS: usize = 1 << 20;

pub struct ColumnarCursor {
    scan: Arc<ColumnarFile>,
    /// The stored bytes of an average row, or 0 in a stream.
    row_bytes: f64,
    /// `None` until the first row is looked for.
    parts: Option<Parts>,
    part: Option<CurrentPart>,
    /// `None` until a part is long enough to ask.
    tasks_per_part: Option<usize>,
    /// How many rows of the file have been taken or skipped.
    position: u64,
}

struct CurrentPart {
    part: Arc<dyn Part>,
    /// No row of the part is wanted. Its rows are still counted, so that later rows keep their batch and partition.
    is_pruned: bool,
    /// The cursor's position after the part's last row.
    end: u64,
    /// If the part is being decoded in order: the morsels to come, and what is left of the latest.
    in_order: Option<(Morsels, Rows)>,
}

/// The most rows of a part that one task takes. `wanted_tasks` is called only for a part that could make two.
fn task_rows(part: &dyn Part, wanted_tasks: impl FnOnce() -> usize) -> usize {
    let most_tasks = part.rows() / MIN_SEEK_ROWS as usize;
    if most_tasks < 2 || !part.is_cheap_to_split() {
        return part.rows();
    }
    part.rows().div_ceil(wanted_tasks().min(most_tasks)).min(MAX_TASK_ROWS)
}

impl ColumnarCursor {
    pub fn new(file: ColumnarFile) -> ColumnarCursor {
        let row_bytes = file.table.rows.map_or(0.0, |rows| file.table.file.size as f64 / rows as f64);
        ColumnarCursor { scan: Arc::new(file), row_bytes, parts: None, part: None, tasks_per_part: None, position: 0 }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// How many rows of the current part are left.
    fn rows_left(&self) -> usize {
        self.part.as_ref().map_or(0, |current| (current.end - self.position) as usize)
    }

    pub fn find_row(&mut self) -> Result<Found, IoError> {
        let table = &self.scan.table;
        while self.rows_left() == 0 {
            // The parts are put back only after success, so that they are not read after an error or their end.
            let mut parts = match self.parts.replace(Box::new(iter::empty())) {
                Some(parts) => parts,
                None => table.catch_errors(|| (table.parts)(&self.scan.projection))?,
            };
            let Some(part) = table.catch_errors(|| parts.next().transpose())? else { return Ok(Found::End) };
            let is_pruned = self.scan.predicate.rules_out(&*part);
            self.parts = Some(parts);
            self.part = Some(CurrentPart {
                end: self.position.saturating_add(part.rows() as u64),
                part,
                is_pruned,
                in_order: None,
            });
        }
        Ok(Found::Row)
    }

    pub fn take(&mut self, limit: Limit) -> Result<Slice, IoError> {
        let (left, max_rows) = (self.rows_left(), self.rows_within(limit));
        let current = self.part.as_mut().expect("a row was found");
        let (scan, start) = (&self.scan, current.part.rows() - left);
        let summary = if max_rows == current.part.rows() { scan.predicate.summary(&*current.part) } else { None };
        if current.is_pruned || summary.is_some() {
            scan.count_slice(&(start..start + max_rows), self.position, 0);
            let statistics = SliceStatistics { best_key: None, summary };
            return Ok(Slice { statistics, ..self.skip(limit)? });
        }
        let decode =
            |len, predicate| scan.clone().morsels(current.part.clone(), start..start + len, self.position, predicate);
        if current.in_order.is_none() && self.scan.has_short_slices && max_rows < left {
            current.in_order = Some((decode(left, Arc::default()), Rows::default()));
        }
        let Some((morsels, rest)) = &mut current.in_order else {
            let task_rows =
                task_rows(&*current.part, || *self.tasks_per_part.get_or_insert_with(|| scan.tasks_per_part()));
            let len = left.div_ceil(left.div_ceil(task_rows)).min(max_rows);
            let morsels = decode(len, scan.predicate.clone());
            let statistics = SliceStatistics { best_key: scan.predicate.best_key(&*current.part), summary: None };
            return Ok(Slice { statistics, ..self.advance(len, morsels) });
        };
        if rest.len == 0 {
            *rest = morsels.next().unwrap_or_else(|| Err(self.scan.wrong_row_count()))?;
        }
        let rows = rest.slice(0, max_rows.min(rest.len));
        *rest = rest.slice(rows.len, rest.len - rows.len);
        Ok(self.advance(rows.len, Box::new(iter::once(Ok(rows)))))
    }

    pub fn skip(&mut self, limit: Limit) -> Result<Slice, IoError> {
        if self.part.as_ref().is_some_and(|current| current.in_order.is_some()) {
            return self.take(limit);
        }
        Ok(self.advance(self.rows_within(limit), Box::new(iter::empty())))
    }

    fn rows_within(&self, limit: Limit) -> usize {
        let rows = match limit {
            Limit::Rows(rows) => rows,
            Limit::Bytes(bytes) => ((bytes as f64 / self.row_bytes).ceil() as u64).max(1),
        };
        Limit::Rows(rows).of_rows(self.rows_left())
    }

    fn advance(&mut self, rows: usize, morsels: Morsels) -> Slice {
        self.position += rows as u64;
        Slice::new(rows as u64, (rows as f64 * self.row_bytes).ceil() as u64, morsels)
    }
}
