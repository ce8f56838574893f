//! For a source with `rejects:`: takes out the rows that are not valid text, so that no format need go on after one.

use std::iter;
use std::sync::Arc;

use super::{Chunk, TextFormat, line_ends, valid_utf8};
use crate::formats::Morsels;
use crate::plan::endpoint::ReadOptions;

pub fn with_rejects(format: impl TextFormat + 'static, options: &ReadOptions) -> Arc<dyn TextFormat> {
    let format = Arc::new(format);
    if options.has_rejects { Arc::new(Rejecting(format)) } else { format }
}

/// Cuts a chunk into runs of rows that are valid text, and single rows that are not.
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
        pieces.extend((start > 0).then(|| Ok(chunk.split_off_front(start))));
        pieces.push(Err(chunk.split_off_front(end - start)));
    }
    pieces.extend((!chunk.bytes.is_empty()).then_some(Ok(chunk)));
    pieces
}

struct Rejecting(Arc<dyn TextFormat>);

impl TextFormat for Rejecting {
    fn whole_records(&self, text: &[u8]) -> usize {
        self.0.whole_records(text)
    }

    fn sure_record_end(&self, text: &[u8]) -> Option<usize> {
        self.0.sure_record_end(text)
    }

    fn first_rows(&self, text: &[u8], limit: u64) -> (usize, u64) {
        self.0.first_rows(text, limit)
    }

    fn decode(self: Arc<Self>, chunk: Chunk) -> Morsels {
        Box::new(split_at_bad_text(&*self.0, chunk).into_iter().flat_map(move |piece| match piece {
            Ok(rows) => self.0.clone().decode(rows),
            Err(row) => {
                let complaint = row.bad_encoding(valid_utf8(&row.bytes).len());
                Box::new(iter::once(Err(match complaint.is_sample_mismatch {
                    true => row.error(complaint),
                    false => row.reject(vec![(0..row.bytes.len(), complaint.message)]),
                })))
            }
        }))
    }

    fn is_finished(&self, last_record: &[u8]) -> bool {
        self.0.is_finished(last_record)
    }

    fn is_padding(&self, rest: &[u8]) -> bool {
        self.0.is_padding(rest)
    }

    fn numbers_lines(&self) -> bool {
        true
    }

    fn long_row_help(&self) -> Option<String> {
        self.0.long_row_help()
    }
}
