//! Binds a pipeline, step by step.

use super::local::Assignments;
use super::timing::Timing;
use crate::bind::expressions::coerce::{expect, mistyped};
use crate::bind::expressions::constants::constant_int;
use crate::bind::expressions::expr::Scope;
use crate::bind::expressions::row::Row;
use crate::bind::expressions::times::order_warning;
use crate::bind::program::{Hint, MAX_PARTITIONS};
use crate::bind::{BindError, Binder};
use crate::compute::functions::Function;
use crate::data::Type;
use crate::plan::aggregate::{self, Aggregate, Phase};
use crate::plan::endpoint::Sink;
use crate::plan::{Expr, ExprOp, FieldId, Node, NodeId, Op, Repartition, SortKey, Top, TopRole, Verb, describe};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, Endpoint, Item, Operator, Pipeline, Step};

/// Every operator takes some stack while it runs.
const MAX_OPERATORS: usize = 50_000;
const MAX_FIELDS: usize = 100_000;
/// Every operator lists the fields that it gives.
const MAX_FIELDS_IN_ALL: usize = 200 * MAX_FIELDS;

/// The end of a pipeline so far.
#[derive(Clone)]
pub struct Stream {
    pub node: NodeId,
    pub row: Row,
    /// A source that gives it several batches, if one does.
    pub batched_by: Option<Span>,
    /// A source of it that is followed or checkpointed, if one is.
    pub tracked_by: Option<Span>,
    pub is_followed: bool,
    /// The scan that all of its rows come from, if there is just one.
    pub sole_source: Option<NodeId>,
    pub timing: Timing,
}

impl Stream {
    /// Notes that it now has the rows of another stream's sources too.
    pub(super) fn take_sources_of(&mut self, other: &Stream) {
        self.batched_by = self.batched_by.or(other.batched_by);
        self.tracked_by = self.tracked_by.or(other.tracked_by);
        self.is_followed |= other.is_followed;
        if self.sole_source != other.sole_source {
            self.sole_source = None;
        }
    }
}

