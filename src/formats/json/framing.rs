//! Finds the rows of a JSON file, which is framed in one of two ways. The bars show where a file may be cut into chunks:
//!
//! ```text
//! lines   {"a":1}⏎|{"a":2}⏎
//! array   [{"a":1}|,{"a":2}]
//! ```

use std::ops::Range;

use crate::compute::json::{JsonErrorKind, JsonResult, JsonText};
use crate::formats::text::{Chunk, RecordEndFinder, line_end_finder, line_ends, valid_utf8, whole_lines};

#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    /// An object on each line that is not blank or `null`.
    Lines,
    /// One array of objects. A record is an object with the `[` or `,` before it, and the last has the `]` too.
    /// So every chunk starts in a known state, and the end of the file is never an empty chunk that nobody checks.
    Array,
}

impl Framing {
    pub fn of(start: &[u8]) -> Framing {
        let first_element = start.trim_ascii_start().strip_prefix(b"[").map(<[u8]>::trim_ascii_start);
        if matches!(first_element, Some([] | [b'{' | b']', ..])) { Framing::Array } else { Framing::Lines }
    }

    pub fn whole_records(self, text: &[u8]) -> usize {
        match self {
            Framing::Lines => whole_lines(text),
            // Alone, `[]` would pass for the whole file.
            Framing::Array => separators(text).last().filter(|&end| !is_empty_array(&text[..end])).unwrap_or(0),
        }
    }

    pub fn first_rows(self, text: &[u8], limit: u64) -> (usize, u64) {
        let (mut len, mut rows) = (0, 0);
        while rows < limit && len < text.len() {
            let rest = &text[len..];
            let end = match self {
                Framing::Lines => line_ends(rest).next(),
                Framing::Array => separators(rest).next(),
            };
            let record = &rest[..end.unwrap_or(rest.len())];
            let is_empty = match self {
                Framing::Lines => record.iter().copied().all(is_space) || is_null(record),
                Framing::Array => is_empty_array(record),
            };
            rows += u64::from(!is_empty);
            len += record.len();
        }
        (len, rows)
    }

    /// Finds the end of a record that is too long to hold, by the rules of [`separators`].
    pub fn record_end_finder(self) -> RecordEndFinder {
        if self == Framing::Lines {
            return line_end_finder();
        }
        let (mut has_started, mut is_in_string, mut is_escaped, mut depth) = (false, false, false, 0usize);
        Box::new(move |text| {
            for (at, &byte) in text.iter().enumerate() {
                match byte {
                    _ if !has_started => has_started = !is_space(byte),
                    _ if is_escaped => is_escaped = false,
                    b'"' => is_in_string = !is_in_string,
                    _ if is_in_string => is_escaped = byte == b'\\',
                    b'{' | b'[' => depth += 1,
                    b'}' | b']' => depth = depth.saturating_sub(1),
                    b',' if depth == 0 => return Some(at),
                    _ => {}
                }
            }
            None
        })
    }

    /// Checks that the row that starts here is JSON, and gives its end.
    pub fn check_syntax(self, text: &JsonText, at: usize) -> JsonResult<usize> {
        let end = at + text.value(at, 0)?.len();
        if self == Framing::Lines { text.expect_end(end) } else { Ok(end) }
    }

