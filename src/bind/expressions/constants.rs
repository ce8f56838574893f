//! What is settled before any row is read: types as a program writes them, and the values of params.

use super::coerce::{type_beside, widen};
use super::definitions::check_distinct;
use super::expr::{ExprBinder, Scope};
use crate::compute::parse;
use crate::data::{Field, MAX_DECIMAL_DIGITS, Type, Value};
use crate::plan::{Expr, describe};
use crate::support::diagnostic::{Diagnostic, Span, name_list, nearest};
use crate::syntax::ast::{self, ExprKind, Literal, Name, Statement};
use crate::{eval, syntax};

const SIMPLE_TYPES: [Type; 7] =
    [Type::Bool, Type::Int, Type::Float, Type::String, Type::Date, Type::Timestamp, Type::Duration];

/// A type is parsed as an expression, since it stands where one could: `{tags: [string]}`.
pub fn type_of(expr: &ast::Expr) -> Result<Type, Diagnostic> {
    let wrong = |message: String| {
        Diagnostic::at(expr.span, message)
            .help("the types are bool, int, float, decimal(P, S), string, date, timestamp, duration, [T] and {name: T}")
    };
    match &expr.kind {
        ExprKind::Name(name) => {
            let names = SIMPLE_TYPES.map(|ty| ty.to_string());
            let position = names.iter().position(|known| known == name);
            let meant = usual_type(name).or_else(|| nearest(name, names.iter().map(String::as_str)));
            let unknown =
                || wrong(format!("`{name}` is not a type")).maybe_help(meant.map(|it| format!("did you mean `{it}`?")));
            position.map(|position| SIMPLE_TYPES[position].clone()).ok_or_else(unknown)
        }
        ExprKind::List(elements) if elements.len() == 1 => Ok(Type::list(type_of(&elements[0])?)),
        ExprKind::Record(fields) => {
            check_distinct(fields.iter().map(|(name, _)| name))?;
            let fields = fields.iter().map(|(name, ty)| Ok(Field::new(&name.text, type_of(ty)?)));
            Ok(Type::record(fields.collect::<Result<Vec<_>, Diagnostic>>()?))
        }
        ExprKind::Call(name, arguments) if name.text == "decimal" && arguments.named.is_empty() => {
            let int = |expr: &ast::Expr| {
                if let ExprKind::Literal(Literal::Int(value)) = expr.kind { i64::try_from(value).ok() } else { None }
            };
            match arguments.positional.iter().map(int).collect::<Vec<_>>()[..] {
                [Some(precision), Some(scale)] => decimal_type(precision, scale, expr.span),
                _ => Err(wrong("a decimal type takes two numbers, as in `decimal(9, 2)`".into())),
            }
        }
        _ => Err(wrong("this is not a type".into())),
    }
}

/// The type that other languages mean by a name.
fn usual_type(name: &str) -> Option<&'static str> {
    Some(match name.to_lowercase().as_str() {
        "text" | "varchar" | "str" | "utf8" => "string",
        "integer" | "bigint" | "long" | "int32" | "int64" | "i64" => "int",
        "double" | "real" | "number" | "float64" | "f64" => "float",
        "decimal" | "numeric" => "decimal(18, 2)",
        "boolean" => "bool",
        "datetime" | "timestamptz" => "timestamp",
        "interval" => "duration",
        _ => return None,
    })
}

pub fn decimal_type(precision: i64, scale: i64, span: Span) -> Result<Type, Diagnostic> {
    if (1..=MAX_DECIMAL_DIGITS.into()).contains(&precision) && (0..=precision).contains(&scale) {
        return Ok(Type::Decimal { precision: precision as u8, scale: scale as u8 });
    }
    Err(Diagnostic::at(span, format!("in `decimal(P, S)`, P is from 1 to {MAX_DECIMAL_DIGITS} and S from 0 to P")))
}

pub fn check_param_names(statements: &[Statement], params: &[(String, String)]) -> Result<(), Diagnostic> {
    let declared = || {
        statements.iter().filter_map(|statement| {
            if let Statement::Param { name, .. } = statement { Some(name.text.as_str()) } else { None }
        })
    };
    let Some((unknown, _)) = params.iter().find(|(given, _)| !declared().any(|name| name == given)) else {
        return Ok(());
    };
    let known = declared().next().map(|_| format!("its params are {}", name_list(declared())));
    Err(Diagnostic::new(format!("the program has no param `{unknown}`")).suggest(unknown, declared()).maybe_help(known))
}

