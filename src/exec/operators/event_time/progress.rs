//! How far time has got in one source and in each of its splits, and when each last had a row.

use std::collections::BTreeSet;

use super::lateness::Lateness;
use super::peers::{Activity, SourceTime};
use super::queued_files::QueuedFiles;
use crate::exec::Result;
use crate::exec::operator_state::{OperatorState, ScalarName, StateMap, StateScalar};
use crate::exec::splits::{SplitActivity, TimedBacklog};
use crate::exec::status::{WaitsFor, WatermarkStatus};
use crate::exec::watermark::{NO_WATERMARK, Watermark};
use crate::plan::NodeId;
use crate::plan::event_time::EventTime;
use crate::plan::status::WaitReason;
use crate::support::clock;

const SECOND: i64 = 1_000_000;
/// Without `idle:`, a source or a partition that keeps others waiting for this long is pointed out.
const QUIET_NOTICE_AFTER: i64 = 60 * SECOND;

/// The keys of a split's two entries in the map. This is a stored format.
fn latest_key(split: u32) -> u64 {
    2 * u64::from(split)
}

fn clock_key(split: u32) -> u64 {
    2 * u64::from(split) + 1
}

/// Sets the saved latest time of each split back to this time, where it is later.
pub fn rewind_splits(state: &OperatorState, time: i64) -> Result {
    let mut splits = state.declare_map()?;
    for (key, latest) in splits.entries() {
        if key % 2 == 0 && latest > time {
            splits.set(key, time);
        }
    }
    splits.save();
    Ok(())
}

pub struct SourceProgress<'a> {
    plan: &'a EventTime,
    watermark: StateScalar,
    latest: StateScalar,
    latest_held: Option<i64>,
    last_row_clock: StateScalar,
    /// For each split its latest time, while that is ahead of the watermark, and for a partition the clock at its last row.
    splits: StateMap,
    /// The clock is read once in a batch, so that no result depends on how long its morsels take.
    now: Option<i64>,
    /// The splits that have had rows in this batch, and the greatest time of those that were not late.
    read: BTreeSet<u32>,
    latest_of_batch: i64,
    queued_files: QueuedFiles,
    /// The partitions that have no backlog, as of the last batch, and whether no split has one.
    caught_up_partitions: Vec<u32>,
    is_caught_up: bool,
    /// What held the watermark back after the last batch, with its split, and the partitions that were idle then.
    waits_for: Option<(WaitReason, Option<u32>)>,
    idle_partitions: Vec<u32>,
    /// The clock at the source's last look for new rows, unless that failed. Rows may have come since.
    looked_at: Option<i64>,
    /// The latest time of any source whose watermark meets this one's, as of the last batch.
    pub latest_of_peers: Option<i64>,
    /// The partitions that have been pointed out since their last row. `None` stands for the source.
    pointed_out: BTreeSet<Option<u32>>,
    /// When, by the clock, `idle:` may next move the watermark.
    pub next_idle_check: Option<i64>,
}

impl<'a> SourceProgress<'a> {
    pub fn load(plan: &'a EventTime, state: &OperatorState) -> Result<SourceProgress<'a>> {
        Ok(SourceProgress {
            plan,
            watermark: state.declare_scalar(ScalarName::Watermark)?,
            latest: state.declare_scalar(ScalarName::LatestTime)?,
            latest_held: state.declare_scalar(ScalarName::LatestHeld)?.get(),
            last_row_clock: state.declare_scalar(ScalarName::LastRowClock)?,
            splits: state.declare_map()?,
            now: None,
            read: BTreeSet::new(),
            latest_of_batch: i64::MIN,
            queued_files: QueuedFiles::default(),
            caught_up_partitions: Vec::new(),
            is_caught_up: false,
            waits_for: None,
            idle_partitions: Vec::new(),
            looked_at: None,
            latest_of_peers: None,
            pointed_out: BTreeSet::new(),
            // Something may have become idle since the last run.
            next_idle_check: plan.idle.map(|_| i64::MIN),
        })
    }

    pub fn watermark(&self) -> Watermark {
        self.watermark.get().unwrap_or(NO_WATERMARK)
    }

    pub fn status(&self, scan: NodeId) -> WatermarkStatus {
        WatermarkStatus {
            watermark: self.watermark(),
            waits_for: self.waits_for.map(|(reason, split)| WaitsFor { reason, scan: Some(scan), split }),
            idle_partitions: self.idle_partitions.clone(),
        }
    }

    fn now(&mut self) -> i64 {
        *self.now.get_or_insert_with(clock)
    }

    fn latest_in(&self, split: u32) -> i64 {
        self.splits.get(latest_key(split)).unwrap_or(i64::MIN)
    }

    pub fn lateness_in(&mut self, split: u32) -> Lateness<'a> {
        Lateness { plan: self.plan, watermark: self.watermark(), now: self.now(), latest: self.latest_in(split) }
    }

