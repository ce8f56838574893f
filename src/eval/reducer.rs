//! Runs a program's own `reducer`, a row at a time, since each step needs the one before.

use std::sync::Arc;

use arrow::array::ArrayRef;

use super::{EvalContext, Evaluator};
use crate::compute::aggregates::{Accumulator, Groups, sampled_bytes};
use crate::data::Value;
use crate::plan::aggregate::Reducer;
use crate::support::diagnostic::Diagnostic;

pub struct ReducerClauses {
    init: Evaluator,
    reduce: Evaluator,
    finish: Evaluator,
}

impl ReducerClauses {
    pub fn new(reducer: &Reducer) -> ReducerClauses {
        ReducerClauses {
            init: Evaluator::of_clause(&reducer.init),
            reduce: Evaluator::of_clause(&reducer.reduce),
            finish: Evaluator::of_clause(&reducer.finish),
        }
    }
}

/// A reducer that gives its result after every row, for groups that come one after another.
pub struct RunningReducer {
    clauses: Arc<ReducerClauses>,
    context: EvalContext,
    accumulator: Value,
}

impl RunningReducer {
    pub fn new(clauses: Arc<ReducerClauses>, context: EvalContext) -> RunningReducer {
        RunningReducer { clauses, context, accumulator: Value::Null }
    }

    /// `starts_group` says of each row whether it is the first of its group.
    pub fn next(
        &mut self,
        arguments: &[ArrayRef],
        starts_group: impl Iterator<Item = bool>,
    ) -> Result<ArrayRef, Diagnostic> {
        let init = self.clauses.init.value(&[], self.context)?;
        let (mut inputs, mut accumulators) = (vec![Value::Null; 1 + arguments.len()], Vec::new());
        for (row, starts_group) in starts_group.enumerate() {
            inputs[0] = if starts_group { init.clone() } else { self.accumulator.clone() };
            for (input, array) in inputs[1..].iter_mut().zip(arguments) {
                *input = Value::at(array, row);
            }
            self.accumulator = self.clauses.reduce.value(&inputs, self.context)?;
            accumulators.push(self.accumulator.clone());
        }
        self.clauses.finish.array(
            &[Value::array(&accumulators, self.clauses.init.ty())],
            accumulators.len(),
            self.context,
        )
    }

    /// As [`RunningReducer::next`], for groups that may go on from `stored` accumulators. `rows` counts through those and
    /// then through the arguments, and says of each whether it starts its group. Gives the results and the accumulators.
    pub fn resume(
        &self,
        stored: &ArrayRef,
        arguments: &[ArrayRef],
        rows: impl Iterator<Item = (usize, bool)>,
    ) -> Result<(ArrayRef, ArrayRef), Diagnostic> {
        let init = self.clauses.init.value(&[], self.context)?;
        let (mut inputs, mut accumulators) = (vec![Value::Null; 1 + arguments.len()], Vec::<Value>::new());
        for (row, starts_group) in rows {
            let Some(row) = row.checked_sub(stored.len()) else {
                accumulators.push(Value::at(stored, row));
                continue;
            };
            inputs[0] = if starts_group { init.clone() } else { accumulators[accumulators.len() - 1].clone() };
            for (input, array) in inputs[1..].iter_mut().zip(arguments) {
                *input = Value::at(array, row);
            }
            accumulators.push(self.clauses.reduce.value(&inputs, self.context)?);
        }
        let accumulators = Value::array(&accumulators, self.clauses.init.ty());
        let results =
            self.clauses.finish.array(std::slice::from_ref(&accumulators), accumulators.len(), self.context)?;
        Ok((results, accumulators))
    }
}

pub struct ReducerAccumulator {
    clauses: Arc<ReducerClauses>,
    context: EvalContext,
    accumulators: Vec<Value>,
}

impl ReducerAccumulator {
    pub fn new(clauses: Arc<ReducerClauses>, context: EvalContext) -> ReducerAccumulator {
        ReducerAccumulator { clauses, context, accumulators: Vec::new() }
    }

    /// Starts each new group at `init`.
    fn grow(&mut self, group_count: usize) -> Result<(), Diagnostic> {
        if self.accumulators.len() < group_count {
            self.accumulators.resize(group_count, self.clauses.init.value(&[], self.context)?);
        }
        Ok(())
    }

    fn array(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        self.grow(group_count)?;
        Ok(Value::array(&self.accumulators, self.clauses.init.ty()))
    }
}

impl Accumulator for ReducerAccumulator {
    fn extra_bytes(&self) -> usize {
        sampled_bytes(&self.accumulators, Value::bytes)
    }

    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result<(), Diagnostic> {
        self.grow(groups.count)?;
        let mut inputs = vec![Value::Null; 1 + arguments.len()];
        for (row, &group) in groups.ids.iter().enumerate() {
            let accumulator = &mut self.accumulators[group as usize];
            std::mem::swap(&mut inputs[0], accumulator);
            for (input, array) in inputs[1..].iter_mut().zip(arguments) {
                *input = Value::at(array, row);
            }
            *accumulator = self.clauses.reduce.value(&inputs, self.context)?;
        }
        Ok(())
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result<(), Diagnostic> {
        self.grow(groups.count)?;
        for (row, &group) in groups.ids.iter().enumerate() {
            self.accumulators[group as usize] = Value::at(&partial[0], row);
        }
        Ok(())
    }

    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>, Diagnostic> {
        Ok(vec![self.array(group_count)?])
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        let accumulators = self.array(group_count)?;
        self.clauses.finish.array(&[accumulators], group_count, self.context)
    }
}
