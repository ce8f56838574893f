//! From a logical plan to a physical one: groups operators into stages, and finds where rows must wait for their order.
//!
//! Work is handed out in numbered tasks, and a partition's order is the order of those numbers. A stream is
//! *sequential* if, besides, all of one partition comes before any of the next. A sink needs that, and so does an
//! exchange whose receivers must get sender 0's rows before sender 1's. Only there, and only if the stream is not
//! sequential already, are rows held:
//!
//! ```text
//! stage 1 · 1 partition
//!   scan                       sequential
//! exchange partition_by k
//! stage 2 · 4 partitions
//!   filter x > 0               interleaved: every task has rows of all four partitions
//!   sink stdout                holds its input, to print partition 0 first
//! ```
//!
//! Lowering also chooses which side of each join runs first. [`distribute`] then places the plan on several processes.

mod build_side;
mod distribute;
mod owners;

use foldhash::{HashMap, HashSet};
use petgraph::graphmap::DiGraphMap;
use petgraph::visit::DfsPostOrder;

pub use self::distribute::distribute;

use crate::plan::physical::{Exchange, PhysicalPlan, Stage};
use crate::plan::properties::{InputOrder, OutputOrder};
use crate::plan::statistics::Estimates;
use crate::plan::{NodeId, Plan};

pub fn lower(mut plan: Plan) -> PhysicalPlan {
    let estimates = Estimates::of(&plan);
    build_side::choose(&mut plan, &estimates);
    let Estimates { by_node, step_rows: mut estimated_rows } = estimates;
    estimated_rows.retain(|id, _| !by_node[id].has_unknown_source);
    build_side::keep_joins_built_first(&mut plan);
    let groups = senders_first(&plan, plan.stages());
    let stage_of = stage_positions(&groups);
    let is_exchange = |node: &NodeId| plan[*node].op.is_repartition();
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
        holds: holding_input(&plan, &needs_order),
        needs_order,
        estimated_rows,
        distribution: None,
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
        while let Some(stage) = walk.next(&graph) {
            order.push(stage);
        }
    }
    order.into_iter().map(|stage| std::mem::take(&mut stages[stage])).collect()
}

fn stage_positions(stages: &[Vec<NodeId>]) -> HashMap<NodeId, usize> {
    stages.iter().enumerate().flat_map(|(stage, nodes)| nodes.iter().map(move |&node| (node, stage))).collect()
}

/// The operators for which a result can tell the order of their input.
fn needing_order(plan: &Plan) -> HashSet<NodeId> {
    let mut needs_order = HashSet::default();
    for id in plan.upstream_first().into_iter().rev() {
        let needs_it = match plan[id].op.properties().input_order {
            InputOrder::Ignored => false,
            InputOrder::AsReaders => plan.readers(id).iter().any(|(reader, _)| needs_order.contains(reader)),
            InputOrder::Needed => true,
        };
        if needs_it {
            needs_order.insert(id);
        }
    }
    needs_order
}

/// The operators that need a sequential input, and must hold all of theirs to make it so.
fn holding_input(plan: &Plan, needs_order: &HashSet<NodeId>) -> HashSet<NodeId> {
    let (mut sequential, mut holding) = (HashSet::default(), HashSet::default());
    for id in plan.upstream_first() {
        let properties = plan[id].op.properties();
        let input_is_sequential = plan.inputs(id).iter().all(|input| sequential.contains(input));
        let output_is_sequential = match properties.output_order {
            OutputOrder::Sequential => true,
            OutputOrder::AsInput => input_is_sequential,
            OutputOrder::Interleaved => false,
        };
        if output_is_sequential || plan[id].partitions == 1 {
            sequential.insert(id);
        }
        if properties.concatenates_partitions && needs_order.contains(&id) && !input_is_sequential {
            holding.insert(id);
        }
    }
    holding
}
