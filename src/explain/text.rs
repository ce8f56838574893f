//! Plans as text, in the direction that the rows flow.

use std::time::Duration;

use foldhash::HashMap;

use super::View;
use super::notes::notes;
use super::operator::{field_list, line, sink_name};
use crate::data::{Field, quote_name};
use crate::plan::physical::PhysicalPlan;
use crate::plan::profile::Measured;
use crate::plan::source::Source;
use crate::plan::state::{Role, State};
use crate::plan::{NodeId, Op, Plan};
use crate::support::diagnostic::counted;
use crate::support::secrets::hide;

/// `sides` are the plans of tables and queries, with their titles.
pub fn text(view: &View, sides: &[(&str, View)]) -> String {
    let side = |(title, view): &(&str, View)| {
        format!("{title}\n") + &plan_text(view).lines().map(|line| format!("  {line}\n")).collect::<String>()
    };
    let parts = [plan_text(view)].into_iter().chain(sides.iter().map(side));
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

fn plan_text(view: &View) -> String {
    let trace = view.trace.map_or(String::new(), |trace| trace.text() + "\n");
    trace + &view.physical.map_or_else(|| operators_text(view), |physical| physical_text(view, physical))
}

pub fn logical_text(plan: &Plan) -> String {
    operators_text(&View::of(plan))
}

/// Each operator with its partition count and the fields that it gives out.
fn operators_text(view: &View) -> String {
    let (plan, order) = (view.plan, view.plan.upstream_first());
    let mut previous = None;
    let links = Links::new(plan, order.iter().map(|&id| (id, previous.replace(id))));
    let mut lines = Vec::new();
    for id in order {
        let node = &plan[id];
        let lists_them = matches!(node.op, Op::Scan(_) | Op::Project);
        let fields =
            if lists_them { String::new() } else { format!(" → {}", field_list(&node.fields, &plan.fields)) };
        add_operator(
            &mut lines,
            view,
            id,
            format!("[{}] {}{}{fields}", node.partitions, line(node, plan), links.of(id)),
            6,
        );
    }
    lines.concat()
}

fn physical_text(view: &View, physical: &PhysicalPlan) -> String {
    let (plan, mut lines) = (view.plan, Vec::new());
    let mut exchanges_from = vec![Vec::new(); physical.stages.len()];
    physical.exchanges.iter().for_each(|exchange| exchanges_from[exchange.from].push(exchange));
    let nodes_of = |stage: usize| {
        physical.stages[stage]
            .operators
            .iter()
            .copied()
            .chain(exchanges_from[stage].iter().map(|exchange| exchange.node))
    };
    let mut previous = None;
    let links = Links::new(plan, (0..physical.stages.len()).flat_map(nodes_of).map(|id| (id, previous.replace(id))));
    for (position, stage) in physical.stages.iter().enumerate() {
        lines.push(format!("stage {} · {}\n", position + 1, counted(stage.partitions as usize, "partition")));
        for &id in &stage.operators {
            add_operator(&mut lines, view, id, format!("  {}{}", line(&plan[id], plan), links.of(id)), 4);
        }
        for exchange in &exchanges_from[position] {
            let (id, node) = (exchange.node, &plan[exchange.node]);
            let to =
                if exchange.to == position + 1 { String::new() } else { format!(" · to stage {}", exchange.to + 1) };
            let carried = field_list(&node.fields, &plan.fields);
            add_operator(
                &mut lines,
                view,
                id,
                format!("exchange {} · {carried}{to}{}", line(node, plan), links.of(id)),
                2,
            );
        }
    }
    lines.concat()
}

/// An operator's line, and under it its fused steps and its notes.
fn add_operator(lines: &mut Vec<String>, view: &View, id: NodeId, head: String, indent: usize) {
    let measured = view.measured(id);
    lines.push(format!(
        "{head}{}\n",
        measured.map_or(String::new(), |measured| format!("  ({})", measurements(measured)))
    ));
    let steps = if let Op::Fused(steps) = &view.plan[id].op { &steps[..] } else { &[] };
    for (position, step) in steps.iter().enumerate() {
        let measured = measured.and_then(|measured| measured.steps.get(position));
        let measured =
            measured.map_or(String::new(), |(count, time)| format!("  ({}, {})", rows(*count), milliseconds(*time)));
        lines.push(format!("{:indent$}{}{measured}\n", "", line(step, view.plan)));
    }
    lines.extend(notes(view, id).iter().map(|note| format!("{:indent$}# {note}\n", "")));
}

/// Numbers the operators whose rows go anywhere but the next line.
struct Links {
    numbers: HashMap<NodeId, usize>,
    inputs: HashMap<NodeId, Vec<NodeId>>,
}

impl Links {
    /// Takes each operator in the order shown, with the one before it.
    fn new(plan: &Plan, shown: impl Iterator<Item = (NodeId, Option<NodeId>)>) -> Links {
        let shown: Vec<_> = shown.collect();
        let far_inputs = |&(id, previous): &(NodeId, Option<NodeId>)| {
            Some((id, plan.inputs(id))).filter(|(_, inputs)| !inputs.is_empty() && inputs[..] != *previous.as_slice())
        };
        let inputs: HashMap<NodeId, Vec<NodeId>> = shown.iter().filter_map(far_inputs).collect();
        let named: foldhash::HashSet<&NodeId> = inputs.values().flatten().collect();
        let numbers = shown.iter().map(|(id, _)| *id).filter(|id| named.contains(id)).zip(1..).collect();
        Links { numbers, inputs }
    }

    fn of(&self, id: NodeId) -> String {
        let inputs = self
            .inputs
            .get(&id)
            .map(|inputs| inputs.iter().map(|input| format!("@{}", self.numbers[input])).collect::<Vec<_>>());
        let from = inputs.map_or(String::new(), |inputs| format!(" · from {}", inputs.join(", ")));
        from + &self.numbers.get(&id).map_or(String::new(), |number| format!(" · as @{number}"))
    }
}

pub fn measurements(measured: &Measured) -> String {
    let crossed =
        measured.crossed.map(|(count, size)| format!("; between processes: {}, {}", rows(count), bytes(size)));
    format!(
        "{}, {}, {}{}",
        rows(measured.rows),
        bytes(measured.bytes),
        milliseconds(measured.time),
        crossed.unwrap_or_default()
    )
}

fn bytes(count: u64) -> String {
    match count as f64 {
        bytes @ ..1e3 => format!("{bytes} B"),
        bytes @ ..1e6 => format!("{:.1} kB", bytes / 1e3),
        bytes @ ..1e9 => format!("{:.1} MB", bytes / 1e6),
        bytes => format!("{:.1} GB", bytes / 1e9),
    }
}

fn rows(count: u64) -> String {
    counted(count as usize, "row")
}

fn milliseconds(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1e3)
}

