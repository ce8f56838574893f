//! Binds tables and queries. Each has a plan of its own, which is one batch, is outside the checkpoint, and writes nothing.
//!
//! A query's arguments are constants, as params are, so it is bound anew for each request.

use std::mem::{replace, take};

use super::{new_fields, stages};
use crate::bind::endpoints::sources::plain_source;
use crate::bind::expressions::constants::type_of;
use crate::bind::expressions::definitions::check_distinct;
use crate::bind::operators::pipeline::Stream;
use crate::bind::operators::window::check_keeps_no_late_rows;
use crate::bind::{BindError, Binder};
use crate::data::{Field, Rows, Type, Value, quote_name};
use crate::eval;
use crate::plan::endpoint::Sink;
use crate::plan::source::{Source, SourceKind};
use crate::plan::state::Repeats;
use crate::plan::{Expr, Op, Plan};
use crate::support::diagnostic::{Diagnostic, Span, counted};
use crate::syntax::ast::{self, Item, Name, Pipeline, QueryDefinition};

/// Texts that pass for a number, a unit of time, a zone and a date.
const SAMPLE_TEXTS: [&str; 4] = ["1", "month", "UTC", "2024-01-31"];

pub struct Table {
    pub name: String,
    pub plan: Plan,
}

pub struct Query {
    pub name: String,
    pub arguments: Vec<Field>,
    /// Its plan for some sample arguments, if it has one.
    pub sample: Option<Plan>,
}

impl Query {
    pub fn title(&self) -> String {
        let arguments: Vec<String> = self.arguments.iter().map(ToString::to_string).collect();
        format!("query {}({})", quote_name(&self.name), arguments.join(", "))
    }
}

impl<'a> Binder<'a> {
    /// `end` adds the operator that the plan ends in.
    fn side_plan(
        &mut self,
        pipeline: &Pipeline,
        end: impl FnOnce(&mut Self, &mut Stream) -> Result<(), Diagnostic>,
    ) -> Result<Plan, BindError> {
        let mut plan = Plan::default();
        plan.states = self.plan.states.clone();
        let main = (replace(&mut self.plan, plan), take(&mut self.streams), take(&mut self.hints));
        (self.is_side_plan, self.unwritten_rejects) = (true, None);
        let last = self
            .bind_stream(&pipeline.source, &pipeline.steps)
            .and_then(|mut stream| Ok(end(self, &mut stream).map(|()| stream.node)?));
        self.is_side_plan = false;
        self.streams = main.1;
        let (mut plan, hints) = (replace(&mut self.plan, main.0), replace(&mut self.hints, main.2));
        plan.sinks.push(last?);
        stages::count_partitions(&mut plan, &hints);
        new_fields::mark_scans(&mut plan);
        Ok(plan)
    }

    fn printing_plan(&mut self, pipeline: &Pipeline) -> Result<Plan, BindError> {
        self.side_plan(pipeline, |binder, stream| {
            binder.push(stream, Op::Sink(Sink::Stdout), "sink", pipeline.source.span);
            Ok(())
        })
    }

    pub fn bind_table(&mut self, name: &Name, keys: &[Name], pipeline: &Pipeline) -> Result<Table, BindError> {
        let id =
            self.plan.states.iter().position(|state| state.name == name.text).expect("a table that is bound is listed");
        let item = |key: &Name| {
            let range = key.span.range();
            Ok(Item {
                name: None,
                value: ast::Expr::new(ast::ExprKind::Name(key.text.clone()), range.start, range.end)?,
            })
        };
        let keys = keys.iter().map(item).collect::<Result<Vec<_>, Diagnostic>>()?;
        let plan = self
            .side_plan(pipeline, |binder, stream| binder.store_rows(stream, id, &keys, Repeats::Refused, name.span))?;
        if let Some(span) = self.unwritten_rejects {
            let error = Diagnostic::at(span, "a table is filled at every start, and writes nothing");
            return Err(error.help("`rejects: discard()` leaves such rows out").into());
        }
        let plan = check_keeps_no_late_rows(plan)?;
        self.plan.states[id] = plan.states[id].clone();
        Ok(Table { name: name.text.clone(), plan })
    }

