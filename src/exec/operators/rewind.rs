//! Sets the saved watermarks back to a time, between runs.
//!
//! No held row is dropped or changed: one that is later than that time waits for the watermark again. Three things
//! rely on a watermark never going back, and are put right:
//!
//! - `running` needs its history to be before its new rows. So later rows of the history count as of that time.
//! - An as-of join needs the same of each key's latest right row. So a later one becomes pending again.
//! - `--drain` goes by the latest time seen, which is set back too. So the latest time that is held is saved beside it.

use std::sync::Arc;

use super::event_time::rewind_splits;
use super::slices::time_range;
use crate::data::Type;
use crate::exec::operator_state::{LogShape, OperatorState, RowLog, ScalarName, timestamp_array, timestamps};
use crate::exec::{Result, Settings};
use crate::plan::event_time::TimedRegion;
use crate::plan::join::{JoinOutput, LEFT, RIGHT};
use crate::plan::state::StateId;
use crate::plan::status::{ListedOperator, listed_operators};
use crate::plan::window::{Window, WindowShape};
use crate::plan::{NodeId, Op, Plan};
use crate::spill::MemoryPool;
use crate::state::StateAccess;
use crate::support::clock;

/// The positions of some logs among their operator's, as its `held_types` lists them.
const ASOF_LATEST: usize = 2;
const RUNNING_PENDING: usize = 0;
const RUNNING_HISTORY: usize = 1;
const RUNNING_LEADS: usize = 2;

/// An `event_time`, or a window with `on:`, that had got past the time.
pub struct Rewound {
    pub name: String,
    /// Where its watermark stood. It is `None` if only its latest time was past the time.
    pub watermark: Option<i64>,
    /// The latest time of what is still held, if that is past the time.
    pub latest_held: Option<i64>,
}

/// `states` are by `StateId`, with `None` for one that is not saved.
pub fn rewind(
    plan: &Plan,
    states: &[Option<Arc<dyn StateAccess>>],
    time: i64,
    settings: Settings,
) -> Result<Vec<Rewound>> {
    let memory = MemoryPool::new(settings.memory_limit, 1);
    let rewind = Rewind { plan, states, time, segment_rows: settings.morsel_rows, memory };
    let (listed, mut rewound) = (listed_operators(plan), Vec::new());
    for operator in listed.iter().filter(|operator| operator.watermark_node.is_some()) {
        rewound.extend(rewind.set_times_back(operator)?);
    }
    if !rewound.is_empty() {
        for operator in &listed {
            rewind.repair_order(operator.node)?;
        }
    }
    Ok(rewound)
}

/// Reads show the states as they were before the rewind, whatever has been written since.
struct Rewind<'a> {
    plan: &'a Plan,
    states: &'a [Option<Arc<dyn StateAccess>>],
    time: i64,
    segment_rows: usize,
    memory: MemoryPool,
}

