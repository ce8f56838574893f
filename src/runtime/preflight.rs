//! What a run would refuse before its first row, for `trq check`. Nothing is locked, created or changed.

use super::outputs::Outputs;
use super::status::source_status;
use super::{Error, Program, Rules};
use crate::checkpoint::{self, RunSpec, committed};
use crate::plan::state::{Checkpoint, Role};
use crate::sinks::check_sink;
use crate::support::diagnostic::Diagnostic;

/// The refusals and the warnings that a run would give. A store or a broker that cannot be reached is among the first.
pub fn preflight(program: &Program, rules: &Rules) -> Vec<Diagnostic> {
    let (refusals, warnings) = refusals_and_warnings(program, rules);
    let refusals = refusals.into_iter().map(|refusal| refusal.prefixed("a run would stop: "));
    refusals.chain(warnings.into_iter().map(Diagnostic::new)).collect()
}

/// A run stops at its first refusal. If that advises `--accept-change`, the user must know of all that the flag would pass.
pub(super) fn with_other_changes(program: &Program, rules: &Rules, error: Error) -> Error {
    let [first] = &error.diagnostics()[..] else { return error };
    if advice_of(first).is_none() {
        return error;
    }
    let mut told = first.clone();
    for other in refusals_and_warnings(program, rules).0.iter().filter(|other| other.to_string() != first.to_string()) {
        match advice_of(other) {
            Some(advice) if *advice == other.to_string() => {
                told = told.help(format!("the flag also passes this: {other}"))
            }
            Some(advice) => told = told.help(format!("the flag also passes this: {other}; {advice}")),
            None => {}
        }
    }
    if told == *first { error } else { Error::Data(told) }
}

/// The line that advises `--accept-change`.
fn advice_of(refusal: &Diagnostic) -> Option<&String> {
    let details = refusal.details();
    details.help.iter().chain([&details.message]).find(|line| line.contains("--accept-change"))
}

fn refusals_and_warnings(program: &Program, rules: &Rules) -> (Vec<Diagnostic>, Vec<String>) {
    let (mut refusals, mut warnings) = (Vec::new(), Vec::new());
    for destination in program.logical.destinations() {
        refusals.extend(check_sink(destination.sink, &destination.fields).err().map(Error::Io));
    }
    let read_states: Vec<_> = program.logical.states.iter().filter(|state| state.role == Role::Read).cloned().collect();
    refusals.extend(committed::snapshot(None, &read_states).err().map(Error::from));
    if let Some(checkpoint) = &program.checkpoint
        && let Err(error) = check_checkpoint(program, rules, checkpoint, &mut refusals, &mut warnings)
    {
        refusals.push(error);
    }
    (refusals.iter().flat_map(Error::diagnostics).collect(), warnings)
}

fn check_checkpoint(
    program: &Program,
    rules: &Rules,
    checkpoint: &Checkpoint,
    refusals: &mut Vec<Error>,
    warnings: &mut Vec<String>,
) -> Result<(), Error> {
    let physical = rules.physical(program.logical.clone());
    // With a checkpoint, opening a sink changes nothing.
    let sinks = match Outputs::open(program, &physical, None) {
        Ok(outputs) => outputs.publishers,
        Err(error) => {
            if refusals.iter().all(|known| known.to_string() != error.to_string()) {
                refusals.push(error.into());
            }
            Vec::new()
        }
    };
    let sink_identities = &program.sink_identities();
    let spec = RunSpec {
        checkpoint: Some(checkpoint),
        states: &physical.plan.states,
        sinks,
        sink_identities,
        accepts_change: false,
        peers: None,
    };
    let found = checkpoint::preflight(&spec)?;
    refusals.extend(found.refusals.into_iter().map(Error::from));
    *warnings = found.warnings;
    if found.txid > 0 {
        refusals.extend(program.source_keys.refuse_replacement().err().map(Error::Data));
    }
    for source in program.logical.sources() {
        refusals.extend(source_status(program, checkpoint, source)?.and_then(|status| status.refusal).map(Error::Data));
    }
    Ok(())
}
