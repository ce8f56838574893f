//! Plans as JSON. The keys are a contract: add to them, and change none.

use std::time::Duration;

use serde_json::{Value, json};

use super::View;
use super::figures::Figures;
use super::notes::notes;
use super::operator::{line, name};
use crate::plan::physical::{Exchange, PhysicalPlan, Stage};
use crate::plan::profile::{MemoryUse, RunTotals};
use crate::plan::{Node, NodeId, Op, Plan};

/// By port.
const SIDES: [&str; 2] = ["left", "right"];

/// `sides` are the plans of tables and queries, with their titles.
pub fn json(view: &View, sides: &[(&str, View)]) -> String {
    let mut object = plan(view);
    if !sides.is_empty() {
        object["side_plans"] = sides.iter().map(|(title, view)| merged(json!({"title": title}), plan(view))).collect();
    }
    format!("{object:#}\n")
}

fn plan(view: &View) -> Value {
    let figures = Figures::new(view);
    let mut object = match view.physical {
        Some(physical) => stages(&figures, physical),
        None => operators(&figures),
    };
    if let Some(profile) = view.profile {
        object["run"] = run(&profile.run);
    }
    if let Some(trace) = view.trace {
        object["trace"] = trace.json();
    }
    object
}

fn operators(figures: &Figures) -> Value {
    let view = figures.view;
    let with_parallelism = |id: NodeId| merged(operator(figures, id), json!({"parallelism": view.plan[id].partitions}));
    json!({"operators": view.plan.upstream_first().into_iter().map(with_parallelism).collect::<Vec<_>>()})
}

fn stages(figures: &Figures, physical: &PhysicalPlan) -> Value {
    let view = figures.view;
    let placed = |id: NodeId| {
        merged(operator(figures, id), json!({"holds_input": physical.holds.contains(&id), "notes": notes(view, id)}))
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
    let joins = view.plan.upstream_first().into_iter().filter(|&id| matches!(view.plan[id].op, Op::Join(_)));
    json!({
        "stages": physical.stages.iter().enumerate().map(stage).collect::<Vec<_>>(),
        "exchanges": physical.exchanges.iter().map(exchange).collect::<Vec<_>>(),
        "join_order": joins.map(|id| id.index()).collect::<Vec<_>>(),
    })
}

fn operator(figures: &Figures, id: NodeId) -> Value {
    let (plan, measured) = (figures.view.plan, figures.view.measured(id));
    let mut object = description(&plan[id], plan);
    object["id"] = id.index().into();
    object["inputs"] = plan.inputs(id).iter().map(|input| input.index()).collect();
    object["stream"] = figures.streams.name(id).into();
    if figures.view.estimated_rows.is_some() {
        object["estimated_rows"] = figures.estimated_rows(id).into();
    }
    if let Some(port) = figures.build_side(id) {
        object["build_side"] = SIDES[port].into();
    }
    if let Op::Fused(steps) = &plan[id].op {
        object["steps"] = (0..steps.len()).map(|position| step(figures, id, position)).collect();
    }
    if let Some(measured) = measured {
        object = merged(object, rows_and_time(figures, measured.rows, measured.time));
        object["bytes"] = measured.bytes.into();
        object = merged(object, memory_use(measured.memory));
        if matches!(&plan[id].op, Op::Join(join) if join.timed.is_none()) {
            let [left, right] = measured.built_rows;
            object["built_rows"] = json!({"left": left, "right": right});
        }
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

fn step(figures: &Figures, id: NodeId, position: usize) -> Value {
    let view = figures.view;
    let mut object = description(&view.plan[id].steps()[position], view.plan);
    if view.estimated_rows.is_some() {
        object["estimated_rows"] = figures.estimated_rows_of_step(id, position).into();
    }
    match view.measured(id).and_then(|measured| measured.steps.get(position)) {
        Some(&(rows, time)) => merged(object, rows_and_time(figures, rows, time)),
        None => object,
    }
}

fn description(node: &Node, plan: &Plan) -> Value {
    let fields: Vec<&str> = plan.fields.names(&node.fields).collect();
    json!({"op": name(node), "fields": fields, "text": line(node, plan)})
}

fn rows_and_time(figures: &Figures, rows: u64, time: Duration) -> Value {
    json!({"rows": rows, "seconds": time.as_secs_f64(), "time_share": figures.time_share(time)})
}

fn memory_use(memory: MemoryUse) -> Value {
    json!({"peak_held_bytes": memory.peak_bytes, "spilled_bytes": memory.spilled_bytes})
}

fn run(run: &RunTotals) -> Value {
    let object = json!({
        "batches": run.batches,
        "seconds": run.elapsed.as_secs_f64(),
        "peak_memory_bytes": run.peak_resident_bytes,
    });
    merged(object, memory_use(run.memory))
}

/// The keys of one object, followed by those of another.
fn merged(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}
