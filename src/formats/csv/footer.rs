//! Warns of rows at the end of a file that are likely no data: a row of totals, or rows of bare delimiters.
//!
//! A row of totals shows by two of three signs: a label such as `Total`, a cell unlike all those above it, and a number
//! that is their sum. Of a large file only the sample is added up, and a sum is then a number that is at least as large.

use super::dialect::{Dialect, without_end_mark};
use super::guesses::{Guess, Topic};
use super::notation::DecimalMark;
use super::scan::CellIndex;
use crate::compute::parse::parse_float;
use crate::formats::text::count_lines;
use crate::support::diagnostic::counted;

const TOTAL_WORDS: [&str; 14] = [
    "total",
    "totals",
    "subtotal",
    "sum",
    "summe",
    "gesamt",
    "gesamtergebnis",
    "insgesamt",
    "totale",
    "totaal",
    "totalt",
    "suma",
    "итого",
    "合计",
];

/// Totals are often summed before their parts are rounded.
const TOLERANCE: f64 = 1e-3;

/// With more rows than this, a last row is added up only if it has some other sign.
const FIRST_ROWS: usize = 100;

/// The rows of a file's sample, against which its last rows are judged.
pub struct FooterCheck<'a> {
    pub dialect: &'a Dialect,
    pub width: usize,
    pub sample: &'a [u8],
    /// Whether the sample is all of the file.
    pub is_whole: bool,
}

/// A column's cells above the last row.
#[derive(Clone, Default)]
struct ColumnAbove {
    /// By each of [`DecimalMark::BOTH`].
    sums: [f64; 2],
    nonzero: usize,
    has_blank: bool,
    has_text: bool,
    has_label: bool,
}

impl FooterCheck<'_> {
    /// `tail` is the end of the file, and may start anywhere.
    pub fn guesses(&self, tail: &[u8]) -> Vec<Guess> {
        let mut rest = without_end_mark(tail).trim_ascii_end().len();
        // A row of tabs is white space too.
        rest += tail[rest..].iter().rposition(|&byte| byte == self.dialect.delimiter).map_or(0, |last| last + 1);
        let (mut index, mut bare_rows, mut guesses) = (CellIndex::default(), 0, Vec::new());
        while rest > 0 && self.width > 1 {
            let start = memchr::memrchr2(b'\n', b'\r', &tail[..rest]).map_or(0, |line_end| line_end + 1);
            let line = &tail[start..rest];
            rest = tail[..start].iter().rposition(|byte| !matches!(byte, b'\n' | b'\r')).map_or(0, |last| last + 1);
            index.scan(line, self.dialect, 1);
            let Some(cells) = index.record_cells().next() else { break };
            if index.is_blank(line, &cells, self.dialect) {
                bare_rows += usize::from(cells.len() == self.width && !self.dialect.is_from_spreadsheet);
                continue;
            }
            let last: Vec<String> = index.cell_spans(line, &cells).map(|span| self.text_of(&line[span])).collect();
            if last.len() == self.width && self.is_totals(&last) {
                let message = "the last row looks like the totals of the rows above, and is read as one of them".into();
                guesses.push(Guess { topic: Topic::Totals, message, help: skip_help(bare_rows + 1) });
            }
            break;
        }
        if bare_rows > 0 {
            let message = format!("the file ends with {} of only delimiters, read as nulls", counted(bare_rows, "row"));
            guesses.push(Guess { topic: Topic::BareDelimiters, message, help: skip_help(bare_rows) });
        }
        guesses
    }

    fn text_of(&self, cell: &[u8]) -> String {
        let cell = String::from_utf8_lossy(cell);
        self.dialect.unquote(&cell).as_deref().unwrap_or(&cell).trim().to_owned()
    }

    fn is_totals(&self, last: &[String]) -> bool {
        if last.iter().all(|cell| numbers(cell) == [None; 2]) {
            return false;
        }
        if self.is_like_first_rows(last) {
            return false;
        }
        let (mut above, mut rows) = self.columns_above(last, FIRST_ROWS);
        let signs = |above: &[ColumnAbove]| {
            let cells = || last.iter().zip(above);
            let has_label = cells().any(|(cell, column)| is_label(cell) && !column.has_label);
            usize::from(has_label) + usize::from(cells().any(|(cell, column)| column.is_unlike(cell)))
        };
        if rows == FIRST_ROWS && signs(&above) > 0 {
            (above, rows) = self.columns_above(last, usize::MAX);
        }
        let (mut sums, mut terms) = (0, 0);
        for (cell, column) in last.iter().zip(&above) {
            if column.adds_up_to(cell, !self.is_whole && rows > FIRST_ROWS) {
                (sums, terms) = (sums + 1, terms + column.nonzero);
            }
        }
        let has_label = last.iter().any(|cell| is_label(cell));
        // A few small numbers add up by chance, as 1 and 2 do to 3.
        match signs(&above) {
            0 => self.is_whole && rows < FIRST_ROWS && terms >= 6,
            1 => sums > 0 && (has_label || terms >= 3),
            _ => rows > 1 || sums > 0,
        }
    }

    /// Whether a few rows show that the last has no sign of totals, in a file that is too long to be added up without one.
    fn is_like_first_rows(&self, last: &[String]) -> bool {
        if count_lines(self.sample) < 2 * FIRST_ROWS as u64 {
            return false;
        }
        let (above, _) = self.columns_above(last, 4);
        last.iter().zip(&above).all(|(cell, column)| {
            if cell.is_empty() {
                column.has_blank
            } else {
                !is_label(cell) && (column.has_text || numbers(cell) != [None; 2])
            }
        })
    }

    /// Adds up at most `limit` rows of the sample, and gives their number too.
    fn columns_above(&self, last: &[String], limit: usize) -> (Vec<ColumnAbove>, usize) {
        let (mut above, mut rows) = (vec![ColumnAbove::default(); self.width], 0);
        let (mut index, mut text) = (CellIndex::default(), self.sample);
        // A row is added once the next is seen, since the sample may end with the last row itself.
        let mut previous: Option<Vec<String>> = None;
        while rows < limit && index.scan(text, self.dialect, limit - rows) > 0 {
            for cells in index.record_cells() {
                if cells.len() != self.width || index.is_blank(text, &cells, self.dialect) {
                    continue;
                }
                let row = index.cell_spans(text, &cells).map(|span| self.text_of(&text[span])).collect();
                if let Some(previous) = previous.replace(row) {
                    above.iter_mut().zip(&previous).for_each(|(column, cell)| column.add(cell));
                    rows += 1;
                }
            }
            text = &text[index.len(text)..];
        }
        if let Some(previous) = previous.filter(|previous| rows < limit && previous != last) {
            above.iter_mut().zip(&previous).for_each(|(column, cell)| column.add(cell));
            rows += 1;
        }
        (above, rows)
    }
}

