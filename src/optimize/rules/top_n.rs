//! A sort of which only the first rows are taken keeps only those.
//!
//! ```text
//! sort x desc | project y | take 3
//! take 3 by x desc | project y
//! ```
//!
//! What stands between must give one row for each row and show none, so a filter or `peek` there keeps the sort. So
//! does another reader of the sorted rows.

use crate::optimize::{Rule, Walk};
use crate::plan::{NodeId, Op, Plan, Repartition, Top, TopRole};

pub const RULE: Rule = Rule { name: "top_n", walk: Walk::FromSources, apply };

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Op::Top(take) = &plan[id].op else { return false };
    let keeps_rows =
        |node: &NodeId| matches!(plan[*node].op, Op::Each(_) | Op::Project | Op::Repartition(Repartition::Global));
    let first_other =
        std::iter::successors(plan.own_input(id), |&node| plan.own_input(node)).find(|node| !keeps_rows(node));
    let Some((sort, Op::Sort(order))) = first_other.filter(|_| take.is_prefix()).map(|sort| (sort, &plan[sort].op))
    else {
        return false;
    };
    let top = Top { groups: Vec::new(), order: order.clone(), limit: take.limit, role: TopRole::Whole };
    (plan[sort].op, plan[sort].verb) = (Op::Top(top), "take");
    plan.splice_out(id);
    true
}
