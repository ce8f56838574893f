//! Finds the chains among fused operators that can run as a [`BlockProgram`], and decides for each morsel whether to try it.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef};
use arrow::buffer::BooleanBuffer;

use crate::eval::{BLOCK_ROWS, BlockCompiler, BlockProgram, BlockResults};
use crate::plan::{Node, Op};

/// After a morsel on which the program was of no use, this many go straight to the operators' own steps.
const MORSELS_BETWEEN_TRIES: u32 = 32;

pub struct BlockChain {
    pub program: BlockProgram,
    /// For each of its operators, whether that is a filter.
    pub are_filters: Vec<bool>,
    morsels_to_skip: AtomicU32,
}

fn compile(compiler: &mut BlockCompiler, op: &Op) -> Option<()> {
    match op {
        Op::Filter(condition) => compiler.filter(condition),
        Op::Each(assignments) => assignments.iter().try_for_each(|(field, value)| compiler.assign(*field, value)),
        Op::Project => Some(()),
        _ => None,
    }
}

impl BlockChain {
    /// The longest chain that these operators start with.
    pub fn starting(nodes: &[Node]) -> Option<BlockChain> {
        let (mut compiler, mut are_filters) = (BlockCompiler::default(), Vec::new());
        // A `project` adds no instruction, so a long run of them would be gone through again from each.
        if matches!(nodes.first()?.op, Op::Project) {
            return None;
        }
        for node in nodes {
            let mut longer = compiler.clone();
            if compile(&mut longer, &node.op).is_none() {
                break;
            }
            compiler = longer;
            are_filters.push(matches!(node.op, Op::Filter(_)));
        }
        let program = compiler.finish(&nodes[..are_filters.len()].last()?.fields)?;
        Some(BlockChain { program, are_filters, morsels_to_skip: AtomicU32::new(0) })
    }

    /// Whether to call [`BlockChain::run`] for a morsel of this many rows.
    pub fn is_worth_trying(&self, rows: usize) -> bool {
        rows >= BLOCK_ROWS && self.morsels_to_skip.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err()
    }

    pub fn run(&self, inputs: &[ArrayRef], rows: usize, among: Option<&BooleanBuffer>) -> Option<BlockResults> {
        if inputs.iter().any(|input| input.null_count() > 0) {
            return None;
        }
        let results = self.program.run(inputs, rows, among);
        if results.as_ref().is_none_or(|results| results.was_wasteful) {
            self.morsels_to_skip.store(MORSELS_BETWEEN_TRIES, Relaxed);
        }
        results
    }
}
