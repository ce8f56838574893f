//! From the blocks of one file, in order, to chunks of whole records.
//!
//! A record that has not ended within [`MAX_ROW_BYTES`] stops the run, unless the source has `rejects:`. Then the cutter
//! drops its bytes as they come, and gives a chunk that only stands for it. No record is judged by more than that many
//! bytes, so the verdict is the same wherever blocks end.

use std::mem;
use std::sync::{Arc, OnceLock};

use arrow::buffer::Buffer;

use super::block::Block;
use super::chunk::UnreadPrefix;
use super::{BYTE_ORDER_MARK, Chunk, MAX_ROW_BYTES, RecordEndFinder, RowError, TextFile, TextFormat};
use super::{whole_lines, without_open_line_end};
use crate::support::IoError;

/// An unfinished record longer than this is not searched again for every block, which would take quadratic time.
const LONG_ROW_BYTES: usize = 1 << 20;

/// In a growing file, a quote is stray once this many bytes of whole lines follow it and none closes it.
const STRAY_QUOTE_BYTES: usize = 1 << 20;

/// What comes after a block.
#[derive(Clone, Copy, PartialEq)]
pub enum AfterBlock {
    Block,
    /// Another partition, so no record that has ended may be left for later.
    Partition,
    /// The end of what has been written of a growing file.
    EndSoFar,
    EndOfFile,
}

pub struct RecordCutter {
    format: Arc<dyn TextFormat>,
    /// What has been read and not given out.
    carry: Vec<u8>,
    /// An empty chunk at the place in the file where `carry` starts.
    position: Chunk,
    /// How much of `carry` is known to hold no whole record.
    searched: usize,
    oversized: Option<OversizedRow>,
}

/// A row over the limit, whose end has yet to come.
struct OversizedRow {
    excerpt: Chunk,
    find_end: RecordEndFinder,
}

impl RecordCutter {
    pub fn new(text: &TextFile, lines_before: Option<u64>) -> RecordCutter {
        let mut position = Chunk { lines_before, ..Chunk::new(text.file.clone(), text.start, Vec::new(), false) };
        // Every rejected row needs its line number, so lines are counted on the way and not again for each.
        if lines_before.is_none() && text.format.has_rejects() {
            position.lines_before = Some(0);
            position.prefix = Some(Arc::new(UnreadPrefix { len: text.start, lines: OnceLock::new() }));
        }
        RecordCutter { format: text.format.clone(), carry: Vec::new(), position, searched: 0, oversized: None }
    }

    /// At the end of a growing file, how many bytes must wait for more, or `None` if what is left is complete.
    /// It is 0 if nothing that is left would give a row.
    pub fn unfinished_bytes(&self) -> Option<u64> {
        let (rest, format) = (&self.carry[..], &self.format);
        if let Some(row) = &self.oversized {
            return Some(self.position.offset - row.excerpt.offset + rest.len() as u64);
        }
        if format.skipped_last_rows() > 0 {
            let unfinished = &rest[format.whole_records(rest)..];
            return Some(if whole_lines(unfinished) == 0 { 0 } else { rest.len() as u64 });
        }
        if format.is_padding(rest) {
            Some(0)
        } else if format.is_finished(rest) {
            None
        } else {
            Some(rest.len() as u64)
        }
    }

