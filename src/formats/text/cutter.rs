//! From the blocks of one file, in order, to chunks of whole records.

use std::mem;
use std::sync::{Arc, OnceLock};

use arrow::buffer::Buffer;

use super::block::Block;
use super::chunk::Uncounted;
use super::{BYTE_ORDER_MARK, Chunk, MAX_ROW_BYTES, TextFile, TextFormat};
use crate::storage::InputFile;
use crate::support::IoError;

/// An unfinished record longer than this is not searched again for every block, which would take quadratic time.
const LONG_ROW_BYTES: usize = 1 << 20;

/// What comes after a block.
#[derive(Clone, Copy, PartialEq)]
pub enum Next {
    Block,
    /// Another partition, so no record that has ended may be left for later.
    Partition,
    EndOfFile,
}

pub struct RecordCutter {
    file: Arc<InputFile>,
    format: Arc<dyn TextFormat>,
    /// What has been read and not given out, and its place in the file.
    carry: Vec<u8>,
    offset: u64,
    lines_before: Option<u64>,
    uncounted: Option<Arc<Uncounted>>,
    /// How much of `carry` is known to hold no whole record.
    searched: usize,
}

impl RecordCutter {
    pub fn new(text: &TextFile, lines_before: Option<u64>) -> RecordCutter {
        let (file, format) = (text.file.clone(), text.format.clone());
        let starts_counting = lines_before.is_none() && format.numbers_lines();
        let uncounted = starts_counting.then(|| Arc::new(Uncounted { len: text.start, lines: OnceLock::new() }));
        let lines_before = lines_before.or(starts_counting.then_some(0));
        RecordCutter { file, format, carry: Vec::new(), offset: text.start, lines_before, uncounted, searched: 0 }
    }

    /// What has been read and is no whole record yet.
    pub fn rest(&self) -> &[u8] {
        &self.carry
    }

    /// The records that end in this block, if any do.
    pub fn cut(&mut self, mut block: Block, next: Next) -> Result<Option<Chunk>, IoError> {
        let bytes = if block.prepend(&self.carry) {
            self.carry.clear();
            block.into_buffer()
        } else {
            self.carry.extend_from_slice(block.bytes());
            let next_search = (self.searched + self.searched / 2).min(MAX_ROW_BYTES);
            if next == Next::Block && self.searched > LONG_ROW_BYTES && self.carry.len() <= next_search {
                return Ok(None);
            }
            Buffer::from_vec(mem::take(&mut self.carry))
        };
        let ends_file = next == Next::EndOfFile;
        let mut rest = Chunk {
            bytes,
            file: self.file.clone(),
            offset: self.offset,
            lines_before: self.lines_before,
            uncounted: self.uncounted.clone(),
            ends_file,
        };
        if rest.offset == 0 && rest.bytes.starts_with(BYTE_ORDER_MARK) {
            rest.split_off_front(BYTE_ORDER_MARK.len());
        }
        let whole = if ends_file { rest.bytes.len() } else { self.format.whole_records(&rest.bytes) };
        let chunk = (whole > 0).then(|| rest.split_off_front(whole));
        if let Some(chunk) = &chunk {
            self.check_row_lengths(chunk)?;
        } else if rest.bytes.len() > MAX_ROW_BYTES {
            return Err(self.row_too_long(&rest, 0));
        }
        self.carry.extend_from_slice(&rest.bytes);
        (self.offset, self.lines_before, self.searched) = (rest.offset, rest.lines_before, rest.bytes.len());
        Ok(chunk)
    }

    fn check_row_lengths(&self, chunk: &Chunk) -> Result<(), IoError> {
        let mut start = 0;
        while chunk.bytes.len() - start > MAX_ROW_BYTES {
            let (len, rows) = self.format.first_rows(&chunk.bytes[start..], 1);
            if rows > 0 && len > MAX_ROW_BYTES {
                return Err(self.row_too_long(chunk, start));
            }
            start += len;
        }
        Ok(())
    }

    fn row_too_long(&self, chunk: &Chunk, position: usize) -> IoError {
        let message = format!("the row is longer than the limit of {} MiB", MAX_ROW_BYTES >> 20);
        chunk.bad_row(position, message, self.format.long_row_help())
    }
}
