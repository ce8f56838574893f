//! The sources that need no file: `range`, `rows` and `batches`. Each is one split.
//!
//! A checkpoint knows one as it knows a file: by its first row, and by all that was read of it.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{BatchSize, Divisibility, Progress, ProgressChanges, Resume, Split, SplitReader, UnreadSplits, Waiting};
use crate::compute::select;
use crate::compute::stored_text::rows_as_text;
use crate::data::Rows;
use crate::formats::{Limit, ReadRequest, Slice};
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;

const MORSELS_PER_TASK: usize = 4;

/// The one entry of its progress.
const ENTRY: &str = "position";

/// A stored format.
#[derive(Serialize, Deserialize)]
struct Position {
    rows: u64,
    /// How many of the batches that the program wrote have been read, which matters for the empty ones.
    batches: usize,
    /// The hashes of the first row, and of all that were read.
    first_row: u64,
    all_rows: u64,
}

/// How many rows of such a source a checkpoint has counted.
pub fn rows_read(progress: &Progress) -> u64 {
    let position = progress.get(ENTRY).and_then(|entry| serde_json::from_str::<Position>(entry).ok());
    position.map_or(0, |position| position.rows)
}

enum Content {
    Range { start: i64 },
    Literal(Rows),
}

impl Content {
    /// A hash of its first rows.
    fn fingerprint(&self, rows: u64) -> u64 {
        match self {
            Content::Range { start } => xxh3_64(start.to_string().as_bytes()),
            Content::Literal(all) => {
                let names: Vec<String> = (0..all.columns.len()).map(|column| column.to_string()).collect();
                xxh3_64(&rows_as_text(&names, &all.slice(0, all.len.min(rows as usize))))
            }
        }
    }

    fn rows(&self, columns: &[usize], first: u64, len: usize) -> Rows {
        match self {
            Content::Range { start } => {
                let first = start.wrapping_add_unsigned(first);
                let column =
                    |_| Arc::new(Int64Array::from_iter_values((0..len as i64).map(|row| first + row))) as ArrayRef;
                Rows::new(columns.iter().map(column).collect(), len)
            }
            Content::Literal(all) => all.select(columns).slice(first as usize, len),
        }
    }
}

pub struct Generated {
    content: Arc<Content>,
    columns: Arc<[usize]>,
    morsel_rows: usize,
    /// How many batches the program wrote.
    written_batches: usize,
    /// How many rows are left of each unfinished batch.
    unread: VecDeque<u64>,
    next_row: u64,
    is_tracked: bool,
    has_unsaved_position: bool,
}

impl Generated {
    pub fn range(start: i64, end: i64, request: &ReadRequest) -> Generated {
        Generated::new(Content::Range { start }, [end.max(start).abs_diff(start)].into(), request)
    }

    pub fn literal(batches: &[Rows], request: &ReadRequest) -> Generated {
        let sizes = batches.iter().map(|rows| rows.len as u64).collect();
        Generated::new(Content::Literal(select::concat_rows(batches)), sizes, request)
    }

    fn new(content: Content, unread: VecDeque<u64>, request: &ReadRequest) -> Generated {
        Generated {
            content: Arc::new(content),
            columns: request.columns.as_slice().into(),
            morsel_rows: request.morsel_rows,
            written_batches: unread.len(),
            unread,
            next_row: 0,
            is_tracked: false,
            has_unsaved_position: false,
        }
    }

    /// Skips what was read before. If the first row has changed, this is another source, and all of it is new.
    pub fn resume(&mut self, resume: &Resume, title: &str) -> Result<(), Diagnostic> {
        self.is_tracked = true;
        let Some(entry) = resume.progress.get(ENTRY) else { return Ok(()) };
        let stored: Position = serde_json::from_str(entry)
            .map_err(|error| Diagnostic::new(format!("the position of {title} is damaged: {error}")))?;
        if stored.rows > 0 && stored.first_row != self.content.fingerprint(1) {
            return Ok(());
        }
        if stored.rows == 0 || stored.all_rows == self.content.fingerprint(stored.rows) {
            self.seek(&stored);
        } else if !resume.accepts_change {
            let message = format!("the source {title} has been edited in the part that was already read");
            return Err(Diagnostic::new(message).help("add --accept-change to read all of it as new"));
        }
        Ok(())
    }

    fn seek(&mut self, position: &Position) {
        while let Some(&size) = self.unread.front() {
            let skipped = size.min(position.rows - self.next_row);
            self.advance(skipped);
            let is_new_empty_batch = size == 0 && self.batches_read() >= position.batches;
            if skipped < size || is_new_empty_batch {
                break;
            }
            self.unread.pop_front();
        }
    }

    fn batches_read(&self) -> usize {
        self.written_batches - self.unread.len()
    }

    fn advance(&mut self, rows: u64) {
        self.next_row += rows;
        self.unread[0] -= rows;
    }
}

impl SplitReader for Generated {
    fn start_batch(&mut self) -> Result<Option<Waiting>, IoError> {
        Ok(self.unread.front().map(|&rows| Waiting::ExactRows(rows)))
    }

    fn next_split(&mut self) -> Result<Option<Split>, IoError> {
        Ok(Some(Split::new(0, String::new(), Divisibility::Divisible)))
    }

    fn take(&mut self, limit: Limit) -> Result<Slice, IoError> {
        let (content, columns, morsel_rows) = (self.content.clone(), self.columns.clone(), self.morsel_rows);
        let (first, len) = (self.next_row, limit.of_rows(MORSELS_PER_TASK * morsel_rows));
        self.advance(len as u64);
        let morsel = move |at: usize| Ok(content.rows(&columns, first + at as u64, morsel_rows.min(len - at)));
        Ok(Slice::new(len as u64, 0, Box::new((0..len).step_by(morsel_rows).map(morsel))))
    }

    fn skip(&mut self, limit: Limit) -> Result<Slice, IoError> {
        let rows = limit.of_rows(usize::MAX) as u64;
        self.advance(rows);
        Ok(Slice::skipped(rows, 0))
    }

    fn end_batch(&mut self, _: &BatchSize) {
        if self.unread[0] == 0 {
            self.unread.pop_front();
        }
        self.has_unsaved_position = self.is_tracked;
    }

    fn take_unread_splits(&mut self) -> UnreadSplits {
        UnreadSplits::as_of_now(if self.unread.is_empty() { None } else { Some(0) })
    }

    fn is_replicated(&self) -> bool {
        true
    }

    fn take_progress(&mut self) -> ProgressChanges {
        if !std::mem::take(&mut self.has_unsaved_position) {
            return ProgressChanges::new();
        }
        let position = Position {
            rows: self.next_row,
            batches: self.batches_read(),
            first_row: self.content.fingerprint(1),
            all_rows: self.content.fingerprint(self.next_row),
        };
        [(ENTRY.to_owned(), serde_json::to_string(&position).ok())].into()
    }
}
