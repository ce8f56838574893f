//! Plans as JSON. The keys are a contract: add to them, and change none.

use std::time::Duration;

use serde_json::{Value, json};

use super::View;
use super::notes::notes;
use super::operator::{line, name};
use crate::plan::physical::{Exchange, PhysicalPlan, Stage};
use crate::plan::{Node, NodeId, Op};

/// `sides` are the plans of tables and queries, with their titles.
pub fn json(view: &View, sides: &[(&str, View)]) -> String {
    let sides: Vec<Value> = sides.iter().map(|(title, view)| with(json!({"title": title}), plan(view))).collect();
    format!("{:#}\n", with(plan(view), if sides.is_empty() { Value::Null } else { json!({"side_plans": sides}) }))
}

fn plan(view: &View) -> Value {
    let counted = |id: NodeId| with(operator(view, id), json!({"parallelism": view.plan[id].partitions}));
    let operators = || json!({"operators": view.plan.upstream_first().into_iter().map(counted).collect::<Vec<_>>()});
    let plan = view.physical.map_or_else(operators, |physical| stages(view, physical));
    with(plan, view.trace.map_or(Value::Null, |trace| json!({"trace": trace.json()})))
}

fn stages(view: &View, physical: &PhysicalPlan) -> Value {
    let placed = |id: NodeId| {
        with(operator(view, id), json!({"holds_input": physical.holds.contains(&id), "notes": notes(view, id)}))
    };
    let stage = |(position, stage): (usize, &Stage)| {
        let operators: Vec<Value> = stage.operators.iter().map(|&id| placed(id)).collect();
        json!({"id": position + 1, "parallelism": stage.partitions, "operators": operators})
    };
    let exchange = |exchange: &Exchange| {
        with(
            json!({"kind": name(&view.plan[exchange.node]), "from": exchange.from + 1, "to": exchange.to + 1}),
            placed(exchange.node),
        )
    };
    json!({
        "stages": physical.stages.iter().enumerate().map(stage).collect::<Vec<_>>(),
        "exchanges": physical.exchanges.iter().map(exchange).collect::<Vec<_>>(),
    })
}

fn operator(view: &View, id: NodeId) -> Value {
    let (plan, measured) = (view.plan, view.measured(id));
    let described = |node: &Node| json!({"op": name(node), "fields": plan.fields.names(&node.fields).collect::<Vec<_>>(), "text": line(node, plan)});
    let timed = |rows: u64, time: Duration| json!({"rows": rows, "seconds": time.as_secs_f64()});
    let step = |(position, step): (usize, &Node)| {
        let measured = measured.and_then(|measured| measured.steps.get(position));
        with(described(step), measured.map_or(Value::Null, |&(rows, time)| timed(rows, time)))
    };
    let inputs: Vec<usize> = plan.inputs(id).iter().map(|input| input.index()).collect();
    let mut object = with(described(&plan[id]), json!({"id": id.index(), "inputs": inputs}));
    if let Op::Fused(steps) = &plan[id].op {
        object["steps"] = steps.iter().enumerate().map(step).collect();
    }
    with(
        object,
        measured.map_or(Value::Null, |measured| {
            let crossed = measured.crossed.map(|(rows, bytes)| json!({"crossed_rows": rows, "crossed_bytes": bytes}));
            with(
                with(timed(measured.rows, measured.time), json!({"bytes": measured.bytes})),
                crossed.unwrap_or_default(),
            )
        }),
    )
}

fn with(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}
