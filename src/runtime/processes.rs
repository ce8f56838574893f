//! A run on several processes. The **leader**, process 0, starts and stops the **followers**.
//!
//! No plan is sent. A follower compiles the same text against the leader's recording of the catalog, checks that it has
//! come to the same plan, opens its share of the states, and then runs each batch that the leader orders.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::executor::{ExecutionContext, PipelineContext, SourceStart};
use super::outputs::Outputs;
use super::replay::{CatalogRecording, Replay};
use super::statistics;
use super::{Error, Program, Rules, RunControl};
use crate::bind::{self, Parsed};
use crate::checkpoint::{FollowerStates, SharedStores};
use crate::cluster::Link;
use crate::exec::{Coordinator, LeaderCommand, RunError, Settings};
use crate::plan::distribution::{Sharing, Topology};
use crate::plan::physical::PhysicalPlan;
use crate::plan::state::{Role, State, StoreAddress};
use crate::plan::statistics::SourceStatistics;
use crate::plan::{NodeId, Op};
use crate::sinks::CommitMode;
use crate::support::diagnostic::Diagnostic;
use crate::support::secrets::Secrets;
use crate::{explain, lower};

/// What a follower needs to set up its executor.
#[derive(Serialize, Deserialize)]
struct StartMessage {
    recording: CatalogRecording,
    statistics: Vec<SourceStatistics>,
    fingerprint: u64,
    run: RunToFollow,
}

#[derive(Serialize, Deserialize)]
pub struct RunToFollow {
    pub sources: SourceStart,
    /// `None` if the program writes no state.
    pub stores: Option<SharedStores>,
    /// `None` in a dry run.
    pub commit_mode: Option<CommitMode>,
    pub measures: bool,
    pub committed_txid: u64,
    pub reads_pipe: bool,
}

pub fn topology_of(link: Option<&Link>) -> Topology {
    link.map_or(Topology::ONE_PROCESS, |link| Topology { processes: link.share.count, shares_sinks: link.shares_sinks })
}

/// For a dry run, which writes to no store.
pub fn in_memory(states: &[State]) -> Vec<State> {
    let mut states = states.to_vec();
    for state in states.iter_mut().filter(|state| state.role != Role::Read) {
        state.store = StoreAddress::Memory;
    }
    states
}

/// Equal in processes that have the same plan.
fn fingerprint(physical: &PhysicalPlan, secrets: &Secrets) -> u64 {
    let plan = &physical.plan;
    let mut text = explain::logical_text(plan);
    // The text leaves out the values that `env` has given, and those may differ between machines.
    let uses_secret = |id: NodeId| plan[id].op.expressions().iter().any(|expr| expr.has_secret());
    if plan.upstream_first().into_iter().any(uses_secret) {
        text += &secrets.digest().to_string();
    }
    xxh3_64(text.as_bytes())
}

/// It returns when every follower has compiled the program and opened its states, with their notes.
pub fn start_followers(
    link: &Link,
    program: &Program,
    physical: &PhysicalPlan,
    run: RunToFollow,
) -> Result<Vec<String>, Error> {
    let message = StartMessage {
        recording: program.recording.for_followers(&program.inputs),
        statistics: statistics::of(&program.logical),
        fingerprint: fingerprint(physical, &program.parsed.secrets),
        run: RunToFollow { sources: sources_of_followers(physical, &run.sources), ..run },
    };
    let coordinator = Coordinator::new(link);
    coordinator.broadcast(&LeaderCommand::Start(serde_json::to_value(message).expect("the message is plain data")));
    Ok(coordinator.finish_command(Ok(Vec::<String>::new()))?.concat())
}

/// Keeps the progress of only those sources in which followers find their own way. In the others, the leader does.
fn sources_of_followers(physical: &PhysicalPlan, all: &SourceStart) -> SourceStart {
    let mut progress = BTreeMap::new();
    for (&id, &sharing) in physical.distribution.iter().flat_map(|distribution| &distribution.sharings) {
        if sharing != Sharing::Pieces
            && let Op::Scan(scan) = &physical.plan[id].op
            && let Some(key) = &scan.source.progress_key
            && let Some(committed) = all.progress.get(key)
        {
            progress.insert(key.clone(), committed.clone());
        }
    }
    SourceStart { progress, ..*all }
}

/// The last thing that the leader does with the link.
pub fn stop_followers(link: &Link, has_succeeded: bool) {
    Coordinator::new(link).broadcast(&LeaderCommand::Exit { has_succeeded });
}

