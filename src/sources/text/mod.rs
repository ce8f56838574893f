//! What the text formats share: cutting files into chunks of whole records, and those into batches and partitions.
//!
//! A format says where its records end and decodes a [`Chunk`]. Bytes are read a `Block` at a time, and the `Cutter`
//! carries the unfinished record at the end of one block over to the next. The tasks of a plain file read their own
//! blocks, in parallel (`ranges`). Anything else is read in order by the reader itself. `rejecting` passes over
//! rows that are not valid text, and `survey` goes through a whole file to learn its types.

mod block;
mod chunk;
mod cutter;
mod line_ends;
mod ranges;
mod reader;
mod rejecting;
mod survey;
#[cfg(test)]
pub mod tests;

use std::sync::Arc;

pub use block::Block;
pub use chunk::{Chunk, Complaint, skip_lines, valid_utf8};
pub use cutter::{Cutter, Next};
pub use line_ends::{count_lines, line_ends, whole_lines, without_open_line_end};
pub use ranges::{Feed, RangedFile};
pub use reader::text_reader;
pub use rejecting::{split_at_bad_text, with_rejects};
pub use survey::{sample_bytes, survey_all};

use super::Morsels;
use super::file::SourceFile;

/// The longest record. It also keeps every position in a chunk within 32 bits.
pub const MAX_ROW_BYTES: usize = 64 << 20;

pub const MAX_FIELDS: usize = 100_000;

pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// How the records of one file are laid out, and what to decode of them. Every `text` starts where a record does.
pub trait TextFormat: Send + Sync {
    /// The length of the longest start of `text` that is whole records, or 0. More text may follow.
    ///
    /// Only one thread at a time can do this, so it should look at as little as it can.
    fn whole_records(&self, text: &[u8]) -> usize;

    /// As `whole_records`, for text that starts anywhere. `None` if the answer depends on what came before it.
    fn sure_record_end(&self, _text: &[u8]) -> Option<usize> {
        None
    }

    /// The length of the first `limit` rows and their number, or all of `text` and its rows if it has fewer.
    ///
    /// `text` is whole records, though the last of a file may lack its end. What gives no row is not counted.
    fn first_rows(&self, text: &[u8], limit: u64) -> (usize, u64);

    /// Called on the thread that runs the task.
    fn decode(self: Arc<Self>, chunk: Chunk) -> Morsels;

    /// Whether the end of a file, which is no whole record, is complete all the same.
    fn is_finished(&self, _last_record: &[u8]) -> bool {
        false
    }

    /// Whether many rows may need their line numbers, so that these are best counted on the way.
    fn numbers_lines(&self) -> bool {
        false
    }

    /// The likely cause of a record that is too long.
    fn long_row_help(&self) -> Option<String> {
        None
    }
}

pub struct TextFile {
    pub file: Arc<SourceFile>,
    /// The offset of the first record, after any header. At 0, a byte-order mark is dropped.
    pub start: u64,
    pub format: Arc<dyn TextFormat>,
}
