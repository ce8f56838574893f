//! Runs a program from start to end: opens its sinks and its checkpoint, starts its server, runs its batches, and
//! publishes its outputs. If the first batch shows that inferred types were wrong, it compiles and starts again.
//! With a checkpoint, it also does so when a field that had only nulls gets its first value.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::batches::Ending;
use super::outputs::{Outputs, commit_mode};
use super::preflight::with_other_changes;
use super::processes::topology_of;
use super::query::{self, PreparedQuery, QueryRequest};
use super::service::QueryService;
use super::session::Session;
use super::{Console, Error, Program, Rules, RunControl};
use crate::checkpoint::{CheckpointCoordinator, RunSpec};
use crate::cluster::Link;
use crate::exec::Settings;
use crate::lower;
use crate::plan::physical::PhysicalPlan;
use crate::plan::state::Role;
use crate::serve::{Listener, Metrics};
use crate::support::IoError;

pub struct RunOptions<'a> {
    pub rules: Rules,
    pub console: &'a dyn Console,
    pub settings: Settings,
    /// `--drain`: the input is complete.
    pub drains: bool,
    /// `--accept-change`: go on after a change that the checkpoint would refuse.
    pub accepts_change: bool,
    /// `--quiet`: give only the notes that someone may have to act on.
    pub is_quiet: bool,
    /// A query to answer after the run, in place of the pipeline that prints.
    pub query: Option<QueryRequest>,
    /// Where to answer queries over HTTP.
    pub listener: Option<Listener>,
    pub control: Arc<RunControl>,
    /// Shows the user a note.
    pub notify: &'a dyn Fn(&str),
    /// Shows a note that nobody has to act on.
    pub notify_routine: &'a dyn Fn(&str),
    /// The link to the followers, if there are any.
    pub link: Option<&'a Link>,
}

impl RunOptions<'_> {
    fn inform(&self, note: &str) {
        if !self.is_quiet {
            (self.notify_routine)(note);
        }
    }
}

pub fn run(program: &Program, mut options: RunOptions) -> Result<(), Error> {
    let drained = if options.drains { program.recompile_for_draining() } else { None };
    if let Some(drained) = &drained {
        notify_new_warnings(program, drained, &options);
    }
    let program = drained.as_ref().unwrap_or(program);
    let outcome = match options.listener.take() {
        Some(listener) => run_and_serve(program, &options, listener),
        None => run_with_restarts(program, &options),
    };
    outcome.map_err(|error| with_advice_for_states(program, with_other_changes(program, &options.rules, error)))
}

fn run_with_restarts(program: &Program, options: &RunOptions) -> Result<(), Error> {
    let mut recompiled = None;
    loop {
        let program = recompiled.as_ref().unwrap_or(program);
        let mut attempt = Attempt::open(program, options)?;
        let error = match attempt.run_pipelines(None) {
            Ok(ending) => return attempt.finish(ending),
            Err(error) => error,
        };
        let can_restart = attempt.can_restart();
        drop(attempt);
        let widened = if let Some(typed) = program.recompile_after_first_value(&error) {
            options.inform(&format!("going on from the checkpoint, now that a field has a type: {error}"));
            typed
        } else if can_restart && let Some(samples) = program.samples_for_restart(&error) {
            options.inform(&format!("starting again, with all of the source as its sample: {error}"));
            options.control.rows_read.store(0, Relaxed);
            program.recompile_after_mismatch(samples, &error)?
        } else {
            return Err(error);
        };
        notify_new_warnings(program, &widened, options);
        recompiled = Some(widened);
    }
}

/// A row that does not fit is met with a `schema:`, which may in turn change the types of a state.
fn with_advice_for_states(program: &Program, mut error: Error) -> Error {
    let has_states =
        program.checkpoint.is_some() && program.logical.states.iter().any(|state| state.role == Role::Written);
    if let Error::Io(IoError::BadRow { help: Some(help), .. }) = &mut error
        && help.contains("schema:")
        && has_states
    {
        *help += "; if that widens a state's types, run it once with `--accept-change`";
    }
    error
}

fn notify_new_warnings(before: &Program, recompiled: &Program, options: &RunOptions) {
    for warning in &recompiled.warnings {
        if !before.warnings.contains(warning) {
            (options.notify)(&warning.to_string());
        }
    }
}

/// A server never restarts, since its clients may have seen the types. It goes on answering after the input ends.
fn run_and_serve(program: &Program, options: &RunOptions, listener: Listener) -> Result<(), Error> {
    let recompiled = program.recompile_for_serving()?;
    if let Some(recompiled) = &recompiled {
        notify_new_warnings(program, recompiled, options);
    }
    let program = recompiled.as_ref().unwrap_or(program);
    let mut attempt = Attempt::open(program, options)?;
    let ending = attempt.run_pipelines(Some(listener))?;
    attempt.finish(ending)?;
    while !options.control.is_stopping() {
        options.control.wait(None);
    }
    Ok(())
}

