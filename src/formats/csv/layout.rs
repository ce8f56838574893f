//! Detects a file's delimiter and quote, and where its table starts, by trying each dialect on its first rows.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::dialect::{Dialect, NO_QUOTE};
use super::guesses::Guess;
use super::spelling::Mark;
use super::table::{Kind, Row, first_rows, starts_with_data};
use super::titles::{count_titles, titles_above};
use crate::compute::parse::parse_float;
use crate::formats::text::{BYTE_ORDER_MARK, count_lines, line_ends};
use crate::plan::endpoint::ReadOptions;
use crate::storage::InputFile;

/// The earlier wins a tie.
const DELIMITERS: [u8; 4] = [b',', b'\t', b';', b'|'];

pub struct Layout {
    pub dialect: Dialect,
    /// Where the first row that is not blank starts, be it the header or data. `None` if there is none.
    pub first_row: Option<usize>,
    /// Where the table starts, after any titles. With no header, this includes the blank rows at its top.
    pub start: usize,
    pub has_header: bool,
    pub has_data: bool,
    /// What was detected, and is not the default.
    pub facts: Vec<String>,
    pub guesses: Vec<Guess>,
}

/// One way to read the file.
struct Attempt {
    dialect: Dialect,
    rows: Vec<Row>,
    titles: usize,
}

/// A row of nothing but `known` names is the header.
pub fn detect(file: &InputFile, text: &[u8], is_whole: bool, options: &ReadOptions, known: &HashSet<&str>) -> Layout {
    let mark_len = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
    let (announced, announcement_len) = announced_delimiter(&text[mark_len..]).unzip();
    let skipped_len = line_ends(&text[mark_len..]).take(options.skip.unwrap_or(0)).last();
    let top = mark_len + announcement_len.max(skipped_len).unwrap_or(0);

    let attempt = |delimiter, quote| {
        let dialect = Dialect::new(delimiter, quote, options);
        let rows = first_rows(&text[top..], is_whole, &dialect);
        let seeks_titles = options.skip.is_none() && options.header != Some(false);
        let titles = || titles_above(&rows, known).unwrap_or_else(|| count_titles(&rows, delimiter));
        Attempt { titles: if seeks_titles { titles() } else { 0 }, dialect, rows }
    };
    let quote = options.quote.map_or(b'"', |quote| quote.unwrap_or(NO_QUOTE));
    let best_with = |quote| match options.delimiter.or(announced) {
        Some(delimiter) => attempt(delimiter, quote),
        None => best_attempt(&text[top..], options, |delimiter| attempt(delimiter, quote)),
    };
    let mut best = best_with(quote);
    if options.quote.is_none() && best.may_have_single_quotes() {
        best = Some(best_with(b'\'')).filter(|single| single.is_better_quoted_than(&best)).unwrap_or(best);
    }

    let is_known = titles_above(best.table(), known) == Some(0);
    let has_header = options.header.unwrap_or_else(|| is_known || !starts_with_data(best.table()));
    let first_row = best.table().first().map(|row| top + row.start);
    let start = first_row.filter(|_| has_header || best.titles > 0).unwrap_or(top);
    let has_data = best.table().len() > usize::from(has_header);
    let Attempt { mut dialect, titles, .. } = best;
    let first_line = &text[..line_ends(text).next().unwrap_or(0)];
    dialect.is_from_spreadsheet = top > 0
        || titles > 0
        || dialect.delimiter == b';'
        || !file.charset().is_utf8()
        || matches!(first_line, [.., b'\r'] | [.., b'\r', b'\n']);

    let option = |name, byte: u8| format!("{name}: {:?}", char::from(byte).to_string());
    let title_lines = (titles > 0).then(|| count_lines(&text[..start]));
    let lacks_header = !has_header && options.header.is_none();
    let guesses = title_lines.map(|lines| Guess::Titles { lines }).into_iter();
    let guesses = guesses.chain(lacks_header.then_some(Guess::NoHeader)).collect();
    let facts = [
        (dialect.delimiter != b',' && options.delimiter.is_none()).then(|| option("delimiter", dialect.delimiter)),
        (dialect.quote != quote).then(|| option("quote", dialect.quote)),
        title_lines.map(|lines| format!("skip: {lines}")),
        lacks_header.then(|| "header: false".into()),
    ];
    Layout { dialect, first_row, start, has_header, has_data, facts: facts.into_iter().flatten().collect(), guesses }
}

