//! JSON text straight into Arrow arrays, with no tree of values between.
//!
//! A [`JsonDecoder`] is made for a type, and has a column for each part of it. Given the type `{id: int, tag: string}`
//! and the text `{"id": 7, "extra": [1, 2]}`, it appends 7 to the column `id`, checks and skips the array, and leaves
//! `tag` null. Finding where a value ends is all the work that an unwanted value costs. Each key is predicted from the
//! object before, so most keys cost one comparison.
//!
//! Where no type is given, an [`ObservedType`] first looks at sample values, and infers the narrowest that holds them.

mod decoder;
mod error;
mod inference;
mod keys;
mod path;
mod record;
mod scalars;
mod search;
mod syntax;
#[cfg(test)]
mod tests;

use arrow::array::{Array, ArrayRef, ByteView, StringViewArray};

pub use decoder::{DecodeOptions, JsonDecoder};
pub use error::{JsonError, JsonErrorKind, JsonResult};
pub use inference::ObservedType;
pub use path::JsonPath;
pub use scalars::is_exact_float;
pub use syntax::JsonText;

use super::views::INLINE_BYTES;
use crate::data::Type;

/// Reads each string as one JSON value of the type. Keys that the type lacks are ignored, and missing ones are null.
///
/// A row that cannot be read is null, and `fail` is told its position and why.
pub fn parse_column(texts: &StringViewArray, ty: &Type, fail: &mut dyn FnMut(usize, &'static str)) -> ArrayRef {
    let mut decoder = JsonDecoder::new(ty, DecodeOptions::LENIENT);
    decoder.reserve(texts.len());
    let mut unshared = 0;
    for (row, json) in texts.iter().enumerate() {
        let Some(json) = json else { continue };
        // Each buffer is shared once at most. Strings of rows that go back to an earlier one are copied.
        let buffer = ByteView::from(texts.views()[row]).buffer_index as usize;
        if json.len() > INLINE_BYTES && buffer >= unshared {
            decoder.share(&texts.data_buffers()[buffer]);
            unshared = buffer + 1;
        }
        let text = JsonText::multiline(json);
        let start = text.skip_space(0);
        if let Err(error) = decoder.read(&text, start, row).and_then(|end| text.expect_end(end)) {
            decoder.truncate(row);
            fail(row, error.problem.reason());
        }
    }
    decoder.finish(texts.len())
}
