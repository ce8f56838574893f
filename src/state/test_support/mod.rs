//! What the tests of stores and of checkpoints share.

pub mod samples;

use super::{Result, StateError};
use crate::data::{Field, Rows, Type, Value};
use crate::plan::state::StateSchema;

pub fn counts_schema() -> StateSchema {
    let (keys, values) = (vec![Field::new("word", Type::String)], vec![Field::new("n", Type::Int)]);
    StateSchema { keys, values, hidden: Vec::new(), definition: "n = count()".into() }
}

pub fn rows_of<'a>(fields: impl IntoIterator<Item = &'a Field>, rows: &[Vec<Value>]) -> Rows {
    let column = |(index, field): (usize, &Field)| Value::array(rows.iter().map(|row| &row[index]), &field.ty);
    Rows::new(fields.into_iter().enumerate().map(column).collect(), rows.len())
}

pub fn values_of(rows: &Rows) -> Vec<Vec<Value>> {
    (0..rows.len).map(|row| rows.columns.iter().map(|column| Value::at(column, row)).collect()).collect()
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, expected: &[&str]) {
    let text = match outcome {
        Ok(_) => panic!("it was not refused"),
        Err(StateError::Store { message, help }) => format!("{message}\n{}", help.join("\n")),
        Err(other) => other.to_string(),
    };
    expected.iter().for_each(|part| assert!(text.contains(part), "no `{part}` in: {text}"));
}
