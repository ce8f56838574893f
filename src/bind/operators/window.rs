//! Binds `window W | [group_by … |] aggregate …` as a stamp, which gives rows their times, and then an aggregation
//! whose last step is a window operator. `windowing` reads the `W`.

use std::slice::Iter;

use super::aggregate::Aggregation;
use super::pipeline::Stream;
use super::spelling;
use super::windowing::Written;
use crate::bind::Binder;
use crate::bind::expressions::row::Row;
use crate::compute::aggregates::Builtin;
use crate::compute::functions::Function;
use crate::data::{Field, Type};
use crate::plan::aggregate::{Aggregate, AggregateFunction, Call, Scope};
use crate::plan::state::{Role, State, StateId, StateSchema, StoreAddress};
use crate::plan::window::{Late, Measure, Shape, Stamp, Window, Windowing};
use crate::plan::{ExprOp, NodeId, Op, Plan, describe};
use crate::support::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, Aggregates, Item, Operator, Step};

/// The steps that belong to a `window`.
struct Tail<'a> {
    hints: Vec<&'a Step>,
    keys: &'a [Item],
    items: &'a [Item],
    /// That of `aggregate`.
    span: Span,
}

fn take_tail<'a>(steps: &mut Iter<'a, Step>, window: Span) -> Result<Tail<'a>, Diagnostic> {
    let (mut hints, mut keys): (_, &[Item]) = (Vec::new(), &[]);
    for step in steps {
        match &step.operator {
            Operator::ParallelismHint(_) => hints.push(step),
            Operator::GroupBy(listed) if keys.is_empty() => keys = listed,
            Operator::Aggregate(Aggregates::Items(items)) => return Ok(Tail { hints, keys, items, span: step.span }),
            Operator::Aggregate(Aggregates::Emitted(..)) => {
                return Err(Diagnostic::at(step.span, "a window takes combiners and reducers, and no aggregator"));
            }
            _ => break,
        }
    }
    Err(Diagnostic::at(window, "`window` only says which rows `aggregate` takes together")
        .help("follow it with `aggregate`, or with `group_by` and `aggregate`"))
}

/// For the plan of a query or a table.
pub fn check_keeps_no_late_rows(plan: Plan) -> Result<Plan, Diagnostic> {
    let stamp = plan.destinations().map(|it| &plan[it.node]).find(|node| matches!(node.op, Op::Stamp(_)));
    match stamp {
        Some(stamp) => {
            Err(Diagnostic::at(stamp.span, "a query or a table writes nothing, so it cannot keep late rows")
                .help("use `late: discard()`"))
        }
        None => Ok(plan),
    }
}

