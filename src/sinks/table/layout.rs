//! Draws a table that fits a width. Text is cut first, and then columns are left out from the right. Numbers and
//! times are not cut, since a part of one looks like another value.

use std::iter;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{END_ROWS, Ends, Table};
use crate::compute::format::ValueFormatter;
use crate::data::{Field, Type};

const GAP: &str = "  ";
const ELLIPSIS: &str = "…";
const NULL: &str = "null";

/// Text is cut no shorter than this to make room for more columns.
const MIN_TEXT_WIDTH: usize = 16;

/// Every row is padded to the widest cell, so there is a limit even with no terminal to fit.
const MAX_TEXT_WIDTH: usize = 1000;

struct Column {
    /// The name, and then the values.
    cells: Vec<String>,
    align_right: bool,
    min_width: usize,
    full_width: usize,
}

pub fn draw(table: &Table, ends: &Ends) -> String {
    let columns: Vec<Column> =
        table.fields.iter().enumerate().map(|(index, field)| Column::new(field, index, ends)).collect();
    let widths = fit(&columns, table.max_width.unwrap_or(usize::MAX));
    let hidden_columns = columns.len() - widths.len();
    let line = |cell: &dyn Fn(&Column, usize) -> String| {
        let cells = iter::zip(&columns, &widths).map(|(column, &width)| column.pad(&cell(column, width), width));
        let cells: Vec<String> = cells.chain((hidden_columns > 0).then(|| ELLIPSIS.to_owned())).collect();
        format!("{}\n", cells.join(GAP).trim_end())
    };

    let shown_rows = ends.total.min(2 * END_ROWS);
    let mut out = line(&|column, _| column.cells[0].clone()) + &line(&|_, width| "─".repeat(width));
    for row in 0..shown_rows {
        if row == END_ROWS && shown_rows < ends.total {
            out += &line(&|_, _| "⋮".to_owned());
        }
        out += &line(&|column, _| column.cells[row + 1].clone());
    }
    if shown_rows < ends.total {
        out += &format!("{} rows, {} not shown\n", ends.total, ends.total - shown_rows);
    }
    if hidden_columns > 0 {
        out += &format!("{} fields, {hidden_columns} not shown\n", columns.len());
    }
    if shown_rows < ends.total || hidden_columns > 0 {
        out += "`--format csv` shows everything\n";
    }
    out
}

impl Column {
    fn new(field: &Field, index: usize, ends: &Ends) -> Column {
        let mut cells = vec![escape(&field.name)];
        for rows in ends.first.iter().chain(&ends.last) {
            let speller = ValueFormatter::new(&rows.columns[index]);
            cells.extend((0..rows.len).map(|row| cell(&speller, row, &field.ty)));
        }
        let value_width = cells[1..].iter().map(|cell| cell.width()).max().unwrap_or(0);
        let full_width = value_width.max(cells[0].width()).clamp(1, MAX_TEXT_WIDTH);
        let is_text = matches!(field.ty, Type::String | Type::List(_) | Type::Record(_));
        let min_width = full_width.min(MIN_TEXT_WIDTH).max(if is_text { 0 } else { value_width });
        Column { cells, align_right: field.ty.is_number() || field.ty == Type::Duration, min_width, full_width }
    }

    fn pad(&self, cell: &str, width: usize) -> String {
        let cell = cut(cell, width);
        let padding = " ".repeat(width.saturating_sub(cell.width()));
        if self.align_right { padding + &cell } else { cell + &padding }
    }
}

/// The widths of as many of the first columns as fit, and of one at least.
fn fit(columns: &[Column], max_width: usize) -> Vec<usize> {
    let mut widths: Vec<usize> = columns.iter().map(|column| column.min_width).collect();
    let mut used = widths.iter().sum::<usize>() + GAP.len() * widths.len().saturating_sub(1);
    if used > max_width && widths.len() > 1 {
        used += GAP.len() + ELLIPSIS.width();
        while used > max_width && widths.len() > 1 {
            used -= GAP.len() + widths.pop().unwrap_or(0);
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

fn cell(speller: &ValueFormatter, row: usize, ty: &Type) -> String {
    if speller.is_null(row) {
        return NULL.to_owned();
    }
    let mut spelling = Vec::new();
    speller.text(row, &mut spelling);
    let text = String::from_utf8_lossy(&spelling);
    let is_unclear = text.is_empty() || text == NULL || text.starts_with(['"', ' ']) || text.ends_with(' ');
    if *ty == Type::String && is_unclear { format!("\"{}\"", escape(&text)) } else { escape(&text) }
}

/// Escapes what would move the cursor, command the terminal or reorder the line.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let mut used = ELLIPSIS.width();
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= width
    };
    let mut kept: String = text.chars().take_while(fits).collect();
    // Some sequences, such as emoji, are wider than their characters add up to.
    while kept.width() + ELLIPSIS.width() > width && kept.pop().is_some() {}
    kept + ELLIPSIS
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Rows, Value};

    fn drawn(columns: &[(&str, Type, Vec<Value>)], piece_rows: usize, max_width: Option<usize>) -> String {
        let fields: Vec<Field> = columns.iter().map(|(name, ty, _)| Field::new(*name, ty.clone())).collect();
        let arrays = columns.iter().map(|(_, ty, values)| Value::array(values, ty)).collect();
        let mut ends = Ends::default();
        Rows::new(arrays, columns[0].2.len()).chunks(piece_rows).for_each(|rows| ends.add(rows));
        draw(&Table::new(&fields, max_width), &ends)
    }

    fn texts(texts: &[&str]) -> Vec<Value> {
        texts.iter().map(|&text| Value::String(text.into())).collect()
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
