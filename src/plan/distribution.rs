//! Where each operator runs when there are several processes, and where rows move between them.
//!
//! Process 0 is the *leader*. It alone has the sinks, the states and the terminal.

use foldhash::HashMap;

use super::{FieldId, NodeId};

#[derive(Debug, Default)]
pub struct Distribution {
    pub placements: HashMap<NodeId, Placement>,
    /// By the operator that gets the rows, and its port.
    pub moves: HashMap<(NodeId, usize), Move>,
    /// The scans that several processes take part in. The leader alone runs any other.
    pub sharings: HashMap<NodeId, Sharing>,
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