impl ExprBinder<'_> {
    /// The constant that `$name` stands for.
    pub fn param(
        &mut self,
        name: &Name,
        ty: Option<&ast::Expr>,
        default: Option<&ast::Expr>,
        given: Option<&str>,
    ) -> Result<Expr, Diagnostic> {
        let default = default.map(|default| self.bind(default, Scope::Constant)).transpose()?;
        let ty = match (ty, &default) {
            (Some(ty), _) => type_of(ty)?,
            (None, Some(default)) if default.ty != Type::Null => default.ty.clone(),
            (None, _) => Type::String,
        };
        let default = default.map(|default| {
            let error =
                Diagnostic::at(default.span, format!("the default of `{}` must be a constant of type {ty}", name.text));
            settle(default, &ty)?.ok_or(error)
        });
        let Some(text) = given else {
            let help = format!("give it one with --param {}=VALUE", name.text);
            return default.unwrap_or_else(|| {
                Err(Diagnostic::at(name.span, format!("the param `{}` has no value", name.text)).help(help))
            });
        };
        default.transpose()?;
        self.read_param(text, &ty, name.span).ok_or_else(|| {
            Diagnostic::at(name.span, format!("the param `{}` is of type {ty}, which {text:?} is not", name.text))
        })
    }

    pub fn read_param(&mut self, text: &str, ty: &Type, span: Span) -> Option<Expr> {
        if !matches!(ty, Type::List(_) | Type::Record(_)) {
            return Some(Expr::literal(read_scalar(text, ty)?, ty.clone(), span));
        }
        let written =
            self.bind(&syntax::parse_expression(text)?, Scope::Constant).ok().filter(|expr| !expr.has_secret())?;
        Some(Expr { span, ..settle(written, ty).ok()?? })
    }
}

/// A constant as a literal of this type, if it can be one.
fn settle(expr: Expr, ty: &Type) -> Result<Option<Expr>, Diagnostic> {
    if !expr.is_constant() || expr.has_secret() {
        return Ok(Some(expr).filter(|expr| expr.is_constant() && expr.ty == *ty));
    }
    let (exact, span) = (type_beside(&expr, ty), expr.span);
    let value = eval::constant(&widen(expr, &exact))?;
    Ok(convert(&value, &exact, ty).map(|value| Expr::literal(value, ty.clone(), span)))
}

/// Widens a value, or reads a string as a time, provided that nothing is lost.
fn convert(value: &Value, from: &Type, to: &Type) -> Option<Value> {
    match (value, from, to) {
        _ if from == to || value.is_null() => Some(value.clone()),
        (Value::String(text), _, Type::Date | Type::Timestamp) => read_scalar(text, to),
        (Value::Date(days), _, Type::Timestamp) => {
            Some(Value::Timestamp(i64::from(*days) * crate::data::MICROS_PER_DAY))
        }
        (Value::Int(_) | Value::Decimal(_), _, Type::Float | Type::Decimal { .. }) => {
            read_scalar(&describe::value(value, from), to)
        }
        (Value::List(elements), Type::List(from), Type::List(to)) => {
            elements.iter().map(|element| convert(element, from, to)).collect::<Option<_>>().map(Value::List)
        }
        (Value::Record(parts), Type::Record(from), Type::Record(to)) if from.len() == to.len() => {
            let part = |field: &Field| {
                let position = from.iter().position(|own| own.name == field.name)?;
                convert(&parts[position], &from[position].ty, &field.ty)
            };
            to.iter().map(part).collect::<Option<_>>().map(Value::Record)
        }
        _ => None,
    }
}

fn read_scalar(text: &str, ty: &Type) -> Option<Value> {
    let bytes = text.as_bytes();
    let number = text.replace('_', "").into_bytes();
    match ty {
        Type::Bool => parse::parse_bool(bytes).map(Value::Bool),
        Type::Int => parse::parse_int(&number).map(Value::Int),
        Type::Float => parse::parse_float(&number).map(Value::Float),
        Type::Decimal { precision, scale } => parse::parse_decimal(&number, *precision, *scale).map(Value::Decimal),
        Type::String => Some(Value::String(text.into())),
        Type::Date => parse::parse_date(bytes).map(Value::Date),
        Type::Timestamp => parse::parse_timestamp(bytes).map(Value::Timestamp),
        Type::Duration => parse::parse_duration(bytes).map(Value::Duration),
        Type::Null | Type::List(_) | Type::Record(_) => None,
    }
}
