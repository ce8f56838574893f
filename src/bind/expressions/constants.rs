//! What is known before any row is read: constant arguments, types as a program writes them, and the values of params.

use super::coerce::{expect, type_beside, widen};
use super::definitions::check_distinct;
use super::expr::{ExprBinder, Scope};
use super::hints;
use crate::compute::parse;
use crate::compute::signature::decimal_type;
use crate::data::{Field, MICROS_PER_DAY, Type, Value};
use crate::plan::{Expr, describe};
use crate::support::diagnostic::{Diagnostic, Span, name_list, nearest};
use crate::syntax::ast::{self, ExprKind, Literal, Name, Statement};
use crate::{eval, syntax};

const SIMPLE_TYPES: [Type; 7] =
    [Type::Bool, Type::Int, Type::Float, Type::String, Type::Date, Type::Timestamp, Type::Duration];

/// The value of an argument that must be known before any row is read. `what` it is, as in "a zone".
pub fn constant(expr: &Expr, ty: &Type, what: &str) -> Result<Value, Diagnostic> {
    let expr = expect(expr.clone(), ty, what)?;
    if !expr.is_constant() {
        return Err(Diagnostic::at(expr.span, format!("{what} must be a constant")));
    }
    let value = eval::constant(&expr)?;
    if !value.is_null() {
        return Ok(value);
    }
    let error = Diagnostic::at(expr.span, format!("{what} cannot be null"));
    Err(if expr.has_secret() { error.help("`env` gives null for a variable that is not set") } else { error })
}

pub fn constant_text(expr: &Expr, what: &str) -> Result<String, Diagnostic> {
    Ok(constant(expr, &Type::String, what)?.as_str().unwrap_or_default().to_owned())
}

pub fn constant_int(expr: &Expr, what: &str) -> Result<i64, Diagnostic> {
    Ok(constant(expr, &Type::Int, what)?.as_int().unwrap_or_default())
}

/// A type is parsed as an expression, since it stands where one could: `{tags: [string]}`.
pub fn type_of(expr: &ast::Expr) -> Result<Type, Diagnostic> {
    let wrong = |message: String| {
        Diagnostic::at(expr.span, message)
            .help("the types are bool, int, float, decimal(P, S), string, date, timestamp, duration, [T] and {name: T}")
    };
    match &expr.kind {
        ExprKind::Name(name) => {
            let names = SIMPLE_TYPES.map(|ty| ty.to_string());
            if let Some(position) = names.iter().position(|known| known == name) {
                return Ok(SIMPLE_TYPES[position].clone());
            }
            let meant = hints::for_type(name).or_else(|| nearest(name, names.iter().map(String::as_str)));
            Err(wrong(format!("`{name}` is not a type"))
                .maybe_help(meant.map(|meant| format!("did you mean `{meant}`?"))))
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

/// Refuses a `--param` that the program does not declare.
pub fn check_param_names(statements: &[Statement], params: &[(String, String)]) -> Result<(), Diagnostic> {
    let mut declared = Vec::new();
    for statement in statements {
        if let Statement::Param { name, .. } = statement {
            declared.push(name.text.as_str());
        }
    }
    let Some((unknown, _)) = params.iter().find(|(given, _)| !declared.contains(&given.as_str())) else {
        return Ok(());
    };
    let error = Diagnostic::new(format!("the program has no param `{unknown}`")).suggest(unknown, declared.clone());
    Err(if declared.is_empty() { error } else { error.help(format!("its params are {}", name_list(declared))) })
}

impl ExprBinder<'_> {
    /// The type of `$name`, and the constant that it stands for if it has a value.
    pub fn param(
        &mut self,
        name: &Name,
        ty: Option<&ast::Expr>,
        default: Option<&ast::Expr>,
        given: Option<&str>,
    ) -> Result<(Type, Option<Expr>), Diagnostic> {
        let default = default.map(|default| self.bind(default, Scope::Constant)).transpose()?;
        let ty = match (ty, &default) {
            (Some(ty), _) => type_of(ty)?,
            (None, Some(default)) if default.ty != Type::Null => default.ty.clone(),
            (None, _) => Type::String,
        };
        // A wrong default is an error even if a value is given.
        let default = default.map(|default| typed_default(name, default, &ty)).transpose()?;
        let Some(text) = given else { return Ok((ty, default)) };
        match self.read_param(text, &ty, name.span) {
            Some(value) => Ok((ty, Some(value))),
            None => Err(Diagnostic::at(
                name.span,
                format!("the param `{}` is of type {ty}, which {text:?} is not", name.text),
            )),
        }
    }

    pub fn param_of_test(&mut self, name: &Name, ty: &Type, written: &ast::Expr) -> Result<Expr, Diagnostic> {
        let value = constant_of_type(self.bind(written, Scope::Constant)?, ty)?;
        value.ok_or_else(|| {
            Diagnostic::at(written.span, format!("the param `{}` is of type {ty}, which this is not", name.text))
                .related(name.span, "it is declared here")
        })
    }

    /// Reads text that is given from outside the program. A list or a record is written as in a program.
    pub fn read_param(&mut self, text: &str, ty: &Type, span: Span) -> Option<Expr> {
        if !matches!(ty, Type::List(_) | Type::Record(_)) {
            return Some(Expr::literal(read_scalar(text, ty)?, ty.clone(), span));
        }
        let written = self.bind(&syntax::parse_expression(text)?, Scope::Constant).ok()?;
        if written.has_secret() {
            return None;
        }
        let Ok(Some(literal)) = constant_of_type(written, ty) else { return None };
        Some(Expr { span, ..literal })
    }
}

fn typed_default(name: &Name, default: Expr, ty: &Type) -> Result<Expr, Diagnostic> {
    let span = default.span;
    constant_of_type(default, ty)?
        .ok_or_else(|| Diagnostic::at(span, format!("the default of `{}` must be a constant of type {ty}", name.text)))
}

/// A constant as a literal of this type, if it can be one. A secret stays as it is written, so that plans hide it.
pub fn constant_of_type(expr: Expr, ty: &Type) -> Result<Option<Expr>, Diagnostic> {
    if !expr.is_constant() {
        return Ok(None);
    }
    if expr.has_secret() {
        return Ok(if expr.ty == *ty { Some(expr) } else { None });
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
        (Value::Date(days), _, Type::Timestamp) => Some(Value::Timestamp(i64::from(*days) * MICROS_PER_DAY)),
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
