//! Where each operator runs when there are several processes, and where rows move between them.
//!
//! Process 0 is the *leader*. It alone commits, and has the tables and the terminal. What is kept by key is in the key's *owner*.

use foldhash::{HashMap, HashSet};

use super::{FieldId, NodeId};

/// What a plan is distributed over.
#[derive(Clone, Copy, Debug)]
pub struct Topology {
    pub processes: usize,
    /// Whether every process can write to the directories of the sinks.
    pub shares_sinks: bool,
}

impl Topology {
    pub const ONE_PROCESS: Topology = Topology { processes: 1, shares_sinks: false };
}

#[derive(Debug, Default)]
pub struct Distribution {
    /// Where each operator's output is.
    pub placements: HashMap<NodeId, Placement>,
    /// By the operator that gets the rows, and its port.
    pub moves: HashMap<(NodeId, usize), Move>,
    /// The scans that several processes take part in. The leader alone runs any other.
    pub sharings: HashMap<NodeId, Sharing>,
    /// The operators of which each process keeps the keys that it owns.
    pub by_owner: HashSet<NodeId>,
    /// Those of them whose rows then go to the leader, to be put back in order. Their last columns say what that is.
    pub restores_order: HashSet<NodeId>,
    /// The operators whose output has the least of its watermarks in all processes.
    pub agrees_watermark: HashSet<NodeId>,
    /// The directory sinks to which each process writes files of its own.
    pub shared_sinks: HashSet<NodeId>,
}

/// Which processes have an operator's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Only process 0.
    Leader,
    /// Each partition is whole, in the process that owns it.
    ByPartition,
    Anywhere,
}

/// Where rows are sent before an operator gets them.
#[derive(Clone, Debug, PartialEq)]
pub enum Move {
    Leader,
    ByPartition,
    /// Equal keys meet, so that even one partition is worked on by every process.
    ByKey(Vec<FieldId>),
}

/// How the work of a scan is divided among the processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// Every process cuts each batch into the same tasks, and takes one consecutive range of them.
    Runs,
    /// Process 0 keeps track of the files, and assigns byte ranges of them to the processes in turn.
    Pieces,
    /// Each process reads some partitions of a topic.
    Partitions,
}
