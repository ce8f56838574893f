//! Binds `aggregate` and `partition_aggregate` as up to four operators: one that computes keys and arguments, the
//! repartition, the aggregation itself, and one that computes the results from the calls.

use super::local::{Assignments, needs_name};
use super::pipeline::Stream;
use crate::bind::Binder;
use crate::bind::expressions::aggregate_call::Collected;
use crate::bind::expressions::definitions::Callable;
use crate::bind::expressions::expr::Scope;
use crate::bind::expressions::row::Row;
use crate::plan::aggregate::{self, Aggregate, Emit, Phase, Resume};
use crate::plan::{FieldId, Op, Repartition, Verb};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, Aggregates, AggregatorKind, ExprKind, Item, Name};

/// An aggregation whose keys are bound.
pub struct Grouping {
    pub keys: Row,
    /// The keys and arguments that are not plain fields.
    computed: Assignments,
    /// A window's start and end, which come before the keys and may be used as keys are.
    bounds: Vec<FieldId>,
    /// Each row's time and pane, which a window needs beside the row's fields.
    time_fields: Vec<FieldId>,
    scope: aggregate::AggregateScope,
    span: Span,
}

impl Grouping {
    pub fn in_window(self, bounds: [FieldId; 2], time_fields: [FieldId; 2]) -> Grouping {
        Grouping { bounds: bounds.into(), time_fields: time_fields.into(), ..self }
    }

    fn verb(&self) -> Verb {
        if self.scope == aggregate::AggregateScope::Partition { Verb::PartitionAggregate } else { Verb::Aggregate }
    }
}

/// An aggregation whose input is in place.
pub struct Aggregation {
    pub aggregate: Aggregate,
    /// The items that are more than a call, such as `sum(x) / 2`. They are computed after the aggregate.
    pub results: Assignments,
    /// A window's bounds, the keys, and then the items.
    pub output: Vec<FieldId>,
}

