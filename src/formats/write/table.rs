//! The table for terminals, printed at the end of each batch.
//!
//! `comfy-table` aligns and cuts the cells. This file decides what is shown: the first and last rows of a long batch,
//! and the columns that fit. Text is cut first, and then columns are left out from the right. Numbers and times are
//! not cut, since a part of one looks like another value.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::{iter, mem};

use comfy_table::{CellAlignment, ColumnConstraint, Row, Table, Width, presets};
use unicode_width::UnicodeWidthStr;

use super::{EncodedRows, Encoder, FormatWriter, WriteOptions};
use crate::compute::format::ValueFormatter;
use crate::data::{Field, Rows, Type};
use crate::support::printable::is_unprintable;

/// A long batch shows this many of its first rows, and as many of its last.
const END_ROWS: usize = 50;
/// The spaces between columns.
const GAP: usize = 2;
const ELLIPSIS: &str = "…";
const NULL: &str = "null";
/// Text is cut no shorter than this to make room for more columns.
const MIN_TEXT_WIDTH: usize = 16;
/// Every row is padded to the widest cell, so there is a limit even with no terminal to fit.
const MAX_TEXT_WIDTH: usize = 1000;

pub fn encoder(fields: &[Field], options: &WriteOptions) -> io::Result<Box<dyn Encoder>> {
    Ok(Box::new(TableEncoder { fields: fields.to_vec(), max_width: options.max_width }))
}

#[derive(Clone)]
struct TableEncoder {
    fields: Vec<Field>,
    max_width: Option<usize>,
}

impl Encoder for TableEncoder {
    fn encode(&self, rows: Rows) -> io::Result<EncodedRows> {
        Ok(EncodedRows::Rows(rows))
    }

    fn start(&self, out: Box<dyn Write + Send>) -> io::Result<Box<dyn FormatWriter>> {
        Ok(Box::new(TableWriter { encoder: self.clone(), out, batch: ShownRows::default(), has_printed: false }))
    }
}

struct TableWriter {
    encoder: TableEncoder,
    out: Box<dyn Write + Send>,
    batch: ShownRows,
    has_printed: bool,
}

impl TableWriter {
    fn print(&mut self) -> io::Result<()> {
        let separator = if self.has_printed { "\n" } else { "" };
        self.has_printed = true;
        let table = draw(&self.encoder.fields, &mem::take(&mut self.batch), self.encoder.max_width);
        write!(self.out, "{separator}{table}")?;
        self.out.flush()
    }
}

impl FormatWriter for TableWriter {
    fn write(&mut self, encoded: EncodedRows) -> io::Result<()> {
        self.batch.add(encoded.into_rows());
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.batch.total > 0 { self.print() } else { Ok(()) }
    }

    /// A run with no rows still shows its fields.
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        if self.has_printed { self.flush() } else { self.print() }
    }
}

/// The first and the last rows of a batch, one row to each `Rows`.
#[derive(Default)]
struct ShownRows {
    rows: VecDeque<Rows>,
    total: usize,
}

impl ShownRows {
    fn add(&mut self, rows: Rows) {
        let head_end = END_ROWS.saturating_sub(self.total).min(rows.len);
        let tail_start = rows.len.saturating_sub(END_ROWS).max(head_end);
        self.rows.extend((0..head_end).chain(tail_start..rows.len).map(|row| rows.slice(row, 1)));
        if self.rows.len() > 2 * END_ROWS {
            self.rows.drain(END_ROWS..self.rows.len() - END_ROWS);
        }
        self.total += rows.len;
    }
}

