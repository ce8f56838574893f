//! The table for terminals, printed at the end of each batch. This file picks the rows and `layout` draws them.

mod layout;

use std::collections::VecDeque;
use std::io::{self, Write};
use std::mem;

use super::Piece;
use super::format::{Format, OpenFile};
use super::output::Output;
use crate::data::{Field, Rows};

/// A long batch shows this many of its first rows, and as many of its last.
const END_ROWS: usize = 50;

/// `None` if standard output is not a terminal.
pub fn terminal_width() -> Option<usize> {
    terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0.into())
}

#[derive(Clone)]
pub struct Table {
    fields: Vec<Field>,
    max_width: Option<usize>,
}

impl Table {
    pub fn new(fields: &[Field], max_width: Option<usize>) -> Table {
        Table { fields: fields.to_vec(), max_width }
    }
}

impl Format for Table {
    fn encode(&self, rows: Rows) -> io::Result<Piece> {
        Ok(Piece::Rows(rows))
    }

    fn start(&self, out: Output) -> io::Result<Box<dyn OpenFile>> {
        Ok(Box::new(Printer { table: self.clone(), out, ends: Ends::default(), has_printed: false }))
    }
}

/// The first and the last rows of a batch.
#[derive(Default)]
struct Ends {
    first: Vec<Rows>,
    /// One row to each.
    last: VecDeque<Rows>,
    total: usize,
}

impl Ends {
    fn add(&mut self, rows: Rows) {
        let leading = END_ROWS.saturating_sub(self.total).min(rows.len);
        if leading > 0 {
            self.first.push(rows.slice(0, leading));
        }
        self.last.extend((leading.max(rows.len.saturating_sub(END_ROWS))..rows.len).map(|row| rows.slice(row, 1)));
        self.last.drain(..self.last.len().saturating_sub(END_ROWS));
        self.total += rows.len;
    }
}

struct Printer {
    table: Table,
    out: Output,
    ends: Ends,
    has_printed: bool,
}

impl Printer {
    fn print(&mut self) -> io::Result<()> {
        if mem::replace(&mut self.has_printed, true) {
            self.out.write_all(b"\n")?;
        }
        self.out.write_all(layout::draw(&self.table, &mem::take(&mut self.ends)).as_bytes())?;
        self.out.flush()
    }
}

impl OpenFile for Printer {
    fn write(&mut self, piece: Piece) -> io::Result<()> {
        self.ends.add(piece.into_rows());
        Ok(())
    }

    fn end_batch(&mut self) -> io::Result<()> {
        if self.ends.total > 0 { self.print() } else { Ok(()) }
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        if self.has_printed { self.end_batch() } else { self.print() }
    }
}
