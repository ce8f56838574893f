//! Which file rows come from, and which followed files have more waiting. A watermark needs to know both.

use std::collections::BTreeSet;

use crate::plan::NodeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    pub scan: NodeId,
    pub file: u32,
}

/// What the scans have done in one batch.
#[derive(Debug, Default)]
pub struct LaneReport {
    pub read: BTreeSet<Lane>,
    pub waiting: BTreeSet<Lane>,
}

impl LaneReport {
    pub fn of_scans(&self, scans: &[NodeId]) -> LaneReport {
        let own = |lanes: &BTreeSet<Lane>| lanes.iter().copied().filter(|lane| scans.contains(&lane.scan)).collect();
        LaneReport { read: own(&self.read), waiting: own(&self.waiting) }
    }
}
