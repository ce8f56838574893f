//! The built-in aggregates. Each keeps flat vectors that are indexed by group id.

mod count;
mod distinct;
mod extreme;
mod in_order;
mod quantile;
mod sum;
mod variance;

use std::sync::Arc;

pub use quantile::{between, quantile_position};

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::datatypes::{ArrowPrimitiveType, Float64Type, Int64Type};

use crate::data::{Field, Type};
use crate::support::diagnostic::Diagnostic;

/// The group of each row, and how many groups there are.
#[derive(Clone, Copy)]
pub struct Groups<'a> {
    pub ids: &'a [u32],
    pub count: usize,
}

/// The running results of one aggregate for many groups. After `partial` or `finish` it is spent.
pub trait Accumulator: Send {
    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result<(), Diagnostic>;

    /// Takes in what `partial` gave. A reducer can only take up its own earlier state, before any new row.
    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result<(), Diagnostic>;

    /// Each group's state, as arrays that can cross an exchange.
    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>, Diagnostic>;

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic>;

    /// About how much memory it holds beyond a few numbers for each group. It is asked after every morsel.
    fn extra_bytes(&self) -> usize {
        0
    }
}

/// The size of all the items, judged by a few.
pub fn sampled_bytes<T>(items: &[T], bytes_of: impl Fn(&T) -> usize) -> usize {
    const SAMPLES: usize = 32;
    let step = items.len().div_ceil(SAMPLES).max(1);
    items.iter().step_by(step).map(bytes_of).sum::<usize>() * step
}

/// `Variance` to `ApproxQuantile` take floats, `CountIf`, `Any` and `All` bools, and `Sum` and `Avg` a number or a duration.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Builtin {
    /// Of all rows when it has no argument.
    Count,
    CountIf,
    CountDistinct,
    ApproxDistinct,
    Sum,
    Avg,
    Min,
    Max,
    Any,
    All,
    Variance,
    Stddev,
    Median,
    Quantile(f64),
    ApproxQuantile(f64),
    First,
    Last,
    Collect,
}

impl Builtin {
    pub const ALL: [Builtin; 18] = {
        use Builtin::*;
        [
            Count,
            CountIf,
            CountDistinct,
            ApproxDistinct,
            Sum,
            Avg,
            Min,
            Max,
            Any,
            All,
            Variance,
            Stddev,
            Median,
            Quantile(0.5),
            ApproxQuantile(0.5),
            First,
            Last,
            Collect,
        ]
    };

