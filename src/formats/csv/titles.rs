//! Which of a file's first rows are titles above its header, such as `Sales, January` or `# exported`.
//!
//! Titles are dropped, so when in doubt the first row is the header. In a list of rows called `table`, the first is the
//! row that would be the header.

use std::collections::HashSet;

use super::dialect::is_no_value_mark;
use super::preview::{
    CellKind, PreviewCell, PreviewRow, cells_below, differs_from_values_below, kind_below, starts_with_data,
};

const MAX_TITLE_ROWS: usize = 40;

/// What people write in place of a value, and not as a name.
const PLACEHOLDERS: [&str; 10] = ["-", "--", "?", "n/a", "n.a.", "#n/a", "nan", "none", "tbd", "unknown"];

/// How many rows stand above the first that has all of these names and no other.
pub fn titles_above(rows: &[PreviewRow], names: &HashSet<&str>) -> Option<usize> {
    let has_names =
        |row: &PreviewRow| row.width == names.len() && row.cells.iter().all(|cell| names.contains(cell.text.trim()));
    rows.iter().take(MAX_TITLE_ROWS + 1).position(has_names)
}

/// How many rows stand above the header. Since they are dropped, a header that is not the first row needs good reasons.
pub fn count_titles(rows: &[PreviewRow], delimiter: u8) -> usize {
    let could_be_header = |&count: &usize| {
        let (header, body) = (&rows[count], &rows[count + 1..]);
        let has_names = header
            .cells
            .iter()
            .all(|cell| !cell.is_value() || cell.year().is_some() || cell.kind == CellKind::TimeOfDay);
        let fitting = body.iter().filter(|row| row.width == header.width).count();
        // Only under a row that could itself be the header is there a row of data to lose.
        let may_have_header = rows[..count].iter().any(|row| row.width == header.width && !row.is_comment());
        let is_data = starts_with_data(&rows[count..])
            || (may_have_header && !header.follows_blank && has_cells_of_data(&rows[count..]));
        has_names && header.filled() > 1 && 2 * fitting >= body.len() && !is_data
    };
    let candidates = || (1..rows.len().min(MAX_TITLE_ROWS + 1)).filter(could_be_header);
    let above_values =
        candidates().find(|&count| differs_from_values_below(&rows[count..]) && are_titles_above_values(rows, count));
    let above_text = || candidates().find(|&count| are_titles_above_text(rows, count, delimiter));
    above_values.or_else(above_text).or_else(|| titles_of_one_column(rows)).unwrap_or(0)
}

/// In a lone column only its values show where it starts, and only a gap or a `#` sets a title apart from a text.
fn titles_of_one_column(rows: &[PreviewRow]) -> Option<usize> {
    let count = rows.iter().position(|row| row.cells[0].kind != CellKind::Text)?.checked_sub(1)?;
    let (titles, header, body) = (&rows[..count], &rows[count], &rows[count + 1..]);
    let is_set_apart =
        titles.iter().all(PreviewRow::is_comment) || (header.follows_blank && titles[0].cells[0].text.contains(' '));
    let is_column = header.width == 1 && body.iter().all(|row| row.width == 1 && row.cells[0].kind != CellKind::Text);
    if is_set_apart && is_column && count <= MAX_TITLE_ROWS { Some(count) } else { None }
}

/// Whether the first row has cells that a header would not: a stand-in for a value, or a text that comes again below.
fn has_cells_of_data(rows: &[PreviewRow]) -> bool {
    let is_word = |cell: &PreviewCell| cell.kind == CellKind::Text || is_no_value_mark(cell.text.trim());
    rows[0].cells.iter().enumerate().filter(|(_, cell)| is_word(cell)).any(|(column, cell)| {
        let is_placeholder = PLACEHOLDERS.iter().any(|word| word.eq_ignore_ascii_case(cell.text.trim()));
        is_placeholder || cells_below(rows, column).any(|other| other.text == cell.text)
    })
}

/// Whether a gap sets the first row apart, in a file that does not have one after every row.
fn follows_gap(table: &[PreviewRow]) -> bool {
    table[0].follows_blank && !(table.len() > 1 && table[1..].iter().all(|row| row.follows_blank))
}

