//! Hands rows to a writer. They are encoded on any thread, and written in order.

use super::BuildContext;
use crate::cluster::Recipients;
use crate::compute::footprint;
use crate::exec::driver::{Driver, Output};
use crate::exec::{Morsel, Operator, OrderedItem, Result};
use crate::plan::endpoint;
use crate::sinks::SinkWriter;

pub struct Sink<'a> {
    writer: &'a dyn SinkWriter,
    columns: Vec<usize>,
    discards: bool,
    /// Whether each process writes files of its own, which the leader publishes.
    is_shared: bool,
}

impl<'a> Sink<'a> {
    pub fn new(context: BuildContext, sink: &endpoint::Sink, writer: &'a dyn SinkWriter, is_shared: bool) -> Sink<'a> {
        Sink { writer, columns: context.passed_columns(), discards: *sink == endpoint::Sink::Discard, is_shared }
    }
}

impl Operator for Sink<'_> {
    fn push(&self, _: usize, morsel: Morsel, out: &Output) -> Result {
        if self.discards {
            return Ok(());
        }
        for rows in footprint::chunks_by_bytes(morsel.rows.select(&self.columns), out.memory().morsel_bytes()) {
            out.enqueue(OrderedItem::Encoded(self.writer.encode(rows)?))?;
        }
        Ok(())
    }

    fn push_in_order(&self, item: OrderedItem, out: &Output) -> Result {
        Ok(self.writer.write(out.txid(), item.into_encoded())?)
    }

    fn end_batch(&self, driver: &Driver) -> Result {
        self.writer.end_batch(driver.txid())?;
        if self.is_shared {
            let own_files = self.writer.take_files_for_leader();
            for files in driver.coordinator().barrier(Some((Recipients::Leader, &own_files)))? {
                self.writer.add_files_of_follower(driver.txid(), files)?;
            }
        }
        Ok(())
    }
}
