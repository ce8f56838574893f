//! Computes a plan's expressions with the kernels of `compute`.
//!
//! An [`Evaluator`] is an expression made ready to run. It has two ways to do so, which must give the same values and
//! the same errors (`bind/expressions/tests/evaluators.rs` compares them on random expressions):
//!
//! - [`Evaluator::array`] computes each operation for all rows before the next. Nearly everything uses it.
//! - [`Evaluator::value`] computes one row. It is for reducers and aggregators, whose every step needs the one before.
//!
//! They differ most at a guard. For `if n == 0 then 0 else 6 // n`, `value` simply skips the branch not taken. `array`
//! divides every row, gets back a list of the rows that failed, and drops from that list those that took the other
//! branch. Only a failure that is left at the end stops the run.
//!
//! A chain of steps on numbers has a quicker way, in `blocks`, for the morsels in which nothing is null and nothing fails.
//!
//! A program's own combiners and reducers are made of such expressions, so their accumulators are here too.

mod blocks;
mod builtin_combine;
mod combiner;
mod comprehension;
mod reducer;
mod scalar;
mod term;
mod vector;

use std::sync::Arc;

use crate::compute::aggregates::Accumulator;
use crate::data::{Type, Value};
use crate::plan::aggregate::AggregateFunction;
use crate::plan::{Context, Expr};
use crate::support::diagnostic::Diagnostic;
use combiner::{CombinerAccumulator, CombinerClauses};
use reducer::ReducerAccumulator;

pub use blocks::{BLOCK_ROWS, BlockCompiler, BlockProgram, BlockResults};
pub use reducer::{ReducerClauses, RunningReducer};
pub use term::Evaluator;

/// Where an expression runs: what `txid()`, `now()`, `partition_index()` and `partition_count()` give.
#[derive(Clone, Copy, Debug, Default)]
pub struct EvalContext {
    pub txid: u64,
    /// When the batch started, in microseconds since 1970.
    pub now: i64,
    pub partition: u32,
    pub partitions: u32,
}

impl EvalContext {
    fn value(self, context: Context) -> Value {
        match context {
            Context::Txid => Value::Int(self.txid as i64),
            Context::Now => Value::Timestamp(self.now),
            Context::PartitionIndex => Value::Int(self.partition.into()),
            Context::PartitionCount => Value::Int(self.partitions.into()),
        }
    }
}

/// The value of an expression that reads no field and no context.
pub fn constant(expr: &Expr) -> Result<Value, Diagnostic> {
    match expr.leaf_value() {
        Some(value) => Ok(value),
        None => Evaluator::new(expr).value(&[], EvalContext::default()),
    }
}

/// An aggregate function, made ready to give any number of accumulators.
pub type AccumulatorMaker = Box<dyn Fn(EvalContext) -> Box<dyn Accumulator> + Send + Sync>;

pub fn accumulator_maker(function: &AggregateFunction, arguments: Vec<Type>) -> AccumulatorMaker {
    match function {
        &AggregateFunction::Builtin(builtin) => Box::new(move |_| builtin.accumulator(&arguments)),
        AggregateFunction::Combiner(definition) => {
            let clauses = Arc::new(CombinerClauses::new(definition));
            Box::new(move |context| Box::new(CombinerAccumulator::new(clauses.clone(), context)))
        }
        AggregateFunction::Reducer(definition) => {
            let clauses = Arc::new(ReducerClauses::new(definition));
            Box::new(move |context| Box::new(ReducerAccumulator::new(clauses.clone(), context)))
        }
    }
}
