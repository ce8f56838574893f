//! Finds cells and records one at a time, for the text that the vector scan cannot read.
//!
//! That is a dialect with backslash escapes or padded cells, and, with `rejects:`, a quoted cell that spans lines. Such
//! a cell is real if its closing quote ends it. If that quote is misplaced or never comes, the opening one is *stray*,
//! and its record ends with its line:
//!
//! ```text
//! 1,"two⏎lines"⏎          one record
//! 2,"12 inch⏎3,"a, b"⏎    two, since `a` follows the quote that would close
//! ```
//!
//! No quote closes between a stray one and the place that shows it up. So any run of whole records, read as if the file
//! ended with it, has the same records as it has in the file, and a chunk needs nothing from its neighbours.

use memchr::{memchr, memchr2, memchr3, memrchr};

use super::dialect::{Dialect, END_MARK, NO_QUOTE, Padding};
use crate::formats::text::{RecordEndFinder, line_end_finder, line_ends, whole_lines, without_open_line_end};

/// How a cell ends. The first three have the position of the next cell.
#[derive(Clone, Copy)]
pub enum CellEnd {
    Delimiter(usize),
    LineEnd(usize),
    /// The end of the line on which its stray quote is.
    Stray(usize),
    EndOfText,
    /// The text ends within its quotes.
    Open,
}

/// Reads the cell at `start`. `is_finished` says that no more text follows.
pub fn cell_end(dialect: &Dialect, text: &[u8], start: usize, is_finished: bool) -> CellEnd {
    let mut at = start;
    while dialect.padding != Padding::None && text.get(at) == Some(&b' ') {
        at += 1;
    }
    if text.get(at) == Some(&dialect.quote) {
        let close = closing_quote(dialect, text, at + 1);
        let is_closed_badly = close.map_or(is_finished, |close| !ends_cell(dialect, &text[close + 1..]));
        if dialect.has_rejects
            && is_closed_badly
            && let Some(len) = memchr2(b'\n', b'\r', &text[at..close.unwrap_or(text.len())])
        {
            return CellEnd::Stray(after_line_end(text, at + len));
        }
        let Some(close) = close else { return CellEnd::Open };
        at = close + 1;
    }
    match memchr3(dialect.delimiter, b'\n', b'\r', &text[at..]).map(|len| at + len) {
        Some(end) if text[end] == dialect.delimiter => CellEnd::Delimiter(end + 1),
        Some(end) => CellEnd::LineEnd(after_line_end(text, end)),
        None => CellEnd::EndOfText,
    }
}

/// The first quote from `at` on that is neither doubled nor escaped.
pub fn closing_quote(dialect: &Dialect, text: &[u8], mut at: usize) -> Option<usize> {
    let escape = if dialect.has_escapes { b'\\' } else { dialect.quote };
    loop {
        at += memchr2(dialect.quote, escape, text.get(at..)?)?;
        if text[at] == dialect.quote && text.get(at + 1) != Some(&dialect.quote) {
            return Some(at);
        }
        at += 2;
    }
}

/// Whether what follows a closing quote ends its cell, or may yet.
fn ends_cell(dialect: &Dialect, after: &[u8]) -> bool {
    let next = after.iter().find(|&&byte| byte != b' ' || byte == dialect.delimiter);
    next.is_none_or(|&byte| byte == dialect.delimiter || matches!(byte, b'\n' | b'\r' | END_MARK))
}

fn after_line_end(text: &[u8], at: usize) -> usize {
    at + if text[at..].starts_with(b"\r\n") { 2 } else { 1 }
}

/// How the last cell ends of the record that goes on at `start`.
fn record_end(dialect: &Dialect, text: &[u8], mut start: usize, is_finished: bool) -> CellEnd {
    loop {
        match cell_end(dialect, text, start, is_finished) {
            CellEnd::Delimiter(next) => start = next,
            end => return end,
        }
    }
}

/// The end of the last whole record, or 0, and whether it is the same whatever came before the text.
pub fn last_record_end(dialect: &Dialect, text: &[u8]) -> (usize, bool) {
    let text = without_open_line_end(text);
    if dialect.is_standard() {
        // The last quote may be in the unfinished record. Then one on an earlier line is tried.
        let mut before = text.len();
        for _ in 0..2 {
            let Some(outside) = last_place_outside_quotes(dialect, &text[..whole_lines(&text[..before])]) else {
                break;
            };
            if let Some(end) = last_end_from(dialect, text, outside) {
                return (end, true);
            }
            before = outside;
        }
    }
    (last_end_from(dialect, text, 0).unwrap_or(0), dialect.quote == NO_QUOTE)
}

