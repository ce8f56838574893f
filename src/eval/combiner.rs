//! Runs a program's own `combiner` on whole arrays.
//!
//! Each round pairs up the values of every group and combines all the pairs in one call, so n rows take about log n
//! calls. Values wait until there are enough to make the calls long. The commonest kinds of `combine` take a `shortcut`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array};

use super::shortcut::{Folding, Shortcut};
use super::{Evaluator, Place};
use crate::compute::aggregates::{Accumulator, Groups, sampled_bytes};
use crate::compute::select;
use crate::plan::aggregate::Combiner;
use crate::support::diagnostic::Diagnostic;

const FEWEST_WAITING: usize = 4096;
const NONE: u32 = u32::MAX;

pub struct Clauses {
    init: Evaluator,
    combine: Evaluator,
    zero: Evaluator,
    finish: Evaluator,
    shortcut: Option<Shortcut>,
}

impl Clauses {
    pub fn new(combiner: &Combiner) -> Clauses {
        Clauses {
            init: Evaluator::of_clause(&combiner.init),
            combine: Evaluator::of_clause(&combiner.combine),
            zero: Evaluator::of_clause(&combiner.zero),
            finish: Evaluator::of_clause(&combiner.finish),
            shortcut: Shortcut::of(&combiner.combine),
        }
    }
}

pub struct Combining {
    clauses: Arc<Clauses>,
    place: Place,
    folding: Option<Folding>,
    /// The values that wait, and the group of each.
    values: Vec<ArrayRef>,
    groups: Vec<u32>,
}

impl Combining {
    pub fn new(clauses: Arc<Clauses>, place: Place) -> Combining {
        Combining {
            folding: clauses.shortcut.as_ref().map(Shortcut::start),
            clauses,
            place,
            values: Vec::new(),
            groups: Vec::new(),
        }
    }

    fn add(&mut self, groups: Groups, values: ArrayRef) -> Result<(), Diagnostic> {
        if self.folding.as_mut().map_or(Ok(false), |folding| folding.add(groups, &values))? {
            return Ok(());
        }
        self.values.push(values);
        self.groups.extend_from_slice(groups.ids);
        if self.groups.len() >= FEWEST_WAITING.max(2 * groups.count) { self.combine(groups.count) } else { Ok(()) }
    }

    /// Leaves at most one value for each group.
    fn combine(&mut self, group_count: usize) -> Result<(), Diagnostic> {
        let mut values = select::concat(&std::mem::take(&mut self.values), self.clauses.zero.ty());
        let mut groups = std::mem::take(&mut self.groups);
        let mut unpaired = vec![NONE; group_count];
        let mut has_pair = vec![false; group_count];
        while !groups.is_empty() {
            let (mut lefts, mut rights) = (Vec::new(), Vec::new());
            for (row, &group) in (0u32..).zip(&groups) {
                let left = std::mem::replace(&mut unpaired[group as usize], row);
                if left != NONE {
                    lefts.push(left);
                    rights.push(row);
                    (unpaired[group as usize], has_pair[group as usize]) = (NONE, true);
                }
            }
            let singles = (0u32..).zip(&groups).filter(|&(row, &group)| unpaired[group as usize] == row);
            let (odd, done): (Vec<u32>, Vec<u32>) =
                singles.map(|(row, _)| row).partition(|&row| has_pair[groups[row as usize] as usize]);
            groups.iter().for_each(|&group| (unpaired[group as usize], has_pair[group as usize]) = (NONE, false));

            let group_of = |row: &u32| groups[*row as usize];
            let pick = |rows: Vec<u32>| select::take(&values, &UInt32Array::from(rows));
            self.groups.extend(done.iter().map(group_of));
            let next_groups: Vec<u32> = lefts.iter().chain(&odd).map(group_of).collect();
            if !done.is_empty() {
                self.values.push(select::compact(&pick(done)));
            }
            let pairs = lefts.len();
            let combined = self.clauses.combine.array(&[pick(lefts), pick(rights)], pairs, self.place)?;
            values = select::concat(&[combined, pick(odd)], self.clauses.zero.ty());
            groups = next_groups;
        }
        Ok(())
    }

    /// Each group's accumulator. A group with no rows has `zero`.
    fn accumulators(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        if let Some(folded) = self.folding.take().map_or(Ok(None), |folding| folding.finish(group_count))? {
            if self.values.is_empty() {
                return Ok(folded);
            }
            self.values.push(folded);
            self.groups.extend(0..group_count as u32);
        }
        self.combine(group_count)?;
        let mut rows = vec![self.groups.len() as u32; group_count];
        (0u32..).zip(&self.groups).for_each(|(row, &group)| rows[group as usize] = row);
        if self.groups.len() < group_count {
            self.values.push(self.clauses.zero.array(&[], 1, self.place)?);
        }
        Ok(select::take(&select::concat(&self.values, self.clauses.zero.ty()), &UInt32Array::from(rows)))
    }
}

impl Accumulator for Combining {
    fn extra_bytes(&self) -> usize {
        self.folding.as_ref().map_or(0, Folding::extra_bytes)
            + sampled_bytes(&self.values, |values| values.get_array_memory_size())
            + size_of::<u32>() * self.groups.capacity()
    }

    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result<(), Diagnostic> {
        let values = self.clauses.init.array(arguments, groups.ids.len(), self.place)?;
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
        self.clauses.finish.array(std::slice::from_ref(&accumulators), accumulators.len(), self.place)
    }
}
