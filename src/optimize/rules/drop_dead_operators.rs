//! An operator that does nothing is removed.
//!
//! ```text
//! scan | filter true | each (nothing that is used) | shuffle | sort x | aggregate sum(x)
//! scan | shuffle | aggregate sum(x)
//! ```
//!
//! A sort stays if any result can tell its order, and a `project` beside another row-by-row operator stays as written,
//! since fused it costs nothing. A stream that nothing reads never reaches the optimizer: not running it is part of the
//! program's meaning.

use crate::data::Value;
use crate::optimize::{REACH, Rule, Walk};
use crate::plan::{NodeId, Op, Plan};

pub const RULE: Rule = Rule { name: "drop_dead_operators", walk: Walk::FromSinks, apply };

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let is_dead = match &plan[id].op {
        Op::Filter(condition) => condition.as_literal() == Some(&Value::Bool(true)),
        Op::Each(assignments) => assignments.is_empty(),
        Op::Lookup(lookup) => !lookup.values.iter().any(|value| plan[id].fields.contains(value)),
        Op::Project => {
            let mut neighbours = plan.own_input(id).into_iter().chain(plan.sole_reader(id));
            plan[id].fields.len() == plan[plan.input(id)].fields.len()
                && !neighbours.any(|next| plan[next].op.is_row_by_row())
        }
        Op::Sort(_) => order_is_lost_after(plan, id),
        _ => false,
    };
    if is_dead {
        plan.splice_out(id);
    }
    is_dead
}

/// Whether the rows reach, and reach only, an operator that ignores their order.
fn order_is_lost_after(plan: &Plan, sort: NodeId) -> bool {
    let readers = std::iter::successors(plan.sole_reader(sort), |&id| plan.sole_reader(id)).take(REACH);
    let mut verdicts = readers.map(|id| match &plan[id].op {
        Op::Each(_) | Op::Filter(_) | Op::Expand { .. } | Op::Project => None,
        // Which partition `shuffle` picks is open, but it goes by order.
        Op::Repartition(repartition) if *repartition != crate::plan::Repartition::Shuffle => None,
        Op::Aggregate(aggregate) => Some(aggregate.keys.is_empty() && !aggregate.has_reducer()),
        _ => Some(false),
    });
    verdicts.find_map(|verdict| verdict).unwrap_or(false)
}
