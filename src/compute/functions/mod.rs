//! The operators and functions of expressions, each a kernel over whole arrays.
//!
//! A kernel never stops a run. It notes the rows that it cannot compute in [`Failures`], and its caller decides
//! whether they matter: they do not under `try`, nor on the side of an `if` that the row does not take.
//!
//! [`Kernel::call`] deals with what all functions share: nulls, failed rows and calls on constants alone. The modules
//! for each family hold only the loops, written with the tools of `call`, `loops` and `writer`.

mod arithmetic;
mod backtrack;
mod call;
mod case;
mod clock;
mod compare;
mod convert;
mod decimal;
mod fallible;
mod foreign;
mod function;
mod lists;
mod loops;
mod membership;
mod numbers;
mod regex;
mod searcher;
mod span;
mod split;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod time_text;
mod writer;

pub use fallible::can_fail;
pub use foreign::{Definition, Foreign, Refusal, Role};
pub use function::{Arithmetic, CalendarUnit, Comparison, Function, TimePart, Zone};
pub use searcher::capture_names;
pub use time_text::{SHORT_YEAR, check_for_parsing as check_time_format, has_short_year, read_formatted_time};

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_empty_array, new_null_array};
use arrow::datatypes::DataType;

use crate::data::{Column, Type, Value};
use call::{Body, Call, body};
use clock::Clock;

/// The rows for which a call failed, each with a few words on why, such as "division by zero".
/// The caller adds the expression and the values. A row with a null argument never fails.
#[derive(Debug, Default)]
pub struct Failures(pub Vec<(u32, Reason)>);

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    Builtin(&'static str),
    /// The error that a foreign function gave.
    Refused(Arc<str>),
    /// A foreign function is itself at fault, so `try` does not forgive it.
    Defect(Arc<str>),
}

impl Reason {
    pub fn text(&self) -> &str {
        match self {
            Reason::Builtin(text) => text,
            Reason::Refused(text) | Reason::Defect(text) => text,
        }
    }

    pub fn is_defect(&self) -> bool {
        matches!(self, Reason::Defect(_))
    }
}

impl From<&'static str> for Reason {
    fn from(text: &'static str) -> Reason {
        Reason::Builtin(text)
    }
}

impl Failures {
    #[cold]
    pub fn push(&mut self, row: usize, reason: Reason) {
        self.0.push((row as u32, reason));
    }
}

/// What is known of an argument before any row is read.
#[derive(Clone, Copy, Debug)]
pub struct Argument<'a> {
    pub ty: &'a Type,
    pub constant: Option<&'a Value>,
}

/// A function made ready for the types and constants of one call: its loop chosen, its set built.
pub struct Kernel {
    body: Body,
    result: DataType,
    /// Whether a null argument gives null.
    is_strict: bool,
}

impl Kernel {
    /// The arguments must have passed [`check_constants`].
    pub fn new(function: &Function, arguments: &[Argument], result: &Type) -> Kernel {
        use Function::*;
        let is_strict = !matches!(function, IsNull | MakeList | MakeRecord | Least | Greatest);
        let body = if is_strict && arguments.iter().any(|argument| *argument.ty == Type::Null) {
            body(|call| new_null_array(call.result, call.rows))
        } else {
            choose_body(function, arguments, result)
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
                (0..rows).for_each(|row| failures.push(row, reason.clone()));
            }
            return Column::Constant(value).to_array(rows);
        }
        let mut call = Call::new(arguments, rows, &self.result, self.is_strict);
        let values = (self.body)(&mut call);
        debug_assert_eq!((values.len(), values.data_type()), (rows, &self.result));
        call.finish(values, failures)
    }
}

