//! Going through a columnar file's rows, by the counts of its parts alone.

use std::iter;
use std::sync::Arc;

use super::scan::Scan;
use super::{ColumnarFile, Part, Parts};
use crate::data::Rows;
use crate::formats::{Found, Limit, Morsels, Slice};
use crate::support::IoError;

/// A part with more rows than this is shared among tasks, where that is cheap.
const MAX_TASK_ROWS: usize = 1 << 20;

pub struct ColumnarCursor {
    scan: Arc<Scan>,
    /// The stored bytes of an average row, or 0 in a stream.
    row_bytes: f64,
    /// `None` until the first row is looked for.
    parts: Option<Parts>,
    part: Option<OpenPart>,
    /// How many rows of the file have been taken or skipped.
    position: u64,
}

struct OpenPart {
    part: Arc<dyn Part>,
    /// No row of it is wanted. Its rows are counted all the same, so that the others go where they would have.
    is_pruned: bool,
    /// How many rows of the file come before it.
    rows_before: u64,
    /// If the part is being decoded in order: the morsels to come, and what is left of the latest.
    in_order: Option<(Morsels, Rows)>,
}

impl ColumnarCursor {
    pub fn new(file: ColumnarFile) -> ColumnarCursor {
        let row_bytes = file.table().rows().map_or(0.0, |rows| file.file().size as f64 / rows as f64);
        ColumnarCursor { scan: file.scan, row_bytes, parts: None, part: None, position: 0 }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// How many rows of the open part are left.
    fn rows_left(&self) -> usize {
        self.part.as_ref().map_or(0, |open| open.part.rows() - (self.position - open.rows_before) as usize)
    }

    pub fn find_row(&mut self) -> Result<Found, IoError> {
        let file = &self.scan.file;
        while self.rows_left() == 0 {
            // The parts are put back only after success, so that they are not read after an error or their end.
            let mut parts = match self.parts.replace(Box::new(iter::empty())) {
                Some(parts) => parts,
                None => file.guarded(|| file.table.parts(&self.scan.stored))?,
            };
            let Some(part) = file.guarded(|| parts.next().transpose())? else { return Ok(Found::End) };
            let is_pruned = self.scan.pruner.rules_out(&*part);
            self.parts = Some(parts);
            self.part = Some(OpenPart { part, is_pruned, rows_before: self.position, in_order: None });
        }
        Ok(Found::Row)
    }

    pub fn take(&mut self, limit: Limit) -> Result<Slice, IoError> {
        let (left, most) = (self.rows_left(), self.rows_within(limit));
        let open = self.part.as_mut().expect("a row was found");
        if open.is_pruned {
            return self.skip(limit);
        }
        let start = open.part.rows() - left;
        if open.in_order.is_none() && self.scan.has_short_slices && most < left {
            let morsels = self.scan.morsels(&open.part, open.rows_before, start..start + left, false);
            open.in_order = Some((morsels, Rows::default()));
        }
        let Some((morsels, rest)) = &mut open.in_order else {
            let tasks = if open.part.is_cheap_to_split() { left.div_ceil(MAX_TASK_ROWS) } else { 1 };
            let len = left.div_ceil(tasks).min(most);
            let morsels = self.scan.morsels(&open.part, open.rows_before, start..start + len, true);
            return Ok(self.advance(len, morsels));
        };
        if rest.len == 0 {
            *rest = morsels.next().unwrap_or_else(|| Err(self.scan.wrong_row_count()))?;
        }
        let rows = rest.slice(0, most.min(rest.len));
        *rest = rest.slice(rows.len, rest.len - rows.len);
        Ok(self.advance(rows.len, Box::new(iter::once(Ok(rows)))))
    }

    pub fn skip(&mut self, limit: Limit) -> Result<Slice, IoError> {
        if self.part.as_ref().is_some_and(|open| open.in_order.is_some()) {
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
