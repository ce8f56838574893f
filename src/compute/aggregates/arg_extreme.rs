//! `arg_min` and `arg_max`: one value of the row in which another is lowest or highest.

use std::cmp::Ordering;

use arrow::array::ArrayRef;

use super::definition::{AggregateDef, AggregateProperties};
use super::{Accumulator, Groups, for_each_pair, grow_to, sampled_bytes};
use crate::compute::functions::comparator;
use crate::compute::order::compare_values;
use crate::data::{Field, Type, Value};
use crate::support::diagnostic::Diagnostic;

pub static AGGREGATES: &[&AggregateDef] = &[&ARG_MIN, &ARG_MAX];

pub static ARG_MIN: AggregateDef = AggregateDef {
    name: "arg_min",
    usage: &["arg_min(x, by)"],
    help: "The x of the row with the lowest `by`, and of several such rows the least x.",
    arity: 2..=2,
    signature: |call| Ok(call.ty(0)),
    depends_on_order: false,
    partial_fields: best_row_fields,
    partial_from_result: None,
    accumulator: |arguments, _| Box::new(ArgExtreme::new(arguments, Ordering::Less)),
    properties: AggregateProperties::DEFAULT,
};

pub static ARG_MAX: AggregateDef = AggregateDef {
    name: "arg_max",
    usage: &["arg_max(x, by)"],
    help: "The x of the row with the highest `by`, and of several such rows the least x.",
    arity: 2..=2,
    signature: |call| Ok(call.ty(0)),
    depends_on_order: false,
    partial_fields: best_row_fields,
    partial_from_result: None,
    accumulator: |arguments, _| Box::new(ArgExtreme::new(arguments, Ordering::Greater)),
    properties: AggregateProperties::DEFAULT,
};

fn best_row_fields(arguments: &[Type]) -> Vec<Field> {
    vec![Field::new("value", arguments[0].clone()), Field::new("by", arguments[1].clone())]
}

/// The arguments of each group's best row are its partial result. Both are null until it has a row.
struct ArgExtreme {
    value_type: Type,
    key_type: Type,
    /// How a key compares with one that it beats.
    better: Ordering,
    values: Vec<Value>,
    keys: Vec<Value>,
    /// Each group's best row of the arrays that are being added. All are `None` between calls.
    best_rows: Vec<Option<u32>>,
}

impl ArgExtreme {
    fn new(arguments: &[Type], better: Ordering) -> ArgExtreme {
        let (value_type, key_type) = (arguments[0].clone(), arguments[1].clone());
        ArgExtreme { value_type, key_type, better, values: Vec::new(), keys: Vec::new(), best_rows: Vec::new() }
    }

    fn grow(&mut self, group_count: usize) {
        self.values.resize(group_count, Value::Null);
        self.keys.resize(group_count, Value::Null);
    }

    /// Fills `best_rows`, and gives the groups that have one.
    fn find_best_rows(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Vec<usize> {
        let [by_value, by_key] = [&arguments[0], &arguments[1]].map(|array| comparator(array, array));
        let (best_rows, better) = (grow_to(&mut self.best_rows, groups.count), self.better);
        let mut seen_groups = Vec::new();
        for_each_pair(arguments, |row| {
            let group = groups.ids[row] as usize;
            match best_rows[group].map(|best| best as usize) {
                None => seen_groups.push(group),
                Some(best) if beats(by_key(row, best), better, || by_value(row, best)) => {}
                Some(_) => return,
            }
            best_rows[group] = Some(row as u32);
        });
        seen_groups
    }
}

/// Whether one row beats another, given how their keys and their values compare.
#[inline]
fn beats(by_key: Ordering, better: Ordering, by_value: impl FnOnce() -> Ordering) -> bool {
    by_key == better || (by_key.is_eq() && by_value().is_lt())
}

impl Accumulator for ArgExtreme {
    fn extra_bytes(&self) -> usize {
        sampled_bytes(&self.values, Value::bytes) + sampled_bytes(&self.keys, Value::bytes)
    }

    /// Rows are compared within their arrays first, so only one for each group is copied out of them.
    fn update(&mut self, groups: Groups, arguments: &[ArrayRef]) -> Result<(), Diagnostic> {
        self.grow(groups.count);
        for group in self.find_best_rows(groups, arguments) {
            let row = self.best_rows[group].take().expect("the group has a best row") as usize;
            let (key, value) = (Value::at(&arguments[1], row), || Value::at(&arguments[0], row));
            let by_value = || compare_values(&value(), &self.values[group]);
            if self.keys[group].is_null() || beats(compare_values(&key, &self.keys[group]), self.better, by_value) {
                (self.values[group], self.keys[group]) = (value(), key);
            }
        }
        Ok(())
    }

    fn merge(&mut self, groups: Groups, partial: &[ArrayRef]) -> Result<(), Diagnostic> {
        self.update(groups, partial)
    }

    fn partial(&mut self, group_count: usize) -> Result<Vec<ArrayRef>, Diagnostic> {
        Ok(vec![self.finish(group_count)?, Value::array(&self.keys, &self.key_type)])
    }

    fn finish(&mut self, group_count: usize) -> Result<ArrayRef, Diagnostic> {
        self.grow(group_count);
        Ok(Value::array(&self.values, &self.value_type))
    }
}
