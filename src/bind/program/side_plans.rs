//! Binds tables and queries. Each has a plan of its own, which is one batch, is outside the checkpoint, and writes
//! nothing.
//!
//! A query's arguments are constants, as params are, so it is bound anew for each request.

use std::mem::{replace, take};

use super::{new_fields, stages};
use crate::bind::endpoints::sources::plain_source;
use crate::bind::expressions::constants::type_of;
use crate::bind::expressions::definitions::check_distinct;
use crate::bind::operators::options;
use crate::bind::operators::pipeline::Stream;
use crate::bind::operators::window::check_keeps_no_late_rows;
use crate::bind::{BindError, Binder};
use crate::data::{Field, MICROS_PER_DAY, Rows, Type, Value, quote_name};
use crate::eval;
use crate::plan::endpoint::Sink;
use crate::plan::source::{Source, SourceKind};
use crate::plan::state::{Repeats, State, StateId};
use crate::plan::{Expr, Op, Plan, Verb};
use crate::support::diagnostic::{Diagnostic, Span, counted, name_list};
use crate::syntax::ast::{self, Item, Name, Options, Pipeline, QueryDefinition, Statement};

/// Texts that pass for a number, a unit of time, a zone and a date.
const SAMPLE_TEXTS: [&str; 4] = ["1", "month", "UTC", "2024-01-31"];

pub struct BoundTable {
    pub name: String,
    pub state: StateId,
    pub plan: Plan,
}

pub struct BoundQuery {
    pub name: String,
    pub arguments: Vec<Field>,
    /// Its plan for some sample arguments, if it has one.
    pub sample: Option<Plan>,
}

impl BoundQuery {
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
        let mut plan = Plan::new(self.plan.secrets.clone());
        plan.states = self.plan.states.clone();
        let main_plan = replace(&mut self.plan, plan);
        let main_streams = take(&mut self.streams);
        let main_hints = take(&mut self.hints);
        self.is_side_plan = true;
        self.unwritten_rejects = None;

        let last = self.bind_stream(&pipeline.source, &pipeline.steps).and_then(|mut stream| {
            end(self, &mut stream)?;
            Ok(stream.node)
        });

