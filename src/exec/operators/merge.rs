//! Passes on the rows of several inputs. Where order matters it gives one input after another, and holds the rows of an
//! input that comes early because it shares a source with an earlier one.

use parking_lot::RwLock;

use super::BuildContext;
use crate::exec::driver::{Driver, Output};
use crate::exec::morsel_buffer::MorselBuffer;
use crate::exec::{Morsel, Operator, Result};
use crate::plan::{FieldId, NodeId, positions};

pub struct Merge {
    inputs: Vec<MergeInput>,
    keeps_order: bool,
    progress: RwLock<MergeProgress>,
}

struct MergeInput {
    /// The columns that are passed on.
    columns: Vec<usize>,
    /// The rows that came before this was the current input.
    early_rows: MorselBuffer,
}

struct MergeProgress {
    /// The input whose rows are being passed on.
    current: usize,
    has_ended: Vec<bool>,
}

impl MergeProgress {
    fn new(input_count: usize) -> MergeProgress {
        MergeProgress { current: 0, has_ended: vec![false; input_count] }
    }

    /// Moves on to the next input and returns it, if the current one has ended and is not the last.
    fn advance(&mut self) -> Option<usize> {
        if !self.has_ended[self.current] || self.current + 1 == self.has_ended.len() {
            return None;
        }
        self.current += 1;
        Some(self.current)
    }
}

impl Merge {
    pub fn new(context: BuildContext, inputs: &[NodeId]) -> Merge {
        let combined: Vec<_> = context.node.op.combined().collect();
        let wanted = positions(&context.node.op.defines(), &context.node.fields);
        let merge_input = |(port, &input): (usize, &NodeId)| {
            let sources: Vec<FieldId> = wanted.iter().filter_map(|&column| combined[column].sources[port]).collect();
            MergeInput {
                columns: positions(&context.plan[input].fields, &sources),
                early_rows: MorselBuffer::default(),
            }
        };
        Merge {
            inputs: inputs.iter().enumerate().map(merge_input).collect(),
            keeps_order: context.needs_order,
            progress: RwLock::new(MergeProgress::new(inputs.len())),
        }
    }
}

impl Operator for Merge {
    fn push(&self, port: usize, morsel: Morsel, out: &Output) -> Result {
        let input = &self.inputs[port];
        let rows = morsel.rows.select(&input.columns);
        if self.keeps_order && port != self.progress.read().current {
            return input.early_rows.add(Morsel { rows, ..morsel }, out);
        }
        out.send_located(morsel.partition, rows, out.locate)
    }

    fn end_input(&self, port: usize, driver: &Driver) -> Result {
        self.progress.write().has_ended[port] = true;
        // A `while let` would hold the lock while the rows are sent.
        loop {
            let Some(next) = self.progress.write().advance() else { return Ok(()) };
            driver.send_all(self.inputs[next].early_rows.take())?;
        }
    }

    fn end_batch(&self, _: &Driver) -> Result {
        *self.progress.write() = MergeProgress::new(self.inputs.len());
        Ok(())
    }
}
