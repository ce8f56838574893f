//! Fills a program's tables and runs its batches, once its sinks and states are open. A real run and a dry run differ
//! only in what they open.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::batches::{BatchLoop, Ending};
use super::executor::{ExecutionContext, PipelineContext, SourceStart};
use super::outputs::Outputs;
use super::refresh::RefreshedTables;
use super::source_keys::LIST_KEY;
use super::{Error, Program, Rules, RunControl, processes, query};
use crate::checkpoint::{CheckpointCoordinator, RunSpec};
use crate::cluster::Link;
use crate::exec::{Coordinator, LeaderCommand, Peeks, Settings};
use crate::plan::physical::PhysicalPlan;
use crate::plan::profile::Profile;
use crate::plan::status::listed_operators;
use crate::plan::{NodeId, Plan};
use crate::serve::Metrics;
use crate::sinks::{CommitMode, SinkWriter};
use crate::sources::ProgressChanges;
use crate::state::StateAccess;

/// Runs the plan from the start of its input, discarding all that it writes, and gives what was measured.
pub fn analyze(
    program: &Program,
    physical: &PhysicalPlan,
    rules: &Rules,
    peeks: Peeks,
    settings: Settings,
    link: Option<&Link>,
) -> Result<Profile, Error> {
    let outputs = Outputs::discarding(&physical.plan)?;
    let settings = Settings { measures: true, ..settings };
    Ok(dry_run(program, physical, rules, &outputs.writers, peeks, settings, link)?.profile)
}

pub struct DryRun {
    pub profile: Profile,
    /// It has the states as the run left them, if there are any.
    pub coordinator: Option<CheckpointCoordinator>,
}

/// Runs the plan as if it had no checkpoint, with the states that it writes in memory and no source followed.
pub fn dry_run(
    program: &Program,
    physical: &PhysicalPlan,
    rules: &Rules,
    writers: &HashMap<NodeId, Box<dyn SinkWriter>>,
    peeks: Peeks,
    settings: Settings,
    link: Option<&Link>,
) -> Result<DryRun, Error> {
    let (states, peers) = (processes::in_memory(&physical.plan.states), link.map(|link| &link.peers));
    let spec = RunSpec {
        checkpoint: None,
        states: &states,
        sinks: Vec::new(),
        sink_identities: &[],
        accepts_change: false,
        peers,
    };
    let coordinator = if states.is_empty() { None } else { Some(CheckpointCoordinator::start(&spec, None)?) };
    let session = Session {
        program,
        rules,
        coordinator: coordinator.as_ref(),
        control: &Arc::default(),
        metrics: &Mutex::default(),
        notify: &|_| {},
        inform: &|_| {},
        peeks,
        settings,
        has_checkpoint: false,
        drains: true,
        accepts_change: false,
        is_quiet: true,
        link,
    };
    session.start_followers(physical, None)?;
    session.fill_tables()?;
    let (_ending, profile) = session.run_batches(physical, writers)?;
    Ok(DryRun { profile, coordinator })
}

/// What the tables and the batches of one run share.
pub struct Session<'a> {
    pub program: &'a Program,
    pub rules: &'a Rules,
    /// A run that keeps nothing from batch to batch has none.
    pub coordinator: Option<&'a CheckpointCoordinator>,
    pub control: &'a Arc<RunControl>,
    pub metrics: &'a Mutex<Metrics>,
    pub notify: &'a dyn Fn(&str),
    /// For the notes that nobody has to act on.
    pub inform: &'a dyn Fn(&str),
    pub peeks: Peeks<'a>,
    pub settings: Settings,
    /// Whether the coordinator stores the sources' positions. In a dry run it does not, whatever the program says.
    pub has_checkpoint: bool,
    pub drains: bool,
    pub accepts_change: bool,
    pub is_quiet: bool,
    pub link: Option<&'a Link>,
}

