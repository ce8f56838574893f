//! Runs a program: opens its sinks and its ledger, fills its tables, starts its server, and runs its batches.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::batches::{Batches, Ending};
use super::console::peek_on_stderr;
use super::outputs::Outputs;
use super::processes;
use super::query::{self, Request};
use super::service::LiveQueries;
use super::source_keys::LIST_KEY;
use super::{Console, Control, Error, Program, Rules};
use crate::cluster::Link;
use crate::exec::{Endpoints, Executor, Peeks, Settings};
use crate::lower;
use crate::plan::physical::PhysicalPlan;
use crate::plan::profile::Profile;
use crate::plan::state::{Role, State, StoreAddress};
use crate::plan::{NodeId, Op, Plan};
use crate::serve::{Listener, Metrics};
use crate::sinks::Writer;
use crate::sources::{Progress, Resume};
use crate::state::CheckpointCoordinator;
use crate::support::IoError;

pub struct RunOptions<'a> {
    pub rules: Rules,
    pub console: &'a dyn Console,
    pub settings: Settings,
    pub drains: bool,
    pub accepts_change: bool,
    /// Answered after the run, in place of the pipeline that prints.
    pub query: Option<Request>,
    pub listener: Option<Listener>,
    pub control: Arc<Control>,
    /// Tells the user what is no error.
    pub notify: &'a dyn Fn(&str),
    /// The other processes, if there are any.
    pub link: Option<&'a Link>,
}

pub fn run(program: &Program, mut options: RunOptions) -> Result<(), Error> {
    let mut listener = options.listener.take();
    let serves = listener.is_some();
    let mut resampled = serves.then(|| program.before_serving()).flatten().transpose()?;
    loop {
        let (program, metrics) = (resampled.as_ref().unwrap_or(program), Arc::<Mutex<Metrics>>::default());
        let Err(error) = run_once(program, &options, listener.take(), metrics.clone()) else { return Ok(()) };
        let is_first_batch = !serves && metrics.lock().batches == 0;
        let Some(again) = is_first_batch.then(|| program.after_surprise(&error)).flatten() else { return Err(error) };
        (options.notify)(&format!("starting again, with all of the source as its sample: {error}"));
        options.control.rows_read.store(0, Relaxed);
        let again = again?;
        let new_warnings = again.warnings.iter().filter(|warning| !program.warnings.contains(warning));
        new_warnings.for_each(|warning| (options.notify)(&warning.to_string()));
        resampled = Some(again);
    }
}

fn run_once(
    program: &Program,
    options: &RunOptions,
    listener: Option<Listener>,
    metrics: Arc<Mutex<Metrics>>,
) -> Result<(), Error> {
    let RunOptions { console, settings, drains, accepts_change, notify, link, .. } = *options;
    let (rules, query, control) = (&options.rules, options.query.as_ref(), options.control.clone());
    query.map_or(Ok(()), |request| query::check_request(program, request))?;
    let physical = lower::distribute(rules.physical(program.logical.clone()), link.map_or(1, |link| link.share.count));
    let (states, checkpoint) = (&physical.plan.states, program.checkpoint.as_ref());
    let mut outputs = Outputs::open(program, &physical.plan, query.is_none().then_some(console))?;
    let keeps_something = program.is_live() || !states.is_empty() || query.is_some() || listener.is_some();
    if let Some(checkpoint) = checkpoint {
        crate::state::committed::doubt_owner(checkpoint, states)?.inspect(|doubt| notify(doubt));
    }
    let open = || {
        CheckpointCoordinator::open(checkpoint, states, std::mem::take(&mut outputs.publishers), accepts_change)
            .map(Arc::new)
    };
    let ledger = keeps_something.then(open).transpose()?;
    if !accepts_change && ledger.as_ref().is_some_and(|ledger| ledger.committed_txid() > 0) {
        program.source_keys.refuse_replacement().map_err(Error::Data)?;
    }
    let session = Session {
        program,
        ledger: ledger.as_deref(),
        control,
        metrics,
        notify,
        peeks: &|lines| console.peek(lines),
        settings,
        has_checkpoint: checkpoint.is_some(),
        drains,
        accepts_change,
        link,
    };
    session.fill_tables(rules)?;
    let serves = listener.is_some();
    if let Some((listener, ledger)) = listener.zip(ledger.clone()) {
        let address = listener.address();
        let service = LiveQueries::new(program, rules.clone(), settings, ledger, session.metrics.clone());
        let failed = |source| IoError::System { action: "serve on", path: address.to_string(), source };
        listener.serve(Arc::new(service)).map_err(failed)?;
        notify(&format!("serving on http://{address}"));
    }
    let (ending, _) = session.run_batches(&physical, &outputs.writers)?;
    if ending == Ending::Stopped && !program.is_live() {
        notify("stopped before the input ended, so the old output files are kept");
        return Ok(());
    }
    outputs.publish()?;
    if let Some((request, ledger)) = query.zip(ledger.as_ref()) {
        query::print_answer(program, request, rules, settings, &ledger.snapshot()?, console)?;
    }
    while serves && !session.control.is_stopping() {
        session.control.wait(None);
    }
    Ok(())
}

