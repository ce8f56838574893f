//! Binds a call of a built-in function, by what its definition says.

use std::env::VarError;

use super::coerce::expect;
use super::constants::constant_text;
use super::expr::{ExprBinder, Scope, check_count};
use super::signature::BuiltinCall;
use super::special_forms::{SPECIAL_FORMS, SpecialForm};
use crate::compute::functions::{Function, FunctionDef};
use crate::data::{Type, Value};
use crate::eval;
use crate::plan::{Expr, ExprOp};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::Arguments;

/// Anything built in that is called by name for each row.
#[derive(Clone, Copy)]
pub(super) enum BuiltinFunction {
    Kernel(&'static FunctionDef),
    Special(&'static SpecialForm),
}

impl BuiltinFunction {
    pub fn all() -> impl Iterator<Item = BuiltinFunction> {
        FunctionDef::all().map(BuiltinFunction::Kernel).chain(SPECIAL_FORMS.iter().map(BuiltinFunction::Special))
    }

    pub fn named(name: &str) -> Option<BuiltinFunction> {
        match FunctionDef::named(name) {
            Some(definition) => Some(BuiltinFunction::Kernel(definition)),
            None => SPECIAL_FORMS.iter().find(|form| form.name == name).map(BuiltinFunction::Special),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            BuiltinFunction::Kernel(definition) => definition.name,
            BuiltinFunction::Special(form) => form.name,
        }
    }

    /// How many of its first arguments are values, if a type follows them.
    pub fn values_before_type(self) -> Option<usize> {
        match self {
            BuiltinFunction::Kernel(definition) if definition.properties.takes_type => Some(definition.arity.end() - 1),
            BuiltinFunction::Kernel(_) | BuiltinFunction::Special(_) => None,
        }
    }

    fn takes_zone(self) -> bool {
        matches!(self, BuiltinFunction::Kernel(definition) if definition.properties.takes_zone)
    }
}

impl ExprBinder<'_> {
    pub(super) fn bind_builtin(
        &mut self,
        function: BuiltinFunction,
        arguments: &Arguments,
        span: Span,
        scope: Scope,
    ) -> Result<Expr, Diagnostic> {
        let zone = self.bind_zone(function, arguments, scope)?;
        let zone_span = arguments.named.first().map_or(span, |(_, zone)| zone.span);
        let mut call = match function {
            BuiltinFunction::Kernel(definition) => self.bind_kernel_call(definition, zone, arguments, span, scope)?,
            BuiltinFunction::Special(form) => {
                let values = self.bind_all(&arguments.positional, scope)?;
                check_count(form.name, values.len(), form.arity..=form.arity, span)?;
                (form.bind)(values, span)?
            }
        };
        check_constants(&call, zone_span)?;
        self.resolve_secrets(&mut call)?;
        self.apply_zone(call)
    }

    /// The value of `zone:`, the only option that a function can have.
    fn bind_zone(
        &mut self,
        function: BuiltinFunction,
        arguments: &Arguments,
        scope: Scope,
    ) -> Result<Option<Expr>, Diagnostic> {
        let mut zone = None;
        for (option, value) in &arguments.named {
            if option.text != "zone" || !function.takes_zone() || zone.is_some() {
                let message = format!("`{}` has no such option as `{}`", function.name(), option.text);
                return Err(Diagnostic::at(option.span, message));
            }
            zone = Some(expect(self.bind(value, scope)?, &Type::String, "a zone")?);
        }
        Ok(zone)
    }

    fn bind_kernel_call(
        &mut self,
        definition: &'static FunctionDef,
        zone: Option<Expr>,
        arguments: &Arguments,
        span: Span,
        scope: Scope,
    ) -> Result<Expr, Diagnostic> {
        let (written, properties) = (&arguments.positional, definition.properties);
        let check_arity = || {
            check_count(definition.name, written.len(), definition.arity.clone(), span)
                .map_err(|error| error.maybe_help(properties.arity_help))
        };
        let mut call = BuiltinCall::new(definition.name, Vec::new(), span);
        if properties.takes_type {
            // Only with the right number of arguments is it known which of them is the type.
            check_arity()?;
            call.arguments = self.bind_all(&written[..written.len() - 1], scope)?;
            call.written_type = written.last();
        } else {
            call.arguments = self.bind_all(written, scope)?;
            if properties.guesses_type_of_null
                && let Some(unknown) = self.unknown_among(&call.arguments)
            {
                return Ok(unknown);
            }
            check_arity()?;
        }
        let result = self.check_call(definition.signature, &mut call)?;
        let function = match zone {
            None => Function::Builtin(definition, None),
            Some(zone) if zone.is_constant() => {
                Function::Builtin(definition, Some(constant_text(&zone, "a zone")?.into()))
            }
            Some(zone) => {
                call.arguments.push(zone);
                Function::ZonePerRow(definition)
            }
        };
        let call = Expr::call(function, call.arguments, result, span);
        self.warn_of_constants(&call, written);
        Ok(call)
    }

    /// Reads the variable that `env(…)` names. Text that another call computes from a secret becomes a secret too.
    fn resolve_secrets(&self, call: &mut Expr) -> Result<(), Diagnostic> {
        if let ExprOp::Secret { name, value } = &mut call.op {
            *value = match self.definitions.secrets.read_variable(name) {
                Ok(text) => Value::String(text.into()),
                Err(VarError::NotPresent) => Value::Null,
                Err(VarError::NotUnicode(_)) => {
                    return Err(Diagnostic::at(call.span, format!("the variable {name} is not valid UTF-8")));
                }
            };
        } else if !self.definitions.secrets.is_empty()
            && call.has_secret()
            && call.is_constant()
            && let Ok(Value::String(text)) = eval::constant(call)
        {
            self.definitions.secrets.add(&text);
        }
        Ok(())
    }
}

/// Refuses a bad zone, regex or format now, so that it does not fail every row later.
fn check_constants(call: &Expr, zone_span: Span) -> Result<(), Diagnostic> {
    let ExprOp::Call(function) = &call.op else { return Ok(()) };
    let computed = with_secrets_computed(call);
    let checked = computed.as_ref().unwrap_or(call);
    let Err(invalid) = checked.with_arguments(|arguments| function.check_constants(arguments, &call.ty)) else {
        return Ok(());
    };
    Err(match invalid.position.map(|position| &call.args[position]) {
        // The message might quote the secret.
        Some(argument) if argument.has_secret() => Diagnostic::at(argument.span, "this is not valid here"),
        Some(argument) => Diagnostic::at(argument.span, invalid.message),
        None => Diagnostic::at(zone_span, invalid.message),
    })
}

/// The call with a literal for each constant argument that holds a secret, such as `env("USER") + "@"`. The plan never
/// has that literal, since it would show. `None` if there is no such argument.
fn with_secrets_computed(call: &Expr) -> Option<Expr> {
    let is_secret_constant = |argument: &Expr| argument.is_constant() && argument.has_secret();
    if !call.args.iter().any(is_secret_constant) {
        return None;
    }
    let mut computed = call.clone();
    for argument in &mut computed.args {
        if is_secret_constant(argument)
            && let Ok(value) = eval::constant(argument)
        {
            *argument = Expr::literal(value, argument.ty.clone(), argument.span);
        }
    }
    Some(computed)
}
