//! What to call an operator, and a line that says what it does.

use crate::compute::aggregates::BuiltinAggregate;
use crate::compute::functions::Function;
use crate::data::{Type, Value, quote_name};
use crate::plan::aggregate::{Aggregate, AggregateCall, AggregateFunction, Phase};
use crate::plan::endpoint::{Condition, Roll, Sink};
use crate::plan::event_time::{Dedupe, EventTime};
use crate::plan::join::{Inequality, JoinTiming};
use crate::plan::running::{Frame, Running};
use crate::plan::source::{Scan, SourceKind};
use crate::plan::state::State;
use crate::plan::window::{AssignTimestamps, Measure, Window};
use crate::plan::{
    Combined, Expr, FieldId, Fields, Join, Node, Op, Plan, Repartition, SortKey, Top, TopRole, Verb, describe,
};
use crate::support::diagnostic::counted;

/// The operator's `op` in JSON.
pub fn name(node: &Node) -> String {
    match &node.op {
        Op::Repartition(repartition) => repartition.verb().to_string(),
        Op::Aggregate(Aggregate { phase, .. }) => {
            let noun = if node.verb == Verb::Distinct { "distinct" } else { "aggregate" };
            match phase {
                Phase::Whole => noun.into(),
                Phase::Partial => format!("partial_{noun}"),
                Phase::Final => format!("final_{noun}"),
            }
        }
        Op::Emit(_) => "aggregate".into(),
        Op::Window(window) if window.aggregate.phase == Phase::Final => "final_window".into(),
        Op::Top(top) if top.role == TopRole::Partial => format!("partial_{}", node.verb),
        Op::Top(top) if node.verb == Verb::Take && !top.order.is_empty() => "top_n".into(),
        _ => node.verb.to_string(),
    }
}

pub fn field_list(ids: &[FieldId], fields: &Fields) -> String {
    if ids.is_empty() { "no fields".into() } else { commas(ids.iter().map(|&id| describe::field(id, fields))) }
}

pub fn sink_name(sink: &Sink) -> String {
    match sink {
        Sink::Stdout => "stdout".into(),
        Sink::Discard => "discard".into(),
        Sink::Kafka(sink) => format!("{:?}", sink.topic),
        Sink::File(file) => format!("{} {:?}", file.format.name(), file.path),
    }
}

pub fn duration(micros: i64) -> String {
    describe::value(&Value::Duration(micros), &Type::Duration)
}

fn commas(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

/// The steps of a fused operator have lines of their own.
pub fn line(node: &Node, plan: &Plan) -> String {
    plan.secrets.hide(&LineFormatter { fields: &plan.fields, states: &plan.states, node }.line())
}

struct LineFormatter<'a> {
    fields: &'a Fields,
    states: &'a [State],
    node: &'a Node,
}