impl Binder<'_> {
    /// A pipeline that is a statement of its own, and so ends in a sink or a state.
    pub fn bind_output(&mut self, pipeline: &Pipeline) -> Result<(), BindError> {
        let (steps, endpoint) = match pipeline.steps.split_last() {
            Some((Step { operator: Operator::Into(endpoint), .. }, steps)) => (steps, Some(endpoint)),
            _ => (&pipeline.steps[..], None),
        };
        let mut stream = self.bind_stream(&pipeline.source, steps)?;
        let span = endpoint.unwrap_or(&pipeline.source).span;
        let last = steps.iter().rfind(|step| !matches!(step.operator, Operator::ParallelismHint(_)));
        if endpoint.is_none() && last.is_some_and(|step| step.operator.written_state().is_some()) {
            self.plan.sinks.push(stream.node);
            return Ok(());
        }
        let sink = match endpoint {
            Some(endpoint) => self.bind_sink(endpoint, &stream.row)?,
            None => Sink::Stdout,
        };
        self.check_sink_is_free(&sink, span)?;
        self.push(&mut stream, Op::Sink(sink), Verb::Sink, span);
        self.plan.sinks.push(stream.node);
        Ok(())
    }

    pub fn bind_stream(&mut self, source: &Endpoint, steps: &[Step]) -> Result<Stream, BindError> {
        let mut stream = self.bind_source(source)?;
        self.note_row(source.span, &stream.row);
        let mut steps = steps.iter();
        while steps.len() > 0 {
            let (rest, input) = (steps.as_slice(), stream.row.ids().to_vec());
            if let Err(error) = self.bind_next(&mut stream, &mut steps) {
                return Err(self.with_later_errors(error, input, rest));
            }
            self.check_size(&stream.row, rest[0].span)?;
            self.note_row(rest[rest.len() - steps.len() - 1].span, &stream.row);
        }
        Ok(stream)
    }

    fn check_size(&mut self, row: &Row, span: Span) -> Result<(), Diagnostic> {
        self.fields_in_all += row.ids().len();
        let problem = if self.plan.node_count() > MAX_OPERATORS {
            format!("the program has more than {MAX_OPERATORS} operators")
        } else if row.ids().len() > MAX_FIELDS {
            format!("this makes rows of more than {MAX_FIELDS} fields")
        } else if self.fields_in_all > MAX_FIELDS_IN_ALL {
            format!("the program's operators give more than {MAX_FIELDS_IN_ALL} fields in all; `project` sooner")
        } else {
            return Ok(());
        };
        Err(Diagnostic::at(span, problem))
    }

    /// Binds one step, or the few that are one operator together.
    fn bind_next(&mut self, stream: &mut Stream, steps: &mut std::slice::Iter<Step>) -> Result<(), BindError> {
        let Some(step) = steps.next() else { return Ok(()) };
        match &step.operator {
            Operator::GroupBy(keys) => {
                // Hints between `group_by` and its operator are for that operator's stage, so they are bound after it.
                let is_hint = |step: &&Step| matches!(step.operator, Operator::ParallelismHint(_));
                let (hints, rest) = steps.as_slice().split_at(steps.clone().take_while(is_hint).count());
                *steps = rest.iter();
                self.bind_grouped(stream, keys, step.span, steps.next())?;
                for hint in hints {
                    self.bind_step(stream, hint)?;
                }
            }
            Operator::Window(window) => self.bind_window(stream, window, steps)?,
            Operator::StateQuery(state, keys) => self.bind_state_query(stream, state, keys, step.span)?,
            Operator::Merge(names) => self.bind_merge(stream, names, step.span)?,
            Operator::Join(join) => self.bind_join(stream, join, step.span)?,
            _ => {
                self.note_timing(stream, &[], step);
                self.bind_step(stream, step)?;
            }
        }
        Ok(())
    }

    fn bind_grouped(
        &mut self,
        stream: &mut Stream,
        keys: &[Item],
        span: Span,
        next: Option<&Step>,
    ) -> Result<(), Diagnostic> {
        if let Some(step) = next {
            self.note_timing(stream, keys, step);
            if self.bind_groupable(stream, keys, step)? {
                return Ok(());
            }
        }
        let help = "follow it with `aggregate`, `partition_aggregate`, `persistent_aggregate`, `annotate`, `running`, \
                    `min_by`, `max_by` or `take`";
        Err(Diagnostic::at(span, "`group_by` only says how the next operator groups").help(help))
    }

    /// Binds the step if it is one that can follow `group_by`, and says whether it was.
    fn bind_groupable(&mut self, stream: &mut Stream, keys: &[Item], step: &Step) -> Result<bool, Diagnostic> {
        let span = step.span;
        match &step.operator {
            Operator::Aggregate(items) => {
                self.bind_aggregate(stream, keys, items, aggregate::AggregateScope::Batch, span)?
            }
            Operator::PartitionAggregate(items) => {
                self.bind_aggregate(stream, keys, items, aggregate::AggregateScope::Partition, span)?
            }
            Operator::PersistentAggregate(items, state) => {
                self.bind_persistent_aggregate(stream, keys, items, state, span)?;
                if stream.timing.is_timed() {
                    stream.timing = Timing::EndedBy(span);
                }
            }
            Operator::MinBy(order) => self.bind_top(stream, Verb::MinBy, keys, order, 1, span)?,
            Operator::MaxBy(order) => self.bind_top(stream, Verb::MaxBy, keys, order, 1, span)?,
            Operator::Take(count, order) => {
                let limit = self.bind_count(count, "the count of `take`", 0..=i64::MAX)?;
                self.bind_top(stream, Verb::Take, keys, order, limit as u64, span)?;
            }
            Operator::Annotate { items, options } => self.bind_annotate(stream, keys, items, options, span)?,
            Operator::Running { items, order, options } => {
                self.bind_running(stream, keys, items, order, options, span)?
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub(super) fn bind_step(&mut self, stream: &mut Stream, step: &Step) -> Result<(), Diagnostic> {
        let span = step.span;
        match &step.operator {
            Operator::Each(items) => self.bind_each(stream, items, span)?,
            Operator::EachIn(names, list) => self.bind_each_in(stream, names, list, span)?,
            Operator::Filter(condition) => {
                let condition = expect(self.bind_on(stream, condition)?, &Type::Bool, "`filter`")?;
                self.push(stream, Op::Filter(condition), Verb::Filter, span);
            }
            Operator::Map(items) => self.bind_map(stream, items, span)?,
            Operator::FlatMap(names, list) => self.bind_flat_map(stream, names, list, span)?,
            Operator::Project(names) => self.bind_project(stream, names, span)?,
            Operator::Drop(names) => self.bind_drop(stream, names, span)?,
            Operator::Rename(pairs) => self.bind_rename(stream, pairs, span)?,
            Operator::Peek(label) => self.bind_peek(stream, label.as_ref(), span)?,

            Operator::PartitionPersist { state, keys, options } => {
                self.bind_partition_persist(stream, state, keys, options, span)?
            }

            Operator::Shuffle => self.push_repartition(stream, Repartition::Shuffle, span),
            Operator::Broadcast => self.push_repartition(stream, Repartition::Broadcast, span),
            Operator::Global => self.push_repartition(stream, Repartition::Global, span),
            Operator::BatchGlobal => self.push_repartition(stream, Repartition::BatchGlobal, span),
            Operator::PartitionBy(keys) => {
                let keys = self.exprs().bind_all(keys, Scope::Row(&stream.row))?;
                self.push_repartition(stream, Repartition::By(keys), span);
            }
            Operator::Partition(target) => {
                let target = self.bind_partitioner(stream, target)?;
                self.push_repartition(stream, Repartition::Custom(target), span);
            }
            Operator::ParallelismHint(count) => {
                let partitions = self.bind_count(count, "a parallelism hint", 1..=MAX_PARTITIONS)? as u32;
                self.hints.push(Hint { node: stream.node, partitions });
            }

            Operator::Sort(keys) => {
                let order = self.bind_order(stream, keys, false)?;
                self.push(stream, Op::Repartition(Repartition::Global), Verb::Sort, span);
                self.push(stream, Op::Sort(order), Verb::Sort, span);
            }
            Operator::Skip(count) => {
                let rows = self.bind_count(count, "the count of `skip`", 0..=i64::MAX)?;
                self.push_gathering(stream, &[], Verb::Skip, span);
                self.push(stream, Op::Skip(rows as u64), Verb::Skip, span);
            }
            Operator::Unpivot { fields, name, value } => self.bind_unpivot(stream, fields, [name, value], span)?,
            Operator::Distinct => self.bind_distinct(stream, span),
            Operator::EventTime { time, options } => self.bind_event_time(stream, time, options, span)?,
            Operator::Dedupe { keys, options } => self.bind_dedupe(stream, keys, options, span)?,
            Operator::Into(_) => {
                let help = "to write a stream and use it too, name it with `let` and read it twice";
                return Err(Diagnostic::at(
                    span,
                    "`into` must be the last step, and cannot be in a `let`, a `table` or a `query`",
                )
                .help(help));
            }
            Operator::Aggregate(_)
            | Operator::PartitionAggregate(_)
            | Operator::PersistentAggregate(..)
            | Operator::MinBy(_)
            | Operator::MaxBy(_)
            | Operator::Take(..)
            | Operator::Annotate { .. }
            | Operator::Running { .. } => {
                self.bind_groupable(stream, &[], step)?;
            }
            Operator::GroupBy(_)
            | Operator::Window(_)
            | Operator::StateQuery(..)
            | Operator::Merge(_)
            | Operator::Join(_) => unreachable!("`bind_next` binds it"),
        }
        Ok(())
    }

    fn bind_distinct(&mut self, stream: &mut Stream, span: Span) {
        let keys = stream.row.ids().to_vec();
        self.push_partition_by(stream, &keys, Verb::Distinct, span);
        // An aggregate with no keys would give a row even for no input.
        let op = if keys.is_empty() {
            Op::Top(Top { groups: keys, order: Vec::new(), limit: 1, role: TopRole::Whole })
        } else {
            let scope = aggregate::AggregateScope::Batch;
            Op::Aggregate(Aggregate {
                keys,
                calls: Vec::new(),
                phase: Phase::Whole,
                scope,
                resumes: None,
                commonest: None,
            })
        };
        self.push(stream, op, Verb::Distinct, span);
    }

    fn bind_partitioner(&mut self, stream: &Stream, target: &ast::Expr) -> Result<Expr, Diagnostic> {
        if let Some(call) = self.exprs().bind_partitioner_call(target, Scope::Row(&stream.row)) {
            return call;
        }
        let target = self.bind_on(stream, target)?;
        let ty = if matches!(target.ty, Type::List(_)) { Type::list(Type::Int) } else { Type::Int };
        let error = mistyped(&target, "`partition`", "int or a list of ints")
            .help("to place rows by a key, use `partition_by`");
        expect(target, &ty, "").map_err(|_| error)
    }

    fn bind_top(
        &mut self,
        stream: &mut Stream,
        verb: Verb,
        keys: &[Item],
        order: &[ast::SortKey],
        limit: u64,
        span: Span,
    ) -> Result<(), Diagnostic> {
        let groups = self.append_keys(stream, keys, span)?;
        let order = self.bind_order(stream, order, verb == Verb::MaxBy)?;
        if !groups.is_empty() {
            self.push_partition_by(stream, &groups, verb, span);
        } else if verb == Verb::Take {
            self.push(stream, Op::Repartition(Repartition::Global), verb, span);
        }
        self.push(stream, Op::Top(Top { groups, order, limit, role: TopRole::Whole }), verb, span);
        Ok(())
    }

    pub(super) fn bind_order(
        &mut self,
        stream: &Stream,
        keys: &[ast::SortKey],
        reversed: bool,
    ) -> Result<Vec<SortKey>, Diagnostic> {
        for key in keys.iter().filter(|key| matches!(key.value.kind, ast::ExprKind::Literal(_))) {
            let help = "a key is a field's name, bare or between backticks, and not its position or a string";
            self.warnings.push(Diagnostic::at(key.value.span, "this key is the same for every row").help(help));
        }
        let key = |key: &ast::SortKey| {
            let value = self.bind_on(stream, &key.value)?;
            if let Some(warning) = order_warning(&value, &self.plan.fields, key.value.span) {
                self.definitions.warn(warning);
            }
            Ok(SortKey { value, descending: key.descending != reversed })
        };
        keys.iter().map(key).collect()
    }

    pub(super) fn bind_on(&mut self, stream: &Stream, expr: &ast::Expr) -> Result<Expr, Diagnostic> {
        self.exprs().bind(expr, Scope::Row(&stream.row))
    }

    /// A constant int within a range. `what` names it for the error, as in "a parallelism hint".
    pub fn bind_count(
        &mut self,
        expr: &ast::Expr,
        what: &str,
        range: std::ops::RangeInclusive<i64>,
    ) -> Result<i64, Diagnostic> {
        let count = constant_int(&self.exprs().bind(expr, Scope::Constant)?, what)?;
        if range.contains(&count) {
            return Ok(count);
        }
        let bounds = match *range.end() {
            i64::MAX => format!("at least {}", range.start()),
            end => format!("from {} to {end}", range.start()),
        };
        Err(Diagnostic::at(expr.span, format!("{what} must be {bounds}")))
    }

    /// Adds an operator whose output is `stream.row`, which the caller has updated already.
    pub fn push(&mut self, stream: &mut Stream, op: Op, verb: Verb, span: Span) {
        self.push_giving(stream, op, stream.row.ids().to_vec(), verb, span);
    }

    /// Adds an operator that outputs these fields, whatever the stream's row is.
    pub fn push_giving(&mut self, stream: &mut Stream, op: Op, fields: Vec<FieldId>, verb: Verb, span: Span) {
        stream.node = self.plan.add(Node { op, verb, fields, partitions: 1, span }, &[stream.node]);
    }

    /// Computes fields for the next operator's use, beside all that the last one gives.
    pub(super) fn push_computed(&mut self, stream: &mut Stream, computed: Assignments, verb: Verb, span: Span) {
        if !computed.is_empty() {
            let fields =
                self.plan[stream.node].fields.iter().chain(computed.iter().map(|(field, _)| field)).copied().collect();
            self.push_giving(stream, Op::Each(computed), fields, verb, span);
        }
    }

    /// The field that has this value. Unless it is a field already, this adds an operator to compute it.
    pub(super) fn field_with_value(&mut self, stream: &mut Stream, value: &Expr, span: Span) -> FieldId {
        if let Some(field) = value.as_field() {
            return field;
        }
        let field = self.plan.fields.add_unnamed(describe::label(value, &self.plan.fields), value.ty.clone());
        let only_widens = value.op == ExprOp::Call(Function::Widen) && value.args[0].as_field().is_some();
        let verb = if only_widens { Verb::Widen } else { Verb::Each };
        self.push_computed(stream, vec![(field, value.clone())], verb, span);
        field
    }

    fn push_repartition(&mut self, stream: &mut Stream, repartition: Repartition, span: Span) {
        let verb = repartition.verb();
        self.push(stream, Op::Repartition(repartition), verb, span);
    }

    /// Brings each group into one partition, or with no keys all rows.
    pub(super) fn push_gathering(&mut self, stream: &mut Stream, keys: &[FieldId], verb: Verb, span: Span) {
        if keys.is_empty() {
            let fields = self.plan[stream.node].fields.clone();
            self.push_giving(stream, Op::Repartition(Repartition::Global), fields, verb, span);
        } else {
            self.push_partition_by(stream, keys, verb, span);
        }
    }

    /// The repartition that a grouping operator implies. It carries all that the operator before it gives.
    pub(super) fn push_partition_by(&mut self, stream: &mut Stream, keys: &[FieldId], verb: Verb, span: Span) {
        let keys = keys.iter().map(|&key| self.plan.fields.read(key, span)).collect();
        let fields = self.plan[stream.node].fields.clone();
        self.push_giving(stream, Op::Repartition(Repartition::By(keys)), fields, verb, span);
    }
}
