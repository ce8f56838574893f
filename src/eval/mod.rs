//! Computes a plan's expressions with the kernels of `compute`.
//!
//! `vector` does so for whole arrays, and is what nearly everything uses. `scalar` goes a row at a time, for reducers
//! and aggregators, whose every step needs the one before. `combiner` and `reducer` run a program's own aggregates.

mod combiner;
mod reducer;
mod scalar;
mod shortcut;
mod term;
mod vector;

pub use term::Evaluator;

use std::sync::Arc;

use crate::compute::aggregates::Accumulator;
use crate::data::{Type, Value};
use crate::plan::aggregate::AggregateFunction;
use crate::plan::{Context, Expr};
use crate::support::diagnostic::Diagnostic;

/// Where an expression stands: what `txid()`, `partition_index()` and `partition_count()` give.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    pub txid: u64,
    pub partition: u32,
    pub partitions: u32,
}

impl Place {
    fn value(self, context: Context) -> Value {
        Value::Int(match context {
            Context::Txid => self.txid as i64,
            Context::PartitionIndex => self.partition.into(),
            Context::PartitionCount => self.partitions.into(),
        })
    }
}

/// The value of an expression that reads no field and no context.
pub fn constant(expr: &Expr) -> Result<Value, Diagnostic> {
    match expr.leaf_value() {
        Some(value) => Ok(value),
        None => Evaluator::new(expr).value(&[], Place::default()),
    }
}

/// An aggregate function, made ready to give any number of accumulators.
pub type AccumulatorMaker = Box<dyn Fn(Place) -> Box<dyn Accumulator> + Send + Sync>;

pub fn accumulator_maker(function: &AggregateFunction, arguments: Vec<Type>) -> AccumulatorMaker {
    match function {
        AggregateFunction::Builtin(builtin) => {
            let builtin = *builtin;
            Box::new(move |_| builtin.accumulator(&arguments))
        }
        AggregateFunction::Combiner(definition) => {
            let clauses = Arc::new(combiner::Clauses::new(definition));
            Box::new(move |place| Box::new(combiner::Combining::new(clauses.clone(), place)))
        }
        AggregateFunction::Reducer(definition) => {
            let clauses = Arc::new(reducer::Clauses::new(definition));
            Box::new(move |place| Box::new(reducer::Reducing::new(clauses.clone(), place)))
        }
    }
}
