//! `count` and `count_if`.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};

use super::definition::{AggregateDef, AggregateProperties, Sliding, same_as_result};
use super::{Accumulator, Groups, grow_to, int_array, ints, take_all};
use crate::compute::simd::with_simd;
use crate::data::{Field, Type};
use crate::support::diagnostic::Diagnostic;

pub static AGGREGATES: &[&AggregateDef] = &[&COUNT, &COUNT_IF];

pub static COUNT: AggregateDef = AggregateDef {
    name: "count",
    usage: &["count()", "count(x)"],
    help: "The number of rows, or of values that are not null.",
    arity: 0..=1,
    signature: |_| Ok(Type::Int),
    depends_on_order: false,
    partial_fields: |_| vec![count_field()],
    partial_from_result: Some(same_as_result),
    accumulator: |_, _| Box::new(Count::default()),
    properties: AggregateProperties { sliding: Sliding::Adds, ..AggregateProperties::DEFAULT },
};

pub static COUNT_IF: AggregateDef = AggregateDef {
    name: "count_if",
    usage: &["count_if(b)"],
    help: "The number of values that are true.",
    arity: 1..=1,
    signature: |call| call.fixed(&[Type::Bool], Type::Int),
    depends_on_order: false,
    partial_fields: |_| vec![count_field()],
    partial_from_result: Some(same_as_result),
    accumulator: |_, _| Box::new(Count { only_true: true, counts: Vec::new() }),
    properties: AggregateProperties { sliding: Sliding::Adds, ..AggregateProperties::DEFAULT },
};

/// The field of a partial result that holds a count.
pub fn count_field() -> Field {
    Field::new("n", Type::Int)
}

/// With up to this many groups, a pass of vector comparisons for each is faster than one pass that adds in memory.
const FEW_GROUPS: usize = 8;

fn count_each(ids: &[u32], counts: &mut [i64]) {
    for (group, count) in (0u32..).zip(counts) {
        *count += i64::from(with_simd!(
            #[inline(always)]
            || ids.iter().map(|&id| u32::from(id == group)).sum::<u32>(),
        ));
    }
}

#[derive(Default)]
pub struct Count {
    only_true: bool,
    counts: Vec<i64>,
}

impl Count {
    pub fn take(&mut self, group_count: usize) -> Vec<i64> {
        take_all(&mut self.counts, group_count)
    }

    /// The rows that count, unless all do.
    fn counted(&self, argument: &ArrayRef) -> Option<BooleanBuffer> {
        let valid = argument.logical_nulls().filter(|nulls| nulls.null_count() > 0).map(NullBuffer::into_inner);
        if !self.only_true {
            return valid;
        }
        let is_true = argument.as_boolean().values();
        Some(match valid {
            Some(valid) => &valid & is_true,
            None => is_true.clone(),
        })
    }
}

impl Accumulator for Count {
    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result<(), Diagnostic> {
        let counted = arguments.first().and_then(|argument| self.counted(argument));
        match (grow_to(&mut self.counts, groups.count), counted) {
            ([only], counted) => *only += counted.map_or(groups.ids.len(), |rows| rows.count_set_bits()) as i64,
            (counts, None) if counts.len() <= FEW_GROUPS => count_each(groups.ids, counts),
            (counts, None) => groups.ids.iter().for_each(|&group| counts[group as usize] += 1),
            (counts, Some(rows)) => rows.set_indices().for_each(|row| counts[groups.ids[row] as usize] += 1),
        }
        Ok(())
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result<(), Diagnostic> {
        let counts = grow_to(&mut self.counts, groups.count);
        for (&group, count) in groups.ids.iter().zip(ints(&partial[0])) {
            counts[group as usize] += count;
        }
        Ok(())
    }

    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>, Diagnostic> {
        Ok(vec![self.finish(group_count)?])
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        Ok(int_array(self.take(group_count)))
    }
}
