//! The operators and functions of expressions, each a kernel over whole arrays.
//!
//! A kernel never stops a run. It notes the rows that it cannot compute in [`Failures`], and its caller decides
//! whether they matter: they do not under `try`, nor on the side of an `if` that the row does not take.

mod function;

pub use function::{Arithmetic, CalendarUnit, Comparison, Function, TimePart, Zone};

use arrow::array::ArrayRef;

use crate::data::{Column, Type, Value};

/// The rows for which a call failed, each with a few words on why, such as "division by zero".
/// The caller adds the expression and the values. A row with a null argument never fails.
#[derive(Debug, Default)]
pub struct Failures(pub Vec<(u32, &'static str)>);

impl Failures {
    #[cold]
    pub fn push(&mut self, row: usize, reason: &'static str) {
        self.0.push((row as u32, reason));
    }
}

/// What is known of an argument before any row is read.
#[derive(Clone, Copy, Debug)]
pub struct Argument<'a> {
    pub ty: &'a Type,
    pub constant: Option<&'a Value>,
}

type Body = dyn Fn(&[Column], usize, &mut Failures) -> ArrayRef + Send + Sync;

/// A function made ready for the types and constants of one call: its regex compiled, its loop chosen.
pub struct Kernel(Box<Body>);

impl Kernel {
    pub fn new(function: &Function, arguments: &[Argument], result: &Type) -> Kernel {
        todo!()
    }

    /// Gives `rows` values of the result type. The value of a failed row is null.
    pub fn call(&self, arguments: &[Column], rows: usize, failures: &mut Failures) -> ArrayRef {
        (self.0)(arguments, rows, failures)
    }
}

/// Refuses constants that no row could work with: a bad regex, format or zone. Gives the argument's position,
/// or `None` for the zone, and the message.
pub fn check_constants(function: &Function, arguments: &[Argument]) -> Result<(), (Option<usize>, String)> {
    todo!()
}

/// The names of a regex's named groups, in order: the fields of what `captures` gives.
pub fn capture_names(pattern: &str) -> Vec<String> {
    todo!()
}

/// Whether any row could make this call fail. The optimizer's safety rests on this never being wrongly false.
pub fn can_fail(function: &Function, arguments: &[Argument], result: &Type) -> bool {
    todo!()
}
