//! `mode`, which counts how often each value comes.

use arrow::array::{Array, ArrayRef};

use super::definition::{AggregateDef, AggregateProperties, Sliding};
use super::{Accumulator, Groups, elements_by_group, grow_to, int_array, ints};
use crate::compute::functions::comparator;
use crate::compute::groups::GroupTable;
use crate::compute::select;
use crate::data::{Field, Type};
use crate::support::diagnostic::Diagnostic;

pub static AGGREGATES: &[&AggregateDef] = &[&MODE];

pub static MODE: AggregateDef = AggregateDef {
    name: "mode",
    usage: &["mode(x)"],
    help: "The commonest value, and of several the least.",
    arity: 1..=1,
    signature: |call| Ok(call.ty(0)),
    depends_on_order: false,
    partial_fields: count_fields,
    partial_from_result: None,
    accumulator: |arguments, _| Box::new(ValueCounts::new(&arguments[0])),
    properties: AggregateProperties { sliding: Sliding::Mode, ..AggregateProperties::DEFAULT },
};

fn count_fields(arguments: &[Type]) -> Vec<Field> {
    vec![Field::new("values", Type::list(arguments[0].clone())), Field::new("counts", Type::list(Type::Int))]
}

/// A count for each pair of a group and a value.
pub struct ValueCounts {
    ty: Type,
    pairs: GroupTable,
    /// By the pair's id.
    counts: Vec<i64>,
    pair_ids: Vec<u32>,
}

impl ValueCounts {
    pub fn new(ty: &Type) -> ValueCounts {
        let pairs = GroupTable::new(&[Type::Int, ty.clone()]);
        ValueCounts { ty: ty.clone(), pairs, counts: Vec::new(), pair_ids: Vec::new() }
    }

    /// Counts each row's value as many times as `count_of` says for that row. Nulls are passed over.
    pub fn add(&mut self, groups: &[u32], values: &ArrayRef, count_of: impl Fn(usize) -> i64) {
        let (rows, values) = match values.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
            None => ((0..groups.len() as u32).collect(), values.clone()),
            Some(nulls) => {
                let rows = select::indices_of(nulls.inner());
                (rows.values().clone(), select::take(values, &rows))
            }
        };
        let group_column = int_array(rows.iter().map(|&row| groups[row as usize].into()).collect());
        self.pairs.assign(&[group_column, values], rows.len(), &mut self.pair_ids);
        let counts = grow_to(&mut self.counts, self.pairs.len());
        for (&row, &pair) in rows.iter().zip(&self.pair_ids) {
            counts[pair as usize] += count_of(row as usize);
        }
    }

    /// The group and the value of each pair. The table is freed, since it is as large as they are.
    fn take_pairs(&mut self) -> (Vec<u32>, ArrayRef) {
        let pairs = std::mem::replace(&mut self.pairs, GroupTable::new(&[])).into_keys();
        (ints(&pairs[0]).iter().map(|&group| group as u32).collect(), pairs[1].clone())
    }

    /// Each group's mode, and how often that came. The counts must not be used afterwards.
    pub fn commonest(&mut self, group_count: usize) -> (ArrayRef, Vec<i64>) {
        let (groups, values) = self.take_pairs();
        let order = comparator(&values, &values);
        let (mut best_pairs, mut best_counts) = (vec![None::<u32>; group_count], vec![0; group_count]);
        for (pair, (&group, &count)) in groups.iter().zip(&self.counts).enumerate() {
            let group = group as usize;
            let is_less = |best: u32| order(pair, best as usize).is_lt();
            if count > best_counts[group] || (count == best_counts[group] && best_pairs[group].is_some_and(is_less)) {
                (best_pairs[group], best_counts[group]) = (Some(pair as u32), count);
            }
        }
        (select::take(&values, &best_pairs.into()), best_counts)
    }
}

impl Accumulator for ValueCounts {
    fn extra_bytes(&self) -> usize {
        self.pairs.bytes() + size_of::<i64>() * self.counts.capacity()
    }

    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result<(), Diagnostic> {
        self.add(groups.ids, &arguments[0], |_| 1);
        Ok(())
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result<(), Diagnostic> {
        let ((values, ids), (counts, _)) = (elements_by_group(groups, &partial[0]), select::flatten(&partial[1]));
        let counts = ints(&counts);
        self.add(&ids, &values, |element| counts[element]);
        Ok(())
    }

    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>, Diagnostic> {
        let ((groups, values), counts) = (self.take_pairs(), int_array(std::mem::take(&mut self.counts)));
        Ok(vec![
            select::lists_by_group(&values, &groups, group_count, &self.ty),
            select::lists_by_group(&counts, &groups, group_count, &Type::Int),
        ])
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        Ok(self.commonest(group_count).0)
    }
}
