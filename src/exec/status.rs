//! Asks the operators how they stand between batches, for `trq status` and the metrics.

use std::sync::Arc;

use super::operator_state::{OperatorState, ScalarName};
use super::splits::SplitId;
use super::watermark::{NO_WATERMARK, Watermark};
use super::{Executor, Operator, Result};
use crate::plan::state::StateSchema;
use crate::plan::status::{ListedOperator, OperatorStatus, Wait, WaitReason};
use crate::plan::{NodeId, Op, Plan};
use crate::state::StateAccess;

/// A watermark, and what held it back when the last batch of this run ended.
pub struct WatermarkStatus {
    pub watermark: Watermark,
    pub waits_for: Option<WaitsFor>,
    pub idle_partitions: Vec<u32>,
}

/// A [`Wait`] whose source and split have no names yet.
#[derive(Clone, Copy)]
pub struct WaitsFor {
    pub reason: WaitReason,
    /// It is `None` if a row of any of several sources would do.
    pub scan: Option<NodeId>,
    pub split: Option<u32>,
}

impl WaitsFor {
    pub fn split(reason: WaitReason, split: SplitId) -> WaitsFor {
        WaitsFor { reason, scan: Some(split.scan()), split: Some(split.number()) }
    }
}

impl Executor<'_> {
    pub fn status_of(&self, plan: &Plan, listed: &ListedOperator) -> OperatorStatus {
        let vertex = self.vertex_of(listed.node);
        let in_followers =
            self.coordinator.as_ref().map_or(0, |coordinator| coordinator.rows_held_by_followers(vertex));
        let held_rows = self.graph.vertices[vertex].operator.held_rows().map(|own| own + in_followers);
        let mut status = OperatorStatus { name: listed.name.clone(), held_rows, ..OperatorStatus::default() };
        if let Some(own) = listed.watermark_node.and_then(|node| self.operator_of(node).watermark_status()) {
            if own.watermark != NO_WATERMARK {
                status.watermark = Some(own.watermark);
            }
            status.wait = own.waits_for.map(|waits_for| self.name_wait(plan, waits_for));
            status.idle_partitions = own.idle_partitions;
        }
        status
    }

    fn name_wait(&self, plan: &Plan, WaitsFor { reason, scan, split }: WaitsFor) -> Wait {
        let mut wait = Wait { reason, source: "any source".into(), split: None };
        if let Some(id) = scan
            && let Op::Scan(scan) = &plan[id].op
        {
            wait.source = scan.source.title().to_owned();
            wait.split = split.and_then(|split| self.operator_of(id).split_name(split));
        }
        wait
    }

    fn vertex_of(&self, node: NodeId) -> usize {
        self.graph.vertices.iter().position(|vertex| vertex.runs(node)).expect("each node has a vertex")
    }

    fn operator_of(&self, node: NodeId) -> &dyn Operator {
        self.graph.vertices[self.vertex_of(node)].operator.as_ref()
    }
}

/// The watermark in the hidden state of an `event_time` or a window, and how many of that state's rows are scalars.
pub fn saved_watermark(state: Arc<dyn StateAccess>, schema: &StateSchema) -> Result<(Option<Watermark>, u64)> {
    let state = OperatorState::saved_in(state, schema);
    let mut scalar_count = 0;
    for name in [ScalarName::Watermark, ScalarName::LatestTime, ScalarName::LastRowClock, ScalarName::LatestHeld] {
        scalar_count += u64::from(state.declare_scalar(name)?.get().is_some());
    }
    Ok((state.declare_scalar(ScalarName::Watermark)?.get(), scalar_count))
}
