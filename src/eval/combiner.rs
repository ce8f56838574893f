//! Runs a program's own `combiner` on whole arrays.
//!
//! Each round pairs up the values of every group and combines all the pairs in one call, so n rows take about log n
//! calls. Values wait until there are enough to make the calls long.
//!
//! The commonest kinds of `combine` need none of this: see [`BuiltinCombine`].

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array};

use super::builtin_combine::{BuiltinAccumulators, BuiltinCombine};
use super::{EvalContext, Evaluator};
use crate::compute::aggregates::{Accumulator, Groups, sampled_bytes};
use crate::compute::{footprint, select};
use crate::plan::aggregate::Combiner;
use crate::support::diagnostic::Diagnostic;

const MIN_WAITING: usize = 4096;
const NO_ROW: u32 = u32::MAX;

pub struct CombinerClauses {
    init: Evaluator,
    combine: Evaluator,
    zero: Evaluator,
    finish: Evaluator,
    builtin: Option<BuiltinCombine>,
}

impl CombinerClauses {
    pub fn new(combiner: &Combiner) -> CombinerClauses {
        CombinerClauses {
            init: Evaluator::of_clause(&combiner.init),
            combine: Evaluator::of_clause(&combiner.combine),
            zero: Evaluator::of_clause(&combiner.zero),
            finish: Evaluator::of_clause(&combiner.finish),
            builtin: BuiltinCombine::of(&combiner.combine),
        }
    }
}

pub struct CombinerAccumulator {
    clauses: Arc<CombinerClauses>,
    context: EvalContext,
    builtin: Option<BuiltinAccumulators>,
    /// The values that wait, and the group of each.
    values: Vec<ArrayRef>,
    groups: Vec<u32>,
}

impl CombinerAccumulator {
    pub fn new(clauses: Arc<CombinerClauses>, context: EvalContext) -> CombinerAccumulator {
        CombinerAccumulator {
            builtin: clauses.builtin.as_ref().map(BuiltinCombine::start),
            clauses,
            context,
            values: Vec::new(),
            groups: Vec::new(),
        }
    }

    fn add(&mut self, groups: Groups, values: ArrayRef) -> Result<(), Diagnostic> {
        if let Some(builtin) = &mut self.builtin
            && builtin.try_add(groups, &values)?
        {
            return Ok(());
        }
        self.values.push(values);
        self.groups.extend_from_slice(groups.ids);
        if self.groups.len() >= MIN_WAITING.max(2 * groups.count) {
            self.combine(groups.count)?;
            self.values = vec![footprint::compact(&select::concat(&self.values, self.clauses.zero.ty()))];
        }
        Ok(())
    }

    /// Leaves at most one value for each group.
    fn combine(&mut self, group_count: usize) -> Result<(), Diagnostic> {
        let mut values = select::concat(&std::mem::take(&mut self.values), self.clauses.zero.ty());
        let mut groups = std::mem::take(&mut self.groups);
        // For each group, in one round: the row that waits for a partner, and whether any two rows have been paired.
        let mut unpaired = vec![NO_ROW; group_count];
        let mut has_pair = vec![false; group_count];
        while !groups.is_empty() {
            let (mut lefts, mut rights) = (Vec::new(), Vec::new());
            for (row, &group) in (0u32..).zip(&groups) {
                let left = std::mem::replace(&mut unpaired[group as usize], row);
                if left != NO_ROW {
                    lefts.push(left);
                    rights.push(row);
                    (unpaired[group as usize], has_pair[group as usize]) = (NO_ROW, true);
                }
            }
            // A row without a partner is done if it was alone in its group, and otherwise goes into the next round.
            let singles = (0u32..).zip(&groups).filter(|&(row, &group)| unpaired[group as usize] == row);
            let (odd, done): (Vec<u32>, Vec<u32>) =
                singles.map(|(row, _)| row).partition(|&row| has_pair[groups[row as usize] as usize]);
            for &group in &groups {
                unpaired[group as usize] = NO_ROW;
                has_pair[group as usize] = false;
            }

            let group_of = |row: &u32| groups[*row as usize];
            let pick = |rows: Vec<u32>| select::take(&values, &UInt32Array::from(rows));
            self.groups.extend(done.iter().map(group_of));
            let next_groups: Vec<u32> = lefts.iter().chain(&odd).map(group_of).collect();
            if !done.is_empty() {
                self.values.push(pick(done));
            }
            let pairs = lefts.len();
            let combined = self.clauses.combine.array(&[pick(lefts), pick(rights)], pairs, self.context)?;
            values = select::concat(&[combined, pick(odd)], self.clauses.zero.ty());
            groups = next_groups;
        }
        Ok(())
    }

    /// Each group's accumulator. A group with no rows has `zero`.
    fn accumulators(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        if let Some(builtin) = self.builtin.take()
            && let Some(folded) = builtin.finish(group_count)?
        {
            if self.values.is_empty() {
                return Ok(folded);
            }
            self.values.push(folded);
            self.groups.extend(0..group_count as u32);
        }
        self.combine(group_count)?;
        // A group without a value points just past the values, where `zero` is put.
        let mut rows = vec![self.groups.len() as u32; group_count];
        for (row, &group) in (0u32..).zip(&self.groups) {
            rows[group as usize] = row;
        }
        if self.groups.len() < group_count {
            self.values.push(self.clauses.zero.array(&[], 1, self.context)?);
        }
        Ok(select::take(&select::concat(&self.values, self.clauses.zero.ty()), &UInt32Array::from(rows)))
    }
}

impl Accumulator for CombinerAccumulator {
    fn extra_bytes(&self) -> usize {
        self.builtin.as_ref().map_or(0, BuiltinAccumulators::extra_bytes)
            + sampled_bytes(&self.values, |values| values.get_array_memory_size())
            + size_of::<u32>() * self.groups.capacity()
    }

    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result<(), Diagnostic> {
        let values = self.clauses.init.array(arguments, groups.ids.len(), self.context)?;
        self.add(groups, values)
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result<(), Diagnostic> {
        self.add(groups, partial[0].clone())
    }

    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>, Diagnostic> {
        Ok(vec![self.accumulators(group_count)?])
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        let accumulators = self.accumulators(group_count)?;
        self.clauses.finish.array(std::slice::from_ref(&accumulators), accumulators.len(), self.context)
    }
}
