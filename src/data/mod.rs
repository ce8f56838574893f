//! The values that flow through a program. Every other module builds on this one, and it imports none of them.
//!
//! Values and their types are kept apart. The plan knows each field's [`Type`], so [`Rows`] is only Arrow arrays and a
//! length, and a single [`Value`] carries no names and no scale: `Value::Decimal(1990)` is 19.90 because the type
//! beside it is `decimal(6, 2)`. Nearly all work is done on arrays. A `Value` is for literals, and for the few
//! operators that must go a row at a time.

mod rows;
mod share;
mod stored_types;
mod time_fields;
mod types;
mod value;

pub use rows::{Column, Rows};
pub use share::{IdSequence, Share};
pub use time_fields::{Offsets, TimeField};
pub use types::{Field, MAX_DECIMAL_DIGITS, Type, quote_name};
pub use value::Value;

/// The most elements that one list may hold.
pub const MAX_LIST_LENGTH: usize = 100_000_000;

/// The deepest nesting of a program, or of a JSON value.
pub const MAX_NESTING: usize = 200;

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