impl Binder<'_> {
    pub fn bind_window(
        &mut self,
        stream: &mut Stream,
        call: &ast::Expr,
        steps: &mut Iter<Step>,
    ) -> Result<(), Diagnostic> {
        let written = self.read_window(stream, call)?;
        let Tail { hints, keys, items, span } = take_tail(steps, call.span)?;
        let stamp = self.push_stamp(stream, &written, call.span)?;
        let bounds = if stamp.counts_rows() { Type::Int } else { Type::Timestamp };
        let [start, end] = ["window_start", "window_end"].map(|name| self.plan.fields.add(name, bounds.clone()));

        let scope = if keys.is_empty() { Scope::Global } else { Scope::Batch };
        let grouping = self.bind_grouping(stream, keys, scope, span)?.in_window([start, end], [stamp.time, stamp.pane]);
        let Aggregation { mut aggregate, results, output } = self.bind_aggregation(stream, grouping, items)?;
        self.aggregate_by_time(&mut aggregate, &stamp, span);
        let mut window = Window { windowing: stamp.windowing, aggregate, time: stamp.time, start, end, state: None };
        if self.checkpoint.is_some() && !self.is_side_plan {
            let definition = spelling::window(&self.definitions, &written, keys, items);
            window.state = Some(self.add_window_state(&window, definition, stream.node));
        }

        let fields = if results.is_empty() { output.clone() } else { window.outputs() };
        stream.row = Row::new(output, &self.plan.fields, span)?;
        self.push_giving(stream, Op::Window(window), fields, "window", call.span);
        if !results.is_empty() {
            self.push(stream, Op::Each(results), "each", span);
        }
        hints.into_iter().try_for_each(|hint| self.bind_step(stream, hint))
    }

    fn push_stamp(&mut self, stream: &mut Stream, written: &Written, span: Span) -> Result<Stamp, Diagnostic> {
        let late = self.bind_late(stream, written, span)?;
        let measure = match &written.on {
            Some((_, on)) => Measure::Event(on.as_field().unwrap_or_else(|| {
                let field = self.plan.fields.add_unnamed(describe::label(on, &self.plan.fields), Type::Timestamp);
                let verb = if on.op == ExprOp::Call(Function::Widen) && on.args[0].as_field().is_some() {
                    "widen"
                } else {
                    "each"
                };
                self.push_computed(stream, vec![(field, on.clone())], verb, span);
                field
            })),
            None if written.unit == Type::Int => Measure::Rows,
            None => Measure::Arrival,
        };
        let on = if let Measure::Event(on) = measure { Some(describe::field(on, &self.plan.fields)) } else { None };
        let windowing =
            Windowing { shape: written.shape, measure, lateness: written.lateness, label: written.label(on) };
        let [time, pane] =
            ["window.time", "window.pane"].map(|name| self.plan.fields.add_unnamed(name.into(), Type::Int));
        let is_live = stream.is_followed || (self.checkpoint.is_some() && !self.is_side_plan);
        let stamp = Stamp { windowing, time, pane, max_ahead: is_live.then_some(written.max_ahead), late };
        let fields = [stream.row.ids(), &[time, pane]].concat();
        self.push_giving(stream, Op::Stamp(stamp.clone()), fields, "stamp", span);
        Ok(stamp)
    }

    fn bind_late(&mut self, stream: &Stream, written: &Written, span: Span) -> Result<Option<Late>, Diagnostic> {
        let Some(late) = written.late else {
            return match stream.is_followed && written.on.is_some() {
                true => Err(Diagnostic::at(span, "over a followed source, a window must say where its late rows go")
                    .help("add `late: jsonl(\"late.jsonl\")` or `late: discard()`")),
                false => Ok(None),
            };
        };
        let endpoint = late.as_endpoint().ok_or_else(|| {
            Diagnostic::at(late.span, "`late:` needs a sink").help("write `jsonl(\"late.jsonl\")` or `discard()`")
        })?;
        let sink = self.bind_sink(&endpoint, &stream.row)?;
        self.check_sink_is_free(&sink, late.span)?;
        Ok(Some(Late::new(sink, stream.row.ids())))
    }

    /// Gives the aggregate the first key, and the first calls, that [`Window::aggregate`] must have.
    fn aggregate_by_time(&mut self, aggregate: &mut Aggregate, stamp: &Stamp, span: Span) {
        aggregate.keys.insert(0, if aggregate.has_reducer() { stamp.time } else { stamp.pane });
        if matches!(stamp.windowing.shape, Shape::Session { .. }) && !aggregate.has_reducer() {
            let edge = |builtin: Builtin| Call {
                function: AggregateFunction::Builtin(builtin),
                arguments: vec![stamp.time],
                partial: Vec::new(),
                output: self.plan.fields.add_unnamed(format!("{}(window.time)", builtin.name()), Type::Int),
                span,
            };
            aggregate.calls.splice(0..0, [Builtin::Min, Builtin::Max].map(edge));
        }
    }

    /// Those of the sources whose rows reach this operator, sorted.
    fn progress_keys_before(&self, node: NodeId) -> Vec<String> {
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

    /// The names here are part of the stored format. They leave out the program's own, which may therefore change.
    /// A window is known by the sources that feed it, so that removing one pipeline gives no other its open windows.
    fn add_window_state(&mut self, window: &Window, definition: String, input: NodeId) -> StateId {
        let kept =
            (1..).zip(window.entry_types(&self.plan.fields)).map(|(number, ty)| Field::new(format!("c{number}"), ty));
        let schema = StateSchema {
            keys: vec![Field::new("id", Type::Int)],
            values: std::iter::once(Field::new("time", Type::Int)).chain(kept).collect(),
            hidden: Vec::new(),
            definition,
        };
        let prefix = format!("_trq_window_{}_", self.progress_keys_before(input).join("+"));
        let number = 1 + self.plan.states.iter().filter(|state| state.name.starts_with(&prefix)).count();
        let name = format!("{prefix}{number}");
        self.plan.states.push(State { name, store: StoreAddress::Memory, role: Role::Window, schema });
        self.plan.states.len() - 1
    }
}
