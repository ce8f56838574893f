//! A sort of which only the first rows are taken keeps only those.
//!
//! ```text
//! sort x desc | project y | take 3
//! take 3 by x desc | project y
//!
//! sort x | skip 20 | take 10
//! take 30 by x | skip 20
//! ```
//!
//! What stands between must be a `skip`, or give one row for each row and show none, so a filter or `peek` there keeps the sort. So
//! does another reader of the sorted rows.

use crate::optimize::{Rule, Walk};
use crate::plan::properties::Cardinality;
use crate::plan::{NodeId, Op, Plan, Repartition, Top, TopRole, Verb};

pub const RULE: Rule = Rule { name: "top_n", walk: Walk::FromSources, apply };

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Op::Top(take) = &plan[id].op else { return false };
    if !take.is_prefix() {
        return false;
    }
    let is_skip = |node: NodeId| matches!(plan[node].op, Op::Skip(_));
    let Some(sort) = plan.chain_before(id).find(|&node| !keeps_each_row(&plan[node].op) && !is_skip(node)) else {
        return false;
    };
    let Op::Sort(order) = &plan[sort].op else { return false };
    let mut limit = take.limit;
    for node in plan.chain_before(id).take_while(|&node| node != sort) {
        if let Op::Skip(rows) = plan[node].op {
            limit = limit.saturating_add(rows);
        }
    }
    let top = Top { groups: Vec::new(), order: order.clone(), limit, role: TopRole::Whole };
    plan[sort].op = Op::Top(top);
    plan[sort].verb = Verb::Take;
    plan.splice_out(id);
    true
}

fn keeps_each_row(op: &Op) -> bool {
    let properties = op.properties();
    let is_map = properties.is_pure() && matches!(properties.cardinality, Cardinality::OnePerRow);
    is_map || matches!(op, Op::Repartition(Repartition::Global))
}
