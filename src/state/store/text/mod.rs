//! Packed values as text that other clients can read, and that reads back exactly. This is a stored format.
//!
//! A store uses it for each type that its database has no column for. Lists and records are JSON:
//!
//! | Type | Text | Within JSON |
//! | --- | --- | --- |
//! | `decimal(8, 2)` | `12.50` | `12.50` |
//! | `float` | `1.0`, `NaN` | `1.0`, `"NaN"` |
//! | `timestamp` | `2024-01-31T08:00:00Z` | `"2024-01-31T08:00:00Z"` |
//! | `duration` | `1500000`, in microseconds | `1500000` |
//!
//! Stores look keys up by this text, so a key that was formatted differently would silently become a second key. That is
//! why nothing here is shared with `compute::format`, which is free to change how values are displayed.
//!
//! Every function gives `None` for input that is not of the type.

mod format;
mod parse;
#[cfg(test)]
mod tests;

pub use self::format::{format_tuple, format_value};
pub use self::parse::{parse_tuple, parse_value};
