//! Binds `window W | [group_by … |] aggregate …` as two operators: one that assigns timestamps, and then an aggregation
//! whose last step is the window operator. `windowing` reads the `W`.

use std::slice::Iter;

use super::aggregate::Aggregation;
use super::definition_format;
use super::pipeline::Stream;
use super::timing::Timing;
use super::windowing::WindowSpec;
use crate::bind::Binder;
use crate::bind::expressions::row::Row;
use crate::compute::aggregates::{BuiltinAggregate, MAX, MIN};
use crate::data::Type;
use crate::plan::aggregate::{Aggregate, AggregateCall, AggregateFunction, AggregateScope};
use crate::plan::window::{AssignTimestamps, LateOutput, Measure, Window, WindowShape, Windowing};
use crate::plan::{Op, Plan, Verb, describe};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, Aggregates, Item, Operator, Step};

/// The steps after a `window` that belong to it.
struct WindowSteps<'a> {
    /// Any `parallelism_hint`.
    hints: Vec<&'a Step>,
    keys: &'a [Item],
    items: &'a [Item],
    /// The span of the `aggregate` step.
    span: Span,
}

fn take_window_steps<'a>(steps: &mut Iter<'a, Step>, window: Span) -> Result<WindowSteps<'a>, Diagnostic> {
    let mut hints = Vec::new();
    let mut keys: &[Item] = &[];
    for step in steps {
        match &step.operator {
            Operator::ParallelismHint(_) => hints.push(step),
            Operator::GroupBy(listed) if keys.is_empty() => keys = listed,
            Operator::Aggregate(Aggregates::Items(items)) => {
                return Ok(WindowSteps { hints, keys, items, span: step.span });
            }
            Operator::Aggregate(Aggregates::Emitted(..)) => {
                return Err(Diagnostic::at(step.span, "a window takes combiners and reducers, and no aggregator"));
            }
            _ => break,
        }
    }
    Err(Diagnostic::at(window, "`window` only says which rows `aggregate` takes together")
        .help("follow it with `aggregate`, or with `group_by` and `aggregate`"))
}

/// The plan of a query or a table may not write late rows anywhere.
pub fn check_keeps_no_late_rows(plan: Plan) -> Result<Plan, Diagnostic> {
    for destination in plan.destinations() {
        let node = &plan[destination.node];
        if matches!(node.op, Op::AssignTimestamps(_) | Op::EventTime(_)) {
            return Err(Diagnostic::at(node.span, "a query or a table writes nothing, so it cannot keep late rows")
                .help("use `late: discard()`"));
        }
    }
    Ok(plan)
}

