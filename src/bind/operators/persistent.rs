//! Binds the operators that write a state, which also give it its fields.
//!
//! `persistent_aggregate` becomes an aggregation whose groups go on from the state, and then an operator that stores
//! its rows. A call whose result does not tell how to go on, such as a mean, keeps its partial result in hidden fields.
//! One that keeps all its values, such as a median, also gets a hidden state: its value log.

use std::sync::Arc;

use super::aggregate::Aggregation;
use super::pipeline::Stream;
use super::timing::Timing;
use super::{definition_format, options};
use crate::bind::Binder;
use crate::bind::endpoints::stores::check_not_reserved;
use crate::bind::expressions::coerce::{expect, widen};
use crate::data::{Field, TimeField, Type};
use crate::plan::aggregate::{AggregateScope, Resume, StateAggregation, StateCall, StateItem, StoredAs};
use crate::plan::state::{Persist, Repeats, Role, State, StateId, StateSchema};
use crate::plan::{Expr, ExprOp, FieldId, Op, Verb};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, Aggregates, Item, Name, Options};

/// The value log of a state's call with this number. Its fields are a stored format.
fn value_log(state: &State, call_number: usize, list_type: Type) -> State {
    let schema = StateSchema {
        keys: [&state.schema.keys[..], &[Field::new("_trq_chunk", Type::Int)]].concat(),
        values: vec![Field::new("chunks", Type::Int), Field::new("values", list_type)],
        ..StateSchema::default()
    };
    State::new(state.value_log_name(call_number), state.store.clone(), Role::ValueLog, schema)
}

