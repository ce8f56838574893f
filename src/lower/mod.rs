//! From a logical plan to a physical one: groups operators into stages, and finds where rows must wait for their order.
//!
//! Work is handed out in numbered tasks, and a partition's order is the order of those numbers. A stream is
//! *sequential* if, besides, all of one partition comes before any of the next. A sink needs that, and so does an
//! exchange whose receivers must get sender 0's rows before sender 1's. Only there, and only if the stream is not
//! sequential already, are rows held.

mod distribute;
mod estimate;

use foldhash::{HashMap, HashSet};
use petgraph::graphmap::DiGraphMap;
use petgraph::visit::DfsPostOrder;

pub use self::distribute::distribute;
use crate::plan::aggregate::Scope;
use crate::plan::endpoint::Sink;
use crate::plan::physical::{Exchange, PhysicalPlan, Stage};
use crate::plan::state::Repeats;
use crate::plan::{NodeId, Op, Plan};

pub fn lower(mut plan: Plan) -> PhysicalPlan {
    estimate::order_joins(&mut plan);
    estimate::keep_joins_built_first(&mut plan);
    let groups = senders_first(&plan, plan.stages());
    let stage_of = stage_positions(&groups);
    let is_exchange = |node: &NodeId| matches!(plan[*node].op, Op::Repartition(_));
    let exchange = |node| Exchange { node, from: stage_of[&plan.input(node)], to: stage_of[&node] };
    let exchanges = plan.upstream_first().into_iter().filter(is_exchange).map(exchange).collect();
    let stage = |nodes: &Vec<NodeId>| Stage {
        partitions: plan[nodes[0]].partitions,
        operators: nodes.iter().copied().filter(|node| !is_exchange(node)).collect(),
    };
    let needs_order = needing_order(&plan);
    PhysicalPlan {
        stages: groups.iter().map(stage).collect(),
        exchanges,
        holds: holds(&plan, &needs_order),
        needs_order,
        spread: None,
        plan,
    }
}

/// A merge of a stream with its own repartition makes a stage send to itself, so the stages may not form a DAG.
fn senders_first(plan: &Plan, mut stages: Vec<Vec<NodeId>>) -> Vec<Vec<NodeId>> {
    let stage_of = stage_positions(&stages);
    let mut graph: DiGraphMap<usize, ()> = DiGraphMap::new();
    for (stage, nodes) in stages.iter().enumerate() {
        graph.add_node(stage);
        for sender in nodes.iter().rev().flat_map(|&node| plan.inputs(node)).map(|input| stage_of[&input]) {
            graph.add_edge(stage, sender, ());
        }
    }
    let (mut walk, mut order) = (DfsPostOrder::empty(&graph), Vec::new());
    for sink in &plan.sinks {
        walk.move_to(stage_of[sink]);
        order.extend(std::iter::from_fn(|| walk.next(&graph)));
    }
    order.into_iter().map(|stage| std::mem::take(&mut stages[stage])).collect()
}

fn stage_positions(stages: &[Vec<NodeId>]) -> HashMap<NodeId, usize> {
    stages.iter().enumerate().flat_map(|(stage, nodes)| nodes.iter().map(move |&node| (node, stage))).collect()
}

fn needing_order(plan: &Plan) -> HashSet<NodeId> {
    let mut needs_order = HashSet::default();
    for id in plan.upstream_first().into_iter().rev() {
        let readers_need_it = plan.readers(id).iter().any(|(reader, _)| needs_order.contains(reader));
        if reads_in_order(&plan[id].op, readers_need_it) {
            needs_order.insert(id);
        }
    }
    needs_order
}

fn holds(plan: &Plan, needs_order: &HashSet<NodeId>) -> HashSet<NodeId> {
    let (mut sequential, mut holds) = (HashSet::default(), HashSet::default());
    for id in plan.upstream_first() {
        let input_is_sequential = plan.inputs(id).iter().all(|input| sequential.contains(input));
        if plan[id].partitions == 1 || is_sequential(&plan[id].op, input_is_sequential) {
            sequential.insert(id);
        }
        let joins_partitions = match &plan[id].op {
            Op::Persist(persist) => persist.repeats == Repeats::LastWins,
            Op::Stamp(stamp) => stamp.counts_rows(),
            op => matches!(op, Op::Sink(_) | Op::Repartition(_)),
        };
        if joins_partitions && needs_order.contains(&id) && !input_is_sequential {
            holds.insert(id);
        }
    }
    holds
}

/// Whether the order of an operator's input can be told from a result.
fn reads_in_order(op: &Op, readers_need_it: bool) -> bool {
    match op {
        Op::Sink(sink) => *sink != Sink::Discard,
        Op::Aggregate(aggregate) => aggregate.has_reducer(),
        Op::Window(window) => window.aggregate.has_reducer(),
        Op::Stamp(stamp) => stamp.tells_order() || readers_need_it,
        Op::Emit(_) | Op::Top(_) | Op::Peek { .. } => true,
        Op::Join(_) => false,
        Op::Persist(persist) => persist.repeats == Repeats::LastWins || readers_need_it,
        Op::Merge(_) | Op::Lookup(_) => readers_need_it,
        Op::Fused(steps) => steps.iter().any(|step| reads_in_order(&step.op, readers_need_it)),
        Op::Scan(_)
        | Op::Each(_)
        | Op::Filter(_)
        | Op::Expand { .. }
        | Op::Project
        | Op::Repartition(_)
        | Op::Sort(_) => readers_need_it,
    }
}

fn is_sequential(op: &Op, input_is_sequential: bool) -> bool {
    match op {
        Op::Repartition(repartition) => repartition.gathers(),
        Op::Merge(_) | Op::Join(_) => false,
        Op::Emit(emit) => emit.keys.is_empty() && emit.scope == Scope::Batch,
        Op::Top(top) if top.is_prefix() => input_is_sequential,
        Op::Scan(_) | Op::Aggregate(_) | Op::Window(_) | Op::Sort(_) | Op::Top(_) => true,
        Op::Stamp(stamp) => stamp.counts_rows() || input_is_sequential,
        Op::Each(_)
        | Op::Filter(_)
        | Op::Expand { .. }
        | Op::Project
        | Op::Peek { .. }
        | Op::Lookup(_)
        | Op::Persist(_)
        | Op::Fused(_)
        | Op::Sink(_) => input_is_sequential,
    }
}
