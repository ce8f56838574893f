//! Decompresses Snappy pages, which would take the library nearly half of the time to read them.
//!
//! A block is its length, and then **elements**: literals, and copies of earlier output. Most are a few bytes long, so a
//! decoder that branches on their kind mispredicts at every other one. This one treats both as a copy of a fixed size from
//! one of two places, and lets the next element overwrite the excess.
//!
//! What is then left to wait for is where the next element starts. So the input is taken a **window** at a time, and vector
//! instructions first work out, for every byte, how large an element would be that started there.

use std::hint::select_unpredictable;
use std::mem::MaybeUninit;

use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};

use crate::compute::simd::with_simd;

const LITERAL: usize = 0;
/// No element but a long literal gives more bytes than this.
const MAX_SHORT: usize = 64;
/// An element of three bytes gives at most [`MAX_SHORT`].
const MAX_RATIO: usize = 22;
const WINDOW: usize = 512;
/// A window is followed by room for its last element, and for the excess of that.
type Window = [u8; WINDOW + MAX_SHORT + 8];
/// A block is taken to hold numbers until [`numbers`] stops this often in one window.
const MAX_STOPS: usize = 16;
/// At first a block has little to copy from, so numbers are tried again after this many windows, and then ever more seldom.
const FIRST_RETRY: usize = 8;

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
    let (mut windows, mut has_numbers, mut sizes) = (0usize, true, [0; WINDOW]);
    while let Some(window) = input.first_chunk() {
        let (mut read, mut stops) = (0, 0);
        with_simd!(
            #[inline(always)]
            || {
                if has_numbers {
                    sizes_of_numbers(window, &mut sizes)
                } else {
                    sizes_of_elements(window, &mut sizes)
                }
                while read < WINDOW {
                    read = if has_numbers {
                        numbers(window, &sizes, read, &mut output, len)
                    } else {
                        short_elements(window, &sizes, read, &mut output, len)
                    };
                    if read < WINDOW {
                        read = input.len() - one_element(&input[read..], &mut output, len)?.len();
                        stops += 1;
                    }
                }
                Some(())
            },
        )?;
        (input, windows) = (&input[read..], windows + 1);
        let (numbers_went_well, is_time_to_retry) =
            (stops < MAX_STOPS, windows >= FIRST_RETRY && windows.is_power_of_two());
        has_numbers = if has_numbers { numbers_went_well } else { is_time_to_retry };
    }
    while !input.is_empty() {
        input = one_element(input, &mut output, len)?;
    }
    if output.len() == len { Some(output) } else { None }
}

fn split_length(block: &[u8]) -> Option<(usize, &[u8])> {
    let size = 1 + block.iter().take(5).position(|&byte| byte < 0x80)?;
    let len = block[..size].iter().rfold(0u64, |len, byte| len << 7 | u64::from(byte & 0x7f));
    Some((len.try_into().ok()?, &block[size..]))
}

/// A stored number is mostly two elements: its low bytes as a literal, and its high ones as a copy from an earlier number.
struct Number {
    has_that_shape: bool,
    literal_len: usize,
    copy_len: usize,
    offset: usize,
}

impl Number {
    #[inline(always)]
    fn at_start_of(word: u64) -> Number {
        // The tag of a literal of up to four bytes has only these two bits.
        const LENGTH_BITS: u64 = 0b1100;
        let literal_len = (word & LENGTH_BITS) as usize / 4 + 1;
        let copy = word >> 16 >> (2 * (word & LENGTH_BITS));
        let (kind, (copy_len, offset_in_tag)) = (copy as usize & 3, TAGS[usize::from(copy as u8)]);
        Number {
            has_that_shape: (word & 0xff & !LENGTH_BITS == 0) & (kind != LITERAL),
            literal_len,
            copy_len: copy_len as usize,
            offset: usize::from((copy >> 8) as u16 & offset_mask(kind)) + offset_in_tag as usize,
        }
    }

    /// Whether its copy fits a word, and comes from what was written before its literal.
    #[inline(always)]
    fn is_plain(&self, written: usize) -> bool {
        let len = self.literal_len + self.copy_len;
        self.has_that_shape && self.copy_len <= size_of::<u64>() && self.offset >= len && self.offset <= written
    }
}

/// Which bits of the two bytes after a tag are of its offset.
#[inline(always)]
fn offset_mask(kind: usize) -> u16 {
    (0xffff_00ff_0000u64 >> (16 * kind)) as u16
}

