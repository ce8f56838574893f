//! Splitting strings into lists of views that point into them.

use arrow::array::ArrayRef;
use arrow::buffer::OffsetBuffer;

use super::call::{Call, body};
use super::definition::{FunctionDef, FunctionProperties, Intrinsic, never};
use super::loops::pack;
use super::text::{Needles, for_each_piece};
use crate::compute::views::ViewBuilder;
use crate::data::Type;

pub const FUNCTIONS: &[FunctionDef] = &[FunctionDef {
    name: "split",
    usage: &["split(s)", "split(s, separator)"],
    help: "The words between white space, or all the pieces between separators, empty ones too.",
    arity: 1..=2,
    signature: |call| call.fixed(&[Type::String, Type::String], Type::list(Type::String)),
    can_fail: never,
    kernel: |site| if site.arguments.len() == 1 { body(on_white_space) } else { body(on_separator) },
    properties: FunctionProperties::intrinsic(Intrinsic::Split),
}];

/// A list for each string of the first argument. `push_pieces` adds the elements of one that is not null.
#[inline]
pub fn lists_of_pieces(
    call: &mut Call,
    capacity: usize,
    mut push_pieces: impl FnMut(&mut ViewBuilder, &str, usize) -> Result<(), &'static str>,
) -> ArrayRef {
    let texts = call.texts(0);
    let mut pieces = ViewBuilder::sharing(texts.array, capacity);
    let mut offsets = Vec::with_capacity(call.rows + 1);
    offsets.push(0);
    for row in 0..call.rows {
        if !call.is_null(row) {
            let text = pieces.enter(texts.array, texts.index(row));
            if let Err(reason) = push_pieces(&mut pieces, text, row) {
                call.fail(row, reason);
            }
        }
        offsets.push(pieces.len() as i64);
    }
    call.list(OffsetBuffer::new(offsets.into()), pieces.finish_ref())
}

/// An empty separator splits between all code points.
fn on_separator(call: &mut Call) -> ArrayRef {
    let mut separators = Needles::new(call.texts(1));
    lists_of_pieces(call, 4 * call.rows, |pieces, text, row| {
        match separators.finder(row) {
            finder if finder.needle().is_empty() => text.split_inclusive(|_| true).for_each(|piece| pieces.push(piece)),
            finder => for_each_piece(text, finder, |piece, _| pieces.push(piece)),
        }
        Ok(())
    })
}

fn on_white_space(call: &mut Call) -> ArrayRef {
    // Prose has a word for every five or six bytes.
    let capacity = call.texts(0).array.total_bytes_len() / 5 + call.rows;
    lists_of_pieces(call, capacity, |words, text, _| {
        if text.is_ascii() || !text.chars().any(|letter| !letter.is_ascii() && letter.is_whitespace()) {
            push_words(words, text);
        } else {
            text.split_whitespace().for_each(|word| words.push(word));
        }
        Ok(())
    })
}

pub(super) const BLOCK: usize = 64;

/// Splits on ASCII white space. Words are read off a bit mask, so their lengths cause no mispredicted branches.
#[inline]
fn push_words(words: &mut ViewBuilder, text: &str) {
    // The start of a word that began in an earlier block.
    let mut open_word = None;
    for base in (0..=text.len()).step_by(BLOCK) {
        let letters = word_bytes(&text.as_bytes()[base..]);
        let after_letters = letters << 1 | open_word.is_some() as u64;
        let (mut starts, mut ends) = (letters & !after_letters, after_letters & !letters);
        let take_first = |bits: &mut u64| {
            let position = base + bits.trailing_zeros() as usize;
            *bits &= *bits - 1;
            position
        };
        if ends != 0
            && let Some(start) = open_word.take()
        {
            words.push(&text[start..take_first(&mut ends)]);
        }
        while ends != 0 {
            // SAFETY: starts and ends alternate, each next to ASCII white space or at an end of the text.
            // Checking that again takes an eighth of the time of `split`.
            words.push(unsafe { text.get_unchecked(take_first(&mut starts)..take_first(&mut ends)) });
        }
        if starts != 0 {
            open_word = Some(take_first(&mut starts));
        }
    }
}

/// A bit for each of the first 64 bytes that is not white space.
#[inline(always)]
pub(super) fn word_bytes(bytes: &[u8]) -> u64 {
    let of_block = |block: &[u8; BLOCK]| pack(block.iter().map(|&byte| (byte != b' ') & (byte.wrapping_sub(9) > 4)));
    if let Some(block) = bytes.first_chunk() {
        return of_block(block);
    }
    let mut padded = [b' '; BLOCK];
    padded[..bytes.len()].copy_from_slice(bytes);
    of_block(&padded)
}
