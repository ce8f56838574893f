//! The first rows of a file as one dialect would cut them, and which of them is the header.

use std::collections::HashSet;

use super::dates::Readings;
use super::dialect::Dialect;
use super::scan::Index;
use super::spelling::Mark;
use crate::compute::parse::{parse_bool, parse_float};

/// How much is looked at.
const MAX_ROWS: usize = 64;
const MAX_CELLS: usize = 256;
const MAX_CELL_BYTES: usize = 1024;
const MAX_TITLE_ROWS: usize = 40;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Null,
    Number,
    Time,
    Bool,
    Text,
}

pub struct Cell {
    pub text: String,
    pub kind: Kind,
    pub is_quoted: bool,
    pub is_badly_quoted: bool,
}

/// A record that is not blank.
pub struct Row {
    pub start: usize,
    pub width: usize,
    /// The first few.
    pub cells: Vec<Cell>,
    follows_blank: bool,
}

impl Cell {
    fn new(written: &[u8], dialect: &Dialect) -> Cell {
        let is_long = written.len() > MAX_CELL_BYTES;
        let written = String::from_utf8_lossy(&written[..written.len().min(MAX_CELL_BYTES)]);
        let unquoted = dialect.unquote(written.trim_ascii_end());
        let is_badly_quoted = unquoted.is_none() && !is_long;
        let text = unquoted.map_or_else(|| written.to_string(), String::from);
        let value = text.trim_ascii().as_bytes();
        let is_number = |mark: &Mark| mark.read(value, parse_float).is_some() && value.iter().any(u8::is_ascii_digit);
        let kind = match () {
            _ if dialect.spells_null(text.trim_ascii()) => Kind::Null,
            _ if Mark::BOTH.iter().any(is_number) => Kind::Number,
            _ if Readings::of(value, dialect.date_format.as_deref()).0 != [None; 2] => Kind::Time,
            _ if parse_bool(value).is_some() => Kind::Bool,
            _ => Kind::Text,
        };
        Cell { kind, is_quoted: dialect.is_quoted(&written), is_badly_quoted, text }
    }

    pub fn is_value(&self) -> bool {
        !matches!(self.kind, Kind::Null | Kind::Text)
    }

    fn year(&self) -> Option<i32> {
        self.text.trim().parse().ok().filter(|year| (1900..=2100).contains(year))
    }
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.text.trim().is_empty()).count()
    }

    fn is_comment(&self) -> bool {
        self.cells[0].text.starts_with('#') && !self.cells[0].is_quoted
    }
}

pub fn first_rows(text: &[u8], is_whole: bool, dialect: &Dialect) -> Vec<Row> {
    let text = if is_whole { text } else { &text[..dialect.whole_records(text)] };
    let (mut index, mut rows) = (Index::default(), Vec::new());
    let (mut start, mut follows_blank) = (0, false);
    while rows.len() < MAX_ROWS {
        let rest = &text[start..];
        index.scan(rest, dialect, MAX_ROWS - rows.len());
        if index.records == 0 {
            break;
        }
        for cells in index.record_cells() {
            let is_blank = index.is_blank(rest, &cells, dialect);
            if !is_blank {
                let cell = |cell| Cell::new(&rest[index.span(rest, cell, cell + 1 == cells.end)], dialect);
                let (start, width) = (start + index.start(cells.start), cells.len());
                rows.push(Row {
                    start,
                    width,
                    cells: cells.clone().take(MAX_CELLS).map(cell).collect(),
                    follows_blank,
                });
            }
            follows_blank = is_blank;
        }
        start += index.len(rest);
    }
    rows
}

/// The cells at `place` that are not null, in the rows below the first that are as wide as it.
fn below(rows: &[Row], place: usize) -> impl Iterator<Item = &Cell> {
    let cells = rows[1..].iter().filter(|row| row.width == rows[0].width).map(move |row| &row.cells[place]);
    cells.filter(|cell| cell.kind != Kind::Null)
}

/// The kind of most values below the first row, if the nearest has it too.
fn kind_below(rows: &[Row], place: usize) -> Option<Kind> {
    let kind = below(rows, place).next().filter(|cell| cell.is_value())?.kind;
    (2 * below(rows, place).filter(|cell| cell.kind == kind).count() >= below(rows, place).count()).then_some(kind)
}

/// Whether some cell of the first row cannot be one of the values below it.
fn heads_values(rows: &[Row]) -> bool {
    rows[0].cells.iter().enumerate().any(|(place, cell)| {
        let stands_out = |kind| cell.kind != kind || (cell.is_quoted && !below(rows, place).any(|cell| cell.is_quoted));
        cell.kind != Kind::Null && kind_below(rows, place).is_some_and(stands_out)
    })
}