/// Runs the plan from the start of its input, discarding all that it writes, and gives what was measured.
pub fn analyze(
    program: &Program,
    physical: &PhysicalPlan,
    rules: &Rules,
    settings: Settings,
    link: Option<&Link>,
) -> Result<Profile, Error> {
    let settings = Settings { measures: true, ..settings };
    dry_run(program, physical, rules, &Outputs::discarding(&physical.plan)?.writers, &peek_on_stderr, settings, link)
}

/// Runs the plan as if it had no checkpoint, with the states that it writes in memory and no source followed.
pub fn dry_run(
    program: &Program,
    physical: &PhysicalPlan,
    rules: &Rules,
    writers: &HashMap<NodeId, Box<dyn Writer>>,
    peeks: Peeks,
    settings: Settings,
    link: Option<&Link>,
) -> Result<Profile, Error> {
    let in_memory = |state: &State| match state.role {
        Role::Read => state.clone(),
        _ => State { store: StoreAddress::Memory, ..state.clone() },
    };
    let states: Vec<State> = physical.plan.states.iter().map(in_memory).collect();
    let ledger =
        (!states.is_empty()).then(|| CheckpointCoordinator::open(None, &states, Vec::new(), false)).transpose()?;
    let session = Session {
        program,
        ledger: ledger.as_ref(),
        control: Arc::default(),
        metrics: Arc::default(),
        notify: &|_| {},
        peeks,
        settings,
        has_checkpoint: false,
        drains: true,
        accepts_change: false,
        link,
    };
    session.fill_tables(rules)?;
    Ok(session.run_batches(physical, writers)?.1)
}

/// What the tables and the batches of one run share.
struct Session<'a> {
    program: &'a Program,
    ledger: Option<&'a CheckpointCoordinator>,
    control: Arc<Control>,
    metrics: Arc<Mutex<Metrics>>,
    notify: &'a dyn Fn(&str),
    peeks: Peeks<'a>,
    settings: Settings,
    has_checkpoint: bool,
    drains: bool,
    accepts_change: bool,
    link: Option<&'a Link>,
}

impl Session<'_> {
    fn fill_tables(&self, rules: &Rules) -> Result<(), Error> {
        let Some(ledger) = self.ledger else { return Ok(()) };
        for table in &self.program.tables {
            query::fill_table(self.program, table, rules, &ledger.states(), self.settings, self.peeks, self.notify)?;
            ledger.seal_tables();
        }
        Ok(())
    }

    fn resume(&self, key: Option<&str>) -> Resume {
        let kept = self.ledger.zip(key).filter(|_| self.has_checkpoint);
        let progress = kept.map_or_else(Progress::new, |(ledger, key)| ledger.progress(key));
        self.control.resume(progress, self.drains, self.accepts_change)
    }

    fn run_batches(
        &self,
        physical: &PhysicalPlan,
        writers: &HashMap<NodeId, Box<dyn Writer>>,
    ) -> Result<(Ending, Profile), Error> {
        let states = self.ledger.map_or_else(Vec::new, CheckpointCoordinator::states);
        let (inputs, peeks) = (&self.program.inputs[..], self.peeks);
        let endpoints = Endpoints {
            inputs,
            resume: &|key| self.resume(key),
            states: &states,
            writers,
            peeks,
            rows_read: self.control.rows_read.clone(),
            link: self.link,
        };
        let executor = Executor::new(physical, &endpoints, self.settings)?;
        if let Some(link) = self.link {
            processes::start_others(link, self.program, physical, endpoints.resume, self.settings.measures)?;
        }
        let new_sources = Some(self.program.source_keys.changes()).filter(|it| self.has_checkpoint && !it.is_empty());
        let batches = Batches {
            executor: &executor,
            ledger: self.ledger,
            control: &self.control,
            metrics: &self.metrics,
            notify: self.notify,
            has_checkpoint: self.has_checkpoint,
            drains: self.drains,
            shows_rows: shows_rows(&physical.plan),
            unsaved: new_sources.map(|changes| (LIST_KEY.to_owned(), changes)).into_iter().collect(),
        };
        Ok((batches.run()?, executor.profile()?))
    }
}

fn shows_rows(plan: &Plan) -> bool {
    let peeks = |id: NodeId| plan[id].steps().iter().any(|step| matches!(step.op, Op::Peek { .. }));
    plan.destinations().any(|destination| destination.sink.prints()) || plan.upstream_first().into_iter().any(peeks)
}