fn choose_body(function: &Function, arguments: &[Argument], result: &Type) -> Body {
    use Function::*;
    let first = arguments.first().map_or(&Type::Null, |argument| argument.ty);
    let is_text = *first == Type::String;
    let clock = || Clock::new(zone_of(function)).expect("the zone has been checked");
    match *function {
        Arithmetic(operator) => arithmetic::binary(operator, first, arguments[1].ty, result),
        Negate => arithmetic::negate(first),
        Concat if is_text => body(text::concat),
        Concat => body(lists::concat),
        Compare(comparison) => body(move |call| compare::compare(call, comparison)),
        Not => body(compare::not),
        IsNull => body(compare::is_null),
        In => membership::is_in(arguments, 0, 1),
        MakeList => body(lists::make_list),
        MakeRecord => body(lists::make_record),
        RecordField(position) => body(move |call| lists::record_field(call, position)),
        Index => body(lists::index),
        Widen | Convert => convert::convert(first, result),
        ToDate(_) | ToTimestamp(_) if is_text => time_text::parse(clock()),
        ToDate(_) | ToTimestamp(_) => time::convert(first, result, clock()),
        ParseJson => convert::parse_json(result.clone()),
        ToJson => body(convert::to_json),

        Lower => body(case::lower),
        Upper => body(case::upper),
        Trim => body(text::trim),
        Length if is_text => body(text::length),
        Length => body(lists::length),
        Substring => body(text::substring),
        Contains if is_text => body(text::contains),
        Contains => membership::is_in(arguments, 1, 0),
        StartsWith => body(text::starts_with),
        EndsWith => body(text::ends_with),
        Replace => body(text::replace),
        Split if arguments.len() == 1 => body(split::on_white_space),
        Split => body(split::on_separator),
        Join => body(text::join),

        Matches => regex::with_searchers(regex::matches),
        Extract => regex::with_searchers(regex::extract),
        ExtractAll => regex::with_searchers(regex::extract_all),
        Captures => regex::with_searchers(regex::captures),
        ReplaceAll => regex::with_searchers(regex::replace_all),

        Abs => arithmetic::abs(first),
        Round => numbers::round(first),
        Floor => numbers::floor(first),
        Ceil => numbers::ceil(first),
        Sqrt => numbers::of_float(f64::sqrt),
        Ln => numbers::of_float(f64::ln),
        Exp => numbers::of_float(f64::exp),
        Pow => body(numbers::pow),
        Least => body(|call| compare::extreme(call, std::cmp::Ordering::Less)),
        Greatest => body(|call| compare::extreme(call, std::cmp::Ordering::Greater)),
        Range => body(lists::range),

        TimePart(part, _) => time::part(part, clock()),
        Truncate(_) => time::truncate(clock()),
        TruncateTo(unit, _) => time::truncate_to(unit, clock()),
        FormatTime(_) => time_text::format(clock()),
        FromUnix => time::from_unix(first),
        ToUnix => body(time::to_unix),

        Foreign(ref function) => foreign::kernel(function.clone()),
    }
}

fn zone_of(function: &Function) -> Option<&str> {
    use Function::*;
    match function {
        ToDate(zone) | ToTimestamp(zone) | TimePart(_, zone) => zone.as_deref(),
        Truncate(zone) | TruncateTo(_, zone) | FormatTime(zone) => zone.as_deref(),
        _ => None,
    }
}

/// Refuses constants that no row could work with: a bad regex, format or zone. Gives the argument's position,
/// or `None` for the zone, and the message.
pub fn check_constants(function: &Function, arguments: &[Argument]) -> Result<(), (Option<usize>, String)> {
    use Function::*;
    Clock::new(zone_of(function)).map_err(|message| (None, message))?;
    let text = |position: usize| arguments.get(position)?.constant?.as_str();
    let Some(second) = text(1) else { return Ok(()) };
    let checked = match function {
        ToDate(_) | ToTimestamp(_) => time_text::check_for_parsing(second),
        FormatTime(_) => time_text::check_for_writing(second),
        Matches | Extract | ExtractAll | Captures | ReplaceAll => return regex::check(function, second, text(2)),
        _ => Ok(()),
    };
    checked.map_err(|message| (Some(1), message))
}
