//! `min` and `max`, and `all` and `any`, which are those of bools.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, PrimitiveArray, StringViewArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, DurationMicrosecondType, Float64Type, Int64Type,
    TimestampMicrosecondType,
};

use super::definition::{AggregateDef, AggregateProperties, Sliding, same_as_result};
use super::{Accumulator, Groups, for_each_value, grow_to, sampled_bytes, take_all};
use crate::compute::order::{compare_values, float_rank};
use crate::data::{Field, Type, Value};
use crate::support::diagnostic::Diagnostic;

pub static AGGREGATES: &[&AggregateDef] = &[&MIN, &MAX, &ANY, &ALL];

pub static MIN: AggregateDef = AggregateDef {
    name: "min",
    usage: &["min(x)"],
    help: "The lowest value.",
    arity: 1..=1,
    signature: |call| Ok(call.ty(0)),
    depends_on_order: false,
    partial_fields: value_field,
    partial_from_result: Some(same_as_result),
    accumulator: |arguments, _| accumulator(arguments[0].clone(), Ordering::Less),
    properties: AggregateProperties {
        scalar_help: Some("for the smaller of two values, use `least`"),
        sliding: Sliding::Least,
        ..AggregateProperties::DEFAULT
    },
};

pub static MAX: AggregateDef = AggregateDef {
    name: "max",
    usage: &["max(x)"],
    help: "The highest value.",
    arity: 1..=1,
    signature: |call| Ok(call.ty(0)),
    depends_on_order: false,
    partial_fields: value_field,
    partial_from_result: Some(same_as_result),
    accumulator: |arguments, _| accumulator(arguments[0].clone(), Ordering::Greater),
    properties: AggregateProperties {
        scalar_help: Some("for the larger of two values, use `greatest`"),
        sliding: Sliding::Greatest,
        ..AggregateProperties::DEFAULT
    },
};

pub static ANY: AggregateDef = AggregateDef {
    name: "any",
    usage: &["any(b)"],
    help: "Whether some value is true.",
    arity: 1..=1,
    signature: |call| call.fixed(&[Type::Bool], Type::Bool),
    depends_on_order: false,
    partial_fields: value_field,
    partial_from_result: Some(same_as_result),
    accumulator: |_, _| Box::new(BoolExtremes { winner: true, when_empty: Some(false), best: Vec::new() }),
    properties: AggregateProperties::DEFAULT,
};

pub static ALL: AggregateDef = AggregateDef {
    name: "all",
    usage: &["all(b)"],
    help: "Whether no value is false.",
    arity: 1..=1,
    signature: |call| call.fixed(&[Type::Bool], Type::Bool),
    depends_on_order: false,
    partial_fields: value_field,
    partial_from_result: Some(same_as_result),
    accumulator: |_, _| Box::new(BoolExtremes { winner: false, when_empty: Some(true), best: Vec::new() }),
    properties: AggregateProperties::DEFAULT,
};

fn value_field(arguments: &[Type]) -> Vec<Field> {
    vec![Field::new("value", arguments[0].clone())]
}

/// A new value replaces the best so far if it compares with it as `better`.
fn accumulator(ty: Type, better: Ordering) -> Box<dyn Accumulator> {
    fn numbers<T: ArrowPrimitiveType, R: Ord + 'static>(
        ty: Type,
        is_max: bool,
        rank: impl Fn(T::Native) -> R + Send + 'static,
    ) -> Box<dyn Accumulator> {
        Box::new(NumberExtremes::<T, _> { ty, is_max, rank, best: Vec::new(), is_set: Vec::new() })
    }
    let is_max = better == Ordering::Greater;
    match ty {
        Type::Bool => Box::new(BoolExtremes { winner: is_max, when_empty: None, best: Vec::new() }),
        Type::Int => numbers::<Int64Type, _>(ty, is_max, |value| value),
        // The zeros are equal, but one must win whichever comes first.
        Type::Float => numbers::<Float64Type, _>(ty, is_max, |value| (float_rank(value), value.is_sign_positive())),
        Type::Decimal { .. } => numbers::<Decimal128Type, _>(ty, is_max, |value| value),
        Type::Date => numbers::<Date32Type, _>(ty, is_max, |value| value),
        Type::Timestamp => numbers::<TimestampMicrosecondType, _>(ty, is_max, |value| value),
        Type::Duration => numbers::<DurationMicrosecondType, _>(ty, is_max, |value| value),
        Type::String => Box::new(StringExtremes { better, best: Vec::new() }),
        Type::Null | Type::List(_) | Type::Record(_) => Box::new(NestedExtremes { ty, better, best: Vec::new() }),
    }
}

