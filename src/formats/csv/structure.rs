//! Detects a file's delimiter and quote, and where its table starts.
//!
//! Each possible dialect cuts a preview of the first rows, and the best score wins: rows of one width, few delimiters
//! left inside cells, and many cells that are values. An option or a first line such as `sep=;` leaves no choice.
//! Padding and backslash escapes are then tried on the winner.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::dialect::{Dialect, NO_QUOTE, Padding};
use super::guesses::{Guess, Topic};
use super::notation::DecimalMark;
use super::preview::{CellKind, PreviewCell, PreviewRow, could_lack_values, first_rows, starts_with_data};
use super::scan::CellIndex;
use super::titles::{count_titles, titles_above};
use crate::compute::parse::parse_float;
use crate::formats::text::{BYTE_ORDER_MARK, count_lines, line_ends, whole_lines};
use crate::plan::endpoint::ReadOptions;
use crate::storage::InputFile;
use crate::support::diagnostic::counted;

/// The earlier wins a tie.
const DELIMITERS: [u8; 4] = [b',', b'\t', b';', b'|'];

#[derive(Clone)]
pub struct FileStructure {
    pub dialect: Dialect,
    /// Where the first row that is not blank starts, be it the header or data. `None` if there is none.
    pub first_row: Option<usize>,
    /// Where the table starts, after any titles. With no header, this includes the blank rows at its top.
    pub start: usize,
    pub has_header: bool,
    pub has_data: bool,
    /// What the cells of the first row are, unless there are titles above it.
    pub first_kinds: Vec<CellKind>,
    /// For the user: what was detected and is not the default, such as `delimiter: ";"`.
    pub detected: Vec<String>,
    pub guesses: Vec<Guess>,
}

impl FileStructure {
    pub fn guessed_no_header(&self) -> bool {
        self.guesses.iter().any(|guess| guess.topic == Topic::NoHeader)
    }
}

/// One way to read the file.
struct Candidate {
    dialect: Dialect,
    rows: Vec<PreviewRow>,
    /// How many of the rows are above the header.
    titles: usize,
}