    /// `latest` is that of [`Lateness`], after the rows.
    pub fn note_rows(&mut self, split: u32, latest: i64) {
        self.read.insert(split);
        if latest > i64::MIN {
            self.splits.set(latest_key(split), latest);
            self.queued_files.advance(split, latest);
            self.latest_of_batch = self.latest_of_batch.max(latest);
        }
    }

    /// The clock at the last row of a partition, or with `None` of the source. One with no row counts from its first batch.
    fn last_row_clock_of(&self, partition: Option<u32>) -> i64 {
        let clock = match partition {
            Some(split) => self.splits.get(clock_key(split)),
            None => self.last_row_clock.get(),
        };
        clock.expect("it is set when a batch ends")
    }

    fn note_clocks(&mut self, activity: &SplitActivity, now: i64) {
        // A row that an operator before this one has dropped still shows that its split is not quiet.
        let mut read = std::mem::take(&mut self.read);
        read.extend(activity.read.iter().map(|split| split.number()));
        if !read.is_empty() || self.last_row_clock.get().is_none() {
            self.last_row_clock.set(now);
            self.pointed_out.remove(&None);
        }
        for split in activity.awaited.iter().map(|split| split.number()) {
            if read.contains(&split) || self.splits.get(clock_key(split)).is_none() {
                self.splits.set(clock_key(split), now);
                self.pointed_out.remove(&Some(split));
            }
        }
    }

    fn note_files(&mut self, backlog: &TimedBacklog) {
        if let Some(files) = &backlog.unread.listed_files {
            self.queued_files.replace(files);
            for &file in files {
                self.queued_files.advance(file, self.latest_in(file));
            }
        }
        for &file in &backlog.unread.finished_files {
            self.queued_files.remove(file);
        }
        for &(file, time) in &backlog.first_times {
            self.queued_files.advance(file, time);
        }
    }

    /// The clock from which a partition, or with `None` the source, is idle if a look finds no backlog.
    fn idle_from(&self, partition: Option<u32>) -> Option<i64> {
        Some(self.last_row_clock_of(partition).saturating_add(self.plan.idle?))
    }

    /// A partition must be one that has no backlog.
    fn is_idle(&self, partition: Option<u32>) -> bool {
        let (Some(idle_from), Some(looked_at)) = (self.idle_from(partition), self.looked_at) else { return false };
        looked_at >= idle_from && (partition.is_some() || self.is_caught_up)
    }

    /// Says how far the source has got by itself.
    pub fn end_batch(&mut self, activity: &SplitActivity, backlog: &TimedBacklog) -> SourceTime {
        let now = self.now();
        self.note_clocks(activity, now);
        if self.latest_of_batch > self.latest.get().unwrap_or(i64::MIN) {
            self.latest.set(self.latest_of_batch);
        }
        self.note_files(backlog);
        let (slowest_file, waiting) = (self.queued_files.slowest(), &backlog.unread.others);
        self.looked_at = backlog.unread.looked_at;
        self.is_caught_up = slowest_file.is_none() && waiting.is_empty();
        let partitions = activity.awaited.iter().map(|split| split.number());
        self.caught_up_partitions = partitions.filter(|split| !waiting.contains(split)).collect();

        let (idle_partitions, awaited): (Vec<u32>, Vec<u32>) =
            self.caught_up_partitions.iter().partition(|&&split| self.is_idle(Some(split)));
        let waiting = waiting.iter().map(|&split| (self.latest_in(split), WaitReason::Backlog, split));
        let awaited = awaited.into_iter().map(|split| (self.latest_in(split), WaitReason::NextRow, split));
        let slowest_file = slowest_file.map(|(time, file)| (time, WaitReason::Backlog, file));
        let slowest = slowest_file.into_iter().chain(waiting).chain(awaited).min_by_key(|(time, ..)| *time);
        let reached = slowest.map(|(time, ..)| time).or(self.latest.get());
        let activity = if !activity.ended.is_empty() {
            Activity::Ended
        } else if self.is_idle(None) {
            Activity::Idle
        } else {
            Activity::Active
        };
        self.idle_partitions = idle_partitions;
        self.waits_for = match (activity, slowest) {
            (Activity::Ended, _) => None,
            (Activity::Idle, _) => Some((WaitReason::Idle, None)),
            (Activity::Active, Some((_, reason, split))) => Some((reason, Some(split))),
            (Activity::Active, None) => Some((WaitReason::NextRow, None)),
        };
        let reached = reached.unwrap_or(NO_WATERMARK).saturating_sub(self.plan.lateness);
        SourceTime {
            activity,
            watermark: self.watermark().max(reached),
            reached,
            latest: self.latest.get(),
            latest_held: self.latest_held,
            lateness: self.plan.lateness,
            last_row_clock: self.last_row_clock_of(None),
            looked_at: self.looked_at,
        }
    }

