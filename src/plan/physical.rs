//! The physical plan: the optimized operators in their stages, and the places where rows wait for their order.

use foldhash::{HashMap, HashSet};

use super::distribution::Distribution;
use super::{NodeId, Plan};

#[derive(Debug)]
pub struct PhysicalPlan {
    pub plan: Plan,
    /// Senders come before their receivers.
    pub stages: Vec<Stage>,
    pub exchanges: Vec<Exchange>,
    /// The operators for which a result can tell the order of their input.
    pub needs_order: HashSet<NodeId>,
    /// The operators that must see a whole partition before any row of the next, and whose input does not arrive so.
    /// That input is held until it is complete.
    pub holds: HashSet<NodeId>,
    /// For each of a node's steps, the rows that it is expected to give in a batch. A node after a source of unknown size
    /// has no entry.
    pub estimated_rows: HashMap<NodeId, Vec<u64>>,
    /// Present if the plan is for several processes.
    pub distribution: Option<Distribution>,
}

#[derive(Debug)]
pub struct Stage {
    pub partitions: u32,
    /// Each comes after its inputs. The repartitions are not here, but in the plan's exchanges.
    pub operators: Vec<NodeId>,
}

/// A repartition, with the positions of the stages that it joins.
#[derive(Debug)]
pub struct Exchange {
    pub node: NodeId,
    pub from: usize,
    pub to: usize,
}