impl Binder<'_> {
    pub(super) fn bind_aggregate(
        &mut self,
        stream: &mut Stream,
        keys: &[Item],
        items: &Aggregates,
        scope: aggregate::AggregateScope,
        span: Span,
    ) -> Result<(), Diagnostic> {
        let grouping = self.bind_grouping(stream, keys, scope, span)?;
        match items {
            Aggregates::Items(items) => {
                let verb = grouping.verb();
                let aggregation = self.bind_aggregation(stream, grouping, items)?;
                self.push_aggregation(stream, aggregation, verb, span)
            }
            Aggregates::Emitted(names, call) => self.bind_emit(stream, grouping, names, call),
        }
    }

    pub(super) fn bind_grouping(
        &mut self,
        stream: &Stream,
        keys: &[Item],
        scope: aggregate::AggregateScope,
        span: Span,
    ) -> Result<Grouping, Diagnostic> {
        let mut computed = Vec::new();
        let keys = self.bind_items(stream, keys, "group_by", &mut computed)?;
        let keys = Row::new(keys, &self.plan.fields, span)?;
        Ok(Grouping { keys, computed, bounds: Vec::new(), time_fields: Vec::new(), scope, span })
    }

    /// Binds the items, and adds the operators that come before the aggregate itself.
    pub(super) fn bind_aggregation(
        &mut self,
        stream: &mut Stream,
        mut grouping: Grouping,
        items: &[Item],
    ) -> Result<Aggregation, Diagnostic> {
        let (mut collected, mut results) = (Collected::default(), Vec::new());
        let mut output = [&grouping.bounds, grouping.keys.ids()].concat();
        let visible = Row::new(output.clone(), &self.plan.fields, grouping.span)?;
        for item in items {
            let lone_name = self.name_of_lone_call(&item.value);
            let mut exprs = self.exprs();
            exprs.collected = collected;
            let value = exprs.bind(&item.value, Scope::Group { keys: &visible, input: &stream.row })?;
            collected = exprs.collected;
            let name = match (&item.name, &lone_name) {
                (Some(written), _) => written.text.clone(),
                (None, Some(implied)) => implied.clone(),
                (None, None) => return Err(needs_name(item, grouping.verb().name())),
            };
            // An item that is only a call takes over the call's own field, unless an earlier item has done so.
            output.push(match value.as_field() {
                Some(call) if lone_name.is_some() && collected.claim(call) => {
                    self.plan.fields.rename(call, name);
                    call
                }
                _ => self.assign(&name, value, &mut results),
            });
        }
        grouping.computed.append(&mut collected.arguments);
        self.push_repartition_for(stream, &mut grouping);
        let keys = grouping.keys.ids().to_vec();
        let aggregate = Aggregate {
            keys,
            calls: collected.calls,
            phase: Phase::Whole,
            scope: grouping.scope,
            resumes: None,
            commonest: None,
        };
        Ok(Aggregation { aggregate, results, output })
    }

    /// Hidden fields go on beside the stream's row, for the state that keeps them.
    pub(super) fn push_aggregation(
        &mut self,
        stream: &mut Stream,
        aggregation: Aggregation,
        verb: Verb,
        span: Span,
    ) -> Result<(), Diagnostic> {
        let Aggregation { aggregate, results, output } = aggregation;
        let given: Vec<FieldId> =
            output.iter().chain(aggregate.resumes.iter().flat_map(Resume::hidden)).copied().collect();
        let fields = if results.is_empty() { given.clone() } else { aggregate.outputs() };
        stream.row = Row::new(output, &self.plan.fields, span)?;
        self.push_giving(stream, Op::Aggregate(aggregate), fields, verb, span);
        if !results.is_empty() {
            self.push_giving(stream, Op::Each(results), given, Verb::Each, span);
        }
        Ok(())
    }

    /// `count()` is called `count`, and `sum(price)` is called `sum_price`.
    pub fn name_of_lone_call(&self, value: &ast::Expr) -> Option<String> {
        let ExprKind::Call(name, arguments) = &value.kind else { return None };
        if !self.definitions.is_aggregate(name) && !self.definitions.is_positional(name) {
            return None;
        }
        match arguments.positional.first().and_then(ast::Expr::as_name) {
            Some(field) => Some(format!("{}_{}", name.text, field.text)),
            None => Some(name.text.clone()),
        }
    }

    fn bind_emit(
        &mut self,
        stream: &mut Stream,
        mut grouping: Grouping,
        names: &[Name],
        call: &ast::Expr,
    ) -> Result<(), Diagnostic> {
        let not_an_aggregator = || {
            Diagnostic::at(call.span, "`in` must be followed by a call to an `aggregator`")
                .help("a combiner or a reducer gives one value: write `name = …`")
        };
        let ExprKind::Call(name, arguments) = &call.kind else { return Err(not_an_aggregator()) };
        let definition = match self.definitions.callable(name) {
            Some(Callable::Aggregator(definition)) if definition.kind == AggregatorKind::Aggregator => definition,
            _ => return Err(not_an_aggregator()),
        };
        let mut exprs = self.exprs();
        let arguments: Vec<FieldId> = exprs.bind_user_arguments(definition, arguments, call.span, &stream.row)?;
        let aggregator = exprs.instantiate_aggregator(definition, &arguments, call.span)?;
        grouping.computed.append(&mut exprs.collected.arguments);
        self.push_repartition_for(stream, &mut grouping);

        let into = self.unpack(names, &aggregator.element, call.span)?;
        let keys = grouping.keys.ids().to_vec();
        stream.row = Row::new([&keys[..], into.fields()].concat(), &self.plan.fields, grouping.span)?;
        let emit = Emit { keys, aggregator: aggregator.into(), arguments, into, scope: grouping.scope };
        self.push(stream, Op::Emit(emit), grouping.verb(), grouping.span);
        Ok(())
    }

    /// Computes the grouping's keys and arguments, and brings each group into one partition.
    fn push_repartition_for(&mut self, stream: &mut Stream, grouping: &mut Grouping) {
        let (verb, span) = (grouping.verb(), grouping.span);
        let mut fields = [stream.row.ids(), &grouping.time_fields].concat();
        fields.extend(grouping.computed.iter().map(|(field, _)| *field));
        if !grouping.computed.is_empty() {
            self.push_giving(
                stream,
                Op::Each(std::mem::take(&mut grouping.computed)),
                fields.clone(),
                Verb::Each,
                span,
            );
        }
        match (grouping.scope, grouping.keys.ids()) {
            (aggregate::AggregateScope::Partition, _) => {}
            (aggregate::AggregateScope::Batch, []) => {
                self.push_giving(stream, Op::Repartition(Repartition::BatchGlobal), fields, verb, span)
            }
            (aggregate::AggregateScope::Global, []) => {
                self.push_giving(stream, Op::Repartition(Repartition::Global), fields, verb, span)
            }
            (_, keys) => self.push_partition_by(stream, keys, verb, span),
        }
    }
}
