//! The sources that need no file: `range`, `rows` and `batches`.
//!
//! A checkpoint knows one as it knows a file: by its first row, and by all that was read of it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::compute::{format, select};
use crate::data::Rows;
use crate::sources::{Progress, ProgressChanges, ReadRequest, Reader, Resume, Task};
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;

const MORSELS_PER_TASK: u64 = 4;

/// Makes the rows at some positions of the whole source.
type MakeRows = Arc<dyn Fn(Range<u64>) -> Rows + Send + Sync>;

/// The one entry of its progress.
const ENTRY: &str = "position";

/// A stored format.
#[derive(Serialize, Deserialize)]
struct Position {
    rows: u64,
    /// How many of the batches that the program wrote have been started, which matters for the empty ones.
    batches: usize,
    first_row: u64,
    all_rows: u64,
}

/// How many rows of such a source a checkpoint has counted.
pub fn rows_read_of_generated(progress: &Progress) -> u64 {
    progress
        .get(ENTRY)
        .and_then(|entry| serde_json::from_str::<Position>(entry).ok())
        .map_or(0, |position| position.rows)
}

enum Content {
    Range { start: i64 },
    Literal(Rows),
}

impl Content {
    fn fingerprint(&self, rows: u64) -> u64 {
        let text = match self {
            Content::Range { start } => start.to_string(),
            Content::Literal(all) => {
                let names: Vec<String> = (0..all.columns.len()).map(|column| column.to_string()).collect();
                format::json_objects(&names, &all.slice(0, all.len.min(rows as usize))).concat()
            }
        };
        xxh3_64(text.as_bytes())
    }
}

pub struct Generated {
    content: Content,
    /// How many batches the program wrote.
    written_batches: usize,
    is_tracked: bool,
    /// Whether the checkpoint has yet to be told of a batch.
    has_news: bool,
    make_rows: MakeRows,
    request: ReadRequest,
    /// The sizes of the batches that the program wrote, less what has been started.
    unread: VecDeque<u64>,
    batch: Range<u64>,
    next_row: u64,
    partition: u32,
}

impl Generated {
    pub fn range(start: i64, end: i64, request: ReadRequest) -> Generated {
        let width = request.columns.len();
        let make_rows = move |rows: Range<u64>| {
            let len = (rows.end - rows.start) as usize;
            let first = start.wrapping_add_unsigned(rows.start);
            let column = |_| Arc::new(Int64Array::from_iter_values((0..len as i64).map(|row| first + row))) as ArrayRef;
            Rows::new((0..width).map(column).collect(), len)
        };
        Generated::new(Content::Range { start }, Arc::new(make_rows), [end.max(start).abs_diff(start)].into(), request)
    }

    pub fn literal(batches: &[Rows], request: ReadRequest) -> Generated {
        let all = select::concat_rows(batches);
        let wanted = if batches.is_empty() { Rows::default() } else { all.select(&request.columns) };
        let make_rows = move |rows: Range<u64>| wanted.slice(rows.start as usize, (rows.end - rows.start) as usize);
        let sizes = batches.iter().map(|rows| rows.len as u64).collect();
        Generated::new(Content::Literal(all), Arc::new(make_rows), sizes, request)
    }

    fn new(content: Content, make_rows: MakeRows, unread: VecDeque<u64>, request: ReadRequest) -> Generated {
        let written_batches = unread.len();
        Generated {
            content,
            written_batches,
            is_tracked: false,
            has_news: false,
            make_rows,
            request,
            unread,
            batch: 0..0,
            next_row: 0,
            partition: 0,
        }
    }

    /// Skips what was read before. Rows that start otherwise are all new.
    pub fn resumed(mut self, resume: &Resume, title: &str) -> Result<Generated, Diagnostic> {
        let stored = resume.progress.get(ENTRY).map(|entry| serde_json::from_str::<Position>(entry)).transpose();
        let stored = stored.map_err(|error| Diagnostic::new(format!("the position of {title} is damaged: {error}")))?;
        self.is_tracked = true;
        let is_same = |it: &Position| it.rows == 0 || it.first_row == self.content.fingerprint(1);
        let Some(stored) = stored.filter(is_same) else { return Ok(self) };
        if stored.rows == 0 || stored.all_rows == self.content.fingerprint(stored.rows) {
            self.skip(&stored);
        } else if !resume.accepts_change {
            return Err(Diagnostic::new(format!(
                "the source {title} has been edited in the part that was already read"
            ))
            .help("add --accept-change to read all of it as new"));
        }
        Ok(self)
    }

    fn skip(&mut self, read: &Position) {
        while let Some(&size) = self.unread.front() {
            let skipped = size.min(read.rows - self.next_row);
            self.next_row += skipped;
            if skipped < size || (size == 0 && self.written_batches - self.unread.len() >= read.batches) {
                self.unread[0] -= skipped;
                break;
            }
            self.unread.pop_front();
        }
        self.batch = self.next_row..self.next_row;
    }

    /// The first partitions take one more row each, when the batch does not divide.
    fn end_of_partition(&self) -> u64 {
        let (size, partitions, through) =
            (self.batch.end - self.batch.start, u64::from(self.request.partitions), u64::from(self.partition) + 1);
        self.batch.start + size / partitions * through + (size % partitions).min(through)
    }
}

impl Reader for Generated {
    fn next_task(&mut self) -> Result<Option<Task>, IoError> {
        let own = self.request.share.owned(self.batch.end - self.batch.start);
        let (start, size) = (self.next_row.max(self.batch.start + own.start), self.request.morsel_rows as u64);
        if start >= self.batch.start + own.end {
            self.next_row = self.batch.end;
            return Ok(None);
        }
        while start >= self.end_of_partition() {
            self.partition += 1;
        }
        let end =
            self.end_of_partition().min(start.saturating_add(MORSELS_PER_TASK * size)).min(self.batch.start + own.end);
        self.next_row = end;
        let make_rows = self.make_rows.clone();
        let morsels = (start..end)
            .step_by(size as usize)
            .map(move |first| Ok(make_rows(first..end.min(first.saturating_add(size)))));
        Ok(Some(Task { partition: self.partition, path: String::new(), morsels: Box::new(morsels) }))
    }

    fn next_batch(&mut self) -> Result<bool, IoError> {
        let Some(unread) = self.unread.pop_front() else { return Ok(false) };
        let size = unread.min(self.request.batch_rows.unwrap_or(u64::MAX));
        if size < unread {
            self.unread.push_front(unread - size);
        }
        self.batch = self.batch.end..self.batch.end + size;
        (self.next_row, self.partition) = (self.batch.start, 0);
        self.has_news = self.is_tracked;
        Ok(true)
    }

    fn take_progress(&mut self) -> ProgressChanges {
        if !std::mem::take(&mut self.has_news) {
            return ProgressChanges::new();
        }
        let position = Position {
            rows: self.next_row,
            batches: self.written_batches - self.unread.len(),
            first_row: self.content.fingerprint(1),
            all_rows: self.content.fingerprint(self.next_row),
        };
        [(ENTRY.to_owned(), serde_json::to_string(&position).ok())].into()
    }
}
