//! Going through a text file's records, from its start or from where an earlier run stopped.
//!
//! Where rows must be counted, or the file is not seekable, it is read here, in order. Otherwise its slices are only
//! ranges of bytes, which their tasks read in parallel.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::{iter, mem};

use super::block::Block;
use super::cutter::{AfterBlock, RecordCutter};
use super::locate::locate_row;
use super::ranges::RangeReader;
use super::{Chunk, MAX_ROW_BYTES, TAIL_BYTES, TextFile, TextFormat, skip_lines};
use crate::formats::{Found, Limit, ReadRequest, Slice};
use crate::storage::Stream;
use crate::support::IoError;

/// With fewer chunks left of a growing file than this, handing them to tasks would not pay.
const MIN_PARALLEL_CHUNKS: u64 = 4;

/// Watches the reading of a file that others may change meanwhile. It is called from any thread.
pub trait ReadObserver: Send + Sync {
    /// Asked after each read. If the file has been truncated, what was read is thrown away.
    fn is_intact(&self) -> bool;

    /// Is shown all text that is given out or passed over, in order.
    fn on_chunk(&self, chunk: &Chunk);
}

impl dyn ReadObserver {
    /// Shows a chunk's text. A row over the limit was not kept, and may not be shown until it has ended, so it is read
    /// again here.
    pub(super) fn observe(&self, chunk: &Chunk) -> Result<(), IoError> {
        const PIECE_BYTES: u64 = 1 << 20;
        let Some(len) = chunk.oversized_len else {
            self.on_chunk(chunk);
            return Ok(());
        };
        let (file, end) = (&chunk.file, chunk.offset + len);
        let mut stream = file.open_at(chunk.offset)?;
        for offset in (chunk.offset..end).step_by(PIECE_BYTES as usize) {
            let mut piece = vec![0; PIECE_BYTES.min(end - offset) as usize];
            if stream.read_exact(&mut piece).is_err() || !self.is_intact() {
                return Err(file.bad_file("the file changed while it was being read"));
            }
            self.on_chunk(&Chunk::new(file.clone(), offset, piece, false));
        }
        Ok(())
    }
}

/// How to read a file that may still be being written.
pub struct Growing {
    pub observer: Arc<dyn ReadObserver>,
    /// Whether a last row that lacks its end is read as it is, and not held back.
    pub is_final: bool,
}

pub struct TextCursor {
    text: TextFile,
    chunk_bytes: usize,
    /// `None` if the file is complete.
    growing: Option<Growing>,
    /// Whether slices may be left for their tasks to read.
    may_defer_reading: bool,
    /// Whether a row is given out as soon as it has ended, however long it is.
    flushes_every_row: bool,
    input: Input,
    /// How far the file has been read, or left for tasks to read.
    read_to: u64,
    /// How far slices have accounted for it, which may be into the middle of a row.
    taken_to: u64,
    /// Whole records that have been read and not given out.
    pending: VecDeque<Chunk>,
    /// The last bytes that were read, if the format checks the end of the file.
    tail: Vec<u8>,
    notices: Vec<String>,
}

#[expect(clippy::large_enum_variant, reason = "an open file has just one")]
enum Input {
    Unopened,
    InOrder(Stream, RecordCutter),
    Ranges(Arc<RangeReader>),
    Ended(Found),
}

impl TextCursor {
    /// At the start of a complete file. If that is seekable, the bytes of its slices add up to its size.
    pub fn new(text: TextFile, request: &ReadRequest) -> TextCursor {
        TextCursor {
            chunk_bytes: request.chunk_bytes.clamp(1, MAX_ROW_BYTES),
            growing: None,
            may_defer_reading: request.batch_rows.is_none(),
            flushes_every_row: false,
            input: Input::Unopened,
            read_to: text.start,
            taken_to: 0,
            pending: VecDeque::new(),
            tail: Vec::new(),
            notices: Vec::new(),
            text,
        }
    }

    /// In a growing file, of which `stream` gives the content from `text.start` on.
    pub fn resume(text: TextFile, stream: Stream, growing: Growing, request: &ReadRequest) -> TextCursor {
        TextCursor {
            growing: Some(growing),
            // Other processes are assigned only text that has been read.
            may_defer_reading: request.batch_rows.is_none() && request.share.count == 1,
            input: Input::InOrder(stream, RecordCutter::new(&text, None)),
            taken_to: text.start,
            ..TextCursor::new(text, request)
        }
    }

    /// For [`TextCursor::next_chunk`] on a followed pipe, where the next block may never come.
    pub fn prompt(self) -> TextCursor {
        TextCursor { flushes_every_row: true, ..self }
    }

    /// Unknown unless the file is seekable.
    fn bytes_left(&self) -> Option<u64> {
        if self.text.file.is_seekable() { Some(self.text.file.size.saturating_sub(self.read_to)) } else { None }
    }

    pub fn find_row(&mut self) -> Result<Found, IoError> {
        if let Input::Unopened = self.input
            && self.may_defer_reading
        {
            // The file may be another process's to read, so it is not opened to make sure.
            return Ok(if self.bytes_left() == Some(0) { Found::End } else { Found::Row });
        }
        self.read_until_row()
    }