impl Binder<'_> {
    pub fn bind_window(
        &mut self,
        stream: &mut Stream,
        call: &ast::Expr,
        steps: &mut Iter<Step>,
    ) -> Result<(), Diagnostic> {
        let spec = self.read_window(stream, call)?;
        let WindowSteps { hints, keys, items, span } = take_window_steps(steps, call.span)?;
        let assign = self.push_assign_timestamps(stream, &spec, call.span)?;
        let assign_node = stream.node;
        let bound_type = if assign.counts_rows() { Type::Int } else { Type::Timestamp };
        let [start, end] = ["window_start", "window_end"].map(|name| self.plan.fields.add(name, bound_type.clone()));

        let scope = if keys.is_empty() { AggregateScope::Global } else { AggregateScope::Batch };
        let grouping =
            self.bind_grouping(stream, keys, scope, span)?.in_window([start, end], [assign.time, assign.pane]);
        let Aggregation { mut aggregate, results, output } = self.bind_aggregation(stream, grouping, items)?;
        self.aggregate_by_time(&mut aggregate, &assign, span);
        let time = spec.stream_time.map(|_| self.plan.fields.add_unnamed("event time".into(), Type::Timestamp));
        let mut window = Window { windowing: assign.windowing.clone(), aggregate, start, end, time, state: None };
        let definition = definition_format::window(&self.definitions, &spec, keys, items);
        window.state = self.add_window_state(&window, definition, stream.node);
        if let Some(time) = time {
            // Sessions that start together may end apart, and so be given in different batches.
            let window_bounds = if matches!(spec.shape, WindowShape::Sliding(_)) { Some([start, end]) } else { None };
            stream.timing = Timing::Timed { time, window_bounds };
        } else {
            // The state's schema depends on the aggregate, so the first operator can be given it only now.
            self.plan[assign_node].op = Op::AssignTimestamps(AssignTimestamps { state: window.state, ..assign });
            if stream.timing.is_timed() {
                stream.timing = Timing::EndedBy(call.span);
            }
        }

        let fields = if results.is_empty() { output.clone() } else { window.outputs() };
        stream.row = Row::new(output, &self.plan.fields, span)?;
        self.push_giving(stream, Op::Window(window), fields, Verb::Window, call.span);
        if !results.is_empty() {
            self.push(stream, Op::Each(results), Verb::Each, span);
        }
        for hint in hints {
            self.bind_step(stream, hint)?;
        }
        Ok(())
    }

    fn push_assign_timestamps(
        &mut self,
        stream: &mut Stream,
        spec: &WindowSpec,
        span: Span,
    ) -> Result<AssignTimestamps, Diagnostic> {
        let mut late = None;
        if spec.on.is_some() || spec.late.is_some() {
            late = self.bind_late(stream, spec.late, "a window", span)?;
        }
        let (measure, label) = match (&spec.on, spec.stream_time) {
            (_, Some(time)) => (Measure::Stream(time), spec.label(None)),
            (Some((_, on)), None) => {
                let field = self.field_with_value(stream, on, span);
                (Measure::Event(field), spec.label(Some(describe::field(field, &self.plan.fields))))
            }
            (None, None) if spec.unit == Type::Int => (Measure::Rows, spec.label(None)),
            (None, None) => (Measure::Arrival, spec.label(None)),
        };
        let windowing = Windowing { shape: spec.shape, measure, lateness: spec.lateness, label };
        let [time, pane] =
            ["window.time", "window.pane"].map(|name| self.plan.fields.add_unnamed(name.into(), Type::Int));
        let max_ahead = if stream.is_followed || self.saves_operators() { Some(spec.max_ahead) } else { None };
        let assign = AssignTimestamps { windowing, time, pane, max_ahead, late, state: None };
        let fields = [stream.row.ids(), &[time, pane]].concat();
        self.push_giving(stream, Op::AssignTimestamps(assign.clone()), fields, Verb::AssignTimestamps, span);
        Ok(assign)
    }

    /// `subject` is what an error calls the operator.
    pub(super) fn bind_late(
        &mut self,
        stream: &Stream,
        late: Option<&ast::Expr>,
        subject: &str,
        span: Span,
    ) -> Result<Option<LateOutput>, Diagnostic> {
        let Some(late) = late else {
            if stream.is_followed {
                return Err(Diagnostic::at(
                    span,
                    format!("over a followed source, {subject} must say where its late rows go"),
                )
                .help("add `late: jsonl(\"late.jsonl\")` or `late: discard()`"));
            }
            return Ok(None);
        };
        let endpoint = late.as_endpoint().ok_or_else(|| {
            Diagnostic::at(late.span, "`late:` needs a sink").help("write `jsonl(\"late.jsonl\")` or `discard()`")
        })?;
        let sink = self.bind_sink(&endpoint, &stream.row)?;
        self.check_sink_is_free(&sink, late.span)?;
        Ok(Some(LateOutput::new(sink, stream.row.ids())))
    }

    /// Gives the aggregate the first key, and the first calls, that [`Window::aggregate`] must have.
    fn aggregate_by_time(&mut self, aggregate: &mut Aggregate, assign: &AssignTimestamps, span: Span) {
        aggregate.keys.insert(0, if aggregate.has_reducer() { assign.time } else { assign.pane });
        if matches!(assign.windowing.shape, WindowShape::Session { .. }) && !aggregate.has_reducer() {
            let call_on_time = |builtin: BuiltinAggregate| AggregateCall {
                function: AggregateFunction::Builtin(builtin),
                arguments: vec![assign.time],
                partial: Vec::new(),
                output: self.plan.fields.add_unnamed(format!("{}(window.time)", builtin.definition.name), Type::Int),
                span,
            };
            aggregate.calls.splice(0..0, [&MIN, &MAX].map(BuiltinAggregate::new).map(call_on_time));
        }
    }
}