/// The best value so far is its own partial result.
trait Extreme: Send {
    fn add(&mut self, groups: Groups, values: &ArrayRef);
    fn best(&mut self, group_count: usize) -> ArrayRef;

    fn heap_bytes(&self) -> usize {
        0
    }
}

impl<E: Extreme> Accumulator for E {
    fn extra_bytes(&self) -> usize {
        self.heap_bytes()
    }

    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result<(), Diagnostic> {
        self.add(groups, &arguments[0]);
        Ok(())
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result<(), Diagnostic> {
        self.update(groups, partial)
    }

    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>, Diagnostic> {
        Ok(vec![self.best(group_count)])
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        Ok(self.best(group_count))
    }
}

struct NumberExtremes<T: ArrowPrimitiveType, F> {
    ty: Type,
    is_max: bool,
    rank: F,
    best: Vec<T::Native>,
    is_set: Vec<bool>,
}

impl<T: ArrowPrimitiveType, R: Ord, F: Fn(T::Native) -> R + Send> Extreme for NumberExtremes<T, F> {
    fn add(&mut self, groups: Groups, values: &ArrayRef) {
        let (best, is_set) = (grow_to(&mut self.best, groups.count), grow_to(&mut self.is_set, groups.count));
        for_each_value::<T>(groups, values, |group, value| {
            let (new, old) = ((self.rank)(value), (self.rank)(best[group]));
            let is_better = if self.is_max { new > old } else { new < old };
            if !is_set[group] || is_better {
                (best[group], is_set[group]) = (value, true);
            }
        });
    }

    fn best(&mut self, group_count: usize) -> ArrayRef {
        let nulls =
            Some(NullBuffer::from(take_all(&mut self.is_set, group_count))).filter(|nulls| nulls.null_count() > 0);
        Arc::new(
            PrimitiveArray::<T>::new(take_all(&mut self.best, group_count).into(), nulls)
                .with_data_type(self.ty.to_arrow()),
        )
    }
}

struct BoolExtremes {
    /// The value that, once seen, stays.
    winner: bool,
    /// The result for a group with no values.
    when_empty: Option<bool>,
    best: Vec<Option<bool>>,
}

impl Extreme for BoolExtremes {
    fn add(&mut self, groups: Groups, values: &ArrayRef) {
        let best = grow_to(&mut self.best, groups.count);
        for (&group, value) in groups.ids.iter().zip(values.as_boolean()) {
            if value.is_some() && best[group as usize] != Some(self.winner) {
                best[group as usize] = value;
            }
        }
    }

    fn best(&mut self, group_count: usize) -> ArrayRef {
        Arc::new(BooleanArray::from_iter(
            take_all(&mut self.best, group_count).into_iter().map(|best| best.or(self.when_empty)),
        ))
    }
}

struct StringExtremes {
    better: Ordering,
    best: Vec<Option<String>>,
}

impl Extreme for StringExtremes {
    fn heap_bytes(&self) -> usize {
        sampled_bytes(&self.best, |best| best.as_ref().map_or(0, String::capacity))
    }

    fn add(&mut self, groups: Groups, values: &ArrayRef) {
        let best = grow_to(&mut self.best, groups.count);
        for (&group, value) in groups.ids.iter().zip(values.as_string_view()) {
            let best = &mut best[group as usize];
            let Some(value) = value else { continue };
            if best.as_deref().is_none_or(|best| value.cmp(best) == self.better) {
                value.clone_into(best.get_or_insert_default());
            }
        }
    }

    fn best(&mut self, group_count: usize) -> ArrayRef {
        Arc::new(StringViewArray::from_iter(take_all(&mut self.best, group_count)))
    }
}

struct NestedExtremes {
    ty: Type,
    better: Ordering,
    best: Vec<Value>,
}

impl Extreme for NestedExtremes {
    fn heap_bytes(&self) -> usize {
        sampled_bytes(&self.best, Value::bytes)
    }

    fn add(&mut self, groups: Groups, values: &ArrayRef) {
        self.best.resize(groups.count, Value::Null);
        for (row, &group) in groups.ids.iter().enumerate() {
            let (value, best) = (Value::at(values, row), &mut self.best[group as usize]);
            if !value.is_null() && (best.is_null() || compare_values(&value, best) == self.better) {
                *best = value;
            }
        }
    }

    fn best(&mut self, group_count: usize) -> ArrayRef {
        self.best.resize(group_count, Value::Null);
        Value::array(&self.best, &self.ty)
    }
}
