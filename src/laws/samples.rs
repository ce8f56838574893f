//! Ordinary values of each type, to call a combiner with.
//!
//! None is null: a combiner for a field that has no nulls need not be ready for one, and nothing says which fields do.

use crate::data::{MICROS_PER_DAY, MICROS_PER_SECOND, Type, Value};

/// The plainest come first, since the first counter-example is the one shown.
const INTS: [i64; 9] = [1, 2, 3, 0, -1, 7, -5, 10, 1000];
const FLOATS: [f64; 9] = [1.0, 2.0, 3.5, 0.0, -1.0, 0.25, -5.5, 10.0, 1000.0];
const TEXTS: [&str; 9] = ["a", "b", "abc", "", "Two words", "7", "-12", "2024-03-01", "ba"];
/// 2024-01-01
const FIRST_DAY: i64 = 19_723;

/// Rows of arguments. The first ones give each argument each of its values, and the rest pair them in other ways, so
/// that one argument ties where another differs.
pub fn arguments(types: &[Type]) -> Vec<Vec<Value>> {
    let row = |row: usize| types.iter().enumerate().map(|(position, ty)| value(ty, shifted(row, position))).collect();
    (0..2 * INTS.len()).map(row).collect()
}

fn shifted(row: usize, position: usize) -> usize {
    row + position * (1 + row / INTS.len())
}

fn value(ty: &Type, row: usize) -> Value {
    let index = row % INTS.len();
    let int = INTS[index];
    match ty {
        Type::Null => Value::Null,
        Type::Bool => Value::Bool(index.is_multiple_of(2)),
        Type::Int => Value::Int(int),
        Type::Float => Value::Float(FLOATS[index]),
        Type::Decimal { precision, scale } => {
            let most = 10i128.pow((*precision).into()) - 1;
            Value::Decimal(((FLOATS[index] * 10f64.powi((*scale).into())) as i128).clamp(-most, most))
        }
        Type::String => Value::String(TEXTS[index].into()),
        Type::Date => Value::Date((FIRST_DAY + int) as i32),
        Type::Timestamp => Value::Timestamp((FIRST_DAY + int) * MICROS_PER_DAY + int * 3600 * MICROS_PER_SECOND),
        Type::Duration => Value::Duration(int * MICROS_PER_SECOND),
        Type::List(element) => {
            // A list within a list is short, or deep nesting would make a huge sample.
            let most = if element.contains(&|part| matches!(part, Type::List(_))) { 1 } else { 3 };
            Value::List((0..[1, 1, 2, 0, 3][index % 5].min(most)).map(|next| value(element, row + next)).collect())
        }
        Type::Record(fields) => Value::Record(
            fields.iter().enumerate().map(|(position, field)| value(&field.ty, shifted(row, position))).collect(),
        ),
    }
}
