//! The expressions that each operator holds, and the fields that it reads, defines and writes.

use super::FieldUse;
use crate::plan::endpoint::Sink;
use crate::plan::{self, Combined, Expr, FieldId, Node, Op, Verb};

impl Op {
    pub fn expressions(&self) -> Vec<&Expr> {
        use Op::*;
        use plan::Repartition::{BatchGlobal, Broadcast, By, Custom, Global, Shuffle};
        match self {
            Each(assignments) => assignments.iter().map(|(_, value)| value).collect(),
            Filter(expr) | Expand { list: expr, .. } | Repartition(Custom(expr)) => vec![expr],
            Repartition(By(keys)) => keys.iter().collect(),
            Sort(order) | Top(plan::Top { order, .. }) | Running(plan::running::Running { order, .. }) => {
                order.iter().map(|key| &key.value).collect()
            }
            Join(join) => join.condition.iter().collect(),
            Fused(steps) => steps.iter().flat_map(|step| step.op.expressions()).collect(),
            Repartition(Shuffle | Broadcast | Global | BatchGlobal) => Vec::new(),
            Scan(_) | Project | Peek { .. } | Lookup(_) | Persist(_) | Merge(_) | Sink(_) => Vec::new(),
            Aggregate(_) | Emit(_) | AssignTimestamps(_) | Window(_) | Skip(_) | Annotate(_) => Vec::new(),
            EventTime(_) | Dedupe(_) => Vec::new(),
        }
    }

    pub fn expressions_mut(&mut self) -> Vec<&mut Expr> {
        use Op::*;
        use plan::Repartition::{BatchGlobal, Broadcast, By, Custom, Global, Shuffle};
        match self {
            Each(assignments) => assignments.iter_mut().map(|(_, value)| value).collect(),
            Filter(expr) | Expand { list: expr, .. } | Repartition(Custom(expr)) => vec![expr],
            Repartition(By(keys)) => keys.iter_mut().collect(),
            Sort(order) | Top(plan::Top { order, .. }) | Running(plan::running::Running { order, .. }) => {
                order.iter_mut().map(|key| &mut key.value).collect()
            }
            Join(join) => join.condition.iter_mut().collect(),
            Fused(steps) => steps.iter_mut().flat_map(|step| step.op.expressions_mut()).collect(),
            Repartition(Shuffle | Broadcast | Global | BatchGlobal) => Vec::new(),
            Scan(_) | Project | Peek { .. } | Lookup(_) | Persist(_) | Merge(_) | Sink(_) => Vec::new(),
            Aggregate(_) | Emit(_) | AssignTimestamps(_) | Window(_) | Skip(_) | Annotate(_) => Vec::new(),
            EventTime(_) | Dedupe(_) => Vec::new(),
        }
    }

    /// The output fields of an operator with several inputs, each with its source in each input.
    pub fn combined(&self) -> impl Iterator<Item = &Combined> {
        use Op::*;
        let (first, rest): (&[Combined], &[Combined]) = match self {
            Merge(columns) => (columns, &[]),
            Join(join) => (&join.keys, &join.others),
            Each(_) | Filter(_) | Expand { .. } | Project | Peek { .. } | Lookup(_) | Fused(_) => (&[], &[]),
            Aggregate(_) | Emit(_) | AssignTimestamps(_) | Window(_) | Sort(_) | Top(_) => (&[], &[]),
            Scan(_) | Persist(_) | Repartition(_) | Skip(_) | Annotate(_) | Running(_) | Sink(_) => (&[], &[]),
            EventTime(_) | Dedupe(_) => (&[], &[]),
        };
        let time = if let Join(plan::Join { timed: Some(timed), .. }) = self { Some(&timed.time) } else { None };
        first.iter().chain(rest).chain(time)
    }

