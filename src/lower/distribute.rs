//! Spreads a physical plan over several processes. Rows stay where they are until an operator needs them together.
//!
//! Wherever order matters, a partition's order is that of process 0's rows, then process 1's, and so on. Scans start it so
//! by taking consecutive runs, and a move that must keep order holds its rows and sorts them by that.

use foldhash::HashSet;

use crate::plan::aggregate::Phase;
use crate::plan::distribution::{Move, Placement, Sharing, Spread};
use crate::plan::endpoint::Sink;
use crate::plan::physical::PhysicalPlan;
use crate::plan::source::{Source, SourceKind};
use crate::plan::{FieldId, NodeId, Op, Plan, Repartition, TopRole};

pub fn distribute(mut physical: PhysicalPlan, processes: usize) -> PhysicalPlan {
    if processes < 2 {
        return physical;
    }
    let mut spreader = Spreader {
        physical: &physical,
        processes,
        spread: Spread::default(),
        pinned: stopped_early(&physical.plan),
        ascending: HashSet::default(),
    };
    physical.plan.upstream_first().into_iter().for_each(|id| spreader.place(id));
    physical.spread = Some(spreader.spread);
    // Each process has only some of a join's keys.
    for id in physical.plan.upstream_first() {
        if let Op::Scan(scan) = &mut physical.plan[id].op {
            scan.joined.clear();
        }
    }
    physical
}

/// A `take` that stops its source, with all before it. Other processes could not be stopped.
fn stopped_early(plan: &Plan) -> HashSet<NodeId> {
    let stops = |&id: &NodeId| matches!(&plan[id].op, Op::Top(top) if top.role == TopRole::StopsSource);
    let upstream = |id| std::iter::successors(Some(id), |&id| plan.inputs(id).first().copied());
    plan.upstream_first().into_iter().filter(stops).flat_map(upstream).collect()
}

struct Spreader<'a> {
    physical: &'a PhysicalPlan,
    processes: usize,
    spread: Spread,
    pinned: HashSet<NodeId>,
    /// The streams in which no process has a later partition than the next process does.
    ascending: HashSet<NodeId>,
}

impl Spreader<'_> {
    fn place(&mut self, id: NodeId) {
        let plan = &self.physical.plan;
        let (node, inputs) = (&plan[id], plan.inputs(id));
        let (mut placements, mut are_ascending) = (Vec::new(), true);
        for (port, &input) in inputs.iter().enumerate() {
            let wanted = self.wanted(id, port, &inputs).filter(|_| !self.pinned.contains(&id));
            let is_single = plan[input].partitions == 1;
            let wanted = wanted.map(|it| if it == Move::ByPartition && is_single { Move::Home } else { it });
            let placement = wanted.as_ref().map_or(self.spread.placements[&input], |wanted| match wanted {
                Move::Home => Placement::Home,
                Move::ByPartition => Placement::ByPartition,
                Move::ByKey(_) => Placement::Anywhere,
            });
            let moves = placement != self.spread.placements[&input] || matches!(wanted, Some(Move::ByKey(_)));
            are_ascending &= !moves && self.ascending.contains(&input);
            self.spread.moves.extend(wanted.filter(|_| moves).map(|wanted| ((id, port), wanted)));
            placements.push(placement);
        }
        let sharing = if let Op::Scan(scan) = &node.op { self.sharing(id, &scan.source) } else { None };
        let placement = match (&node.op, placements.first()) {
            (Op::Scan(_), _) if sharing.is_none() => Placement::Home,
            (Op::Repartition(_), Some(Placement::ByPartition)) => Placement::Anywhere,
            (_, Some(&first)) if placements.iter().all(|&other| other == first) => first,
            _ => Placement::Anywhere,
        };
        let is_ascending = match &node.op {
            _ if placement != Placement::Anywhere || node.partitions == 1 => true,
            Op::Scan(_) => sharing == Some(Sharing::Runs),
            Op::Repartition(repartition) => repartition.gathers(),
            Op::Merge(_) | Op::Join(_) => false,
            _ => are_ascending,
        };
        self.ascending.extend(is_ascending.then_some(id));
        self.spread.sharings.extend(sharing.map(|sharing| (id, sharing)));
        self.spread.placements.insert(id, placement);
    }

    fn sharing(&self, id: NodeId, source: &Source) -> Option<Sharing> {
        let sharing = match source.kind {
            // The batches of a followed topic depend on timing anyway. Any other's sizes must not depend on processes.
            SourceKind::Kafka(..) => {
                let fits = |rows| source.is_followed && rows >= self.processes as u64;
                source.batch_rows.is_none_or(fits).then_some(Sharing::Partitions)
            }
            // Pieces are dealt in turns, and not in runs.
            SourceKind::Files(..) if source.is_tracked() => {
                (!self.physical.needs_order.contains(&id)).then_some(Sharing::Pieces)
            }
            _ => Some(Sharing::Runs),
        };
        sharing.filter(|_| source.is_shareable && !self.pinned.contains(&id))
    }

    /// Where an operator wants the rows of one input, if it minds.
    fn wanted(&self, id: NodeId, port: usize, inputs: &[NodeId]) -> Option<Move> {
        let (plan, input) = (&self.physical.plan, inputs[port]);
        let (node, needs_order) = (&plan[id], self.physical.needs_order.contains(&id));
        let is_scattered = self.spread.placements[&input] == Placement::Anywhere;
        let together = |keys: &[FieldId]| {
            is_scattered.then(|| if keys.is_empty() { Move::ByPartition } else { Move::ByKey(keys.to_vec()) })
        };
        let stays_home = |op: &Op| match op {
            Op::Sink(sink) => *sink != Sink::Discard,
            Op::Aggregate(aggregate) => aggregate.resumes.is_some(),
            op => matches!(
                op,
                Op::Peek { .. } | Op::Lookup(_) | Op::Persist(_) | Op::Stamp(_) | Op::Window(_) | Op::Sort(_)
            ),
        };
        let all_are_home = inputs.iter().all(|input| self.spread.placements[input] == Placement::Home);
        let needed = match &node.op {
            _ if node.steps().iter().any(|step| stays_home(&step.op)) => return Some(Move::Home),
            Op::Aggregate(aggregate) if aggregate.phase != Phase::Partial => return together(&aggregate.keys),
            Op::Emit(emit) => return together(&emit.keys),
            Op::Top(top) if top.role != TopRole::Partial => return together(&top.groups),
            Op::Join(_) if all_are_home => return None,
            Op::Join(join) => return Some(Move::ByKey(join.keys.iter().filter_map(|key| key.sources[port]).collect())),
            Op::Merge(_) if needs_order => return (!all_are_home).then_some(Move::ByPartition),
            // A sender that is in several processes would deal as unevenly as several senders.
            Op::Repartition(Repartition::Shuffle)
                if node.partitions > 1 && (plan[input].partitions as usize) < self.processes =>
            {
                together(&[])
            }
            Op::Repartition(_) if needs_order && !self.ascending.contains(&input) => together(&[]),
            _ => None,
        };
        // A repartition that the program has written is there to spread the work that follows it.
        needed.or(matches!(plan[input].op, Op::Repartition(_)).then_some(Move::ByPartition))
    }
}