fn draw(fields: &[Field], shown: &ShownRows, max_width: Option<usize>) -> String {
    let columns: Vec<_> =
        fields.iter().enumerate().map(|(index, field)| TableColumn::new(field, index, shown)).collect();
    let widths = fit(&columns, max_width.unwrap_or(usize::MAX));
    let (hidden_rows, hidden_columns) = (shown.total - shown.rows.len(), columns.len() - widths.len());

    let mut table = Table::new();
    // No cell holds a line break, so with that as the delimiter of words a cell is cut wherever its room ends.
    table.load_style(presets::NOTHING).set_delimiter('\n').set_truncation_indicator(ELLIPSIS);
    let mut add_line = |cell_of: &dyn Fn(&TableColumn, usize) -> String| {
        let mut line = Row::from(iter::zip(&columns, &widths).map(|(column, &width)| cell_of(column, width)));
        line.add_cell(if hidden_columns > 0 { ELLIPSIS } else { "" }.into()).max_height(1);
        table.add_row(line);
    };
    add_line(&|column, _| column.name.clone());
    add_line(&|_, width| "─".repeat(width));
    for row in 0..shown.rows.len() {
        if row == END_ROWS && hidden_rows > 0 {
            add_line(&|_, _| "⋮".to_owned());
        }
        add_line(&|column, _| column.cells[row].clone());
    }
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, GAP as u16));
        if let Some(width) = widths.get(index) {
            column.set_constraint(ColumnConstraint::Absolute(Width::Fixed((width + GAP) as u16)));
            column.set_cell_alignment(columns[index].alignment);
        }
    }

    let mut out = table.trim_fmt() + "\n";
    if hidden_rows > 0 {
        out += &format!("{} rows, {hidden_rows} not shown\n", shown.total);
    }
    if hidden_columns > 0 {
        out += &format!("{} fields, {hidden_columns} not shown\n", columns.len());
    }
    if hidden_rows > 0 || hidden_columns > 0 {
        out += "`--format csv` shows everything\n";
    }
    out
}

struct TableColumn {
    name: String,
    cells: Vec<String>,
    alignment: CellAlignment,
    min_width: usize,
    full_width: usize,
}

impl TableColumn {
    fn new(field: &Field, index: usize, shown: &ShownRows) -> TableColumn {
        let name = escape(&field.name);
        let cells: Vec<String> =
            shown.rows.iter().map(|row| cell(&ValueFormatter::new(&row.columns[index]), &field.ty)).collect();
        let value_width = cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
        let full_width = value_width.max(name.width()).clamp(1, MAX_TEXT_WIDTH);
        let is_text = matches!(field.ty, Type::String | Type::List(_) | Type::Record(_));
        let min_width = full_width.min(MIN_TEXT_WIDTH).max(if is_text { 0 } else { value_width });
        let is_quantity = field.ty.is_number() || field.ty == Type::Duration;
        let alignment = if is_quantity { CellAlignment::Right } else { CellAlignment::Left };
        TableColumn { name, cells, alignment, min_width, full_width }
    }
}

/// The widths of as many of the first columns as fit, and of one at least.
fn fit(columns: &[TableColumn], max_width: usize) -> Vec<usize> {
    let mut widths: Vec<usize> = columns.iter().map(|column| column.min_width).collect();
    let mut used = widths.iter().sum::<usize>() + GAP * widths.len().saturating_sub(1);
    if used > max_width && widths.len() > 1 {
        used += GAP + ELLIPSIS.width();
        while used > max_width && widths.len() > 1 {
            used -= GAP + widths.pop().unwrap_or(0);
        }
    }
    if used > max_width {
        return vec![widths[0].saturating_sub(used - max_width).max(1)];
    }
    // What is left over goes to the narrowest of the columns that are cut.
    for _ in used..max_width {
        let cut_columns = iter::zip(&mut widths, columns).filter(|(width, column)| **width < column.full_width);
        let Some(narrowest) = cut_columns.map(|(width, _)| width).min() else { break };
        *narrowest += 1;
    }
    widths
}

