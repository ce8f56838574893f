//! For a source with `rejects:`: takes out the rows that are too long or not valid text, so that no format meets one.

use std::iter;
use std::sync::Arc;

use super::cutter::oversized_message;
use super::{Chunk, TextFormat, line_ends, valid_utf8};
use crate::formats::Morsels;
use crate::support::IoError;

impl dyn TextFormat {
    /// Decodes a chunk, on the thread that runs its task.
    pub fn decode(self: Arc<Self>, chunk: Chunk) -> Morsels {
        if !self.has_rejects() {
            return self.decode_rows(chunk);
        }
        if chunk.oversized_len.is_some() {
            return Box::new(iter::once(Err(chunk.reject(vec![(0..chunk.bytes.len(), oversized_message())]))));
        }
        Box::new(split_at_bad_text(&*self, chunk).into_iter().flat_map(move |piece| match piece {
            Ok(rows) => self.clone().decode_rows(rows),
            Err(row) => Box::new(iter::once(Err(reject_bad_text(&row)))),
        }))
    }
}

/// If the encoding was only assumed, the row may be right in another, so it stops the run and is not rejected.
fn reject_bad_text(row: &Chunk) -> IoError {
    let error = row.bad_encoding(valid_utf8(&row.bytes).len());
    if error.is_sample_mismatch { row.error(error) } else { row.reject(vec![(0..row.bytes.len(), error.message)]) }
}

/// Cuts a chunk into runs of rows that are valid text (`Ok`), and single rows that are not (`Err`).
pub fn split_at_bad_text(format: &dyn TextFormat, mut chunk: Chunk) -> Vec<Result<Chunk, Chunk>> {
    let mut pieces = Vec::new();
    while let Err(error) = simdutf8::compat::from_utf8(&chunk.bytes) {
        let (mut start, mut end) = (0, 0);
        while end <= error.valid_up_to() {
            (start, end) = (end, end + format.first_rows(&chunk.bytes[end..], 1).0);
        }
        // Blank lines before the row are no part of it.
        let first_line = |text| line_ends(text).next().map(|len| &text[..len]);
        while let Some(blank) = first_line(&chunk.bytes[start..end]).filter(|line| format.first_rows(line, 1).1 == 0) {
            start += blank.len();
        }
        if start > 0 {
            pieces.push(Ok(chunk.split_off_front(start)));
        }
        pieces.push(Err(chunk.split_off_front(end - start)));
    }
    if !chunk.bytes.is_empty() {
        pieces.push(Ok(chunk));
    }
    pieces
}
