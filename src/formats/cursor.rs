//! Cuts one file into slices, whatever its format. Call `find_row`, then `take` or `skip`, until the file ends.

use std::iter;

use super::columnar::ColumnarCursor;
use super::pushdown::SliceStatistics;
use super::text::{Chunk, TextCursor};
use super::{Body, Morsels, ReadRequest};
use crate::support::IoError;

/// The most that a slice may hold.
#[derive(Clone, Copy)]
pub enum Limit {
    Rows(u64),
    /// The rows that end within this many stored bytes.
    Bytes(u64),
}

impl Limit {
    pub const NONE: Limit = Limit::Bytes(u64::MAX);

    /// How many of these rows fit. Rows that are in memory have no stored bytes, so only a limit on rows holds them back.
    pub fn of_rows(self, rows: usize) -> usize {
        match self {
            Limit::Rows(limit) => limit.min(rows as u64) as usize,
            Limit::Bytes(_) => rows,
        }
    }
}

/// Consecutive rows, not yet decoded.
pub struct Slice {
    /// The number of rows. In a text file they are counted only under a [`Limit::Rows`].
    pub rows: u64,
    /// About how many stored bytes they stand for.
    pub bytes: u64,
    pub morsels: Morsels,
    /// Their text, if it has been read.
    pub records: Option<Chunk>,
    /// `None` if the rows have no lines or offsets.
    pub locator: Option<RowLocator>,
    pub statistics: SliceStatistics,
}

/// Says where one of the rows that a slice has given is in its source, as in `a.csv:12`. It is for errors, and may be slow.
pub type RowLocator = Box<dyn Fn(usize) -> Option<String> + Send>;

impl Slice {
    pub fn new(rows: u64, bytes: u64, morsels: Morsels) -> Slice {
        Slice { rows, bytes, morsels, records: None, locator: None, statistics: SliceStatistics::default() }
    }

    pub fn with_locator(self, locator: impl Fn(usize) -> Option<String> + Send + 'static) -> Slice {
        Slice { locator: Some(Box::new(locator)), ..self }
    }

    /// Rows and bytes that are passed over.
    pub fn skipped(rows: u64, bytes: u64) -> Slice {
        Slice::new(rows, bytes, Box::new(iter::empty()))
    }
}

/// What comes next in a file. Only a file that may be growing gives the last three.
#[derive(Clone, Copy, PartialEq)]
pub enum Found {
    Row,
    End,
    /// The end, after an unfinished row of this many bytes, which is held back.
    UnfinishedRow(u64),
    /// The end of compressed data that stops early.
    CutShort,
    /// The file was truncated while it was read. What has been given out is still right.
    Truncated,
}

pub enum FileCursor {
    Text(Box<TextCursor>),
    Columnar(Box<ColumnarCursor>),
}

impl FileCursor {
    /// At the start of a file that is complete. Nothing is read yet.
    pub fn new(body: Body, request: &ReadRequest) -> FileCursor {
        match body {
            Body::Text(text) => FileCursor::Text(Box::new(TextCursor::new(text, request))),
            Body::Columnar(file) => FileCursor::Columnar(Box::new(ColumnarCursor::new(file))),
        }
    }

    /// Reads on until there is something for [`FileCursor::take`].
    pub fn find_row(&mut self) -> Result<Found, IoError> {
        match self {
            FileCursor::Text(text) => text.find_row(),
            FileCursor::Columnar(columnar) => columnar.find_row(),
        }
    }

    pub fn take(&mut self, limit: Limit) -> Result<Slice, IoError> {
        match self {
            FileCursor::Text(text) => text.take(limit),
            FileCursor::Columnar(columnar) => columnar.take(limit),
        }
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        match self {
            FileCursor::Text(text) => text.take_notices(),
            FileCursor::Columnar(_) => Vec::new(),
        }
    }

    /// As [`FileCursor::take`], for rows that will not be decoded, and so need not always be read.
    pub fn skip(&mut self, limit: Limit) -> Result<Slice, IoError> {
        match self {
            FileCursor::Text(text) => text.skip(limit),
            FileCursor::Columnar(columnar) => columnar.skip(limit),
        }
    }
}
