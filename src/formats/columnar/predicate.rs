//! What a request asks of single columns: its conditions on them, and the keys that its joins have.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use hashbrown::HashMap;

use super::Column;
use super::convert::convert;
use crate::compute::functions::{Argument, Failures, Function, Kernel};
use crate::compute::int_set::{IntSet, SharedIntSet};
use crate::data::{self, Type};
use crate::formats::ReadRequest;
use crate::plan::endpoint::Condition;

/// No null passes any of its conditions.
#[derive(Default)]
pub struct ScanPredicate {
    /// By position in the file.
    columns: HashMap<usize, (Column, Vec<Condition>)>,
    joined: Vec<(usize, SharedIntSet)>,
}

impl ScanPredicate {
    pub fn new(request: &ReadRequest, column: &dyn Fn(usize) -> Column) -> ScanPredicate {
        let joined =
            request.joined.iter().filter_map(|(position, keys)| Some((column(*position).stored?, keys.clone())));
        let mut sieve = ScanPredicate { columns: HashMap::new(), joined: joined.collect() };
        let mut pending: Vec<&Condition> = request.conditions.iter().collect();
        while let Some(condition) = pending.pop() {
            if let Condition::All(parts) = condition {
                pending.extend(parts);
            } else if let Some(column) = sole_field(condition).map(column)
                && let Some(stored) = column.stored
            {
                sieve.columns.entry(stored).or_insert((column, Vec::new())).1.push(condition.clone());
            }
        }
        sieve
    }

    /// The sets that a column's values must be in, as things are now.
    pub fn sets(&self, stored: usize) -> Vec<Arc<IntSet>> {
        self.joined.iter().filter(|(column, _)| *column == stored).filter_map(|(_, keys)| keys.read().clone()).collect()
    }

    pub fn tests(&self, stored: usize) -> bool {
        self.columns.contains_key(&stored)
    }

    /// Which of these values of a column pass. `None` if one cannot be read, which is for its row to report.
    pub fn passes(&self, stored: usize, values: &ArrayRef) -> Option<BooleanBuffer> {
        let (Column { field, is_declared, .. }, conditions) = self.columns.get(&stored)?;
        let values = convert(values, &field.ty, *is_declared).ok().filter(|values| values.null_count() == 0)?;
        conditions.iter().map(|condition| holds(condition, &values, &field.ty)).reduce(|all, next| &all & &next)
    }
}

/// The field that a condition tests, if it is made of comparisons of just one.
fn sole_field(condition: &Condition) -> Option<usize> {
    match condition {
        Condition::Compare(position, ..) => Some(*position),
        Condition::All(parts) | Condition::Any(parts) => {
            let first = sole_field(parts.first()?)?;
            parts[1..].iter().all(|part| sole_field(part) == Some(first)).then_some(first)
        }
        Condition::IsNull(_) | Condition::IsNotNull(_) => None,
    }
}

fn holds(condition: &Condition, values: &ArrayRef, ty: &Type) -> BooleanBuffer {
    let (all, none) = (BooleanBuffer::new_set(values.len()), BooleanBuffer::new_unset(values.len()));
    match condition {
        Condition::Compare(_, comparison, value) => {
            let kernel =
                Kernel::new(&Function::Compare(*comparison), &[Argument { ty, constant: None }; 2], &Type::Bool);
            let sides = [data::Column::Array(values.clone()), data::Column::Constant(value.to_array(ty))];
            kernel.call(&sides, values.len(), &mut Failures::default()).as_boolean().values().clone()
        }
        Condition::All(parts) => parts.iter().fold(all, |all, part| &all & &holds(part, values, ty)),
        Condition::Any(parts) => parts.iter().fold(none, |any, part| &any | &holds(part, values, ty)),
        Condition::IsNull(_) => none,
        Condition::IsNotNull(_) => all,
    }
}
