//! Plans as JSON. The keys of the physical plan are a contract: add to them, and change none.

use serde_json::{Value, json};

use super::operator::{line, name};
use crate::plan::physical::{Exchange, PhysicalPlan, Stage};
use crate::plan::{Node, NodeId, Op, Plan};

pub fn physical_json(physical: &PhysicalPlan) -> Value {
    let plan = &physical.plan;
    let placed = |id: NodeId| with(operator(plan, id), json!({"holds_input": physical.holds.contains(&id)}));
    let stage = |(position, stage): (usize, &Stage)| {
        let operators: Vec<Value> = stage.operators.iter().map(|&id| placed(id)).collect();
        json!({"id": position + 1, "parallelism": stage.partitions, "operators": operators})
    };
    let exchange = |exchange: &Exchange| {
        with(
            json!({"kind": name(&plan[exchange.node]), "from": exchange.from + 1, "to": exchange.to + 1}),
            placed(exchange.node),
        )
    };
    json!({
        "stages": physical.stages.iter().enumerate().map(stage).collect::<Vec<_>>(),
        "exchanges": physical.exchanges.iter().map(exchange).collect::<Vec<_>>(),
    })
}

pub fn logical_json(plan: &Plan) -> Value {
    let counted = |id: NodeId| with(operator(plan, id), json!({"parallelism": plan[id].partitions}));
    json!({"operators": plan.upstream_first().into_iter().map(counted).collect::<Vec<_>>()})
}

fn operator(plan: &Plan, id: NodeId) -> Value {
    let inputs: Vec<usize> = plan.inputs(id).iter().map(|input| input.index()).collect();
    with(step(plan, &plan[id]), json!({"id": id.index(), "inputs": inputs}))
}

fn step(plan: &Plan, node: &Node) -> Value {
    let fields: Vec<&str> = plan.fields.names(&node.fields).collect();
    let described = json!({"op": name(node), "fields": fields, "text": line(node, &plan.fields)});
    match &node.op {
        Op::Fused(steps) => {
            with(described, json!({"steps": steps.iter().map(|it| step(plan, it)).collect::<Vec<_>>()}))
        }
        _ => described,
    }
}

fn with(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}
