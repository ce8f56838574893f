//! How a built-in function or aggregate checks its arguments.
//!
//! A signature is a small function. It looks at the types of a call's arguments, has them widened to the types that
//! its kernel takes, and gives the type of the result. That of `pow` is
//!
//! ```text
//! |call| call.fixed(&[Type::Float, Type::Float], Type::Float)
//! ```
//!
//! so `pow(n, 2)` widens both ints, and `pow("a", 2)` is a compile error. The binder implements [`UncheckedCall`],
//! which is why a signature needs to know nothing of expressions or syntax.

use crate::data::{MAX_DECIMAL_DIGITS, Type, Value};
use crate::support::diagnostic::{Diagnostic, Span};

/// Checks and widens the arguments, and gives the result's type. The binder has already checked how many there are.
pub type Signature = fn(&mut dyn UncheckedCall) -> Result<Type, Diagnostic>;

/// A call that is being compiled. Arguments are named by their positions, from 0.
pub trait UncheckedCall {
    fn span(&self) -> Span;

    fn argument_count(&self) -> usize;

    fn argument_span(&self, position: usize) -> Span;

    fn ty(&self, position: usize) -> Type;

    /// Whether the argument is computed from `env(…)`, so that plans and messages must not show its value.
    fn has_secret(&self, position: usize) -> bool;

    /// The value of an argument that must be a constant, and not null. `what` names it in errors, as in "a zone".
    fn constant(&self, position: usize, ty: &Type, what: &str) -> Result<Value, Diagnostic>;

    /// The type that is written as the last argument, for a function with the property `takes_type`.
    fn type_argument(&self) -> Result<Type, Diagnostic>;

    /// The error for an argument of the wrong type. `wanted` has no article, as in "number or a duration".
    fn mistyped(&self, position: usize, wanted: &str) -> Diagnostic;

    /// Widens an argument to this type, or fails.
    fn coerce(&mut self, position: usize, ty: &Type) -> Result<(), Diagnostic>;

    /// Widens all the arguments to their common type, and gives that type.
    fn coerce_to_common_type(&mut self) -> Result<Type, Diagnostic>;

    /// Widens a value and the elements of a list to one type.
    fn coerce_value_and_list(&mut self, value: usize, list: usize) -> Result<(), Diagnostic>;

    /// Makes a literal such as `1.19` a decimal, and not a float, if `target` is a decimal.
    fn keep_exact_digits(&mut self, position: usize, target: &Type);

    fn replace_with_literal(&mut self, position: usize, value: Value, ty: Type);

    /// Supplies an argument that the program has left out.
    fn insert_literal(&mut self, position: usize, value: Value, ty: Type);

    /// The commonest signature: each argument widens to its type in `types`. Optional ones may be missing at the end.
    fn fixed(&mut self, types: &[Type], result: Type) -> Result<Type, Diagnostic> {
        for (position, ty) in types.iter().enumerate().take(self.argument_count()) {
            self.coerce(position, ty)?;
        }
        Ok(result)
    }

    /// Replaces a constant argument with its value, so that the kernel is told it in advance, and gives that value.
    fn fold_constant(&mut self, position: usize, ty: Type, what: &str) -> Result<Value, Diagnostic> {
        let value = self.constant(position, &ty, what)?;
        self.replace_with_literal(position, value.clone(), ty);
        Ok(value)
    }
}

/// The type `decimal(precision, scale)`, if there is one.
pub fn decimal_type(precision: i64, scale: i64, span: Span) -> Result<Type, Diagnostic> {
    if (1..=MAX_DECIMAL_DIGITS.into()).contains(&precision) && (0..=precision).contains(&scale) {
        return Ok(Type::Decimal { precision: precision as u8, scale: scale as u8 });
    }
    Err(Diagnostic::at(span, format!("in `decimal(P, S)`, P is from 1 to {MAX_DECIMAL_DIGITS} and S from 0 to P")))
}