    /// The next whole records, read in order.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk>, IoError> {
        self.read_until_row()?;
        Ok(self.pending.pop_front())
    }

    /// The warnings about the end of the file, once that has been read.
    pub fn take_notices(&mut self) -> Vec<String> {
        mem::take(&mut self.notices)
    }

    fn read_until_row(&mut self) -> Result<Found, IoError> {
        loop {
            while let Some(chunk) = self.pending.front() {
                if self.text.format.has_row(&chunk.bytes) {
                    return Ok(Found::Row);
                }
                self.observe(chunk)?;
                self.pending.pop_front();
            }
            let is_at_end = self.bytes_left() == Some(0);
            // After an error the input stays ended, so that nothing more is read.
            self.input = match mem::replace(&mut self.input, Input::Ended(Found::End)) {
                Input::Unopened => self.open()?,
                Input::InOrder(_, cutter) if is_at_end => self.read_end(cutter)?,
                Input::InOrder(stream, cutter) => self.read_block(stream, cutter)?,
                Input::Ranges(ranges) if !is_at_end => {
                    self.input = Input::Ranges(ranges);
                    return Ok(Found::Row);
                }
                // The last range of a complete file has its last row.
                Input::Ranges(_) if self.growing.is_none() => Input::Ended(Found::End),
                Input::Ranges(ranges) => match ranges.finish() {
                    Some(cutter) => self.read_end(cutter)?,
                    None => Input::Ended(Found::Truncated),
                },
                Input::Ended(found) => {
                    self.input = Input::Ended(found);
                    return Ok(found);
                }
            };
        }
    }

    fn open(&self) -> Result<Input, IoError> {
        let file = &self.text.file;
        let mut stream = file.open()?;
        let lines = skip_lines(&mut stream, self.text.start).map_err(|error| file.failed(error))?;
        // A seekable file's lines are counted only if an error needs its line number.
        let lines_before = if file.is_seekable() { None } else { Some(lines) };
        Ok(Input::InOrder(stream, RecordCutter::new(&self.text, lines_before)))
    }

    fn read_block(&mut self, mut stream: Stream, mut cutter: RecordCutter) -> Result<Input, IoError> {
        let len = self.bytes_left().unwrap_or(u64::MAX).min(self.chunk_bytes as u64);
        let block = fill(&mut stream, Block::new(len as usize), self.text.file.is_pipe());
        if self.growing.as_ref().is_some_and(|growing| !growing.observer.is_intact()) {
            return Ok(Input::Ended(Found::Truncated));
        }
        let block = match block {
            Ok(block) if block.bytes().is_empty() => return self.read_end(cutter),
            Ok(block) => block,
            Err(error) if error.kind() == ErrorKind::UnexpectedEof && self.growing.is_some() => {
                return Ok(Input::Ended(Found::CutShort));
            }
            Err(error) => return Err(self.text.file.failed(error)),
        };
        self.read_to += block.bytes().len() as u64;
        let must_flush = self.flushes_every_row && memchr::memchr2(b'\n', b'\r', block.bytes()).is_some();
        if self.text.format.checks_end() {
            self.tail.extend_from_slice(&block.bytes()[block.bytes().len().saturating_sub(TAIL_BYTES)..]);
            self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        }
        self.pending.extend(cutter.cut(block, if must_flush { AfterBlock::Partition } else { AfterBlock::Block })?);
        Ok(Input::InOrder(stream, cutter))
    }

    fn read_end(&mut self, mut cutter: RecordCutter) -> Result<Input, IoError> {
        let warnings = self.text.format.end_warnings(&mem::take(&mut self.tail));
        self.notices.extend(warnings.iter().map(|warning| format!("{}: {warning}", self.text.file.name)));
        if let Some(growing) = &self.growing {
            self.pending.extend(cutter.cut(Block::new(0), AfterBlock::EndSoFar)?);
            if !self.pending.is_empty() {
                return Ok(Input::InOrder(Box::new(io::empty()), cutter));
            }
            match cutter.unfinished_bytes() {
                Some(0) => return Ok(Input::Ended(Found::End)),
                Some(bytes) if !growing.is_final => return Ok(Input::Ended(Found::UnfinishedRow(bytes))),
                _ => {}
            }
        }
        self.pending.extend(cutter.cut(Block::new(0), AfterBlock::EndOfFile)?);
        Ok(Input::Ended(Found::End))
    }

    fn observe(&self, chunk: &Chunk) -> Result<(), IoError> {
        match &self.growing {
            Some(growing) => growing.observer.observe(chunk),
            None => Ok(()),
        }
    }

    pub fn take(&mut self, limit: Limit) -> Result<Slice, IoError> {
        if let Input::Unopened = self.input
            && !self.text.file.is_seekable()
            && self.read_until_row()? != Found::Row
        {
            return Ok(Slice::skipped(0, 0));
        }
        match (self.pending.pop_front(), limit) {
            (Some(pending), _) => self.take_pending(pending, limit),
            (None, Limit::Bytes(bytes)) => self.take_range(bytes),
            (None, Limit::Rows(_)) => unreachable!("rows that are counted have been read"),
        }
    }

    pub fn skip(&mut self, limit: Limit) -> Result<Slice, IoError> {
        let Limit::Bytes(limit) = limit else { return self.take(limit) };
        if !self.text.file.is_seekable() {
            self.input = Input::Ended(Found::End);
            return Ok(Slice::skipped(0, 0));
        }
        let bytes = limit.min(self.text.file.size - self.taken_to);
        self.taken_to += bytes;
        self.read_to = self.read_to.max(self.taken_to);
        self.input = Input::Unopened;
        Ok(Slice::skipped(0, bytes))
    }

    fn take_pending(&mut self, mut pending: Chunk, limit: Limit) -> Result<Slice, IoError> {
        let format = self.text.format.clone();
        let (mut slice, end) = match limit {
            Limit::Rows(_) => (take_records(&format, &mut pending, limit), pending.offset),
            Limit::Bytes(bytes) => {
                let limit_end = self.taken_to.saturating_add(bytes);
                let pending_end = pending.offset + pending.file_len();
                let mut len = pending.bytes.len();
                if limit_end < pending_end && pending.oversized_len.is_some() {
                    len = 0;
                } else if limit_end < pending_end {
                    len = format.whole_records(&pending.bytes[..limit_end.saturating_sub(pending.offset) as usize]);
                }
                // No partition may end within what has been read, since tasks would not know of it.
                if self.read_to < limit_end {
                    self.defer_reading();
                }
                (slice_of(&format, pending.split_off_front(len), 0), limit_end.min(pending_end))
            }
        };
        if let Some(records) = &slice.records {
            self.observe(records)?;
        }
        self.pending.push_front(pending);
        slice.bytes = end.saturating_sub(self.taken_to);
        self.taken_to += slice.bytes;
        Ok(slice)
    }

    /// Leaves the rest of a growing file for tasks to read, if that pays.
    fn defer_reading(&mut self) {
        let is_large = self.bytes_left() >= Some(MIN_PARALLEL_CHUNKS * self.chunk_bytes as u64);
        let (Some(growing), Some(handle)) = (&self.growing, &self.text.file.handle) else { return };
        self.input = match mem::replace(&mut self.input, Input::Unopened) {
            Input::InOrder(_, cutter) if is_large && self.may_defer_reading => {
                Input::Ranges(RangeReader::new(&self.text, handle.clone(), Some(growing.observer.clone()), cutter))
            }
            input => input,
        };
    }

    fn take_range(&mut self, limit: u64) -> Result<Slice, IoError> {
        let (start, size) = (self.read_to, self.text.file.size);
        let limit_end = self.taken_to.saturating_add(limit);
        let end = limit_end.min(size).min(start + self.chunk_bytes as u64);
        let bytes = end - mem::replace(&mut self.taken_to, end);
        if end <= start {
            // The limit falls within the header.
            return Ok(Slice::skipped(0, bytes));
        }
        let ranges = match &self.input {
            Input::Ranges(ranges) => ranges.clone(),
            _ => RangeReader::open(&self.text, start, self.chunk_bytes)?,
        };
        let next = if end == size && self.growing.is_none() {
            AfterBlock::EndOfFile
        } else if end == limit_end {
            AfterBlock::Partition
        } else {
            AfterBlock::Block
        };
        let slice = ranges.slice(start, (end - start) as usize, next);
        self.input = Input::Ranges(ranges);
        self.read_to = end;
        Ok(Slice { bytes, ..slice })
    }
}

