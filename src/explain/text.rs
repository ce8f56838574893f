//! Plans as text, in the direction that the rows flow.

use foldhash::{HashMap, HashSet};

use super::batches::{BatchDependence, dependence_line};
use super::figures::{Figures, bracketed};
use super::notes::notes;
use super::operator::{field_list, line, sink_name};
use super::streams::Streams;
use super::{View, join_tree};
use crate::data::{Field, quote_name};
use crate::plan::physical::PhysicalPlan;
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
    let figures = Figures::new(view);
    let mut operators = match view.physical {
        Some(physical) => physical_text(&figures, physical) + &join_tree::text(&figures),
        None => operators_text(&figures),
    };
    if let Some(run) = figures.of_run() {
        operators += &format!("\n{run}\n");
    }
    match view.trace {
        Some(trace) => format!("{}\n{operators}", trace.text()),
        None => operators,
    }
}

pub fn logical_text(plan: &Plan) -> String {
    operators_text(&Figures::new(&View::of(plan)))
}

/// Each operator with its partition count and the fields that it gives out.
fn operators_text(figures: &Figures) -> String {
    let plan = figures.view.plan;
    let order = plan.upstream_first();
    let references = References::new(plan, &figures.streams, &order);
    let mut text = String::new();
    for id in order {
        let node = &plan[id];
        let mut head = format!("[{}] {}{}", node.partitions, line(node, plan), references.of(id));
        let line_lists_fields = matches!(node.op, Op::Scan(_) | Op::Project);
        if !line_lists_fields {
            head += &format!(" → {}", field_list(&node.fields, &plan.fields));
        }
        text += &operator_text(figures, id, head, 6);
    }
    text
}

/// Each stage with its operators, and then the exchanges that it sends to.
fn physical_text(figures: &Figures, physical: &PhysicalPlan) -> String {
    let plan = figures.view.plan;
    let mut exchanges_from = vec![Vec::new(); physical.stages.len()];
    for exchange in &physical.exchanges {
        exchanges_from[exchange.from].push(exchange);
    }
    let mut order = Vec::new();
    for (stage, exchanges) in physical.stages.iter().zip(&exchanges_from) {
        order.extend(&stage.operators);
        order.extend(exchanges.iter().map(|exchange| exchange.node));
    }
    let references = References::new(plan, &figures.streams, &order);

    let mut text = String::new();
    for (position, stage) in physical.stages.iter().enumerate() {
        text += &format!("stage {} · {}\n", position + 1, counted(stage.partitions as usize, "partition"));
        for &id in &stage.operators {
            let (sender, receiver) = (references.as_sender(id), references.as_receiver(id));
            let head = format!("  {}{receiver}{}{sender}", line(&plan[id], plan), figures.builds(id));
            text += &operator_text(figures, id, head, 4);
        }
        for exchange in &exchanges_from[position] {
            let (id, node) = (exchange.node, &plan[exchange.node]);
            let mut head = format!("exchange {} · {}", line(node, plan), field_list(&node.fields, &plan.fields));
            if exchange.to != position + 1 {
                head += &format!(" · to stage {}", exchange.to + 1);
            }
            text += &operator_text(figures, id, head + &references.of(id), 2);
        }
    }
    text
}

/// An operator's line, which is `head`, and under it its fused steps and its notes.
fn operator_text(figures: &Figures, id: NodeId, head: String, indent: usize) -> String {
    let (view, indent) = (figures.view, " ".repeat(indent));
    let mut text = head + &bracketed(figures.of_operator(id));
    if let Op::Fused(steps) = &view.plan[id].op {
        for (position, step) in steps.iter().enumerate() {
            text += &format!("\n{indent}{}{}", line(step, view.plan), bracketed(figures.of_step(id, position)));
        }
    }
    for note in notes(view, id) {
        text += &format!("\n{indent}# {note}");
    }
    text + "\n"
}

/// Rows flow from one line to the next. Where they go elsewhere, the sender is marked `as orders` and the receiver
/// `from orders`, with the name of their stream.
struct References<'a> {
    streams: &'a Streams,
    /// The inputs of each operator that reads anything but the line before it.
    inputs: HashMap<NodeId, Vec<NodeId>>,
    senders: HashSet<NodeId>,
}

impl<'a> References<'a> {
    /// `order` has the operators as they are shown.
    fn new(plan: &Plan, streams: &'a Streams, order: &[NodeId]) -> References<'a> {
        let mut inputs = HashMap::default();
        let mut previous = None;
        for &id in order {
            let own_inputs = plan.inputs(id);
            if !own_inputs.is_empty() && own_inputs != previous.as_slice() {
                inputs.insert(id, own_inputs);
            }
            previous = Some(id);
        }
        let senders = inputs.values().flatten().copied().collect();
        References { streams, inputs, senders }
    }

    fn of(&self, id: NodeId) -> String {
        self.as_receiver(id) + &self.as_sender(id)
    }

    fn as_receiver(&self, id: NodeId) -> String {
        let Some(inputs) = self.inputs.get(&id) else { return String::new() };
        let names: Vec<&str> = inputs.iter().map(|&input| self.streams.name(input)).collect();
        format!(" · from {}", names.join(", "))
    }

    fn as_sender(&self, id: NodeId) -> String {
        if self.senders.contains(&id) { format!(" · as {}", self.streams.name(id)) } else { String::new() }
    }
}

/// Each sink and each state that is written, with the names and types of its fields.
pub fn outputs_text(plan: &Plan) -> String {
    let is_sink = |id: NodeId| matches!(plan[id].op, Op::Sink(_));
    let (mut text, dependence) = (String::new(), BatchDependence::of(plan));
    for &sink in plan.sinks.iter().filter(|&&id| is_sink(id)) {
        text += &listed(&line(&plan[sink], plan), &plan.fields.list(&plan[sink].fields));
        text += &dependence_line(dependence.of_rows(sink));
    }
    for late in plan.destinations().filter(|destination| !is_sink(destination.node)) {
        text += &listed(&format!("late rows to {}", sink_name(late.sink)), &late.fields);
        text += &dependence_line(dependence.of_rows(late.node));
    }
    for (id, State { name, store, schema, .. }) in
        plan.states.iter().enumerate().filter(|(_, state)| state.role == Role::Written)
    {
        let keys: Vec<_> = schema.keys.iter().map(|key| quote_name(&key.name)).collect();
        let by = if keys.is_empty() { String::new() } else { format!(" by {}", keys.join(", ")) };
        let title = format!("state {} in {store}{by}", quote_name(name));
        text += &listed(&title, &[&schema.keys[..], &schema.values].concat());
        if let Some(writer) = plan.writer_of(id) {
            text += &dependence_line(dependence.of_state(plan, writer));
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
