//! Plans as text, in the direction that the rows flow.

use super::operator::{field_list, line};
use crate::diagnostic::counted;
use crate::plan::physical::PhysicalPlan;
use crate::plan::{NodeId, Op, Plan};

const HELD: &str = " · waits for its whole input, to keep the partitions in order";

pub fn physical_text(physical: &PhysicalPlan) -> String {
    let (plan, mut lines) = (&physical.plan, Vec::new());
    let held = |id: &NodeId| if physical.holds.contains(id) { HELD } else { "" };
    for (position, stage) in physical.stages.iter().enumerate() {
        lines.push(format!("stage {} · {}", position + 1, counted(stage.partitions as usize, "partition")));
        let mut previous =
            physical.exchanges.iter().find(|exchange| exchange.to == position).map(|exchange| exchange.node);
        for id in &stage.operators {
            lines.push(format!("  {}{}{}", line(&plan[*id], &plan.fields), origin(plan, *id, previous), held(id)));
            lines.extend(fused_lines(plan, *id).map(|line| format!("    {line}")));
            previous = Some(*id);
        }
        for exchange in physical.exchanges.iter().filter(|exchange| exchange.from == position) {
            let node = &plan[exchange.node];
            let to =
                if exchange.to == position + 1 { String::new() } else { format!(" · to stage {}", exchange.to + 1) };
            let (carried, origin) = (field_list(&node.fields, &plan.fields), origin(plan, exchange.node, previous));
            lines.push(format!(
                "exchange {} · {carried}{origin}{to}{}",
                line(node, &plan.fields),
                held(&exchange.node)
            ));
        }
    }
    lines.join("\n") + "\n"
}

/// Each operator with the fields that it gives out.
pub fn logical_text(plan: &Plan) -> String {
    let (mut lines, mut previous) = (Vec::new(), None);
    for id in plan.upstream_first() {
        let node = &plan[id];
        let fields = if matches!(node.op, Op::Scan(_) | Op::Project) {
            String::new()
        } else {
            format!(" → {}", field_list(&node.fields, &plan.fields))
        };
        lines.push(format!("[{}] {}{}{fields}", node.partitions, line(node, &plan.fields), origin(plan, id, previous)));
        lines.extend(fused_lines(plan, id).map(|line| format!("      {line}")));
        previous = Some(id);
    }
    lines.join("\n") + "\n"
}

fn fused_lines(plan: &Plan, id: NodeId) -> impl Iterator<Item = String> {
    let steps = if let Op::Fused(steps) = &plan[id].op { &steps[..] } else { &[] };
    steps.iter().map(|step| line(step, &plan.fields))
}

/// Says where an operator's rows come from, unless that is the line above.
fn origin(plan: &Plan, id: NodeId, previous: Option<NodeId>) -> String {
    match plan.inputs(id)[..] {
        [input] if Some(input) != previous => format!(" · after `{}`", plan[input].verb),
        _ => String::new(),
    }
}

/// Each sink, with the names and types of its fields.
pub fn outputs_text(plan: &Plan) -> String {
    let output = |&sink: &NodeId| {
        let fields = plan[sink].fields.iter().map(|&field| format!("  {}\n", plan.fields[field]));
        format!("{}\n{}", line(&plan[sink], &plan.fields), fields.collect::<String>())
    };
    plan.sinks.iter().map(output).collect()
}
