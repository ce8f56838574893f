//! `trq status` and `trq reset`: describing what a program has committed, and deleting it.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::catalog::LiveCatalog;
use super::operator_status::{OperatorReport, RECORD_KEY, StatusRecord, format_time, operator_reports};
use super::resample::Samples;
use super::{Error, Program};
use crate::bind::{self, Parsed};
use crate::checkpoint::{self, committed};
use crate::data::quote_name;
use crate::formats::ReadRequest;
use crate::plan::source::{Source, SourceKind};
use crate::plan::state::{Checkpoint, Role, State};
use crate::sources::generated::{self, Generated};
use crate::sources::{Resume, SourceStatus};
use crate::state::StateError;
use crate::state::store::DamagedDatabase;
use crate::support::IoError;
use crate::support::diagnostic::counted;

/// What a program has committed. Its fields, and those of its parts, are the keys of `trq status --format json`.
#[derive(Serialize)]
pub struct Status {
    checkpoint: Option<CheckpointReport>,
    txid: u64,
    last_commit: Option<String>,
    /// Why the sources and the operators cannot be listed yet.
    no_input_yet: Option<String>,
    sources: Vec<SourceReport>,
    operators: Vec<OperatorReport>,
    states: Vec<StateReport>,
}

#[derive(Serialize)]
struct CheckpointReport {
    store: String,
    name: String,
}

#[derive(Serialize)]
struct SourceReport {
    name: Option<String>,
    source: String,
    backlog: u64,
    backlog_unit: &'static str,
    /// Why the next run stops.
    refusal: Option<String>,
    details: Vec<String>,
}

#[derive(Serialize)]
struct StateReport {
    name: String,
    store: String,
    rows: u64,
}

pub fn status(parsed: &Arc<Parsed>) -> Result<Status, Error> {
    let samples = Samples::default();
    let reason = match Program::compile_with_samples(parsed, samples.again()) {
        Ok(program) => return describe_program(&program),
        Err(Error::Io(reason @ (IoError::NoMatch(_) | IoError::NoDataYet(_)))) => reason,
        Err(error @ Error::Program(_)) => find_empty_source(parsed, samples).ok_or(error)?,
        Err(error) => return Err(error),
    };
    // The program cannot be compiled until the source has input to take its fields from.
    let Stores { checkpoint, states } = Stores::of(parsed)?;
    let record = load_record(checkpoint.as_ref())?;
    Ok(Status { no_input_yet: Some(reason.to_string()), ..describe_stores(checkpoint.as_ref(), &record, &states)? })
}

fn load_record(checkpoint: Option<&Checkpoint>) -> Result<StatusRecord, Error> {
    let Some(checkpoint) = checkpoint else { return Ok(StatusRecord::default()) };
    Ok(StatusRecord::load(&committed::progress(checkpoint, RECORD_KEY)?))
}

/// A source whose files are all empty has no fields, so every use of one is an error in the program.
fn find_empty_source(parsed: &Parsed, samples: Samples) -> Option<IoError> {
    let mut catalog = LiveCatalog { samples, ..LiveCatalog::default() };
    let _ = bind::bind(parsed, &mut catalog);
    let empty = catalog.samples.inputs.iter().find(|input| input.fields.is_empty())?;
    Some(IoError::NoDataYet(empty.source.paths.join(", ")))
}

fn describe_program(program: &Program) -> Result<Status, Error> {
    let record = load_record(program.checkpoint.as_ref())?;
    let (mut sources, mut operators) = (Vec::new(), Vec::new());
    if let Some(checkpoint) = &program.checkpoint {
        for source in program.logical.sources() {
            let Some(status) = source_status(program, checkpoint, source)? else { continue };
            sources.push(SourceReport {
                name: source.name.clone(),
                source: source.label.clone(),
                backlog: status.backlog,
                backlog_unit: status.unit,
                refusal: status.refusal.map(|refusal| refusal.to_string()),
                details: status.lines,
            });
        }
        operators = operator_reports(&program.logical, checkpoint, &record)?;
    }
    Ok(Status { sources, operators, ..describe_stores(program.checkpoint.as_ref(), &record, &program.logical.states)? })
}