/// The text of the formatter's only value. A string is quoted if it could be taken for another value.
fn cell(formatter: &ValueFormatter, ty: &Type) -> String {
    if formatter.is_null(0) {
        return NULL.to_owned();
    }
    let mut bytes = Vec::new();
    formatter.text(0, &mut bytes);
    let text = String::from_utf8_lossy(&bytes);
    let is_unclear = text.is_empty() || text == NULL || text.starts_with(['"', ' ']) || text.ends_with(' ');
    if *ty == Type::String && is_unclear { format!("\"{}\"", escape(&text)) } else { escape(&text) }
}

/// Escapes what would move the cursor, command the terminal or reorder the line.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        // The library takes quadratic time to cut a cell, so it is spared what no column is wide enough to show.
        if escaped.len() > 6 * MAX_TEXT_WIDTH {
            return escaped + ELLIPSIS;
        }
        if is_unprintable(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Value;
    use crate::formats::write::tests::{data, texts};

    fn drawn(columns: &[(&str, Type, Vec<Value>)], piece_rows: usize, max_width: Option<usize>) -> String {
        let (data, mut shown) = (data(columns), ShownRows::default());
        data.rows.chunks(piece_rows).for_each(|rows| shown.add(rows));
        draw(&data.fields, &shown, max_width)
    }

    #[test]
    fn aligns_escapes_and_tells_null_from_text() {
        let names = [texts(&["東京", "null", "", "a\n\u{1b}"]), vec![Value::Null]].concat();
        let numbers = vec![Value::Int(1), Value::Int(-200), Value::Null, Value::Int(4), Value::Int(5)];
        let expected = r#"name          n
─────────  ────
東京          1
"null"     -200
""         null
a\n\u{1b}     4
null          5
"#;
        assert_eq!(drawn(&[("name", Type::String, names), ("n", Type::Int, numbers)], 2, None), expected);
    }

    #[test]
    fn no_rows_give_the_header() {
        assert_eq!(drawn(&[("name", Type::String, vec![])], 1, Some(80)), "name\n────\n");
    }

    #[test]
    fn a_long_batch_shows_its_ends() {
        for piece_rows in [1, 7, 60, 1000] {
            let table = drawn(&[("n", Type::Int, (0..1000).map(Value::Int).collect())], piece_rows, None);
            let lines: Vec<&str> = table.lines().map(str::trim).collect();
            assert_eq!([lines[2], lines[51], lines[52], lines[53], lines[102]], ["0", "49", "⋮", "950", "999"]);
            assert_eq!(lines[103], "1000 rows, 900 not shown");
            let whole = drawn(&[("n", Type::Int, (0..100).map(Value::Int).collect())], piece_rows, None);
            assert!(whole.lines().skip(2).map(|line| line.trim().parse::<i32>().unwrap()).eq(0..100));
        }
    }

    #[test]
    fn text_is_cut_where_its_room_ends_and_hidden_columns_are_marked() {
        let long = "one two three four five ".repeat(100_000) + "six";
        let columns = [("a", Type::String, texts(&[&long])), ("b", Type::String, texts(&[&long]))];
        let expected = "a                  …\n─────────────────  …\none two three fo…  …\n2 fields, 1 not shown\n";
        assert_eq!(drawn(&columns, 1, Some(20)), format!("{expected}`--format csv` shows everything\n"));
    }

    #[test]
    fn fits_every_width() {
        let columns = [
            ("text", Type::String, texts(&[&"東❤\u{fe0f}x".repeat(20)])),
            ("n", Type::Int, vec![Value::Int(i64::MAX)]),
            ("more", Type::String, texts(&[&"y".repeat(30)])),
        ];
        for width in 4..160 {
            let table = drawn(&columns, 1, Some(width));
            assert!(table.lines().take(3).all(|line| line.width() <= width), "{table}");
            assert_eq!(table.contains(&i64::MAX.to_string()), width >= 40, "{table}");
            assert_eq!(table.contains("not shown"), width < 55, "{table}");
        }
    }
}