impl Binder<'_> {
    fn writable_state(&self, name: &Name) -> Result<StateId, Diagnostic> {
        if self.is_side_plan && self.outline.defined_before(name).is_some() {
            let error =
                Diagnostic::at(name.span, "a query or a table cannot write a state, or read a stream that does");
            return Err(error.help(format!("read the state itself, with `from {0}` or `state_query {0}`", name.text)));
        }
        let id = self.find_state(name)?;
        if self.plan.states[id].role == Role::Table {
            return Err(Diagnostic::at(name.span, format!("`{}` is a table, which cannot be written", name.text)));
        }
        Ok(id)
    }

    pub(super) fn bind_persistent_aggregate(
        &mut self,
        stream: &mut Stream,
        keys: &[Item],
        items: &Aggregates,
        name: &Name,
        span: Span,
    ) -> Result<(), Diagnostic> {
        let state = self.writable_state(name)?;
        let Aggregates::Items(items) = items else {
            return Err(Diagnostic::at(span, "`persistent_aggregate` takes combiners and reducers, and no aggregator"));
        };
        let grouping = self.bind_grouping(
            stream,
            keys,
            if keys.is_empty() { AggregateScope::Global } else { AggregateScope::Batch },
            span,
        )?;
        let mut aggregation = self.bind_aggregation(stream, grouping, items)?;
        let (key_fields, values) = aggregation.output.split_at(keys.len());
        let (key_fields, values) = (key_fields.to_vec(), values.to_vec());
        let values = self.define_or_check_schema(state, &key_fields, values, true, span)?;
        let mut resume = self.plan_resume(state, &aggregation, &values);
        let described = self.describe_aggregation(&aggregation, &resume, &values, span);
        self.plan.states[state].aggregation = Some(Arc::new(described));
        let latest = self.add_latest_time(stream, state, &mut aggregation.aggregate, &mut resume, span);
        let value_logs = resume.value_logs();
        let hidden: Vec<FieldId> = resume.hidden().copied().collect();
        let schema = &mut self.plan.states[state].schema;
        schema.hidden = self.plan.fields.list(&hidden);
        schema.definition = definition_format::aggregation(&self.definitions, keys, items);
        aggregation.aggregate.resumes = Some(resume);
        self.push_aggregation(stream, aggregation, Verb::Aggregate, span)?;
        let key_count = key_fields.len();
        let columns = [key_fields, values, hidden].concat();
        if let Some(latest) = latest {
            stream.timing = Timing::by(latest);
        }
        let expiry = self.bind_expiry(stream, state, value_logs, span)?;
        let persist = Persist { state, columns, key_count, repeats: Repeats::Impossible, delete: None, expiry };
        self.push_persist(stream, persist, Verb::Persist, span);
        Ok(())
    }

    /// Decides where the state keeps what each call needs in order to go on.
    fn plan_resume(&mut self, state: StateId, aggregation: &Aggregation, values: &[FieldId]) -> Resume {
        let (states, fields) = (&mut self.plan.states, &mut self.plan.fields);
        let (mut kept, mut next_hidden) = (Vec::new(), values.len());
        for (number, call) in (1..).zip(&aggregation.aggregate.calls) {
            let stored = &states[state].schema.values;
            let is_its_result =
                |&position: &usize| values[position] == call.output && stored[position].ty == fields[call.output].ty;
            if call.function.result_is_partial()
                && let Some(position) = (0..values.len()).find(is_its_result)
            {
                kept.push(StoredAs::AsResult(position));
                continue;
            }
            let parts = call.partial_parts(fields).into_iter();
            let hidden: Vec<FieldId> =
                parts.map(|part| fields.add_unnamed(format!("_trq_{number}_{}", part.name), part.ty)).collect();
            let first = next_hidden;
            next_hidden += hidden.len();
            if call.function.holistic().is_some() {
                kept.push(StoredAs::Logged { position: first, field: hidden[0], log: states.len() });
                states.push(value_log(&states[state], number, fields[hidden[0]].ty.clone()));
            } else {
                kept.push(StoredAs::Hidden(first, hidden));
            }
        }
        Resume { state, kept }
    }

    /// `values` are the aggregation's items in the state's order.
    fn describe_aggregation(
        &self,
        aggregation: &Aggregation,
        resume: &Resume,
        values: &[FieldId],
        span: Span,
    ) -> StateAggregation {
        let (fields, keys) = (&self.plan.fields, aggregation.aggregate.keys.clone());
        let mut calls = Vec::new();
        for (call, stored_as) in aggregation.aggregate.calls.iter().zip(&resume.kept) {
            calls.push(StateCall {
                function: call.function.clone(),
                argument_types: fields.types(&call.arguments),
                partial_parts: call.partial_parts(fields),
                output: call.output,
                output_type: fields[call.output].ty.clone(),
                stored_as: stored_as.clone(),
            });
        }
        let mut items = Vec::new();
        for &item in &aggregation.output[keys.len()..] {
            let position = values.iter().position(|&value| value == item).expect("each item is a value of the state");
            let ty = &self.plan.states[resume.state].schema.values[position].ty;
            let computed = aggregation.results.iter().find(|(field, _)| *field == item);
            let value = widen(computed.map_or_else(|| fields.read(item, span), |(_, value)| value.clone()), ty);
            items.push(StateItem { position, value: Expr::new(ExprOp::Try, vec![value], ty.clone(), span) });
        }
        StateAggregation { keys, calls, items }
    }

    pub(super) fn bind_partition_persist(
        &mut self,
        stream: &mut Stream,
        name: &Name,
        keys: &[Item],
        options: &Options,
        span: Span,
    ) -> Result<(), Diagnostic> {
        let state = self.writable_state(name)?;
        options::check_names(Verb::PartitionPersist, options)?;
        self.store_rows(stream, state, keys, Repeats::LastWins, options::find(options, "delete"), span)
    }

    /// Stores each row's other fields under its keys.
    pub fn store_rows(
        &mut self,
        stream: &mut Stream,
        state: StateId,
        keys: &[Item],
        repeats: Repeats,
        delete: Option<&ast::Expr>,
        span: Span,
    ) -> Result<(), Diagnostic> {
        let keys = self.append_keys(stream, keys, span)?;
        let values = stream.row.ids().iter().copied().filter(|field| !keys.contains(field)).collect();
        let values = self.define_or_check_schema(state, &keys, values, false, span)?;
        if self.plan.states[state].role == Role::Table {
            let fields = &self.plan.fields;
            let times = values.iter().flat_map(|&value| TimeField::within(fields.times(value), &fields[value].name));
            self.table_times.insert(state, times.collect());
        }
        let verb = if repeats == Repeats::Refused { Verb::Table } else { Verb::PartitionPersist };
        let delete = match delete {
            Some(written) => {
                let condition = expect(self.bind_on(stream, written)?, &Type::Bool, "`delete:`")?;
                Some(self.field_with_value(stream, &condition, span))
            }
            None => None,
        };
        let expiry = self.bind_expiry(stream, state, Vec::new(), span)?;
        let persist =
            Persist { state, key_count: keys.len(), columns: [keys, values].concat(), repeats, delete, expiry };
        self.push_persist(stream, persist, verb, span);
        Ok(())
    }

    /// Gives the state these fields, or checks them against those it declares. Gives the values in the state's order.
    fn define_or_check_schema(
        &mut self,
        state: StateId,
        keys: &[FieldId],
        values: Vec<FieldId>,
        keys_are_groups: bool,
        span: Span,
    ) -> Result<Vec<FieldId>, Diagnostic> {
        let (fields, state_name) = (&self.plan.fields, self.plan.states[state].name.clone());
        let is_table = self.plan.states[state].role == Role::Table;
        if !is_table {
            for name in fields.names(keys).chain(fields.names(&values)) {
                check_not_reserved(name, span)?;
            }
        }
        let schema = &mut self.plan.states[state].schema;
        if self.unsettled.remove(&state) {
            *schema = StateSchema { keys: fields.list(keys), values: fields.list(&values), ..StateSchema::default() };
            return Ok(values);
        }
        let fits = |given: FieldId, declared: &Field| {
            fields[given].name == declared.name && fields[given].ty.common(&declared.ty).as_ref() == Some(&declared.ty)
        };
        // Groups are looked up by their own keys, so those cannot be widened.
        let keys_fit = keys.len() == schema.keys.len()
            && keys
                .iter()
                .zip(&schema.keys)
                .all(|(&key, declared)| if keys_are_groups { fields[key] == *declared } else { fits(key, declared) });
        let ordered: Option<Vec<FieldId>> =
            schema.values.iter().map(|declared| values.iter().copied().find(|&value| fits(value, declared))).collect();
        if let Some(ordered) = ordered
            && keys_fit
            && ordered.len() == values.len()
        {
            return Ok(ordered);
        }
        let shape = |keys: &[Field], values: &[Field]| {
            format!("key: {}, value: {}", Type::record(keys.to_vec()), Type::record(values.to_vec()))
        };
        // A table has its fields already only when it is read again.
        if is_table {
            let (old, new) = (shape(&schema.keys, &schema.values), shape(&fields.list(keys), &fields.list(&values)));
            return Err(Diagnostic::at(span, format!("its rows no longer fit {old}; they have {new}")));
        }
        Err(Diagnostic::at(span, format!("this writes other fields than `{state_name}` declares"))
            .help(format!("it declares {}", shape(&schema.keys, &schema.values)))
            .help(format!("this writes {}", shape(&fields.list(keys), &fields.list(&values)))))
    }

    fn push_persist(&mut self, stream: &mut Stream, mut persist: Persist, verb: Verb, span: Span) {
        let StateSchema { keys, values, .. } = &self.plan.states[persist.state].schema;
        let types: Vec<Type> = keys.iter().chain(values).map(|field| field.ty.clone()).collect();
        self.widen_fields(stream, &mut persist.columns, &types, span);
        self.push(stream, Op::Persist(persist), verb, span);
    }
}
