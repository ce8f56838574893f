//! Strings that lie one after another in a buffer, as a file's lines do, can be worked on as one long text.

use std::ops::Range;

use arrow::array::{ByteView, StringViewArray};

use crate::compute::views::INLINE_BYTES;

/// The part of a buffer that holds all of an array's strings, apart from the inline ones, in order.
pub struct ContiguousText<'a> {
    pub bytes: &'a [u8],
    views: &'a [u128],
    start: usize,
}

impl<'a> ContiguousText<'a> {
    /// `None` if the strings are scattered, or if most of what lies between the first and the last is something else.
    pub fn of(array: &'a StringViewArray) -> Option<ContiguousText<'a>> {
        let views = array.views().iter().map(|&view| ByteView::from(view));
        let mut long = views.filter(|view| view.length as usize > INLINE_BYTES).peekable();
        let first = *long.peek()?;
        let start = first.offset as usize;
        let (mut end, mut used) = (start, 0);
        for view in long {
            if view.buffer_index != first.buffer_index || (view.offset as usize) < end {
                return None;
            }
            end = view.offset as usize + view.length as usize;
            used += view.length as usize;
        }
        let bytes = &array.data_buffers()[first.buffer_index as usize][start..end];
        if bytes.len() > 2 * used {
            return None;
        }
        Some(ContiguousText { bytes, views: array.views(), start })
    }

    /// Where a row is in `bytes`, unless it is inline.
    #[inline]
    pub fn range_of(&self, row: usize) -> Option<Range<usize>> {
        let view = ByteView::from(self.views[row]);
        if view.length as usize <= INLINE_BYTES {
            return None;
        }
        let start = view.offset as usize - self.start;
        Some(start..start + view.length as usize)
    }
}