/// For each byte, the input that a plain [`Number`] takes if it starts there.
#[inline(always)]
fn sizes_of_numbers(window: &Window, sizes: &mut [u8; WINDOW]) {
    for at in 0..WINDOW {
        let tag = window[at];
        let kind_after = |bytes: u8| window[at + 1 + usize::from(bytes)] & if tag == (bytes - 1) << 2 { 3 } else { 0 };
        sizes[at] = (tag >> 2) + 3 + (kind_after(1) | kind_after(2) | kind_after(3) | kind_after(4));
    }
}

/// For each byte, the input that a short element takes if it starts there.
#[inline(always)]
fn sizes_of_elements(window: &Window, sizes: &mut [u8; WINDOW]) {
    for (size, &tag) in sizes.iter_mut().zip(window) {
        *size = if usize::from(tag & 3) == LITERAL { (tag >> 2) + 2 } else { (tag & 3) + 1 };
    }
}

/// Decodes two elements at a time from `read` on, for as long as they are a plain [`Number`], and gives where it stopped.
#[inline(always)]
fn numbers(input: &Window, sizes: &[u8; WINDOW], mut read: usize, output: &mut Vec<u8>, max_len: usize) -> usize {
    let mut written = output.len();
    let (output_end, to) = (max_len.min(output.capacity() - MAX_SHORT), output.as_mut_ptr());
    while written < output_end && read < WINDOW {
        let word = u64::from_le_bytes(*input[read..].first_chunk().expect("eight bytes are left"));
        let number = Number::at_start_of(word);
        if !number.is_plain(written) {
            break;
        }
        // SAFETY: the output has `MAX_SHORT` bytes of room after `written`, and no more than 12 are touched. The bytes of
        // the copy that count were written before. Reading them first lets the processor take them from the last store.
        unsafe {
            let copy_start = to.add(written + number.literal_len);
            let copied = copy_start.sub(number.offset).cast::<MaybeUninit<u64>>().read_unaligned();
            to.add(written).cast::<[u8; 8]>().write((word >> 8).to_le_bytes());
            copy_start.cast::<MaybeUninit<u64>>().write_unaligned(copied);
        }
        (read, written) = (read + usize::from(sizes[read]), written + number.literal_len + number.copy_len);
    }
    // SAFETY: every byte before `written` has been.
    unsafe { output.set_len(written) };
    read
}

/// Decodes elements from `read` on, up to one that is long, damaged or repeats a few bytes, and gives where it stopped.
#[inline(always)]
fn short_elements(
    input: &Window,
    sizes: &[u8; WINDOW],
    mut read: usize,
    output: &mut Vec<u8>,
    max_len: usize,
) -> usize {
    let (mut written, output_end) = (output.len(), max_len.min(output.capacity() - MAX_SHORT));
    let (from, to) = (input.as_ptr(), output.as_mut_ptr());
    // SAFETY: a `Window` has over `MAX_SHORT` bytes after each tag, and the output has as much room after `written`. A copy
    // starts within what is written, and its first `len` bytes end there too. Only those count; the excess may be
    // uninitialized, and `ptr::copy` allows that. With bounds checks this loop is no faster than the library's.
    unsafe {
        while read < WINDOW && written < output_end {
            let tag = usize::from(*from.add(read));
            let (kind, (len, offset_in_tag)) = (tag & 3, TAGS[tag]);
            let after_tag = u16::from_le(from.add(read + 1).cast::<u16>().read_unaligned());
            let (len, offset) = (len as usize, usize::from(after_tag & offset_mask(kind)) + offset_in_tag as usize);
            if (offset < len) | (offset > written) {
                if offset < 8 || offset > written || len > MAX_SHORT {
                    break;
                }
                if offset == 8 {
                    let repeated = to.add(written - 8).cast::<[u8; 8]>().read();
                    to.add(written).cast::<[[u8; 8]; MAX_SHORT / 8]>().write([repeated; MAX_SHORT / 8]);
                } else {
                    // Each word is written before it is read.
                    for at in (written..written + len).step_by(8) {
                        std::ptr::copy(to.add(at - offset), to.add(at), 8);
                    }
                }
                (read, written) = (read + kind + 1, written + len);
                continue;
            }
            let source = select_unpredictable(kind == LITERAL, from.add(read + 1), to.add(written - offset));
            std::ptr::copy(source, to.add(written), 16);
            if len > 16 {
                std::ptr::copy(source.add(16), to.add(written + 16), MAX_SHORT - 16);
            }
            read += usize::from(sizes[read]);
            written += len;
        }
        output.set_len(written);
    }
    read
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
        for _ in 0..1000 {
            text.clear();
            let (width, bits) = (random.choice([4, 8]).unwrap(), random.u32(4..40));
            for _ in 0..random.choice([0, 5, 700, 2000]).unwrap() {
                text.extend(&random.u64(..1 << bits).to_le_bytes()[..width]);
            }
            for _ in 0..random.usize(..300).saturating_sub(100) {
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