/// After an odd run of quotes in the middle of a cell, which closes or is text.
fn last_place_outside_quotes(dialect: &Dialect, lines: &[u8]) -> Option<usize> {
    let mut end = lines.len();
    loop {
        let last = memrchr(dialect.quote, &lines[..end])?;
        end = lines[..last].iter().rposition(|&byte| byte != dialect.quote)?;
        let may_open = lines[end] == dialect.delimiter || matches!(lines[end], b'\n' | b'\r');
        if (last - end) % 2 == 1 && !may_open {
            return Some(last + 1);
        }
    }
}

/// The last end of a record after `start`, which is outside quotes.
fn last_end_from(dialect: &Dialect, text: &[u8], mut start: usize) -> Option<usize> {
    let mut last_end = None;
    loop {
        // Each line before the next quote is a record.
        let quote = memchr(dialect.quote, &text[start..]).map_or(text.len(), |len| start + len);
        if let Some(len) = memchr::memrchr2(b'\n', b'\r', &text[start..quote]) {
            start += len + 1;
            last_end = Some(start);
        }
        match record_end(dialect, text, start, false) {
            CellEnd::LineEnd(end) | CellEnd::Stray(end) => (start, last_end) = (end, Some(end)),
            _ => return last_end,
        }
    }
}

/// The length of the first record, if it has a quote that is stray unless further text closes it.
pub fn stray_record(dialect: &Dialect, text: &[u8]) -> Option<usize> {
    match record_end(dialect, without_open_line_end(text), 0, true) {
        CellEnd::Stray(end) => Some(end),
        _ => None,
    }
}

/// Whether most of the first lines have `width` cells, as rows do and the lines of a long cell seldom do.
pub fn look_like_rows(dialect: &Dialect, text: &[u8], width: usize) -> bool {
    const MAX_LINES: usize = 100;
    let (mut start, mut lines, mut rows) = (0, 0, 0);
    for end in line_ends(&text[..whole_lines(text)]).take(MAX_LINES) {
        let line = &text[start..end];
        lines += usize::from(!line.trim_ascii().is_empty());
        rows += usize::from(memchr::memchr_iter(dialect.delimiter, line).count() + 1 == width);
        start = end;
    }
    2 * rows > lines
}

/// For a row over the limit. Unless its `start` spans lines, it ends with its line, whatever quotes it has.
pub fn record_end_finder(dialect: &Dialect, start: &[u8]) -> RecordEndFinder {
    if whole_lines(start) == 0 {
        return line_end_finder();
    }
    let dialect = dialect.clone();
    let (mut is_inside, mut can_open, mut is_escaped) = (false, true, false);
    Box::new(move |text| {
        for (at, &byte) in text.iter().enumerate() {
            match byte {
                _ if is_escaped => is_escaped = false,
                b'\\' if is_inside && dialect.has_escapes => is_escaped = true,
                _ if byte == dialect.quote && (is_inside || can_open) => (is_inside, can_open) = (!is_inside, true),
                b'\n' | b'\r' if !is_inside => return Some(after_line_end(text, at)),
                b' ' if dialect.padding != Padding::None => {}
                _ => can_open = byte == dialect.delimiter,
            }
        }
        None
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record_ends(dialect: &Dialect, text: &[u8], is_finished: bool) -> Vec<usize> {
        let mut ends = vec![0];
        while let CellEnd::LineEnd(end) | CellEnd::Stray(end) =
            record_end(dialect, text, ends[ends.len() - 1], is_finished)
        {
            ends.push(end);
        }
        ends
    }

    #[test]
    fn records_are_the_same_wherever_the_text_is_cut() {
        let mut random = fastrand::Rng::with_seed(5);
        let dialect = Dialect { has_rejects: true, ..Dialect::new(b',', b'"', &Default::default()) };
        for _ in 0..20_000 {
            let text: Vec<u8> = (0..random.usize(..40)).map(|_| *random.choice(b"\"\",,\n\n\r aa").unwrap()).collect();
            let (all, shown) = (record_ends(&dialect, &text, true), text.escape_ascii());
            let start = &text[..random.usize(..=text.len())];
            let whole = dialect.whole_records(start);
            assert_eq!(Some(&whole), record_ends(&dialect, without_open_line_end(start), false).last(), "{shown}");
            assert!(all.starts_with(&record_ends(&dialect, &text[..whole], true)), "{shown}");
            let from = random.usize(..=start.len());
            assert!(dialect.sure_record_end(&start[from..]).is_none_or(|end| from + end == whole), "{shown}");
        }
    }
}
