//! Plans as text, in the direction that the rows flow.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::View;
use super::batches::BatchDependence;
use super::notes::notes;
use super::operator::{field_list, line, sink_name};
use crate::data::{Field, quote_name};
use crate::plan::physical::PhysicalPlan;
use crate::plan::profile::Measured;
use crate::plan::source::Source;
use crate::plan::state::{Role, State};
use crate::plan::{NodeId, Op, Plan};
use crate::support::diagnostic::counted;

/// `sides` are the plans of tables and queries, with their titles.
pub fn text(view: &View, sides: &[(&str, View)]) -> String {
    let side = |(title, view): &(&str, View)| {
        format!("{title}\n") + &plan_text(view).lines().map(|line| format!("  {line}\n")).collect::<String>()
    };
    let parts = [plan_text(view)].into_iter().chain(sides.iter().map(side));
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

fn plan_text(view: &View) -> String {
    let operators = match view.physical {
        Some(physical) => physical_text(view, physical),
        None => operators_text(view),
    };
    match view.trace {
        Some(trace) => format!("{}\n{operators}", trace.text()),
        None => operators,
    }
}

pub fn logical_text(plan: &Plan) -> String {
    operators_text(&View::of(plan))
}

/// Each operator with its partition count and the fields that it gives out.
fn operators_text(view: &View) -> String {
    let (plan, order) = (view.plan, view.plan.upstream_first());
    let references = References::new(plan, &order);
    let mut text = String::new();
    for id in order {
        let node = &plan[id];
        let mut head = format!("[{}] {}{}", node.partitions, line(node, plan), references.of(id));
        let line_lists_fields = matches!(node.op, Op::Scan(_) | Op::Project);
        if !line_lists_fields {
            head += &format!(" → {}", field_list(&node.fields, &plan.fields));
        }
        text += &operator_text(view, id, head, 6);
    }
    text
}

/// Each stage with its operators, and then the exchanges that it sends to.
fn physical_text(view: &View, physical: &PhysicalPlan) -> String {
    let plan = view.plan;
    let mut exchanges_from = vec![Vec::new(); physical.stages.len()];
    for exchange in &physical.exchanges {
        exchanges_from[exchange.from].push(exchange);
    }
    let mut order = Vec::new();
    for (stage, exchanges) in physical.stages.iter().zip(&exchanges_from) {
        order.extend(&stage.operators);
        order.extend(exchanges.iter().map(|exchange| exchange.node));
    }
    let references = References::new(plan, &order);

    let mut text = String::new();
    for (position, stage) in physical.stages.iter().enumerate() {
        text += &format!("stage {} · {}\n", position + 1, counted(stage.partitions as usize, "partition"));
        for &id in &stage.operators {
            text += &operator_text(view, id, format!("  {}{}", line(&plan[id], plan), references.of(id)), 4);
        }
        for exchange in &exchanges_from[position] {
            let (id, node) = (exchange.node, &plan[exchange.node]);
            let mut head = format!("exchange {} · {}", line(node, plan), field_list(&node.fields, &plan.fields));
            if exchange.to != position + 1 {
                head += &format!(" · to stage {}", exchange.to + 1);
            }
            text += &operator_text(view, id, head + &references.of(id), 2);
        }
    }
    text
}

/// An operator's line, which is `head`, and under it its fused steps and its notes.
fn operator_text(view: &View, id: NodeId, head: String, indent: usize) -> String {
    let (measured, indent) = (view.measured(id), " ".repeat(indent));
    let mut text = head;
    if let Some(measured) = measured {
        text += &format!("  ({})", measurements(measured));
    }
    if let Op::Fused(steps) = &view.plan[id].op {
        for (position, step) in steps.iter().enumerate() {
            text += &format!("\n{indent}{}", line(step, view.plan));
            if let Some(&(count, time)) = measured.and_then(|measured| measured.steps.get(position)) {
                text += &format!("  ({}, {})", rows(count), milliseconds(time));
            }
        }
    }
    for note in notes(view, id) {
        text += &format!("\n{indent}# {note}");
    }
    text + "\n"
}

/// Rows flow from one line to the next. Where they go elsewhere, the sender is marked `as @1` and the reader `from @1`.
struct References {
    numbers: HashMap<NodeId, usize>,
    /// The inputs of each operator that reads anything but the line above it.
    inputs: HashMap<NodeId, Vec<NodeId>>,
}

impl References {
    /// `order` has the operators as they are shown.
    fn new(plan: &Plan, order: &[NodeId]) -> References {
        let mut inputs = HashMap::default();
        let mut previous = None;
        for &id in order {
            let own_inputs = plan.inputs(id);
            if !own_inputs.is_empty() && own_inputs != previous.as_slice() {
                inputs.insert(id, own_inputs);
            }
            previous = Some(id);
        }
        let referred_to: HashSet<&NodeId> = inputs.values().flatten().collect();
        let numbers = order.iter().copied().filter(|id| referred_to.contains(id)).zip(1..).collect();
        References { numbers, inputs }
    }

    fn of(&self, id: NodeId) -> String {
        let mut text = String::new();
        if let Some(inputs) = self.inputs.get(&id) {
            let numbers: Vec<String> = inputs.iter().map(|input| format!("@{}", self.numbers[input])).collect();
            text += &format!(" · from {}", numbers.join(", "));
        }
        if let Some(number) = self.numbers.get(&id) {
            text += &format!(" · as @{number}");
        }
        text
    }
}

pub fn measurements(measured: &Measured) -> String {
    let mut text = format!("{}, {}, {}", rows(measured.rows), bytes(measured.bytes), milliseconds(measured.time));
    if let Some(scanned) = measured.scanned {
        let groups = |count: u64| counted(count as usize, "row group");
        text += &format!("; read {}, {}", groups(scanned.row_groups_read), rows(scanned.rows_read));
        text += &format!("; skipped {}, {}", groups(scanned.row_groups_skipped), rows(scanned.rows_skipped));
    }
    if let Some((count, size)) = measured.crossed {
        text += &format!("; between processes: {}, {}", rows(count), bytes(size));
    }
    text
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
    let is_sink = |id: NodeId| matches!(plan[id].op, Op::Sink(_));
    let (mut text, dependence) = (String::new(), BatchDependence::of(plan));
    for &sink in plan.sinks.iter().filter(|&&id| is_sink(id)) {
        text += &listed(&line(&plan[sink], plan), &plan.fields.list(&plan[sink].fields));
        text += &format!("  # {}\n", dependence.describe(sink));
    }
    for late in plan.destinations().filter(|destination| !is_sink(destination.node)) {
        text += &listed(&format!("late rows to {}", sink_name(late.sink)), &late.fields);
        text += &format!("  # {}\n", dependence.describe(late.node));
    }
    for (id, State { name, store, schema, .. }) in
        plan.states.iter().enumerate().filter(|(_, state)| state.role == Role::Written)
    {
        let keys: Vec<_> = schema.keys.iter().map(|key| quote_name(&key.name)).collect();
        let by = if keys.is_empty() { String::new() } else { format!(" by {}", keys.join(", ")) };
        let title = format!("state {} in {store}{by}", quote_name(name));
        text += &listed(&title, &[&schema.keys[..], &schema.values].concat());
        let writes_it = |node: &NodeId| matches!(&plan[*node].op, Op::Persist(persist) if persist.state == id);
        if let Some(writer) = plan.upstream_first().into_iter().find(writes_it) {
            text += &format!("  # {}\n", dependence.describe_state(plan, writer));
        }
    }
    plan.secrets.hide(&text)
}

/// The sources whose files are not plain, with what was detected in them.
pub fn sources_text(plan: &Plan) -> String {
    let text = |source: &Source| Some(format!("source {}\n  {}\n", source.label, super::notes::detected(source)?));
    plan.secrets.hide(&plan.sources().filter_map(text).collect::<String>())
}

/// The fields that a query gives, if they can be told without its arguments.
pub fn fields_text(title: &str, plan: Option<&Plan>) -> String {
    listed(title, &plan.map_or_else(Vec::new, |plan| plan.fields.list(&plan[plan.sinks[0]].fields)))
}

fn listed(title: &str, fields: &[Field]) -> String {
    format!("{title}\n{}", fields.iter().map(|field| format!("  {field}\n")).collect::<String>())
}
