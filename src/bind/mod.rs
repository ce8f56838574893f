//! From a syntax tree to a logical plan: names are resolved, types checked, and implied repartitions written out.
//!
//! `definitions` holds what statements have defined. `pipeline` binds a pipeline's steps, with `local`, `combine` and `aggregate`
//! for the operators and `endpoints` for its ends. `expr` binds expressions, with `operators`, `functions` and `coerce`
//! for their types. Last, `stages` gives each operator its partition count.

mod aggregate;
mod aggregate_call;
mod coerce;
mod combine;
mod constants;
mod definitions;
mod endpoints;
mod expr;
mod functions;
mod local;
mod operators;
mod pipeline;
mod row;
mod stages;
mod user_aggregates;

use foldhash::HashMap;

use crate::diagnostic::{Diagnostic, Span};
use crate::io::IoError;
use crate::plan::endpoint::{FileSource, Sink, SourceField};
use crate::plan::{Op, Plan};
use crate::syntax::ast::{Name, Pipeline, Statement};
use definitions::Definitions;
use pipeline::Stream;
use stages::Hint;

/// What the binder needs to know of the world outside the program.
pub trait Catalog {
    fn open(&mut self, source: &FileSource) -> Result<OpenedFiles, IoError>;

    /// Whether writing to this path would replace a file of a source that has been opened.
    fn is_input(&self, path: &str) -> bool;

    /// Whether two paths name one file, which need not exist.
    fn is_same_file(&self, a: &str, b: &str) -> bool;
}

pub struct OpenedFiles {
    /// The number by which the plan names them.
    pub input: usize,
    pub fields: Vec<SourceField>,
    pub estimated_rows: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("the program is wrong")]
    Program(Vec<Diagnostic>),
    #[error(transparent)]
    Input(#[from] IoError),
}

impl From<Diagnostic> for BindError {
    fn from(error: Diagnostic) -> BindError {
        BindError::Program(vec![error])
    }
}

pub struct Bound {
    pub plan: Plan,
    pub warnings: Vec<Diagnostic>,
}

/// Goes on after a wrong statement, so that one pass finds an error in each.
pub fn bind(
    statements: &[Statement],
    params: &[(String, String)],
    catalog: &mut dyn Catalog,
) -> Result<Bound, BindError> {
    constants::check_param_names(statements, params)?;
    let mut binder = Binder {
        plan: Plan::default(),
        definitions: Definitions::default(),
        streams: HashMap::default(),
        catalog,
        hints: Vec::new(),
        reads: Vec::new(),
        statement: 0,
        reads_standard_input: false,
    };
    let mut errors = Vec::new();
    for (position, statement) in statements.iter().enumerate() {
        binder.statement = position;
        match binder.bind_statement(statement, params) {
            Ok(()) => {}
            Err(BindError::Input(error)) if errors.is_empty() => return Err(error.into()),
            Err(BindError::Input(_)) => break,
            Err(BindError::Program(found)) => {
                errors.extend(found);
                // What uses a failed definition would only fail for that reason.
                if !matches!(statement, Statement::Pipeline(_) | Statement::Let(..)) {
                    break;
                }
            }
        }
    }
    if errors.is_empty() { Ok(binder.finish(statements)?) } else { Err(BindError::Program(errors)) }
}

struct Binder<'a> {
    plan: Plan,
    definitions: Definitions<'a>,
    streams: HashMap<&'a str, NamedStream>,
    catalog: &'a mut dyn Catalog,
    hints: Vec<Hint>,
    /// Each statement that reads a named stream, with the statement that defines it.
    reads: Vec<(usize, usize)>,
    /// The position of the statement in hand.
    statement: usize,
    reads_standard_input: bool,
}

struct NamedStream {
    /// `None` if it has an error.
    stream: Option<Stream>,
    statement: usize,
    span: Span,
}

impl<'a> Binder<'a> {
    fn bind_statement(&mut self, statement: &'a Statement, params: &[(String, String)]) -> Result<(), BindError> {
        match statement {
            Statement::Pipeline(pipeline) => self.bind_output(pipeline)?,
            Statement::Let(name, pipeline) => self.bind_let(name, pipeline)?,
            Statement::Param { name, ty, default } => {
                let given = params.iter().rfind(|(given, _)| *given == name.text).map(|(_, value)| value.as_str());
                let value = self.exprs().param(name, ty.as_ref(), default.as_ref(), given)?;
                self.definitions.add_param(name, value)?;
            }
            Statement::Function(function) => self.definitions.add_function(function)?,
            Statement::Aggregator(aggregator) => self.definitions.add_aggregator(aggregator)?,
        }
        Ok(())
    }

    fn bind_let(&mut self, name: &'a Name, pipeline: &Pipeline) -> Result<(), BindError> {
        if let Some(first) = self.streams.get(name.text.as_str()) {
            return Err(definitions::defined_twice(name, first.span).into());
        }
        let stream = self.bind_stream(&pipeline.source, &pipeline.steps);
        let named = NamedStream { stream: stream.as_ref().ok().cloned(), statement: self.statement, span: name.span };
        self.streams.insert(&name.text, named);
        stream.map(drop)
    }

    fn exprs(&mut self) -> expr::ExprBinder<'_> {
        expr::ExprBinder::new(&self.definitions, &mut self.plan.fields)
    }

    fn finish(mut self, statements: &[Statement]) -> Result<Bound, Diagnostic> {
        if self.plan.node_count() == 0 {
            let help = r#"a pipeline looks like: from csv("file.csv") | filter x > 0"#;
            return Err(Diagnostic::new("the program has no pipeline").help(help));
        }
        self.check_sinks_are_not_inputs()?;
        let mut is_run: Vec<bool> =
            statements.iter().map(|statement| matches!(statement, Statement::Pipeline(_))).collect();
        for &(reader, read) in self.reads.iter().rev() {
            is_run[read] |= is_run[reader];
        }
        self.hints.retain(|hint| is_run[hint.statement]);
        self.plan.remove_unread();
        stages::count_partitions(&mut self.plan, &self.hints);
        let on_ints = statements.iter().filter_map(|statement| match statement {
            Statement::Aggregator(definition) => self.exprs().combiner_on_ints(definition).map(Into::into),
            _ => None,
        });
        self.plan.combiners_on_ints = on_ints.collect();

        let unread = statements.iter().zip(is_run).filter_map(|(statement, is_run)| match statement {
            Statement::Let(name, _) if !is_run => {
                Some(Diagnostic::at(name.span, format!("no output needs `{}`, so it is not run", name.text)))
            }
            _ => None,
        });
        Ok(Bound { plan: self.plan, warnings: unread.collect() })
    }

    fn check_sinks_are_not_inputs(&self) -> Result<(), Diagnostic> {
        for &sink in &self.plan.sinks {
            if let Op::Sink(Sink::File(file)) = &self.plan[sink].op
                && self.catalog.is_input(&file.path)
            {
                return Err(endpoints::sink_is_input(&file.path, self.plan[sink].span));
            }
        }
        Ok(())
    }
}
