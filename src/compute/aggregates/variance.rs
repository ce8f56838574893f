//! Variances and standard deviations. They keep a running mean, since a sum of squares loses every digit when the mean
//! is large.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};
use arrow::datatypes::Float64Type;

use super::count::count_field;
use super::definition::{AggregateDef, AggregateProperties};
use super::{Accumulator, Groups, float_array, floats, for_each_value, grow_to, int_array, ints, take_all};
use crate::data::{Field, Type};
use crate::support::diagnostic::Diagnostic;

pub static AGGREGATES: &[&AggregateDef] = &[&VARIANCE, &STDDEV, &VARIANCE_POP, &STDDEV_POP];

static VARIANCE: AggregateDef = AggregateDef {
    name: "variance",
    usage: &["variance(x)"],
    help: "The variance of a sample, so null for a single value.",
    arity: 1..=1,
    signature: |call| call.fixed(&[Type::Float], Type::Float),
    depends_on_order: false,
    partial_fields: moment_fields,
    partial_from_result: None,
    accumulator: |_, _| Box::new(Variance { takes_root: false, is_sample: true, moments: Vec::new() }),
    properties: AggregateProperties::DEFAULT,
};

static STDDEV: AggregateDef = AggregateDef {
    name: "stddev",
    usage: &["stddev(x)"],
    help: "The standard deviation of a sample, so null for a single value.",
    arity: 1..=1,
    signature: |call| call.fixed(&[Type::Float], Type::Float),
    depends_on_order: false,
    partial_fields: moment_fields,
    partial_from_result: None,
    accumulator: |_, _| Box::new(Variance { takes_root: true, is_sample: true, moments: Vec::new() }),
    properties: AggregateProperties::DEFAULT,
};

static VARIANCE_POP: AggregateDef = AggregateDef {
    name: "variance_pop",
    usage: &["variance_pop(x)"],
    help: "The variance of a whole population.",
    arity: 1..=1,
    signature: |call| call.fixed(&[Type::Float], Type::Float),
    depends_on_order: false,
    partial_fields: moment_fields,
    partial_from_result: None,
    accumulator: |_, _| Box::new(Variance { takes_root: false, is_sample: false, moments: Vec::new() }),
    properties: AggregateProperties::DEFAULT,
};

static STDDEV_POP: AggregateDef = AggregateDef {
    name: "stddev_pop",
    usage: &["stddev_pop(x)"],
    help: "The standard deviation of a whole population.",
    arity: 1..=1,
    signature: |call| call.fixed(&[Type::Float], Type::Float),
    depends_on_order: false,
    partial_fields: moment_fields,
    partial_from_result: None,
    accumulator: |_, _| Box::new(Variance { takes_root: true, is_sample: false, moments: Vec::new() }),
    properties: AggregateProperties::DEFAULT,
};

fn moment_fields(_: &[Type]) -> Vec<Field> {
    vec![count_field(), Field::new("mean", Type::Float), Field::new("squares", Type::Float)]
}

struct Variance {
    takes_root: bool,
    is_sample: bool,
    moments: Vec<Moments>,
}

#[derive(Clone, Copy, Default)]
struct Moments {
    count: i64,
    mean: f64,
    /// The sum of the squared distances from the mean.
    squares: f64,
}

impl Moments {
    #[inline]
    fn merge(&mut self, other: Moments) {
        if other.count == 0 {
            return;
        }
        let distance = other.mean - self.mean;
        let step = distance * (other.count as f64 / (self.count + other.count) as f64);
        self.squares += other.squares + distance * self.count as f64 * step;
        self.mean += step;
        self.count += other.count;
    }
}

impl Accumulator for Variance {
    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result<(), Diagnostic> {
        let moments = grow_to(&mut self.moments, groups.count);
        for_each_value::<Float64Type>(groups, &arguments[0], |group, mean| {
            moments[group].merge(Moments { count: 1, mean, squares: 0.0 });
        });
        Ok(())
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result<(), Diagnostic> {
        let moments = grow_to(&mut self.moments, groups.count);
        let (counts, means, squares) = (ints(&partial[0]), floats(&partial[1]), floats(&partial[2]));
        for (row, &group) in groups.ids.iter().enumerate() {
            moments[group as usize].merge(Moments { count: counts[row], mean: means[row], squares: squares[row] });
        }
        Ok(())
    }

    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>, Diagnostic> {
        let moments = take_all(&mut self.moments, group_count);
        Ok(vec![
            int_array(moments.iter().map(|group| group.count).collect()),
            float_array(moments.iter().map(|group| group.mean).collect()),
            float_array(moments.iter().map(|group| group.squares).collect()),
        ])
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        let result = |moments: Moments| {
            let divisor = moments.count - i64::from(self.is_sample);
            if divisor < 1 {
                return None;
            }
            let variance = moments.squares / divisor as f64;
            Some(if self.takes_root { variance.sqrt() } else { variance })
        };
        Ok(Arc::new(Float64Array::from_iter(take_all(&mut self.moments, group_count).into_iter().map(result))))
    }
}
