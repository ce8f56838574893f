//! Builds string arrays that point into the buffers their text came from, and copy only what is not there.
//!
//! Arrow holds each string as a **view** of 128 bits. The lowest 32 are its length. A string of up to 12 bytes follows
//! inline. A longer one has its first 4 bytes there, and then the number of a buffer and an offset in it. So `trim` or
//! `split` needs only to make new views of the same buffers.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder, StringViewArray};
use arrow::buffer::{Buffer, NullBuffer};

/// The most bytes that a view holds within itself.
pub const INLINE_BYTES: usize = 12;

/// The longest string, and the furthest offset, that a view can name.
pub const MAX_STRING_BYTES: usize = i32::MAX as usize;

/// The views are canonical (short text is inline and padded with zeros), so equal short strings have equal views.
#[derive(Default)]
pub struct ViewBuilder {
    views: Vec<u128>,
    null_rows: Vec<usize>,
    buffers: Vec<Buffer>,
    source: Source,
    /// Text that had to be copied, and the place in `buffers` that is kept for it.
    copied: Vec<u8>,
    copied_index: usize,
}

/// The one of `buffers` that text is expected to lie in. It is empty until one is chosen.
#[derive(Clone, Copy, Default)]
struct Source {
    address: usize,
    len: usize,
    index: u32,
}

impl ViewBuilder {
    pub fn with_capacity(rows: usize) -> ViewBuilder {
        ViewBuilder { views: Vec::with_capacity(rows), ..ViewBuilder::default() }
    }

    /// A builder for parts of the strings of `array`. Call [`ViewBuilder::enter`] before the parts of each.
    pub fn sharing(array: &StringViewArray, rows: usize) -> ViewBuilder {
        ViewBuilder { buffers: array.data_buffers().to_vec(), ..ViewBuilder::with_capacity(rows) }
    }

    /// From now on, text that lies in this buffer is pointed to.
    pub fn share(&mut self, buffer: Buffer) {
        self.buffers.push(buffer);
        self.choose_source(self.buffers.len() - 1);
    }

    /// Gives a row of the array passed to [`ViewBuilder::sharing`]. From now on, parts of it are pointed to.
    #[inline]
    pub fn enter<'a>(&mut self, array: &'a StringViewArray, row: usize) -> &'a str {
        let view = array.views()[row];
        if view as u32 as usize > INLINE_BYTES {
            self.choose_source((view >> 64) as u32 as usize);
        }
        array.value(row)
    }

    #[inline]
    fn choose_source(&mut self, index: usize) {
        let buffer = &self.buffers[index];
        let len = buffer.len().min(MAX_STRING_BYTES);
        self.source = Source { address: buffer.as_ptr().expose_provenance(), len, index: index as u32 };
    }

    pub fn len(&self) -> usize {
        self.views.len()
    }

    /// Adds text of at most [`MAX_STRING_BYTES`]. It is copied unless it lies in the buffer last shared or entered.
    #[inline(always)]
    pub fn push(&mut self, text: &str) {
        let bytes = text.as_bytes();
        let offset = bytes.as_ptr().addr().wrapping_sub(self.source.address);
        let room = self.source.len.saturating_sub(offset);
        let view = if bytes.len() > INLINE_BYTES {
            if bytes.len() <= room { long_view(bytes, self.source.index, offset) } else { self.copy(bytes) }
        } else if room >= size_of::<u128>() {
            let start = std::ptr::with_exposed_provenance::<[u8; 16]>(self.source.address + offset);
            // SAFETY: the 16 bytes at `offset` are within the source, which `buffers` keeps alive and unchanged.
            view_of_start(&unsafe { start.read() }, bytes.len())
        } else {
            inline_view(bytes)
        };
        self.views.push(view);
    }

    pub fn push_null(&mut self) {
        self.null_rows.push(self.views.len());
        self.views.push(0);
    }

    #[inline]
    pub fn push_option(&mut self, text: Option<&str>) {
        match text {
            Some(text) => self.push(text),
            None => self.push_null(),
        }
    }

    /// Takes back the rows from `len` on.
    pub fn truncate(&mut self, len: usize) {
        self.views.truncate(len);
        self.null_rows.truncate(self.null_rows.partition_point(|&row| row < len));
    }

    fn copy(&mut self, bytes: &[u8]) -> u128 {
        assert!(bytes.len() <= MAX_STRING_BYTES, "callers refuse strings that a view cannot hold");
        if self.copied.len() + bytes.len() > MAX_STRING_BYTES {
            self.seal_copied();
        }
        if self.copied.is_empty() {
            self.copied_index = self.buffers.len();
            self.buffers.push(Buffer::default());
        }
        let view = long_view(bytes, self.copied_index as u32, self.copied.len());
        self.copied.extend_from_slice(bytes);
        view
    }

    fn seal_copied(&mut self) {
        if !self.copied.is_empty() {
            self.buffers[self.copied_index] = Buffer::from_vec(std::mem::take(&mut self.copied));
        }
    }

    pub fn finish(mut self) -> StringViewArray {
        self.seal_copied();
        let mut nulls = None;
        if !self.null_rows.is_empty() {
            let mut valid = BooleanBufferBuilder::new(self.views.len());
            valid.append_n(self.views.len(), true);
            for &row in &self.null_rows {
                valid.set_bit(row, false);
            }
            nulls = Some(NullBuffer::new(valid.finish()));
        }
        // SAFETY: every view was made from a `&str`, and holds its bytes or points to them in `buffers`.
        unsafe { StringViewArray::new_unchecked(self.views.into(), self.buffers.into(), nulls) }
    }

    pub fn finish_ref(self) -> ArrayRef {
        Arc::new(self.finish())
    }
}

