//! The first rows of a file as one dialect would cut them, and whether the first is a header.
//!
//! A header shows by differing from what is below it: `amount` above numbers is a name, and `7` above numbers is data.

use std::net::IpAddr;

use super::dates::TimeCandidates;
use super::dialect::{Dialect, NO_QUOTE};
use super::notation::DecimalMark;
use super::scan::CellIndex;
use crate::compute::parse::parse_bool;

/// The limits of a preview.
const MAX_ROWS: usize = 64;
const MAX_CELLS: usize = 256;
const MAX_CELL_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum CellKind {
    Null,
    Number,
    Time,
    Bool,
    TimeOfDay,
    /// An IP address or a UUID, which no column is named by.
    Id,
    Text,
}

pub struct PreviewCell {
    pub text: String,
    pub kind: CellKind,
    pub is_quoted: bool,
    pub is_badly_quoted: bool,
    pub has_space_before: bool,
    pub has_space_after: bool,
}

/// A record that is not blank.
pub struct PreviewRow {
    pub start: usize,
    pub width: usize,
    /// At most [`MAX_CELLS`].
    pub cells: Vec<PreviewCell>,
    pub follows_blank: bool,
}

impl PreviewCell {
    fn new(written: &[u8], dialect: &Dialect) -> PreviewCell {
        let is_long = written.len() > MAX_CELL_BYTES;
        let written = String::from_utf8_lossy(&written[..written.len().min(MAX_CELL_BYTES)]);
        // A cell with no quotes keeps its padding, since that tells a phrase and a padded file.
        let is_quoted = dialect.is_quoted(dialect.without_padding(&written));
        let cell = if is_quoted { dialect.without_padding(&written) } else { &written };
        let unquoted = dialect.unquote_strictly(cell.trim_ascii_end());
        let is_badly_quoted = unquoted.is_none() && !is_long;
        let text = unquoted.map_or_else(|| written.to_string(), String::from);
        let value = text.trim_ascii().as_bytes();
        let kind = match value {
            _ if dialect.means_null(text.trim_ascii()) => CellKind::Null,
            _ if DecimalMark::fits_either(value) && value.iter().any(u8::is_ascii_digit) => CellKind::Number,
            _ if TimeCandidates::of(value, dialect.date_format.as_deref()).0 != [None; 2] => CellKind::Time,
            _ if parse_bool(value).is_some() => CellKind::Bool,
            _ if dialect.is_former => CellKind::Text,
            _ if is_time_of_day(text.trim_ascii()) => CellKind::TimeOfDay,
            _ if is_id(text.trim_ascii()) => CellKind::Id,
            _ => CellKind::Text,
        };
        let (has_space_before, has_space_after) = (written.starts_with(' '), written.ends_with(' '));
        PreviewCell { kind, is_quoted, is_badly_quoted, has_space_before, has_space_after, text }
    }

    pub fn is_value(&self) -> bool {
        !matches!(self.kind, CellKind::Null | CellKind::Text)
    }

    /// A comma, as in `"1,5"`, explains the quotes. Without one they may mark a name.
    fn is_needlessly_quoted(&self) -> bool {
        self.is_quoted && !self.text.contains(',')
    }

    pub fn year(&self) -> Option<i32> {
        self.text.trim().parse().ok().filter(|year| (1900..=2100).contains(year))
    }
}

impl PreviewRow {
    /// The number of cells that are not blank.
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.text.trim().is_empty()).count()
    }

    pub fn is_comment(&self) -> bool {
        self.cells[0].text.starts_with('#') && !self.cells[0].is_quoted
    }
}

/// Such as `8:05`, `08:05:30.250` or `8:05 PM`.
fn is_time_of_day(text: &str) -> bool {
    let clock = ["AM", "PM", "am", "pm", "Z"].iter().find_map(|suffix| text.strip_suffix(suffix)).unwrap_or(text);
    match clock.trim_end().as_bytes() {
        [b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9', rest @ ..]
        | [b'0'..=b'9', b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9', rest @ ..] => {
            rest.iter().all(|byte| matches!(byte, b'0'..=b'9' | b':' | b'.' | b',' | b'+'))
        }
        _ => false,
    }
}

fn is_id(text: &str) -> bool {
    let is_uuid = text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit());
    is_uuid || text.parse::<IpAddr>().is_ok()
}