    /// Whether the last record of a file closes its object, or the array.
    pub fn is_closed(self, record: &[u8]) -> bool {
        let record = record.trim_ascii_start();
        let mut depth = match (self, record.first()) {
            (Framing::Lines, Some(b'{')) | (Framing::Array, Some(b'[' | b',')) => 1,
            _ => return false,
        };
        let mut at = 1;
        while depth > 0
            && let Some(&byte) = record.get(at)
        {
            at += 1;
            match byte {
                b'"' => at = end_of_string(record, at).unwrap_or(record.len()),
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
        }
        depth == 0
    }
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

/// Whether the text is JSON's `null`, with any white space around it.
#[inline]
pub fn is_null(text: &[u8]) -> bool {
    let start = text.iter().position(|&byte| !is_space(byte)).unwrap_or(0);
    text[start..].strip_prefix(b"null").is_some_and(|rest| rest.iter().copied().all(is_space))
}

fn is_empty_array(text: &[u8]) -> bool {
    text.iter().filter(|byte| !is_space(**byte)).eq(b"[]")
}

/// The commas that start records of an array, after the record that the text starts with.
fn separators(text: &[u8]) -> impl Iterator<Item = usize> {
    let mut at = text.iter().position(|&byte| !is_space(byte)).map_or(text.len(), |first| first + 1);
    let mut depth = 0usize;
    std::iter::from_fn(move || {
        loop {
            let byte = *text.get(at)?;
            at += 1;
            match byte {
                b'"' => at = end_of_string(text, at)?,
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth = depth.saturating_sub(1),
                b',' if depth == 0 => return Some(at - 1),
                _ => {}
            }
        }
    })
}

fn end_of_string(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        match *text.get(at)? {
            b'"' => return Some(at + 1),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}

/// Goes through the rows of a chunk.
pub struct RowScanner<'a> {
    pub chunk: &'a Chunk,
    /// The chunk, up to its first byte that is not UTF-8.
    pub text: JsonText<'a>,
    /// Where the latest row starts.
    pub row_start: usize,
    pub framing: Framing,
    /// Where the next record starts.
    at: usize,
    /// In an array, where the latest record starts. It may go on after its row, if that is followed by something wrong.
    record_start: usize,
    /// Whether the last record was skipped, so that no closing bracket is to be expected.
    skipped_last_record: bool,
}

impl<'a> RowScanner<'a> {
    pub fn new(framing: Framing, chunk: &'a Chunk) -> RowScanner<'a> {
        let valid = valid_utf8(&chunk.bytes);
        let text = if framing == Framing::Lines { JsonText::lines(valid) } else { JsonText::multiline(valid) };
        RowScanner { chunk, text, row_start: 0, framing, at: 0, record_start: 0, skipped_last_record: false }
    }

    /// Says whether there is another row, and if so has `read` take it from its start and give its end.
    #[inline(always)]
    pub fn row(&mut self, read: impl FnOnce(&JsonText, usize) -> JsonResult<usize>) -> JsonResult<bool> {
        let start = if self.framing == Framing::Lines { self.next_line() } else { self.next_element()? };
        let Some(start) = start else { return Ok(false) };
        if self.text.byte(start) != b'{' {
            return Err(JsonErrorKind::Malformed("expected a JSON object").at(start));
        }
        self.row_start = start;
        let end = read(&self.text, start)?;
        self.at = if self.framing == Framing::Lines { self.text.expect_end(end)? } else { end };
        Ok(true)
    }

    /// After an error, moves past the record that has it, and says where its row is.
    pub fn skip_record(&mut self) -> Range<usize> {
        let (start, bytes) = (self.at, &self.chunk.bytes);
        // An array's record must end just where a chunk could have, so that no row depends on where chunks do end.
        self.at = match self.framing {
            Framing::Lines => start + self.framing.first_rows(&bytes[start..], 1).0,
            Framing::Array => {
                separators(&bytes[self.record_start..]).next().map_or(bytes.len(), |end| self.record_start + end)
            }
        };
        self.skipped_last_record = self.at == bytes.len();
        if self.framing == Framing::Lines {
            return start..self.at;
        }
        let record = bytes[start..self.at].trim_ascii_end();
        let record = match record {
            [row @ .., b']'] if self.skipped_last_record && self.chunk.ends_file => row.trim_ascii_end(),
            _ => record,
        };
        let row = match record.trim_ascii_start() {
            [b'[' | b',', row @ ..] => row.trim_ascii_start(),
            row => row,
        };
        start + record.len() - row.len()..start + record.len()
    }

    #[inline(always)]
    fn next_line(&mut self) -> Option<usize> {
        loop {
            while is_space(self.text.byte(self.at)) {
                self.at += 1;
            }
            if self.text.byte(self.at) != b'n' || !self.skip_null_line() {
                return if self.at < self.chunk.bytes.len() { Some(self.at) } else { None };
            }
        }
    }

    #[cold]
    fn skip_null_line(&mut self) -> bool {
        let rest = &self.chunk.bytes[self.at..];
        let line = &rest[..line_ends(rest).next().unwrap_or(rest.len())];
        let is_skipped = is_null(line);
        if is_skipped {
            self.at += line.len();
        }
        is_skipped
    }

    fn next_element(&mut self) -> JsonResult<Option<usize>> {
        let (at, len) = (self.text.skip_space(self.at), self.chunk.bytes.len());
        let next = self.text.skip_space(at + 1);
        let closer = match self.text.byte(at) {
            b'[' if self.at == 0 && self.text.byte(next) == b']' => next,
            b'[' if self.at == 0 => return Ok(Some(next)),
            b',' => {
                self.record_start = at;
                return Ok(Some(next));
            }
            b']' => at,
            _ if at < len => return Err(JsonErrorKind::Malformed("expected `,` or `]`").at(at)),
            _ if self.chunk.ends_file && !self.skipped_last_record => {
                return Err(JsonErrorKind::Malformed("the JSON array is never closed").at(at));
            }
            _ => return Ok(None),
        };
        let end = self.text.skip_space(closer + 1);
        if end < len || !self.chunk.ends_file {
            return Err(JsonErrorKind::Malformed("text follows the JSON array").at(end));
        }
        Ok(None)
    }
}