    /// The fields of the input at `port` that the operator looks at, as against those that it only passes on.
    /// An `each` may also read fields that it has itself defined.
    pub fn reads(&self, port: usize) -> Vec<FieldId> {
        use Op::*;
        match self {
            Scan(_) | Project | Skip(_) | Sink(_) => Vec::new(),
            Each(_) | Filter(_) | Expand { .. } | Repartition(_) | Sort(_) => {
                self.expressions().into_iter().flat_map(Expr::fields).collect()
            }
            Peek { shown, .. } => shown.clone(),
            Lookup(lookup) => lookup.keys.clone(),
            Persist(persist) => persist.reads(),
            Fused(steps) => steps.iter().flat_map(|step| step.op.reads(port)).collect(),
            Aggregate(aggregate) | Annotate(aggregate) => aggregate.reads(),
            Running(running) => running.reads(),
            Emit(emit) => [&emit.keys[..], &emit.arguments].concat(),
            EventTime(event_time) => event_time.reads(),
            Dedupe(dedupe) => dedupe.reads(),
            AssignTimestamps(timestamps) => timestamps.reads(),
            Window(window) => window.aggregate.reads(),
            Top(top) => top.order.iter().flat_map(|key| key.value.fields()).chain(top.groups.clone()).collect(),
            Merge(columns) => columns.iter().filter_map(|column| column.sources[port]).collect(),
            Join(join) => join.reads(port),
        }
    }

    /// The fields that the operator can output, other than those that it passes on, in the order that it computes them.
    pub fn defines(&self) -> Vec<FieldId> {
        use Op::*;
        match self {
            Scan(scan) => scan.offered.to_vec(),
            Each(assignments) => assignments.iter().map(|(field, _)| *field).collect(),
            Expand { into, .. } => into.fields().to_vec(),
            Lookup(lookup) => lookup.values.clone(),
            Fused(steps) => steps.iter().flat_map(|step| step.op.defines()).collect(),
            Aggregate(aggregate) => aggregate.outputs(),
            Annotate(aggregate) => aggregate.calls.iter().map(|call| call.output).collect(),
            Running(running) => running.outputs(),
            Emit(emit) => [&emit.keys[..], emit.into.fields()].concat(),
            AssignTimestamps(timestamps) => vec![timestamps.time, timestamps.pane],
            Window(window) => window.outputs(),
            Merge(_) | Join(_) => self.combined().map(|column| column.field).collect(),
            Filter(_) | Project | Peek { .. } | Persist(_) | Repartition(_) | Sink(_) => Vec::new(),
            Sort(_) | Top(_) | Skip(_) | EventTime(_) | Dedupe(_) => Vec::new(),
        }
    }
}

impl Node {
    /// The sink that this node writes to, if any, and the fields that it writes there.
    pub fn destination(&self) -> Option<(&Sink, &[FieldId])> {
        use Op::*;
        match &self.op {
            Op::Sink(sink) => Some((sink, &self.fields)),
            EventTime(event_time) => event_time.kept_late().map(|late| (&late.sink, &late.fields[..])),
            AssignTimestamps(timestamps) => timestamps.kept_late().map(|late| (&late.sink, &late.fields[..])),
            Each(_) | Filter(_) | Expand { .. } | Project | Peek { .. } | Lookup(_) | Fused(_) => None,
            Aggregate(_) | Emit(_) | Window(_) | Sort(_) | Top(_) | Skip(_) | Annotate(_) | Running(_) => None,
            Scan(_) | Persist(_) | Repartition(_) | Merge(_) | Join(_) | Dedupe(_) => None,
        }
    }

    /// The operator's [`FieldUse`], unless the step that it came from says more: `project a` and `drop b` may be the
    /// same operator, but only `drop` would pass on a third field.
    pub fn field_use(&self) -> FieldUse {
        match self.verb {
            Verb::Distinct => FieldUse::WholeRow,
            Verb::Project | Verb::Map | Verb::FlatMap | Verb::Rejects => FieldUse::NamedFields,
            _ => self.op.properties().field_use,
        }
    }
}