/// Whether a header cell with this text and no quotes could be taken for data.
pub fn could_be_value(text: &str) -> bool {
    PreviewCell::new(text.as_bytes(), &Dialect::new(b',', NO_QUOTE, &Default::default())).is_value()
}

pub fn first_rows(text: &[u8], is_whole: bool, dialect: &Dialect) -> Vec<PreviewRow> {
    let text = if is_whole { text } else { &text[..dialect.whole_records(text)] };
    let (mut index, mut rows) = (CellIndex::default(), Vec::new());
    let (mut start, mut follows_blank) = (0, false);
    while rows.len() < MAX_ROWS && index.scan(&text[start..], dialect, MAX_ROWS - rows.len()) > 0 {
        let rest = &text[start..];
        for cells in index.record_cells() {
            let is_blank = index.is_blank(rest, &cells, dialect);
            if !is_blank {
                let (start, width) = (start + index.start(cells.start), cells.len());
                let cells =
                    index.cell_spans(rest, &cells).take(MAX_CELLS).map(|span| PreviewCell::new(&rest[span], dialect));
                rows.push(PreviewRow { start, width, cells: cells.collect(), follows_blank });
            }
            follows_blank = is_blank;
        }
        start += index.len(rest);
    }
    rows
}

/// The cells at `column` that are not null, in the rows below the first that are as wide as it.
pub fn cells_below(rows: &[PreviewRow], column: usize) -> impl Iterator<Item = &PreviewCell> {
    let cells = rows[1..].iter().filter(|row| row.width == rows[0].width).map(move |row| &row.cells[column]);
    cells.filter(|cell| cell.kind != CellKind::Null)
}

/// The kind of most values below the first row, if the nearest has it too.
pub fn kind_below(rows: &[PreviewRow], column: usize) -> Option<CellKind> {
    let kind = cells_below(rows, column).next().filter(|cell| cell.is_value())?.kind;
    let alike = cells_below(rows, column).filter(|cell| cell.kind == kind).count();
    if 2 * alike >= cells_below(rows, column).count() { Some(kind) } else { None }
}

/// Whether some cell of the first row cannot be one of the values below it.
pub fn differs_from_values_below(rows: &[PreviewRow]) -> bool {
    rows[0].cells.iter().enumerate().any(|(column, cell)| {
        let stands_out = |kind| {
            cell.kind != kind || (cell.is_needlessly_quoted() && !cells_below(rows, column).any(|cell| cell.is_quoted))
        };
        cell.kind != CellKind::Null && kind_below(rows, column).is_some_and(stands_out)
    })
}

/// Whether the first row's only values are years that name their columns, as in `city,2023,2024`.
fn is_header_of_years(rows: &[PreviewRow]) -> bool {
    let values = || rows[0].cells.iter().enumerate().filter(|(_, cell)| cell.is_value());
    let Some(years) = values().map(|(_, cell)| cell.year()).collect::<Option<Vec<i32>>>() else { return false };
    let is_run = years.len() > 1 && years.windows(2).all(|pair| pair[0].abs_diff(pair[1]) == 1);
    is_run || values().all(|(column, _)| cells_below(rows, column).all(|cell| cell.year().is_none()))
}

/// Whether the first row, though taken for a header, could as well be data that lacks its values, as `east,` could.
pub fn could_lack_values(rows: &[PreviewRow]) -> bool {
    let Some(first) = rows.first() else { return false };
    // An unnamed first column is how a data frame's index is written.
    let has_values_below = (1..first.cells.len()).any(|column| kind_below(rows, column).is_some());
    has_values_below && !first.cells.iter().any(PreviewCell::is_value) && !differs_from_values_below(rows)
}

/// Whether the first row is like those below it. A row of only text is taken for a header.
pub fn starts_with_data(rows: &[PreviewRow]) -> bool {
    let Some(first) = rows.first() else { return false };
    let has_bare_cells = rows.iter().flat_map(|row| &row.cells).any(|cell| !cell.is_quoted);
    let is_alike = |(column, cell): (usize, &PreviewCell)| {
        // A timetable has such names above columns that may be empty.
        let is_slot = cell.kind == CellKind::TimeOfDay && rows.len() > 1;
        let is_name = is_slot || (cell.is_needlessly_quoted() && has_bare_cells);
        cell.is_value()
            && (kind_below(rows, column).is_some() || (cells_below(rows, column).next().is_none() && !is_name))
    };
    first.cells.iter().enumerate().any(is_alike) && !differs_from_values_below(rows) && !is_header_of_years(rows)
}
