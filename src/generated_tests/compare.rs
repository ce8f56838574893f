//! Compares two runs in all that the language guarantees, and in nothing else.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::stream::Guarantees;
use crate::compute::order::compare_values;
use crate::data::Value;

#[derive(Clone, Debug)]
pub struct ObservedRow {
    pub txid: u64,
    /// Always 0 for a sink, which cannot tell.
    pub partition: u64,
    pub values: Vec<Value>,
}

/// The rows of each sink and each `peek`.
pub type Observed = BTreeMap<String, Vec<ObservedRow>>;

pub fn difference(
    guarantees_by_output: &BTreeMap<String, Guarantees>,
    expected: &Observed,
    found: &Observed,
) -> Option<String> {
    for (name, &guarantees) in guarantees_by_output {
        let rows_of = |observed: &Observed| in_canonical_order(observed.get(name).map_or(&[], |rows| rows), guarantees);
        let (expected, found) = (rows_of(expected), rows_of(found));
        let differs = |&row: &usize| match (expected.get(row), found.get(row)) {
            (Some(a), Some(b)) => !same_row(a, b, guarantees),
            _ => true,
        };
        if let Some(row) = (0..expected.len().max(found.len())).find(differs) {
            let describe = |rows: &[ObservedRow]| format!("{} rows, and there {:?}", rows.len(), rows.get(row));
            let (expected, found) = (describe(&expected), describe(&found));
            return Some(format!(
                "{name} differs at row {row}, with {guarantees:?}\nexpected {expected}\nfound {found}"
            ));
        }
    }
    None
}

/// Puts the rows in one order, where the language allows several.
fn in_canonical_order(rows: &[ObservedRow], guarantees: Guarantees) -> Vec<ObservedRow> {
    let placed = |row: &ObservedRow| ObservedRow {
        partition: if guarantees.placement { row.partition } else { 0 },
        ..row.clone()
    };
    let mut rows: Vec<ObservedRow> = rows.iter().map(placed).collect();
    if !guarantees.zero_signs {
        // `peek` gives its values as text.
        for value in rows.iter_mut().flat_map(|row| &mut row.values) {
            if value.as_str() == Some("-0.0") {
                *value = Value::String("0.0".into());
            }
        }
    }
    if !guarantees.has_total_order() {
        let signs = |row: &ObservedRow| row.values.iter().map(is_negative_zero).collect::<Vec<_>>();
        rows.sort_by(|a, b| {
            let mut values = a.values.iter().zip(&b.values).map(|(a, b)| compare_values(a, b));
            values.find(|order| order.is_ne()).unwrap_or(Ordering::Equal).then_with(|| signs(a).cmp(&signs(b)))
        });
    }
    // The lines of `peek` come from all partitions at once.
    rows.sort_by_key(|row| (row.txid, row.partition));
    rows
}

fn is_negative_zero(value: &Value) -> bool {
    *value == Value::Float(-0.0)
}

fn same_row(a: &ObservedRow, b: &ObservedRow, guarantees: Guarantees) -> bool {
    (a.txid, a.partition, a.values.len()) == (b.txid, b.partition, b.values.len())
        && a.values.iter().zip(&b.values).all(|(a, b)| same_value(a, b, guarantees))
}

/// Generated lists and records hold no floats.
fn same_value(a: &Value, b: &Value, guarantees: Guarantees) -> bool {
    match (a, b) {
        _ if a == b => true,
        (Value::Float(a), Value::Float(b)) if a == b => !guarantees.zero_signs,
        (Value::Float(a), Value::Float(b)) if a.is_finite() && b.is_finite() => {
            !guarantees.last_digits && (a - b).abs() <= 1e-9 * a.abs().max(1.0)
        }
        (Value::Float(a), Value::Float(b)) => a.is_nan() && b.is_nan(),
        _ => false,
    }
}