/// A row of nothing but `known` names is the header. `expects_escapes` decides for a file that reads as well without.
pub fn detect(
    file: &InputFile,
    text: &[u8],
    is_whole: bool,
    options: &ReadOptions,
    known: &HashSet<&str>,
    expects_escapes: bool,
) -> FileStructure {
    let mark_len = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
    let (announced, announcement_len) = announced_delimiter(&text[mark_len..]).unzip();
    let skipped_len = line_ends(&text[mark_len..]).take(options.skip.unwrap_or(0)).last();
    let top = mark_len + announcement_len.max(skipped_len).unwrap_or(0);

    let read_as = |dialect: Dialect| {
        let rows = first_rows(&text[top..], is_whole, &dialect);
        let seeks_titles = options.skip.is_none() && options.header != Some(false);
        let titles = || titles_above(&rows, known).unwrap_or_else(|| count_titles(&rows, dialect.delimiter));
        Candidate { titles: if seeks_titles { titles() } else { 0 }, dialect, rows }
    };
    let candidate = |delimiter, quote| read_as(Dialect::new(delimiter, quote, options));
    let quote = options.quote.map_or(b'"', |quote| quote.unwrap_or(NO_QUOTE));
    let best_with = |quote| match options.delimiter.or(announced) {
        Some(delimiter) => candidate(delimiter, quote),
        None => best_candidate(&text[top..], options, |delimiter| candidate(delimiter, quote)),
    };
    let mut best = best_with(quote);
    if options.quote.is_none() && best.may_have_single_quotes() {
        let single = best_with(b'\'');
        if single.is_better_quoted_than(&best) {
            best = single;
        }
    }
    // The first release cut some headers at the commas of their phrases, and a checkpoint may have those names.
    let may_change = options.delimiter.or(announced).is_none() && best.dialect.delimiter != b',';
    if may_change && known.len() > 1 && titles_above(&best.rows, known).is_none() {
        let with_commas = candidate(b',', best.dialect.quote);
        if titles_above(&with_commas.rows, known).is_some() {
            best = with_commas;
        }
    }
    if best.may_be_padded() {
        let mut padded = read_as(Dialect { padding: Padding::After, ..best.dialect.clone() });
        padded.dialect.padding = padded.padding();
        if padded.dialect.padding != Padding::None {
            best = padded;
        }
    }
    if options.has_escapes.is_none() && best.needs_escapes(&text[top..], is_whole, expects_escapes) {
        best = read_as(Dialect { has_escapes: true, ..best.dialect });
    }

    let is_known = titles_above(best.table(), known) == Some(0);
    let has_header = options.header.unwrap_or_else(|| is_known || !starts_with_data(best.table()));
    let first_row = best.table().first().map(|row| top + row.start);
    let start = if has_header || best.titles > 0 { first_row.unwrap_or(top) } else { top };
    let has_data = best.table().len() > usize::from(has_header);
    let is_header_doubtful = has_header && options.header.is_none() && !is_known && could_lack_values(best.table());
    let first_kinds = match best.rows.first() {
        Some(row) if best.titles == 0 => row.cells.iter().map(|cell| cell.kind).collect(),
        _ => Vec::new(),
    };
    let Candidate { mut dialect, titles, .. } = best;
    let first_line = &text[..line_ends(text).next().unwrap_or(0)];
    dialect.is_from_spreadsheet = top > 0
        || titles > 0
        || dialect.delimiter == b';'
        || !file.charset().is_utf8()
        || matches!(first_line, [.., b'\r'] | [.., b'\r', b'\n']);

    let (mut detected, mut guesses) = (Vec::new(), Vec::new());
    if dialect.delimiter != b',' && options.delimiter.is_none() {
        detected.push(format!("delimiter: {:?}", char::from(dialect.delimiter).to_string()));
    }
    if dialect.quote != quote {
        detected.push(format!("quote: {:?}", char::from(dialect.quote).to_string()));
    }
    if dialect.has_escapes && options.has_escapes.is_none() {
        detected.push(r#"escape: "\\""#.into());
    }
    if dialect.padding != Padding::None {
        detected.push("cells are padded with spaces".into());
    }
    if titles > 0 {
        let lines = count_lines(&text[..start]) as usize;
        detected.push(format!("skip: {lines}"));
        let message = format!("left out {} above the header", counted(lines, "line"));
        let help =
            format!("give the source `skip: {lines}` if that is right, or `skip: 0` to read from the first line");
        guesses.push(Guess { topic: Topic::Titles, message, help });
    }
    if !has_header && options.header.is_none() {
        detected.push("header: false".into());
        let message = "took the first row for data, so the fields are `c1`, `c2`…".into();
        let help = "give the source `header: false` if that is right, or else `header: true`".into();
        guesses.push(Guess { topic: Topic::NoHeader, message, help });
    }
    if is_header_doubtful {
        let message = "took the first row for the header, although it has no name above the values below it".into();
        let help = "give the source `header: true` if that is right, or else `header: false`".into();
        guesses.push(Guess { topic: Topic::DoubtfulHeader, message, help });
    }
    FileStructure { dialect, first_row, start, has_header, has_data, first_kinds, detected, guesses }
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
    if is_all && can_delimit { Some((*delimiter, len)) } else { None }
}

fn best_candidate(text: &[u8], options: &ReadOptions, candidate: impl Fn(u8) -> Candidate) -> Candidate {
    const SEARCHED_BYTES: usize = 256 << 10;
    let start = &text[..text.len().min(SEARCHED_BYTES)];
    let is_possible = |&delimiter: &u8| {
        options.quote != Some(Some(delimiter)) && (delimiter == b',' || memchr::memchr(delimiter, start).is_some())
    };
    let candidates = DELIMITERS.into_iter().filter(is_possible).map(&candidate);
    let best = candidates.filter(Candidate::is_table).min_by_key(|candidate| Reverse(candidate.score()));
    // A spreadsheet does not quote a lone column of decimal commas, since its delimiter is `;`.
    if best.as_ref().is_none_or(|best| best.dialect.delimiter == b',' && options.decimal_comma == Some(true)) {
        let lone_column = candidate(b';');
        if lone_column.is_column_with_commas(options.decimal_comma) {
            return lone_column;
        }
    }
    best.unwrap_or_else(|| candidate(b','))
}

/// Whether a text holds what may be a delimiter. The comma of a phrase, as in `Graz, AT`, is none.
fn is_uncut(text: &str) -> bool {
    let is_phrase = || text.split(", ").all(|part| !part.contains(',') && parse_float(part.as_bytes()).is_none());
    text.bytes().any(|byte| byte != b',' && DELIMITERS.contains(&byte)) || (text.contains(',') && !is_phrase())
}

/// How many lines are in rows of another width or with a quote out of place.
fn count_bad_lines(text: &[u8], is_whole: bool, width: usize, dialect: &Dialect) -> u64 {
    let mut text = if is_whole { text } else { &text[..whole_lines(text)] };
    let (mut index, mut bad) = (CellIndex::default(), 0);
    while index.scan(text, dialect, usize::MAX) > 0 {
        for cells in index.record_cells() {
            let is_badly_quoted = index.cell_spans(text, &cells).any(|span| {
                dialect.unquote_strictly(dialect.without_padding(&String::from_utf8_lossy(&text[span]))).is_none()
            });
            if is_badly_quoted || cells.len() != width {
                bad += count_lines(&text[index.record_span(text, &cells)]).max(1);
            }
        }
        text = &text[index.len(text)..];
    }
    // What is left has an open quote.
    bad + line_ends(text).count() as u64
}

impl Candidate {
    fn table(&self) -> &[PreviewRow] {
        &self.rows[self.titles..]
    }

    /// Whether the delimiter cuts the first row, and is more than a character in a name.
    fn is_table(&self) -> bool {
        let [first, body @ ..] = self.table() else { return false };
        first.width > 1 && (self.dialect.delimiter == b',' || body.is_empty() || body.iter().any(|row| row.width > 1))
    }

    /// How many rows are as wide as the first, with their quotes in order.
    fn regular_rows(&self) -> usize {
        let is_regular = |row: &&PreviewRow| {
            row.width == self.table()[0].width && !row.cells.iter().any(|cell| cell.is_badly_quoted)
        };
        self.table().iter().filter(is_regular).count()
    }

    fn score(&self) -> impl Ord + use<> {
        let (table, regular) = (self.table(), self.regular_rows());
        let cells = || table.iter().flat_map(|row| &row.cells);
        let uncut =
            cells().filter(|cell| cell.kind == CellKind::Text && !cell.is_quoted && is_uncut(&cell.text)).count();
        let values = cells().filter(|cell| cell.is_value()).count();
        let (is_mostly_regular, is_regular) = (4 * regular > 3 * table.len(), regular == table.len());
        let per_hundred_rows = |count: usize| 100 * count / table.len();
        let is_whole_table = is_regular && self.titles == 0;
        (is_mostly_regular, is_whole_table, Reverse(per_hundred_rows(uncut)), per_hundred_rows(values), table[0].width)
    }

    /// Unless the user has said so, one row with a comma is more likely a row with too many cells.
    fn is_column_with_commas(&self, decimal_comma: Option<bool>) -> bool {
        let [first, body @ ..] = self.table() else { return false };
        let is_number = |row: &PreviewRow| {
            let cell = &row.cells[0];
            !cell.is_quoted && DecimalMark::Comma.read(cell.text.trim().as_bytes(), parse_float).is_some()
        };
        let with_commas = body.iter().filter(|row| is_number(row) && row.cells[0].text.contains(',')).count();
        let fits = |row: &PreviewRow| row.width == 1 && (is_number(row) || row.cells[0].kind == CellKind::Null);
        let is_likely = decimal_comma.unwrap_or(with_commas > 1 && 2 * with_commas > body.len());
        is_likely
            && first.width == 1
            && (is_number(first) || !first.cells[0].text.contains(','))
            && body.iter().all(fits)
    }

    fn may_be_padded(&self) -> bool {
        let has_space = |row: &PreviewRow| row.cells[1..].iter().any(|cell| cell.has_space_before);
        !self.dialect.delimiter.is_ascii_whitespace() && self.rows.iter().take(self.titles + 1).any(has_space)
    }

    /// Only the first two rows decide, so that a file is read in one way however much of it has been written.
    fn padding(&self) -> Padding {
        let rows = &self.table()[..self.table().len().min(2)];
        let later_cells = || rows.iter().flat_map(|row| &row.cells[1..]);
        // Some writers leave the space out before a quote, as most readers would not see the quote after one.
        let is_padded = |cell: &PreviewCell| cell.has_space_before || cell.text.is_empty() || cell.is_quoted;
        let ends_in_spaces = |row: &PreviewRow| {
            row.cells[..row.cells.len() - 1].iter().all(|cell| cell.has_space_after || cell.text.is_empty())
        };
        if !later_cells().all(is_padded) || !later_cells().any(|cell| cell.has_space_before) {
            Padding::None
        } else if rows.iter().all(ends_in_spaces) {
            Padding::Around
        } else {
            Padding::After
        }
    }

    /// Whether fewer lines are bad if a backslash escapes quotes. `"C:\"` is a whole cell without that.
    fn needs_escapes(&self, text: &[u8], is_whole: bool, is_expected: bool) -> bool {
        if memchr::memmem::find(text, &[b'\\', self.dialect.quote]).is_none() {
            return is_expected;
        }
        let width = self.table().first().map_or(0, |row| row.width);
        let bad_lines =
            |has_escapes| count_bad_lines(text, is_whole, width, &Dialect { has_escapes, ..self.dialect.clone() });
        let (with, without) = (bad_lines(true), bad_lines(false));
        with < without || (with == without && is_expected)
    }

    fn may_have_single_quotes(&self) -> bool {
        let cells = || self.rows.iter().flat_map(|row| &row.cells);
        cells().any(|cell| cell.text.starts_with('\'')) && !cells().any(|cell| cell.is_quoted)
    }

    /// Apostrophes are also text, so they must quote every name or be needed to make the rows line up.
    fn is_better_quoted_than(&self, other: &Candidate) -> bool {
        let Some(first) = self.table().first() else { return false };
        let quotes_names = first.cells.iter().all(|cell| cell.is_quoted);
        let is_needed = other.regular_rows() < other.table().len() && self.table().len() == other.table().len();
        self.regular_rows() == self.table().len() && (quotes_names || is_needed)
    }
}
