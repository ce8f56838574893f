//! Shows a plan, as text or as JSON. `operator` says what each operator does, and both formats use its words.

mod json;
mod operator;
mod text;

pub use json::{logical_json, physical_json};
pub use text::{logical_text, outputs_text, physical_text};