/// Whether a row is a phrase that its commas have cut, as in `Sales, January`.
fn is_prose(row: &PreviewRow, header: &PreviewRow) -> bool {
    let is_spaced = |cell: &PreviewCell| cell.text.starts_with(' ') && !cell.is_quoted;
    row.cells[1..].iter().all(|cell| is_spaced(cell) || cell.text.is_empty()) && !header.cells.iter().any(is_spaced)
}

/// Whether a row is a caption and a value, as in `Exported,2024-01-31`, and could not be one of the table's.
fn is_caption(row: &PreviewRow, table: &[PreviewRow]) -> bool {
    let [caption, value, ..] = &row.cells[..] else { return false };
    let fits_table = row.width == table[0].width && kind_below(table, 1) == Some(value.kind);
    let is_lone_year = value.year().is_some() && row.filled() < table[0].filled();
    let has_own_value = value.is_value() && (!fits_table || is_lone_year);
    row.filled() == 2 && caption.kind == CellKind::Text && (caption.text.ends_with(':') || has_own_value)
}

/// Whether the first rows may be left out, given that the one after them is shown to be a header by the values below.
fn are_titles_above_values(rows: &[PreviewRow], count: usize) -> bool {
    let (table, header) = (&rows[count..], &rows[count]);
    let has_gap = follows_gap(table);
    let is_title = |(column, row): (usize, &PreviewRow)| {
        let is_smaller = row.width != header.width || row.filled() < header.filled();
        // A first row that is only narrower than the rest is the header of rows that are too long.
        let is_sparse = 2 * row.filled() <= header.filled() && (column > 0 || row.width >= header.width);
        let is_prose_or_caption = is_prose(row, header) || is_caption(row, table);
        let is_data = row.filled() > 1 && row.cells[0].is_value();
        let has_two_signs = [is_smaller, is_prose_or_caption, has_gap].into_iter().filter(|&sign| sign).count() >= 2;
        !is_data && (row.is_comment() || row.filled() == 1 || is_sparse || has_two_signs)
    };
    // A first row that is wider is the header of rows that are too short.
    let first = &rows[0];
    let is_too_full = first.filled() > header.filled() && !first.is_comment() && !(has_gap && is_prose(first, header));
    rows[..count].iter().enumerate().all(is_title) && !is_too_full
}

/// As [`are_titles_above_values`], but above a table of only text, or of years, where any row could be a header.
fn are_titles_above_text(rows: &[PreviewRow], count: usize, delimiter: u8) -> bool {
    let (titles, header, body) = (&rows[..count], &rows[count], &rows[count + 1..]);
    let is_prose_or_caption =
        |row: &PreviewRow| follows_gap(&rows[count..]) && (is_prose(row, header) || is_caption(row, &rows[count..]));
    let is_title = |row: &PreviewRow| {
        let is_one_cell = row.filled() == 1 && row.cells[0].kind != CellKind::Null;
        if row.is_comment() {
            row.width != header.width || is_one_cell
        } else {
            is_one_cell || is_prose_or_caption(row)
        }
    };
    let is_phrase = |row: &PreviewRow| row.cells[0].text.trim().contains(' ');
    // `Smith, John` and `red;green` are also what a file of one column holds.
    let is_surely_table = (header.width > 2 || delimiter == b',' || titles[0].width > 1)
        && !header.cells.iter().any(|cell| cell.text.starts_with(' '));
    // One word will do if it is padded to the table's width, or if no row below could be read with it as the header.
    let is_lone_word = count == 1
        && body.len() > 1
        && if titles[0].width == 1 { delimiter == b',' } else { titles[0].width == header.width && header.width > 2 };
    let is_set_apart = header.follows_blank
        || titles.iter().all(PreviewRow::is_comment)
        || (!body.is_empty() && (is_lone_word || titles.iter().any(is_phrase)) && is_surely_table);
    titles.iter().all(is_title)
        && is_set_apart
        && header.filled() == header.cells.len()
        && body.iter().all(|row| row.width == header.width)
}
