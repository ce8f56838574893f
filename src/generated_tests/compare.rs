//! Compares two runs in all that the language promises, and in nothing else.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::stream::Promise;
use crate::compute::order::compare_values;
use crate::data::Value;

#[derive(Clone, Debug)]
pub struct Row {
    pub txid: u64,
    /// Always 0 for a sink, which cannot tell.
    pub partition: u64,
    pub values: Vec<Value>,
}

/// The rows of each sink and each `peek`.
pub type Seen = BTreeMap<String, Vec<Row>>;

pub fn difference(promises: &BTreeMap<String, Promise>, expected: &Seen, found: &Seen) -> Option<String> {
    promises.iter().find_map(|(name, &promise)| {
        let [expected, found] = [expected, found].map(|seen| arranged(seen.get(name).map_or(&[], |rows| rows), promise));
        let differs = |&row: &usize| !expected.get(row).zip(found.get(row)).is_some_and(|(a, b)| same_row(a, b, promise));
        let row = (0..expected.len().max(found.len())).find(differs)?;
        Some(format!(
            "{name} differs at row {row}, with {promise:?}\nexpected {} rows, and there {:?}\nfound {} rows, and there {:?}",
            expected.len(),
            expected.get(row),
            found.len(),
            found.get(row),
        ))
    })
}

/// Puts the rows in one order, where the language allows several.
fn arranged(rows: &[Row], promise: Promise) -> Vec<Row> {
    let placed = |row: &Row| Row { partition: if promise.placement { row.partition } else { 0 }, ..row.clone() };
    let mut rows: Vec<Row> = rows.iter().map(placed).collect();
    if !promise.zero_signs {
        let peeked_zeros = rows.iter_mut().flat_map(|row| &mut row.values).filter(|it| it.as_str() == Some("-0.0"));
        peeked_zeros.for_each(|zero| *zero = Value::String("0.0".into()));
    }
    if !promise.sequence() {
        let signs = |row: &Row| row.values.iter().map(is_negative_zero).collect::<Vec<_>>();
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

fn same_row(a: &Row, b: &Row, promise: Promise) -> bool {
    (a.txid, a.partition, a.values.len()) == (b.txid, b.partition, b.values.len())
        && a.values.iter().zip(&b.values).all(|(a, b)| same_value(a, b, promise))
}

/// Generated lists and records hold no floats.
fn same_value(a: &Value, b: &Value, promise: Promise) -> bool {
    match (a, b) {
        _ if a == b => true,
        (Value::Float(a), Value::Float(b)) if a == b => !promise.zero_signs,
        (Value::Float(a), Value::Float(b)) if a.is_finite() && b.is_finite() => {
            !promise.last_digits && (a - b).abs() <= 1e-9 * a.abs().max(1.0)
        }
        (Value::Float(a), Value::Float(b)) => a.is_nan() && b.is_nan(),
        _ => false,
    }
}
