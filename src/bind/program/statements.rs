//! Binds the statements of a program, in the order that their fields depend on each other.

use foldhash::HashSet;

use super::recovery::WrongNames;
use super::side_plans::sample;
use super::{new_fields, stages};
use crate::bind::expressions::definitions::check_distinct;
use crate::bind::{BindError, Binder, Bound, BoundQuery, BoundTable};
use crate::data::Field;
use crate::plan::endpoint::Sink;
use crate::plan::state::Role;
use crate::plan::{self, Op, Verb};
use crate::support::diagnostic::{Diagnostic, MAX_ERRORS, in_order, name_list};
use crate::syntax::ast::{Expr, Name, QueryDefinition, Statement};

impl<'a> Binder<'a> {
    /// Binds every statement that has no pipeline. It goes on after a wrong one, but skips those that use its name.
    pub fn declare(&mut self, params: &[(String, String)]) -> Result<(), BindError> {
        let (mut errors, mut wrong) = (Vec::new(), WrongNames::default());
        for (position, statement) in self.outline.statements.iter().enumerate() {
            if self.is_error_limit_reached(errors.len()) {
                break;
            }
            if wrong.are_used_by(statement) {
                wrong.add(statement);
            } else if let Err(error) = self.declare_one(position, statement, params) {
                wrong.add(statement);
                errors.push(error);
            }
        }
        if errors.is_empty() {
            return Ok(());
        }
        if !self.is_editor() {
            return Err(BindError::Program(errors));
        }
        self.note(|notes| notes.declaration_errors = errors);
        self.declare_wrong_states();
        Ok(())
    }

    /// Looking for more errors ends when there are enough, or when expressions have used up their budget of work.
    fn is_error_limit_reached(&mut self, errors: usize) -> bool {
        errors > MAX_ERRORS || (errors > 0 && self.exprs().is_spent())
    }

    fn declare_one(
        &mut self,
        position: usize,
        statement: &'a Statement,
        params: &[(String, String)],
    ) -> Result<(), Diagnostic> {
        match statement {
            Statement::Param { name, ty, default } => self.declare_param(name, ty.as_ref(), default.as_ref(), params),
            Statement::Function(function) => self.definitions.add_function(function),
            Statement::Aggregator(aggregator) => self.definitions.add_aggregator(aggregator),
            Statement::State(name, store) => self.declare_state(position, name, store),
            Statement::Checkpoint { store, option } => self.declare_checkpoint(store, option.as_ref()),
            Statement::Pipeline(_) | Statement::Let(..) | Statement::Table { .. } | Statement::Query(_) => Ok(()),
            Statement::Import | Statement::Test(_) => Ok(()),
        }
    }

    fn declare_param(
        &mut self,
        name: &'a Name,
        ty: Option<&Expr>,
        default: Option<&Expr>,
        params: &[(String, String)],
    ) -> Result<(), Diagnostic> {
        let given = params.iter().rfind(|(given, _)| *given == name.text).map(|(_, value)| value.as_str());
        let of_test = self.program.stand_ins.params.iter().find(|(given, _)| given.text == name.text);
        let (ty, mut value) = self.exprs().param(name, ty, default, given)?;
        if let Some((_, written)) = of_test {
            value = Some(self.exprs().param_of_test(name, &ty, written)?);
        }
        if value.as_ref().is_none_or(|value| value.has_secret()) {
            self.outside_params.insert(&name.text);
        }
        self.note(|notes| notes.params.push(Field::new(&name.text, ty.clone())));
        match value {
            Some(value) => self.definitions.add_param(name, value),
            // It may well be needed only by what the test replaces.
            None if self.is_test() => {
                self.definitions.add_unset_param(name);
                Ok(())
            }
            None if self.is_editor() => {
                self.note(|notes| notes.unset_params.push(name.text.clone()));
                self.definitions.add_param(name, plan::Expr::literal(sample(&ty, "1"), ty, name.span))
            }
            None => Err(Diagnostic::at(name.span, format!("the param `{}` has no value", name.text))
                .help(format!("give it one with --param {}=VALUE", name.text))),
        }
    }

