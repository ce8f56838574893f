//! Hands rows to a writer: encoded on any thread, and written in order.

use super::Site;
use crate::exec::driver::{Driver, Output};
use crate::exec::{Morsel, Operator, Result, Waiting};
use crate::plan::endpoint;
use crate::sinks::Writer;

pub struct Sink<'a> {
    writer: &'a dyn Writer,
    columns: Vec<usize>,
    discards: bool,
}

impl<'a> Sink<'a> {
    pub fn new(site: Site, sink: &endpoint::Sink, writer: &'a dyn Writer) -> Sink<'a> {
        Sink { writer, columns: site.passed(), discards: *sink == endpoint::Sink::Discard }
    }
}

impl Operator for Sink<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        if self.discards {
            return Ok(());
        }
        out.wait_for_turn(Waiting::Piece(self.writer.encode(morsel.rows.select(&self.columns))?))
    }

    fn take_turn(&self, waiting: Waiting, out: &Output) -> Result {
        let Waiting::Piece(piece) = waiting else { unreachable!("a sink waits with pieces") };
        Ok(self.writer.write(out.place(0).txid, piece)?)
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        Ok(self.writer.end_batch(driver.place(0).txid)?)
    }
}
