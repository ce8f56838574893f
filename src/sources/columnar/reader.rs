//! Deals the parts of columnar files to batches, partitions and tasks, by their counts of rows alone.

use std::sync::Arc;
use std::{iter, vec};

use super::scan::Scan;
use super::{Part, Parts, Tables};
use crate::data::{Rows, Share};
use crate::sources::{Morsels, ReadRequest, Reader, Task};
use crate::support::IoError;

/// A part with more rows than this is shared among tasks, where that is cheap.
const MAX_TASK_ROWS: usize = 1 << 20;

/// Starting in the middle of a part costs a page of each column. For runs shorter than this, that would cost more than
/// the rows do, so the reader itself decodes the part in order.
const MIN_SEEK_ROWS: u64 = 1 << 16;

pub struct TableReader {
    scans: vec::IntoIter<Arc<Scan>>,
    file: Option<OpenFile>,
    batch_rows: u64,
    partition_rows: u64,
    last_partition: u64,
    has_short_runs: bool,
    rows_dealt: u64,
    share: Share,
    /// How many rows a batch is expected to have, for sharing it.
    shared_rows: u64,
}

struct OpenFile {
    scan: Arc<Scan>,
    parts: Parts,
    part: Option<OpenPart>,
    /// Where this batch's share of the file goes, if the file may not be split.
    partition: Option<u64>,
}

struct OpenPart {
    part: Arc<dyn Part>,
    /// No row of it is wanted. Its rows are dealt all the same, so that the others go where they would have.
    is_skipped: bool,
    /// How many rows of the file come before it.
    rows_before: u64,
    rows_dealt: usize,
    /// If the part is being decoded in order: the morsels to come, and what is left of the latest.
    in_order: Option<(Morsels, Rows)>,
}

impl TableReader {
    pub(super) fn new(tables: &Tables, request: &ReadRequest) -> TableReader {
        let scans: Vec<_> = tables.files.iter().map(|file| Arc::new(Scan::new(tables, file, request))).collect();
        let known_rows = tables.files.iter().filter_map(|file| file.table.rows()).fold(0, u64::saturating_add);
        let partitions = u64::from(request.partitions.max(1));
        let partition_rows = request.batch_rows.unwrap_or(known_rows).max(1).div_ceil(partitions);
        TableReader {
            scans: scans.into_iter(),
            file: None,
            batch_rows: request.batch_rows.unwrap_or(u64::MAX).max(1),
            partition_rows,
            last_partition: partitions - 1,
            // Decoding in order counts on getting every row.
            has_short_runs: tables.checked.is_empty() && request.batch_rows.is_some() && partition_rows < MIN_SEEK_ROWS,
            rows_dealt: 0,
            share: request.share,
            shared_rows: request.batch_rows.unwrap_or(u64::MAX).min(known_rows),
        }
    }

    /// Up to `limit` more rows and their number, for a caller that deals them itself. None is decoded until asked for,
    /// unless `is_in_order` lets short runs share the work.
    pub fn take(&mut self, limit: u64, is_in_order: bool) -> Result<Option<(usize, Morsels)>, IoError> {
        self.find_row()?;
        let Some(OpenFile { scan, part: Some(open), .. }) = &mut self.file else { return Ok(None) };
        open.deal(scan, usize::try_from(limit).unwrap_or(usize::MAX), is_in_order && self.has_short_runs).map(Some)
    }

    /// Moves on until the open part has a row left, and says whether there is one.
    pub fn find_row(&mut self) -> Result<bool, IoError> {
        loop {
            // The file is put back only after success, so that it is not read after an error.
            let Some(mut file) = self.file.take() else {
                let Some(scan) = self.scans.next() else { return Ok(false) };
                let parts = scan.file.guarded(|| scan.file.table.parts(&scan.stored))?;
                self.file = Some(OpenFile { scan, parts, part: None, partition: None });
                continue;
            };
            if file.part.as_ref().is_some_and(|open| open.rows_dealt < open.part.rows()) {
                self.file = Some(file);
                return Ok(true);
            }
            if let Some(part) = file.scan.file.guarded(|| file.parts.next().transpose())? {
                let is_skipped = file.scan.pruner.rules_out(&*part);
                let rows_before = file.part.as_ref().map_or(0, |last| last.rows_before + last.part.rows() as u64);
                let part = Some(OpenPart { part, is_skipped, rows_before, rows_dealt: 0, in_order: None });
                self.file = Some(OpenFile { part, ..file });
            }
        }
    }
}

impl TableReader {
    fn next_of_any_process(&mut self) -> Result<Option<Task>, IoError> {
        if self.rows_dealt == self.batch_rows || !self.find_row()? {
            return Ok(None);
        }
        let Some(OpenFile { scan, part: Some(open), partition: pinned, .. }) = &mut self.file else { return Ok(None) };
        let mut partition = (self.rows_dealt / self.partition_rows).min(self.last_partition);
        let mut limit = self.batch_rows - self.rows_dealt;
        if !scan.may_split {
            partition = *pinned.get_or_insert(partition);
        } else if partition < self.last_partition {
            limit = limit.min(self.partition_rows - self.rows_dealt % self.partition_rows);
        }
        let (len, morsels) = open.deal(scan, usize::try_from(limit).unwrap_or(usize::MAX), self.has_short_runs)?;
        self.rows_dealt += len as u64;
        Ok(Some(Task { partition: partition as u32, path: scan.file.file.name.clone(), morsels }))
    }
}

impl Reader for TableReader {
    fn next_task(&mut self) -> Result<Option<Task>, IoError> {
        loop {
            let is_own = self.share.owns(self.rows_dealt, self.shared_rows);
            match self.next_of_any_process()? {
                Some(_) if !is_own => {}
                task => return Ok(task),
            }
        }
    }

    fn next_batch(&mut self) -> Result<bool, IoError> {
        self.rows_dealt = 0;
        if let Some(file) = &mut self.file {
            file.partition = None;
        }
        self.find_row()
    }
}

impl OpenPart {
    /// Up to `limit` more rows, and how many they are.
    fn deal(&mut self, scan: &Arc<Scan>, limit: usize, has_short_runs: bool) -> Result<(usize, Morsels), IoError> {
        let (start, left) = (self.rows_dealt, self.part.rows() - self.rows_dealt);
        if self.is_skipped {
            self.rows_dealt += left.min(limit);
            return Ok((left.min(limit), Box::new(iter::empty())));
        }
        if self.in_order.is_none() && has_short_runs && limit < left {
            self.in_order =
                Some((scan.morsels(&self.part, self.rows_before, start..start + left, false), Rows::default()));
        }
        let Some((morsels, rest)) = &mut self.in_order else {
            let tasks = if self.part.is_cheap_to_split() { left.div_ceil(MAX_TASK_ROWS) } else { 1 };
            let len = left.div_ceil(tasks).min(limit);
            self.rows_dealt += len;
            return Ok((len, scan.morsels(&self.part, self.rows_before, start..start + len, true)));
        };
        if rest.len == 0 {
            *rest = morsels.next().unwrap_or_else(|| Err(scan.wrong_row_count()))?;
        }
        let rows = rest.slice(0, limit.min(rest.len));
        *rest = rest.slice(rows.len, rest.len - rows.len);
        self.rows_dealt += rows.len;
        Ok((rows.len, Box::new(iter::once(Ok(rows)))))
    }
}
