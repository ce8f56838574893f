//! The words of many strings at once, for a grouping that asks neither for their order nor for the row of each.
//!
//! `split` goes through one string at a time, and so mispredicts where each ends. Here strings are laid end to end, with spaces
//! between them, and no list is made. Words that fit in a view come apart from the others, since a grouping can take an array
//! of only those as its packed keys.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringViewArray};
use arrow::buffer::{BooleanBuffer, Buffer};

use super::split::{BLOCK, word_bytes};
use crate::compute::select;
use crate::compute::simd::with_simd;
use crate::compute::views::{INLINE_BYTES, ViewBuilder, view_of_start};

/// This much prose has nearly a morsel of words.
const CHUNK_BYTES: usize = if cfg!(test) { 200 } else { 32 << 10 };

/// Gives arrays that together have the elements of `split(s)` for each string.
pub struct Words<'a> {
    strings: &'a StringViewArray,
    next_row: usize,
    /// What is left of the string before that row.
    rest: &'a str,
    chunk: String,
    /// `None` once they have been given, which is last.
    long_words: Option<ViewBuilder>,
}

impl<'a> Words<'a> {
    pub fn of(strings: &'a StringViewArray) -> Words<'a> {
        Words { strings, next_row: 0, rest: "", chunk: String::new(), long_words: Some(ViewBuilder::default()) }
    }

    fn has_text(&self) -> bool {
        self.next_row < self.strings.len() || !self.rest.is_empty()
    }

    /// A string, or a part of a very long one that ends before white space. There must be text left.
    fn next_piece(&mut self) -> &'a str {
        if self.rest.is_empty() {
            self.rest = if self.strings.is_valid(self.next_row) { self.strings.value(self.next_row) } else { "" };
            self.next_row += 1;
        }
        let beyond_chunk = self.rest.as_bytes().get(CHUNK_BYTES..).unwrap_or_default();
        let len = beyond_chunk.iter().position(u8::is_ascii_whitespace).map_or(self.rest.len(), |at| CHUNK_BYTES + at);
        let piece;
        (piece, self.rest) = self.rest.split_at(len);
        piece
    }

    /// The chunk then has only ASCII white space, and ends in a whole block of it.
    fn fill_chunk(&mut self) {
        self.chunk.clear();
        while self.has_text() && self.chunk.len() < CHUNK_BYTES {
            let piece = self.next_piece();
            self.chunk.push_str(piece);
            self.chunk.push(' ');
        }
        let is_wide_space = |letter: char| !letter.is_ascii() && letter.is_whitespace();
        if !self.chunk.is_ascii() && self.chunk.contains(is_wide_space) {
            self.chunk = self.chunk.replace(is_wide_space, " ");
        }
        self.chunk.extend([' '; BLOCK]);
    }
}

impl Iterator for Words<'_> {
    type Item = ArrayRef;

    fn next(&mut self) -> Option<ArrayRef> {
        if !self.has_text() {
            return self.long_words.take().map(ViewBuilder::finish_ref);
        }
        self.fill_chunk();
        Some(short_words(&self.chunk, self.long_words.as_mut()?))
    }
}

/// A bit for the first byte of each word, and for the byte after its last.
fn edges(chunk: &[u8]) -> BooleanBuffer {
    let blocks = chunk.as_chunks::<BLOCK>().0;
    let (mut edges, mut was_in_word) = (vec![0u64; blocks.len()], 0);
    with_simd!(
        #[inline(always)]
        || {
            for (edges, block) in edges.iter_mut().zip(blocks) {
                let letters = word_bytes(block);
                *edges = letters ^ (letters << 1 | was_in_word);
                was_in_word = letters >> 63;
            }
        },
    );
    BooleanBuffer::new(Buffer::from_vec(edges), 0, blocks.len() * BLOCK)
}

/// The other words are added to `long_words`.
fn short_words(chunk: &str, long_words: &mut ViewBuilder) -> ArrayRef {
    let edges = select::indices_of(&edges(chunk.as_bytes()));
    let words = edges.values().as_chunks::<2>().0;
    let mut views = Vec::with_capacity(words.len());
    for &[start, end] in words {
        let (start, end) = (start as usize, end as usize);
        if end - start > INLINE_BYTES {
            long_words.push(&chunk[start..end]);
            continue;
        }
        let bytes = chunk.as_bytes()[start..].first_chunk().expect("a block of spaces follows");
        views.push(view_of_start(bytes, end - start));
    }
    // SAFETY: each view holds a word, which lies between ASCII bytes of a `str`. Checking that takes longer than finding it.
    Arc::new(unsafe { StringViewArray::new_unchecked(views.into(), Vec::new().into(), None) })
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;

    use super::*;

    #[test]
    fn the_words_are_those_between_white_space_of_any_kind() {
        let pieces = [
            "a",
            "word",
            "twelve-bytes",
            "thirteenbytes",
            "é",
            "日本語",
            " ",
            "  ",
            "\t",
            "\u{b}",
            "\r\n",
            "\u{a0}",
            "\u{2003}",
            "\0",
        ];
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..300 {
            let mut line = || {
                let most = random.choice([1, 8, 150]).unwrap();
                let line: String = (0..random.usize(..most)).map(|_| random.choice(pieces).unwrap()).collect();
                if random.u8(..9) == 0 { None } else { Some(line) }
            };
            let lines: Vec<Option<String>> = (0..9).map(|_| line()).collect();
            let skipped = random.usize(..=lines.len());
            let strings = StringViewArray::from(lines.clone()).slice(skipped, lines.len() - skipped);
            let arrays: Vec<ArrayRef> = Words::of(&strings).collect();
            arrays.iter().for_each(|array| array.to_data().validate_full().unwrap());
            let mut found: Vec<&str> = arrays.iter().flat_map(|array| array.as_string_view()).flatten().collect();
            let mut expected: Vec<&str> =
                lines[skipped..].iter().flatten().flat_map(|line| line.split_whitespace()).collect();
            found.sort_unstable();
            expected.sort_unstable();
            assert_eq!(found, expected);
        }
    }
}
