//! Runs the plans that are one batch and outside the checkpoint: those of queries and tables.

use std::collections::HashMap;
use std::sync::Arc;

use super::catalog::World;
use super::program::check_needed_fields_are_readable;
use super::resample::{Samples, patiently};
use super::{Console, Error, Program, Rules};
use crate::bind::{self, Parsed, Table};
use crate::data::Field;
use crate::exec::{BatchReport, Endpoints, Executor, Peeks, Settings};
use crate::plan::NodeId;
use crate::plan::endpoint::Sink;
use crate::plan::physical::PhysicalPlan;
use crate::plan::state::{Role, State, StoreAddress};
use crate::sinks::Writer;
use crate::sources::{Opened, Resume};
use crate::state::{Snapshot, StateAccess, committed};
use crate::support::diagnostic::{Diagnostic, counted};

/// A query's name, and its arguments as text.
pub struct Request {
    pub query: String,
    pub arguments: Vec<String>,
}

/// The plan that answers one request, with the files that it has opened.
pub struct Prepared {
    physical: PhysicalPlan,
    inputs: Vec<Opened>,
}

impl Prepared {
    pub fn new(
        parsed: &Parsed,
        states: &[State],
        query: &str,
        arguments: &[String],
        rules: &Rules,
    ) -> Result<Prepared, Error> {
        let (plan, world) = patiently(parsed, Samples::default(), |world| {
            let plan = bind::bind_request(parsed, states, query, arguments, world)?;
            check_needed_fields_are_readable(&plan).map(|()| plan)
        })?;
        Ok(Prepared { physical: rules.physical(plan), inputs: world.inputs })
    }

    pub fn fields(&self) -> Vec<Field> {
        let plan = &self.physical.plan;
        plan.fields.list(&plan[plan.sinks[0]].fields)
    }

    pub fn run(
        &self,
        snapshot: &Snapshot,
        writer: Box<dyn Writer>,
        peeks: Peeks,
        settings: Settings,
    ) -> Result<(), Error> {
        let writers = HashMap::from([(self.physical.plan.sinks[0], writer)]);
        run_once(&self.physical, &self.inputs, &snapshot.states, &writers, peeks, snapshot.txid, settings)?;
        Ok(writers.values().try_for_each(|writer| writer.finish().and_then(|()| writer.publish()))?)
    }
}

fn run_once(
    physical: &PhysicalPlan,
    inputs: &[Opened],
    states: &[Arc<dyn StateAccess>],
    writers: &HashMap<NodeId, Box<dyn Writer>>,
    peeks: Peeks,
    txid: u64,
    settings: Settings,
) -> Result<BatchReport, Error> {
    // Of the sources that a query or a table reads whole, only Kafka asks.
    let resume = &|_: Option<&str>| Resume::from_the_start();
    let endpoints = Endpoints { inputs, resume, states, writers, peeks, rows_read: Arc::default(), link: None };
    let executor = Executor::new(physical, &endpoints, settings)?;
    executor.next_batch()?;
    executor.run_batch(txid, true)?;
    Ok(executor.batch_report())
}

pub fn fill_table(
    program: &Program,
    table: &Table,
    rules: &Rules,
    states: &[Arc<dyn StateAccess>],
    settings: Settings,
    peeks: Peeks,
    notify: &dyn Fn(&str),
) -> Result<(), Error> {
    let physical = rules.physical(table.plan.clone());
    let outputs = super::outputs::Outputs::discarding(&physical.plan)?;
    let report = run_once(&physical, &program.inputs, states, &outputs.writers, peeks, 0, settings)?;
    report.notices.iter().for_each(|notice| notify(notice));
    if report.late_rows > 0 {
        notify(&format!("{} in the table `{}`", counted(report.late_rows as usize, "late row"), table.name));
    }
    Ok(())
}

/// Refuses a wrong request before the run. The files that it reads may be the run's own, and not there yet.
pub fn check_request(program: &Program, Request { query, arguments }: &Request) -> Result<(), Error> {
    let bind =
        |world: &mut World| Ok(bind::bind_request(&program.parsed, &program.logical.states, query, arguments, world)?);
    match patiently(&program.parsed, Samples::default(), bind) {
        Err(error @ Error::Program(_)) => Err(error),
        _ => Ok(()),
    }
}

pub fn print_answer(
    program: &Program,
    request: &Request,
    rules: &Rules,
    settings: Settings,
    snapshot: &Snapshot,
    console: &dyn Console,
) -> Result<(), Error> {
    let prepared = Prepared::new(&program.parsed, &program.logical.states, &request.query, &request.arguments, rules)?;
    let writer = console.open(&Sink::Stdout, &prepared.fields())?;
    prepared.run(snapshot, writer, &|lines| console.peek(lines), settings)
}

/// Answers from what is committed, whether or not another process is running the program.
pub fn answer_from_store(
    parsed: &Arc<Parsed>,
    request: &Request,
    rules: &Rules,
    settings: Settings,
    console: &dyn Console,
    warn: &dyn Fn(&Diagnostic),
) -> Result<(), Error> {
    let program = Program::compile_for_query(parsed, &request.query)?;
    check_request(&program, request)?;
    let states = &program.logical.states;
    let is_lost = |state: &&State| state.role == Role::Written && state.store == StoreAddress::Memory;
    if let Some(state) = states.iter().find(is_lost).filter(|_| program.checkpoint.is_none()) {
        let warning = Diagnostic::new(format!(
            "`{}` is in memory and has no checkpoint, so it is empty outside a run",
            state.name
        ));
        warn(&warning.help(format!("ask at the end of one: trq run PROGRAM --query {}", request.query)));
    }
    let snapshot = committed::snapshot(program.checkpoint.as_ref(), states)?;
    for table in &program.tables {
        fill_table(&program, table, rules, &snapshot.states, settings, &|lines| console.peek(lines), &|_| {})?;
    }
    print_answer(&program, request, rules, settings, &snapshot, console)
}
