//! The values that flow through a program: their types, one value, and rows of them in Arrow arrays.
//!
//! Every other module builds on this one, and it imports none of them.

mod rows;
mod share;
mod types;
mod value;
mod words;

pub use rows::{Column, Rows};
pub use share::Share;
pub use types::{Field, MAX_DECIMAL_DIGITS, Type, quote_name};
pub use value::Value;

/// The most elements that one list may hold.
pub const MAX_LIST_LENGTH: usize = 100_000_000;

/// The deepest nesting of a program, or of a JSON value.
pub const MAX_NESTING: usize = 200;

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