/// One try at running a program. Dropping it releases the checkpoint, and then removes the unpublished output.
struct Attempt<'a> {
    program: &'a Program,
    options: &'a RunOptions<'a>,
    physical: PhysicalPlan,
    /// A run that keeps nothing from batch to batch, and answers no query, has none.
    coordinator: Option<Arc<CheckpointCoordinator>>,
    outputs: Outputs,
    metrics: Arc<Mutex<Metrics>>,
}

impl<'a> Attempt<'a> {
    fn open(program: &'a Program, options: &'a RunOptions<'a>) -> Result<Attempt<'a>, Error> {
        let console = match &options.query {
            Some(request) => {
                query::check_request(program, request)?;
                None
            }
            None => Some(options.console),
        };
        let physical = lower::distribute(options.rules.physical(program.logical.clone()), topology_of(options.link));
        let outputs = Outputs::open(program, &physical, console)?;
        Ok(Attempt { program, options, physical, coordinator: None, outputs, metrics: Arc::default() })
    }

    fn run_pipelines(&mut self, listener: Option<Listener>) -> Result<Ending, Error> {
        let (program, options) = (self.program, self.options);
        let answers_queries = options.query.is_some() || listener.is_some();
        if program.is_live() || !self.physical.plan.states.is_empty() || answers_queries {
            self.coordinator = Some(Arc::new(self.open_coordinator()?));
        }
        let session = Session {
            program,
            rules: &options.rules,
            coordinator: self.coordinator.as_deref(),
            control: &options.control,
            metrics: &self.metrics,
            notify: options.notify,
            inform: &|note| options.inform(note),
            peeks: &|lines| options.console.peek(lines),
            settings: options.settings,
            has_checkpoint: program.checkpoint.is_some(),
            drains: options.drains,
            accepts_change: options.accepts_change,
            is_quiet: options.is_quiet,
            link: options.link,
        };
        session.start_followers(&self.physical, Some(commit_mode(program)))?;
        session.fill_tables()?;
        if let Some(listener) = listener {
            self.start_server(listener)?;
        }
        let (ending, _profile) = session.run_batches(&self.physical, &self.outputs.writers)?;
        Ok(ending)
    }

    /// Locks the checkpoint and the stores, and recovers them and the sinks.
    fn open_coordinator(&mut self) -> Result<CheckpointCoordinator, Error> {
        let spec = RunSpec {
            checkpoint: self.program.checkpoint.as_ref(),
            states: &self.physical.plan.states,
            sinks: std::mem::take(&mut self.outputs.publishers),
            sink_identities: &self.program.sink_identities(),
            accepts_change: self.options.accepts_change,
            peers: self.options.link.map(|link| &link.peers),
        };
        let coordinator = CheckpointCoordinator::start(&spec, Some(self.options.notify))?;
        for warning in coordinator.warnings() {
            (self.options.notify)(warning);
        }
        if coordinator.committed_txid() > 0 && !self.options.accepts_change {
            self.program.source_keys.refuse_replacement().map_err(Error::Data)?;
        }
        Ok(coordinator)
    }

    fn coordinator(&self) -> &Arc<CheckpointCoordinator> {
        self.coordinator.as_ref().expect("a run that answers queries has a checkpoint coordinator")
    }

    fn start_server(&self, listener: Listener) -> Result<(), Error> {
        let RunOptions { rules, settings, .. } = self.options;
        let service =
            QueryService::new(self.program, rules.clone(), *settings, self.coordinator().clone(), self.metrics.clone());
        let (scheme, address) = (listener.scheme(), listener.address());
        listener.serve(Arc::new(service), self.program.parsed.secrets.clone()).map_err(|source| IoError::System {
            action: "serve on",
            path: address.to_string(),
            source,
        })?;
        self.options.inform(&format!("serving on {scheme}://{address}"));
        Ok(())
    }

    /// Inferred types may still be widened while no batch has finished and no row has left the process.
    fn can_restart(&self) -> bool {
        self.metrics.lock().batches == 0 && !self.outputs.has_streamed()
    }

    /// Publishes the outputs, and answers the query if there is one.
    fn finish(&self, ending: Ending) -> Result<(), Error> {
        let RunOptions { rules, console, settings, query, notify, .. } = self.options;
        if ending == Ending::Stopped && !self.program.is_live() {
            notify("stopped before the input ended, so the old output files are kept");
            return Ok(());
        }
        self.outputs.publish()?;
        if let Some(request) = query {
            let snapshot = self.coordinator().snapshot()?;
            let (parsed, states) = (&self.program.parsed, &self.program.logical.states);
            let state_rows = |id: usize| self.coordinator().sizes().ok()?.get(id).copied();
            let prepared = PreparedQuery::new(parsed, states, request, rules, &state_rows)?;
            prepared.print(&snapshot, *console, *settings)?;
        }
        Ok(())
    }
}