impl ColumnAbove {
    fn add(&mut self, cell: &str) {
        let values = numbers(cell);
        if cell.is_empty() {
            self.has_blank = true;
        } else if values == [None; 2] {
            self.has_text = true;
            self.has_label = self.has_label || is_label(cell);
        }
        for (sum, value) in self.sums.iter_mut().zip(values) {
            *sum += value.unwrap_or(0.0);
        }
        self.nonzero += usize::from(values.into_iter().flatten().any(|value| value != 0.0));
    }

    /// Whether the cell is the first that is blank, or the first text among numbers.
    fn is_unlike(&self, cell: &str) -> bool {
        if cell.is_empty() { !self.has_blank } else { !self.has_text && self.nonzero > 0 && numbers(cell) == [None; 2] }
    }

    fn adds_up_to(&self, cell: &str, has_unseen_rows: bool) -> bool {
        let fits = |(value, sum): (Option<f64>, f64)| {
            let ratio = value.unwrap_or(0.0) / sum;
            sum != 0.0 && ratio >= 1.0 - TOLERANCE && (has_unseen_rows || ratio <= 1.0 + TOLERANCE)
        };
        self.nonzero > 1 && numbers(cell).into_iter().zip(self.sums).any(fits)
    }
}

fn numbers(cell: &str) -> [Option<f64>; 2] {
    let amount = cell.trim_matches(['$', '€', '£', '¥', ' ', '\u{a0}']);
    DecimalMark::BOTH.map(|mark| mark.read(amount.as_bytes(), parse_float))
}

/// Whether a cell is a few words such as `Total:` or `Grand total`.
fn is_label(cell: &str) -> bool {
    const MAX_BYTES: usize = 40;
    cell.len() <= MAX_BYTES
        && cell.to_lowercase().split(|char: char| !char.is_alphabetic()).any(|word| TOTAL_WORDS.contains(&word))
}

fn skip_help(rows: usize) -> String {
    format!("give the source `skip_last: {rows}` to leave that out, or `skip_last: 0` if it is data")
}
