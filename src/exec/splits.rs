//! Which split, a file or a partition of a topic, rows come from, and which splits have a backlog. A watermark needs
//! both, since it must not pass a split whose earlier rows are still unread.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::plan::NodeId;
use crate::sources::UnreadSplits;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SplitId {
    /// The index of the scan's node in the plan.
    scan: u32,
    /// The split's number within that scan.
    number: u32,
}

/// What [`SplitId::encode`] gives for rows whose split is not known.
const UNKNOWN_SPLIT: u64 = u64::MAX;

impl SplitId {
    pub fn new(scan: NodeId, number: u32) -> SplitId {
        SplitId { scan: scan.index() as u32, number }
    }

    pub fn scan(self) -> NodeId {
        NodeId::new(self.scan as usize)
    }

    pub fn number(self) -> u32 {
        self.number
    }

    /// As one word, for the header of a morsel that goes to another process.
    pub fn encode(split: Option<SplitId>) -> u64 {
        match split {
            Some(split) => u64::from(split.scan) << 32 | u64::from(split.number),
            None => UNKNOWN_SPLIT,
        }
    }

    pub fn decode(word: u64) -> Option<SplitId> {
        if word == UNKNOWN_SPLIT {
            return None;
        }
        Some(SplitId { scan: (word >> 32) as u32, number: word as u32 })
    }
}

/// What the scans have done with their splits in one batch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SplitActivity {
    /// The splits that rows were read from.
    pub read: BTreeSet<SplitId>,
    /// The splits that still have unread rows, as far as a window with `on:` needs to know them.
    pub waiting: BTreeSet<SplitId>,
    /// The splits that `event_time` waits for even if they have no unread rows: the partitions of a topic.
    pub awaited: BTreeSet<SplitId>,
    /// The indices of the scans that feed an `event_time` and will never have another row, in this run or a later one.
    pub ended: BTreeSet<usize>,
    /// What each `event_time` must wait for. It runs in the same process as its scan.
    #[serde(skip)]
    pub timed_backlogs: BTreeMap<NodeId, TimedBacklog>,
}

#[derive(Clone, Debug, Default)]
pub struct TimedBacklog {
    pub unread: UnreadSplits,
    /// The files that are new to the list, each with the time of its first row, where that could be told.
    pub first_times: Vec<(u32, i64)>,
}

impl SplitActivity {
    /// The part that concerns these scans.
    pub fn of_scans(&self, scans: &[NodeId]) -> SplitActivity {
        let is_wanted = |split: &SplitId| scans.contains(&split.scan());
        SplitActivity {
            read: self.read.iter().copied().filter(is_wanted).collect(),
            waiting: self.waiting.iter().copied().filter(is_wanted).collect(),
            awaited: self.awaited.iter().copied().filter(is_wanted).collect(),
            ended: scans.iter().map(|scan| scan.index()).filter(|scan| self.ended.contains(scan)).collect(),
            timed_backlogs: BTreeMap::new(),
        }
    }
}
