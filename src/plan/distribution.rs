//! Where each operator runs when there are several processes, and where rows move between them.

use foldhash::HashMap;

use super::{FieldId, NodeId};

#[derive(Debug, Default)]
pub struct Spread {
    pub placements: HashMap<NodeId, Placement>,
    /// By the operator that gets the rows, and its port.
    pub moves: HashMap<(NodeId, usize), Move>,
    /// For the scans that are shared out.
    pub sharings: HashMap<NodeId, Sharing>,
}

/// Which processes have an operator's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Only process 0.
    Home,
    /// Each partition is whole, in the process that owns it.
    ByPartition,
    Anywhere,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Move {
    Home,
    ByPartition,
    /// Equal keys meet, so that even one partition is worked on by every process.
    ByKey(Vec<FieldId>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// Every process cuts each batch into the same tasks, and runs one consecutive run of them.
    Runs,
    /// Process 0 keeps track of the files, and deals out pieces of them.
    Pieces,
    /// Each process reads some partitions of a topic.
    Partitions,
}
