//! Reads the `W` of `window W`: its shape, its sizes and its options.

use super::pipeline::Stream;
use super::spelling;
use crate::bind::Binder;
use crate::bind::endpoints::options::{checked, unknown};
use crate::bind::expressions::coerce::{expect, mistyped};
use crate::bind::expressions::expr::Scope;
use crate::bind::expressions::functions::constant;
use crate::data::{MICROS_PER_DAY, Type, Value};
use crate::plan::Expr;
use crate::plan::window::{Shape, Sliding};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, Arguments, ExprKind};

const SHAPES: [&str; 3] = ["tumbling", "sliding", "session"];
const OPTIONS: [&str; 4] = ["on", "lateness", "max_ahead", "late"];
/// Each row makes this many windows, at most.
const MOST_OVERLAP: i64 = 1_000_000;
const LONGEST_DAYS: i64 = 365_000;

/// A window as it is written.
pub struct Written<'a> {
    pub shape: Shape,
    /// Int or duration.
    pub unit: Type,
    /// As it is written, and bound.
    pub on: Option<(&'a ast::Expr, Expr)>,
    pub lateness: i64,
    pub max_ahead: i64,
    pub late: Option<&'a ast::Expr>,
}

impl Written<'_> {
    /// Two ways to write one window give the same words, which are part of the stored format. `on` is the spelling of its time.
    pub fn label(&self, on: Option<String>) -> String {
        let amount = |amount: i64| match self.unit {
            Type::Int => amount.to_string(),
            _ => spelling::duration(amount),
        };
        let mut label = match self.shape {
            Shape::Sliding(Sliding { size, every }) if size == every => format!("tumbling({}", amount(size)),
            Shape::Sliding(Sliding { size, every }) => format!("sliding({}, {}", amount(size), amount(every)),
            Shape::Session { gap } => format!("session({}", amount(gap)),
        };
        label.extend(on.map(|on| format!(", on: {on}")));
        label.extend((self.lateness > 0).then(|| format!(", lateness: {}", amount(self.lateness))));
        label + ")"
    }
}

fn checked_shape(call: &ast::Expr) -> Result<(&str, &Arguments), Diagnostic> {
    let (ExprKind::Call(name, arguments), Some(endpoint)) = (&call.kind, call.as_endpoint()) else {
        return Err(Diagnostic::at(call.span, "`window` must be followed by the kind of window")
            .help("write `tumbling(SIZE)`, `sliding(SIZE, EVERY)` or `session(GAP, on: time)`"));
    };
    if !SHAPES.contains(&name.text.as_str()) {
        return Err(unknown(name, format!("there is no window `{}`", name.text), &SHAPES));
    }
    let count = if name.text == "sliding" { 2 } else { 1 };
    checked(&endpoint, count..=count, &OPTIONS)?;
    Ok((&name.text, arguments))
}

fn sliding(size: i64, every: i64, span: Span) -> Result<Shape, Diagnostic> {
    if every > size {
        return Err(Diagnostic::at(span, "a sliding window's step may not exceed its size")
            .help("the size comes first: `sliding(10m, 1m)` gives the last ten minutes, every minute"));
    }
    if (size - 1) / every >= MOST_OVERLAP {
        let message =
            format!("each row would be in {} windows, and the limit is {MOST_OVERLAP}", (size - 1) / every + 1);
        return Err(Diagnostic::at(span, message).help("use a larger step, or a smaller size"));
    }
    Ok(Shape::Sliding(Sliding { size, every }))
}

impl Binder<'_> {
    pub fn read_window<'a>(&mut self, stream: &Stream, call: &'a ast::Expr) -> Result<Written<'a>, Diagnostic> {
        let (name, arguments) = checked_shape(call)?;
        let option =
            |name: &str| arguments.named.iter().find(|(option, _)| option.text == name).map(|(_, value)| value);
        let (shape, unit) = self.read_shape(name, &arguments.positional)?;
        if unit == Type::Int
            && let Some((option, _)) = arguments.named.iter().find(|(option, _)| option.text != "late")
        {
            return Err(Diagnostic::at(option.span, format!("a window that counts rows takes no `{}:`", option.text))
                .help("for a window of time, give its size a unit, as in `10s`"));
        }
        if let (None, Some(most)) = (option("on"), option("max_ahead")) {
            return Err(Diagnostic::at(most.span, "`max_ahead:` limits the time of `on:`, and this window has none"));
        }
        Ok(Written {
            shape,
            unit,
            on: option("on").map(|on| self.bind_event_time(stream, on).map(|bound| (on, bound))).transpose()?,
            lateness: option("lateness").map_or(Ok(0), |given| self.bind_wait(given, "`lateness:`"))?,
            max_ahead: option("max_ahead").map_or(Ok(MICROS_PER_DAY), |given| self.bind_wait(given, "`max_ahead:`"))?,
            late: option("late"),
        })
    }

    fn read_shape(&mut self, name: &str, sizes: &[ast::Expr]) -> Result<(Shape, Type), Diagnostic> {
        let (size, unit) =
            self.bind_size(&sizes[0], if name == "session" { "a session's gap" } else { "a window's size" })?;
        let shape = match sizes {
            [_, step] => match self.bind_size(step, "a window's step")? {
                (every, own) if own == unit => sliding(size, every, step.span)?,
                _ => {
                    return Err(Diagnostic::at(
                        step.span,
                        "a window's size and step must both be ints, or both durations",
                    )
                    .help("ints count rows, as in `sliding(100, 10)`, and durations time, as in `sliding(10m, 1m)`"));
                }
            },
            _ if name == "tumbling" => Shape::Sliding(Sliding { size, every: size }),
            _ if unit == Type::Duration => Shape::Session { gap: size },
            _ => return Err(Diagnostic::at(sizes[0].span, "a session's gap must be a duration, such as `30m`")),
        };
        Ok((shape, unit))
    }

    fn bind_size(&mut self, written: &ast::Expr, what: &str) -> Result<(i64, Type), Diagnostic> {
        let size = self.exprs().bind(written, Scope::Constant)?;
        let wrong = |problem: &str| Err(Diagnostic::at(size.span, format!("{what} {problem}")));
        match constant(&size, &size.ty, what)? {
            Value::Int(..=0) | Value::Duration(..=0) => wrong("must be more than zero"),
            Value::Duration(micros) if micros > LONGEST_DAYS * MICROS_PER_DAY => {
                wrong(&format!("must be at most {LONGEST_DAYS}d"))
            }
            Value::Int(amount) | Value::Duration(amount) => Ok((amount, size.ty.clone())),
            _ => Err(mistyped(&size, what, "int or a duration").help("write `100` for rows, or `10s` for time")),
        }
    }

    fn bind_wait(&mut self, written: &ast::Expr, what: &str) -> Result<i64, Diagnostic> {
        match constant(&self.exprs().bind(written, Scope::Constant)?, &Type::Duration, what)? {
            Value::Duration(micros @ 0..) => Ok(micros),
            _ => Err(Diagnostic::at(written.span, format!("{what} cannot be negative"))),
        }
    }

    fn bind_event_time(&mut self, stream: &Stream, on: &ast::Expr) -> Result<Expr, Diagnostic> {
        let on = self.bind_on(stream, on)?;
        let help = match &on.ty {
            Type::String => Some("read it with `timestamp(…)`"),
            ty => ty.is_number().then_some("for seconds since 1970, use `from_unix(…)`"),
        };
        let error = mistyped(&on, "`on:`", "timestamp").maybe_help(help);
        expect(on, &Type::Timestamp, "").map_err(|_| error)
    }
}
