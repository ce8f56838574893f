//! Plain lines, for rows of one string field.

use std::io;

use arrow::array::AsArray;

use crate::data::Rows;
use crate::formats::write::{EncodedRows, Encoder, encode_lines};

pub struct LinesEncoder;

impl Encoder for LinesEncoder {
    fn encode(&self, rows: Rows) -> io::Result<EncodedRows> {
        let lines = rows.columns[0].as_string_view();
        lines.iter().try_for_each(check_line)?;
        Ok(encode_lines(rows.len, |row, out| out.extend_from_slice(lines.value(row).as_bytes())))
    }
}

/// Refuses a value that would read back as something else.
fn check_line(line: Option<&str>) -> io::Result<()> {
    const SHOWN_CHARS: usize = 60;
    let Some(line) = line else {
        return Err(io::Error::other("a line cannot be null; filter nulls out, or replace them with `?? \"\"`"));
    };
    if memchr::memchr2(b'\n', b'\r', line.as_bytes()).is_some() {
        let shown: String = line.chars().take(SHOWN_CHARS).collect();
        let more = if shown.len() < line.len() { "…" } else { "" };
        let message = format!("the value {shown:?}{more} holds a line break; replace it, or write `csv` or `jsonl`");
        return Err(io::Error::other(message));
    }
    Ok(())
}