fn describe_stores(checkpoint: Option<&Checkpoint>, record: &StatusRecord, states: &[State]) -> Result<Status, Error> {
    let (txid, sizes) = committed::sizes(checkpoint, states)?;
    let shown = states.iter().zip(sizes).filter(|(state, _)| matches!(state.role, Role::Written | Role::Read));
    Ok(Status {
        checkpoint: checkpoint.map(|it| CheckpointReport { store: it.store.to_string(), name: it.name.clone() }),
        txid,
        last_commit: record.time.map(format_time),
        no_input_yet: None,
        sources: Vec::new(),
        operators: Vec::new(),
        states: shown
            .map(|(state, rows)| StateReport { name: state.name.clone(), store: state.store.to_string(), rows })
            .collect(),
    })
}

/// `None` for a source that is not tracked.
pub(super) fn source_status(
    program: &Program,
    checkpoint: &Checkpoint,
    source: &Source,
) -> Result<Option<SourceStatus>, Error> {
    let Some(key) = &source.progress_key else { return Ok(None) };
    let (progress, request) = (committed::progress(checkpoint, key)?, ReadRequest::default());
    let mut rows = match &source.kind {
        SourceKind::Files(input, _) | SourceKind::Kafka(input, _) => {
            return Ok(Some(program.inputs[*input].source().expect("the leader has opened it").status(&progress)?));
        }
        SourceKind::Literal(batches) => Generated::literal(batches, &request),
        SourceKind::Range { start, end } => Generated::range(*start, *end, &request),
        SourceKind::State(_) => return Ok(None),
    };
    let read = generated::rows_read(&progress);
    let backlog = source.estimated_rows.unwrap_or(0).saturating_sub(read);
    let lines = vec![format!("read {}, with a backlog of {backlog}", counted(read as usize, "row"))];
    let refusal = rows.resume(&Resume { progress, ..Resume::from_the_start() }, source.title()).err();
    Ok(Some(SourceStatus { lines, backlog, unit: "rows", refusal }))
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.checkpoint {
            None => writeln!(out, "no checkpoint: every run starts from the beginning")?,
            Some(CheckpointReport { store, name }) => {
                let remark = if self.txid == 0 { ": no batch has been committed" } else { "" };
                writeln!(out, "checkpoint {store} name: {name:?}\n  txid {}{remark}", self.txid)?;
            }
        }
        if let Some(time) = &self.last_commit {
            writeln!(out, "  last commit: {time}")?;
        }
        if let Some(reason) = &self.no_input_yet {
            writeln!(out, "a source has no input yet: {reason}")?;
        }
        for SourceReport { name, source, refusal, details, .. } in &self.sources {
            let name = name.as_ref().map_or_else(String::new, |name| format!("{}: ", quote_name(name)));
            writeln!(out, "source {name}{source}")?;
            let stop = refusal.as_ref().map(|refusal| format!("the next run stops: {refusal}"));
            details.iter().chain(&stop).try_for_each(|line| writeln!(out, "  {line}"))?;
        }
        self.operators.iter().flat_map(|operator| &operator.lines).try_for_each(|line| writeln!(out, "{line}"))?;
        for StateReport { name, store, rows } in &self.states {
            writeln!(out, "state {} in {store}\n  {}", quote_name(name), counted(*rows as usize, "row"))?;
        }
        Ok(())
    }
}

/// A program's checkpoint and the states that it writes, found without opening any source or store.
pub struct Stores {
    pub checkpoint: Option<Checkpoint>,
    pub states: Vec<State>,
}

impl Stores {
    pub fn of(parsed: &Parsed) -> Result<Stores, Error> {
        let (checkpoint, states) = bind::bind_stores(parsed, &mut LiveCatalog::default())?;
        Ok(Stores { checkpoint, states })
    }

    pub fn written_states(&self) -> Result<Vec<String>, Error> {
        let Some(checkpoint) = &self.checkpoint else { return Ok(Vec::new()) };
        match committed::written_states(checkpoint) {
            // A damaged checkpoint can be reset all the same.
            Err(StateError::Store { .. }) => Ok(Vec::new()),
            written => Ok(written?),
        }
    }

    pub fn damaged_databases(&self) -> Vec<DamagedDatabase> {
        let Some(checkpoint) = &self.checkpoint else { return Vec::new() };
        checkpoint::damaged_databases(checkpoint, &self.states)
    }

    pub fn reset(&self) -> Result<(), Error> {
        let Some(checkpoint) = &self.checkpoint else { return Ok(()) };
        Ok(checkpoint::reset(checkpoint, &self.states)?)
    }
}