    /// A stream that is not run must be right, but its files need not be there.
    pub fn check_unread(&mut self, name: &Name, pipeline: &Pipeline) -> Result<(), BindError> {
        self.warnings.push(Diagnostic::at(name.span, format!("no output needs `{}`, so it is not run", name.text)));
        match self.printing_plan(pipeline) {
            Err(error @ BindError::Program(_)) => Err(error),
            _ => Ok(()),
        }
    }

    /// Reports the errors that do not depend on the arguments' values. Files are needed only when it is asked.
    pub fn check_query(&mut self, query: &'a QueryDefinition) -> Result<Query, BindError> {
        let arguments = argument_fields(query)?;
        let mut outcomes = SAMPLE_TEXTS
            .iter()
            .map(|text| self.query_plan(query, &arguments, arguments.iter().map(|it| sample(&it.ty, text)).collect()));
        let sample = match outcomes.next().expect("there is a sample") {
            Err(BindError::Program(errors)) => {
                match outcomes.find(|other| !matches!(other, Err(BindError::Program(again)) if *again == errors)) {
                    None => return Err(BindError::Program(errors)),
                    Some(other) => other.ok(),
                }
            }
            first => first.ok(),
        };
        Ok(Query { name: query.name.text.clone(), arguments, sample })
    }

    pub fn bind_request(&mut self, query: &'a QueryDefinition, given: &[String]) -> Result<Plan, BindError> {
        let (arguments, name) = (argument_fields(query)?, &query.name);
        if given.len() != arguments.len() {
            let message = format!(
                "the query `{}` takes {}, but is given {}",
                name.text,
                counted(arguments.len(), "argument"),
                given.len()
            );
            return Err(Diagnostic::at(name.span, message).into());
        }
        let value = |((Field { name, ty }, text), (written, _)): ((&Field, &String), &(Name, _))| {
            let wrong = || {
                Diagnostic::at(written.span, format!("the argument `{name}` is of type {ty}, which {text:?} is not"))
            };
            eval::constant(&self.exprs().read_param(text, ty, written.span).ok_or_else(wrong)?)
        };
        let values = arguments.iter().zip(given).zip(&query.arguments).map(value).collect::<Result<_, _>>()?;
        self.query_plan(query, &arguments, values)
    }

    fn query_plan(
        &mut self,
        query: &'a QueryDefinition,
        arguments: &[Field],
        values: Vec<Value>,
    ) -> Result<Plan, BindError> {
        let columns = values.iter().zip(arguments).map(|(value, argument)| value.to_array(&argument.ty)).collect();
        let constants = query.arguments.iter().zip(arguments).zip(values);
        self.definitions.set_arguments(
            constants.map(|(((name, _), it), value)| (name, Expr::literal(value, it.ty.clone(), name.span))),
        );
        self.request = Some((arguments.to_vec(), Rows::new(columns, 1)));
        let plan = self.printing_plan(&query.pipeline);
        self.request = None;
        self.definitions.set_arguments([]);
        Ok(check_keeps_no_late_rows(plan?)?)
    }

    pub fn open_request(&self, span: Span) -> Result<Source, Diagnostic> {
        let (fields, row) = self
            .request
            .clone()
            .ok_or_else(|| Diagnostic::at(span, "`request` holds the arguments of a query, and this is not one"))?;
        Ok(plain_source(SourceKind::Literal(vec![row]), "request".into(), fields, Some(1)))
    }
}

fn argument_fields(query: &QueryDefinition) -> Result<Vec<Field>, Diagnostic> {
    check_distinct(query.arguments.iter().map(|(name, _)| name))?;
    query
        .arguments
        .iter()
        .map(|(name, ty)| Ok(Field::new(&name.text, ty.as_ref().map_or(Ok(Type::String), type_of)?)))
        .collect()
}

fn sample(ty: &Type, text: &str) -> Value {
    match ty {
        Type::Null => Value::Null,
        Type::Bool => Value::Bool(true),
        Type::Int => Value::Int(1),
        Type::Float => Value::Float(1.0),
        Type::Decimal { .. } => Value::Decimal(1),
        Type::String => Value::String(text.into()),
        Type::Date => Value::Date(0),
        Type::Timestamp => Value::Timestamp(0),
        Type::Duration => Value::Duration(crate::data::MICROS_PER_DAY),
        Type::List(element) => Value::List([sample(element, text)].into_iter().collect()),
        Type::Record(fields) => Value::Record(fields.iter().map(|field| sample(&field.ty, text)).collect()),
    }
}
