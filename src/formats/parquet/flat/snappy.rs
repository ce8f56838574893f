//! Decompresses the Snappy pages of strings, which would take the library nearly half of the time to read them.
//!
//! A block is its length, and then **elements**: literals, and copies of earlier output. Most are a few bytes long, so a
//! decoder that branches on their kind mispredicts at every other one. This one treats both as a copy of a fixed size from
//! one of two places, and lets the next element overwrite the excess.

use std::hint::select_unpredictable;

use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};

const LITERAL: usize = 0;
/// No element but a long literal gives more bytes than this.
const MAX_SHORT: usize = 64;
/// An element of three bytes gives at most [`MAX_SHORT`].
const MAX_RATIO: usize = 22;

/// For each tag, the element's length, and the part of its offset that is in the tag. An element that the fast loop
/// leaves alone has a length that fails all its checks.
static TAGS: [(u32, u32); 256] = {
    let mut tags = [(u32::MAX, 0); 256];
    let mut tag = 0;
    while tag < 256 {
        match tag & 3 {
            0 if tag >> 2 < 60 => tags[tag as usize] = ((tag >> 2) + 1, MAX_SHORT as u32),
            1 => tags[tag as usize] = ((tag >> 2 & 7) + 4, tag >> 5 << 8),
            2 => tags[tag as usize] = ((tag >> 2) + 1, 0),
            _ => {}
        }
        tag += 1;
    }
    tags
};

/// Wraps a reader that has been told that its pages are not compressed.
pub struct SnappyPages<R>(pub R);

impl<R: PageReader> PageReader for SnappyPages<R> {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        self.0.get_next_page()?.map(decompress_page).transpose()
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.0.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.0.skip_next_page()
    }

    fn take_deferred_dictionary(&mut self) -> Result<Option<Page>> {
        self.0.take_deferred_dictionary()?.map(decompress_page).transpose()
    }
}

impl<R: PageReader> Iterator for SnappyPages<R> {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Result<Page>> {
        self.get_next_page().transpose()
    }
}

fn decompress_page(mut page: Page) -> Result<Page> {
    let (buf, levels_len) = match &mut page {
        Page::DataPageV2 { is_compressed: false, .. } => return Ok(page),
        Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
            (buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)
        }
        Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
    };
    // The levels of a page of the second version are never compressed.
    let bytes = buf.split_at_checked(levels_len).and_then(|(levels, block)| {
        let values = if block.is_empty() { Vec::new() } else { decompress(block)? };
        Some(if levels.is_empty() { values } else { [levels, &values].concat() })
    });
    *buf = bytes.ok_or_else(|| ParquetError::General("a page is not Snappy".into()))?.into();
    Ok(page)
}

/// `None` if the block is damaged.
fn decompress(block: &[u8]) -> Option<Vec<u8>> {
    let (len, mut input) = split_length(block)?;
    if len / MAX_RATIO > input.len() {
        return None;
    }
    let mut output = Vec::with_capacity(len + 2 * MAX_SHORT);
    while !input.is_empty() {
        input = short_elements(input, &mut output, len);
        input = one_element(input, &mut output, len)?;
    }
    if output.len() == len { Some(output) } else { None }
}

fn split_length(block: &[u8]) -> Option<(usize, &[u8])> {
    let size = 1 + block.iter().take(5).position(|&byte| byte < 0x80)?;
    let len = block[..size].iter().rfold(0u64, |len, byte| len << 7 | u64::from(byte & 0x7f));
    Some((len.try_into().ok()?, &block[size..]))
}

