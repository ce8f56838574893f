//! Collects the strings that a kernel computes, and refuses sizes that would exhaust memory.

use arrow::array::ArrayRef;
use arrow::buffer::Buffer;

use super::call::Call;
use crate::compute::views::{MAX_STRING_BYTES, ViewBuilder};

/// The most memory that the strings or lists of one call may take together.
pub const MAX_RESULT_BYTES: usize = 4 << 30;

pub const STRING_TOO_LONG: &str = "the string would be too long";

pub struct TextWriter {
    text: String,
    ends: Vec<usize>,
    /// The length of `text` that the current row may not pass.
    limit: usize,
    is_too_long: bool,
}

impl TextWriter {
    /// Calls `write` for each row that is not null. `bytes` is a guess at the size of all rows together.
    #[inline]
    pub fn write_rows(
        call: &mut Call,
        bytes: usize,
        mut write: impl FnMut(&mut TextWriter, usize) -> Result<(), &'static str>,
    ) -> TextWriter {
        let text = String::with_capacity(bytes.min(MAX_STRING_BYTES));
        let mut writer = TextWriter { text, ends: Vec::with_capacity(call.rows), limit: 0, is_too_long: false };
        for row in 0..call.rows {
            let start = writer.text.len();
            writer.limit = (start + MAX_STRING_BYTES).min(MAX_RESULT_BYTES);
            let written = if call.is_null(row) { Ok(()) } else { write(&mut writer, row) };
            let is_too_long = std::mem::take(&mut writer.is_too_long);
            if written.is_err() || is_too_long {
                writer.text.truncate(start);
                call.fail(row, written.err().unwrap_or(STRING_TOO_LONG));
            }
            writer.ends.push(writer.text.len());
        }
        writer
    }

    #[inline]
    pub fn push(&mut self, text: &str) {
        if self.text.len() + text.len() <= self.limit {
            self.text.push_str(text);
        } else {
            self.is_too_long = true;
        }
    }

    /// The size is checked first, so a huge count costs nothing.
    pub fn push_repeated(&mut self, text: &str, count: usize) {
        let (start, bytes) = (self.text.len(), text.len().saturating_mul(count));
        if bytes > self.limit - start {
            self.is_too_long = true;
        } else if bytes > 0 {
            self.text.push_str(text);
            // Each round doubles the copies.
            while self.text.len() < start + bytes {
                let written = self.text.len() - start;
                self.text.extend_from_within(start..start + written.min(bytes - written));
            }
        }
    }

    /// All rows, end to end.
    pub fn all_text(&mut self) -> &mut str {
        &mut self.text
    }

    pub fn finish(self) -> ArrayRef {
        let buffer = Buffer::from_vec(self.text.into_bytes());
        let text = simdutf8::basic::from_utf8(&buffer).expect("the buffer was a string");
        let mut views = ViewBuilder::with_capacity(self.ends.len());
        views.share(buffer.clone());
        let mut start = 0;
        for end in self.ends {
            views.push(&text[start..end]);
            start = end;
        }
        views.finish_ref()
    }
}
