//! Which outputs of a test have an order that the program decides. The rows of the others are sorted for the snapshot.

use foldhash::{HashMap, HashSet};

use crate::data::Type;
use crate::plan::source::SourceKind;
use crate::plan::{NodeId, Op, Plan, SortKey};

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Fixed,
    /// Some rows have an order among themselves, such as those of one partition.
    Partial,
    Open,
}

/// Gives the operators whose rows come in a fixed order.
///
/// Where rows in no order are sorted, any order of their ties would be right. So that a snapshot does not depend on which
/// one it happens to be, the sort gets all their fields as further keys.
pub fn settle(plan: &mut Plan) -> HashSet<NodeId> {
    let mut orders: HashMap<NodeId, Order> = HashMap::default();
    for id in plan.upstream_first() {
        let input = plan.inputs(id).first().copied();
        let before = input.map_or(Order::Fixed, |input| orders[&input]);
        if let (Order::Open, Some(input)) = (before, input) {
            break_ties(plan, id, input);
        }
        orders.insert(id, order_after(plan, id, before));
    }
    orders.into_iter().filter(|(_, order)| *order == Order::Fixed).map(|(id, _)| id).collect()
}

fn break_ties(plan: &mut Plan, id: NodeId, input: NodeId) {
    let fields = plan[input].fields.iter().filter(|&&field| plan.fields[field].ty != Type::Null);
    let key = |&field| SortKey { value: plan.fields.read(field, plan[id].span), descending: false };
    let further: Vec<SortKey> = fields.map(key).collect();
    match &mut plan[id].op {
        Op::Sort(order) => order.extend(further),
        Op::Top(top) if !top.order.is_empty() => top.order.extend(further),
        _ => {}
    }
}

fn order_after(plan: &Plan, id: NodeId, before: Order) -> Order {
    let loosened = if before == Order::Open { Order::Open } else { Order::Partial };
    let is_one_partition = plan[id].partitions == 1;
    match &plan[id].op {
        Op::Scan(scan) if matches!(scan.source.kind, SourceKind::State(_)) => Order::Open,
        Op::Aggregate(_) | Op::Window(_) | Op::Join(_) => Order::Open,
        Op::Sort(_) => Order::Fixed,
        Op::Top(top) if !top.groups.is_empty() && !top.order.is_empty() => Order::Partial,
        Op::Top(top) if !top.groups.is_empty() => loosened,
        Op::Top(top) if !top.order.is_empty() && is_one_partition => Order::Fixed,
        Op::Emit(emit) if emit.keys.is_empty() => before,
        Op::Repartition(_) if is_one_partition => before,
        Op::Repartition(_) | Op::Merge(_) | Op::Emit(_) => loosened,
        Op::Annotate(annotate) if annotate.keys.is_empty() && is_one_partition => before,
        Op::Running(running) if running.groups.is_empty() && is_one_partition && before == Order::Fixed => before,
        Op::Annotate(_) | Op::Running(_) | Op::Dedupe(_) => Order::Partial,
        Op::Scan(_)
        | Op::Each(_)
        | Op::Project
        | Op::Filter(_)
        | Op::Expand { .. }
        | Op::Peek { .. }
        | Op::Lookup(_)
        | Op::Persist(_)
        | Op::Fused(_)
        | Op::EventTime(_)
        | Op::AssignTimestamps(_)
        | Op::Top(_)
        | Op::Skip(_)
        | Op::Sink(_) => before,
    }
}
