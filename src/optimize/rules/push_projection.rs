//! An operator gives out, and so decodes, computes or carries, only the fields that its readers need.
//!
//! ```text
//! scan a, b, c | each x = a * 2, y = b * 2 | shuffle | project x
//! scan a       | each x = a * 2            | shuffle | project x
//! ```
//!
//! A shared stream keeps what any of its readers needs. Keys stay even if unused, since they decide how many rows there
//! are, and so does the list of `each … in`. `peek` needs every field that it shows, a state all that it keeps, and
//! an operator whose rows are saved all that it was given.

use foldhash::HashSet;

use crate::optimize::{Rule, Walk};
use crate::plan::aggregate::Phase;
use crate::plan::{Expr, FieldId, Node, NodeId, Op, Plan};

pub const RULE: Rule = Rule { name: "push_projection", walk: Walk::FromSinks, apply };

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    if matches!(plan[id].op, Op::Sink(_)) {
        return false;
    }
    let needed: HashSet<FieldId> =
        plan.readers(id).into_iter().flat_map(|(reader, port)| needs(&plan[reader], port)).collect();
    let node = &mut plan[id];
    let before = node.fields.len();
    node.fields.retain(|field| needed.contains(field));
    drop_unused_work(node) || node.fields.len() < before
}

fn needs(reader: &Node, port: usize) -> Vec<FieldId> {
    let mut needs = reader.op.reads(port);
    if reader.op.properties().passes_fields {
        needs.extend(&reader.fields);
    }
    needs
}

/// Removes the assignments, calls or columns whose results the node no longer outputs. Says whether there were any.
fn drop_unused_work(node: &mut Node) -> bool {
    match &mut node.op {
        Op::Each(assignments) => {
            let before = assignments.len();
            let mut used: HashSet<FieldId> = node.fields.iter().copied().collect();
            for (field, value) in assignments.iter().rev() {
                if used.contains(field) {
                    used.extend(value.fields());
                }
            }
            assignments.retain(|(field, _)| used.contains(field));
            assignments.len() < before
        }
        Op::Aggregate(aggregate) if aggregate.resumes.is_none() => {
            let before = aggregate.calls.len();
            let used: HashSet<&FieldId> = node.fields.iter().collect();
            let is_partial = aggregate.phase == Phase::Partial;
            aggregate.calls.retain(|call| used.contains(if is_partial { &call.partial[0] } else { &call.output }));
            aggregate.calls.len() < before
        }
        Op::Annotate(aggregate) => {
            let before = aggregate.calls.len();
            aggregate.calls.retain(|call| node.fields.contains(&call.output));
            aggregate.calls.len() < before
        }
        Op::Running(running) if !running.is_saved() => {
            let before = running.outputs().len() + running.reads().len();
            if let Some(timed) = &mut running.timed {
                timed.carried.retain(|field| node.fields.contains(field));
            }
            running.aggregates.retain(|call| node.fields.contains(&call.output));
            running.positional.retain(|(output, _)| node.fields.contains(output));
            running.outputs().len() + running.reads().len() < before
        }
        Op::Join(join) if !join.is_saved() => {
            let before = join.others.len();
            let mut used: HashSet<FieldId> = node.fields.iter().copied().collect();
            used.extend(join.condition.iter().flat_map(Expr::fields));
            join.others.retain(|column| used.contains(&column.field));
            join.others.len() < before
        }
        Op::Merge(columns) => {
            let before = columns.len();
            let used: HashSet<&FieldId> = node.fields.iter().collect();
            columns.retain(|column| used.contains(&column.field));
            columns.len() < before
        }
        _ => false,
    }
}
