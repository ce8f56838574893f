//! Proves from a part's statistics that none of its rows passes a request's conditions. When unsure, the part is read.

#[cfg(test)]
mod tests;

use std::cmp::Ordering;

use arrow::array::ArrayRef;
use hashbrown::HashMap;

use super::convert::convert;
use super::types::language_type;
use super::{Column, Part};
use crate::compute::functions::Comparison;
use crate::data::{Type, Value};
use crate::plan::endpoint::Condition;

/// A request's conditions, for one file.
pub struct Pruner {
    conditions: Vec<Condition>,
    /// The fields that they test, by position in the source.
    columns: HashMap<usize, Column>,
}

impl Pruner {
    pub fn new(conditions: &[Condition], column: &dyn Fn(usize) -> Column) -> Pruner {
        let mut columns = HashMap::new();
        let mut pending: Vec<&Condition> = conditions.iter().collect();
        while let Some(condition) = pending.pop() {
            match condition {
                Condition::All(parts) | Condition::Any(parts) => pending.extend(parts),
                Condition::Compare(position, ..) | Condition::IsNull(position) | Condition::IsNotNull(position) => {
                    columns.entry(*position).or_insert_with(|| column(*position));
                }
            }
        }
        Pruner { conditions: conditions.to_vec(), columns }
    }

    pub fn rules_out(&self, part: &dyn Part) -> bool {
        let contents = self.columns.iter().map(|(&position, column)| (position, Contents::of(column, part))).collect();
        !self.conditions.iter().all(|condition| may_hold(condition, &contents))
    }
}

fn may_hold(condition: &Condition, contents: &HashMap<usize, Contents>) -> bool {
    match condition {
        Condition::Compare(position, comparison, value) => contents[position].may_compare(*comparison, value),
        Condition::IsNull(position) => contents[position].may_have_null,
        Condition::IsNotNull(position) => contents[position].may_have_value,
        Condition::All(parts) => parts.iter().all(|part| may_hold(part, contents)),
        Condition::Any(parts) => parts.iter().any(|part| may_hold(part, contents)),
    }
}

/// What one field of a part may hold, in the field's own type. A bound that is not known is null.
struct Contents {
    may_have_null: bool,
    may_have_value: bool,
    may_have_nan: bool,
    min: Value,
    max: Value,
}

impl Contents {
    const UNKNOWN: Contents =
        Contents { may_have_null: true, may_have_value: true, may_have_nan: false, min: Value::Null, max: Value::Null };

    fn of(column: &Column, part: &dyn Part) -> Contents {
        let Some(stored) = column.stored else { return Contents { may_have_value: false, ..Contents::UNKNOWN } };
        // Text that `schema:` reads as a list or a record may spell null.
        let is_simple = !matches!(column.field.ty, Type::List(_) | Type::Record(_));
        let Some(statistics) = part.statistics(stored).filter(|_| is_simple) else { return Contents::UNKNOWN };
        let bound = |array: Option<ArrayRef>| array.and_then(|array| bound(&array, column)).unwrap_or(Value::Null);
        let (min, max) = (bound(statistics.min), bound(statistics.max));
        if order(&min, &max) == Some(Ordering::Greater) {
            return Contents::UNKNOWN;
        }
        Contents {
            may_have_null: statistics.nulls != Some(0),
            may_have_value: statistics.nulls != Some(part.rows() as u64),
            may_have_nan: statistics.may_have_nan,
            min,
            max,
        }
    }

    fn may_compare(&self, comparison: Comparison, value: &Value) -> bool {
        let least = order(&self.min, value).unwrap_or(Ordering::Less);
        let greatest = order(&self.max, value).unwrap_or(Ordering::Greater);
        let nan = order(&Value::Float(f64::NAN), value).filter(|_| self.may_have_nan);
        let may_be = |ordering| (least..=greatest).contains(&ordering) || nan == Some(ordering);
        let passing: &[Ordering] = match comparison {
            Comparison::Equal => &[Ordering::Equal],
            Comparison::NotEqual => &[Ordering::Less, Ordering::Greater],
            Comparison::Less => &[Ordering::Less],
            Comparison::LessOrEqual => &[Ordering::Less, Ordering::Equal],
            Comparison::Greater => &[Ordering::Greater],
            Comparison::GreaterOrEqual => &[Ordering::Greater, Ordering::Equal],
        };
        self.may_have_value && passing.iter().copied().any(may_be)
    }
}

/// A stored bound in the field's type, if converting to that keeps values in order. As text, 10 comes before 9.
fn bound(array: &ArrayRef, column: &Column) -> Option<Value> {
    let (from, to) = (language_type(array.data_type())?, &column.field.ty);
    let is_widened = matches!(
        (&from, to),
        (Type::Int | Type::Decimal { .. }, Type::Decimal { .. } | Type::Float) | (Type::Date, Type::Timestamp)
    );
    (from == *to || is_widened).then(|| Some(Value::at(&convert(array, to, column.is_declared).ok()?, 0)))?
}

/// The language's order, for two simple values of one type.
fn order(left: &Value, right: &Value) -> Option<Ordering> {
    Some(match (left, right) {
        (Value::Bool(a), Value::Bool(b)) => a.cmp(b),
        (Value::Int(a), Value::Int(b))
        | (Value::Timestamp(a), Value::Timestamp(b))
        | (Value::Duration(a), Value::Duration(b)) => a.cmp(b),
        (Value::Float(a), Value::Float(b)) => a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan())),
        (Value::Decimal(a), Value::Decimal(b)) => a.cmp(b),
        (Value::String(a), Value::String(b)) => a.cmp(b),
        (Value::Date(a), Value::Date(b)) => a.cmp(b),
        _ => return None,
    })
}
