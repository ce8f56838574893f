//! The arguments and options of sources, sinks and stores.

use crate::bind::Binder;
use crate::bind::expressions::coerce::expect;
use crate::bind::expressions::constants::{constant_text, type_of};
use crate::bind::expressions::definitions::check_distinct;
use crate::bind::expressions::expr::{Scope, check_count};
use crate::data::{Field, Type, Value};
use crate::eval;
use crate::plan::Expr;
use crate::support::diagnostic::{Diagnostic, name_list};
use crate::syntax::ast::{self, Arguments, Endpoint, Name};

/// An error for a name that is none of the known ones, which it suggests or lists.
pub fn unknown(name: &Name, message: String, known: &[&str]) -> Diagnostic {
    let error = Diagnostic::at(name.span, message).suggest(&name.text, known.iter().copied());
    let choices = if known.is_empty() { None } else { Some(name_list(known.iter().copied())) };
    error.maybe_help(choices.map(|choices| format!("the choices are {choices}")))
}

/// An error that points at an option's value.
pub fn option_error(endpoint: &Endpoint, name: &str, message: &str) -> Diagnostic {
    Diagnostic::at(option(endpoint, name).map_or(endpoint.span, |value| value.span), message)
}

/// Checks how many arguments a source, sink or store is given, and the names of its options.
pub fn checked<'a>(
    endpoint: &'a Endpoint,
    counts: std::ops::RangeInclusive<usize>,
    options: &[&str],
) -> Result<&'a Arguments, Diagnostic> {
    let name = &endpoint.name.text;
    let needs_brackets = || Diagnostic::at(endpoint.span, format!("`{name}` needs brackets: `{name}(…)`"));
    let arguments = endpoint.arguments.as_ref().ok_or_else(needs_brackets)?;
    check_count(name, arguments.positional.len(), counts, endpoint.span)?;
    check_distinct(arguments.named.iter().map(|(option, _)| option))?;
    match arguments.named.iter().find(|(option, _)| !options.contains(&option.text.as_str())) {
        Some((option, _)) => Err(unknown(option, format!("`{name}` has no option `{}`", option.text), options)),
        None => Ok(arguments),
    }
}

pub fn option<'a>(endpoint: &'a Endpoint, name: &str) -> Option<&'a ast::Expr> {
    endpoint.arguments.as_ref()?.named.iter().find(|(option, _)| option.text == name).map(|(_, value)| value)
}

/// An option that lists fields with their types.
pub fn fields_option(endpoint: &Endpoint, name: &str) -> Result<Option<Vec<Field>>, Diagnostic> {
    let Some(written) = option(endpoint, name) else { return Ok(None) };
    match type_of(written)? {
        Type::Record(fields) => Ok(Some(fields.to_vec())),
        _ => {
            let message = format!("`{name}:` names fields and their types, as in `{{zip: string}}`");
            Err(Diagnostic::at(written.span, message))
        }
    }
}

impl Binder<'_> {
    pub fn bind_constant(&mut self, expr: &ast::Expr) -> Result<Expr, Diagnostic> {
        self.exprs().bind(expr, Scope::Constant)
    }

    /// `what` names the value in an error, as in "a path".
    pub fn bind_text(&mut self, expr: &ast::Expr, what: &str) -> Result<String, Diagnostic> {
        constant_text(&self.bind_constant(expr)?, what)
    }

    pub fn text_option(&mut self, endpoint: &Endpoint, name: &str) -> Result<Option<String>, Diagnostic> {
        option(endpoint, name).map(|text| self.bind_text(text, &format!("`{name}:`"))).transpose()
    }

    pub fn count_option(&mut self, endpoint: &Endpoint, name: &str) -> Result<Option<u64>, Diagnostic> {
        let count = |count| Ok(self.bind_count(count, &format!("`{name}:`"), 1..=i64::MAX)? as u64);
        option(endpoint, name).map(count).transpose()
    }

    pub fn value_option(&mut self, endpoint: &Endpoint, name: &str, ty: &Type) -> Result<Option<Value>, Diagnostic> {
        let Some(written) = option(endpoint, name) else { return Ok(None) };
        match eval::constant(&expect(self.bind_constant(written)?, ty, &format!("`{name}:`"))?)? {
            Value::Null => Err(Diagnostic::at(written.span, format!("`{name}:` cannot be null"))),
            value => Ok(Some(value)),
        }
    }

    pub fn flag_option(&mut self, endpoint: &Endpoint, name: &str) -> Result<Option<bool>, Diagnostic> {
        Ok(self.value_option(endpoint, name, &Type::Bool)?.map(|value| value == Value::Bool(true)))
    }
}
