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
    let refusals = refusals.iter().flat_map(Error::diagnostics);
    refusals
        .map(|refusal| refusal.prefixed("a run would stop: "))
        .chain(warnings.into_iter().map(Diagnostic::new))
        .collect()
}

fn check_checkpoint(
    program: &Program,
    rules: &Rules,
    checkpoint: &Checkpoint,
    refusals: &mut Vec<Error>,
    warnings: &mut Vec<String>,
) -> Result<(), Error> {
    let plan = rules.physical(program.logical.clone()).plan;
    // With a checkpoint, opening a sink changes nothing.
    let sinks = match Outputs::open(program, &plan, None) {
        Ok(outputs) => outputs.publishers,
        Err(error) => {
            if refusals.iter().all(|known| known.to_string() != error.to_string()) {
                refusals.push(error.into());
            }
            Vec::new()
        }
    };
    let sink_identities = &program.sink_identities();
    let spec =
        RunSpec { checkpoint: Some(checkpoint), states: &plan.states, sinks, sink_identities, accepts_change: false };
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
