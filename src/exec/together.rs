//! What the executors of all processes do at once, when process 0 has ordered it.

use std::sync::atomic::Ordering::Relaxed;

use super::coordinator::{Coordinator, Order, Report};
use super::driver::Batch;
use super::{BatchReport, Executor, Result, any_has_next_batch};
use crate::cluster::Audience;
use crate::plan::NodeId;
use crate::plan::profile::{Measured, Profile};

impl Executor<'_> {
    /// In any process but 0: does as it is told, and gives the first order that is not for an executor. Process 0 reports
    /// whatever fails.
    pub fn obey(&self) -> Order {
        let coordinator = self.coordinator.as_ref().expect("a process that obeys has others");
        loop {
            match coordinator.await_order() {
                Order::Look => drop(self.look_together(coordinator)),
                Order::Run { txid, may_flush } => drop(self.run_together(coordinator, txid, may_flush)),
                Order::Measure => drop(self.measure_together(coordinator)),
                order => return order,
            }
        }
    }

    pub(super) fn look_together(&self, coordinator: &Coordinator) -> Result<bool> {
        let own = any_has_next_batch(self.slots.iter());
        let has_own = own.as_ref().is_ok_and(|has_next| *has_next);
        let in_topics = own.and_then(|_| self.topics_have_next_batch());
        coordinator.file(coordinator.conclude(in_topics.map(|has_next| self.report(coordinator, has_next)))?);
        Ok(has_own || coordinator.others_have_next_batch.load(Relaxed))
    }

    pub(super) fn run_together(&self, coordinator: &Coordinator, txid: u64, may_flush: bool) -> Result {
        let outcome = self.run_own_part(txid, may_flush);
        coordinator.conclude(outcome.map(|()| self.report(coordinator, false))).map(|reports| coordinator.file(reports))
    }

    pub(super) fn measure_together(&self, coordinator: &Coordinator) -> Result<Profile> {
        let mut profile = self.own_profile();
        let own: Vec<(usize, Measured)> = profile.iter().map(|(node, it)| (node.index(), it.clone())).collect();
        for (node, measured) in coordinator.conclude(Ok(own))?.into_iter().flatten() {
            profile.entry(NodeId::new(node)).or_default().add(measured);
        }
        Ok(profile)
    }

    /// After a topic is read: a window needs to know which of all its partitions have a backlog, and whether they go on.
    pub(super) fn pool_lanes(&self, coordinator: &Coordinator, batch: &Batch, may_flush: bool) -> Result {
        let has_next = may_flush && self.topics_have_next_batch()?;
        let mut lanes = batch.lanes.lock();
        let (read, waiting) = (lanes.read.iter().copied().collect(), lanes.waiting.iter().copied().collect());
        let reports = coordinator
            .meet(Some((Audience::ProcessZero, &Report { read, waiting, ..self.report(coordinator, has_next) })))?;
        lanes.read.extend(reports.iter().flat_map(|report| &report.read));
        lanes.waiting.extend(reports.iter().flat_map(|report| &report.waiting));
        coordinator.file(reports);
        Ok(())
    }

    /// Of any other source, process 0 knows as much as this one.
    fn topics_have_next_batch(&self) -> Result<bool> {
        any_has_next_batch(self.slots.iter().filter(|slot| slot.reads_own_partitions))
    }

    fn report(&self, coordinator: &Coordinator, has_next_batch: bool) -> Report {
        if coordinator.leads() {
            return Report::default();
        }
        let (mut of_topics, mut of_others) = (BatchReport::default(), BatchReport::default());
        self.slots.iter().for_each(|it| {
            it.operator.report_batch(if it.reads_own_partitions { &mut of_topics } else { &mut of_others })
        });
        let BatchReport { progress, backlogs, notices, rows, rejected_rows, .. } = of_topics;
        let (rows, rejected_rows) = (rows + of_others.rows, rejected_rows + of_others.rejected_rows);
        Report { has_next_batch, progress, backlogs, notices, rows, rejected_rows, ..Report::default() }
    }
}
