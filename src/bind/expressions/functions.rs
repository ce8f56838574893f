//! The signatures of the built-in functions.

use std::ops::RangeInclusive;

use super::coerce::{expect, mistyped, unify, widen};
use super::constants::{decimal_type, type_of};
use super::expr::{ExprBinder, Scope, check_count};
use super::operators::value_and_list;
use crate::compute::functions::{CalendarUnit, Function, TimePart, Zone, capture_names, check_constants};
use crate::data::{Field, Type, Value};
use crate::eval;
use crate::plan::{Context, Expr, ExprOp};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::support::secrets;
use crate::syntax::ast::{Arguments, Name};

#[rustfmt::skip]
pub const NAMES: &[&str] = &[
    "try", "int", "float", "decimal", "bool", "string", "date", "timestamp", "parse_json", "to_json",
    "lower", "upper", "trim", "length", "substring", "contains", "starts_with", "ends_with", "replace", "split", "join",
    "matches", "extract", "extract_all", "captures", "replace_all",
    "abs", "round", "floor", "ceil", "sqrt", "ln", "exp", "pow", "least", "greatest", "range",
    "year", "month", "day", "hour", "minute", "second", "weekday", "truncate", "format_time", "from_unix", "to_unix",
    "txid", "partition_index", "partition_count", "env",
];

#[rustfmt::skip]
const ZONED: &[&str] = &["date", "timestamp", "year", "month", "day", "hour", "minute", "second", "weekday", "truncate", "format_time"];

/// What to write for a function of another language.
pub fn habit(name: &str) -> Option<&'static str> {
    Some(match name.to_lowercase().replace('_', "").as_str() {
        "coalesce" | "ifnull" | "nvl" | "fillna" | "fillnull" => "write `a ?? b`",
        "nullif" => "write `if a == b then null else a`",
        "concat" | "format" => "join strings with `+`",
        "len" | "size" | "strlen" | "charlength" | "cardinality" => "did you mean `length`?",
        "substr" | "left" | "right" | "slice" => "write `substring(s, start, length)`, which counts from 0",
        "lcase" | "tolower" | "tolowercase" | "lowercase" => "did you mean `lower`?",
        "ucase" | "toupper" | "touppercase" | "uppercase" => "did you mean `upper`?",
        "strip" => "did you mean `trim`?",
        "splitpart" | "stringsplit" => "write `split(s, separator)`, and `[0]` after it for the first part",
        "regexpmatches" | "regexplike" | "like" => "did you mean `matches`?",
        "regexpextract" => "did you mean `extract`?",
        "regexpreplace" => "did you mean `replace_all`?",
        "mean" | "average" => "did you mean `avg`?",
        "std" | "stdev" | "stddevsamp" => "did you mean `stddev`?",
        "var" | "varsamp" => "did you mean `variance`?",
        "percentile" | "percentilecont" | "quantilecont" => "write `quantile(x, 0.9)`",
        "nunique" | "distinctcount" | "distinct" => "did you mean `count_distinct`?",
        "approxcountdistinct" => "did you mean `approx_distinct`?",
        "list" | "arrayagg" | "collectlist" => "did you mean `collect`?",
        "stringagg" | "groupconcat" | "listagg" => "write `join(collect(x), separator)`",
        "argmax" | "argmin" | "maxby" | "minby" => "`max_by` and `min_by` are operators: `group_by key | max_by x`",
        "unnest" | "explode" => "write `each x in LIST`",
        "cast" | "trycast" | "convert" => "convert with `int(x)`, `float(x)`, `string(x)`, `date(x)` and the like",
        "str" | "tostring" | "text" => "did you mean `string`?",
        "integer" | "toint" | "long" => "did you mean `int`?",
        "double" | "tofloat" => "did you mean `float`?",
        "log" => "`ln` is the natural logarithm; for base 10, write `ln(x) / ln(10)`",
        "mod" => "write `a % b`",
        "datetrunc" | "timebucket" => "write `truncate(t, \"month\")` or `truncate(t, 1h)`",
        "datediff" => "subtract the times, and divide by a unit: `(a - b) / 1d`",
        "dateadd" => "add a duration: `t + 7d`",
        "datepart" => "use `year`, `month`, `day`, `hour`, `minute`, `second` or `weekday`",
        "strftime" | "dateformat" | "tochar" => "did you mean `format_time`?",
        "strptime" | "todate" | "totimestamp" => "write `date(text, format)` or `timestamp(text, format)`",
        "now" | "today" | "currentdate" => "a program does not read the clock: pass the time as a `param`",
        "isnull" | "isna" => "write `x is null`",
        "iif" | "when" | "ifelse" => "write `if C then A else B`",
        _ => return None,
    })
}

