//! Binds the calls that only `running` has: `row_number`, `rank`, `dense_rank`, `lag` and `lead`. Like an aggregate's,
//! such a call is set aside, and its result is read as a field.

use super::constants::constant_int;
use super::expr::{ExprBinder, Scope, check_arguments};
use crate::data::Type;
use crate::plan::Expr;
use crate::plan::running::Positional;
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{Arguments, Name};

impl ExprBinder<'_> {
    pub(super) fn bind_positional_call(
        &mut self,
        name: &Name,
        arguments: &Arguments,
        span: Span,
        scope: Scope,
    ) -> Result<Expr, Diagnostic> {
        let Scope::Analytic { input, is_ordered: true, .. } = scope else { return Err(misplaced(name, span)) };
        self.check_reads_no_variable(name, arguments)?;
        let function = match name.text.as_str() {
            "lag" | "lead" => {
                let default_help =
                    format!("for a default in place of any null, write `{}(x, n) ?? default`", name.text);
                check_arguments(&name.text, arguments, 1..=2, span).map_err(|error| error.help(default_help))?;
                let value = self.bind(&arguments.positional[0], Scope::Row(input))?;
                let (field, rows) = (self.argument_field(value), self.bind_offset(name, arguments)?);
                if name.text == "lag" { Positional::Lag(field, rows) } else { Positional::Lead(field, rows) }
            }
            numbering => {
                let order_help = format!("the order comes last: `running n = {numbering}() by score desc`");
                check_arguments(numbering, arguments, 0..=0, span).map_err(|error| error.help(order_help))?;
                match numbering {
                    "rank" => Positional::Rank,
                    "dense_rank" => Positional::DenseRank,
                    _ => Positional::RowNumber,
                }
            }
        };
        if let Some(&(output, _)) = self.collected.positional.iter().find(|(_, known)| *known == function) {
            return Ok(self.fields.read(output, span));
        }
        let (ty, times) = match function.argument() {
            Some(field) => (self.fields[field].ty.clone(), self.fields.times(field).to_vec()),
            None => (Type::Int, Vec::new()),
        };
        let output = self.fields.add_unnamed(function.describe(self.fields), ty);
        self.fields.set_times(output, times);
        self.collected.positional.push((output, function));
        Ok(self.fields.read(output, span))
    }

    fn bind_offset(&mut self, name: &Name, arguments: &Arguments) -> Result<u64, Diagnostic> {
        let Some(offset) = arguments.positional.get(1) else { return Ok(1) };
        let rows = constant_int(&self.bind(offset, Scope::Constant)?, "the number of rows")?;
        let opposite = if name.text == "lag" { "lead" } else { "lag" };
        u64::try_from(rows).map_err(|_| {
            Diagnostic::at(offset.span, "the number of rows cannot be negative")
                .help(format!("to look the other way, use `{opposite}`"))
        })
    }
}

pub(super) fn misplaced(name: &Name, span: Span) -> Diagnostic {
    let call = format!("{}({})", name.text, if matches!(name.text.as_str(), "lag" | "lead") { "x" } else { "" });
    Diagnostic::at(span, format!("`{}` looks at other rows in their order, and cannot stand here", name.text))
        .help(format!("compute it in a step before this one: `group_by key | running value = {call} by time`"))
}