    /// The records that end in this block. They are one chunk or none, except around a row over the limit.
    pub fn cut(&mut self, mut block: Block, next: AfterBlock) -> Result<Vec<Chunk>, IoError> {
        let mut chunks = Vec::new();
        let bytes = if block.prepend(&self.carry) {
            self.carry.clear();
            block.into_buffer()
        } else {
            self.carry.extend_from_slice(block.bytes());
            let next_search = (self.searched + self.searched / 2).min(MAX_ROW_BYTES);
            if next == AfterBlock::Block && self.searched > LONG_ROW_BYTES && self.carry.len() <= next_search {
                return Ok(chunks);
            }
            Buffer::from_vec(mem::take(&mut self.carry))
        };
        let mut rest = Chunk { bytes, ends_file: next == AfterBlock::EndOfFile, ..self.position.clone() };
        if rest.offset == 0 && rest.bytes.starts_with(BYTE_ORDER_MARK) {
            rest.split_off_front(BYTE_ORDER_MARK.len());
        }
        chunks.extend(self.pass_oversized_row(&mut rest));
        while rest.bytes.len() > MAX_ROW_BYTES {
            chunks.extend(self.cut_within_limit(&mut rest)?);
        }
        if self.oversized.is_none() {
            let len = self.ready_len(&rest.bytes, next);
            if len > 0 {
                chunks.push(rest.split_off_front(len));
            }
        }
        (self.position.offset, self.position.lines_before) = (rest.offset, rest.lines_before);
        self.searched = rest.bytes.len();
        if rest.bytes.len() > LONG_ROW_BYTES {
            // A long unfinished record is mostly the old carry, which need not be copied.
            self.carry = rest.bytes.into_vec().unwrap_or_else(|shared| shared.to_vec());
        } else {
            self.carry.extend_from_slice(&rest.bytes);
        }
        Ok(chunks)
    }

    /// How much of the text can be given out: its whole records, but for those that may be the file's skipped last rows.
    fn ready_len(&self, text: &[u8], next: AfterBlock) -> usize {
        let format = &*self.format;
        let whole = match next {
            AfterBlock::Block | AfterBlock::Partition => format.whole_records(text),
            AfterBlock::EndSoFar => whole_records_so_far(format, text),
            AfterBlock::EndOfFile => text.len(),
        };
        let mut skipped = format.skipped_last_rows();
        if skipped > 0 && format.has_row(&text[whole..]) {
            skipped -= 1;
        }
        without_last_rows(format, &text[..whole], skipped)
    }

    /// Takes some records, or a row over the limit, from text that is longer than the limit.
    fn cut_within_limit(&mut self, rest: &mut Chunk) -> Result<Option<Chunk>, IoError> {
        let start = &rest.bytes[..MAX_ROW_BYTES];
        let mut len = self.ready_len(start, AfterBlock::Block);
        if len == 0 {
            len = self.format.whole_records(start);
        }
        if len == 0 {
            len = self.format.likely_stray_record(start).unwrap_or(0);
        }
        if len > 0 {
            return Ok(Some(rest.split_off_front(len)));
        }
        if !self.format.has_rejects() {
            return Err(rest.error(RowError::new(0, oversized_message(), self.format.long_row_help())));
        }
        self.oversized = Some(OversizedRow { excerpt: rest.excerpt(), find_end: self.format.record_end_finder(start) });
        Ok(self.pass_oversized_row(rest))
    }

    /// Drops what the text holds of a row over the limit. Gives the chunk that stands for the row, once that has ended.
    fn pass_oversized_row(&mut self, rest: &mut Chunk) -> Option<Chunk> {
        let row = self.oversized.as_mut()?;
        let text = if rest.ends_file { &rest.bytes[..] } else { without_open_line_end(&rest.bytes) };
        let (end, len) = ((row.find_end)(text), text.len());
        rest.split_off_front(end.unwrap_or(len));
        if end.is_none() && !rest.ends_file {
            return None;
        }
        let excerpt = self.oversized.take()?.excerpt;
        Some(Chunk { oversized_len: Some(rest.offset - excerpt.offset), ..excerpt })
    }
}

pub fn oversized_message() -> String {
    format!("the row is longer than the limit of {} MiB", MAX_ROW_BYTES >> 20)
}

/// As [`TextFormat::whole_records`], for text that reaches the end of a growing file.
pub fn whole_records_so_far(format: &dyn TextFormat, text: &[u8]) -> usize {
    let whole = format.whole_records(text);
    let rest = &text[whole..];
    match format.stray_record(rest) {
        Some(len) if whole_lines(&rest[len..]) >= STRAY_QUOTE_BYTES => whole + len + format.whole_records(&rest[len..]),
        _ => whole,
    }
}

/// The length of some whole records without the last `count` rows.
pub fn without_last_rows(format: &dyn TextFormat, records: &[u8], count: u64) -> usize {
    if count == 0 {
        return records.len();
    }
    let (_, rows) = format.first_rows(records, u64::MAX);
    if rows > count { format.first_rows(records, rows - count).0 } else { 0 }
}
