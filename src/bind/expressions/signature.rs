//! Shows a call's arguments to the signature of a built-in function or aggregate, and makes the changes it asks for.

use super::coerce::{expect, mistyped, type_beside, unify, widen};
use super::constants::{constant, type_of};
use super::operators::value_and_list;
use crate::compute::signature::UncheckedCall;
use crate::data::{Type, Value};
use crate::plan::Expr;
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast;

pub struct BuiltinCall<'a> {
    /// The name in backticks, as messages show it.
    callee: String,
    pub arguments: Vec<Expr>,
    /// The last argument, if it is written as a type. It is then not among `arguments`.
    pub written_type: Option<&'a ast::Expr>,
    span: Span,
}

impl BuiltinCall<'_> {
    pub fn new(name: &str, arguments: Vec<Expr>, span: Span) -> Self {
        BuiltinCall { callee: format!("`{name}`"), arguments, written_type: None, span }
    }

    /// Takes an argument out to be changed, and leaves a null in its place.
    fn take(&mut self, position: usize) -> Expr {
        std::mem::replace(&mut self.arguments[position], Expr::literal(Value::Null, Type::Null, self.span))
    }
}

impl UncheckedCall for BuiltinCall<'_> {
    fn span(&self) -> Span {
        self.span
    }

    fn argument_count(&self) -> usize {
        self.arguments.len()
    }

    fn argument_span(&self, position: usize) -> Span {
        self.arguments[position].span
    }

    fn ty(&self, position: usize) -> Type {
        self.arguments[position].ty.clone()
    }

    fn has_secret(&self, position: usize) -> bool {
        self.arguments[position].has_secret()
    }

    fn constant(&self, position: usize, ty: &Type, what: &str) -> Result<Value, Diagnostic> {
        constant(&self.arguments[position], ty, what)
    }

    fn type_argument(&self) -> Result<Type, Diagnostic> {
        type_of(self.written_type.expect("the function has the property `takes_type`"))
    }

    fn mistyped(&self, position: usize, wanted: &str) -> Diagnostic {
        mistyped(&self.arguments[position], &self.callee, wanted)
    }

    fn coerce(&mut self, position: usize, ty: &Type) -> Result<(), Diagnostic> {
        self.arguments[position] = expect(self.take(position), ty, &self.callee)?;
        Ok(())
    }

    fn coerce_to_common_type(&mut self) -> Result<Type, Diagnostic> {
        let (arguments, ty) = unify(std::mem::take(&mut self.arguments), &format!("the arguments of {}", self.callee))?;
        self.arguments = arguments;
        Ok(ty)
    }

    fn coerce_value_and_list(&mut self, value: usize, list: usize) -> Result<(), Diagnostic> {
        (self.arguments[value], self.arguments[list]) =
            value_and_list(self.take(value), self.take(list), &self.callee)?;
        Ok(())
    }

    fn keep_exact_digits(&mut self, position: usize, target: &Type) {
        let exact = type_beside(&self.arguments[position], target);
        self.arguments[position] = widen(self.take(position), &exact);
    }

    fn replace_with_literal(&mut self, position: usize, value: Value, ty: Type) {
        self.arguments[position] = Expr::literal(value, ty, self.argument_span(position));
    }

    fn insert_literal(&mut self, position: usize, value: Value, ty: Type) {
        self.arguments.insert(position, Expr::literal(value, ty, self.span));
    }
}
