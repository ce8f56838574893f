//! Proves from a part's statistics that none of its rows passes a condition. When unsure, the part is read.
//!
//! If `day` lies between 5 and 9, comparing it with 5 can give only `Equal` or `Greater`, so `day < 5` cannot hold.

use std::cmp::Ordering;

use arrow::array::ArrayRef;
use hashbrown::HashMap;

use super::scan::ColumnMapping;
use super::{ColumnStatistics, Part, language_type};
use crate::compute::functions::Comparison;
use crate::compute::order::compare_values;
use crate::data::{Type, Value};
use crate::plan::endpoint::Condition;

/// `ranges` has each field that the condition tests, by position in the source.
pub fn may_hold(condition: &Condition, ranges: &HashMap<usize, ValueRange>) -> bool {
    match condition {
        Condition::Compare(position, comparison, value) => ranges[position].may_compare(*comparison, value),
        Condition::IsNull(position) => ranges[position].may_have_null,
        Condition::IsNotNull(position) => ranges[position].may_have_value,
        Condition::All(parts) => parts.iter().all(|part| may_hold(part, ranges)),
        Condition::Any(parts) => parts.iter().any(|part| may_hold(part, ranges)),
    }
}

/// What one field of a part may hold, in the field's own type. A bound that is not known is null.
pub struct ValueRange {
    may_have_null: bool,
    may_have_value: bool,
    may_have_nan: bool,
    pub min: Value,
    pub max: Value,
}

impl ValueRange {
    const UNKNOWN: ValueRange = ValueRange {
        may_have_null: true,
        may_have_value: true,
        may_have_nan: false,
        min: Value::Null,
        max: Value::Null,
    };

    pub fn of(column: &ColumnMapping, part: &dyn Part) -> ValueRange {
        let Some(in_file) = column.in_file else { return ValueRange { may_have_value: false, ..ValueRange::UNKNOWN } };
        // A string that `schema:` reads as a list or a record may be the JSON text `null`.
        if matches!(column.field.ty, Type::List(_) | Type::Record(_)) {
            return ValueRange::UNKNOWN;
        }
        let Some(statistics) = part.statistics(in_file) else { return ValueRange::UNKNOWN };
        ValueRange::from_statistics(column, &statistics, part.rows())
    }

    pub fn from_statistics(column: &ColumnMapping, statistics: &ColumnStatistics, rows: usize) -> ValueRange {
        let bound = |end: usize| convert_bound(&statistics.bounds.as_ref()?[end], column);
        let [min, max] = [0, 1].map(|end| bound(end).unwrap_or(Value::Null));
        if compare(&min, &max) == Some(Ordering::Greater) {
            return ValueRange::UNKNOWN;
        }
        ValueRange {
            may_have_null: statistics.nulls != Some(0),
            may_have_value: statistics.nulls != Some(rows as u64),
            may_have_nan: statistics.may_have_nan && column.field.ty == Type::Float,
            min,
            max,
        }
    }

    fn may_compare(&self, comparison: Comparison, value: &Value) -> bool {
        let least = compare(&self.min, value).unwrap_or(Ordering::Less);
        let greatest = compare(&self.max, value).unwrap_or(Ordering::Greater);
        let nan = compare(&Value::Float(f64::NAN), value);
        let may_be = |ordering| (least..=greatest).contains(&ordering) || (self.may_have_nan && nan == Some(ordering));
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

/// How many of a part's values are not null, if its statistics say.
pub fn exact_count(column: &ColumnMapping, part: &dyn Part) -> Option<u64> {
    let Some(in_file) = column.in_file else { return Some(0) };
    (part.rows() as u64).checked_sub(part.statistics(in_file)?.nulls?)
}

/// What `min` or `max` gives for a part, if its statistics say.
pub fn exact_extreme(column: &ColumnMapping, part: &dyn Part, is_max: bool) -> Option<Value> {
    if exact_count(column, part) == Some(0) {
        return Some(Value::Null);
    }
    let statistics = part.statistics(column.in_file?)?;
    let range = ValueRange::from_statistics(column, &statistics, part.rows());
    // NaN is the greatest float, and the bounds leave it out.
    if !statistics.is_exact[usize::from(is_max)] || (is_max && statistics.may_have_nan) {
        return None;
    }
    match if is_max { range.max } else { range.min } {
        Value::Null => None,
        // A writer gives a bound of zero the sign that makes it safe, whichever the value has.
        Value::Float(bound) if bound == 0.0 || !bound.is_finite() => None,
        bound => Some(bound),
    }
}

/// A stored bound in the field's type, if converting to that keeps values in order. As text, 10 comes before 9.
fn convert_bound(array: &ArrayRef, column: &ColumnMapping) -> Option<Value> {
    let (from, to) = (language_type(array.data_type())?, &column.field.ty);
    let is_widened = matches!(
        (&from, to),
        (Type::Int | Type::Decimal { .. }, Type::Decimal { .. } | Type::Float) | (Type::Date, Type::Timestamp)
    );
    if from == *to || is_widened { Some(Value::at(&column.convert(array).ok()?, 0)) } else { None }
}

/// The language's order, for two values of one type. `None` if one is null.
pub(super) fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    if left.is_null() || right.is_null() { None } else { Some(compare_values(left, right)) }
}
