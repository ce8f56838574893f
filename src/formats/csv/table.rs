//! The first rows of a file as one dialect would cut them, and whether the first is a header.

use super::dates::Readings;
use super::dialect::{Dialect, NO_QUOTE};
use super::scan::Index;
use super::spelling::Mark;
use crate::compute::parse::{parse_bool, parse_float};

/// How much is looked at.
const MAX_ROWS: usize = 64;
const MAX_CELLS: usize = 256;
const MAX_CELL_BYTES: usize = 1024;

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
    pub follows_blank: bool,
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

    /// A comma, as in `"1,5"`, explains the quotes. Without one they may mark a name.
    fn is_needlessly_quoted(&self) -> bool {
        self.is_quoted && !self.text.contains(',')
    }

    pub fn year(&self) -> Option<i32> {
        self.text.trim().parse().ok().filter(|year| (1900..=2100).contains(year))
    }
}

impl Row {
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.text.trim().is_empty()).count()
    }

    pub fn is_comment(&self) -> bool {
        self.cells[0].text.starts_with('#') && !self.cells[0].is_quoted
    }
}

/// Whether a header cell with this text and no quotes could be taken for data.
pub fn could_be_value(text: &str) -> bool {
    Cell::new(text.as_bytes(), &Dialect::new(b',', NO_QUOTE, &Default::default())).is_value()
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
pub fn below(rows: &[Row], place: usize) -> impl Iterator<Item = &Cell> {
    let cells = rows[1..].iter().filter(|row| row.width == rows[0].width).map(move |row| &row.cells[place]);
    cells.filter(|cell| cell.kind != Kind::Null)
}

/// The kind of most values below the first row, if the nearest has it too.
pub fn kind_below(rows: &[Row], place: usize) -> Option<Kind> {
    let kind = below(rows, place).next().filter(|cell| cell.is_value())?.kind;
    (2 * below(rows, place).filter(|cell| cell.kind == kind).count() >= below(rows, place).count()).then_some(kind)
}

/// Whether some cell of the first row cannot be one of the values below it.
pub fn heads_values(rows: &[Row]) -> bool {
    rows[0].cells.iter().enumerate().any(|(place, cell)| {
        let stands_out =
            |kind| cell.kind != kind || (cell.is_needlessly_quoted() && !below(rows, place).any(|cell| cell.is_quoted));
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
    let has_bare_cells = rows.iter().flat_map(|row| &row.cells).any(|cell| !cell.is_quoted);
    let is_alike = |(place, cell): (usize, &Cell)| {
        let is_name = cell.is_needlessly_quoted() && has_bare_cells;
        cell.is_value() && (kind_below(rows, place).is_some() || (below(rows, place).next().is_none() && !is_name))
    };
    first.cells.iter().enumerate().any(is_alike) && !heads_values(rows) && !heads_years(rows)
}
