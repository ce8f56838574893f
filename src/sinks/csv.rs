//! CSV and TSV by RFC 4180, with `\n` line ends. A cell is quoted only where a reader would otherwise mistake it.

use std::io;

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use arrow::datatypes::DataType;

use crate::compute::format::ValueFormatter;
use crate::data::{Field, Rows};
use crate::sources::could_be_value;

pub struct Csv {
    names: Vec<String>,
    delimiter: u8,
    spreadsheet: bool,
}

impl Csv {
    pub fn new(fields: &[Field], delimiter: u8, spreadsheet: bool) -> io::Result<Csv> {
        if fields.is_empty() {
            return Err(io::Error::other("CSV cannot hold rows that have no fields"));
        }
        Ok(Csv { names: fields.iter().map(|field| field.name.clone()).collect(), delimiter, spreadsheet })
    }

    pub fn header(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for name in &self.names {
            self.append_text(name, could_mislead(name) || could_be_value(name), &mut out);
            out.push(self.delimiter);
        }
        out.pop();
        out.push(b'\n');
        out
    }

    pub fn encoder<'a>(&'a self, rows: &'a Rows) -> RowEncoder<'a> {
        let column = |array: &'a ArrayRef| {
            let kind = match array.data_type() {
                DataType::Utf8View => Kind::Text(array.as_string_view()),
                DataType::LargeList(_) | DataType::Struct(_) => Kind::Json,
                _ => Kind::Plain,
            };
            (kind, ValueFormatter::new(array))
        };
        RowEncoder { csv: self, columns: rows.columns.iter().map(column).collect() }
    }

    #[inline]
    fn append_text(&self, text: &str, always_quote: bool, out: &mut Vec<u8>) {
        let start = out.len();
        if self.spreadsheet && text.starts_with(['=', '+', '-', '@']) {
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

enum Kind<'a> {
    /// Numbers, times and the like, which never need quotes.
    Plain,
    Text(&'a StringViewArray),
    Json,
}

pub struct RowEncoder<'a> {
    csv: &'a Csv,
    columns: Vec<(Kind<'a>, ValueFormatter<'a>)>,
}

impl RowEncoder<'_> {
    /// Appends a row without its line end. A row of one null is an empty line, since `""` would read back as text.
    pub fn append(&self, row: usize, out: &mut Vec<u8>) {
        let is_alone = self.columns.len() == 1;
        for (kind, speller) in &self.columns {
            match kind {
                Kind::Plain => speller.text(row, out),
                Kind::Text(_) if speller.is_null(row) => {}
                Kind::Text(strings) => {
                    let text = strings.value(row);
                    self.csv.append_text(text, is_alone && could_mislead(text), out);
                }
                Kind::Json => {
                    let start = out.len();
                    speller.text(row, out);
                    if self.csv.needs_quotes(&out[start..]) || (is_alone && has_a_delimiter(&out[start..])) {
                        quote_from(start, out);
                    }
                }
            }
            out.push(self.csv.delimiter);
        }
        out.pop();
    }
}

/// Whether this text could read back as null if it had no quotes.
#[inline]
fn could_be_null(text: &str) -> bool {
    matches!(text, "" | "NA" | "N/A" | "NULL" | "null" | "\\N")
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
