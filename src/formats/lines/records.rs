//! Records of several lines: a line that matches `starts:`, and the lines after it that do not.
//!
//! A record is known to have ended only once the next one's first line is whole. So the last record of a growing file is
//! an unfinished row, like a line that lacks its end.

use std::borrow::Cow;
use std::iter;

use crate::formats::text::{RecordEndFinder, line_ends, whole_lines};
use crate::plan::endpoint::RecordStart;

fn without_line_end(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

fn is_start(starts: &RecordStart, line: &[u8]) -> bool {
    starts.0.is_match(without_line_end(line))
}

/// The position after each record of a text that is whole records. Its first line starts one, whatever that holds.
pub fn record_ends<'a>(starts: &'a RecordStart, text: &'a [u8]) -> impl Iterator<Item = usize> + 'a {
    let mut lines = line_ends(text);
    let mut end = lines.next();
    iter::from_fn(move || {
        loop {
            let so_far = end?;
            end = lines.next();
            if end.is_none_or(|next| is_start(starts, &text[so_far..next])) {
                return Some(so_far);
            }
        }
    })
}

/// Where the last whole line that starts a record is, or 0. The first line is not asked, so it may be cut short.
pub fn last_record_start(starts: &RecordStart, text: &[u8]) -> usize {
    let mut end = whole_lines(text);
    loop {
        let Some(before) = memchr::memrchr2(b'\n', b'\r', without_line_end(&text[..end])) else { return 0 };
        if is_start(starts, &text[before + 1..end]) {
            return before + 1;
        }
        end = before + 1;
    }
}

pub fn end_finder(starts: RecordStart) -> RecordEndFinder {
    let mut is_at_new_line = false;
    Box::new(move |text| {
        let mut start = 0;
        for end in line_ends(text) {
            if is_at_new_line && is_start(&starts, &text[start..end]) {
                return Some(start);
            }
            (start, is_at_new_line) = (end, matches!(text[end - 1], b'\n' | b'\r'));
        }
        None
    })
}

/// A record with LF between its lines, whatever the file has there.
pub fn with_plain_line_ends(record: &str) -> Cow<'_, str> {
    if record.contains('\r') { record.replace("\r\n", "\n").replace('\r', "\n").into() } else { record.into() }
}
