//! Turns an expression of the syntax tree into a typed [`Expr`](crate::plan::Expr).
//!
//! [`expr::ExprBinder`] works from the leaves up. It resolves each name, picks each operator's types, and writes out
//! every conversion that the language makes by itself, so later stages never meet operands of two types. With `units`
//! an int and `price` a float,
//!
//! ```text
//! fn half(x) = x / 2;
//! … half(units) + price
//! ```
//!
//! becomes `Add(Divide(Widen(units), 2.0), price)`, a float. No `fn` is left: each call is replaced by a copy of the
//! body, which is typed anew for that call's arguments.
//!
//! The name in a call is looked up first among the program's own definitions, then among those that an embedding
//! program has registered, and last among the built-ins. A built-in function or aggregate brings its own signature
//! from `compute`, so adding one changes nothing here.
//!
//! An aggregate call is lifted out of its expression. In `aggregate mean = sum(a * b) / count()`, the binder hands the
//! operator `a * b` to compute first and the two calls to run, and leaves a division of their two output fields.

pub mod aggregate_call;
pub mod coerce;
mod comprehension;
pub mod constants;
pub mod definitions;
pub mod expr;
pub mod functions;
mod hints;
pub mod operators;
mod positional;
pub mod registered;
pub mod row;
mod signature;
pub mod special_forms;
#[cfg(test)]
mod tests;
pub mod times;
mod user_aggregates;
mod warnings;
