//! Combiners are aggregated where their rows are, so that only partial results cross the repartition.
//!
//! ```text
//! partition_by k | aggregate by k · avg(x)
//! partial aggregate by k · avg(x) | partition_by k | final aggregate by k · avg(x)
//! ```
//!
//! A window is split in the same way, with its pane as one more key.
//!
//! One reducer keeps the whole operator after the repartition, since it must see every row in order. So does a combiner
//! that calls `partition_index()` or `partition_count()`: its clauses stand after the repartition.

use foldhash::HashMap;

use crate::optimize::{Rule, Walk};
use crate::plan::aggregate::{Aggregate, AggregateCall, AggregateScope, Phase};
use crate::plan::{Fields, Node, NodeId, Op, Plan, Verb};

pub const RULE: Rule = Rule { name: "split_combiner", walk: Walk::FromSources, apply };

fn apply(plan: &mut Plan, id: NodeId) -> bool {
    let Some(whole) = plan[id].op.aggregate() else { return false };
    let Some(exchange) = plan.exchange_by(id, &whole.keys) else { return false };
    let changed = plan[exchange].op.changes_context();
    let can_split =
        |call: &AggregateCall| call.function.is_combiner() && !call.function.reads_context(false).overlaps(changed);
    !whole.calls.is_empty() && whole.calls.iter().all(can_split) && split(plan, id)
}

/// Puts a partial aggregate before the exchange that feeds the aggregate at `id`, if it has one of its own.
pub fn split(plan: &mut Plan, id: NodeId) -> bool {
    let Some(whole @ Aggregate { phase: Phase::Whole, scope: AggregateScope::Batch | AggregateScope::Global, .. }) =
        plan[id].op.aggregate()
    else {
        return false;
    };
    let Some(exchange) = plan.exchange_by(id, &whole.keys) else { return false };
    let mut whole = whole.clone();
    name_partial_results(&mut whole.calls, &mut plan.fields);
    let partial = Aggregate { phase: Phase::Partial, resumes: None, ..whole.clone() };
    let (fields, partitions) = (partial.outputs(), plan[plan.input(exchange)].partitions);
    plan[exchange].fields = fields.clone();
    *plan[id].op.aggregate_mut().expect("it has one") = Aggregate { phase: Phase::Final, ..whole };
    let verb = if matches!(plan[id].op, Op::Window(_)) { Verb::Aggregate } else { plan[id].verb };
    let partial = Node { op: Op::Aggregate(partial), verb, fields, partitions, span: plan[id].span };
    plan.insert_before(exchange, 0, partial);
    true
}

/// `avg.sum` and `avg.n`, and for a second `avg`, `avg2.sum` and `avg2.n`.
fn name_partial_results(calls: &mut [AggregateCall], fields: &mut Fields) {
    let mut uses: HashMap<String, usize> = HashMap::default();
    for call in calls {
        let name = call.function.name().to_owned();
        let nth = uses.entry(name.clone()).or_default();
        *nth += 1;
        let prefix = if *nth == 1 { name } else { format!("{name}{nth}") };
        let parts = call.partial_parts(fields).into_iter();
        call.partial = parts.map(|part| fields.add_unnamed(format!("{prefix}.{}", part.name), part.ty)).collect();
    }
}