/// For each length, the bits of a view that hold text.
static INLINE_MASKS: [u128; INLINE_BYTES + 1] = {
    let mut masks = [0; INLINE_BYTES + 1];
    let mut len = 0;
    while len <= INLINE_BYTES {
        masks[len] = ((1 << (8 * len)) - 1) << 32;
        len += 1;
    }
    masks
};

#[inline]
fn four_bytes(bytes: &[u8], start: usize) -> u128 {
    u32::from_le_bytes(bytes[start..start + 4].try_into().expect("the slice has four bytes")) as u128
}

#[inline]
pub fn long_view(bytes: &[u8], buffer: u32, offset: usize) -> u128 {
    bytes.len() as u128 | four_bytes(bytes, 0) << 32 | (buffer as u128) << 64 | (offset as u128) << 96
}

/// The view of the first `len` of these bytes, which is at most [`INLINE_BYTES`].
#[inline(always)]
pub fn view_of_start(bytes: &[u8; 16], len: usize) -> u128 {
    ((u128::from_le_bytes(*bytes) << 32) & INLINE_MASKS[len]) | len as u128
}

/// The view of a string at this offset of buffer 0. `head` is its length in four bytes, and the twelve bytes from its start.
#[inline(always)]
pub fn view_from_head(head: u128, offset: usize) -> u128 {
    let len = head as u32 as usize;
    let inline = head & (INLINE_MASKS[len.min(INLINE_BYTES)] | u128::from(u32::MAX));
    let high = std::hint::select_unpredictable(len > INLINE_BYTES, (offset as u64) << 32, (inline >> 64) as u64);
    u128::from(inline as u64) | u128::from(high) << 64
}

/// The view of at most [`INLINE_BYTES`] bytes. Loads that overlap take the place of a call to `memcpy`.
#[inline]
pub fn inline_view(bytes: &[u8]) -> u128 {
    let len = bytes.len();
    let word = |start: usize| four_bytes(bytes, start) << (8 * start);
    let byte = |index: usize| (bytes[index] as u128) << (8 * index);
    let text = match len {
        0 => 0,
        1..4 => byte(0) | byte(len / 2) | byte(len - 1),
        _ => word(0) | word((len - 4) / 2) | word(len - 4),
    };
    text << 32 | len as u128
}

#[cfg(test)]
mod tests {
    use super::*;
    use arrow::array::{Array, make_view};

    const TEXT: &str = "abcdefghijklmnopqrstuvwxyz0123456789";

    #[test]
    fn every_part_of_a_shared_buffer_is_canonical_and_not_copied() {
        let buffer = Buffer::from(TEXT.as_bytes());
        let text = std::str::from_utf8(&buffer).unwrap();
        let ranges: Vec<_> = (0..=TEXT.len()).flat_map(|end| (0..=end).map(move |start| start..end)).collect();
        let mut builder = ViewBuilder::default();
        builder.share(buffer.clone());
        ranges.iter().for_each(|range| builder.push(&text[range.clone()]));
        let array = builder.finish();
        assert_eq!(array.data_buffers().len(), 1);
        for (range, view) in ranges.into_iter().zip(array.views()) {
            assert_eq!(*view, make_view(TEXT[range.clone()].as_bytes(), 0, range.start as u32));
        }
    }

    #[test]
    fn parts_copies_and_nulls_mix() {
        let input = StringViewArray::from(vec!["short", TEXT]);
        let mut builder = ViewBuilder::sharing(&input, 0);
        for row in 0..2 {
            let text = builder.enter(&input, row);
            builder.push(&text[1..]);
            builder.push("text from somewhere else");
            builder.push_null();
        }
        builder.truncate(5);
        let array = builder.finish();
        array.to_data().validate_full().unwrap();
        let other = Some("text from somewhere else");
        assert_eq!(array.iter().collect::<Vec<_>>(), [Some("hort"), other, None, Some(&TEXT[1..]), other]);
    }
}
