//! Which file rows come from, and which followed files have more waiting. A watermark needs to know both.

use std::collections::BTreeSet;

use crate::plan::NodeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Lane {
    /// The index of its node.
    pub scan: u32,
    pub file: u32,
}

impl Lane {
    pub fn new(scan: NodeId, file: u32) -> Lane {
        Lane { scan: scan.index() as u32, file }
    }

    pub fn to_word(lane: Option<Lane>) -> u64 {
        lane.map_or(u64::MAX, |lane| u64::from(lane.scan) << 32 | u64::from(lane.file))
    }

    pub fn from_word(word: u64) -> Option<Lane> {
        (word != u64::MAX).then_some(Lane { scan: (word >> 32) as u32, file: word as u32 })
    }
}

/// What the scans have done in one batch.
#[derive(Debug, Default)]
pub struct LaneReport {
    pub read: BTreeSet<Lane>,
    pub waiting: BTreeSet<Lane>,
}

impl LaneReport {
    pub fn of_scans(&self, scans: &[NodeId]) -> LaneReport {
        let own = |lanes: &BTreeSet<Lane>| {
            lanes.iter().copied().filter(|lane| scans.contains(&NodeId::new(lane.scan as usize))).collect()
        };
        LaneReport { read: own(&self.read), waiting: own(&self.waiting) }
    }
}