impl Session<'_> {
    /// It comes before the tables are filled, which may read the followers' states. A dry run has no commit mode.
    pub fn start_followers(&self, physical: &PhysicalPlan, commit_mode: Option<CommitMode>) -> Result<(), Error> {
        let Some(link) = self.link else { return Ok(()) };
        let run = processes::RunToFollow {
            sources: self.source_start(&physical.plan),
            stores: self.coordinator.and_then(CheckpointCoordinator::shared_stores),
            commit_mode,
            measures: self.settings.measures,
            committed_txid: self.coordinator.map_or(0, CheckpointCoordinator::committed_txid),
            reads_pipe: self.program.reads_pipe(),
        };
        self.control.note_start(run.committed_txid, run.reads_pipe);
        for note in processes::start_followers(link, self.program, physical, run)? {
            (self.notify)(&note);
        }
        Ok(())
    }

    pub fn fill_tables(&self) -> Result<(), Error> {
        let Some(coordinator) = self.coordinator else { return Ok(()) };
        let states = coordinator.states();
        for table in &self.program.tables {
            query::fill_table(table, self.rules, &self.context(&states), self.notify)?;
            coordinator.seal_tables();
        }
        Ok(())
    }

    pub fn run_batches(
        &self,
        physical: &PhysicalPlan,
        writers: &HashMap<NodeId, Box<dyn SinkWriter>>,
    ) -> Result<(Ending, Profile), Error> {
        let states = self.coordinator.map_or_else(Vec::new, CheckpointCoordinator::states);
        let start = self.source_start(&physical.plan);
        let pipelines = PipelineContext { start: &start, control: self.control, link: self.link };
        if let Some(link) = self.link {
            Coordinator::new(link).broadcast(&LeaderCommand::Build);
        }
        self.context(&states).with_executor(physical, writers, Some(pipelines), |executor| {
            let mut tables = RefreshedTables::of(self.program, self.notify);
            let batches = BatchLoop {
                executor,
                plan: &physical.plan,
                writers: writers.values().map(Box::as_ref).collect(),
                listed_operators: listed_operators(&physical.plan),
                coordinator: self.coordinator,
                control: self.control,
                metrics: self.metrics,
                notify: self.notify,
                inform: self.inform,
                refresh_tables: &mut || tables.refresh(self),
                has_checkpoint: self.has_checkpoint,
                drains: self.drains,
                prints_rows: prints_rows(&physical.plan),
                unsaved_progress: self.source_list_changes(),
            };
            let ending = batches.run()?;
            Ok((ending, executor.profile()?))
        })
    }

    fn context<'a>(&'a self, states: &'a [Arc<dyn StateAccess>]) -> ExecutionContext<'a> {
        ExecutionContext { inputs: &self.program.inputs, states, peeks: self.peeks, settings: self.settings }
    }

    fn source_start(&self, plan: &Plan) -> SourceStart {
        let mut progress = BTreeMap::new();
        if self.has_checkpoint
            && let Some(coordinator) = self.coordinator
        {
            for key in plan.sources().filter_map(|source| source.progress_key.as_ref()) {
                progress.insert(key.clone(), coordinator.progress(key));
            }
        }
        SourceStart { progress, drains: self.drains, accepts_change: self.accepts_change, is_quiet: self.is_quiet }
    }

    /// The checkpoint's list of sources is stored as one more source's progress, so it changes with the first commit.
    fn source_list_changes(&self) -> BTreeMap<String, ProgressChanges> {
        let changes = self.program.source_keys.changes();
        if !self.has_checkpoint || changes.is_empty() {
            return BTreeMap::new();
        }
        BTreeMap::from([(LIST_KEY.to_owned(), changes)])
    }
}

fn prints_rows(plan: &Plan) -> bool {
    let has_peek = |id: NodeId| plan[id].op.properties().logs_rows;
    plan.destinations().any(|destination| destination.sink.prints()) || plan.upstream_first().into_iter().any(has_peek)
}
