//! Binds what an embedding program has registered: functions, combiners and partitioners written in Rust, and inputs.
//!
//! Each becomes a plan's ordinary parts around a [`Foreign`] call, so no later stage needs to know of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::coerce::{conversion_help, mistyped, type_beside, widen};
use super::expr::{ExprBinder, Scope, check_arguments};
use crate::bind::endpoints::options::{checked, fields_option};
use crate::bind::endpoints::sources::plain_source;
use crate::bind::vocabulary::source_options;
use crate::bind::{BindError, Binder, BoundTable};
use crate::compute::functions::{Foreign, ForeignRole, Function};
use crate::data::{Type, Value};
use crate::plan::aggregate::{Clause, Combiner};
use crate::plan::endpoint::FileFormat;
use crate::plan::feed::Feed;
use crate::plan::source::{Source, SourceKind};
use crate::plan::{Expr, ExprOp, Op, Plan, Repartition};
use crate::support::diagnostic::{Diagnostic, Span, name_list};
use crate::syntax::ast::{self, Arguments, Endpoint, ExprKind};

/// What an embedding program has registered. These names hide the built-in ones, and a program's own hide these.
#[derive(Default)]
pub struct Registry {
    pub callables: BTreeMap<String, Registered>,
    pub feeds: Vec<Arc<Feed>>,
}

#[derive(Clone)]
pub enum Registered {
    Function(Foreign),
    Combiner(ForeignCombiner),
    Partitioner(Foreign),
}

#[derive(Clone)]
pub struct ForeignCombiner {
    pub init: Foreign,
    pub combine: Foreign,
    pub zero: Value,
    pub finish: Foreign,
}

fn call(function: &Foreign, arguments: Vec<Expr>, span: Span) -> Expr {
    Expr::call(Function::Foreign(function.clone()), arguments, function.0.result.clone(), span)
}

pub(super) fn misplaced_partitioner(name: &ast::Name, span: Span) -> Diagnostic {
    Diagnostic::at(span, format!("`{}` is a partitioner, and cannot stand here", name.text))
        .help(format!("it must be all that follows `partition`, as in `partition {}(…)`", name.text))
}

impl ExprBinder<'_> {
    pub(super) fn bind_foreign_call(
        &mut self,
        function: &Foreign,
        arguments: &Arguments,
        span: Span,
        scope: Scope,
    ) -> Result<Expr, Diagnostic> {
        Ok(call(function, self.bind_typed(&function.0.name, &function.0.arguments, arguments, span, scope)?, span))
    }

    /// The arguments of a call, widened to the types that were registered.
    pub(super) fn bind_typed(
        &mut self,
        name: &str,
        types: &[Type],
        arguments: &Arguments,
        span: Span,
        scope: Scope,
    ) -> Result<Vec<Expr>, Diagnostic> {
        check_arguments(name, arguments, types.len()..=types.len(), span)?;
        let typed = |(value, ty): (Expr, &Type)| match ty.common(&type_beside(&value, ty)) {
            Some(common) if common == *ty => Ok(widen(value, ty)),
            _ => {
                Err(mistyped(&value, &format!("`{name}`"), &ty.to_string()).maybe_help(conversion_help(&value.ty, ty)))
            }
        };
        self.bind_all(&arguments.positional, scope)?.into_iter().zip(types).map(typed).collect()
    }

    /// `None` unless this is a call to a partitioner. [`set_partitioner_counts`] later sets its number of partitions.
    pub fn bind_partitioner_call(&mut self, expr: &ast::Expr, scope: Scope) -> Option<Result<Expr, Diagnostic>> {
        let ExprKind::Call(name, arguments) = &expr.kind else { return None };
        let Registered::Partitioner(function) = self.definitions.registered(name)? else { return None };
        let (_, types) = function.0.arguments.split_last()?;
        Some(self.bind_typed(&name.text, types, arguments, expr.span, scope).map(|mut arguments| {
            arguments.push(Expr::literal(Value::Int(1), Type::Int, expr.span));
            call(function, arguments, expr.span)
        }))
    }

    /// A row with a null argument counts as `zero`, and a null accumulator as no value.
    pub(super) fn instantiate_foreign_combiner(
        &mut self,
        name: &str,
        combiner: &ForeignCombiner,
        span: Span,
    ) -> Combiner {
        let ty = &combiner.init.0.result;
        let zero = Expr::literal(combiner.zero.clone(), ty.clone(), span);
        let unless_null = |value: &Expr, instead: &Expr, otherwise: Expr| {
            let is_null = Expr::call(Function::IsNull, vec![value.clone()], Type::Bool, span);
            Expr::new(ExprOp::If, vec![is_null, instead.clone(), otherwise], ty.clone(), span)
        };
        // `wrap` is given the clause's variables and the call of `function` on them, and gives the clause's body.
        let mut clause = |function: &Foreign, wrap: &dyn Fn(&[Expr], Expr) -> Expr| {
            let variables: Vec<_> = function.0.arguments.iter().map(|ty| self.fields.add("x", ty.clone())).collect();
            let values: Vec<Expr> = variables.iter().map(|&variable| self.fields.read(variable, span)).collect();
            Clause { variables, body: wrap(&values, call(function, values.clone(), span)) }
        };
        Combiner {
            name: name.to_owned(),
            init: clause(&combiner.init, &|_, value| {
                Expr::new(ExprOp::Coalesce, vec![value, zero.clone()], ty.clone(), span)
            }),
            combine: clause(&combiner.combine, &|sides, both| {
                unless_null(&sides[0], &sides[1], unless_null(&sides[1], &sides[0], both))
            }),
            finish: clause(&combiner.finish, &|_, result| result),
            zero: Clause { variables: Vec::new(), body: zero },
        }
    }
}

