//! Lets a run go on when standard output is closed, for the sake of its other sinks.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Piece, Writer};
use crate::data::Rows;
use crate::support::IoError;

/// A writer that discards its rows once nothing reads them.
pub fn until_closed(writer: Box<dyn Writer>) -> Box<dyn Writer> {
    Box::new(UntilClosed { writer, is_closed: AtomicBool::new(false) })
}

struct UntilClosed {
    writer: Box<dyn Writer>,
    is_closed: AtomicBool,
}

impl UntilClosed {
    fn unless_closed(&self, action: impl FnOnce() -> Result<(), IoError>) -> Result<(), IoError> {
        if self.is_closed.load(Relaxed) {
            return Ok(());
        }
        let result = action();
        self.is_closed.store(matches!(result, Err(IoError::ClosedPipe)), Relaxed);
        if self.is_closed.load(Relaxed) { Ok(()) } else { result }
    }
}

impl Writer for UntilClosed {
    fn encode(&self, rows: Rows) -> Result<Piece, IoError> {
        if self.is_closed.load(Relaxed) { Ok(Piece::Text(Vec::new())) } else { self.writer.encode(rows) }
    }

    fn write(&self, txid: u64, piece: Piece) -> Result<(), IoError> {
        self.unless_closed(|| self.writer.write(txid, piece))
    }

    fn end_batch(&self, txid: u64) -> Result<(), IoError> {
        self.unless_closed(|| self.writer.end_batch(txid))
    }

    fn finish(&self) -> Result<(), IoError> {
        self.unless_closed(|| self.writer.finish())
    }

    fn publish(&self) -> Result<(), IoError> {
        self.unless_closed(|| self.writer.publish())
    }

    fn has_streamed(&self) -> bool {
        self.writer.has_streamed()
    }
}
