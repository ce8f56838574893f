//! Runs the plans that are one batch and outside the checkpoint: those of queries and tables.

use std::sync::Arc;

use super::executor::ExecutionContext;
use super::outputs::Outputs;
use super::program::check_needed_fields_are_readable;
use super::resample::Samples;
use super::retype::bind_with_inference;
use super::statistics::{self, StateRows};
use super::{Console, Error, Program, Rules};
pub use crate::bind::QueryRequest;
use crate::bind::{self, BoundTable, Parsed};
use crate::checkpoint::committed;
use crate::data::Field;
use crate::exec::{Peeks, Settings};
use crate::plan::endpoint::Sink;
use crate::plan::physical::PhysicalPlan;
use crate::plan::state::{Role, State, StoreAddress};
use crate::sinks::SinkWriter;
use crate::sources::SourceHandle;
use crate::state::Snapshot;
use crate::support::diagnostic::{Diagnostic, counted};

/// The plan that answers one request, with the files that it has opened.
pub struct PreparedQuery {
    physical: PhysicalPlan,
    inputs: Vec<SourceHandle>,
}

impl PreparedQuery {
    pub fn new(
        parsed: &Parsed,
        states: &[State],
        request: &QueryRequest,
        rules: &Rules,
        state_rows: StateRows,
    ) -> Result<PreparedQuery, Error> {
        let (mut plan, catalog) = bind_with_inference(parsed, Samples::default(), |catalog| {
            let plan = bind::bind_request(parsed, states, request, catalog)?;
            check_needed_fields_are_readable(&plan)?;
            Ok(plan)
        })?;
        statistics::gather_for_joins(&mut plan, &catalog.inputs, state_rows);
        Ok(PreparedQuery { physical: rules.physical(plan), inputs: catalog.inputs })
    }

    /// The fields of the answer.
    pub fn fields(&self) -> Vec<Field> {
        let plan = &self.physical.plan;
        plan.fields.list(&plan[plan.sinks[0]].fields)
    }

    pub fn run(
        &self,
        snapshot: &Snapshot,
        writer: Box<dyn SinkWriter>,
        peeks: Peeks,
        settings: Settings,
    ) -> Result<(), Error> {
        let outputs = Outputs::single(self.physical.plan.sinks[0], writer);
        let context = ExecutionContext { inputs: &self.inputs, states: &snapshot.states, peeks, settings };
        context.run_single_batch(&self.physical, &outputs, snapshot.txid)?;
        Ok(())
    }

    pub fn print(&self, snapshot: &Snapshot, console: &dyn Console, settings: Settings) -> Result<(), Error> {
        let writer = console.open(&Sink::Stdout, &self.fields())?;
        self.run(snapshot, writer, &|lines| console.peek(lines), settings)
    }
}

/// Runs the table's plan, which puts its rows into one of the context's states.
pub fn fill_table(
    table: &BoundTable,
    rules: &Rules,
    context: &ExecutionContext,
    notify: &dyn Fn(&str),
) -> Result<(), Error> {
    let physical = rules.physical(table.plan.clone());
    let report = context.run_single_batch(&physical, &Outputs::discarding(&physical.plan)?, 0)?;
    for notice in &report.notices {
        notify(notice);
    }
    if report.late_rows > 0 {
        notify(&format!("{} in the table `{}`", counted(report.late_rows as usize, "late row"), table.name));
    }
    Ok(())
}

/// Refuses a wrong request before a run. It cannot be prepared yet, since it may read files that the run will write.
pub fn check_request(program: &Program, request: &QueryRequest) -> Result<(), Error> {
    let (parsed, states) = (&program.parsed, &program.logical.states);
    let bound = bind_with_inference(parsed, Samples::default(), |catalog| {
        Ok(bind::bind_request(parsed, states, request, catalog)?)
    });
    match bound {
        Err(error @ Error::Program(_)) => Err(error),
        _ => Ok(()),
    }
}

/// Answers from what is committed, whether or not another process is running the program.
pub fn answer_from_store(
    parsed: &Arc<Parsed>,
    request: &QueryRequest,
    rules: &Rules,
    settings: Settings,
    console: &dyn Console,
    warn: &dyn Fn(&Diagnostic),
) -> Result<(), Error> {
    let program = Program::compile_for_query(parsed, &request.name)?;
    let states = &program.logical.states;
    let state_rows = |id: usize| statistics::stored_rows(program.checkpoint.as_ref(), states.get(id)?);
    // A wrong request is refused at once. A failure of the query's own files waits for those of the stores and tables.
    let prepared = match PreparedQuery::new(parsed, states, request, rules, &state_rows) {
        Err(error @ Error::Program(_)) => return Err(error),
        prepared => prepared,
    };
    if let Some(warning) = empty_state_warning(&program, request) {
        warn(&warning);
    }
    let snapshot = committed::snapshot(program.checkpoint.as_ref(), states)?;
    let peeks = &|lines: &[u8]| console.peek(lines);
    let context = ExecutionContext { inputs: &program.inputs, states: &snapshot.states, peeks, settings };
    for table in &program.tables {
        fill_table(table, rules, &context, &|_| {})?;
    }
    prepared?.print(&snapshot, console, settings)
}

fn empty_state_warning(program: &Program, request: &QueryRequest) -> Option<Diagnostic> {
    if program.checkpoint.is_some() {
        return None;
    }
    let states = &program.logical.states;
    let state = states.iter().find(|state| state.role == Role::Written && state.store == StoreAddress::Memory)?;
    let message = format!("`{}` is in memory and has no checkpoint, so it is empty outside a run", state.name);
    Some(Diagnostic::new(message).help(format!("ask at the end of one: trq run PROGRAM --query {}", request.name)))
}