/// Each sink and each state that is written, with the names and types of its fields.
pub fn outputs_text(plan: &Plan) -> String {
    let sinks = plan.sinks.iter().filter(|&&sink| matches!(plan[sink].op, Op::Sink(_)));
    let sinks = sinks.map(|&sink| listed(&line(&plan[sink], plan), &plan.fields.list(&plan[sink].fields)));
    let late = plan.destinations().filter(|it| matches!(plan[it.node].op, Op::Stamp(_)));
    let sinks = sinks.chain(late.map(|it| listed(&format!("late rows to {}", sink_name(it.sink)), &it.fields)));
    let states =
        plan.states.iter().filter(|state| state.role == Role::Written).map(|State { name, store, schema, .. }| {
            let keys: Vec<_> = schema.keys.iter().map(|key| quote_name(&key.name)).collect();
            let by = if keys.is_empty() { String::new() } else { format!(" by {}", keys.join(", ")) };
            listed(&format!("state {} in {store}{by}", quote_name(name)), &[&schema.keys[..], &schema.values].concat())
        });
    hide(&sinks.chain(states).collect::<String>())
}

/// The sources whose files are not plain, with what was detected in them.
pub fn sources_text(plan: &Plan) -> String {
    let text = |source: &Source| Some(format!("source {}\n  {}\n", source.label, super::notes::detected(source)?));
    hide(&plan.sources().filter_map(text).collect::<String>())
}

/// The fields that a query gives, if they can be told without its arguments.
pub fn fields_text(title: &str, plan: Option<&Plan>) -> String {
    listed(title, &plan.map_or_else(Vec::new, |plan| plan.fields.list(&plan[plan.sinks[0]].fields)))
}

fn listed(title: &str, fields: &[Field]) -> String {
    format!("{title}\n{}", fields.iter().map(|field| format!("  {field}\n")).collect::<String>())
}
