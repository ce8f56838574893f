//! Plans as JSON. The keys are a contract: add to them, and change none.

use std::time::Duration;

use serde_json::{Value, json};

use super::View;
use super::notes::notes;
use super::operator::{line, name};
use crate::plan::physical::{Exchange, PhysicalPlan, Stage};
use crate::plan::{Node, NodeId, Op, Plan};

/// `sides` are the plans of tables and queries, with their titles.
pub fn json(view: &View, sides: &[(&str, View)]) -> String {
    let mut object = plan(view);
    if !sides.is_empty() {
        object["side_plans"] = sides.iter().map(|(title, view)| merged(json!({"title": title}), plan(view))).collect();
    }
    format!("{object:#}\n")
}

fn plan(view: &View) -> Value {
    let mut object = match view.physical {
        Some(physical) => stages(view, physical),
        None => operators(view),
    };
    if let Some(trace) = view.trace {
        object["trace"] = trace.json();
    }
    object
}

fn operators(view: &View) -> Value {
    let with_parallelism = |id: NodeId| merged(operator(view, id), json!({"parallelism": view.plan[id].partitions}));
    json!({"operators": view.plan.upstream_first().into_iter().map(with_parallelism).collect::<Vec<_>>()})
}

fn stages(view: &View, physical: &PhysicalPlan) -> Value {
    let placed = |id: NodeId| {
        merged(operator(view, id), json!({"holds_input": physical.holds.contains(&id), "notes": notes(view, id)}))
    };
    let stage = |(position, stage): (usize, &Stage)| {
        let operators: Vec<Value> = stage.operators.iter().map(|&id| placed(id)).collect();
        json!({"id": position + 1, "parallelism": stage.partitions, "operators": operators})
    };
    let exchange = |exchange: &Exchange| {
        merged(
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
    let mut object = description(&plan[id], plan);
    object["id"] = id.index().into();
    object["inputs"] = plan.inputs(id).iter().map(|input| input.index()).collect();
    if let Op::Fused(steps) = &plan[id].op {
        let step = |(position, step): (usize, &Node)| match measured.and_then(|all| all.steps.get(position)) {
            Some(&(rows, time)) => merged(description(step, plan), rows_and_time(rows, time)),
            None => description(step, plan),
        };
        object["steps"] = steps.iter().enumerate().map(step).collect();
    }
    if let Some(measured) = measured {
        object = merged(object, rows_and_time(measured.rows, measured.time));
        object["bytes"] = measured.bytes.into();
        if let Some(scanned) = measured.scanned {
            object = merged(object, json!(scanned));
        }
        if let Some((rows, bytes)) = measured.crossed {
            object["crossed_rows"] = rows.into();
            object["crossed_bytes"] = bytes.into();
        }
    }
    object
}

fn description(node: &Node, plan: &Plan) -> Value {
    let fields: Vec<&str> = plan.fields.names(&node.fields).collect();
    json!({"op": name(node), "fields": fields, "text": line(node, plan)})
}

fn rows_and_time(rows: u64, time: Duration) -> Value {
    json!({"rows": rows, "seconds": time.as_secs_f64()})
}

/// The keys of one object, followed by those of another.
fn merged(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}
