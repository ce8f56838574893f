//! JSON text straight into Arrow arrays, with no tree of values between.
//!
//! - `syntax` finds where values end, checking them as it goes. That is all the work that an unwanted value costs.
//! - `keys` guesses each key of an object from the object before, so that most keys cost one comparison.
//! - `decoder` puts values into columns of a given type; `record` and `scalars` do its objects and simple values.
//! - `shape` infers a type from sample values.

mod decoder;
mod fault;
mod keys;
mod record;
mod scalars;
mod search;
mod shape;
mod syntax;
#[cfg(test)]
mod tests;

use arrow::array::{Array, ArrayRef, ByteView, StringViewArray};

pub use decoder::{Decoder, Rules};
pub use fault::{Fault, Outcome, Problem};
pub use scalars::is_exact_float;
pub use shape::Shape;
pub use syntax::Text;

use super::views::INLINE_BYTES;
use crate::data::Type;

/// Reads each string as one JSON value of the type. Keys that the type lacks are ignored, and missing ones are null.
///
/// A row that cannot be read is null, and `fail` is told its position and why.
pub fn parse_column(texts: &StringViewArray, ty: &Type, fail: &mut dyn FnMut(usize, &'static str)) -> ArrayRef {
    let mut decoder = Decoder::new(ty, Rules::LENIENT);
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
        let text = Text::multiline(json);
        let start = text.skip_space(0);
        if let Err(fault) = decoder.read(&text, start, row).and_then(|end| text.expect_end(end)) {
            decoder.truncate(row);
            fail(row, fault.problem.reason());
        }
    }
    decoder.finish(texts.len())
}
