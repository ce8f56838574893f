//! The built-in aggregates.
//!
//! An [`Accumulator`] runs one aggregate for all groups at once, in flat vectors that are indexed by group id. For
//! `avg(x)` on the values 4, 10, 6 with the group ids 0, 1, 0, it holds the sums `[10, 10]` and the counts `[2, 1]`.
//! Those are its **partial result**, which another accumulator can merge, after an exchange or a restart. `finish`
//! turns them into the result, `[5.0, 10.0]`.
//!
//! An aggregate is one [`AggregateDef`], in the file that has its accumulator. To add one, write that entry, list it in
//! the file's `AGGREGATES`, and give it a row in `docs/language.md`. The tests in `bind/expressions/tests` then try it
//! on arguments of every type.

mod arg_extreme;
mod count;
mod covariance;
mod definition;
mod distinct;
mod exact_quantile;
mod extreme;
mod in_order;
mod mode;
mod quantile;
mod running;
mod sum;
mod variance;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowPrimitiveType, Float64Type, Int64Type};

use crate::support::diagnostic::Diagnostic;

pub use arg_extreme::{ARG_MAX, ARG_MIN};
pub use count::{COUNT, COUNT_IF};
pub use definition::{AggregateDef, BuiltinAggregate, Holistic, Sliding};
pub use distinct::{APPROX_DISTINCT, COUNT_DISTINCT};
pub use extreme::{ALL, ANY, MAX, MIN};
pub use mode::{MODE, ValueCounts};
pub use quantile::{MIDDLE, interpolate, quantile_position};
pub use running::{DistinctSet, OrdinalSet, RunningQuantile};
pub use sum::SUM;

/// Every built-in aggregate, by the file that defines it.
static FAMILIES: [&[&AggregateDef]; 10] = [
    arg_extreme::AGGREGATES,
    count::AGGREGATES,
    covariance::AGGREGATES,
    distinct::AGGREGATES,
    extreme::AGGREGATES,
    in_order::AGGREGATES,
    mode::AGGREGATES,
    quantile::AGGREGATES,
    sum::AGGREGATES,
    variance::AGGREGATES,
];

impl AggregateDef {
    pub fn all() -> impl Iterator<Item = &'static AggregateDef> {
        FAMILIES.into_iter().flatten().copied()
    }

    pub fn named(name: &str) -> Option<&'static AggregateDef> {
        AggregateDef::all().find(|definition| definition.name == name)
    }
}

/// The group of each row, and how many groups there are.
#[derive(Clone, Copy)]
pub struct Groups<'a> {
    pub ids: &'a [u32],
    pub count: usize,
}

/// The running results of one aggregate for many groups. It must not be used after `partial` or `finish`.
pub trait Accumulator: Send {
    /// Takes in rows.
    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result<(), Diagnostic>;

    /// Takes in what `partial` gave. A reducer can only take up its own earlier state, before any new row.
    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result<(), Diagnostic>;

    /// Each group's state, as arrays that can cross an exchange.
    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>, Diagnostic>;

    /// Each group's result.
    fn finish(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic>;

    /// About how much memory it holds beyond a few numbers for each group. It is asked after every morsel.
    fn extra_bytes(&self) -> usize {
        0
    }
}

/// The size of all the items, estimated from a sample.
pub fn sampled_bytes<T>(items: &[T], bytes_of: impl Fn(&T) -> usize) -> usize {
    const SAMPLES: usize = 32;
    let step = items.len().div_ceil(SAMPLES).max(1);
    items.iter().step_by(step).map(bytes_of).sum::<usize>() * step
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

/// Visits each row in which neither of two arguments is null.
#[inline(always)]
fn for_each_pair(arguments: &[ArrayRef], visit: impl FnMut(usize)) {
    match NullBuffer::union(arguments[0].logical_nulls().as_ref(), arguments[1].logical_nulls().as_ref()) {
        None => (0..arguments[0].len()).for_each(visit),
        Some(nulls) => nulls.valid_indices().for_each(visit),
    }
}

/// Makes room for every group, and gives the slice.
fn grow_to<T: Clone + Default>(values: &mut Vec<T>, group_count: usize) -> &mut [T] {
    values.resize(group_count, T::default());
    values
}

/// Takes out a value for every group.
fn take_all<T: Clone + Default>(values: &mut Vec<T>, group_count: usize) -> Vec<T> {
    grow_to(values, group_count);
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