/// Whether the first row's only values are years that name their columns, as in `city,2023,2024`.
fn heads_years(rows: &[Row]) -> bool {
    let values = || rows[0].cells.iter().enumerate().filter(|(_, cell)| cell.is_value());
    let Some(years) = values().map(|(_, cell)| cell.year()).collect::<Option<Vec<i32>>>() else { return false };
    let is_run = years.len() > 1 && years.windows(2).all(|pair| pair[0].abs_diff(pair[1]) == 1);
    is_run || values().all(|(place, _)| below(rows, place).all(|cell| cell.year().is_none()))
}

/// Whether the first row is like those below it. A row of only text is taken for a header.
pub fn starts_with_data(rows: &[Row]) -> bool {
    let Some(first) = rows.first() else { return false };
    let is_alike = |(place, cell): (usize, &Cell)| {
        cell.is_value() && (kind_below(rows, place).is_some() || below(rows, place).next().is_none())
    };
    first.cells.iter().enumerate().any(is_alike) && !heads_values(rows) && !heads_years(rows)
}

/// How many rows stand above the first that has all of these names and no other.
pub fn titles_above(rows: &[Row], names: &HashSet<&str>) -> Option<usize> {
    let has_names =
        |row: &Row| row.width == names.len() && row.cells.iter().all(|cell| names.contains(cell.text.trim()));
    rows.iter().take(MAX_TITLE_ROWS + 1).position(has_names)
}

/// How many rows stand above the header. Since they are dropped, a header that is not the first row needs good reasons.
pub fn count_titles(rows: &[Row], delimiter: u8) -> usize {
    let could_be_header = |&count: &usize| {
        let (header, body) = (&rows[count], &rows[count + 1..]);
        let has_names = header.cells.iter().all(|cell| !cell.is_value() || cell.year().is_some());
        let fitting = body.iter().filter(|row| row.width == header.width).count();
        has_names && header.filled() > 1 && 2 * fitting >= body.len() && !starts_with_data(&rows[count..])
    };
    let candidates = || (1..rows.len().min(MAX_TITLE_ROWS + 1)).filter(could_be_header);
    let above_values = candidates().find(|&count| heads_values(&rows[count..]) && are_titles(rows, count));
    let above_text = || candidates().find(|&count| are_plainly_titles(rows, count, delimiter));
    above_values.or_else(above_text).or_else(|| titles_of_one_column(rows)).unwrap_or(0)
}

/// In a lone column only its values show where it starts, and only a gap or a `#` sets a title apart from a text.
fn titles_of_one_column(rows: &[Row]) -> Option<usize> {
    let count = rows.iter().position(|row| row.cells[0].kind != Kind::Text)?.checked_sub(1)?;
    let (titles, header, body) = (&rows[..count], &rows[count], &rows[count + 1..]);
    let is_set_apart =
        titles.iter().all(Row::is_comment) || (header.follows_blank && titles[0].cells[0].text.contains(' '));
    let is_column = header.width == 1 && body.iter().all(|row| row.width == 1 && row.cells[0].kind != Kind::Text);
    (is_set_apart && is_column && count <= MAX_TITLE_ROWS).then_some(count)
}

/// Whether the first rows may be left out, given that the one after them is shown to be a header by the values below.
fn are_titles(rows: &[Row], count: usize) -> bool {
    let header = &rows[count];
    let is_sparse = |row: &Row| row.is_comment() || row.filled() == 1 || 2 * row.filled() <= header.filled();
    let is_title = |row: &Row| {
        let is_smaller = row.width != header.width || row.filled() < header.filled();
        let is_alone = count == 1 && row.width < header.width;
        let is_data = row.width > 1 && row.filled() > 1 && row.cells[0].is_value();
        !is_data && (is_sparse(row) || is_alone || (is_smaller && header.follows_blank))
    };
    // A first row that is wider than the rest is the header of rows that are too short.
    rows[..count].iter().all(is_title) && (rows[0].filled() <= header.filled() || rows[0].is_comment())
}

/// As [`are_titles`] above a table of only text, or of years, where any row could be a header.
fn are_plainly_titles(rows: &[Row], count: usize, delimiter: u8) -> bool {
    let (titles, header, body) = (&rows[..count], &rows[count], &rows[count + 1..]);
    let is_title = |row: &Row| {
        let is_one_cell = row.filled() == 1 && row.cells[0].kind != Kind::Null;
        if row.is_comment() { row.width != header.width || is_one_cell } else { is_one_cell }
    };
    let is_phrase = |row: &Row| row.cells[0].text.trim().contains(' ');
    // `Smith, John` and `red;green` are also what a file of one column holds.
    let is_surely_table = (header.width > 2 || delimiter == b',' || titles[0].width > 1)
        && !header.cells.iter().any(|cell| cell.text.starts_with(' '));
    let is_set_apart = header.follows_blank
        || titles.iter().all(Row::is_comment)
        || (!body.is_empty() && titles.iter().any(is_phrase) && is_surely_table);
    titles.iter().all(is_title)
        && is_set_apart
        && header.filled() == header.cells.len()
        && body.iter().all(|row| row.width == header.width)
}
