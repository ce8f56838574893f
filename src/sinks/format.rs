//! What a file format must do, whatever file its bytes go to.

use std::io;

use super::Piece;
use super::output::Output;
use crate::data::Rows;

pub trait Format: Send + Sync {
    /// Does the work that needs no order, for one row or more.
    fn encode(&self, rows: Rows) -> io::Result<Piece>;

    /// Writes what comes before the rows.
    fn start(&self, out: Output) -> io::Result<Box<dyn OpenFile>>;

    /// What `start` writes, if more rows can be appended to a finished file.
    fn appendable_header(&self) -> Option<&[u8]> {
        None
    }
}

pub trait OpenFile: Send {
    /// Takes a piece that the same format encoded.
    fn write(&mut self, piece: Piece) -> io::Result<()>;

    /// Lets a reader that is waiting see the rows so far, if the format allows.
    fn end_batch(&mut self) -> io::Result<()>;

    /// Writes what comes after the rows, and flushes.
    fn finish(self: Box<Self>) -> io::Result<()>;
}

impl Piece {
    pub(super) fn into_text(self) -> Vec<u8> {
        let Piece::Text(text) = self else { unreachable!("a piece goes to the writer that encoded it") };
        text
    }

    pub(super) fn into_rows(self) -> Rows {
        let Piece::Rows(rows) = self else { unreachable!("a piece goes to the writer that encoded it") };
        rows
    }
}