    /// The source, or some partitions, if they have just turned out to have kept others waiting for long. The words go
    /// before the name of the source.
    pub fn newly_quiet(&mut self, now: i64) -> Option<String> {
        if self.plan.idle.is_some() {
            return None;
        }
        let is_quiet = |partition| now - self.last_row_clock_of(partition) >= QUIET_NOTICE_AFTER;
        let mut quiet = Vec::new();
        let passed = self.watermark().saturating_add(self.plan.lateness);
        if self.latest.get() > Some(passed) {
            let slowest = self.caught_up_partitions.iter().copied().filter(|&split| self.latest_in(split) <= passed);
            quiet.extend(slowest.filter(|&split| is_quiet(Some(split))));
        }
        if quiet.is_empty() {
            let keeps_peers_waiting = self.is_caught_up && is_quiet(None) && self.latest_of_peers > self.latest.get();
            return if keeps_peers_waiting && self.pointed_out.insert(None) { Some(String::new()) } else { None };
        }
        quiet.retain(|&split| self.pointed_out.insert(Some(split)));
        let numbers: Vec<String> = quiet.iter().map(u32::to_string).collect();
        match &numbers[..] {
            [] => None,
            [number] => Some(format!("partition {number} of ")),
            _ => Some(format!("partitions {} of ", numbers.join(", "))),
        }
    }

    /// Ends the batch. While all sources are quiet, the clock moves the watermark, and is read every second.
    pub fn advance_to(&mut self, watermark: Watermark, are_all_quiet: bool) {
        if watermark > self.watermark() {
            self.watermark.set(watermark);
        }
        // A time that is this far back makes no row late that the watermark does not, and holds that where it is.
        let passed = self.watermark().saturating_add(self.plan.lateness);
        self.splits.remove_if(|key, time| key % 2 == 0 && time <= passed);
        self.splits.save();

        let now = self.now();
        self.now = None;
        if self.plan.idle.is_none() {
            return;
        }
        let splits = self.caught_up_partitions.iter().map(|&split| Some(split)).chain([None]);
        let idle_from = splits.filter(|&split| !self.is_idle(split)).filter_map(|split| self.idle_from(split));
        // One whose time has come waits only for a look that finds no backlog.
        let checks = idle_from.map(|time| if time > now { time } else { now + SECOND });
        let next_tick = if are_all_quiet { Some(now + SECOND) } else { None };
        self.next_idle_check = checks.chain(next_tick).min();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Type;
    use crate::exec::splits::SplitId;
    use crate::plan::Fields;
    use crate::sources::UnreadSplits;

    fn plan(idle: Option<i64>) -> EventTime {
        let time = Fields::default().add("at", Type::Timestamp);
        EventTime { time, lateness: 0, max_ahead: 0, idle, late: None, state: None }
    }

    /// Runs a batch of a topic of three partitions, none with a backlog, and gives the watermark. Clocks are in seconds.
    fn run_batch(progress: &mut SourceProgress, now: i64, looked_at: Option<i64>, rows: &[(u32, i64)]) -> Watermark {
        progress.now = Some(now * SECOND);
        for &(partition, time) in rows {
            progress.note_rows(partition, time);
        }
        let awaited = (0..3).map(|partition| SplitId::new(Default::default(), partition)).collect();
        let unread = UnreadSplits { looked_at: looked_at.map(|at| at * SECOND), ..UnreadSplits::default() };
        let backlog = TimedBacklog { unread, first_times: Vec::new() };
        let time = progress.end_batch(&SplitActivity { awaited, ..SplitActivity::default() }, &backlog);
        progress.advance_to(time.watermark, false);
        progress.watermark()
    }

    #[test]
    fn a_partition_is_idle_only_by_a_look_that_succeeded_after_its_time() {
        let plan = plan(Some(10 * SECOND));
        let mut progress = SourceProgress::load(&plan, &OperatorState::unsaved()).unwrap();
        assert_eq!(run_batch(&mut progress, 0, Some(0), &[(0, 50), (1, 5), (2, 70)]), 5);
        assert_eq!(run_batch(&mut progress, 20, None, &[(0, 60)]), 5);
        assert_eq!(progress.next_idle_check, Some(21 * SECOND));
        assert_eq!(run_batch(&mut progress, 21, Some(9), &[]), 5);
        assert_eq!(run_batch(&mut progress, 22, Some(21), &[]), 60);
    }

    #[test]
    fn the_partitions_that_are_waited_for_are_pointed_out_once_with_no_further_batch() {
        let plan = plan(None);
        let mut progress = SourceProgress::load(&plan, &OperatorState::unsaved()).unwrap();
        assert_eq!(progress.newly_quiet(100 * SECOND), None);
        run_batch(&mut progress, 0, Some(0), &[(1, 50)]);
        assert_eq!(progress.newly_quiet(59 * SECOND), None);
        assert_eq!(progress.newly_quiet(60 * SECOND).unwrap(), "partitions 0, 2 of ");
        assert_eq!(progress.newly_quiet(61 * SECOND), None);
        run_batch(&mut progress, 70, Some(70), &[(0, 40), (2, 60)]);
        assert_eq!(progress.newly_quiet(130 * SECOND).unwrap(), "partition 0 of ");
    }
}
