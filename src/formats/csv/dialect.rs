//! How one file delimits its cells and writes its nulls, and the rules for quotes.
//!
//! A quote opens a cell only at the cell's start; anywhere else outside quotes it is text. Inside, two quotes stand for
//! one, and a single one closes. A dialect may also have `\"` for a quote, and spaces before the opening one.

use std::borrow::Cow;
use std::mem;
use std::sync::Arc;

use memchr::{memrchr, memrchr2};

use super::notation::DecimalMark;
use super::records;
use crate::formats::text::without_open_line_end;
use crate::plan::endpoint::ReadOptions;

/// The quote of a file that has none. No valid text holds this byte.
pub const NO_QUOTE: u8 = 0xfe;

/// What means null, besides an empty cell, in a column that is not text.
pub const NULL_WORDS: [&str; 5] = ["NA", "N/A", "NULL", "null", "\\N"];

/// The byte with which DOS programs end a file.
pub const END_MARK: u8 = 0x1a;

/// Whether this is what a spreadsheet, or its user, writes where there is no value. Unlike [`NULL_WORDS`], these are null
/// only beside values.
#[inline]
#[rustfmt::skip]
pub fn is_no_value_mark(text: &str) -> bool {
    matches!(
        text,
        "n/a" | "N/a" | "n.a." | "N.A." | "<NA>" | "#N/A" | "#n/a" | "#NA" | "#N/A N/A" | "#DIV/0!" | "#VALUE!" | "#REF!"
            | "#NAME?" | "#NUM!" | "#NULL!" | "#SPILL!" | "#CALC!" | "#ERROR!" | "#NV" | "#WERT!" | "#BEZUG!" | "#ZAHL!"
            | "#VALEUR!" | "#N/D" | "#¡DIV/0!" | "#¡VALOR!"
    )
}

/// The spaces that a file puts beside its delimiters, which are no part of any cell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Padding {
    None,
    /// `a, b`
    After,
    /// `a | b`
    Around,
}

#[derive(Clone, Debug)]
pub struct Dialect {
    /// This and `quote` are ASCII, so that cutting at them leaves valid UTF-8.
    pub delimiter: u8,
    pub quote: u8,
    /// Whether `\"` and `\\` within quotes stand for a quote and a backslash.
    pub has_escapes: bool,
    pub padding: Padding,
    /// Whether a cell such as `"Rain" and more` is text as it stands. Most programs that write tabs quote nothing.
    pub allows_quoted_words: bool,
    /// With `rejects:`, a stray quote ends its record at the end of its line.
    pub has_rejects: bool,
    /// From `nulls:`. They take the place of the usual words, and are null in text too.
    pub nulls: Option<Arc<[String]>>,
    /// Set for a program that needs the fields of the first release. To that, `#N/A`, `,5` and a quoted cell after padding
    /// were text, and a time of day or an address could be a name in the header.
    pub is_former: bool,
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
            has_escapes: options.has_escapes == Some(true),
            padding: Padding::None,
            allows_quoted_words: delimiter == b'\t' && options.quote.is_none(),
            has_rejects: options.has_rejects,
            nulls: options.nulls.clone(),
            is_former: options.inference.is_former,
            mark: options.decimal_comma.map(|is_comma| if is_comma { DecimalMark::Comma } else { DecimalMark::Point }),
            date_format: options.date_format.clone(),
            is_from_spreadsheet: false,
        }
    }

    /// Whether the vector scan and the backward search know its rules.
    pub fn is_standard(&self) -> bool {
        !self.has_escapes && self.padding == Padding::None
    }

    #[inline]
    pub fn without_padding<'a>(&self, cell: &'a str) -> &'a str {
        match self.padding {
            Padding::None => cell,
            Padding::After => cell.trim_start_matches(' '),
            Padding::Around => cell.trim_matches(' '),
        }
    }

    pub fn means_null(&self, text: &str) -> bool {
        let is_usual_null = || NULL_WORDS.contains(&text) || (!self.is_former && is_no_value_mark(text));
        text.is_empty() || self.is_given_null(text) || (self.nulls.is_none() && is_usual_null())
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
        let cell = self.without_padding(cell);
        match self.unquote_strictly(cell) {
            None if self.allows_quoted_words && self.starts_with_quoted_word(cell) => Some(cell.into()),
            text => text,
        }
    }

    /// Whether a cell's first quote closes without having taken in other cells.
    fn starts_with_quoted_word(&self, cell: &str) -> bool {
        !cell.contains(['\t', '\n', '\r']) && records::closing_quote(self, cell.as_bytes(), 1).is_some()
    }

    /// As [`Dialect::unquote`], for a cell with no padding, and allowing no quoted words.
    pub fn unquote_strictly<'a>(&self, cell: &'a str) -> Option<Cow<'a, str>> {
        let quote = char::from(self.quote);
        if !self.is_quoted(cell) {
            return Some(cell.into());
        }
        let mut rest = cell[1..].trim_end_matches(' ').strip_suffix(quote)?;
        if self.has_escapes && rest.contains('\\') {
            return unescape(rest, quote).map(Cow::from);
        }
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
        if self.has_rejects || !self.is_standard() {
            return records::last_record_end(self, text);
        }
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

/// The text between a cell's quotes. A backslash before anything but a quote or a backslash is kept, as in `C:\new`.
fn unescape(written: &str, quote: char) -> Option<String> {
    let (mut text, mut chars) = (String::with_capacity(written.len()), written.chars());
    while let Some(char) = chars.next() {
        if char != quote && char != '\\' {
            text.push(char);
            continue;
        }
        match (char, chars.next()?) {
            (_, next) if next == quote || next == char => text.push(next),
            ('\\', next) => text.extend([char, next]),
            _ => return None,
        }
    }
    Some(text)
}

/// Drops the [`END_MARK`]. Of whole records, only a file's last can end in it.
pub fn without_end_mark(records: &[u8]) -> &[u8] {
    records.strip_suffix(&[END_MARK]).unwrap_or(records)
}
