//! How far time has got in one source and in each of its splits, and when each last had a row.

use std::collections::BTreeSet;

use super::lateness::Lateness;
use super::peers::{Activity, SourceTime};
use crate::exec::Result;
use crate::exec::operator_state::{OperatorState, ScalarName, StateMap, StateScalar};
use crate::exec::operators::clock;
use crate::exec::splits::SplitActivity;
use crate::exec::status::{WaitsFor, WatermarkStatus};
use crate::exec::watermark::{NO_WATERMARK, Watermark};
use crate::plan::NodeId;
use crate::plan::event_time::EventTime;
use crate::plan::status::WaitReason;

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
    /// The partitions that have no backlog, as of the last batch, and whether no split has one.
    caught_up_partitions: Vec<u32>,
    is_caught_up: bool,
    /// What held the watermark back after the last batch, with its split, and the partitions that were idle then.
    waits_for: Option<(WaitReason, Option<u32>)>,
    idle_partitions: Vec<u32>,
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
            caught_up_partitions: Vec::new(),
            is_caught_up: false,
            waits_for: None,
            idle_partitions: Vec::new(),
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

    pub fn now(&mut self) -> i64 {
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

    /// Says how far the source has got by itself.
    pub fn end_batch(&mut self, activity: &SplitActivity, has_ended: bool) -> SourceTime {
        let now = self.now();
        self.note_clocks(activity, now);
        if self.latest_of_batch > self.latest.get().unwrap_or(i64::MIN) {
            self.latest.set(self.latest_of_batch);
        }
        self.is_caught_up = activity.waiting.is_empty();
        self.caught_up_partitions =
            activity.awaited.difference(&activity.waiting).map(|split| split.number()).collect();

        let is_idle = |partition| self.plan.idle.is_some_and(|idle| now - self.last_row_clock_of(partition) >= idle);
        let (idle_partitions, awaited): (Vec<u32>, Vec<u32>) =
            self.caught_up_partitions.iter().partition(|&&split| is_idle(Some(split)));
        let waiting = activity.waiting.iter().map(|split| (WaitReason::Backlog, split.number()));
        let holding_back = waiting.chain(awaited.into_iter().map(|split| (WaitReason::NextRow, split)));
        let slowest = holding_back.min_by_key(|&(_, split)| self.latest_in(split));
        let reached = slowest.map(|(_, split)| self.latest_in(split)).or(self.latest.get());
        let activity = if has_ended {
            Activity::Ended
        } else if self.is_caught_up && is_idle(None) {
            Activity::Idle
        } else {
            Activity::Active
        };
        self.idle_partitions = idle_partitions;
        self.waits_for = match (activity, slowest) {
            (Activity::Ended, _) => None,
            (Activity::Idle, _) => Some((WaitReason::Idle, None)),
            (Activity::Active, Some((reason, split))) => Some((reason, Some(split))),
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
        }
    }

    /// The source, or a partition, if it has just turned out to have kept others waiting for long. The words go before the
    /// name of the source.
    pub fn newly_quiet(&mut self, latest_of_peers: Option<i64>) -> Option<String> {
        if self.plan.idle.is_some() {
            return None;
        }
        let now = self.now();
        let is_quiet = |partition| now - self.last_row_clock_of(partition) >= QUIET_NOTICE_AFTER;
        let quiet = if self.is_caught_up && is_quiet(None) {
            if latest_of_peers <= self.latest.get() {
                return None;
            }
            None
        } else {
            let mut partitions = self.caught_up_partitions.iter().map(|&split| Some(split));
            partitions.find(|partition| is_quiet(*partition) && !self.pointed_out.contains(partition))?
        };
        if !self.pointed_out.insert(quiet) {
            return None;
        }
        Some(quiet.map_or_else(String::new, |partition| format!("partition {partition} of ")))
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
        let Some(idle) = self.plan.idle else { return };
        let splits = self.caught_up_partitions.iter().map(|&split| Some(split)).chain([None]);
        let idle_at = splits.map(|partition| self.last_row_clock_of(partition).saturating_add(idle));
        let next_tick = if are_all_quiet { Some(now + SECOND) } else { None };
        self.next_idle_check = idle_at.filter(|&time| time > now).chain(next_tick).min();
    }
}
