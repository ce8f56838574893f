//! What `trq status` and the metrics say of the operators that have a watermark or hold rows between batches.

use serde::{Deserialize, Serialize};

use super::state::StateId;
use super::window::Measure;
use super::{NodeId, Op, Plan};

/// How one operator stood after a batch. The fields that are not skipped are a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OperatorStatus {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub watermark: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait: Option<Wait>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub idle_partitions: Vec<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_rows: Option<u64>,
}

/// What keeps a watermark from moving on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wait {
    pub reason: WaitReason,
    /// The title of a source.
    pub source: String,
    /// A file's path, or `partition 3`. It is `None` if the wait is for the source as a whole.
    pub split: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitReason {
    /// There are unread rows.
    Backlog,
    /// All has been read, and only a later row moves the watermark.
    NextRow,
    /// The watermark follows those of other sources, or the clock.
    Idle,
}

/// An operator that has a status.
pub struct ListedOperator {
    /// Such as `dedupe of views`.
    pub name: String,
    pub node: NodeId,
    /// The node that produces its watermark, if it is an `event_time` or a window with `on:`.
    pub watermark_node: Option<NodeId>,
    /// Its hidden states, if the program has a checkpoint. The first has any watermark.
    pub states: Vec<StateId>,
}

/// In the order of the program's text, which no rule changes.
pub fn listed_operators(plan: &Plan) -> Vec<ListedOperator> {
    let mut listed: Vec<_> = plan.upstream_first().into_iter().filter_map(|id| as_listed(plan, id)).collect();
    listed.sort_by_key(|operator| (plan[operator.node].span.range().start, operator.states.first().copied()));
    listed
}

fn as_listed(plan: &Plan, node: NodeId) -> Option<ListedOperator> {
    let mut kind = plan[node].verb.to_string();
    let (watermark_node, states) = match &plan[node].op {
        Op::EventTime(event_time) => (Some(node), Vec::from_iter(event_time.state)),
        Op::Dedupe(dedupe) => (None, Vec::from_iter(dedupe.state)),
        Op::Join(join) => (None, join.timed.as_ref()?.states.clone()),
        Op::Running(running) => (None, running.timed.as_ref()?.states.clone()),
        Op::Window(window) => {
            kind = format!("window {}", window.windowing.label);
            let has_own_time = matches!(window.windowing.measure, Measure::Event(_));
            let watermark_node = if has_own_time { Some(timestamp_assigner(plan, node)) } else { None };
            (watermark_node, Vec::from_iter(window.state))
        }
        _ => return None,
    };
    let mut titles: Vec<&str> = Vec::new();
    for id in upstream_nodes(plan, node) {
        if let Op::Scan(scan) = &plan[id].op {
            titles.push(scan.source.title());
        }
    }
    titles.sort_unstable();
    titles.dedup();
    Some(ListedOperator { name: format!("{kind} of {}", titles.join(" and ")), node, watermark_node, states })
}

fn timestamp_assigner(plan: &Plan, window: NodeId) -> NodeId {
    let mut id = window;
    while !matches!(plan[id].op, Op::AssignTimestamps(_)) {
        id = plan.input(id);
    }
    id
}

/// The nodes whose rows reach this one, each once.
pub fn upstream_nodes(plan: &Plan, node: NodeId) -> Vec<NodeId> {
    let (mut nodes, mut seen, mut unvisited) = (Vec::new(), foldhash::HashSet::default(), plan.inputs(node));
    while let Some(id) = unvisited.pop() {
        if seen.insert(id) {
            nodes.push(id);
            unvisited.extend(plan.inputs(id));
        }
    }
    nodes
}
