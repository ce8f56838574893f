//! How the operators stood after the last batch: the record that each commit saves, and its lines in `trq status`.
//!
//! The record lets `trq status` count held rows without reading them. A checkpoint may lack it, so watermarks are read
//! from the operators' own states.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use serde::{Deserialize, Serialize};

use super::Error;
use crate::checkpoint::operator_states::{self, SavedState};
use crate::compute::calendar::TIMESTAMPS;
use crate::compute::format;
use crate::data::{Type, Value};
use crate::exec::saved_watermark;
use crate::plan::event_time::reads_stream_time;
use crate::plan::state::Checkpoint;
use crate::plan::status::{ListedOperator, OperatorStatus, Wait, WaitReason, listed_operators, upstream_nodes};
use crate::plan::{Op, Plan};
use crate::sources::{Progress, ProgressChanges};
use crate::support::clock;
use crate::support::diagnostic::counted;

/// The record is stored as the progress of one more source, under this key.
pub const RECORD_KEY: &str = "_trq_status";
const ENTRY_NAME: &str = "last_commit";

/// This is a stored format.
#[derive(Default, Serialize, Deserialize)]
pub struct StatusRecord {
    /// When the commit began, in microseconds since 1970.
    pub time: Option<i64>,
    /// By the name of each operator's first hidden state.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    operators: BTreeMap<String, OperatorStatus>,
}

fn state_name<'a>(plan: &'a Plan, operator: &ListedOperator) -> Option<&'a String> {
    Some(&plan.states[*operator.states.first()?].name)
}

impl StatusRecord {
    pub fn new(plan: &Plan, listed: &[ListedOperator], statuses: &[OperatorStatus]) -> StatusRecord {
        let mut operators = BTreeMap::new();
        for (operator, status) in listed.iter().zip(statuses) {
            if let Some(name) = state_name(plan, operator) {
                operators.insert(name.clone(), status.clone());
            }
        }
        StatusRecord { time: Some(clock()), operators }
    }

    /// No result depends on the record, so one that cannot be read counts as missing.
    pub fn load(progress: &Progress) -> StatusRecord {
        progress.get(ENTRY_NAME).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn to_changes(&self) -> ProgressChanges {
        ProgressChanges::from([(ENTRY_NAME.to_owned(), serde_json::to_string(self).ok())])
    }

    pub fn status_of(&self, plan: &Plan, operator: &ListedOperator) -> OperatorStatus {
        state_name(plan, operator).and_then(|name| self.operators.get(name)).cloned().unwrap_or_default()
    }
}

/// A long `lateness:` can put a watermark outside the calendar.
pub fn format_time(time: i64) -> String {
    let time = time.clamp(*TIMESTAMPS.start(), *TIMESTAMPS.end());
    format::to_text(&Value::Timestamp(time).to_array(&Type::Timestamp)).as_string_view().value(0).to_owned()
}

/// What `trq status` says of an operator that has a watermark or holds rows. Its fields are keys of the JSON.
#[derive(Serialize)]
pub struct OperatorReport {
    name: String,
    watermark: Option<String>,
    held_rows: Option<u64>,
    idle_partitions: Vec<u32>,
    /// What keeps its watermark from moving on, in words.
    waits: Vec<String>,
    #[serde(skip)]
    pub lines: Vec<String>,
}

pub fn operator_reports(
    plan: &Plan,
    checkpoint: &Checkpoint,
    record: &StatusRecord,
) -> Result<Vec<OperatorReport>, Error> {
    let listed = listed_operators(plan);
    if listed.is_empty() {
        return Ok(Vec::new());
    }
    let saved = operator_states::read(checkpoint, &plan.states)?;
    let mut statuses = Vec::new();
    for operator in &listed {
        statuses.push(committed_status(plan, operator, record, &saved)?);
    }
    let mut reports = Vec::new();
    for (operator, status) in listed.iter().zip(&statuses) {
        let (watermark, wait) = (status.watermark.map(format_time), status.wait.as_ref().map(describe_wait));
        let slowest =
            slowest_event_time(plan, operator, &listed, &statuses).map(|it| format!("held back by the {}", it.name));
        let mut details = Vec::new();
        if operator.watermark_node.is_some() {
            details.push(format!("watermark: {}", watermark.as_deref().unwrap_or("none yet")));
        }
        details.extend(wait.clone());
        if !status.idle_partitions.is_empty() {
            let numbers: Vec<String> = status.idle_partitions.iter().map(u32::to_string).collect();
            details.push(format!("idle partitions: {}", numbers.join(", ")));
        }
        details.extend(status.held_rows.map(|rows| format!("holds {}", counted(rows as usize, "row"))));
        details.extend(slowest.clone());
        reports.push(OperatorReport {
            name: operator.name.clone(),
            watermark,
            held_rows: status.held_rows,
            idle_partitions: status.idle_partitions.clone(),
            waits: wait.into_iter().chain(slowest).collect(),
            lines: [operator.name.clone()].into_iter().chain(details.iter().map(|line| format!("  {line}"))).collect(),
        });
    }
    Ok(reports)
}

fn committed_status(
    plan: &Plan,
    operator: &ListedOperator,
    record: &StatusRecord,
    saved: &[Option<SavedState>],
) -> Result<OperatorStatus, Error> {
    let mut status = record.status_of(plan, operator);
    let op = &plan[operator.node].op;
    let Some((id, state)) = operator.states.first().and_then(|&id| Some((id, saved[id].as_ref()?))) else {
        let held_rows = if matches!(op, Op::EventTime(_)) { None } else { Some(0) };
        return Ok(OperatorStatus { held_rows, ..OperatorStatus::default() });
    };
    if matches!(op, Op::EventTime(_) | Op::Window(_)) {
        let (watermark, scalar_count) = saved_watermark(state.access.clone(), &plan.states[id].schema)?;
        status.watermark = watermark;
        if matches!(op, Op::Window(_)) && status.held_rows.is_none() {
            status.held_rows = Some(state.row_count.saturating_sub(scalar_count));
        }
    }
    Ok(status)
}

fn describe_wait(Wait { reason, source, split }: &Wait) -> String {
    let place = match split {
        Some(split) => format!("{split} of {source}"),
        None => source.clone(),
    };
    match reason {
        WaitReason::Backlog => format!("held back by the backlog in {place}"),
        WaitReason::NextRow => format!("waits for a later row in {place}"),
        WaitReason::Idle => format!("{place} is idle, and holds nothing back"),
    }
}

/// For an operator that goes by several `event_time`s: the one whose watermark is behind, if they differ.
fn slowest_event_time<'a>(
    plan: &Plan,
    operator: &ListedOperator,
    listed: &'a [ListedOperator],
    statuses: &[OperatorStatus],
) -> Option<&'a ListedOperator> {
    if !reads_stream_time(&plan[operator.node].op) {
        return None;
    }
    let upstream = upstream_nodes(plan, operator.node);
    let mut inputs = Vec::new();
    for (other, status) in listed.iter().zip(statuses) {
        if matches!(plan[other.node].op, Op::EventTime(_)) && upstream.contains(&other.node) {
            inputs.push((status.watermark, other));
        }
    }
    let &(least, slowest) = inputs.iter().min_by_key(|(watermark, _)| *watermark)?;
    if inputs.iter().any(|(watermark, _)| *watermark > least) { Some(slowest) } else { None }
}
