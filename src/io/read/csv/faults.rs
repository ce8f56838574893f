//! What we say about a row that cannot be read.

use std::ops::Range;

use super::dialect::Dialect;
use super::infer::{Column, Typing, widen};
use crate::data::{Field, Type, quote_name};
use crate::io::IoError;
use crate::io::read::text::Chunk;

pub const LONG_ROW_HELP: &str = "a quote that opens in this row may never close";

const QUOTING_HELP: &str =
    "a cell that starts with a quote must end with one, and each quote within it is written twice";

pub fn open_quote(chunk: &Chunk, position: usize) -> IoError {
    let message = format!("a quote opens and never closes: {}", excerpt(first_line(&chunk.bytes[position..])));
    chunk.bad_row(position, message, Some(QUOTING_HELP.into()))
}

pub fn ragged(chunk: &Chunk, position: usize, cells: usize, width: usize) -> IoError {
    let noun = if cells == 1 { "cell" } else { "cells" };
    let row = excerpt(first_line(&chunk.bytes[position..]));
    let help = (cells > width).then(|| "a cell that holds the delimiter must be in quotes".into());
    chunk.bad_row(position, format!("the row has {cells} {noun}, but the header has {width}: {row}"), help)
}

pub fn misfit(chunk: &Chunk, span: Range<usize>, column: &Column, dialect: &Dialect) -> IoError {
    let Field { name, ty } = &column.field;
    let cell = String::from_utf8_lossy(&chunk.bytes[span.clone()]);
    let Some(text) = dialect.unquote(&cell) else {
        let message =
            format!("field {} has text after its closing quote: {}", quote_name(name), excerpt(cell.as_bytes()));
        return chunk.bad_row(span.start, message, Some(QUOTING_HELP.into()));
    };
    let (expected, wider) = match column.typing {
        Typing::Declared => (format!("does not fit {ty}, its type in `schema:`"), widen(ty, &text)),
        Typing::Inferred { .. } => (format!("does not fit {ty}, the type of the first rows"), widen(ty, &text)),
        Typing::OnlyNulls => ("follows rows that had only nulls".into(), widen(&Type::Null, &text)),
    };
    let fix = Field::new(name, if wider == *ty { Type::String } else { wider });
    let message =
        format!("field {} has the value \"{}\", which {expected}", quote_name(name), excerpt(text.as_bytes()));
    chunk.bad_row(span.start, message, Some(format!("give the source `schema: {{{fix}}}`")))
}

fn first_line(text: &[u8]) -> &[u8] {
    text[..memchr::memchr(b'\n', text).unwrap_or(text.len())].trim_ascii_end()
}

/// The start of some text, fit to show on a terminal.
fn excerpt(text: &[u8]) -> String {
    const MAX_CHARS: usize = 80;
    let mut shown = String::new();
    for (count, char) in String::from_utf8_lossy(&text[..text.len().min(4 * MAX_CHARS + 1)]).chars().enumerate() {
        match char {
            _ if count == MAX_CHARS => return shown + "…",
            _ if char.is_control() => shown.extend(char.escape_default()),
            _ => shown.push(char),
        }
    }
    shown
}
