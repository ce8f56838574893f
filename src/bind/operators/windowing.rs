//! Reads the `W` of `window W`: its shape, its sizes and its options.

use super::definition_format;
use super::pipeline::Stream;
use super::timing::Timing;
use crate::bind::Binder;
use crate::bind::endpoints::options::{checked, unknown};
use crate::bind::expressions::coerce::{expect, mistyped};
use crate::bind::expressions::constants::constant;
use crate::bind::expressions::expr::Scope;
use crate::bind::expressions::times::text_as_time;
use crate::bind::vocabulary::{WINDOW_OPTIONS, WINDOWS};
use crate::data::{MICROS_PER_DAY, Type, Value};
use crate::plan::event_time::MAX_SPAN_DAYS;
use crate::plan::window::{Sliding, WindowShape};
use crate::plan::{Expr, FieldId};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, Arguments, ExprKind};

/// How many windows a row may be in.
const MAX_WINDOWS_PER_ROW: i64 = 1_000_000;

/// A window as it is written.
pub struct WindowSpec<'a> {
    pub shape: WindowShape,
    /// The type of its sizes: int for a window that counts rows, and otherwise duration.
    pub unit: Type,
    /// The expression of `on:`, as it is written and as it is bound.
    pub on: Option<(&'a ast::Expr, Expr)>,
    /// Set if it goes by the time of a timed stream.
    pub stream_time: Option<FieldId>,
    pub lateness: i64,
    pub max_ahead: i64,
    pub late: Option<&'a ast::Expr>,
}

impl WindowSpec<'_> {
    /// The window as text, given its `on:` as text. Two ways to write one window give the same label, which is part of
    /// the stored format.
    pub fn label(&self, on: Option<String>) -> String {
        let amount = |amount: i64| match self.unit {
            Type::Int => amount.to_string(),
            _ => definition_format::duration(amount),
        };
        let mut label = match self.shape {
            WindowShape::Sliding(Sliding { size, every }) if size == every => format!("tumbling({}", amount(size)),
            WindowShape::Sliding(Sliding { size, every }) => format!("sliding({}, {}", amount(size), amount(every)),
            WindowShape::Session { gap } => format!("session({}", amount(gap)),
        };
        if let Some(on) = on {
            label += &format!(", on: {on}");
        }
        if self.lateness > 0 {
            label += &format!(", lateness: {}", amount(self.lateness));
        }
        label + ")"
    }
}

/// Checks the name of the window, the number of its sizes and the names of its options.
fn check_call(call: &ast::Expr) -> Result<(&str, &Arguments), Diagnostic> {
    let (ExprKind::Call(name, arguments), Some(endpoint)) = (&call.kind, call.as_endpoint()) else {
        return Err(Diagnostic::at(call.span, "`window` must be followed by the kind of window")
            .help("write `tumbling(SIZE)`, `sliding(SIZE, EVERY)` or `session(GAP, on: time)`"));
    };
    if !WINDOWS.contains(&name.text.as_str()) {
        return Err(unknown(name, format!("there is no window `{}`", name.text), &WINDOWS));
    }
    let count = if name.text == "sliding" { 2 } else { 1 };
    checked(&endpoint, count..=count, &WINDOW_OPTIONS)?;
    Ok((&name.text, arguments))
}

fn sliding_shape(size: i64, every: i64, span: Span) -> Result<WindowShape, Diagnostic> {
    if every > size {
        return Err(Diagnostic::at(span, "a sliding window's step may not exceed its size")
            .help("the size comes first: `sliding(10m, 1m)` gives the last ten minutes, every minute"));
    }
    let windows_per_row = (size - 1) / every + 1;
    if windows_per_row > MAX_WINDOWS_PER_ROW {
        let message = format!("each row would be in {windows_per_row} windows, and the limit is {MAX_WINDOWS_PER_ROW}");
        return Err(Diagnostic::at(span, message).help("use a larger step, or a smaller size"));
    }
    Ok(WindowShape::Sliding(Sliding { size, every }))
}

/// For a window of time that has no `on:`.
fn check_can_go_by_stream_time(timing: Timing, arguments: &Arguments, span: Span) -> Result<(), Diagnostic> {
    match (timing, arguments.named.first()) {
        (Timing::EndedBy(_), _) => {
            let error = Diagnostic::at(span, "this window has no time to go by");
            Err(timing.explain(error.help("put the window before that step, or give it a time of its own with `on:`")))
        }
        (Timing::Timed { .. }, Some((option, _))) => {
            let message = format!("no row is late in a window of a timed stream, so it takes no `{}:`", option.text);
            Err(Diagnostic::at(option.span, message).help("give that option to `event_time`"))
        }
        _ => Ok(()),
    }
}

