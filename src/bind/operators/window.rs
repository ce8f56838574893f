//! Binds `window W | [group_by … |] aggregate …` as two operators: one that assigns timestamps, and then an aggregation
//! whose last step is the window operator. `windowing` reads the `W`.

use std::slice::Iter;

use super::aggregate::Aggregation;
use super::definition_format;
use super::pipeline::Stream;
use super::windowing::WindowSpec;
use crate::bind::Binder;
use crate::bind::expressions::row::Row;
use crate::compute::aggregates::{BuiltinAggregate, MAX, MIN};
use crate::compute::functions::Function;
use crate::data::{Field, Type};
use crate::plan::aggregate::{Aggregate, AggregateCall, AggregateFunction, AggregateScope};
use crate::plan::state::{Role, State, StateId, StateSchema, StoreAddress};
use crate::plan::window::{AssignTimestamps, LateOutput, Measure, Window, WindowShape, Windowing};
use crate::plan::{Expr, ExprOp, FieldId, NodeId, Op, Plan, Verb, describe};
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
        if matches!(node.op, Op::AssignTimestamps(_)) {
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
        let mut window = Window { windowing: assign.windowing.clone(), aggregate, start, end, state: None };
        if self.saves_windows() {
            let definition = definition_format::window(&self.definitions, &spec, keys, items);
            window.state = Some(self.add_window_state(&window, definition, stream.node));
            // The state's schema depends on the aggregate, so the first operator can be given it only now.
            self.plan[assign_node].op = Op::AssignTimestamps(AssignTimestamps { state: window.state, ..assign });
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

    fn saves_windows(&self) -> bool {
        self.checkpoint.is_some() && !self.is_side_plan
    }

    fn push_assign_timestamps(
        &mut self,
        stream: &mut Stream,
        spec: &WindowSpec,
        span: Span,
    ) -> Result<AssignTimestamps, Diagnostic> {
        let late = self.bind_late(stream, spec, span)?;
        let (measure, label) = match &spec.on {
            Some((_, on)) => {
                let field = self.event_time_field(stream, on, span);
                (Measure::Event(field), spec.label(Some(describe::field(field, &self.plan.fields))))
            }
            None if spec.unit == Type::Int => (Measure::Rows, spec.label(None)),
            None => (Measure::Arrival, spec.label(None)),
        };
        let windowing = Windowing { shape: spec.shape, measure, lateness: spec.lateness, label };
        let [time, pane] =
            ["window.time", "window.pane"].map(|name| self.plan.fields.add_unnamed(name.into(), Type::Int));
        let max_ahead = if stream.is_followed || self.saves_windows() { Some(spec.max_ahead) } else { None };
        let assign = AssignTimestamps { windowing, time, pane, max_ahead, late, state: None };
        let fields = [stream.row.ids(), &[time, pane]].concat();
        self.push_giving(stream, Op::AssignTimestamps(assign.clone()), fields, Verb::AssignTimestamps, span);
        Ok(assign)
    }

    /// The field that has the value of `on:`. Unless that is a field already, this adds an operator to compute it.
    fn event_time_field(&mut self, stream: &mut Stream, on: &Expr, span: Span) -> FieldId {
        if let Some(field) = on.as_field() {
            return field;
        }
        let field = self.plan.fields.add_unnamed(describe::label(on, &self.plan.fields), Type::Timestamp);
        let only_widens = on.op == ExprOp::Call(Function::Widen) && on.args[0].as_field().is_some();
        self.push_computed(stream, vec![(field, on.clone())], if only_widens { Verb::Widen } else { Verb::Each }, span);
        field
    }

    fn bind_late(&mut self, stream: &Stream, spec: &WindowSpec, span: Span) -> Result<Option<LateOutput>, Diagnostic> {
        let Some(late) = spec.late else {
            if stream.is_followed && spec.on.is_some() {
                return Err(Diagnostic::at(span, "over a followed source, a window must say where its late rows go")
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

    /// The progress keys of the sources whose rows reach this operator, sorted.
    fn upstream_progress_keys(&self, node: NodeId) -> Vec<String> {
        let (mut keys, mut seen, mut unvisited) = (Vec::new(), foldhash::HashSet::default(), vec![node]);
        while let Some(node) = unvisited.pop() {
            if let Op::Scan(scan) = &self.plan[node].op {
                keys.extend(scan.source.progress_key.clone());
            }
            unvisited.extend(self.plan.inputs(node).into_iter().filter(|&input| seen.insert(input)));
        }
        keys.sort();
        keys
    }

    /// Adds the hidden state in which a window is saved. `exec/operator_state/layout.rs` says what its rows are.
    ///
    /// The names here are part of the stored format. They leave out the program's own, which may therefore change.
    /// A window is known by the sources that feed it, so that removing one pipeline gives no other its open windows.
    fn add_window_state(&mut self, window: &Window, definition: String, input: NodeId) -> StateId {
        let mut values = vec![Field::new("time", Type::Int)];
        for (number, ty) in (1..).zip(window.entry_types(&self.plan.fields)) {
            values.push(Field::new(format!("c{number}"), ty));
        }
        let schema = StateSchema { keys: vec![Field::new("id", Type::Int)], values, hidden: Vec::new(), definition };
        let prefix = format!("_trq_window_{}_", self.upstream_progress_keys(input).join("+"));
        let number = 1 + self.plan.states.iter().filter(|state| state.name.starts_with(&prefix)).count();
        let name = format!("{prefix}{number}");
        self.plan.states.push(State { name, store: StoreAddress::Memory, role: Role::Window, schema });
        self.plan.states.len() - 1
    }
}
