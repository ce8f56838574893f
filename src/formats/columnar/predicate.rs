//! The filters that are pushed down into the scan of one file: a request's conditions, and the keys that its joins have.
//!
//! They only save work, since the plan still filters every row. All conditions serve to skip whole parts. One that
//! compares a single column, such as `day = 3 or day > 9`, can also be evaluated on that column's dictionary.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use hashbrown::HashMap;

use super::Part;
use super::prune::{ValueRange, may_hold};
use super::scan::ColumnMapping;
use crate::compute::functions::{Argument, Failures, Function, Kernel};
use crate::compute::int_set::{IntSet, SharedIntSet};
use crate::data::{Column, Type};
use crate::formats::ReadRequest;
use crate::plan::endpoint::Condition;

#[derive(Default)]
pub struct ScanPredicate {
    /// A wanted row passes all of these. None is a [`Condition::All`].
    conditions: Vec<Condition>,
    /// The fields that the conditions test, by position in the source.
    columns: HashMap<usize, ColumnMapping>,
    /// Positions in the file, each with the keys of a join on that column.
    join_keys: Vec<(usize, SharedIntSet)>,
}

impl ScanPredicate {
    pub(super) fn new(request: &ReadRequest, mapping: impl Fn(&usize) -> ColumnMapping) -> ScanPredicate {
        let join_keys = request.joined.iter().filter_map(|(field, keys)| Some((mapping(field).in_file?, keys.clone())));
        let mut predicate = ScanPredicate { join_keys: join_keys.collect(), ..ScanPredicate::default() };
        let mut pending: Vec<_> = request.conditions.iter().map(|condition| (condition, true)).collect();
        while let Some((condition, is_required)) = pending.pop() {
            if is_required && !matches!(condition, Condition::All(_)) {
                predicate.conditions.push(condition.clone());
            }
            match condition {
                Condition::All(parts) => pending.extend(parts.iter().map(|part| (part, is_required))),
                Condition::Any(parts) => pending.extend(parts.iter().map(|part| (part, false))),
                Condition::Compare(field, ..) | Condition::IsNull(field) | Condition::IsNotNull(field) => {
                    predicate.columns.entry(*field).or_insert_with(|| mapping(field));
                }
            }
        }
        predicate
    }

    /// Whether the part's statistics prove that none of its rows is wanted.
    pub(super) fn rules_out(&self, part: &dyn Part) -> bool {
        let ranges = self.columns.iter().map(|(&field, column)| (field, ValueRange::of(column, part))).collect();
        !self.conditions.iter().all(|condition| may_hold(condition, &ranges))
    }

    /// The sets that the values of this column of the file must be in, of the joins that have their keys by now.
    pub fn key_sets(&self, column: usize) -> Vec<Arc<IntSet>> {
        let joins = self.join_keys.iter().filter(|(joined, _)| *joined == column);
        joins.filter_map(|(_, keys)| keys.read().clone()).collect()
    }

    /// The conditions that compare only this column of the file. No null passes any of them.
    pub fn conditions_on(&self, column: usize) -> impl Iterator<Item = &Condition> {
        let is_column = move |field| self.columns[&field].in_file == Some(column);
        self.conditions.iter().filter(move |condition| sole_field(condition).is_some_and(is_column))
    }

    /// Which of these values pass the column's conditions. `None` if it has none, or if a value does not convert, which
    /// is left for the value's row to report.
    pub fn evaluate(&self, column: usize, values: &ArrayRef) -> Option<BooleanBuffer> {
        let mapping = &self.columns[&sole_field(self.conditions_on(column).next()?)?];
        let values = mapping.convert(values).ok().filter(|values| values.null_count() == 0)?;
        let results = self.conditions_on(column).map(|condition| holds(condition, &values, &mapping.field.ty));
        results.reduce(|all, next| &all & &next)
    }
}

/// The field that a condition tests, if it is made of comparisons of just one.
fn sole_field(condition: &Condition) -> Option<usize> {
    match condition {
        Condition::Compare(field, ..) => Some(*field),
        Condition::All(parts) | Condition::Any(parts) => {
            parts.iter().map(sole_field).reduce(|first, next| if first == next { first } else { None })?
        }
        Condition::IsNull(_) | Condition::IsNotNull(_) => None,
    }
}

fn holds(condition: &Condition, values: &ArrayRef, ty: &Type) -> BooleanBuffer {
    let (all, none) = (BooleanBuffer::new_set(values.len()), BooleanBuffer::new_unset(values.len()));
    match condition {
        Condition::Compare(_, comparison, value) => {
            let arguments = [Argument { ty, constant: None }; 2];
            let kernel = Kernel::new(&Function::Compare(*comparison), &arguments, &Type::Bool);
            let sides = [Column::Array(values.clone()), Column::Constant(value.to_array(ty))];
            kernel.call(&sides, values.len(), &mut Failures::default()).as_boolean().values().clone()
        }
        Condition::All(parts) => parts.iter().fold(all, |all, part| &all & &holds(part, values, ty)),
        Condition::Any(parts) => parts.iter().fold(none, |any, part| &any | &holds(part, values, ty)),
        Condition::IsNull(_) => none,
        Condition::IsNotNull(_) => all,
    }
}
