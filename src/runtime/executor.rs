//! The one place where an executor is set up: for the pipelines of a leader or a follower, a table or a query.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::outputs::Outputs;
use super::{Error, RunControl};
use crate::cluster::Link;
use crate::exec::{BatchReport, Endpoints, Executor, Peeks, Settings};
use crate::plan::NodeId;
use crate::plan::physical::PhysicalPlan;
use crate::sinks::SinkWriter;
use crate::sources::{Progress, Resume, SourceHandle};
use crate::state::StateAccess;

/// What every plan of a program is executed against.
#[derive(Clone, Copy)]
pub struct ExecutionContext<'a> {
    pub inputs: &'a [SourceHandle],
    /// By `StateId`.
    pub states: &'a [Arc<dyn StateAccess>],
    pub peeks: Peeks<'a>,
    pub settings: Settings,
}

/// What the plan of the pipelines has in addition, since it resumes, waits for rows, and may be distributed.
#[derive(Clone, Copy)]
pub struct PipelineContext<'a> {
    pub start: &'a SourceStart,
    pub control: &'a Arc<RunControl>,
    pub link: Option<&'a Link>,
}

/// Where and how the tracked sources start to read.
#[derive(Serialize, Deserialize)]
pub struct SourceStart {
    /// By progress key. A source that is not listed starts at its beginning.
    pub progress: BTreeMap<String, Progress>,
    pub drains: bool,
    pub accepts_change: bool,
    pub is_quiet: bool,
}

impl PipelineContext<'_> {
    fn resume(&self, progress_key: Option<&str>) -> Resume {
        let progress = progress_key.and_then(|key| self.start.progress.get(key));
        let control = self.control.clone();
        Resume {
            progress: progress.cloned().unwrap_or_default(),
            drains: self.start.drains,
            accepts_change: self.start.accepts_change,
            is_quiet: self.start.is_quiet,
            is_stopping: control.stop_flag(),
            wake: Arc::new(move || control.wake()),
        }
    }
}

impl ExecutionContext<'_> {
    /// Lends `work` an executor of the plan. Without `pipelines`, this process alone reads each source whole.
    pub fn with_executor<T>(
        &self,
        physical: &PhysicalPlan,
        writers: &HashMap<NodeId, Box<dyn SinkWriter>>,
        pipelines: Option<PipelineContext>,
        work: impl FnOnce(&Executor) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let resume = |progress_key: Option<&str>| match pipelines {
            Some(pipelines) => pipelines.resume(progress_key),
            None => Resume::from_the_start(),
        };
        let (rows_read, link) = match pipelines {
            Some(pipelines) => (pipelines.control.rows_read.clone(), pipelines.link),
            None => (Arc::default(), None),
        };
        let ExecutionContext { inputs, states, peeks, settings } = *self;
        let endpoints = Endpoints { inputs, resume: &resume, states, writers, peeks, rows_read, link };
        let executor = Executor::new(physical, &endpoints, settings)?;
        work(&executor)
    }

    /// Runs the plan of a table or a query, which is one batch, and publishes its outputs.
    pub fn run_single_batch(
        &self,
        physical: &PhysicalPlan,
        outputs: &Outputs,
        txid: u64,
    ) -> Result<BatchReport, Error> {
        let report = self.with_executor(physical, &outputs.writers, None, |executor| {
            executor.next_batch()?;
            executor.run_batch(txid, true)?;
            Ok(executor.batch_report())
        })?;
        outputs.publish()?;
        Ok(report)
    }
}