/// Decodes elements up to one that is long, damaged, near an end or repeats a few bytes, and gives the rest of the input.
#[inline]
fn short_elements<'a>(input: &'a [u8], output: &mut Vec<u8>, max_len: usize) -> &'a [u8] {
    let (mut read, mut written) = (0, output.len());
    let (input_end, output_end) =
        (input.len().saturating_sub(MAX_SHORT + 1), max_len.min(output.capacity() - MAX_SHORT));
    let (from, to) = (input.as_ptr(), output.as_mut_ptr());
    // SAFETY: more than `MAX_SHORT` bytes of input follow each tag, and the output has as much room after `written`. A copy
    // starts within what is written, and its first `len` bytes end there too. Only those count; the excess may be
    // uninitialized, and `ptr::copy` allows that. With bounds checks this loop is no faster than the library's.
    unsafe {
        while read < input_end && written < output_end {
            let tag = usize::from(*from.add(read));
            let (kind, (len, offset_in_tag)) = (tag & 3, TAGS[tag]);
            let after_tag = u16::from_le(from.add(read + 1).cast::<u16>().read_unaligned());
            let offset_mask = (0xffff_00ff_0000u64 >> (16 * kind)) as u16;
            let (len, offset) = (len as usize, usize::from(after_tag & offset_mask) + offset_in_tag as usize);
            if (offset < len) | (offset > written) {
                if offset < 8 || offset > written || len > MAX_SHORT {
                    break;
                }
                // A repeated number: each word is written before it is read.
                for at in (written..written + len).step_by(8) {
                    std::ptr::copy(to.add(at - offset), to.add(at), 8);
                }
                (read, written) = (read + kind + 1, written + len);
                continue;
            }
            let source = select_unpredictable(kind == LITERAL, from.add(read + 1), to.add(written - offset));
            std::ptr::copy(source, to.add(written), 16);
            if len > 16 {
                std::ptr::copy(source.add(16), to.add(written + 16), MAX_SHORT - 16);
            }
            read += select_unpredictable(kind == LITERAL, (tag >> 2) + 2, kind + 1);
            written += len;
        }
        output.set_len(written);
    }
    &input[read..]
}

/// Decodes any element, and gives the rest of the input.
fn one_element<'a>(input: &'a [u8], output: &mut Vec<u8>, max_len: usize) -> Option<&'a [u8]> {
    let (&tag, rest) = input.split_first()?;
    let (kind, high) = (usize::from(tag & 3), usize::from(tag >> 2));
    let extra_bytes = [high.saturating_sub(59), 1, 2, 4][kind];
    let (extra, rest) = rest.split_at_checked(extra_bytes)?;
    let extra = extra.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte));
    let (len, offset) = match kind {
        LITERAL => (if extra_bytes == 0 { high } else { extra }.checked_add(1)?, 0),
        1 => ((high & 7) + 4, high >> 3 << 8 | extra),
        _ => (high + 1, extra),
    };
    if len > max_len.checked_sub(output.len())? {
        return None;
    }
    if kind == LITERAL {
        let (literal, rest) = rest.split_at_checked(len)?;
        output.extend_from_slice(literal);
        return Some(rest);
    }
    let (start, end) = (output.len().checked_sub(offset).filter(|_| offset > 0)?, output.len() + len);
    // A copy that overlaps itself repeats a pattern, which each round doubles.
    while output.len() < end {
        output.extend_from_within(start..output.len().min(start + end - output.len()));
    }
    Some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_and_damaged_blocks_are_read_as_the_library_reads_them() {
        let mut random = fastrand::Rng::with_seed(6);
        let (mut damaged_blocks, mut text) = (0, Vec::new());
        for _ in 0..2000 {
            text.clear();
            for _ in 0..random.usize(..200) {
                let (max_len, max_offset) =
                    (random.choice([4, 20, 300]).unwrap(), random.choice([9, 70, 5000]).unwrap());
                let offset = random.usize(..max_offset).min(text.len());
                let is_copy = offset > 0 && random.bool();
                for _ in 0..random.usize(..max_len) {
                    text.push(if is_copy { text[text.len() - offset] } else { random.u8(..) });
                }
            }
            let mut block = snap::raw::Encoder::new().compress_vec(&text).unwrap();
            assert!(decompress(&block).unwrap() == text);
            let position = random.usize(..block.len());
            block[position] = random.u8(..);
            let expected = snap::raw::Decoder::new().decompress_vec(&block).ok();
            assert!(decompress(&block) == expected);
            damaged_blocks += usize::from(expected.is_none());
        }
        assert!(damaged_blocks > 20, "{damaged_blocks}");
    }
}