impl LineFormatter<'_> {
    fn line(&self) -> String {
        let verb = self.node.verb;
        match &self.node.op {
            Op::Scan(scan) => self.scan(scan),
            Op::Each(assignments) => self.each(assignments),
            Op::Filter(condition) => format!("filter {}", self.expr(condition)),
            Op::Expand { list, into, .. } if verb == Verb::Unpivot => {
                format!("{verb} {} into {}", self.list(&list.fields()), self.list(into.fields()))
            }
            Op::Expand { list, into, feeds_grouping } => {
                let fused = if *feeds_grouping { " · straight into the grouping" } else { "" };
                format!("{verb} {} in {}{fused}", self.list(into.fields()), self.expr(list))
            }
            Op::Project => format!("project {}", self.list(&self.node.fields)),
            Op::Peek { label: Some(label), .. } => format!("peek {label:?}"),
            Op::Peek { .. } | Op::Fused(_) | Op::Merge(_) => verb.to_string(),
            Op::Lookup(lookup) => {
                format!("{verb} {}{}", quote_name(&self.states[lookup.state].name), self.by(&lookup.keys))
            }
            Op::Persist(persist) => {
                let state = &self.states[persist.state];
                let (keys, rest) = persist.columns.split_at(state.schema.keys.len());
                let mut line = format!("{verb} {}{} · {}", quote_name(&state.name), self.by(keys), self.list(rest));
                if let Some(delete) = persist.delete {
                    line += &format!(" · delete: {}", self.field(delete));
                }
                if let Some(expiry) = &persist.expiry {
                    line += &format!(" · keep: {}", duration(expiry.keep));
                }
                if let Some(refresh) = state.refresh {
                    line += &format!(" · refresh: {}", duration(refresh));
                }
                line
            }
            Op::Join(join) => self.join(join),
            Op::Repartition(Repartition::By(keys)) => {
                format!("partition_by {}", commas(keys.iter().map(|key| self.expr(key))))
            }
            Op::Repartition(Repartition::Custom(target)) => format!("partition {}", self.expr(target)),
            Op::Repartition(repartition) => repartition.verb().to_string(),
            Op::Aggregate(aggregate) => self.aggregate(aggregate),
            Op::Emit(emit) => {
                let arguments = commas(emit.arguments.iter().map(|&id| self.field(id)));
                format!(
                    "{verb}{} · {} in {}({arguments})",
                    self.by(&emit.keys),
                    self.list(emit.into.fields()),
                    emit.aggregator.name
                )
            }
            Op::Sort(order) => format!("sort {}", self.order(order)),
            Op::Top(top) => self.top(top),
            Op::Skip(rows) => format!("skip {rows}"),
            Op::Annotate(aggregate) => self.aggregate(aggregate),
            Op::Running(running) => self.running(running),
            Op::EventTime(event_time) => self.event_time(event_time),
            Op::Dedupe(dedupe) => self.dedupe(dedupe),
            Op::AssignTimestamps(timestamps) => self.assign_timestamps(timestamps),
            Op::Window(window) => self.window(window),
            Op::Sink(sink) => self.sink(sink),
        }
    }

    fn sink(&self, sink: &Sink) -> String {
        let mut line = format!("sink {}", sink_name(sink));
        let Sink::File(file) = sink else { return line };
        if !file.partition_by.is_empty() {
            let keys: Vec<FieldId> = file.partition_by.iter().map(|&key| self.node.fields[key]).collect();
            line += &format!(" · folders by {}", self.list(&keys));
        }
        match file.roll {
            Some(Roll::After(time)) => line += &format!(" · rolls after {}", duration(time.as_micros() as i64)),
            Some(Roll::AtBytes(bytes)) => line += &format!(" · rolls at {}", counted(bytes, "byte")),
            None => {}
        }
        line
    }

    fn expr(&self, expr: &Expr) -> String {
        describe::expression(expr, self.fields)
    }

    fn field(&self, id: FieldId) -> String {
        describe::field(id, self.fields)
    }

    fn list(&self, ids: &[FieldId]) -> String {
        field_list(ids, self.fields)
    }

    fn by(&self, keys: &[FieldId]) -> String {
        if keys.is_empty() { String::new() } else { format!(" by {}", self.list(keys)) }
    }

    fn order(&self, order: &[SortKey]) -> String {
        commas(order.iter().map(|key| self.expr(&key.value) + if key.descending { " desc" } else { "" }))
    }

    fn join(&self, join: &Join) -> String {
        let mut line = self.node.verb.to_string();
        if !join.keys.is_empty() {
            line += &format!(" on {}", commas(join.keys.iter().map(|key| self.join_key(key))));
        }
        let as_comparison = |inequality: &Inequality| {
            let sides = inequality.sources.map(|field| self.fields.read(field, self.node.span));
            Expr::call(Function::Compare(inequality.comparison), sides.into(), Type::Bool, self.node.span)
        };
        if let Some(range) = Expr::all_of(join.inequalities.iter().map(as_comparison)) {
            line += &format!(" · searches for {}", self.expr(&range));
        }
        if let Some(JoinTiming { least: Some(least), greatest, .. }) = join.timed {
            line += &format!(" · within [{}, {}]", duration(least), duration(greatest));
        }
        if let Some(condition) = &join.condition {
            line += &format!(" · tests {}", self.expr(condition));
        }
        line
    }

    fn running(&self, running: &Running) -> String {
        let mut line = format!("running{}", self.by(&running.groups));
        if !running.order.is_empty() {
            line += &format!(" · in order of {}", self.order(&running.order));
        }
        match running.frame {
            Frame::Unbounded => {}
            Frame::Rows(rows) => line += &format!(" · last {}", counted(rows as usize, "row")),
            Frame::Time(micros) => line += &format!(" · last {}", duration(micros)),
        }
        if let Some(keep) = running.timed.as_ref().and_then(|timed| timed.keep) {
            line += &format!(" · keep {}", duration(keep));
        }
        let aggregates = running.aggregates.iter().map(|call| self.assignment(call.output, self.call(call)));
        let positional =
            running.positional.iter().map(|&(output, call)| self.assignment(output, call.describe(self.fields)));
        let calls = commas(aggregates.chain(positional));
        if calls.is_empty() { line } else { format!("{line} · {calls}") }
    }

    fn join_key(&self, key: &Combined) -> String {
        let names: Vec<String> = key.sources.iter().flatten().map(|&id| self.field(id)).collect();
        if names[0] == names[1] { names[0].clone() } else { names.join(" == ") }
    }

    /// `name = value`, or the value alone if the program gave it no name.
    fn assignment(&self, id: FieldId, value: String) -> String {
        if self.fields.is_named(id) { format!("{} = {value}", quote_name(&self.fields[id].name)) } else { value }
    }

    fn scan(&self, scan: &Scan) -> String {
        let source = &scan.source;
        let mut line = format!("scan {} · {}", source.label, self.list(&self.node.fields));
        if matches!(source.kind, SourceKind::Files(..) | SourceKind::Kafka(..))
            || self.node.fields.len() < scan.offered.len()
        {
            line += &format!(" ({} of {})", self.node.fields.len(), counted(scan.offered.len(), "field"));
        }
        if let Some(wanted) = Expr::all_of(scan.folder_filters.iter().map(|filter| filter.condition.clone())) {
            line += &format!(" · skips folders unless {}", self.expr(&wanted));
        }
        if !scan.conditions.is_empty() {
            line += &format!(" · skips row groups unless {}", self.conditions(scan, &scan.conditions, " and "));
        }
        let joined: Vec<FieldId> = scan.joined.iter().map(|joined| scan.offered[joined.column]).collect();
        if !joined.is_empty() {
            line += &format!(" · drops rows with no match for {}", self.list(&joined));
        }
        line += &self.other_pushdown(scan);
        if source.is_followed {
            line += " · follows";
        }
        if source.progress_key.is_some() {
            line += " · from the checkpoint on";
        }
        if let Some(rows) = source.batch_rows {
            line += &format!(" · batches of {rows}");
        }
        line
    }

    fn other_pushdown(&self, scan: &Scan) -> String {
        let mut text = String::new();
        if let Some(tests) = Expr::all_of(scan.tests.iter().map(|(_, test)| test.clone())) {
            text += &format!(" · drops rows unless {}", self.expr(&tests));
        }
        if let Some(top) = &scan.top {
            let (rows, fields) = (counted(top.limit as usize, "row"), self.list(&top.reads()));
            text += &format!(" · picks {rows} by reading {fields} first");
        }
        if !scan.summary.is_empty() {
            text += " · aggregates from footers where they are exact";
        }
        text
    }

    fn conditions(&self, scan: &Scan, conditions: &[Condition], joiner: &str) -> String {
        let condition = |condition: &Condition| match condition {
            Condition::Compare(column, comparison, value) => {
                let field = self.fields.read(scan.offered[*column], self.node.span);
                let value = Expr::literal(value.clone(), field.ty.clone(), self.node.span);
                self.expr(&Expr::call(Function::Compare(*comparison), vec![field, value], Type::Bool, self.node.span))
            }
            Condition::IsNull(column) => format!("{} is null", self.field(scan.offered[*column])),
            Condition::IsNotNull(column) => format!("{} is not null", self.field(scan.offered[*column])),
            Condition::All(all) => format!("({})", self.conditions(scan, all, " and ")),
            Condition::Any(any) if any.is_empty() => "false".into(),
            Condition::Any(any) => format!("({})", self.conditions(scan, any, " or ")),
        };
        conditions.iter().map(condition).collect::<Vec<_>>().join(joiner)
    }

    fn each(&self, assignments: &[(FieldId, Expr)]) -> String {
        let assigned = |(id, value): &(FieldId, Expr)| self.assignment(*id, self.expr(value));
        match self.node.verb {
            _ if assignments.is_empty() => format!("project {}", self.list(&self.node.fields)),
            Verb::Widen => format!("widen {}", commas(assignments.iter().map(|(id, _)| self.fields[*id].to_string()))),
            Verb::Map | Verb::Project if assignments.iter().all(|(id, _)| self.node.fields.contains(id)) => {
                let values: foldhash::HashMap<FieldId, String> =
                    assignments.iter().map(|assignment| (assignment.0, assigned(assignment))).collect();
                let item = |id: &FieldId| values.get(id).cloned().unwrap_or_else(|| self.field(*id));
                format!("map {}", commas(self.node.fields.iter().map(item)))
            }
            verb => format!("{verb} {}", commas(assignments.iter().map(assigned))),
        }
    }

    fn aggregate(&self, aggregate: &Aggregate) -> String {
        let phase = match aggregate.phase {
            Phase::Whole => "",
            Phase::Partial => "partial ",
            Phase::Final => "final ",
        };
        let mut head = format!("{phase}{}{}", self.node.verb, self.by(&aggregate.keys));
        if let Some(resume) = &aggregate.resumes {
            head += &format!(" · goes on from {}", quote_name(&self.states[resume.state].name));
        }
        let call = |call: &AggregateCall| match aggregate.phase {
            Phase::Partial => self.call(call),
            _ => self.assignment(call.output, self.call(call)),
        };
        if aggregate.calls.is_empty() {
            return head;
        }
        let line = format!("{head} · {}", commas(aggregate.calls.iter().map(call)));
        match aggregate.commonest {
            Some(commonest) => format!("{line} · skips groups too rare for the top {}", commonest.limit),
            None => line,
        }
    }

    fn event_time(&self, event_time: &EventTime) -> String {
        let mut line =
            format!("event_time {} · lateness {}", self.field(event_time.time), duration(event_time.lateness));
        if let Some(idle) = event_time.idle {
            line += &format!(" · idle after {}", duration(idle));
        }
        match &event_time.late {
            Some(late) => format!("{line} · late rows to {}", sink_name(&late.sink)),
            None => format!("{line} · a late row stops the run"),
        }
    }

    fn dedupe(&self, dedupe: &Dedupe) -> String {
        let line = format!("dedupe {}", self.list(&dedupe.keys));
        match dedupe.within {
            Some(within) => format!("{line} · within {}", duration(within.distance)),
            None => line,
        }
    }

    fn assign_timestamps(&self, timestamps: &AssignTimestamps) -> String {
        let late = match (&timestamps.late, timestamps.windowing.measure) {
            (_, Measure::Rows) => "numbers the rows".into(),
            (_, Measure::Arrival) => "reads the clock".into(),
            (_, Measure::Stream(_)) => "by the stream's time".into(),
            (Some(late), _) => format!("late rows to {}", sink_name(&late.sink)),
            (None, _) => "a late row stops the run".into(),
        };
        format!("stamp {} · {late}", timestamps.windowing.label)
    }

    fn window(&self, window: &Window) -> String {
        let phase = if window.aggregate.phase == Phase::Final { "final " } else { "" };
        let mut line = format!("{phase}window {}{}", window.windowing.label, self.by(window.keys()));
        if window.state.is_some() {
            line += " · saved with the checkpoint";
        }
        let calls = commas(window.aggregate.calls.iter().map(|call| self.assignment(call.output, self.call(call))));
        if calls.is_empty() { line } else { format!("{line} · {calls}") }
    }

    fn call(&self, call: &AggregateCall) -> String {
        let share = match call.function {
            AggregateFunction::Builtin(BuiltinAggregate { parameter: Some(share), .. }) => Some(share.to_string()),
            _ => None,
        };
        format!("{}({})", call.function.name(), commas(call.arguments.iter().map(|&id| self.field(id)).chain(share)))
    }

    fn top(&self, top: &Top) -> String {
        let what = match (self.node.verb, &top.order[..]) {
            (_, []) => format!("take {}", top.limit),
            (Verb::MinBy, order) => format!("min_by {}", self.order(order)),
            (Verb::MaxBy, order) => {
                let written: Vec<SortKey> =
                    order.iter().map(|key| SortKey { descending: !key.descending, ..key.clone() }).collect();
                format!("max_by {}", self.order(&written))
            }
            (_, order) => format!("take {} by {}", top.limit, self.order(order)),
        };
        let what = if top.groups.is_empty() { what } else { format!("{what} · for each {}", self.list(&top.groups)) };
        match top.role {
            TopRole::Whole => what,
            TopRole::Partial => format!("partial {what}"),
            TopRole::StopsSource => format!("{what} · then stops the source"),
        }
    }
}
