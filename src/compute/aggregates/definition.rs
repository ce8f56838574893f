//! All that the compiler and the executor know of a built-in aggregate.

use std::fmt;
use std::ops::RangeInclusive;

use arrow::array::ArrayRef;

use super::Accumulator;
use crate::compute::signature::{Signature, UncheckedCall};
use crate::data::{Field, Type};
use crate::support::diagnostic::Diagnostic;

/// A built-in aggregate. Two are equal if they have the same name.
///
/// Its functions are given the types of the arguments as the signature left them, without any parameter.
pub struct AggregateDef {
    pub name: &'static str,
    /// The ways to call it, exactly as the manual lists them.
    pub usage: &'static [&'static str],
    /// One sentence on what it gives, in the terms of `usage`.
    pub help: &'static str,
    /// How many arguments it takes, counting a parameter.
    pub arity: RangeInclusive<usize>,
    pub signature: Signature,
    /// Whether it is a reducer, which must be given its rows in order. A combiner can be split around an exchange.
    pub depends_on_order: bool,
    /// The names and types of the arrays that [`Accumulator::partial`] gives. States store those arrays, so they and
    /// their meaning are part of the checkpoint format.
    pub partial_fields: fn(&[Type]) -> Vec<Field>,
    /// Recovers the partial result from the result, where that can be done. A state then stores only the result, so
    /// this too is part of the checkpoint format.
    pub partial_from_result: Option<fn(ArrayRef) -> Vec<ArrayRef>>,
    pub accumulator: NewAccumulator,
    pub properties: AggregateProperties,
}

/// Takes the types of the arguments, and the parameter.
type NewAccumulator = fn(&[Type], Option<f64>) -> Box<dyn Accumulator>;

/// Checks a call's last argument, and gives its value.
type ReadParameter = fn(&dyn UncheckedCall) -> Result<f64, Diagnostic>;

/// The ways in which an aggregate may differ from most.
pub struct AggregateProperties {
    /// For an aggregate whose last argument is a constant, and not a value of each row, as in `quantile(x, 0.9)`.
    pub parameter: Option<ReadParameter>,
    pub holistic: Option<Holistic>,
    pub sliding: Sliding,
    /// Advice for a misplaced call with several arguments, which was probably meant as a function.
    pub scalar_help: Option<&'static str>,
}

impl AggregateProperties {
    pub const DEFAULT: AggregateProperties =
        AggregateProperties { parameter: None, holistic: None, sliding: Sliding::Merges, scalar_help: None };
}

/// An aggregate that keeps all its values to give one number. If a group outgrows the memory, the executor computes
/// that number from values on disk. The partial result must be one list of the values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holistic {
    CountDistinct,
    /// The quantile that the parameter names, or without one the median.
    Quantile,
}

/// How `running` gets an aggregate's result for each frame, with the kernels of [`frames`](crate::compute::frames).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sliding {
    /// By its own accumulator. This suits any aggregate whose partial result has a bounded size.
    Merges,
    /// Its partial results are merged by adding each of their columns.
    Adds,
    /// Its result is one of the frame's values.
    Least,
    Greatest,
    First,
    Last,
    Mode,
    CountDistinct,
    Quantile,
    /// Each frame is aggregated by itself, since the result is as large as the frame.
    Repeats,
}

/// A `partial_from_result` for an aggregate whose result is its partial result, as a count is.
pub fn same_as_result(result: ArrayRef) -> Vec<ArrayRef> {
    vec![result]
}

/// A `partial_fields` for an aggregate whose partial result is a list of values of its argument.
pub fn list_of_values(arguments: &[Type]) -> Vec<Field> {
    vec![Field::new("values", Type::list(arguments[0].clone()))]
}

/// A built-in aggregate as a plan calls it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BuiltinAggregate {
    pub definition: &'static AggregateDef,
    /// See [`AggregateProperties::parameter`].
    pub parameter: Option<f64>,
}

impl BuiltinAggregate {
    /// For an aggregate that takes no parameter.
    pub fn new(definition: &'static AggregateDef) -> BuiltinAggregate {
        BuiltinAggregate { definition, parameter: None }
    }

    pub fn accumulator(self, arguments: &[Type]) -> Box<dyn Accumulator> {
        (self.definition.accumulator)(arguments, self.parameter)
    }

    /// Only for an aggregate that has [`AggregateDef::partial_from_result`].
    pub fn partial_from_result(self, result: ArrayRef) -> Vec<ArrayRef> {
        let recover = self.definition.partial_from_result.expect("otherwise the state stores the partial result");
        recover(result)
    }
}

impl PartialEq for AggregateDef {
    fn eq(&self, other: &AggregateDef) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for AggregateDef {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name)
    }
}