/// Splits as many rows off a chunk as a limit on rows allows, or all of them.
pub fn take_records(format: &Arc<dyn TextFormat>, chunk: &mut Chunk, limit: Limit) -> Slice {
    let (len, rows) = match limit {
        Limit::Rows(rows) => format.first_rows(&chunk.bytes, rows),
        Limit::Bytes(_) => (chunk.bytes.len(), 0),
    };
    slice_of(format, chunk.split_off_front(len), rows)
}

fn slice_of(format: &Arc<dyn TextFormat>, chunk: Chunk, rows: u64) -> Slice {
    let (format, bytes, records) = (format.clone(), chunk.bytes.len() as u64, Some(chunk.clone()));
    let located = (format.clone(), chunk.clone());
    let morsels = Box::new(iter::once_with(move || format.decode(chunk)).flatten());
    Slice { records, ..Slice::new(rows, bytes, morsels) }
        .with_locator(move |row| locate_row(&located.0, &located.1, row))
}

/// The block is cut short only where the stream ends, or to what a pipe has now.
fn fill(stream: &mut Stream, mut block: Block, is_pipe: bool) -> io::Result<Block> {
    let mut filled = 0;
    while filled < block.bytes().len() && !(is_pipe && filled > 0) {
        match stream.read(&mut block.bytes_mut()[filled..]) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    block.truncate(filled);
    Ok(block)
}
