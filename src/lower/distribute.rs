//! Distributes a physical plan over several processes. Rows stay where they are until an operator needs them together.
//!
//! ```text
//! scan                       each process reads a range of the file
//! partial aggregate by k     runs wherever its rows are
//! final aggregate by k       its rows move by k, so that each group is in one process
//! sink                       its rows move to the leader
//! ```
//!
//! Wherever order matters, a partition's order is that of process 0's rows, then process 1's, and so on. Scans start it
//! so by taking consecutive ranges, and a move that must keep order holds its rows and sorts them by that.
//!
//! An operator that keeps keys from batch to batch always has its rows moved, to the owners of those keys. `owners` works out
//! what else such an operator needs.

use foldhash::HashSet;

use super::owners::{self, OrderUse};
use crate::plan::distribution::{Distribution, Move, Placement, Sharing, Topology};
use crate::plan::endpoint::Sink;
use crate::plan::physical::PhysicalPlan;
use crate::plan::properties::InputDistribution;
use crate::plan::source::{Source, SourceKind};
use crate::plan::state::Role;
use crate::plan::{FieldId, Node, NodeId, Op, Plan, Repartition, TopRole};

pub fn distribute(mut physical: PhysicalPlan, topology: Topology) -> PhysicalPlan {
    if topology.processes < 2 {
        return physical;
    }
    let mut distributor = Distributor {
        physical: &physical,
        processes: topology.processes,
        shares_sinks: topology.shares_sinks,
        distribution: Distribution::default(),
        leader_only: needing_one_reader(&physical.plan),
        ascending: HashSet::default(),
    };
    for id in physical.plan.upstream_first() {
        distributor.place(id);
    }
    let mut distribution = distributor.distribution;
    distribution.agrees_watermark = owners::agreeing_on_watermark(&physical.plan, &distribution.by_owner);
    physical.distribution = Some(distribution);
    // Each process has only some of a join's keys, so no scan can drop rows by them.
    for id in physical.plan.upstream_first() {
        if let Op::Scan(scan) = &mut physical.plan[id].op {
            scan.joined.clear();
        }
    }
    physical
}

/// Each `take` that stops its source and each `event_time`, and the operators before them.
fn needing_one_reader(plan: &Plan) -> HashSet<NodeId> {
    let needs_one = |&id: &NodeId| match &plan[id].op {
        Op::Top(top) => top.role == TopRole::StopsSource,
        op => matches!(op, Op::EventTime(_)),
    };
    let upstream = |id| std::iter::successors(Some(id), |&id| plan.inputs(id).first().copied());
    plan.upstream_first().into_iter().filter(needs_one).flat_map(upstream).collect()
}

struct Distributor<'a> {
    physical: &'a PhysicalPlan,
    processes: usize,
    shares_sinks: bool,
    distribution: Distribution,
    /// The operators that only the leader runs, because a `take` could not stop them in other processes, or an
    /// `event_time` must see each split's rows in order.
    leader_only: HashSet<NodeId>,
    /// The streams in which no process has a later partition than the next process does.
    ascending: HashSet<NodeId>,
}