        // The main plan is put back after an error too, since binding goes on.
        self.is_side_plan = false;
        self.streams = main_streams;
        let hints = replace(&mut self.hints, main_hints);
        let mut plan = replace(&mut self.plan, main_plan);
        plan.sinks.push(last?);
        stages::count_partitions(&mut plan, &hints);
        new_fields::mark_scans(&mut plan, self.outline.statements);
        Ok(plan)
    }

    fn printing_plan(&mut self, pipeline: &Pipeline) -> Result<Plan, BindError> {
        self.side_plan(pipeline, |binder, stream| {
            binder.push(stream, Op::Sink(Sink::Stdout), Verb::Sink, pipeline.source.span);
            Ok(())
        })
    }

    pub(super) fn bind_table(
        &mut self,
        name: &Name,
        keys: &[Name],
        options: &Options,
        pipeline: &Pipeline,
    ) -> Result<BoundTable, BindError> {
        let id =
            self.plan.states.iter().position(|state| state.name == name.text).expect("a table that is bound is listed");
        options::check_names(Verb::Table, options)?;
        self.plan.states[id].refresh = self.bind_duration_option(options::find(options, "refresh"), "`refresh:`")?;
        let item = |key: &Name| {
            let range = key.span.range();
            Ok(Item {
                name: None,
                value: ast::Expr::new(ast::ExprKind::Name(key.text.clone()), range.start, range.end)?,
            })
        };
        let keys = keys.iter().map(item).collect::<Result<Vec<_>, Diagnostic>>()?;
        let plan = self.side_plan(pipeline, |binder, stream| {
            binder.store_rows(stream, id, &keys, Repeats::Refused, None, name.span)
        })?;
        if let Some(span) = self.unwritten_rejects {
            let error = Diagnostic::at(span, "a table is filled at every start, and writes nothing");
            return Err(error.help("`rejects: discard()` leaves such rows out").into());
        }
        let plan = check_keeps_no_late_rows(plan)?;
        self.plan.states[id] = plan.states[id].clone();
        Ok(BoundTable { name: name.text.clone(), state: id, plan })
    }

    /// The table's fields are settled already, so its rows must fit them.
    pub fn bind_table_again(&mut self, table: &str) -> Result<Plan, BindError> {
        for statement in self.outline.statements {
            if let Statement::Table { name, keys, options, pipeline } = statement
                && name.text == table
            {
                return Ok(self.bind_table(name, keys, options, pipeline)?.plan);
            }
        }
        unreachable!("a table that has been read is in the program")
    }

    /// One key of a state, from a text for each of its fields. They are read as a query's arguments are.
    pub fn bind_key(&mut self, state: &State, texts: &[String]) -> Result<Rows, Diagnostic> {
        let keys = &state.schema.keys;
        if texts.len() != keys.len() {
            let message = format!("`{}` has {}, but is given {}", state.name, counted(keys.len(), "key"), texts.len());
            let mut error = Diagnostic::new(message);
            if !keys.is_empty() {
                error = error.help(format!("give a value for {}", name_list(keys.iter().map(|key| key.name.as_str()))));
            }
            return Err(error);
        }
        let mut columns = Vec::new();
        for (Field { name, ty }, text) in keys.iter().zip(texts) {
            let Some(constant) = self.exprs().read_param(text, ty, Span::default()) else {
                return Err(Diagnostic::new(format!("the key `{name}` is of type {ty}, which {text:?} is not")));
            };
            columns.push(eval::constant(&constant)?.to_array(ty));
        }
        Ok(Rows::new(columns, 1))
    }

    /// A stream that is not run must be right, but its files need not be there.
    pub(super) fn check_unread(&mut self, name: &Name, pipeline: &Pipeline) -> Result<(), BindError> {
        if !self.program.imported_names.contains(&name.span) {
            self.warnings.push(Diagnostic::at(name.span, format!("no output needs `{}`, so it is not run", name.text)));
        }
        match self.printing_plan(pipeline) {
            Err(error @ BindError::Program(_)) => Err(error),
            _ => Ok(()),
        }
    }

    /// Reports the errors that do not depend on the arguments' values. A query's files are needed only for a request.
    pub(super) fn check_query(&mut self, query: &'a QueryDefinition) -> Result<BoundQuery, BindError> {
        let arguments = argument_fields(query)?;
        let mut outcomes = SAMPLE_TEXTS.iter().map(|text| {
            let values = arguments.iter().map(|argument| sample(&argument.ty, text)).collect();
            self.query_plan(query, &arguments, values)
        });
        // Errors are the query's own only if every sample gives the same ones.
        let sample = match outcomes.next().expect("there is a sample") {
            Err(BindError::Program(errors)) => {
                match outcomes.find(|other| !matches!(other, Err(BindError::Program(again)) if *again == errors)) {
                    None => return Err(BindError::Program(errors)),
                    Some(other) => other.ok(),
                }
            }
            first => first.ok(),
        };
        Ok(BoundQuery { name: query.name.text.clone(), arguments, sample })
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
        let mut values = Vec::new();
        for (position, text) in given.iter().enumerate() {
            let Field { name, ty } = &arguments[position];
            let span = query.arguments[position].0.span;
            let Some(constant) = self.exprs().read_param(text, ty, span) else {
                let message = format!("the argument `{name}` is of type {ty}, which {text:?} is not");
                return Err(Diagnostic::at(span, message).into());
            };
            values.push(eval::constant(&constant)?);
        }
        self.query_plan(query, &arguments, values)
    }

    fn query_plan(
        &mut self,
        query: &'a QueryDefinition,
        arguments: &[Field],
        values: Vec<Value>,
    ) -> Result<Plan, BindError> {
        let columns = values.iter().zip(arguments).map(|(value, argument)| value.to_array(&argument.ty)).collect();
        let constants = values.into_iter().enumerate().map(|(position, value)| {
            let (name, _) = &query.arguments[position];
            (name, Expr::literal(value, arguments[position].ty.clone(), name.span))
        });
        self.definitions.set_arguments(constants);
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
    let mut fields = Vec::new();
    for (name, written_type) in &query.arguments {
        let ty = match written_type {
            Some(written) => type_of(written)?,
            None => Type::String,
        };
        fields.push(Field::new(&name.text, ty));
    }
    Ok(fields)
}

pub(super) fn sample(ty: &Type, text: &str) -> Value {
    match ty {
        Type::Null => Value::Null,
        Type::Bool => Value::Bool(true),
        Type::Int => Value::Int(1),
        Type::Float => Value::Float(1.0),
        Type::Decimal { .. } => Value::Decimal(1),
        Type::String => Value::String(text.into()),
        Type::Date => Value::Date(0),
        Type::Timestamp => Value::Timestamp(0),
        Type::Duration => Value::Duration(MICROS_PER_DAY),
        Type::List(element) => Value::List([sample(element, text)].into_iter().collect()),
        Type::Record(fields) => Value::Record(fields.iter().map(|field| sample(&field.ty, text)).collect()),
    }
}
