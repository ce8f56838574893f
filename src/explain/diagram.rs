//! Plans as diagrams, for Graphviz and for Mermaid. Stages are boxes, and an exchange stands between them.

use super::View;
use super::figures::Figures;
use super::notes::notes;
use super::operator::{field_list, line};
use crate::plan::{NodeId, Op};
use crate::support::diagnostic::counted;

pub fn dot(view: &View) -> String {
    let figures = Figures::new(view);
    let escape = |line: &String| line.replace('\\', "\\\\").replace('"', "\\\"").replace(['\n', '\r'], " ") + "\\l";
    let node = |id: NodeId| {
        let shape = if view.plan[id].op.is_repartition() { ", style=\"rounded,dashed\"" } else { "" };
        format!("n{} [label=\"{}\"{shape}];", id.index(), label(&figures, id).iter().map(escape).collect::<String>())
    };
    let open = |number, title| format!("subgraph cluster_{number} {{\n    label=\"{title}\";");
    let body = body(view, node, open, "}", |from, to| format!("n{from} -> n{to};"));
    format!("{}digraph plan {{\n  node [shape=box, fontname=\"monospace\"];\n{body}}}\n", trace_comment(view, "//"))
}

pub fn mermaid(view: &View) -> String {
    let figures = Figures::new(view);
    let escape = |line: &String| {
        let entity = |c: char| if "\"#<>&`\\\n\r".contains(c) { format!("#{};", u32::from(c)) } else { c.to_string() };
        line.chars().map(entity).collect::<String>()
    };
    let node = |id: NodeId| {
        let label = label(&figures, id).iter().map(escape).collect::<Vec<_>>().join("<br>");
        if view.plan[id].op.is_repartition() {
            format!("n{}([\"{label}\"])", id.index())
        } else {
            format!("n{}[\"{label}\"]", id.index())
        }
    };
    let open = |number, title| format!("subgraph stage{number}[\"{title}\"]");
    format!(
        "flowchart TD\n{}{}",
        trace_comment(view, "%%"),
        body(view, node, open, "end", |from, to| format!("n{from} --> n{to}"))
    )
}

/// The stages, nodes and edges of a diagram. The arguments write a node, the start and end of a stage, and an edge.
fn body(
    view: &View,
    node: impl Fn(NodeId) -> String,
    open: impl Fn(usize, String) -> String,
    close: &str,
    edge: impl Fn(usize, usize) -> String,
) -> String {
    let (nodes, mut lines) = (view.plan.upstream_first(), Vec::new());
    for (stage, number) in view.physical.iter().flat_map(|physical| &physical.stages).zip(1..) {
        lines.push(open(number, format!("stage {number} · {}", counted(stage.partitions as usize, "partition"))));
        lines.extend(stage.operators.iter().map(|&id| format!("  {}", node(id))));
        lines.push(close.into());
    }
    for &id in &nodes {
        let is_in_a_stage = view.physical.is_some() && !view.plan[id].op.is_repartition();
        if !is_in_a_stage {
            lines.push(node(id));
        }
    }
    for id in nodes {
        lines.extend(view.plan.inputs(id).iter().map(|input| edge(input.index(), id.index())));
    }
    lines.iter().map(|line| format!("  {line}\n")).collect()
}

fn label(figures: &Figures, id: NodeId) -> Vec<String> {
    let view = figures.view;
    let (node, fields) = (&view.plan[id], &view.plan.fields);
    let mut lines = vec![line(node, view.plan) + &figures.builds(id)];
    match &node.op {
        Op::Fused(steps) => lines.extend(steps.iter().map(|step| line(step, view.plan))),
        Op::Repartition(_) => lines.push(field_list(&node.fields, fields)),
        _ => {}
    }
    if view.profile.is_some() {
        lines.extend(figures.of_operator(id));
    }
    lines.extend(notes(view, id));
    lines
}

fn trace_comment(view: &View, marker: &str) -> String {
    let Some(trace) = view.trace else { return String::new() };
    trace.text().lines().map(|line| format!("{marker} {line}\n")).collect()
}