impl ExprBinder<'_> {
    pub fn bind_builtin(
        &mut self,
        name: &Name,
        arguments: &Arguments,
        span: Span,
        scope: Scope,
    ) -> Result<Expr, Diagnostic> {
        let name = name.text.as_str();
        let mut zone = None;
        for (option, value) in &arguments.named {
            if option.text != "zone" || !ZONED.contains(&name) || zone.is_some() {
                return Err(Diagnostic::at(option.span, format!("`{name}` has no such option as `{}`", option.text)));
            }
            zone = Some((constant_text(&self.bind(value, scope)?, "a zone")?.into(), value.span));
        }
        let call = if name == "parse_json" {
            check_count(name, arguments.positional.len(), 2..=2, span)?;
            let text = expect(self.bind(&arguments.positional[0], scope)?, &Type::String, "`parse_json`")?;
            Expr::call(Function::ParseJson, vec![text], type_of(&arguments.positional[1])?, span)
        } else {
            let args = self.bind_all(&arguments.positional, scope)?;
            if let Some(unknown) = self.unknown_among(&args).filter(|_| name == "truncate") {
                return Ok(unknown);
            }
            Call { name, args, zone: zone.clone().map(|(zone, _)| zone), span }.resolve()?
        };
        if let ExprOp::Call(function) = &call.op {
            call.with_arguments(|args| check_constants(function, args)).map_err(
                |(position, message)| match position {
                    Some(position) if call.args[position].has_secret() => {
                        Diagnostic::at(call.args[position].span, "this is not valid here")
                    }
                    Some(position) => Diagnostic::at(call.args[position].span, message),
                    None => Diagnostic::at(zone.map_or(span, |(_, span)| span), message),
                },
            )?;
        }
        remember_if_secret(&call);
        Ok(call)
    }
}

/// Text that is computed from a secret is one too.
fn remember_if_secret(call: &Expr) {
    if secrets::are_in_use()
        && call.has_secret()
        && call.is_constant()
        && let Ok(Value::String(text)) = eval::constant(call)
    {
        secrets::remember(&text);
    }
}

/// The value of an argument that must be known before any row is read. `what` it is, as in "a zone".
pub fn constant(expr: &Expr, ty: &Type, what: &str) -> Result<Value, Diagnostic> {
    let expr = expect(expr.clone(), ty, what)?;
    if !expr.is_constant() {
        return Err(Diagnostic::at(expr.span, format!("{what} must be a constant")));
    }
    Some(eval::constant(&expr)?).filter(|value| !value.is_null()).ok_or_else(|| {
        Diagnostic::at(expr.span, format!("{what} cannot be null"))
            .maybe_help(expr.has_secret().then_some("`env` gives null for a variable that is not set"))
    })
}

pub fn constant_text(expr: &Expr, what: &str) -> Result<String, Diagnostic> {
    Ok(constant(expr, &Type::String, what)?.as_str().unwrap_or_default().to_owned())
}

pub fn constant_int(expr: &Expr, what: &str) -> Result<i64, Diagnostic> {
    Ok(constant(expr, &Type::Int, what)?.as_int().unwrap_or_default())
}

struct Call<'a> {
    name: &'a str,
    args: Vec<Expr>,
    zone: Zone,
    span: Span,
}

