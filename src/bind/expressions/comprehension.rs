//! Binds `[E for x in LIST if C]`.
//!
//! The binder keeps a stack of the variables that are in scope, and looks a name up there first. Each variable has an
//! id of its own, so an argument that is copied into a function's comprehension cannot be taken for its variable.

use super::coerce::expect;
use super::expr::{ExprBinder, Scope, within_limits};
use super::operators::expect_list;
use super::times::times_of;
use crate::data::Type;
use crate::plan::{Expr, ExprOp, Variable};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{Arguments, Comprehension, Name};

impl ExprBinder<'_> {
    pub(super) fn bind_comprehension(
        &mut self,
        written: &Comprehension,
        span: Span,
        scope: Scope,
    ) -> Result<Expr, Diagnostic> {
        let (list, element_type) = expect_list(self.bind(&written.list, scope)?, "`for`")?;
        let name = written.variable.text.as_str();
        let variable = Variable { id: self.fields.add(name, element_type), name: name.into() };
        self.fields.set_times(variable.id, times_of(&list, self.fields));

        self.variables.push(variable.clone());
        let rest = self.bind_element_and_condition(written, scope);
        self.variables.pop();

        let mut args = vec![list];
        args.extend(rest?);
        let ty = Type::list(args[1].ty.clone());
        within_limits(Expr::new(ExprOp::Comprehension(variable), args, ty, span))
    }

    fn bind_element_and_condition(&mut self, written: &Comprehension, scope: Scope) -> Result<Vec<Expr>, Diagnostic> {
        let mut parts = vec![self.bind(&written.element, scope)?];
        if let Some(condition) = &written.condition {
            parts.push(expect(self.bind(condition, scope)?, &Type::Bool, "`if`")?);
        }
        Ok(parts)
    }

    /// The innermost variable of this name, if there is one.
    pub(super) fn read_variable(&self, name: &str, span: Span) -> Option<Expr> {
        let variable = self.variables.iter().rfind(|variable| *variable.name == *name)?;
        Some(Expr::new(ExprOp::Variable(variable.clone()), Vec::new(), self.fields[variable.id].ty.clone(), span))
    }

    /// Binds text that is written elsewhere, such as a function's body, and so sees no variable that is in scope here.
    pub(super) fn without_variables<T>(&mut self, bind: impl FnOnce(&mut Self) -> T) -> T {
        let variables = std::mem::take(&mut self.variables);
        let bound = bind(self);
        self.variables = variables;
        bound
    }

    /// For a call that covers other rows, whose arguments are computed for each row and not for each element.
    pub(super) fn check_reads_no_variable(&self, call: &Name, arguments: &Arguments) -> Result<(), Diagnostic> {
        for (name, span) in arguments.values().flat_map(|argument| argument.free_names()) {
            if self.read_variable(name, span).is_some() {
                let message = format!("`{}` works on rows, but `{name}` is an element of a list", call.text);
                let help = "for the elements of one list, use `list_sum`, `list_min`, `list_max` or `length`";
                return Err(Diagnostic::at(span, message).help(help));
            }
        }
        Ok(())
    }
}
