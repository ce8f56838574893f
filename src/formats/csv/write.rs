//! CSV and TSV by RFC 4180, with `\n` line ends. A cell is quoted only where a reader would otherwise mistake it.

use std::io;

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use arrow::datatypes::DataType;

use super::dialect::is_no_value_mark;
use super::preview::could_be_value;
use crate::compute::format::ValueFormatter;
use crate::data::{Field, Rows};
use crate::formats::write::{EncodedRows, Encoder, WriteOptions, encode_lines};

pub fn encoder(fields: &[Field], options: &WriteOptions) -> io::Result<Box<dyn Encoder>> {
    if fields.is_empty() {
        return Err(io::Error::other("CSV cannot hold rows that have no fields"));
    }
    let delimiter = if options.tabs { b'\t' } else { b',' };
    Ok(Box::new(CsvEncoder { fields: fields.to_vec(), delimiter, spreadsheet: options.spreadsheet }))
}

struct CsvEncoder {
    fields: Vec<Field>,
    delimiter: u8,
    spreadsheet: bool,
}

/// How the cells of a column are quoted.
enum Quoting<'a> {
    /// Numbers, times and the like.
    Never,
    Text(&'a StringViewArray),
    /// Lists and records.
    Json,
}

impl Quoting<'_> {
    fn of(array: &ArrayRef) -> Quoting<'_> {
        match array.data_type() {
            DataType::Utf8View => Quoting::Text(array.as_string_view()),
            DataType::LargeList(_) | DataType::Struct(_) => Quoting::Json,
            _ => Quoting::Never,
        }
    }
}

impl Encoder for CsvEncoder {
    fn encode(&self, rows: Rows) -> io::Result<EncodedRows> {
        let columns: Vec<_> =
            rows.columns.iter().map(|array| (Quoting::of(array), ValueFormatter::new(array))).collect();
        Ok(encode_lines(rows.len, |row, out| self.append_row(&columns, row, out)))
    }

    fn header(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for Field { name, .. } in &self.fields {
            self.append_text(name, could_mislead(name) || could_be_value(name), &mut out);
            out.push(self.delimiter);
        }
        out.pop();
        out.push(b'\n');
        out
    }
}

impl CsvEncoder {
    /// A row of one null is an empty line, since `""` would read back as text.
    fn append_row(&self, columns: &[(Quoting, ValueFormatter)], row: usize, out: &mut Vec<u8>) {
        let is_only_cell = columns.len() == 1;
        for (quoting, formatter) in columns {
            match quoting {
                Quoting::Never => formatter.text(row, out),
                Quoting::Text(_) if formatter.is_null(row) => {}
                Quoting::Text(strings) => {
                    let text = strings.value(row);
                    self.append_text(text, is_only_cell && could_mislead(text), out);
                }
                Quoting::Json => {
                    let start = out.len();
                    formatter.text(row, out);
                    if self.needs_quotes(&out[start..]) || (is_only_cell && has_a_delimiter(&out[start..])) {
                        quote_from(start, out);
                    }
                }
            }
            out.push(self.delimiter);
        }
        out.pop();
    }

    #[inline]
    fn append_text(&self, text: &str, always_quote: bool, out: &mut Vec<u8>) {
        let start = out.len();
        if self.spreadsheet && text.starts_with(['=', '+', '-', '@', '\t', '\r']) {
            out.push(b'\'');
        }
        out.extend_from_slice(text.as_bytes());
        if always_quote || could_be_null(text) || self.needs_quotes(text.as_bytes()) {
            quote_from(start, out);
        }
    }

    #[inline]
    fn needs_quotes(&self, cell: &[u8]) -> bool {
        // With no early exit, the compiler makes vector code of this test.
        let is_special = |byte: u8| (byte == self.delimiter) | (byte == b'"') | (byte == b'\n') | (byte == b'\r');
        cell.iter().fold(false, |found, &byte| found | is_special(byte))
    }
}

/// Whether this text could read back as null if it had no quotes.
#[inline]
fn could_be_null(text: &str) -> bool {
    matches!(text, "" | "NA" | "N/A" | "NULL" | "null" | "\\N") || is_no_value_mark(text)
}

/// Whether a name, or the only cell of a row, could be trimmed or be taken for a comment or for several cells, by a
/// reader that detects the dialect.
fn could_mislead(text: &str) -> bool {
    has_a_delimiter(text.as_bytes())
        || text.starts_with(|c: char| c.is_whitespace() || c == '#' || c == '\u{feff}')
        || text.ends_with(char::is_whitespace)
}

fn has_a_delimiter(cell: &[u8]) -> bool {
    cell.iter().any(|byte| matches!(byte, b',' | b';' | b'\t' | b'|'))
}

/// Puts the end of the buffer in quotes, and doubles the quotes in it.
fn quote_from(start: usize, out: &mut Vec<u8>) {
    let mut unmoved = out.len();
    let mut shift = 1 + out[start..].iter().filter(|&&byte| byte == b'"').count();
    out.resize(unmoved + shift + 1, b'"');
    // From the back, each part moves right by the number of quotes that are added before it.
    while shift > 0 {
        let part = memchr::memrchr(b'"', &out[start..unmoved]).map_or(start, |quote| start + quote);
        out.copy_within(part..unmoved, part + shift);
        shift -= 1;
        out[part + shift] = b'"';
        unmoved = part;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn quoting_doubles_every_quote() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in (0..500).map(|case| case % 10) {
            let text: String = (0..length).map(|_| random.choice(['"', 'a', 'b']).unwrap()).collect();
            let mut out = format!("\",{text}").into_bytes();
            super::quote_from(2, &mut out);
            assert_eq!(String::from_utf8(out).unwrap(), format!("\",\"{}\"", text.replace('"', "\"\"")));
        }
    }
}
