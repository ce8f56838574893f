//! `trq status` and `trq reset`: describing what a program has committed, and deleting it.

use std::sync::Arc;

use super::catalog::LiveCatalog;
use super::operator_status::{RECORD_KEY, StatusRecord, format_time, operator_lines};
use super::resample::Samples;
use super::{Error, Program};
use crate::bind::{self, Parsed};
use crate::checkpoint::{self, committed};
use crate::data::quote_name;
use crate::plan::source::{Source, SourceKind};
use crate::plan::state::{Checkpoint, Role, State};
use crate::sources::generated;
use crate::state::StateError;
use crate::state::store::DamagedDatabase;
use crate::support::IoError;
use crate::support::diagnostic::counted;

/// The last txid, each source's position and backlog, each operator's watermark and held rows, and each state's size.
pub fn status(parsed: &Arc<Parsed>) -> Result<String, Error> {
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
    describe(checkpoint.as_ref(), &record, vec![format!("a source has no input yet: {reason}")], &states)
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

fn describe_program(program: &Program) -> Result<String, Error> {
    let record = load_record(program.checkpoint.as_ref())?;
    let mut details = Vec::new();
    if let Some(checkpoint) = &program.checkpoint {
        for source in program.logical.sources() {
            details.extend(source_lines(program, checkpoint, source)?);
        }
        details.extend(operator_lines(&program.logical, checkpoint, &record)?);
    }
    describe(program.checkpoint.as_ref(), &record, details, &program.logical.states)
}

/// `details` are the lines of the sources and the operators.
fn describe(
    checkpoint: Option<&Checkpoint>,
    record: &StatusRecord,
    details: Vec<String>,
    states: &[State],
) -> Result<String, Error> {
    let (txid, sizes) = committed::sizes(checkpoint, states)?;
    let mut lines = Vec::new();
    match checkpoint {
        None => lines.push("no checkpoint: every run starts from the beginning".to_owned()),
        Some(checkpoint) => {
            lines.push(format!("checkpoint {checkpoint}"));
            lines.push(if txid == 0 {
                "  txid 0: no batch has been committed".into()
            } else {
                format!("  txid {txid}")
            });
            lines.extend(record.time.map(|time| format!("  last commit: {}", format_time(time))));
        }
    }
    lines.extend(details);
    for (state, rows) in states.iter().zip(sizes).filter(|(state, _)| matches!(state.role, Role::Written | Role::Read))
    {
        lines.push(format!("state {} in {}", quote_name(&state.name), state.store));
        lines.push(format!("  {}", counted(rows as usize, "row")));
    }
    Ok(lines.join("\n") + "\n")
}

fn source_lines(program: &Program, checkpoint: &Checkpoint, source: &Source) -> Result<Vec<String>, Error> {
    let Some(key) = &source.progress_key else { return Ok(Vec::new()) };
    let progress = committed::progress(checkpoint, key)?;
    let details = match &source.kind {
        SourceKind::Files(input, _) | SourceKind::Kafka(input, _) => {
            program.inputs[*input].source().expect("the leader has opened it").status(&progress)?
        }
        _ => {
            let read = generated::rows_read(&progress);
            let backlog = source.estimated_rows.unwrap_or(0).saturating_sub(read);
            vec![format!("read {}, with a backlog of {backlog}", counted(read as usize, "row"))]
        }
    };
    let name = source.name.as_ref().map_or_else(String::new, |name| format!("{}: ", quote_name(name)));
    let details = details.into_iter().map(|line| format!("  {line}"));
    Ok([format!("source {name}{}", source.label)].into_iter().chain(details).collect())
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
