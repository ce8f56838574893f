//! A run on several processes: how process 0 starts and dismisses the others, and all that those do.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::outputs::Outputs;
use super::script::{CatalogRecording, Replay};
use super::{Control, Error, Program, Rules};
use crate::bind::{self, Parsed};
use crate::cluster::Link;
use crate::exec::{Coordinator, Endpoints, Executor, Order, RunError, Settings};
use crate::plan::distribution::Sharing;
use crate::plan::physical::PhysicalPlan;
use crate::plan::{NodeId, Op};
use crate::sources::{Opened, Progress, Resume};
use crate::support::diagnostic::Diagnostic;
use crate::support::secrets;
use crate::{explain, lower};

#[derive(Serialize, Deserialize)]
struct Start {
    script: CatalogRecording,
    fingerprint: u64,
    /// Of the sources that the others have readers for, by key.
    progress: BTreeMap<String, Progress>,
    drains: bool,
    accepts_change: bool,
    measures: bool,
}

/// A plan's text leaves out what `env` has given, which may differ between machines.
fn fingerprint(physical: &PhysicalPlan) -> u64 {
    let (plan, mut text) = (&physical.plan, explain::logical_text(&physical.plan));
    if plan.upstream_first().into_iter().any(|id| plan[id].op.expressions().iter().any(|expr| expr.has_secret())) {
        text += &secrets::digest().to_string();
    }
    xxh3_64(text.as_bytes())
}

/// In process 0, once it has an executor of its own.
pub fn start_others(
    link: &Link,
    program: &Program,
    physical: &PhysicalPlan,
    resume: &dyn Fn(Option<&str>) -> Resume,
    measures: bool,
) -> Result<(), Error> {
    let progress_of = |(&id, &sharing): (&NodeId, &Sharing)| {
        let Op::Scan(scan) = &physical.plan[id].op else { return None };
        let key = scan.source.progress_key.as_ref().filter(|_| sharing != Sharing::Pieces)?;
        Some((key.clone(), resume(Some(key)).progress))
    };
    let progress = physical.spread.iter().flat_map(|spread| &spread.sharings).filter_map(progress_of).collect();
    let (Resume { drains, accepts_change, .. }, script) = (resume(None), program.script.clone());
    let start = Start { script, fingerprint: fingerprint(physical), progress, drains, accepts_change, measures };
    let crew = Coordinator::new(link);
    crew.give(&Order::Start(serde_json::to_value(start).expect("it is plain data")));
    Ok(crew.conclude(Ok(())).map(drop)?)
}

/// In process 0, as the last thing that it does with the link.
pub fn dismiss_others(link: &Link, has_succeeded: bool) {
    Coordinator::new(link).give(&Order::Exit { has_succeeded });
}

/// All that a process other than 0 does. It says whether the run has succeeded.
pub fn follow(link: &Link, parsed: &Parsed, rules: &Rules, settings: Settings, control: &Arc<Control>) -> bool {
    let has_ended = Control::default();
    std::thread::scope(|scope| {
        // Its sources and its signals wake this process, but it is process 0 that must act.
        scope.spawn(|| {
            control.wait(None);
            while !has_ended.is_stopping() {
                link.nudge(control.is_stopping());
                control.wait(None);
            }
        });
        // A panic must get out of the scope, or this process would live on and the others wait for it.
        let outcome =
            catch_unwind(AssertUnwindSafe(|| obey(&Coordinator::new(link), parsed, rules, settings, control)));
        has_ended.stop();
        control.wake();
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    })
}

fn obey(crew: &Coordinator, parsed: &Parsed, rules: &Rules, settings: Settings, control: &Arc<Control>) -> bool {
    let mut order = crew.await_order();
    while let Order::Start(start) = order {
        let start = serde_json::from_value(start).expect("process 0 is of the same release");
        order = take_part(crew, start, parsed, rules, settings, control).unwrap_or_else(|error| {
            drop(crew.conclude::<()>(Err(explain_to_process_zero(error, crew.link.share.index))));
            crew.await_order()
        });
    }
    matches!(order, Order::Exit { has_succeeded: true })
}

/// Gives the order that ends this executor.
fn take_part(
    crew: &Coordinator,
    start: Start,
    parsed: &Parsed,
    rules: &Rules,
    settings: Settings,
    control: &Arc<Control>,
) -> Result<Order, Error> {
    let (physical, inputs) = compile(parsed, start.script, rules, crew.link.share.count)?;
    if fingerprint(&physical) != start.fingerprint {
        let error = Diagnostic::new("its plan is not that of process 0");
        return Err(Error::Data(error.help("the variables that `env` reads must be the same for all")));
    }
    let resume = |key: Option<&str>| {
        let progress = key.and_then(|key| start.progress.get(key)).cloned().unwrap_or_default();
        control.resume(progress, start.drains, start.accepts_change)
    };
    let (writers, link) = (&Outputs::discarding(&physical.plan)?.writers, Some(crew.link));
    let endpoints = Endpoints {
        inputs: &inputs,
        resume: &resume,
        states: &[],
        writers,
        peeks: &|_| {},
        rows_read: Arc::default(),
        link,
    };
    let executor = Executor::new(&physical, &endpoints, Settings { measures: start.measures, ..settings })?;
    drop(crew.conclude(Ok(())));
    Ok(executor.obey())
}

fn compile(
    parsed: &Parsed,
    script: CatalogRecording,
    rules: &Rules,
    processes: usize,
) -> Result<(PhysicalPlan, Vec<Opened>), Error> {
    let mut replay = Replay::new(script);
    let plan = bind::bind(parsed, &mut replay)?.plan;
    Ok((lower::distribute(rules.physical(plan), processes), replay.inputs))
}

fn explain_to_process_zero(error: Error, process: usize) -> RunError {
    let cause = match error {
        Error::Program(mut errors) => errors.remove(0),
        Error::Data(error) => error,
        Error::Io(error) => Diagnostic::new(error.to_string()).maybe_help(error.help()),
        Error::OverLimit(message) => Diagnostic::new(message),
    };
    let error = Diagnostic::new(format!("process {process} cannot start: {}", cause.details().message));
    RunError::Value(cause.details().help.iter().fold(error, Diagnostic::help))
}
