//! What the executors of all processes do at once, when process 0 has ordered it.

use std::sync::atomic::Ordering::Relaxed;

use super::crew::{Crew, Order, Report};
use super::driver::Batch;
use super::{Executor, News, Result, any_has_next_batch};
use crate::cluster::Audience;
use crate::plan::NodeId;
use crate::plan::profile::{Measured, Profile};

impl Executor<'_> {
    /// In any process but 0: does as it is told, and gives the first order that is not for an executor. Process 0 reports
    /// whatever fails.
    pub fn obey(&self) -> Order {
        let crew = self.crew.as_ref().expect("a process that obeys has others");
        loop {
            match crew.await_order() {
                Order::Look => drop(self.look_together(crew)),
                Order::Run { txid, may_flush } => drop(self.run_together(crew, txid, may_flush)),
                Order::Measure => drop(self.measure_together(crew)),
                order => return order,
            }
        }
    }

    pub(super) fn look_together(&self, crew: &Crew) -> Result<bool> {
        let own = any_has_next_batch(self.slots.iter());
        let has_own = own.as_ref().is_ok_and(|has_next| *has_next);
        let in_topics = own.and_then(|_| self.topics_have_next_batch());
        crew.file(crew.conclude(in_topics.map(|has_next| self.report(crew, has_next)))?);
        Ok(has_own || crew.others_have_next_batch.load(Relaxed))
    }

    pub(super) fn run_together(&self, crew: &Crew, txid: u64, may_flush: bool) -> Result {
        let outcome = self.run_own_part(txid, may_flush);
        crew.conclude(outcome.map(|()| self.report(crew, false))).map(|reports| crew.file(reports))
    }

    pub(super) fn measure_together(&self, crew: &Crew) -> Result<Profile> {
        let mut profile = self.own_profile();
        let own: Vec<(usize, Measured)> = profile.iter().map(|(node, it)| (node.index(), it.clone())).collect();
        for (node, measured) in crew.conclude(Ok(own))?.into_iter().flatten() {
            profile.entry(NodeId::new(node)).or_default().add(measured);
        }
        Ok(profile)
    }

    /// After a topic is read: a window needs to know which of all its partitions have a backlog, and whether they go on.
    pub(super) fn pool_lanes(&self, crew: &Crew, batch: &Batch, may_flush: bool) -> Result {
        let has_next = may_flush && self.topics_have_next_batch()?;
        let mut lanes = batch.lanes.lock();
        let (read, waiting) = (lanes.read.iter().copied().collect(), lanes.waiting.iter().copied().collect());
        let reports =
            crew.meet(Some((Audience::ProcessZero, &Report { read, waiting, ..self.report(crew, has_next) })))?;
        lanes.read.extend(reports.iter().flat_map(|report| &report.read));
        lanes.waiting.extend(reports.iter().flat_map(|report| &report.waiting));
        crew.file(reports);
        Ok(())
    }

    /// Of any other source, process 0 knows as much as this one.
    fn topics_have_next_batch(&self) -> Result<bool> {
        any_has_next_batch(self.slots.iter().filter(|slot| slot.reads_own_partitions))
    }

    fn report(&self, crew: &Crew, has_next_batch: bool) -> Report {
        if crew.leads() {
            return Report::default();
        }
        let (mut of_topics, mut of_others) = (News::default(), News::default());
        self.slots
            .iter()
            .for_each(|it| it.operator.tell(if it.reads_own_partitions { &mut of_topics } else { &mut of_others }));
        let News { progress, backlogs, notices, rows, rejected_rows, .. } = of_topics;
        let (rows, rejected_rows) = (rows + of_others.rows, rejected_rows + of_others.rejected_rows);
        Report { has_next_batch, progress, backlogs, notices, rows, rejected_rows, ..Report::default() }
    }
}
