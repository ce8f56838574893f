//! Lays a program out afresh, for `trq fmt`. Only white space changes: the tokens stay, in their order, and so do the
//! comments.
//!
//! The formatter works on tokens and not on the tree. Each token is told whether a space stands before it, and which
//! kind of line break may. A line that is too long is broken at the loosest kind that it has, and each part is then
//! judged anew:
//!
//! ```text
//! from a | filter x > 0 and y > 0       first before each `|`, and only then before `and`
//! ```

mod items;
mod layout;
mod lines;
#[cfg(test)]
pub mod tests;

use super::{MAX_PROGRAM_BYTES, lexer, parse};
use crate::support::diagnostic::Diagnostic;

/// Refuses a program that does not parse.
pub fn format(text: &str) -> Result<String, Vec<Diagnostic>> {
    parse(text)?;
    let (tokens, _) = lexer::tokenize(text).map_err(|error| vec![error])?;
    let (items, last_gap) = items::from_tokens(text, &tokens);
    let ends_in_crlf = text.find('\n').is_some_and(|end| text[..end].ends_with('\r'));
    let formatted = layout::lay_out(&items, &last_gap).finish(if ends_in_crlf { "\r\n" } else { "\n" });
    if formatted.len() > MAX_PROGRAM_BYTES {
        return Err(vec![Diagnostic::new("once formatted, the program would be larger than the limit of 1 MiB")]);
    }
    Ok(formatted)
}
