//! Lays a program out afresh. Only white space changes: the tokens stay, in their order, and so do the comments.
//!
//! `items` says for each token what may stand before it: a space or none, and how readily a line break. `layout` chooses
//! the breaks, and `page` collects the lines.

mod items;
mod layout;
mod page;
#[cfg(test)]
pub mod tests;

use super::{MAX_PROGRAM_BYTES, lexer, parse};
use crate::support::diagnostic::Diagnostic;

/// Refuses a program that does not parse.
pub fn format(text: &str) -> Result<String, Vec<Diagnostic>> {
    parse(text)?;
    let (tokens, _) = lexer::tokenize(text).map_err(|error| vec![error])?;
    let (items, last_gap) = items::of(text, &tokens);
    let ends_in_crlf = text.find('\n').is_some_and(|end| text[..end].ends_with('\r'));
    let formatted = layout::lay_out(&items, &last_gap).finish(if ends_in_crlf { "\r\n" } else { "\n" });
    if formatted.len() > MAX_PROGRAM_BYTES {
        return Err(vec![Diagnostic::new("once formatted, the program would be larger than the limit of 1 MiB")]);
    }
    Ok(formatted)
}
