//! How one file delimits its cells and writes its nulls, and the rules for quotes.
//!
//! A quote opens a cell only at the cell's start; anywhere else outside quotes it is text. Inside, two quotes stand for
//! one, and a single one closes.

use std::borrow::Cow;
use std::mem;
use std::sync::Arc;

use memchr::{memrchr, memrchr2};

use super::notation::DecimalMark;
use crate::formats::text::without_open_line_end;
use crate::plan::endpoint::ReadOptions;

/// The quote of a file that has none. No valid text holds this byte.
pub const NO_QUOTE: u8 = 0xfe;

/// What means null, besides an empty cell, in a column that is not text.
const NULL_WORDS: [&str; 5] = ["NA", "N/A", "NULL", "null", "\\N"];

#[derive(Clone, Debug)]
pub struct Dialect {
    /// This and `quote` are ASCII, so that cutting at them leaves valid UTF-8.
    pub delimiter: u8,
    pub quote: u8,
    /// From `nulls:`. They take the place of the usual words, and are null in text too.
    pub nulls: Option<Arc<[String]>>,
    /// From `decimal_comma:`.
    pub mark: Option<DecimalMark>,
    pub date_format: Option<Arc<str>>,
    /// A spreadsheet writes a blank row as `,,`, which from any other program is a row of nulls.
    pub is_from_spreadsheet: bool,
}

impl Dialect {
    pub fn new(delimiter: u8, quote: u8, options: &ReadOptions) -> Dialect {
        Dialect {
            delimiter,
            quote,
            nulls: options.nulls.clone(),
            mark: options.decimal_comma.map(|is_comma| if is_comma { DecimalMark::Comma } else { DecimalMark::Point }),
            date_format: options.date_format.clone(),
            is_from_spreadsheet: false,
        }
    }

    pub fn means_null(&self, text: &str) -> bool {
        text.is_empty() || self.is_given_null(text) || (self.nulls.is_none() && NULL_WORDS.contains(&text))
    }

    pub fn is_given_null(&self, text: &str) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.iter().any(|null| null == text))
    }

    /// Whether `1.234` is surely not a thousand and more.
    pub fn expects_points(&self) -> bool {
        self.delimiter == b',' || !self.is_from_spreadsheet
    }

    #[inline]
    pub fn is_quoted(&self, cell: &str) -> bool {
        cell.as_bytes().first() == Some(&self.quote)
    }

    /// The text that a cell stands for, or `None` if there is more after its closing quote.
    pub fn unquote<'a>(&self, cell: &'a str) -> Option<Cow<'a, str>> {
        let quote = char::from(self.quote);
        if !self.is_quoted(cell) {
            return Some(cell.into());
        }
        let mut rest = cell[1..].trim_end_matches(' ').strip_suffix(quote)?;
        let mut text = String::new();
        while let Some(position) = rest.bytes().position(|byte| byte == self.quote) {
            text.reserve(rest.len());
            text.push_str(&rest[..=position]);
            rest = rest[position + 1..].strip_prefix(quote)?;
        }
        Some(if text.is_empty() { rest.into() } else { (text + rest).into() })
    }

    /// The position after the last line end that is outside quotes, or 0.
    pub fn whole_records(&self, text: &[u8]) -> usize {
        self.last_record_end(text).0
    }

    /// As [`Dialect::whole_records`], for text that may start within a record. `None` if that could change the answer.
    pub fn sure_record_end(&self, text: &[u8]) -> Option<usize> {
        let (end, is_sure) = self.last_record_end(text);
        if end > 0 && (is_sure || self.quote == NO_QUOTE) { Some(end) } else { None }
    }

    /// The end of the last whole record, and whether the search found it without reaching the start of the text.
    ///
    /// This goes backwards, and seldom far. A run of an even number of quotes changes nothing. An odd run after a
    /// delimiter or line end opens or closes. Any other odd run either closes or is text, so what follows it is outside
    /// quotes whatever came before, and there the search can stop.
    fn last_record_end(&self, text: &[u8]) -> (usize, bool) {
        let text = without_open_line_end(text);
        // The last line end that is outside quotes, supposing that `end` is outside or inside them.
        let (mut if_outside, mut if_inside) = (None, None);
        let mut end = text.len();
        loop {
            let run_end = memrchr(self.quote, &text[..end]).map_or(0, |quote| quote + 1);
            if_outside = if_outside.or_else(|| memrchr2(b'\n', b'\r', &text[run_end..end]).map(|at| run_end + at + 1));
            if run_end == 0 {
                return (if_outside.unwrap_or(0), false);
            }
            end = text[..run_end].iter().rposition(|&byte| byte != self.quote).map_or(0, |before| before + 1);
            if (run_end - end).is_multiple_of(2) {
                continue;
            }
            if end == 0 || text[end - 1] == self.delimiter || matches!(text[end - 1], b'\n' | b'\r') {
                mem::swap(&mut if_outside, &mut if_inside);
            } else if let Some(line_end) = if_outside {
                return (line_end, true);
            } else {
                if_inside = None;
            }
        }
    }
}

/// Drops the byte with which DOS programs end a file. Of whole records, only a file's last can end in it.
pub fn without_end_mark(records: &[u8]) -> &[u8] {
    records.strip_suffix(b"\x1a").unwrap_or(records)
}