impl Binder<'_> {
    pub fn read_window<'a>(&mut self, stream: &Stream, call: &'a ast::Expr) -> Result<WindowSpec<'a>, Diagnostic> {
        let (name, arguments) = check_call(call)?;
        let option =
            |name: &str| arguments.named.iter().find(|(option, _)| option.text == name).map(|(_, value)| value);
        let (shape, unit) = self.read_shape(name, &arguments.positional)?;
        if unit == Type::Int
            && let Some((option, _)) = arguments.named.iter().find(|(option, _)| option.text != "late")
        {
            return Err(Diagnostic::at(option.span, format!("a window that counts rows takes no `{}:`", option.text))
                .help("for a window of time, give its size a unit, as in `10s`"));
        }
        let mut stream_time = None;
        if unit == Type::Duration && option("on").is_none() {
            check_can_go_by_stream_time(stream.timing, arguments, call.span)?;
            stream_time = self.stream_time(stream);
        }
        if let (None, Some(max_ahead)) = (option("on"), option("max_ahead")) {
            let message = "`max_ahead:` limits the time of `on:`, and this window has none";
            return Err(Diagnostic::at(max_ahead.span, message));
        }
        let on = match option("on") {
            Some(on) => Some((on, self.bind_timestamp(stream, on, "`on:`")?)),
            None => None,
        };
        let lateness = self.bind_duration_option(option("lateness"), "`lateness:`")?.unwrap_or(0);
        let max_ahead = self.bind_duration_option(option("max_ahead"), "`max_ahead:`")?.unwrap_or(MICROS_PER_DAY);
        Ok(WindowSpec { shape, unit, on, stream_time, lateness, max_ahead, late: option("late") })
    }

    /// Also returns the type of the sizes.
    fn read_shape(&mut self, name: &str, sizes: &[ast::Expr]) -> Result<(WindowShape, Type), Diagnostic> {
        if name == "session" {
            let (gap, unit) = self.bind_size(&sizes[0], "a session's gap")?;
            if unit != Type::Duration {
                return Err(Diagnostic::at(sizes[0].span, "a session's gap must be a duration, such as `30m`"));
            }
            return Ok((WindowShape::Session { gap }, unit));
        }
        let (size, unit) = self.bind_size(&sizes[0], "a window's size")?;
        let Some(step) = sizes.get(1) else { return Ok((WindowShape::Sliding(Sliding { size, every: size }), unit)) };
        let (every, step_unit) = self.bind_size(step, "a window's step")?;
        if step_unit != unit {
            return Err(Diagnostic::at(step.span, "a window's size and step must both be ints, or both durations")
                .help("ints count rows, as in `sliding(100, 10)`, and durations time, as in `sliding(10m, 1m)`"));
        }
        Ok((sliding_shape(size, every, step.span)?, unit))
    }

    fn bind_size(&mut self, written: &ast::Expr, what: &str) -> Result<(i64, Type), Diagnostic> {
        let size = self.exprs().bind(written, Scope::Constant)?;
        let wrong = |problem: &str| Err(Diagnostic::at(size.span, format!("{what} {problem}")));
        match constant(&size, &size.ty, what)? {
            Value::Int(..=0) | Value::Duration(..=0) => wrong("must be more than zero"),
            Value::Duration(micros) if micros > MAX_SPAN_DAYS * MICROS_PER_DAY => {
                wrong(&format!("must be at most {MAX_SPAN_DAYS}d"))
            }
            Value::Int(amount) | Value::Duration(amount) => Ok((amount, size.ty.clone())),
            _ => Err(mistyped(&size, what, "int or a duration").help("write `100` for rows, or `10s` for time")),
        }
    }

    /// In microseconds, if the option is given.
    pub fn bind_duration_option(&mut self, written: Option<&ast::Expr>, what: &str) -> Result<Option<i64>, Diagnostic> {
        let Some(written) = written else { return Ok(None) };
        match constant(&self.exprs().bind(written, Scope::Constant)?, &Type::Duration, what)? {
            Value::Duration(micros @ 0..) => Ok(Some(micros)),
            _ => Err(Diagnostic::at(written.span, format!("{what} cannot be negative"))),
        }
    }

    pub(super) fn bind_timestamp(&mut self, stream: &Stream, on: &ast::Expr, what: &str) -> Result<Expr, Diagnostic> {
        let on = text_as_time(self.bind_on(stream, on)?, &self.plan.fields);
        let help = match &on.ty {
            Type::String => Some("read it with `timestamp(…)`"),
            ty if ty.is_number() => Some("for seconds since 1970, use `from_unix(…)`"),
            _ => None,
        };
        let error = mistyped(&on, what, "timestamp").maybe_help(help);
        expect(on, &Type::Timestamp, "").map_err(|_| error)
    }
}
