//! Neighbouring inner, semi and anti joins are done in the order that is expected to cost least.
//!
//! ```text
//! sales | join items on item | join (shops | filter city == "Oslo") on shop
//! sales | join (shops | filter city == "Oslo") on shop | join items on item
//! ```
//!
//! 1. `extract` takes a **region** apart: those joins, and the filters and computations between them. That gives a join
//!    `graph` of inputs, equalities and tests. `implied` adds the tests that follow from an `or`.
//! 2. `cost` estimates the rows of any set of inputs, and `search` finds the cheapest tree.
//! 3. `rebuild` makes operators of the tree, which give the fields that the region gave.
//!
//! A region has one partition throughout, and a join's rows are in no order, so nothing can tell the trees apart.

mod cost;
mod extract;
mod graph;
mod implied;
mod rebuild;
mod search;
#[cfg(test)]
mod tests;

use foldhash::HashSet;

use self::cost::CostModel;
use crate::optimize::CostRule;
use crate::plan::statistics::Estimates;
use crate::plan::{NodeId, Op, Plan};

pub const RULE: CostRule = CostRule { name: "order_joins", apply };

/// Estimates are rough, so another order must cost less than this share of the written one.
const CLEAR_GAIN: f64 = 0.9;

fn apply(plan: &mut Plan, estimates: &Estimates) -> bool {
    let nodes = plan.upstream_first();
    let movable = extract::movable_operators(plan, &nodes);
    // A new operator may get the id of a removed one, and is passed over with it.
    let mut visited: HashSet<NodeId> = HashSet::default();
    let mut fired = false;
    for id in nodes.into_iter().rev() {
        if visited.contains(&id) || !movable.contains(&id) || !matches!(plan[id].op, Op::Join(_) | Op::Filter(_)) {
            continue;
        }
        let (mut graph, written) = extract::region(plan, estimates, &movable, id);
        visited.extend(&graph.operators);
        implied::add_tests(&mut graph, &mut plan.fields);
        graph.postpone_computations();

        let model = CostModel::new(&graph);
        let written_cost = model.tree_cost(&written);
        let mut cheaper = None;
        if graph.has_new_keys || !graph.statistics.has_unknown_source {
            cheaper = search::cheapest(&model, written_cost);
            cheaper.take_if(|tree| model.tree_cost(tree) >= written_cost * CLEAR_GAIN);
        }
        if cheaper.is_some() || graph.has_new_keys || graph.has_implied_tests {
            rebuild::replace_region(plan, &graph, &cheaper.unwrap_or(written));
            fired = true;
        }
    }
    fired
}
