//! Which file rows come from, and which followed files have more waiting. A watermark needs to know both.

use std::collections::BTreeSet;

use crate::plan::NodeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct SplitId {
    /// The index of its node.
    pub scan: u32,
    pub file: u32,
}

impl SplitId {
    pub fn new(scan: NodeId, file: u32) -> SplitId {
        SplitId { scan: scan.index() as u32, file }
    }

    pub fn to_word(lane: Option<SplitId>) -> u64 {
        lane.map_or(u64::MAX, |lane| u64::from(lane.scan) << 32 | u64::from(lane.file))
    }

    pub fn from_word(word: u64) -> Option<SplitId> {
        (word != u64::MAX).then_some(SplitId { scan: (word >> 32) as u32, file: word as u32 })
    }
}

/// What the scans have done in one batch.
#[derive(Debug, Default)]
pub struct LaneReport {
    pub read: BTreeSet<SplitId>,
    pub waiting: BTreeSet<SplitId>,
}

impl LaneReport {
    pub fn of_scans(&self, scans: &[NodeId]) -> LaneReport {
        let own = |lanes: &BTreeSet<SplitId>| {
            lanes.iter().copied().filter(|lane| scans.contains(&NodeId::new(lane.scan as usize))).collect()
        };
        LaneReport { read: own(&self.read), waiting: own(&self.waiting) }
    }
}