/// The delimiter in a first line such as `sep=;`, and the length of that line.
fn announced_delimiter(text: &[u8]) -> Option<(u8, usize)> {
    let len = line_ends(text).next()?;
    let line = text[..len].strip_prefix(b"\"").unwrap_or(&text[..len]);
    let ([b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter], rest) = line.split_first_chunk()? else {
        return None;
    };
    let is_all = rest.iter().all(|byte| byte == delimiter || matches!(byte, b'"' | b'\r' | b'\n'));
    let can_delimit = matches!(delimiter, b'\t' | b' ') || (delimiter.is_ascii_punctuation() && *delimiter != b'"');
    (is_all && can_delimit).then_some((*delimiter, len))
}

fn best_attempt(text: &[u8], options: &ReadOptions, attempt: impl Fn(u8) -> Attempt) -> Attempt {
    const LOOKED_AT: usize = 256 << 10;
    let start = &text[..text.len().min(LOOKED_AT)];
    let is_possible = |&delimiter: &u8| {
        options.quote != Some(Some(delimiter)) && (delimiter == b',' || memchr::memchr(delimiter, start).is_some())
    };
    let attempts = DELIMITERS.into_iter().filter(is_possible).map(&attempt);
    let best = attempts.filter(Attempt::is_table).min_by_key(|attempt| Reverse(attempt.merit()));
    // A spreadsheet does not quote a lone column of decimal commas, since its delimiter is `;`.
    let may_be_lone =
        best.as_ref().is_none_or(|best| best.dialect.delimiter == b',' && options.decimal_comma == Some(true));
    let lone = may_be_lone.then(|| attempt(b';')).filter(|lone| lone.is_column_with_commas(options.decimal_comma));
    lone.or(best).unwrap_or_else(|| attempt(b','))
}

impl Attempt {
    fn table(&self) -> &[Row] {
        &self.rows[self.titles..]
    }

    /// Whether the delimiter cuts the first row, and is more than a character in a name.
    fn is_table(&self) -> bool {
        let [first, body @ ..] = self.table() else { return false };
        first.width > 1 && (self.dialect.delimiter == b',' || body.is_empty() || body.iter().any(|row| row.width > 1))
    }

    /// How many rows are as wide as the first, with their quotes in order.
    fn regular_rows(&self) -> usize {
        let is_regular =
            |row: &&Row| row.width == self.table()[0].width && !row.cells.iter().any(|cell| cell.is_badly_quoted);
        self.table().iter().filter(is_regular).count()
    }

    fn merit(&self) -> impl Ord + use<> {
        let (table, regular) = (self.table(), self.regular_rows());
        let cells = || table.iter().flat_map(|row| &row.cells);
        let is_uncut = |text: &str| text.bytes().any(|byte| DELIMITERS.contains(&byte));
        let uncut = cells().filter(|cell| cell.kind == Kind::Text && !cell.is_quoted && is_uncut(&cell.text)).count();
        let values = cells().filter(|cell| cell.is_value()).count();
        let (is_mostly_regular, is_regular) = (4 * regular > 3 * table.len(), regular == table.len());
        let per_hundred_rows = |count: usize| 100 * count / table.len();
        let is_whole_table = is_regular && self.titles == 0;
        (is_mostly_regular, is_whole_table, Reverse(per_hundred_rows(uncut)), per_hundred_rows(values), table[0].width)
    }

    /// Unless the user has said so, one row with a comma is more likely a row with too many cells.
    fn is_column_with_commas(&self, decimal_comma: Option<bool>) -> bool {
        let [first, body @ ..] = self.table() else { return false };
        let is_number = |row: &Row| {
            let cell = &row.cells[0];
            !cell.is_quoted && Mark::Comma.read(cell.text.trim().as_bytes(), parse_float).is_some()
        };
        let with_commas = body.iter().filter(|row| is_number(row) && row.cells[0].text.contains(',')).count();
        let fits = |row: &Row| row.width == 1 && (is_number(row) || row.cells[0].kind == Kind::Null);
        let is_likely = decimal_comma.unwrap_or(with_commas > 1 && 2 * with_commas > body.len());
        is_likely
            && first.width == 1
            && (is_number(first) || !first.cells[0].text.contains(','))
            && body.iter().all(fits)
    }

    fn may_have_single_quotes(&self) -> bool {
        let cells = || self.rows.iter().flat_map(|row| &row.cells);
        cells().any(|cell| cell.text.starts_with('\'')) && !cells().any(|cell| cell.is_quoted)
    }

    /// Apostrophes are also text, so they must quote every name or be needed to make the rows line up.
    fn is_better_quoted_than(&self, other: &Attempt) -> bool {
        let Some(first) = self.table().first() else { return false };
        let quotes_names = first.cells.iter().all(|cell| cell.is_quoted);
        let is_needed = other.regular_rows() < other.table().len() && self.table().len() == other.table().len();
        self.regular_rows() == self.table().len() && (quotes_names || is_needed)
    }
}
