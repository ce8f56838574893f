//! Converts between offsets in bytes and the protocol's positions, which are a line and a count of UTF-16 code units.

use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Position {
    pub line: usize,
    pub character: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TextRange {
    pub start: Position,
    pub end: Position,
}

/// A line ends in LF, CRLF or CR.
fn line_starts(text: &str) -> impl Iterator<Item = usize> {
    let ends = text.match_indices(['\n', '\r']).filter(|&(at, _)| !text[at..].starts_with("\r\n"));
    [0].into_iter().chain(ends.map(|(at, _)| at + 1))
}

/// A position past the end of its line, or of the text, is that end.
pub fn offset_of(text: &str, position: Position) -> usize {
    let Some(start) = line_starts(text).nth(position.line) else { return text.len() };
    let mut units = 0;
    for (at, letter) in text[start..].char_indices() {
        if units >= position.character || matches!(letter, '\n' | '\r') {
            return start + at;
        }
        units += letter.len_utf16();
    }
    text.len()
}

fn position_of(text: &str, offset: usize) -> Position {
    let offset = (0..=offset.min(text.len())).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0);
    let (line, start) = line_starts(text).take_while(|&start| start <= offset).enumerate().last().unwrap_or_default();
    Position { line, character: text[start..offset].encode_utf16().count() }
}

pub fn range_of(text: &str, bytes: Range<usize>) -> TextRange {
    TextRange { start: position_of(text, bytes.start), end: position_of(text, bytes.end) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_count_utf16_units_and_any_line_end() {
        let text = "a\r\n😀é b\rc\n";
        for (offset, line, character) in [(0, 0, 0), (3, 1, 0), (7, 1, 2), (10, 1, 4), (12, 2, 0), (14, 3, 0)] {
            assert_eq!(position_of(text, offset), Position { line, character });
            assert_eq!(offset_of(text, Position { line, character }), offset);
        }
        assert_eq!(offset_of(text, Position { line: 0, character: 9 }), 1);
        assert_eq!(offset_of(text, Position { line: 9, character: 0 }), text.len());
    }
}
