//! Timed streams: [`EventTime`], which starts one, and [`Dedupe`].
//!
//! A row's time is an ordinary field of type timestamp, which the binder carries as far as some operator needs it. The
//! timed forms of a join, a `running` and a window are described with those operators.

use foldhash::{HashMap, HashSet};
use petgraph::unionfind::UnionFind;

use super::endpoint::Sink;
use super::state::StateId;
use super::window::{LateOutput, Measure};
use super::{FieldId, NodeId, Op, Plan};

/// The longest window, and the furthest that a join reaches. No row's time may be this near to an end of the calendar.
pub const MAX_SPAN_DAYS: i64 = 365_000;

/// Sets late rows aside, and produces the watermark of its source.
#[derive(Clone, Debug)]
pub struct EventTime {
    pub time: FieldId,
    pub lateness: i64,
    pub max_ahead: i64,
    pub idle: Option<i64>,
    /// Without it, a late row is an error.
    pub late: Option<LateOutput>,
    /// Where the watermark and the time of each split are saved, if the program has a checkpoint.
    pub state: Option<StateId>,
}

impl EventTime {
    pub fn reads(&self) -> Vec<FieldId> {
        self.late.iter().flat_map(|late| late.fields.iter().copied()).chain([self.time]).collect()
    }

    /// Where late rows go, unless they are discarded or are an error.
    pub fn kept_late(&self) -> Option<&LateOutput> {
        self.late.as_ref().filter(|late| late.sink != Sink::Discard)
    }
}

/// Gives each row unless one with equal keys was given before it.
#[derive(Clone, Debug)]
pub struct Dedupe {
    pub keys: Vec<FieldId>,
    /// Without it, a key is remembered for ever.
    pub within: Option<Within>,
    /// Where the keys are saved, if the program has a checkpoint.
    pub state: Option<StateId>,
}

/// Only rows whose times are at most `distance` apart count as the same.
#[derive(Clone, Copy, Debug)]
pub struct Within {
    pub time: FieldId,
    pub distance: i64,
}

impl Dedupe {
    /// What it remembers of a row: the keys, and then any time.
    pub fn reads(&self) -> Vec<FieldId> {
        self.keys.iter().copied().chain(self.within.map(|within| within.time)).collect()
    }
}

/// Whether the operator works by the watermark of a timed stream.
pub fn reads_stream_time(op: &Op) -> bool {
    match op {
        Op::Window(window) => matches!(window.windowing.measure, Measure::Stream(_)),
        Op::Join(join) => join.timed.is_some(),
        Op::Running(running) => running.timed.is_some(),
        Op::Dedupe(dedupe) => dedupe.within.is_some(),
        Op::Persist(persist) => persist.time().is_some(),
        _ => false,
    }
}

/// The scan that an `event_time` gets its rows from. Only row-by-row operators stand between the two.
pub fn scan_of(plan: &Plan, event_time: NodeId) -> NodeId {
    let mut id = event_time;
    while !matches!(plan[id].op, Op::Scan(_)) {
        id = plan.input(id);
    }
    id
}

/// The `event_time`s whose rows reach an operator.
pub fn sources_of(plan: &Plan, id: NodeId) -> Vec<NodeId> {
    let (mut sources, mut seen, mut unvisited) = (Vec::new(), HashSet::default(), vec![id]);
    while let Some(id) = unvisited.pop() {
        if matches!(plan[id].op, Op::EventTime(_)) {
            sources.push(id);
        }
        unvisited.extend(plan.inputs(id).into_iter().filter(|&input| seen.insert(input)));
    }
    sources
}

/// The `event_time`s that get their rows from this scan.
pub fn event_times_of(plan: &Plan, scan: NodeId) -> Vec<NodeId> {
    let (mut found, mut unvisited) = (Vec::new(), plan.readers(scan));
    while let Some((id, _)) = unvisited.pop() {
        match &plan[id].op {
            Op::EventTime(_) => found.push(id),
            op if op.properties().is_row_by_row => unvisited.extend(plan.readers(id)),
            _ => {}
        }
    }
    found
}

/// The `event_time`s whose watermarks meet in some operator, and the operators that those watermarks pass through.
pub struct TimedRegion {
    /// Each comes after its inputs.
    pub nodes: Vec<NodeId>,
    pub sources: Vec<NodeId>,
}

impl TimedRegion {
    pub fn around(plan: &Plan, event_time: NodeId) -> TimedRegion {
        let all = plan.upstream_first();
        let mut regions = UnionFind::new(all.iter().map(|id| id.index() + 1).max().unwrap_or(0));
        let mut carries_time = HashSet::default();
        for &id in all.iter().rev() {
            let op = &plan[id].op;
            if (reads_stream_time(op) || carries_time.contains(&id)) && !matches!(op, Op::EventTime(_)) {
                for input in plan.inputs(id) {
                    carries_time.insert(input);
                    regions.union(id.index(), input.index());
                }
            }
        }
        let nodes: Vec<NodeId> = all.into_iter().filter(|id| regions.equiv(id.index(), event_time.index())).collect();
        let sources = nodes.iter().copied().filter(|&id| matches!(plan[id].op, Op::EventTime(_))).collect();
        TimedRegion { nodes, sources }
    }

    /// The least watermark at which every operator has given all that it holds, if no source has a row after `latest`.
    pub fn final_watermark(&self, plan: &Plan, latest: i64) -> i64 {
        let mut watermark = i128::from(latest) + 1;
        let mut latest_given: HashMap<NodeId, i64> = HashMap::default();
        for &id in &self.nodes {
            let inputs = plan.inputs(id);
            let mut time = inputs.iter().filter_map(|input| latest_given.get(input).copied()).max().unwrap_or(latest);
            let waits_for = match &plan[id].op {
                Op::Window(window) => {
                    time = (window.windowing.shape.last_end(time) - 1).min(i64::MAX.into()) as i64;
                    0
                }
                Op::Join(join) => join.longest_wait(),
                Op::Running(running) => running.longest_wait(),
                _ => 0,
            };
            watermark = watermark.max(i128::from(time) + i128::from(waits_for) + 1);
            latest_given.insert(id, time);
        }
        watermark.min(i64::MAX.into()) as i64
    }
}
