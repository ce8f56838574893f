//! From the blocks of one file, in order, to chunks of whole records.

use std::mem;
use std::sync::{Arc, OnceLock};

use arrow::buffer::Buffer;

use super::block::Block;
use super::chunk::UnreadPrefix;
use super::{BYTE_ORDER_MARK, Chunk, MAX_ROW_BYTES, RowError, TextFile, TextFormat};
use crate::support::IoError;

/// An unfinished record longer than this is not searched again for every block, which would take quadratic time.
const LONG_ROW_BYTES: usize = 1 << 20;

/// What comes after a block.
#[derive(Clone, Copy, PartialEq)]
pub enum AfterBlock {
    Block,
    /// Another partition, so no record that has ended may be left for later.
    Partition,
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
}

impl RecordCutter {
    pub fn new(text: &TextFile, lines_before: Option<u64>) -> RecordCutter {
        let mut position = Chunk { lines_before, ..Chunk::new(text.file.clone(), text.start, Vec::new(), false) };
        // Every rejected row needs its line number, so lines are counted on the way and not again for each.
        if lines_before.is_none() && text.format.has_rejects() {
            position.lines_before = Some(0);
            position.prefix = Some(Arc::new(UnreadPrefix { len: text.start, lines: OnceLock::new() }));
        }
        RecordCutter { format: text.format.clone(), carry: Vec::new(), position, searched: 0 }
    }

    /// What has been read and is no whole record yet.
    pub fn rest(&self) -> &[u8] {
        &self.carry
    }

    /// The records that end in this block, if any do.
    pub fn cut(&mut self, mut block: Block, next: AfterBlock) -> Result<Option<Chunk>, IoError> {
        let bytes = if block.prepend(&self.carry) {
            self.carry.clear();
            block.into_buffer()
        } else {
            self.carry.extend_from_slice(block.bytes());
            let next_search = (self.searched + self.searched / 2).min(MAX_ROW_BYTES);
            if next == AfterBlock::Block && self.searched > LONG_ROW_BYTES && self.carry.len() <= next_search {
                return Ok(None);
            }
            Buffer::from_vec(mem::take(&mut self.carry))
        };
        let ends_file = next == AfterBlock::EndOfFile;
        let mut rest = Chunk { bytes, ends_file, ..self.position.clone() };
        if rest.offset == 0 && rest.bytes.starts_with(BYTE_ORDER_MARK) {
            rest.split_off_front(BYTE_ORDER_MARK.len());
        }
        let whole = if ends_file { rest.bytes.len() } else { self.format.whole_records(&rest.bytes) };
        let chunk = if whole > 0 { Some(rest.split_off_front(whole)) } else { None };
        if let Some(chunk) = &chunk {
            self.check_row_lengths(chunk)?;
        } else if rest.bytes.len() > MAX_ROW_BYTES {
            return Err(self.row_too_long(&rest, 0));
        }
        self.carry.extend_from_slice(&rest.bytes);
        (self.position.offset, self.position.lines_before) = (rest.offset, rest.lines_before);
        self.searched = rest.bytes.len();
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
        chunk.error(RowError::new(position, message, self.format.long_row_help()))
    }
}
