//! Passes on each input's rows in turn. An input is held only if it comes early, because it shares a source.

use parking_lot::RwLock;

use super::Site;
use crate::exec::buffer::Buffer;
use crate::exec::driver::{Driver, Output};
use crate::exec::{Morsel, Operator, Result};
use crate::plan::{FieldId, NodeId, positions};

pub struct Merge {
    /// For each input, the columns that go out, and the rows that came early.
    inputs: Vec<(Vec<usize>, Buffer)>,
    keeps_order: bool,
    progress: RwLock<Progress>,
}

struct Progress {
    /// The input whose turn it is.
    current: usize,
    has_ended: Vec<bool>,
}

impl Merge {
    pub fn new(site: Site, inputs: &[NodeId]) -> Merge {
        let columns: Vec<_> = site.node.op.combined().collect();
        let wanted = positions(&site.node.op.defines(), &site.node.fields);
        let input = |(port, &input): (usize, &NodeId)| {
            let sources: Vec<FieldId> = wanted.iter().filter_map(|&column| columns[column].sources[port]).collect();
            (positions(&site.plan[input].fields, &sources), Buffer::default())
        };
        let progress = RwLock::new(Progress { current: 0, has_ended: vec![false; inputs.len()] });
        Merge { inputs: inputs.iter().enumerate().map(input).collect(), keeps_order: site.needs_order, progress }
    }
}

impl Operator for Merge {
    fn push(&self, port: usize, morsel: Morsel, out: &Output) -> Result {
        let (columns, early) = &self.inputs[port];
        let rows = morsel.rows.select(columns);
        if self.keeps_order && port != self.progress.read().current {
            return early.add(Morsel { rows, ..morsel }, out);
        }
        out.send(morsel.partition, rows)
    }

    fn end_input(&self, port: usize, driver: &Driver) -> Result {
        self.progress.write().has_ended[port] = true;
        loop {
            let mut progress = self.progress.write();
            if !progress.has_ended[progress.current] || progress.current + 1 == self.inputs.len() {
                return Ok(());
            }
            progress.current += 1;
            let early = self.inputs[progress.current].1.take();
            drop(progress);
            driver.send_all(early)?;
        }
    }

    fn end_batch(&self, _: &Driver) -> Result {
        *self.progress.write() = Progress { current: 0, has_ended: vec![false; self.inputs.len()] };
        Ok(())
    }
}
