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
use crate::plan::properties::{Cardinality, InputOrder};
use crate::plan::{NodeId, Op, Plan, Repartition};

pub const RULE: Rule = Rule { name: "drop_dead_operators", walk: Walk::FromSinks, apply };

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let is_dead = match &plan[id].op {
        Op::Filter(condition) => condition.as_literal() == Some(&Value::Bool(true)),
        Op::Each(assignments) => assignments.is_empty(),
        Op::Lookup(lookup) => !lookup.values.iter().any(|value| plan[id].fields.contains(value)),
        Op::Project => {
            let mut neighbours = plan.own_input(id).into_iter().chain(plan.sole_reader(id));
            plan[id].fields.len() == plan[plan.input(id)].fields.len()
                && !neighbours.any(|next| plan[next].op.properties().is_row_by_row)
        }
        Op::Sort(_) => order_is_lost_after(plan, id),
        Op::Skip(rows) => *rows == 0,
        Op::Annotate(aggregate) => aggregate.calls.is_empty(),
        Op::Running(running) => running.outputs().is_empty() && running.order.is_empty(),
        _ => false,
    };
    if is_dead {
        plan.splice_out(id);
    }
    is_dead
}

/// Whether the sorted rows reach, and reach only, an operator that makes one row of them in any order.
fn order_is_lost_after(plan: &Plan, sort: NodeId) -> bool {
    for id in plan.chain_after(sort).take(REACH) {
        let op = &plan[id].op;
        let properties = op.properties();
        // Which partition `shuffle` picks is open, but it goes by order.
        let moves_rows_in_any_order = matches!(op, Op::Repartition(how) if *how != Repartition::Shuffle);
        if !properties.is_pure() && !moves_rows_in_any_order {
            return properties.input_order == InputOrder::Ignored
                && matches!(properties.cardinality, Cardinality::OnePerPartition);
        }
    }
    false
}
