//! Only a partition's own best rows can be among the best of all, so only those cross the exchange.
//!
//! ```text
//! global | take 3 by x
//! partial take 3 by x | global | take 3 by x
//! ```
//!
//! The same serves grouped `take`, `min_by` and `max_by`. Both steps are stable, so ties fall as before. A key that
//! calls `partition_index()` stands after the exchange, and cannot be computed before it.

use crate::optimize::{Rule, Walk};
use crate::plan::{ContextParts, Node, NodeId, Op, Plan, Top, TopRole};

pub const RULE: Rule = Rule { name: "split_top", walk: Walk::FromSources, apply };

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Op::Top(top) = &plan[id].op else { return false };
    let Some(exchange) = plan.exchange_by(id, &top.groups) else { return false };
    let sender = &plan[plan.input(exchange)];
    let is_split_already = matches!(&sender.op, Op::Top(earlier) if earlier.role == TopRole::Partial);
    // A plain `take` of one partition holds nothing and drops the rest at once.
    let gains = top.role == TopRole::Whole && !is_split_already && !(top.is_prefix() && sender.partitions == 1);
    let context = ContextParts::read_by(plan[id].op.expressions());
    if !gains || context.overlaps(plan[exchange].op.changes_context()) {
        return false;
    }
    let op = Op::Top(Top { role: TopRole::Partial, ..top.clone() });
    let partial = Node {
        op,
        verb: plan[id].verb,
        fields: sender.fields.clone(),
        partitions: sender.partitions,
        span: plan[id].span,
    };
    plan.insert_before(exchange, 0, partial);
    true
}