/// Gives each partitioner the number of partitions of the stage that it sends to.
pub fn set_partitioner_counts(plan: &mut Plan) {
    for id in plan.upstream_first() {
        let partitions = plan[id].partitions;
        if let Op::Repartition(Repartition::Custom(target)) = &mut plan[id].op
            && let ExprOp::Call(Function::Foreign(function)) = &target.op
            && function.0.role == ForeignRole::Partitioner
            && let Some(count) = target.args.last_mut()
        {
            count.op = ExprOp::Literal(Value::Int(partitions.into()));
        }
    }
}

impl Binder<'_> {
    /// `input(NAME)`.
    pub fn open_feed(&mut self, endpoint: &Endpoint) -> Result<Source, BindError> {
        let written = &checked(endpoint, 1..=1, &source_options("input"))?.positional[0];
        let name = self.bind_text(written, "the name of an input")?;
        let feeds = &self.definitions.registry.feeds;
        let Some(feed) = feeds.iter().find(|feed| feed.name == name) else {
            let names = || feeds.iter().map(|feed| feed.name.as_str());
            let error = Diagnostic::at(written.span, format!("there is no input `{name}`")).suggest(&name, names());
            return Err(error.help(format!("the inputs are {}", name_list(names()))).into());
        };
        if self.request.is_some() {
            return Err(Diagnostic::at(endpoint.span, "a query cannot read an input, which only a run is fed").into());
        }
        let opened = self.catalog.open_feed(feed, &fields_option(endpoint, "schema")?.unwrap_or_default())?;
        let source = plain_source(SourceKind::Files(opened.input, FileFormat::Arrow), feed.label(), Vec::new(), None);
        Ok(Source { fields: opened.fields, ..source })
    }

    pub fn check_feeds_are_read_once(&self, tables: &[BoundTable]) -> Result<(), Diagnostic> {
        for label in self.definitions.registry.feeds.iter().map(|feed| feed.label()) {
            let plans = tables.iter().map(|table| &table.plan).chain([&self.plan]);
            let nodes = plans.flat_map(|plan| plan.upstream_first().into_iter().map(move |id| &plan[id]));
            let mut scans = nodes.filter(|node| matches!(&node.op, Op::Scan(scan) if scan.source.label == label));
            if let (Some(first), Some(second)) = (scans.next(), scans.next()) {
                return Err(Diagnostic::at(second.span, format!("the {label} can be read only once"))
                    .related(first.span, "it is also read here")
                    .help("pipelines can share it through a `let`, but a table needs an input of its own"));
            }
        }
        Ok(())
    }
}
