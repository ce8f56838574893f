//! How far time has got for a window.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::exec::lanes::{LaneReport, SplitId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    /// Every window that ends at or before it has been given out.
    pub watermark: i64,
    /// The greatest time of a row that was not late.
    pub latest: Option<i64>,
}

impl Default for Progress {
    fn default() -> Progress {
        Progress { watermark: i64::MIN, latest: None }
    }
}

/// The stamp moves it. The window operator follows it, and saves it.
pub type SharedProgress = Arc<Mutex<Progress>>;

/// Keeps the watermark from passing a file that still has rows waiting.
#[derive(Default)]
pub struct Lanes {
    latest: BTreeMap<SplitId, i64>,
    /// The least and greatest time of this batch's rows whose file is not known, since they were held or aggregated.
    untraced: Option<(i64, i64)>,
}

impl Lanes {
    pub fn saw(&mut self, lane: Option<SplitId>, least: i64, greatest: i64) {
        match lane {
            Some(lane) => self.reach(lane, greatest),
            None => {
                let (low, high) = self.untraced.unwrap_or((least, greatest));
                self.untraced = Some((low.min(least), high.max(greatest)));
            }
        }
    }

    fn reach(&mut self, lane: SplitId, time: i64) {
        let latest = self.latest.entry(lane).or_insert(time);
        *latest = time.max(*latest);
    }

    /// Ends a batch, and gives the time that the slowest file with a backlog has got to.
    pub fn limit(&mut self, report: &LaneReport) -> i64 {
        if let Some((least, greatest)) = self.untraced.take() {
            let certain = if report.read.len() == 1 { greatest } else { least };
            report.read.iter().for_each(|&lane| self.reach(lane, certain));
        }
        let got_to = |lane| self.latest.get(lane).copied().unwrap_or(i64::MIN);
        report.waiting.iter().map(got_to).min().unwrap_or(i64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lane(file: u32) -> SplitId {
        SplitId { scan: Default::default(), file }
    }

    fn report(read: &[u32], waiting: &[u32]) -> LaneReport {
        let lanes = |files: &[u32]| files.iter().copied().map(lane).collect();
        LaneReport { read: lanes(read), waiting: lanes(waiting) }
    }

    #[test]
    fn only_a_file_with_a_backlog_holds_time_back() {
        let mut lanes = Lanes::default();
        lanes.saw(Some(lane(0)), 10, 90);
        assert_eq!(lanes.limit(&report(&[0], &[0, 1])), i64::MIN);
        lanes.saw(Some(lane(1)), 5, 20);
        assert_eq!(lanes.limit(&report(&[1], &[0, 1])), 20);
        assert_eq!(lanes.limit(&report(&[1], &[0])), 90);
        assert_eq!(lanes.limit(&report(&[0], &[])), i64::MAX);
    }

    #[test]
    fn rows_of_unknown_origin_count_as_far_as_is_certain() {
        let mut lanes = Lanes::default();
        lanes.saw(None, 10, 90);
        assert_eq!(lanes.limit(&report(&[0, 1], &[1])), 10);
        lanes.saw(None, 30, 50);
        assert_eq!(lanes.limit(&report(&[1], &[1])), 50);
    }
}
