//! The operators and functions of expressions, each a kernel over whole arrays.
//!
//! A built-in function is one [`FunctionDef`], in the `FUNCTIONS` of the file that has its kernel:
//!
//! ```text
//! FunctionDef {
//!     name: "trim",
//!     usage: &["trim(s)"],
//!     help: "The string without the white space at its ends.",
//!     arity: 1..=1,
//!     signature: |call| call.fixed(&[Type::String], Type::String),
//!     can_fail: never,
//!     kernel: |_| body(trim),
//!     properties: FunctionProperties::DEFAULT,
//! }
//! ```
//!
//! The binder runs the signature, the optimizer asks `can_fail`, and the evaluator runs the kernel. To add a function,
//! write such an entry and its row in `docs/expressions.md`. The tests in `bind/expressions/tests` then try it on
//! arguments of every type.
//!
//! A kernel never stops a run. For `6 // n` with `n` = 2, 0, 3 it gives 3, null, 2 and notes in [`Failures`] that the
//! second row divided by zero. Its caller decides whether that matters: it does not under `try`, nor on the side of an
//! `if` that the row does not take. [`Kernel::call`] handles what all functions share (null arguments, failed rows and
//! calls on constants alone), so a kernel's body is only a loop.

mod addresses;
mod arithmetic;
mod backtrack;
mod call;
mod case;
mod clock;
mod compare;
mod contiguous;
mod convert;
mod dates;
mod decimal;
mod definition;
mod digests;
mod foreign;
mod function;
mod json_get;
mod kernel;
mod list_elements;
mod lists;
mod loops;
mod membership;
mod numbers;
mod padding;
mod regex;
mod searcher;
mod source_times;
mod split;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod time_text;
mod trigonometry;
mod urls;
mod words;
mod writer;
mod zone_per_row;

pub use compare::{float_less, floats_equal, order as comparator};
pub use definition::{Argument, FunctionDef, Intrinsic};
pub use foreign::{Foreign, ForeignDef, ForeignError, ForeignRole};
pub use function::{Arithmetic, Comparison, Function};
pub use kernel::{FailureReason, Failures, Kernel};
pub use loops::{Divisor, pack};
pub use source_times::{EXACT_TIME, LOCAL_TIMESTAMP};
pub use time_text::{SHORT_YEAR, check_for_parsing as check_time_format, has_short_year, read_formatted_time};
pub use words::Words;
pub use writer::MAX_RESULT_BYTES;

/// Every built-in function, by the file that defines it.
static FAMILIES: [&[FunctionDef]; 18] = [
    addresses::FUNCTIONS,
    case::FUNCTIONS,
    compare::FUNCTIONS,
    convert::FUNCTIONS,
    dates::FUNCTIONS,
    digests::FUNCTIONS,
    json_get::FUNCTIONS,
    list_elements::FUNCTIONS,
    lists::FUNCTIONS,
    numbers::FUNCTIONS,
    padding::FUNCTIONS,
    regex::FUNCTIONS,
    split::FUNCTIONS,
    text::FUNCTIONS,
    time::FUNCTIONS,
    time_text::FUNCTIONS,
    trigonometry::FUNCTIONS,
    urls::FUNCTIONS,
];

impl FunctionDef {
    pub fn all() -> impl Iterator<Item = &'static FunctionDef> {
        FAMILIES.into_iter().flatten()
    }

    pub fn named(name: &str) -> Option<&'static FunctionDef> {
        FunctionDef::all().find(|definition| definition.name == name)
    }
}