impl Distributor<'_> {
    /// The operator's inputs must have been placed.
    fn place(&mut self, id: NodeId) {
        let node = &self.physical.plan[id];
        let (placement, is_ascending) = if let Op::Scan(scan) = &node.op {
            self.place_scan(id, &scan.source)
        } else if let Some(keys) = owners::owning_keys(&self.physical.plan, id) {
            self.place_by_owner(id, keys)
        } else {
            self.place_operator(id)
        };
        if is_ascending || placement != Placement::Anywhere || node.partitions == 1 {
            self.ascending.insert(id);
        }
        self.distribution.placements.insert(id, placement);
    }

    /// Gives where the scan's rows are, and whether their partitions ascend with the processes.
    fn place_scan(&mut self, id: NodeId, source: &Source) -> (Placement, bool) {
        let Some(sharing) = self.sharing(id, source) else { return (Placement::Leader, true) };
        self.distribution.sharings.insert(id, sharing);
        (Placement::Anywhere, sharing == Sharing::Runs)
    }

    fn sharing(&self, id: NodeId, source: &Source) -> Option<Sharing> {
        if !source.is_shareable || self.leader_only.contains(&id) {
            return None;
        }
        match source.kind {
            SourceKind::Kafka(..) => {
                // The batches of a followed topic depend on timing anyway. Any other's must not depend on processes.
                let can_divide = |rows| source.is_followed && rows >= self.processes as u64;
                if source.batch_rows.is_none_or(can_divide) { Some(Sharing::Partitions) } else { None }
            }
            SourceKind::Files(..) if source.is_tracked() => {
                // Pieces are assigned in turn, which loses their order.
                if self.physical.needs_order.contains(&id) { None } else { Some(Sharing::Pieces) }
            }
            _ => Some(Sharing::Runs),
        }
    }

    /// As [`Distributor::place_operator`], for an operator that is kept by these keys of each of its inputs.
    fn place_by_owner(&mut self, id: NodeId, keys: Vec<Vec<FieldId>>) -> (Placement, bool) {
        let plan = &self.physical.plan;
        let input = plan.inputs(id)[0];
        self.distribution.by_owner.insert(id);
        if owners::has_rows_already(plan, id, &self.distribution) {
            return (Placement::Anywhere, false);
        }
        for (port, keys) in keys.into_iter().enumerate() {
            self.distribution.moves.insert((id, port), Move::ByKey(keys));
        }
        if matches!(plan[id].op, Op::Persist(_)) {
            // Only a copy of its rows moves.
            return (self.distribution.placements[&input], self.ascending.contains(&input));
        }
        if owners::gives_rows_in_order(&plan[id].op) && owners::use_of_order(plan, id) != OrderUse::None {
            self.distribution.restores_order.insert(id);
            return (Placement::Leader, true);
        }
        (Placement::Anywhere, false)
    }

    /// Moves the operator's inputs where it needs them. Gives where its rows then are, and whether they ascend.
    fn place_operator(&mut self, id: NodeId) -> (Placement, bool) {
        let plan = &self.physical.plan;
        let inputs = plan.inputs(id);
        if self.can_share_sink(id) {
            self.distribution.shared_sinks.insert(id);
            return (Placement::Anywhere, false);
        }
        let mut placements = Vec::new();
        for (port, input) in inputs.iter().enumerate() {
            let mut placement = self.distribution.placements[input];
            if let Some(how) = self.necessary_move(id, port, &inputs) {
                placement = placement_after(&how);
                self.distribution.moves.insert((id, port), how);
            }
            placements.push(placement);
        }
        let is_uniform = placements.iter().all(|&placement| placement == placements[0]);
        let placement = if is_uniform { placements[0] } else { Placement::Anywhere };
        if let Op::Repartition(repartition) = &plan[id].op {
            // Rows stay in their process, and so are no longer with the owner of their new partition.
            let placement = if placement == Placement::ByPartition { Placement::Anywhere } else { placement };
            return (placement, repartition.gathers());
        }
        let is_moved = self.distribution.moves.contains_key(&(id, 0));
        (placement, inputs.len() == 1 && !is_moved && self.ascending.contains(&inputs[0]))
    }

    /// Whether the files of all processes, in the order of their names, would have the rows in their order.
    fn can_share_sink(&self, id: NodeId) -> bool {
        let plan = &self.physical.plan;
        let Op::Sink(Sink::File(file)) = &plan[id].op else { return false };
        let input = plan.input(id);
        self.shares_sinks
            && file.path.ends_with('/')
            && file.roll.is_none()
            && self.distribution.placements[&input] != Placement::Leader
            && self.ascending.contains(&input)
    }

    /// The move for the input at `port`, unless its rows are where the operator wants them already.
    fn necessary_move(&self, id: NodeId, port: usize, inputs: &[NodeId]) -> Option<Move> {
        if self.leader_only.contains(&id) {
            return None;
        }
        let input = inputs[port];
        let mut how = self.wanted_move(id, port, inputs)?;
        if how == Move::ByPartition && self.physical.plan[input].partitions == 1 {
            how = Move::Leader;
        }
        // A placement does not tell by which keys rows are placed, so a move by key is never skipped.
        let is_there = !matches!(how, Move::ByKey(_)) && placement_after(&how) == self.distribution.placements[&input];
        if is_there { None } else { Some(how) }
    }

    fn wanted_move(&self, id: NodeId, port: usize, inputs: &[NodeId]) -> Option<Move> {
        let (plan, input) = (&self.physical.plan, inputs[port]);
        let is_scattered = self.distribution.placements[&input] == Placement::Anywhere;
        let leader_has_all = inputs.iter().all(|input| self.distribution.placements[input] == Placement::Leader);
        match plan[id].op.properties().distribution {
            // An operator that has owners for its keys does not come here.
            InputDistribution::Leader | InputDistribution::Owner(_) | InputDistribution::CommonOwner(_) => {
                Some(Move::Leader)
            }
            _ if looks_up_in_leader(plan, id) => Some(Move::Leader),
            InputDistribution::Grouped(_) if !is_scattered => None,
            InputDistribution::Grouped([]) => Some(Move::ByPartition),
            InputDistribution::Grouped(keys) => Some(Move::ByKey(keys.to_vec())),
            InputDistribution::CoGrouped(_) if leader_has_all => None,
            InputDistribution::CoGrouped([]) => Some(Move::ByPartition),
            InputDistribution::CoGrouped(keys) => {
                Some(Move::ByKey(keys.iter().filter_map(|key| key.sources[port]).collect()))
            }
            // To give one input's rows after another's, a process must have all of a partition.
            InputDistribution::Any if inputs.len() > 1 && self.physical.needs_order.contains(&id) => {
                if leader_has_all {
                    None
                } else {
                    Some(Move::ByPartition)
                }
            }
            InputDistribution::Any => {
                // A repartition that the program has written is there to distribute the work that follows it.
                let follows_repartition = plan[input].op.is_repartition();
                if follows_repartition || (is_scattered && self.sends_whole_partitions(id, input)) {
                    Some(Move::ByPartition)
                } else {
                    None
                }
            }
        }
    }

    /// Whether the operator is a repartition that needs each of its sending partitions in one process.
    fn sends_whole_partitions(&self, id: NodeId, input: NodeId) -> bool {
        let plan = &self.physical.plan;
        let Op::Repartition(repartition) = &plan[id].op else { return false };
        // A sender that is in several processes would shuffle as unevenly as several senders.
        let would_shuffle_unevenly = *repartition == Repartition::Shuffle
            && plan[id].partitions > 1
            && (plan[input].partitions as usize) < self.processes;
        let would_lose_order = self.physical.needs_order.contains(&id) && !self.ascending.contains(&input);
        would_shuffle_unevenly || would_lose_order
    }
}

/// Only the leader has the tables, and the states of other programs. For its own states, any process asks the owners.
fn looks_up_in_leader(plan: &Plan, id: NodeId) -> bool {
    let is_in_leader =
        |step: &Node| matches!(&step.op, Op::Lookup(lookup) if plan.states[lookup.state].role != Role::Written);
    plan[id].steps().iter().any(is_in_leader)
}

fn placement_after(how: &Move) -> Placement {
    match how {
        Move::Leader => Placement::Leader,
        Move::ByPartition => Placement::ByPartition,
        Move::ByKey(_) => Placement::Anywhere,
    }
}
