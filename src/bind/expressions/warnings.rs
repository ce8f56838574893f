//! Warns of expressions that are valid, and are most likely not what was meant.

use super::expr::{ExprBinder, Scope};
use crate::data::quote_name;
use crate::plan::{Expr, ExprOp};
use crate::support::diagnostic::Diagnostic;
use crate::syntax::ast::{self, BinaryOp, ExprKind, Literal, UnaryOp};

impl ExprBinder<'_> {
    /// SQL writes a field's name in double quotes. Here `"city" == "Oslo"` compares two strings, and is always false.
    pub(super) fn warn_of_quoted_field(&self, expr: &ast::Expr, scope: Scope) {
        let (Scope::Row(row) | Scope::Group { input: row, .. } | Scope::Analytic { row, .. }) = scope else { return };
        if !is_test_or_call(&expr.kind) {
            return;
        }
        let operands = expr.kind.children();
        if !operands.iter().all(|operand| is_literal(operand)) {
            return;
        }
        for operand in operands {
            if let ExprKind::Literal(Literal::String(text)) = &operand.kind
                && row.has(text)
            {
                let warning = Diagnostic::at(operand.span, format!("this is the text {text:?}, and not the field"));
                self.definitions.warn(warning.help(format!("for the field, write {}", quote_name(text))));
                return;
            }
        }
    }

    /// Passes on what a function has to say of its constant arguments.
    pub(super) fn warn_of_constants(&self, call: &Expr, written: &[ast::Expr]) {
        let ExprOp::Call(function) = &call.op else { return };
        let Some(warning) = call.with_arguments(|arguments| function.constants_warning(arguments, &call.ty)) else {
            return;
        };
        let Some(argument) = warning.position.and_then(|position| written.get(position)) else { return };
        // A query is checked with sample arguments, which are not the user's.
        if is_literal(argument) || !self.definitions.has_arguments() {
            self.definitions.warn(Diagnostic::at(argument.span, warning.message));
        }
    }
}

fn is_test_or_call(kind: &ExprKind) -> bool {
    use BinaryOp::{Equal, Greater, GreaterOrEqual, In, Less, LessOrEqual, NotEqual, NotIn};
    match kind {
        ExprKind::Binary(Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual | In | NotIn, ..) => true,
        ExprKind::Unary(UnaryOp::IsNull | UnaryOp::IsNotNull, _) => true,
        // A variable may well have the name of a field.
        ExprKind::Call(name, _) => name.text != "env",
        _ => false,
    }
}

fn is_literal(expr: &ast::Expr) -> bool {
    match &expr.kind {
        ExprKind::Literal(_) => true,
        ExprKind::List(elements) => elements.iter().all(is_literal),
        _ => false,
    }
}