impl Rewind<'_> {
    fn state(&self, id: Option<StateId>) -> OperatorState {
        if let Some(id) = id
            && let Some(state) = &self.states[id]
        {
            return OperatorState::saved_in(state.clone(), &self.plan.states[id].schema);
        }
        OperatorState::unsaved()
    }

    fn set_times_back(&self, operator: &ListedOperator) -> Result<Option<Rewound>> {
        let state = self.state(operator.states.first().copied());
        let mut watermark = state.declare_scalar(ScalarName::Watermark)?;
        let mut latest = state.declare_scalar(ScalarName::LatestTime)?;
        let (old_watermark, bound) = (watermark.get(), Some(self.time));
        if old_watermark.max(latest.get()) <= bound {
            return Ok(None);
        }
        let latest_held = match &self.plan[operator.node].op {
            Op::Window(window) => self.latest_in_window(window)?,
            _ => {
                rewind_splits(&state, self.time)?;
                // Otherwise an idle source would move the watermark on at once, by all the time since its last row.
                state.declare_scalar(ScalarName::LastRowClock)?.set(clock());
                self.latest_held_in_region(operator.node)?
            }
        };
        // What is held for other sources alone says nothing of a source that has had no row.
        if latest.get().is_some() {
            state.declare_scalar(ScalarName::LatestHeld)?.set(latest_held.unwrap_or(i64::MIN));
        }
        for scalar in [&mut watermark, &mut latest] {
            if scalar.get() > bound {
                scalar.set(self.time);
            }
        }
        Ok(Some(Rewound {
            name: operator.name.clone(),
            watermark: old_watermark.filter(|&time| time > self.time),
            latest_held: latest_held.filter(|&time| time > self.time),
        }))
    }

    /// The latest time of anything that waits for the watermark of this `event_time`, or of those that it meets.
    fn latest_held_in_region(&self, event_time: NodeId) -> Result<Option<i64>> {
        let (mut latest_held, mut latest_seen) = (None, None);
        for &id in &TimedRegion::around(self.plan, event_time).nodes {
            let waiting_logs: &[usize] = match &self.plan[id].op {
                Op::EventTime(source) => {
                    for name in [ScalarName::LatestTime, ScalarName::LatestHeld] {
                        latest_seen = latest_seen.max(self.state(source.state).declare_scalar(name)?.get());
                    }
                    &[]
                }
                Op::Window(window) => {
                    latest_held = latest_held.max(self.latest_in_window(window)?);
                    &[]
                }
                Op::Join(join) if join.output == JoinOutput::Nearest => &[LEFT],
                Op::Join(_) => &[LEFT, RIGHT],
                Op::Running(_) => &[RUNNING_PENDING, RUNNING_LEADS],
                _ => &[],
            };
            for &table in waiting_logs {
                if let Some(log) = self.open_log(id, table)? {
                    latest_held = latest_held.max(latest_time(&log)?);
                }
            }
        }
        // A window's results are later than its rows, and the final watermark allows for that itself.
        Ok(latest_held.min(latest_seen))
    }

    /// A time that is in the last open window.
    fn latest_in_window(&self, window: &Window) -> Result<Option<i64>> {
        let is_session = matches!(window.windowing.shape, WindowShape::Session { .. });
        // The second call of a session of combiners is the greatest time of its rows.
        let column = if is_session && !window.aggregate.has_reducer() { window.keys().len() + 2 } else { 0 };
        self.state(window.state).greatest_in_table(column)
    }

    /// One of the logs of a timed join or `running`.
    fn open_log(&self, node: NodeId, table: usize) -> Result<Option<RowLog>> {
        let fields = &self.plan.fields;
        let (tables, states, key_count): (Vec<Vec<Type>>, _, _) = match &self.plan[node].op {
            Op::Join(join) => {
                let Some(timed) = &join.timed else { return Ok(None) };
                (join.held_types(fields), &timed.states, join.keys.len())
            }
            Op::Running(running) => {
                let Some(timed) = &running.timed else { return Ok(None) };
                (running.held_types(timed, fields), &timed.states, running.groups.len())
            }
            _ => return Ok(None),
        };
        let Some(types) = tables.into_iter().nth(table) else { return Ok(None) };
        let state = self.state(states.get(table).copied());
        Ok(Some(state.declare_log(LogShape::timed(types, key_count), self.segment_rows, &self.memory)?))
    }

    fn repair_order(&self, node: NodeId) -> Result {
        match &self.plan[node].op {
            Op::Running(_) => {
                let Some(history) = self.open_log(node, RUNNING_HISTORY)? else { return Ok(()) };
                self.set_history_back(history)
            }
            Op::Join(join) if join.output == JoinOutput::Nearest => {
                let logs = self.open_log(node, ASOF_LATEST)?.zip(self.open_log(node, RIGHT)?);
                let Some((latest, pending)) = logs else { return Ok(()) };
                self.make_pending_again(latest, pending)
            }
            _ => Ok(()),
        }
    }

    /// A history's two times only order its rows and say when they expire. No result shows them.
    fn set_history_back(&self, mut history: RowLog) -> Result {
        if latest_time(&history)? <= Some(self.time) {
            return Ok(());
        }
        let key_count = history.shape.key_count;
        for rows in history.take_before(i64::MAX)?.into_loaded() {
            let mut rows = rows?;
            for times in &mut rows.columns[key_count..key_count + 2] {
                *times = timestamp_array(timestamps(times).iter().map(|&time| time.min(self.time)).collect());
            }
            history.append(&rows)?;
        }
        history.save()
    }

    fn make_pending_again(&self, mut latest: RowLog, mut pending: RowLog) -> Result {
        if latest_time(&latest)? < Some(self.time) {
            return Ok(());
        }
        let earlier = latest.take_before(self.time)?;
        for rows in latest.take_before(i64::MAX)?.into_loaded() {
            pending.append(&rows?)?;
        }
        for rows in earlier.into_loaded() {
            latest.append(&rows?)?;
        }
        pending.save()?;
        latest.save()
    }
}

fn latest_time(log: &RowLog) -> Result<Option<i64>> {
    let mut latest = None;
    for rows in log.rows_before(i64::MAX)?.into_loaded() {
        latest = latest.max(Some(time_range(&rows?.columns[log.shape.key_count]).1));
    }
    Ok(latest)
}