impl Call<'_> {
    fn resolve(self) -> Result<Expr, Diagnostic> {
        use Function::*;
        use Type::{Bool, Float, Int, String as Text};
        let texts = || Type::list(Text);
        let first = self.args.first().map_or(Type::Null, |arg| arg.ty.clone());
        match self.name {
            "try" => self.count(1..=1).map(|()| Expr::new(ExprOp::Try, self.args, first, self.span)),
            "int" => self.convert(Int),
            "float" => self.convert(Float),
            "bool" => self.convert(Bool),
            "string" => self.convert(Text),
            "decimal" => self.decimal(),
            "date" => self.read_time(ToDate, Type::Date),
            "timestamp" => self.read_time(ToTimestamp, Type::Timestamp),
            "to_json" => self.fixed(ToJson, &[first], Text),

            "lower" => self.fixed(Lower, &[Text], Text),
            "upper" => self.fixed(Upper, &[Text], Text),
            "trim" => self.fixed(Trim, &[Text], Text),
            "length" if matches!(first, Type::List(_)) => self.fixed(Length, &[first], Int),
            "length" => self.fixed(Length, &[Text], Int),
            "substring" => self.last_optional(Substring, &[Text, Int, Int], Text),
            "contains"
                if matches!(first, Type::List(_))
                    || self.args.get(1).is_some_and(|part| first == Type::Null && part.ty != Text) =>
            {
                self.list_contains()
            }
            "contains" => self.fixed(Contains, &[Text, Text], Bool),
            "starts_with" => self.fixed(StartsWith, &[Text, Text], Bool),
            "ends_with" => self.fixed(EndsWith, &[Text, Text], Bool),
            "replace" => self.fixed(Replace, &[Text, Text, Text], Text),
            "split" => self.last_optional(Split, &[Text, Text], texts()),
            "join" => self.fixed(Join, &[texts(), Text], Text),

            "matches" => self.fixed(Matches, &[Text, Text], Bool),
            "extract" => self.fixed(Extract, &[Text, Text], Text),
            "extract_all" => self.fixed(ExtractAll, &[Text, Text], texts()),
            "captures" => self.captures(),
            "replace_all" => self.fixed(ReplaceAll, &[Text, Text, Text], Text),

            "abs" if first == Type::Duration => self.fixed(Abs, &[Type::Duration], first),
            "abs" => self.on_number(Abs, 1),
            "round" => self.on_number(Round, 2),
            "floor" => self.on_number(Floor, 1),
            "ceil" => self.on_number(Ceil, 1),
            "sqrt" => self.fixed(Sqrt, &[Float], Float),
            "ln" => self.fixed(Ln, &[Float], Float),
            "exp" => self.fixed(Exp, &[Float], Float),
            "pow" => self.fixed(Pow, &[Float, Float], Float),
            "least" => self.extreme(Least),
            "greatest" => self.extreme(Greatest),
            "range" => self.range(),

            "year" => self.time_part(self::TimePart::Year),
            "month" => self.time_part(self::TimePart::Month),
            "day" => self.time_part(self::TimePart::Day),
            "hour" => self.time_part(self::TimePart::Hour),
            "minute" => self.time_part(self::TimePart::Minute),
            "second" => self.time_part(self::TimePart::Second),
            "weekday" => self.time_part(self::TimePart::Weekday),
            "truncate" => self.truncate(),
            "format_time" => self.on_time(FormatTime, &[Text], Text),
            "from_unix" if first.is_number() => self.fixed(FromUnix, &[first], Type::Timestamp),
            "from_unix" => self.fixed(FromUnix, &[Float], Type::Timestamp),
            "to_unix" => self.fixed(ToUnix, &[Type::Timestamp], Float),

            "txid" => self.context(Context::Txid),
            "partition_index" => self.context(Context::PartitionIndex),
            "partition_count" => self.context(Context::PartitionCount),
            "env" => self.env(),
            name => unreachable!("`{name}` is in NAMES, so it has a signature"),
        }
    }

    fn who(&self) -> String {
        format!("`{}`", self.name)
    }

    fn count(&self, counts: RangeInclusive<usize>) -> Result<(), Diagnostic> {
        check_count(self.name, self.args.len(), counts, self.span)
    }

    fn fixed(self, function: Function, types: &[Type], result: Type) -> Result<Expr, Diagnostic> {
        self.count(types.len()..=types.len())?;
        let who = self.who();
        let args = self.args.into_iter().zip(types).map(|(arg, ty)| expect(arg, ty, &who));
        Ok(Expr::call(function, args.collect::<Result<_, _>>()?, result, self.span))
    }

    fn last_optional(self, function: Function, types: &[Type], result: Type) -> Result<Expr, Diagnostic> {
        self.count(types.len() - 1..=types.len())?;
        let given = self.args.len();
        self.fixed(function, &types[..given], result)
    }

    fn convert(mut self, result: Type) -> Result<Expr, Diagnostic> {
        self.count(1..=1)?;
        let value = self.args.remove(0);
        let (is_allowed, wanted) = match (&result, &value.ty) {
            (Type::String, _) | (_, Type::Null | Type::Bool | Type::Int | Type::String) => (true, ""),
            (Type::Bool, _) => (false, "string or an int"),
            (_, ty) => (ty.is_number(), "number, a bool or a string"),
        };
        if !is_allowed {
            let help = matches!(value.ty, Type::Date | Type::Timestamp | Type::Duration)
                .then_some("for seconds, use `to_unix(t)` or `d / 1s`");
            return Err(mistyped(&value, &self.who(), wanted).maybe_help(help));
        }
        // A literal's own digits are converted, not the float nearest to them.
        let exact = super::coerce::type_beside(&value, &result);
        Ok(Expr::call(Function::Convert, vec![widen(value, &exact)], result, self.span))
    }

    fn decimal(mut self) -> Result<Expr, Diagnostic> {
        self.count(3..=3).map_err(|error| error.help("write `decimal(x, digits, digits after the point)`"))?;
        let sizes = self.args.split_off(1);
        let ty = decimal_type(constant_int(&sizes[0], "a precision")?, constant_int(&sizes[1], "a scale")?, self.span)?;
        self.convert(ty)
    }

    fn read_time(self, function: fn(Zone) -> Function, result: Type) -> Result<Expr, Diagnostic> {
        self.count(1..=2)?;
        let function = function(self.zone.clone());
        match self.args[0].ty.clone() {
            time @ (Type::Date | Type::Timestamp) if self.args.len() == 1 => self.fixed(function, &[time], result),
            ty if ty.is_number() => {
                Err(mistyped(&self.args[0], &self.who(), "string").help("for seconds since 1970, use `from_unix`"))
            }
            _ => self.last_optional(function, &[Type::String, Type::String], result),
        }
    }

    fn list_contains(mut self) -> Result<Expr, Diagnostic> {
        self.count(2..=2)?;
        let (value, list) = value_and_list(self.args.remove(1), self.args.remove(0), "`contains`")?;
        Ok(Expr::call(Function::Contains, vec![list, value], Type::Bool, self.span))
    }

    fn captures(mut self) -> Result<Expr, Diagnostic> {
        self.count(2..=2)?;
        let (pattern, span) = (constant_text(&self.args[1], "the regex of `captures`")?, self.args[1].span);
        let fields = capture_names(&pattern).into_iter().map(|name| Field::new(name, Type::String));
        if !self.args[1].has_secret() {
            self.args[1] = Expr::literal(Value::String(pattern.into()), Type::String, span);
        }
        self.fixed(Function::Captures, &[Type::String, Type::String], Type::record(fields))
    }

    fn on_number(self, function: Function, most_arguments: usize) -> Result<Expr, Diagnostic> {
        self.count(1..=most_arguments)?;
        let ty = self.args[0].ty.clone();
        if !ty.is_number() && ty != Type::Null {
            return Err(mistyped(&self.args[0], &self.who(), "number"));
        }
        // Rounding up can add a digit, and every computed decimal has room for it.
        let result = if let Type::Decimal { scale, .. } = ty { Type::wide_decimal(scale) } else { ty.clone() };
        self.last_optional(function, &[ty, Type::Int], result)
    }

    fn extreme(self, function: Function) -> Result<Expr, Diagnostic> {
        self.count(1..=usize::MAX)?;
        let what = format!("the arguments of {}", self.who());
        let (args, ty) = unify(self.args, &what)?;
        Ok(Expr::call(function, args, ty, self.span))
    }

    fn range(mut self) -> Result<Expr, Diagnostic> {
        self.count(1..=2)?;
        if self.args.len() == 1 {
            self.args.insert(0, Expr::literal(Value::Int(0), Type::Int, self.span));
        }
        self.fixed(Function::Range, &[Type::Int, Type::Int], Type::list(Type::Int))
    }

    /// The type of a first argument that must be a date or a timestamp.
    fn time_type(&self) -> Type {
        if self.args.first().is_some_and(|time| time.ty == Type::Date) { Type::Date } else { Type::Timestamp }
    }

    fn on_time(self, function: impl FnOnce(Zone) -> Function, rest: &[Type], result: Type) -> Result<Expr, Diagnostic> {
        let (function, types) = (function(self.zone.clone()), [&[self.time_type()], rest].concat());
        self.fixed(function, &types, result)
    }

    fn time_part(self, part: TimePart) -> Result<Expr, Diagnostic> {
        self.on_time(|zone| Function::TimePart(part, zone), &[], Type::Int)
    }

    fn truncate(mut self) -> Result<Expr, Diagnostic> {
        self.count(2..=2)?;
        let result = self.time_type();
        if self.args[1].ty != Type::String {
            return self.on_time(Function::Truncate, &[Type::Duration], result);
        }
        let unit = self.args.remove(1);
        let unit = match constant_text(&unit, "a named unit")?.as_str() {
            "week" => CalendarUnit::Week,
            "month" => CalendarUnit::Month,
            "quarter" => CalendarUnit::Quarter,
            "year" => CalendarUnit::Year,
            _ => {
                let help = r#"a unit is a duration, such as `1d` or `15m`, or "week", "month", "quarter" or "year""#;
                return Err(Diagnostic::at(unit.span, "this is not a unit of time").help(help));
            }
        };
        self.on_time(|zone| Function::TruncateTo(unit, zone), &[], result)
    }

    fn context(self, context: Context) -> Result<Expr, Diagnostic> {
        self.count(0..=0)?;
        Ok(Expr::new(ExprOp::Context(context), Vec::new(), Type::Int, self.span))
    }

    fn env(self) -> Result<Expr, Diagnostic> {
        self.count(1..=1)?;
        let name = constant_text(&self.args[0], "the name of a variable")?;
        let value = match secrets::read(&name) {
            Ok(text) => Value::String(text.into()),
            Err(std::env::VarError::NotPresent) => Value::Null,
            Err(_) => return Err(Diagnostic::at(self.span, format!("the variable {name} is not valid UTF-8"))),
        };
        Ok(Expr::new(ExprOp::Secret { name: name.into(), value }, Vec::new(), Type::String, self.span))
    }
}
