//! Runs a function on arrays, and collects the rows for which it fails.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_empty_array, new_null_array};
use arrow::datatypes::DataType;

use super::call::{Body, Call, body};
use super::{Argument, Function};
use crate::data::{Column, Type};

/// The rows for which a call failed, each with a few words on why, such as "division by zero".
/// The caller adds the expression and the values. A row with a null argument never fails.
#[derive(Debug, Default)]
pub struct Failures(pub Vec<(u32, FailureReason)>);

#[derive(Clone, Debug, PartialEq)]
pub enum FailureReason {
    Builtin(&'static str),
    /// The error that a foreign function gave.
    Refused(Arc<str>),
    /// A foreign function is itself at fault, so `try` does not forgive it.
    Defect(Arc<str>),
}

impl FailureReason {
    pub fn text(&self) -> &str {
        match self {
            FailureReason::Builtin(text) => text,
            FailureReason::Refused(text) | FailureReason::Defect(text) => text,
        }
    }

    pub fn is_defect(&self) -> bool {
        matches!(self, FailureReason::Defect(_))
    }
}

impl From<&'static str> for FailureReason {
    fn from(text: &'static str) -> FailureReason {
        FailureReason::Builtin(text)
    }
}

impl Failures {
    #[cold]
    pub fn push(&mut self, row: usize, reason: FailureReason) {
        self.0.push((row as u32, reason));
    }
}

/// A function made ready for the types and constants of one call. For `x in [1, 2, …]`, the set is built only once.
pub struct Kernel {
    body: Body,
    result: DataType,
    /// Whether a null argument gives null.
    pub(super) is_strict: bool,
}

impl Kernel {
    /// The arguments must have passed [`Function::check_constants`].
    pub fn new(function: &Function, arguments: &[Argument], result: &Type) -> Kernel {
        let is_strict = function.properties().is_strict;
        let body = if is_strict && arguments.iter().any(|argument| *argument.ty == Type::Null) {
            body(|call| new_null_array(call.result, call.rows))
        } else {
            function.body(arguments, result)
        };
        Kernel { body, result: result.to_arrow(), is_strict }
    }

    /// Gives `rows` values of the result type. The value of a failed row is null. Failures are added in the order
    /// of their rows, one for each.
    pub fn call(&self, arguments: &[Column], rows: usize, failures: &mut Failures) -> ArrayRef {
        if rows == 0 {
            return new_empty_array(&self.result);
        }
        let is_all_null = |column: &Column| column.stored().logical_null_count() == column.stored().len();
        if self.is_strict && arguments.iter().any(is_all_null) {
            return new_null_array(&self.result, rows);
        }
        if rows > 1 && arguments.iter().all(Column::is_constant) {
            let mut failed = Failures::default();
            let value = self.call(arguments, 1, &mut failed);
            if let Some((_, reason)) = failed.0.first() {
                for row in 0..rows {
                    failures.push(row, reason.clone());
                }
            }
            return Column::Constant(value).to_array(rows);
        }
        let mut call = Call::new(arguments, rows, &self.result, self.is_strict);
        let values = (self.body)(&mut call);
        debug_assert_eq!((values.len(), values.data_type()), (rows, &self.result));
        call.finish(values, failures)
    }
}
