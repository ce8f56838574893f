//! What the text formats share: cutting a file into chunks of whole records.
//!
//! A format is a [`TextFormat`]: it says where its records end, and decodes a [`Chunk`] of them. Bytes are read a block
//! at a time, wherever that falls, and the cutter carries the unfinished record over to the next:
//!
//! ```text
//! blocks   a,1⏎b,2⏎c   ,3⏎d,4⏎e,   5⏎
//! chunks   a,1⏎b,2⏎    c,3⏎d,4⏎    e,5⏎
//! ```
//!
//! Only the cutting goes in order. Chunks decode on any thread, and the blocks of a seekable file are read on any too.

mod bad_text;
mod block;
mod chunk;
mod cursor;
mod cutter;
mod line_ends;
mod locate;
mod ranges;
mod sample;

use std::sync::Arc;

pub use self::bad_text::split_at_bad_text;
pub use self::chunk::{Chunk, RowError, skip_lines, valid_utf8};
pub use self::cursor::{Growing, ReadObserver, TextCursor, take_records};
pub use self::cutter::{whole_records_so_far, without_last_rows};
pub use self::line_ends::{count_lines, line_end_finder, line_ends, whole_lines, without_open_line_end};
pub use self::sample::{sample_all, sample_bytes, summarize};
use super::Morsels;
use crate::storage::InputFile;

/// The longest record. It also keeps every position in a chunk within 32 bits.
pub const MAX_ROW_BYTES: usize = 64 << 20;

pub const MAX_FIELDS: usize = 100_000;

/// How much of the end of a file is looked at for rows that are no data.
pub const TAIL_BYTES: usize = 32 << 10;

pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text)
}

/// Is given a record piece by piece, and says where in a piece it ends. No piece ends within a CRLF.
pub type RecordEndFinder = Box<dyn FnMut(&[u8]) -> Option<usize> + Send>;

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

    fn has_row(&self, text: &[u8]) -> bool {
        self.first_rows(text, 1).1 > 0
    }

    /// Decodes a chunk. Callers use `decode`, which with `rejects:` first takes out the rows that are not UTF-8.
    fn decode_rows(self: Arc<Self>, chunk: Chunk) -> Morsels;

    /// Whether the source has `rejects:`, so that reading goes on after a bad row.
    fn has_rejects(&self) -> bool;

    /// Whether the end of a file, which is no whole record, is complete all the same.
    fn is_finished(&self, _last_record: &[u8]) -> bool {
        false
    }

    /// Whether what follows a file's last whole record is no row, not even an unfinished one.
    fn is_padding(&self, rest: &[u8]) -> bool {
        rest.is_empty()
    }

    /// If `text` is no whole record only because of a quote that it never closes, the length of the record that ends
    /// with that quote's line. Only with `rejects:`.
    fn stray_record(&self, _text: &[u8]) -> Option<usize> {
        None
    }

    /// As `stray_record`, where no more text can be waited for: only if the lines after the quote look like rows.
    fn likely_stray_record(&self, _text: &[u8]) -> Option<usize> {
        None
    }

    /// For a record over the limit, of which `start` is as much as the limit allows.
    fn record_end_finder(&self, _start: &[u8]) -> RecordEndFinder {
        line_end_finder()
    }

    /// How many rows at the end of the file are left out.
    fn skipped_last_rows(&self) -> u64 {
        0
    }

    /// Whether the end of the file could not be looked at before the run, so that `end_warnings` is wanted.
    fn checks_end(&self) -> bool {
        false
    }

    /// What is doubtful about the last rows of the file, given its last [`TAIL_BYTES`].
    fn end_warnings(&self, _tail: &[u8]) -> Vec<String> {
        Vec::new()
    }

    /// The likely cause of a record that is too long.
    fn long_row_help(&self) -> Option<String> {
        None
    }
}

#[derive(Clone)]
pub struct TextFile {
    pub file: Arc<InputFile>,
    /// The offset of the first record, after any header. At 0, a byte-order mark is dropped.
    pub start: u64,
    pub format: Arc<dyn TextFormat>,
}