    pub fn name(self) -> &'static str {
        match self {
            Builtin::Count => "count",
            Builtin::CountIf => "count_if",
            Builtin::CountDistinct => "count_distinct",
            Builtin::ApproxDistinct => "approx_distinct",
            Builtin::Sum => "sum",
            Builtin::Avg => "avg",
            Builtin::Min => "min",
            Builtin::Max => "max",
            Builtin::Any => "any",
            Builtin::All => "all",
            Builtin::Variance => "variance",
            Builtin::Stddev => "stddev",
            Builtin::Median => "median",
            Builtin::Quantile(_) => "quantile",
            Builtin::ApproxQuantile(_) => "approx_quantile",
            Builtin::First => "first",
            Builtin::Last => "last",
            Builtin::Collect => "collect",
        }
    }

    pub fn is_combiner(self) -> bool {
        !matches!(self, Builtin::First | Builtin::Last | Builtin::Collect)
    }

    pub fn result_type(self, arguments: &[Type]) -> Type {
        use Builtin::*;
        match (self, arguments.first().unwrap_or(&Type::Null)) {
            (Count | CountIf | CountDistinct | ApproxDistinct, _) => Type::Int,
            (Sum, Type::Decimal { scale, .. }) => Type::wide_decimal(*scale),
            (Sum | Min | Max | Any | All | First | Last, ty) | (Avg, ty @ Type::Duration) => ty.clone(),
            (Avg | Variance | Stddev | Median | Quantile(_) | ApproxQuantile(_), _) => Type::Float,
            (Collect, ty) => Type::list(ty.clone()),
        }
    }

    /// The names and types of the arrays that [`Accumulator::partial`] gives. States store those, so they and their
    /// meaning are part of the checkpoint format.
    pub fn partial_parts(self, arguments: &[Type]) -> Vec<Field> {
        use Builtin::*;
        let argument = arguments.first().cloned().unwrap_or(Type::Null);
        let (count, ints, floats) = (Field::new("n", Type::Int), Type::list(Type::Int), Type::list(Type::Float));
        match self {
            Count | CountIf => vec![count],
            Sum => sum::parts(&argument),
            Avg => [sum::parts(&argument), vec![count]].concat(),
            Min | Max | Any | All => vec![Field::new("value", argument)],
            Variance | Stddev => vec![count, Field::new("mean", Type::Float), Field::new("squares", Type::Float)],
            CountDistinct | Collect | First | Last => vec![Field::new("values", Type::list(argument))],
            ApproxDistinct => vec![Field::new("hashes", ints.clone()), Field::new("registers", ints)],
            Median | Quantile(_) => vec![Field::new("values", floats)],
            ApproxQuantile(_) => {
                vec![Field::new("lows", floats.clone()), Field::new("highs", floats), Field::new("counts", ints)]
            }
        }
    }

    pub fn result_is_partial(self) -> bool {
        use Builtin::*;
        matches!(self, Count | CountIf | Sum | Min | Max | Any | All | Collect)
    }

    /// The partial result that gives this result, if [`Builtin::result_is_partial`].
    pub fn partial_from_result(self, result: ArrayRef) -> Vec<ArrayRef> {
        if self == Builtin::Sum { sum::partial_from_sums(result) } else { vec![result] }
    }

    pub fn accumulator(self, arguments: &[Type]) -> Box<dyn Accumulator> {
        use Builtin::*;
        let argument = arguments.first().cloned().unwrap_or(Type::Null);
        match self {
            Count | CountIf => Box::new(count::Count::new(self == CountIf)),
            CountDistinct => Box::new(distinct::Exact::new(argument)),
            ApproxDistinct => Box::new(distinct::Approximate::default()),
            Sum | Avg => sum::accumulator(argument, self == Avg),
            Min | Max => extreme::accumulator(argument, self == Max),
            Any | All => Box::new(extreme::Bools::new(self == Any, Some(self == All))),
            Variance | Stddev => Box::new(variance::Variance::new(self == Stddev)),
            Median => Box::new(quantile::Exact::new(0.5)),
            Quantile(share) => Box::new(quantile::Exact::new(share)),
            ApproxQuantile(share) => Box::new(quantile::Approximate::new(share)),
            First | Last => Box::new(in_order::Edge::new(argument, self == Last)),
            Collect => Box::new(in_order::Collect::new(argument)),
        }
    }
}

/// Visits the group and value of each row that is not null.
#[inline(always)]
fn for_each_value<T: ArrowPrimitiveType>(groups: Groups, array: &ArrayRef, mut visit: impl FnMut(usize, T::Native)) {
    let values = array.as_primitive::<T>().values();
    match array.nulls().filter(|nulls| nulls.null_count() > 0) {
        None => groups.ids.iter().zip(values).for_each(|(&group, &value)| visit(group as usize, value)),
        Some(nulls) => nulls.valid_indices().for_each(|row| visit(groups.ids[row] as usize, values[row])),
    }
}

/// Makes room for every group, and gives the slice.
fn grown<T: Clone + Default>(values: &mut Vec<T>, group_count: usize) -> &mut [T] {
    values.resize(group_count, T::default());
    values
}

/// Takes out a value for every group.
fn taken<T: Clone + Default>(values: &mut Vec<T>, group_count: usize) -> Vec<T> {
    grown(values, group_count);
    std::mem::take(values)
}

fn ints(array: &ArrayRef) -> &[i64] {
    array.as_primitive::<Int64Type>().values()
}

fn floats(array: &ArrayRef) -> &[f64] {
    array.as_primitive::<Float64Type>().values()
}

fn int_array(values: Vec<i64>) -> ArrayRef {
    Arc::new(Int64Array::from(values))
}

fn float_array(values: Vec<f64>) -> ArrayRef {
    Arc::new(Float64Array::from(values))
}

/// The elements of partial results that are lists, and the group of each.
pub fn elements_by_group(groups: Groups, lists: &ArrayRef) -> (ArrayRef, Vec<u32>) {
    let (elements, owners) = super::select::flatten(lists);
    (elements, owners.values().iter().map(|&row| groups.ids[row as usize]).collect())
}