    fn queries(&self) -> impl Iterator<Item = (usize, &'a QueryDefinition)> + use<'a> {
        self.outline.statements.iter().enumerate().filter_map(|(position, statement)| match statement {
            Statement::Query(query) => Some((position, query)),
            _ => None,
        })
    }

    pub fn find_query(&self, name: &str) -> Result<(usize, &'a QueryDefinition), Diagnostic> {
        let names = || self.queries().map(|(_, query)| query.name.text.as_str());
        self.queries().find(|(_, query)| query.name.text == name).ok_or_else(|| {
            let known = names().next().map(|_| format!("its queries are {}", name_list(names())));
            Diagnostic::new(format!("the program has no query `{name}`")).suggest(name, names()).maybe_help(known)
        })
    }

    pub fn written_states(&self) -> HashSet<usize> {
        self.outline.positions(|position, _| self.outline.writer(position).is_some()).into_iter().collect()
    }

    /// Goes on after a wrong statement, so that one pass finds an error in each.
    pub fn bind_all(mut self) -> Result<Bound, BindError> {
        let with_pipelines = self.outline.positions(|_, statement| statement.pipeline().is_some());
        if with_pipelines.is_empty() {
            let help = r#"a pipeline looks like: from csv("file.csv") | filter x > 0"#;
            return Err(Diagnostic::new("the program has no pipeline").help(help).into());
        }
        check_distinct(self.queries().map(|(_, query)| &query.name))?;
        let running = self.outline.running();
        let roots = self.outline.positions(|position, statement| {
            running.contains(&position) || matches!(statement, Statement::Table { .. } | Statement::Query(_))
        });
        let used = self.outline.needed_by(&roots);
        let mut mentioned = self.outline.needed_by(&with_pipelines);
        mentioned.extend(self.written_states());
        self.list_states(&mentioned);
        self.settle_from_stores(Role::Read)?;
        self.name_sources(&running)?;

        let mut tables = Vec::new();
        let order = self.outline.binding_order(|state| self.declarations[&state].schema.is_some());
        self.bind_statements(order, |binder, position, statement| match statement {
            Statement::Pipeline(pipeline) => binder.bind_output(pipeline),
            Statement::Let(name, pipeline) if running.contains(&position) => {
                let stream = binder.bind_stream(&pipeline.source, &pipeline.steps)?;
                binder.plan.set_let_name(stream.node, &name.text);
                binder.streams.insert(position, stream);
                Ok(())
            }
            Statement::Table { name, keys, options, pipeline } => {
                tables.push(binder.bind_table(name, keys, options, pipeline)?);
                Ok(())
            }
            _ => Ok(()),
        })?;
        // This comes before the queries and the unread streams, which may well read what the run writes.
        let sinks_checked = self.check_sinks_are_not_inputs().and_then(|()| self.check_stores_are_apart());
        let mut queries = Vec::new();
        self.bind_statements(with_pipelines, |binder, position, statement| match statement {
            Statement::Let(name, pipeline) if !used.contains(&position) => binder.check_unread(name, pipeline),
            Statement::Query(query) => binder.check_query(query).map(|query| queries.push(query)),
            _ => Ok(()),
        })?;
        self.errors.extend(sinks_checked.err());
        self.finish(tables, queries)
    }

    /// Binds only what one query needs, which opens no other source. `None` if a state that it reads is not stored yet.
    pub fn bind_for_query(mut self, name: &str) -> Result<Option<Bound>, BindError> {
        let needed = self.outline.needed_by(&[self.find_query(name)?.0]);
        self.list_states(&needed);
        self.settle_from_stores(Role::Read)?;
        self.settle_from_stores(Role::Written)?;
        if self.unsettled.iter().any(|&state| self.plan.states[state].role == Role::Written) {
            return Ok(None);
        }
        let mut tables = Vec::new();
        self.bind_statements(
            self.outline.positions(|position, _| needed.contains(&position)),
            |binder, _, statement| {
                if let Statement::Table { name, keys, options, pipeline } = statement {
                    tables.push(binder.bind_table(name, keys, options, pipeline)?);
                }
                Ok(())
            },
        )?;
        self.finish(tables, Vec::new()).map(Some)
    }

    /// Collects the program's errors in `self.errors`. A failure of a source or a store ends the work, and is returned
    /// only if no error came before it.
    fn bind_statements(
        &mut self,
        positions: Vec<usize>,
        mut bind: impl FnMut(&mut Self, usize, &'a Statement) -> Result<(), BindError>,
    ) -> Result<(), BindError> {
        for position in positions {
            if self.is_error_limit_reached(self.errors.len()) {
                break;
            }
            match bind(self, position, &self.outline.statements[position]) {
                Ok(()) => {}
                Err(BindError::Program(found)) => self.errors.extend(found),
                Err(error) if self.errors.is_empty() => return Err(error),
                Err(_) => break,
            }
        }
        Ok(())
    }

    fn finish(mut self, tables: Vec<BoundTable>, queries: Vec<BoundQuery>) -> Result<Bound, BindError> {
        self.warnings.extend(self.definitions.take_warnings());
        if !self.errors.is_empty() {
            return Err(BindError::Program(in_order(self.errors)));
        }
        self.end_unread_writers();
        self.check_feeds_are_read_once(&tables)?;
        let mut sinks = std::mem::take(&mut self.plan.sinks);
        sinks.sort_by_key(|&sink| self.plan[sink].span.start);
        self.plan.sinks = sinks;
        stages::count_partitions(&mut self.plan, &self.hints);
        new_fields::mark_scans(&mut self.plan, self.outline.statements);
        let on_ints = self.outline.statements.iter().filter_map(|statement| match statement {
            Statement::Aggregator(definition) => self.exprs().combiner_on_ints(definition).map(Into::into),
            _ => None,
        });
        self.plan.combiners_on_ints = on_ints.collect();
        Ok(Bound {
            plan: self.plan,
            checkpoint: self.checkpoint,
            tables,
            queries,
            warnings: self.warnings,
            reads_standard_input: self.reads_standard_input,
        })
    }

    /// A `let` that writes a state is run although nothing reads it.
    fn end_unread_writers(&mut self) {
        for position in self.outline.positions(|position, _| self.outline.writes(position)) {
            let Some(mut stream) = self.streams.remove(&position) else { continue };
            if !self.plan.readers(stream.node).is_empty() {
                continue;
            }
            if !matches!(self.plan[stream.node].op, Op::Persist(_)) {
                let span = self.plan[stream.node].span;
                self.push_giving(&mut stream, Op::Sink(Sink::Discard), Vec::new(), Verb::Sink, span);
            }
            self.plan.sinks.push(stream.node);
        }
    }
}
