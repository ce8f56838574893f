//! What is known of the values of one field.

use serde::{Deserialize, Serialize};

use crate::data::{Type, Value};

const MICROS_PER_DAY: f64 = 86_400e6;
/// The share of its rows that are taken to differ, where a field's values were not counted.
const UNCOUNTED_DISTINCT_SHARE: f64 = 0.2;

/// It describes the values that the field is drawn from. A filter on another field leaves it as it is, so the rows in hand
/// may have fewer values than this says.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Bits", into = "Bits")]
pub struct FieldStatistics {
    /// The least and the greatest value, as [`number_of`] gives them.
    pub range: Option<[f64; 2]>,
    /// How many values there are, and at least 1. Unless `is_counted`, it is only a lower bound.
    pub distinct: f64,
    pub is_counted: bool,
    pub null_share: f64,
    /// The rows of the source or operator that made the field, which bound its values.
    pub source_rows: f64,
}

impl FieldStatistics {
    pub fn unknown(source_rows: f64) -> FieldStatistics {
        let source_rows = source_rows.max(1.0);
        FieldStatistics { range: None, distinct: 1.0, is_counted: false, null_share: 0.0, source_rows }
    }

    pub fn with_distinct(self, distinct: f64) -> FieldStatistics {
        FieldStatistics { distinct: distinct.max(1.0), is_counted: true, ..self }
    }

    /// How many values of the type fit in the range, if they can be counted.
    pub fn values_in_range(&self, ty: &Type) -> Option<f64> {
        let [least, greatest] = self.range?;
        Some(((greatest - least) / spacing_of(ty)?).round() + 1.0)
    }

    /// How many groups it would make of many rows.
    pub fn groups(&self) -> f64 {
        let values = if self.is_counted { 0.0 } else { self.source_rows * UNCOUNTED_DISTINCT_SHARE };
        values.max(self.distinct) + if self.null_share > 0.0 { 1.0 } else { 0.0 }
    }

    /// One in how many pairs of values of the two fields are equal.
    pub fn common_domain(&self, other: &FieldStatistics) -> f64 {
        let counted = self.distinct.max(other.distinct);
        if self.is_counted && other.is_counted {
            return counted;
        }
        // Most joins are on a key that is unique in the smaller source.
        counted.max(self.source_rows.min(other.source_rows))
    }

    /// Of the values that both fields have.
    pub fn intersect(&self, other: &FieldStatistics) -> FieldStatistics {
        let range = match (self.range, other.range) {
            (Some(a), Some(b)) if a[0] <= b[1] && b[0] <= a[1] => Some([a[0].max(b[0]), a[1].min(b[1])]),
            (a, b) => a.or(b),
        };
        let domain = self.common_domain(other);
        let values = |field: &FieldStatistics| if field.is_counted { field.distinct } else { domain };
        let distinct = values(self).min(values(other));
        let source_rows = self.source_rows.max(other.source_rows);
        FieldStatistics { range, distinct, is_counted: true, null_share: 0.0, source_rows }
    }

    /// Of the values that either field has, if one has all that the other does.
    pub fn union(&self, other: &FieldStatistics) -> FieldStatistics {
        FieldStatistics {
            range: self.range.zip(other.range).map(|(a, b)| [a[0].min(b[0]), a[1].max(b[1])]),
            distinct: self.distinct.max(other.distinct),
            is_counted: self.is_counted && other.is_counted,
            null_share: (self.null_share + other.null_share) / 2.0,
            source_rows: self.source_rows + other.source_rows,
        }
    }
}

/// A value's place on a line, if it has one. Widening a value does not move it.
pub fn number_of(value: &Value, ty: &Type) -> Option<f64> {
    let number = match (value, ty) {
        (Value::Int(number) | Value::Timestamp(number) | Value::Duration(number), _) => *number as f64,
        (Value::Float(number), _) => *number,
        (Value::Decimal(digits), Type::Decimal { .. }) => *digits as f64 * spacing_of(ty)?,
        (Value::Date(days), _) => f64::from(*days) * MICROS_PER_DAY,
        _ => return None,
    };
    if number.is_finite() { Some(number) } else { None }
}

/// How far apart on that line two neighbouring values of the type are.
pub fn spacing_of(ty: &Type) -> Option<f64> {
    match ty {
        Type::Int | Type::Timestamp | Type::Duration => Some(1.0),
        Type::Decimal { scale, .. } => Some(1.0 / 10u128.checked_pow(u32::from(*scale))? as f64),
        Type::Date => Some(MICROS_PER_DAY),
        _ => None,
    }
}

/// The form that is sent to other processes. A float that went as text might come back with another last digit.
#[derive(Serialize, Deserialize)]
struct Bits {
    range: Option<[u64; 2]>,
    numbers: [u64; 3],
    is_counted: bool,
}

impl From<FieldStatistics> for Bits {
    fn from(FieldStatistics { range, distinct, is_counted, null_share, source_rows }: FieldStatistics) -> Bits {
        let numbers = [distinct, null_share, source_rows].map(f64::to_bits);
        Bits { range: range.map(|range| range.map(f64::to_bits)), numbers, is_counted }
    }
}

impl From<Bits> for FieldStatistics {
    fn from(Bits { range, numbers, is_counted }: Bits) -> FieldStatistics {
        let [distinct, null_share, source_rows] = numbers.map(f64::from_bits);
        let range = range.map(|range| range.map(f64::from_bits));
        FieldStatistics { range, distinct, is_counted, null_share, source_rows }
    }
}
