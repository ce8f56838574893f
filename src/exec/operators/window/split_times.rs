//! How far time has got in each split. This keeps the watermark from passing a split that still has unread rows.

use std::collections::BTreeMap;

use crate::exec::splits::{SplitActivity, SplitId};

#[derive(Default)]
pub struct SplitTimes {
    latest: BTreeMap<SplitId, i64>,
    /// The least and greatest time of this batch's rows whose split is not known, since they were held or aggregated.
    of_unknown_split: Option<(i64, i64)>,
    /// Among the splits that had a backlog after the last batch.
    pub slowest: Option<SplitId>,
}

impl SplitTimes {
    /// Records the least and the greatest time of a morsel.
    pub fn record(&mut self, split: Option<SplitId>, least: i64, greatest: i64) {
        match split {
            Some(split) => self.advance(split, greatest),
            None => {
                let (low, high) = self.of_unknown_split.unwrap_or((least, greatest));
                self.of_unknown_split = Some((low.min(least), high.max(greatest)));
            }
        }
    }

    fn advance(&mut self, split: SplitId, time: i64) {
        let latest = self.latest.entry(split).or_insert(time);
        *latest = time.max(*latest);
    }

    /// Ends a batch. Returns the time that the slowest split with a backlog has got to, or `i64::MAX` if none has one.
    pub fn end_batch(&mut self, activity: &SplitActivity) -> i64 {
        if let Some((least, greatest)) = self.of_unknown_split.take() {
            // If several splits were read, any one of them may have got no further than the earliest row.
            let certain = if activity.read.len() == 1 { greatest } else { least };
            for &split in &activity.read {
                self.advance(split, certain);
            }
        }
        let with_time = |split: &SplitId| (self.latest.get(split).copied().unwrap_or(i64::MIN), *split);
        let slowest = activity.waiting.iter().map(with_time).min();
        self.slowest = slowest.map(|(_, split)| split);
        slowest.map_or(i64::MAX, |(time, _)| time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(number: u32) -> SplitId {
        SplitId::new(Default::default(), number)
    }

    fn activity(read: &[u32], waiting: &[u32]) -> SplitActivity {
        let splits = |numbers: &[u32]| numbers.iter().copied().map(split).collect();
        SplitActivity { read: splits(read), waiting: splits(waiting), ..SplitActivity::default() }
    }

    #[test]
    fn only_a_split_with_a_backlog_holds_time_back() {
        let mut times = SplitTimes::default();
        times.record(Some(split(0)), 10, 90);
        assert_eq!(times.end_batch(&activity(&[0], &[0, 1])), i64::MIN);
        times.record(Some(split(1)), 5, 20);
        assert_eq!(times.end_batch(&activity(&[1], &[0, 1])), 20);
        assert_eq!(times.end_batch(&activity(&[1], &[0])), 90);
        assert_eq!(times.end_batch(&activity(&[0], &[])), i64::MAX);
    }

    #[test]
    fn rows_of_unknown_origin_count_as_far_as_is_certain() {
        let mut times = SplitTimes::default();
        times.record(None, 10, 90);
        assert_eq!(times.end_batch(&activity(&[0, 1], &[1])), 10);
        times.record(None, 30, 50);
        assert_eq!(times.end_batch(&activity(&[1], &[1])), 50);
    }
}
