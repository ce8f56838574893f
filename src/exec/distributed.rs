//! What the executors of all processes do at once, each in answer to one of the leader's commands.

use std::time::Instant;

use super::coordinator::{Coordinator, FollowerReport, HeldRows, LeaderCommand};
use super::driver::RunningBatch;
use super::graph::ExecutionGraph;
use super::{BatchReport, Executor, Result, any_has_next_batch};
use crate::cluster::Recipients;
use crate::plan::NodeId;
use crate::plan::profile::{Measured, Profile};

/// Gives the graph once every process has built its own, or else the error that ranks first.
pub(super) fn finish_building<'a>(
    coordinator: &Coordinator,
    built: Result<ExecutionGraph<'a>>,
) -> Result<ExecutionGraph<'a>> {
    let mut graph = None;
    let report = built.map(|built| {
        let held = HeldRows { by_vertex: held_by_vertex(graph.insert(built)), ..HeldRows::default() };
        FollowerReport { held, ..FollowerReport::default() }
    });
    coordinator.record_follower_reports(coordinator.finish_command(report)?);
    Ok(graph.expect("a process that has failed has returned"))
}

fn held_by_vertex(graph: &ExecutionGraph) -> Vec<(usize, u64)> {
    let vertices = graph.vertices.iter().enumerate();
    vertices.filter_map(|(index, vertex)| Some((index, vertex.operator.held_rows()?))).collect()
}

impl Executor<'_> {
    /// Carries out the leader's commands, and returns the first one that is not for an executor.
    pub fn run_as_follower(&self) -> LeaderCommand {
        let coordinator = self.coordinator.as_ref().expect("a follower has a leader");
        loop {
            // Errors are dropped here, because the leader has been sent each one and reports it.
            match coordinator.await_command() {
                LeaderCommand::NextBatch => drop(self.next_batch_distributed(coordinator)),
                LeaderCommand::RunBatch { txid, now, may_flush } => {
                    drop(self.run_batch_distributed(coordinator, txid, now, may_flush))
                }
                LeaderCommand::Profile => drop(self.profile_distributed(coordinator)),
                command => return command,
            }
        }
    }

    /// In the leader, once the batch before is committed.
    pub fn end_batch_in_followers(&self, txid: u64) {
        if let Some(coordinator) = &self.coordinator {
            coordinator.broadcast(&LeaderCommand::EndBatch { txid });
        }
    }

    pub(super) fn next_batch_distributed(&self, coordinator: &Coordinator) -> Result<bool> {
        let local = any_has_next_batch(&self.graph.vertices);
        let has_local_batch = matches!(local, Ok(true));
        let report = local.and_then(|_| {
            let has_next_batch = self.own_splits_have_next_batch()?;
            Ok(self.follower_report(coordinator, has_next_batch))
        });
        let reports = coordinator.finish_command(report)?;
        coordinator.record_follower_reports(reports);
        Ok(has_local_batch || coordinator.followers_have_next_batch())
    }

    pub(super) fn run_batch_distributed(
        &self,
        coordinator: &Coordinator,
        txid: u64,
        now: i64,
        may_flush: bool,
    ) -> Result {
        let report = self.run_batch_locally(txid, now, may_flush).map(|()| self.follower_report(coordinator, false));
        let reports = coordinator.finish_command(report)?;
        coordinator.record_follower_reports(reports);
        Ok(())
    }

    pub(super) fn profile_distributed(&self, coordinator: &Coordinator) -> Result<Profile> {
        let mut profile = self.local_profile();
        let local: Vec<(usize, Measured)> =
            profile.operators.iter().map(|(node, measured)| (node.index(), measured.clone())).collect();
        for (operators, run) in coordinator.finish_command(Ok((local, profile.run.clone())))? {
            profile.run.add(&run);
            for (node, measured) in operators {
                profile.operators.entry(NodeId::new(node)).or_default().add(measured);
            }
        }
        Ok(profile)
    }

    /// After the scan of a topic, tells the leader about the followers' partitions of it. The watermark depends on
    /// which of them have a backlog, and on whether any has another batch.
    pub(super) fn gather_split_activity(&self, coordinator: &Coordinator, batch: &RunningBatch) -> Result {
        let has_next_batch = batch.may_flush && self.own_splits_have_next_batch()?;
        let mut activity = batch.split_activity.lock();
        let own = FollowerReport { splits: activity.clone(), ..self.follower_report(coordinator, has_next_batch) };
        let reports = coordinator.barrier(Some((Recipients::Leader, &own)))?;
        for report in &reports {
            activity.read.extend(&report.splits.read);
            activity.waiting.extend(&report.splits.waiting);
        }
        coordinator.record_follower_reports(reports);
        Ok(())
    }

    /// Of any source but a topic, the leader knows as much as a follower does.
    fn own_splits_have_next_batch(&self) -> Result<bool> {
        any_has_next_batch(self.graph.vertices.iter().filter(|vertex| vertex.reads_own_splits))
    }

    /// It is empty in the leader, whose operators report to the runtime directly.
    fn follower_report(&self, coordinator: &Coordinator, has_next_batch: bool) -> FollowerReport {
        if coordinator.link.is_leader() {
            return FollowerReport::default();
        }
        let (mut topics, mut others) = (BatchReport::default(), BatchReport::default());
        for vertex in &self.graph.vertices {
            vertex.operator.report_batch(if vertex.reads_own_splits { &mut topics } else { &mut others });
        }
        FollowerReport {
            has_next_batch,
            progress: topics.progress,
            backlogs: topics.backlogs,
            notices: [topics.notices, others.notices].concat(),
            splits: Default::default(),
            rows: topics.rows + others.rows,
            rejected_rows: topics.rejected_rows + others.rejected_rows,
            held: HeldRows {
                by_vertex: held_by_vertex(&self.graph),
                has_open_windows: others.has_open_windows,
                waiting_rows: others.waiting_rows,
                time_to_deadline: others.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())),
            },
        }
    }
}
