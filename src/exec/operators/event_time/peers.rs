//! How the watermarks of sources that meet in some operator bear on each other.
//!
//! An operator goes by the least of its inputs' watermarks. So that a source which is idle or has ended holds no other
//! back, its own watermark is moved up to theirs. A row that it brings later is then late by its own `event_time`.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::exec::watermark::{NO_WATERMARK, Watermark};
use crate::plan::NodeId;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    Active,
    Idle,
    Ended,
}

/// How far one source has got by itself, at the end of a batch.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SourceTime {
    pub activity: Activity,
    pub watermark: Watermark,
    /// The watermark as its rows alone give it, and not an earlier `--drain`.
    pub reached: Watermark,
    /// The greatest time of a row that was not late.
    pub latest: Option<i64>,
    /// The greatest time that was held at the last rewind, which may be later than that.
    pub latest_held: Option<i64>,
    pub lateness: i64,
    pub last_row_clock: i64,
    /// The clock at the last look for new rows, unless that failed.
    pub looked_at: Option<i64>,
}

/// What each `event_time` of a plan has published. Its clones share it.
#[derive(Clone, Default)]
pub struct SourceTimes(Arc<Mutex<BTreeMap<NodeId, SourceTime>>>);

impl SourceTimes {
    pub fn publish(&self, id: NodeId, time: SourceTime) {
        self.0.lock().insert(id, time);
    }

    pub fn get(&self, id: NodeId) -> Option<SourceTime> {
        self.0.lock().get(&id).copied()
    }

    /// All of these must have published in this batch.
    pub fn of(&self, sources: &[NodeId]) -> Peers {
        let all = self.0.lock();
        Peers(sources.iter().map(|id| (*id, all[id])).collect())
    }
}

/// The sources of one timed region.
pub struct Peers(BTreeMap<NodeId, SourceTime>);

impl Peers {
    fn having(&self, activity: Activity) -> impl Iterator<Item = &SourceTime> {
        self.0.values().filter(move |source| source.activity == activity)
    }

    pub fn greatest_latest(&self) -> Option<i64> {
        self.0.values().filter_map(|source| source.latest).max()
    }

    pub fn are_all_quiet(&self) -> bool {
        self.having(Activity::Active).next().is_none()
    }

    /// `final_watermark` gives the one at which all that is held has been given, from the latest time of any row.
    pub fn watermark_of(&self, id: NodeId, is_final: bool, final_watermark: impl Fn(i64) -> i64) -> Watermark {
        let own = &self.0[&id];
        let latest_held = self.0.values().filter_map(|source| source.latest_held).max();
        let past_all_rows = || self.greatest_latest().max(latest_held).map_or(NO_WATERMARK, &final_watermark);
        let caught_up = match own.activity {
            _ if is_final => past_all_rows(),
            Activity::Active => NO_WATERMARK,
            Activity::Idle => self.idle_watermark(),
            Activity::Ended => {
                let others = self.0.values().map(|source| source.watermark);
                others.fold(past_all_rows().max(self.idle_watermark()), i64::max)
            }
        };
        own.watermark.max(caught_up)
    }

    /// How far the rows, or the clock with `idle:`, have moved time. The end of the input plays no part in it.
    pub fn time_reached(&self) -> Watermark {
        if let Some(slowest) = self.having(Activity::Active).map(|source| source.reached).min() {
            return slowest;
        }
        if self.having(Activity::Idle).next().is_some() {
            return self.idle_watermark();
        }
        self.0.values().map(|source| source.reached).min().unwrap_or(NO_WATERMARK)
    }

    /// That of the slowest active source. With none, time goes on from the latest row as the clock has since it came,
    /// for as long as every idle source is known to have had no row.
    fn idle_watermark(&self) -> Watermark {
        if let Some(slowest) = self.having(Activity::Active).map(|source| source.watermark).min() {
            return slowest;
        }
        let reached = self.0.values().filter_map(|source| Some(source.latest?.saturating_sub(source.lateness))).max();
        let last_row_clock = self.having(Activity::Idle).map(|source| source.last_row_clock).max();
        let looked_at = self.having(Activity::Idle).filter_map(|source| source.looked_at).min();
        match (reached, last_row_clock, looked_at) {
            (Some(reached), Some(clock), Some(looked_at)) => reached.saturating_add((looked_at - clock).max(0)),
            _ => NO_WATERMARK,
        }
    }
}