/// The whole life of a follower. Returns whether the leader's run has succeeded.
pub fn run_follower(
    link: &Link,
    parsed: &Parsed,
    rules: &Rules,
    settings: Settings,
    control: &Arc<RunControl>,
) -> bool {
    let follower = Follower { link, coordinator: Coordinator::new(link), parsed, rules, settings, control };
    let forwarding = RunControl::default();
    std::thread::scope(|scope| {
        // Sources and signals wake this process, but only the leader can start a batch or stop the run.
        scope.spawn(|| {
            control.wait(None);
            while !forwarding.is_stopping() {
                link.wake_leader(control.is_stopping());
                control.wait(None);
            }
        });
        // The scope waits for that thread, so after a panic this process would live on, and the others wait for it.
        let outcome = catch_unwind(AssertUnwindSafe(|| follower.run()));
        forwarding.stop();
        control.wake();
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    })
}

struct Follower<'a> {
    link: &'a Link,
    coordinator: Coordinator<'a>,
    parsed: &'a Parsed,
    rules: &'a Rules,
    settings: Settings,
    control: &'a Arc<RunControl>,
}

impl Follower<'_> {
    /// The leader orders a second start if it restarts with wider types.
    fn run(&self) -> bool {
        let mut order = self.coordinator.await_command();
        while let LeaderCommand::Start(message) = order {
            let message = serde_json::from_value(message).expect("the leader is of the same release");
            order = match self.execute(message) {
                Ok(next_order) => next_order,
                Err(error) => {
                    // The leader reports the failure.
                    let _ = self.coordinator.finish_command::<()>(Err(self.start_failure(&error)));
                    self.coordinator.await_command()
                }
            };
        }
        matches!(order, LeaderCommand::Exit { has_succeeded: true })
    }

    /// Compiles the program and runs its batches. Returns the first order that is not for this start. An error means that
    /// the leader is still waiting to hear whether this process could start.
    fn execute(&self, message: StartMessage) -> Result<LeaderCommand, Error> {
        let StartMessage { recording, statistics, fingerprint: of_leader, run } = message;
        self.control.note_start(run.committed_txid, run.reads_pipe);
        let mut catalog = Replay::new(recording);
        let bind::Bound { plan: mut logical, checkpoint, .. } = bind::bind(self.parsed, &mut catalog)?;
        statistics::set(&mut logical, statistics);
        let physical = lower::distribute(self.rules.physical(logical), topology_of(Some(self.link)));
        if fingerprint(&physical, &self.parsed.secrets) != of_leader {
            let error = Diagnostic::new("its plan is not that of process 0");
            return Err(Error::Data(error.help("the variables that `env` reads must be the same for all")));
        }
        let declared =
            if run.commit_mode.is_some() { physical.plan.states.clone() } else { in_memory(&physical.plan.states) };
        let opened =
            run.stores.map(|stores| FollowerStates::open(&self.link.peers, checkpoint.as_ref(), &declared, stores));
        let (own_states, notes) = opened.transpose()?.unzip();
        let outputs = Outputs::of_follower(&physical, run.commit_mode, self.link.share.index)?;
        // If another follower cannot start, the leader reports that, and its next order is not to build.
        let _ = self.coordinator.finish_command(Ok(notes.unwrap_or_default()));
        let order = self.coordinator.await_command();
        if !matches!(order, LeaderCommand::Build) {
            return Ok(order);
        }

        let states = own_states.as_ref().map_or_else(Vec::new, |own| own.states());
        let settings = Settings { measures: run.measures, ..self.settings };
        let context = ExecutionContext { inputs: &catalog.inputs, states: &states, peeks: &|_| {}, settings };
        let pipelines = PipelineContext { start: &run.sources, control: self.control, link: Some(self.link) };
        let order = context.with_executor(&physical, &outputs.writers, Some(pipelines), |executor| {
            loop {
                match (executor.run_as_follower(), &own_states) {
                    (LeaderCommand::EndBatch { txid }, Some(own_states)) => {
                        own_states.end_batch(txid);
                        self.control.note_batch(txid);
                    }
                    (order, _) => return Ok(order),
                }
            }
        });
        // The leader has been sent any failure to build, and reports it.
        Ok(order.unwrap_or_else(|_| self.coordinator.await_command()))
    }

    fn start_failure(&self, error: &Error) -> RunError {
        let cause = error.diagnostics().remove(0);
        let failure = Diagnostic::new(format!("process {} cannot start: {cause}", self.link.share.index));
        RunError::Value(cause.details().help.iter().fold(failure, Diagnostic::help))
    }
}
