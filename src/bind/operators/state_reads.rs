//! Binds `state_query` and `from STATE`.

use super::pipeline::Stream;
use crate::bind::endpoints::sources::plain_source;
use crate::bind::expressions::coerce::expect;
use crate::bind::expressions::row::Row;
use crate::bind::expressions::times::text_as_time;
use crate::bind::{BindError, Binder};
use crate::data::{TimeField, Type, Value, quote_name};
use crate::plan::source::{Source, SourceKind};
use crate::plan::state::{Lookup, Role, StateId, StoreAddress};
use crate::plan::{Expr, FieldId, Op, Verb, describe};

use crate::support::diagnostic::{Diagnostic, Span, counted, name_list};
use crate::syntax::ast::{self, Name, Statement};

impl Binder<'_> {
    pub(super) fn find_state(&self, name: &Name) -> Result<StateId, Diagnostic> {
        let listed = self.plan.states.iter().position(|state| state.name == name.text);
        match (self.outline.defined_before(name), listed) {
            (Some((_, Statement::Let(..))), _) => {
                Err(Diagnostic::at(name.span, format!("`{}` is a stream, and not a state", name.text))
                    .help(format!("to look rows up in it, write `table t by KEY = from {};`", name.text)))
            }
            (Some(_), Some(id)) => Ok(id),
            _ => Err(self
                .outline
                .unknown(name, "state")
                .help(format!("declare it first: state {} = memory();", name.text))),
        }
    }

    /// A state whose fields are known.
    fn readable_state(&self, name: &Name) -> Result<StateId, BindError> {
        let id = self.find_state(name)?;
        if !self.unsettled.contains(&id) {
            return Ok(id);
        }
        let (state, text) = (&self.plan.states[id], &name.text);
        Err(match (state.role, &state.store) {
            // The statement that was meant to write it may have misspelt its name.
            (Role::Read, _) if !self.errors.is_empty() => BindError::REPORTED,
            (Role::Read, _) if self.is_test() => {
                Diagnostic::at(name.span, format!("a test opens no store, so it cannot learn the fields of `{text}`"))
                    .help(format!("declare them with `key:` and `value:`, and give the test `{text}: rows([…])`"))
                    .into()
            }
            // An editor opens no store either.
            (Role::Read, store) if self.is_editor() && *store != StoreAddress::Memory => BindError::REPORTED,
            (Role::Read, StoreAddress::Memory) => {
                Diagnostic::at(name.span, format!("nothing writes the state `{text}`, so it has no fields")).into()
            }
            (Role::Read, _) => {
                let message = format!("the state `{text}` is not in its store, and this program does not write it");
                BindError::Store(Diagnostic::new(message).help("run the program that writes it first"))
            }
            // Its writer may be what is wrong.
            _ if !self.errors.is_empty() => BindError::REPORTED,
            _ => {
                let message = format!("`{text}` gets its fields from an operator that depends on this read");
                let help = "declare its fields, as in `memory(key: {id: int}, value: {seen: bool})`";
                Diagnostic::at(name.span, message).help(help).into()
            }
        })
    }

    pub fn open_state(&mut self, name: &Name) -> Result<Source, BindError> {
        if self.plan.states[self.find_state(name)?].role == Role::Written && self.request.is_none() {
            let message = format!("this program writes `{}`, so only a query can read all of it", name.text);
            let help = format!("write `query all() = from {};`, and run with `--query all`", name.text);
            return Err(Diagnostic::at(name.span, message).help(help).into());
        }
        let id = self.readable_state(name)?;
        if self.checkpoint.is_some() && !self.is_side_plan {
            let message =
                format!("every run reads all of `{}` again: the checkpoint keeps no position in a state", name.text);
            self.warnings.push(Diagnostic::at(name.span, message).help("to look rows up in it, use `state_query`"));
        }
        let schema = &self.plan.states[id].schema;
        let label = format!("state {}", quote_name(&name.text));
        Ok(plain_source(SourceKind::State(id), label, [&schema.keys[..], &schema.values].concat(), None))
    }

    pub(super) fn bind_state_query(
        &mut self,
        stream: &mut Stream,
        name: &Name,
        keys: &[ast::Expr],
        span: Span,
    ) -> Result<(), BindError> {
        let state = self.readable_state(name)?;
        let schema = self.plan.states[state].schema.clone();
        if keys.len() != schema.keys.len() {
            let message =
                format!("`{}` has {}, but this gives {}", name.text, counted(schema.keys.len(), "key"), keys.len());
            let help = if schema.keys.is_empty() {
                "leave out `by`".into()
            } else {
                format!("after `by`, give a value for {}", name_list(schema.keys.iter().map(|key| key.name.as_str())))
            };
            return Err(Diagnostic::at(span, message).help(help).into());
        }
        let (mut computed, mut key_fields) = (Vec::new(), Vec::new());
        for (written, key) in keys.iter().zip(&schema.keys) {
            let mut value = self.bind_on(stream, written)?;
            // A table has no null key, so one whose key has no type yet is empty, and any key finds nothing.
            if key.ty == Type::Null && self.plan.states[state].role == Role::Table {
                value = Expr::literal(Value::Null, Type::Null, value.span);
            } else if key.ty == Type::Timestamp {
                value = text_as_time(value, &self.plan.fields);
            }
            let value = expect(value, &key.ty, &format!("the key `{}`", key.name))?;
            key_fields.push(value.as_field().unwrap_or_else(|| {
                let field = self.plan.fields.add_unnamed(describe::label(&value, &self.plan.fields), value.ty.clone());
                computed.push((field, value));
                field
            }));
        }
        self.push_computed(stream, computed, Verb::Each, span);
        let values: Vec<FieldId> =
            schema.values.into_iter().map(|value| self.plan.fields.add(value.name, value.ty)).collect();
        // A request is bound without the tables' pipelines, so no query may count on what only those show.
        if let (Some(times), None) = (self.table_times.get(&state), &self.request) {
            for &value in &values {
                let times = TimeField::under(times, &self.plan.fields[value].name);
                self.plan.fields.set_times(value, times);
            }
        }
        stream.row = Row::new([stream.row.ids(), &values].concat(), &self.plan.fields, span).map_err(|error| {
            error.help("`state_query` appends the state's values: `rename` or `drop` the field before it")
        })?;
        self.push(stream, Op::Lookup(Lookup { state, keys: key_fields, values }), Verb::StateQuery, span);
        Ok(())
    }
}
