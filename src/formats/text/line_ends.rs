//! A line ends in LF, CRLF or CR.

use memchr::{memchr_iter, memchr2_iter, memrchr2};

use super::RecordEndFinder;

/// The position after each line, with its line end if it has one.
pub fn line_ends(text: &[u8]) -> impl Iterator<Item = usize> {
    let unfinished = if matches!(text.last(), None | Some(b'\n' | b'\r')) { None } else { Some(text.len()) };
    memchr2_iter(b'\n', b'\r', text).filter(|&at| !text[at..].starts_with(b"\r\n")).map(|at| at + 1).chain(unfinished)
}

/// The text without a CR at its very end, which may yet turn out to be half of a CRLF.
pub fn without_open_line_end(text: &[u8]) -> &[u8] {
    text.strip_suffix(b"\r").unwrap_or(text)
}

/// The length of the lines that are whole, whatever follows.
pub fn whole_lines(text: &[u8]) -> usize {
    memrchr2(b'\n', b'\r', without_open_line_end(text)).map_or(0, |at| at + 1)
}

/// For a record that is one line.
pub fn line_end_finder() -> RecordEndFinder {
    Box::new(|text| line_ends(text).next().filter(|&end| matches!(text[end - 1], b'\n' | b'\r')))
}

/// The number of line ends.
pub fn count_lines(text: &[u8]) -> u64 {
    let bare_returns = memchr_iter(b'\r', text).filter(|&at| text.get(at + 1) != Some(&b'\n'));
    (memchr_iter(b'\n', text).count() + bare_returns.count()) as u64
}
