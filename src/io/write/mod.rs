//! Writing rows to files and to standard output.

use crate::data::{Field, Rows};
use crate::io::IoError;
use crate::plan::endpoint::Sink;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StdoutFormat {
    Table,
    Csv,
    Tsv,
    Jsonl,
    Arrow,
}

pub fn open(sink: &Sink, fields: &[Field], stdout_format: StdoutFormat) -> Result<Box<dyn Writer>, IoError> {
    todo!()
}

/// Rows that are ready to be written.
pub enum Piece {
    Text(Vec<u8>),
    Rows(Rows),
}

/// A writer that is dropped before [`Writer::publish`] leaves the old files as they were, and nothing beside them.
pub trait Writer: Send + Sync {
    /// Does the work that needs no order. Many threads call this at once.
    fn encode(&self, rows: Rows) -> Result<Piece, IoError>;

    /// Takes the pieces in their order, from one thread at a time.
    fn write(&self, txid: u64, piece: Piece) -> Result<(), IoError>;

    fn end_batch(&self, txid: u64) -> Result<(), IoError>;

    /// Writes all that is left. Every sink of a run is finished before any is published.
    fn finish(&self) -> Result<(), IoError>;

    /// Puts the new files in place of the old.
    fn publish(&self) -> Result<(), IoError>;
}
