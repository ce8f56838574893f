//! What the user is told when a checkpoint does not allow a run, or doubts it. docs/exactly-once.md lists the cases.

use crate::plan::state::{Role, State};
use crate::sinks::SinkIdentity;
use crate::state::StateError;
use crate::state::errors::{IF_ANOTHER_PROGRAM, START_AGAIN};

/// All that stands in the way of a run.
#[derive(Default)]
pub struct Refusals {
    pub firm: Vec<StateError>,
    pub acceptable: Vec<AcceptableChange>,
}

/// One that `--accept-change` passes.
pub struct AcceptableChange {
    pub refusal: StateError,
    /// What the user is told once it is accepted.
    pub note: String,
}

/// `changed` shows the two schemas.
pub fn discards(changed: StateError, what: &str) -> AcceptableChange {
    AcceptableChange { note: format!("{changed}, so {what} are discarded"), refusal: changed }
}

pub fn migrates(changed: StateError, state: &State, summary: &str) -> AcceptableChange {
    let refusal = changed.help(format!("`--accept-change` converts it: {summary}"));
    AcceptableChange { refusal, note: format!("the state `{}` is converted: {summary}", state.name) }
}

pub fn moved(state: &State, old_store: &str) -> AcceptableChange {
    let change =
        gap_refusal(format!("the state `{}` was in {old_store}, and its rows are not carried over", state.name));
    AcceptableChange { refusal: change.refusal.help("to keep them, give the state its old store"), ..change }
}

/// `changed` shows the two schemas.
pub fn cannot_migrate(changed: StateError, reason: &str) -> StateError {
    changed
        .help(format!("it cannot be converted, since {reason}"))
        .help("change the program back, or give the state another name, with which `--accept-change` starts it empty")
        .help(START_AGAIN)
}

pub fn out_of_step(store: &str, txid: u64, checkpoint: &str, checkpoint_txid: u64) -> StateError {
    let older = if txid < checkpoint_txid { store } else { checkpoint };
    StateError::new(format!(
        "{store} is at txid {txid}, but the checkpoint in {checkpoint} is at txid {checkpoint_txid}"
    ))
    .help(format!("if {older} was restored from a backup, restore the other from the same moment"))
    .help(START_AGAIN)
}

pub fn of_another_checkpoint(store: &str, owner: &str, checkpoint: &str) -> StateError {
    StateError::new(format!("{store} was written under a checkpoint \"{owner}\" that is not the one in {checkpoint}"))
        .help("if two programs share the store, tell them apart: checkpoint STORE name: \"clicks\"")
        .help(format!("if the checkpoint was deleted, {START_AGAIN}"))
}

pub fn checkpoint_is_elsewhere(store: &str, owner: &str, location: &str) -> StateError {
    StateError::new(format!("{store} holds states of the checkpoint \"{owner}\", which is kept in {location}"))
        .help("name that store in the `checkpoint` statement, or give this program's checkpoint another `name:`")
}

pub fn foreign_table(store: &str, state: &str) -> StateError {
    StateError::new(format!("{store} already has a table `{state}`, which trq did not create"))
        .help("give the state another name, or rename the table")
}

pub fn pending_target_removed(target: &str, txid: u64) -> StateError {
    StateError::new(format!("txid {txid} is still pending for {target}, which the program no longer writes"))
        .help("run the program once as it was, to finish that commit, and then change it")
}

/// The state has none of the batches after the txid `since`.
pub fn misses_rows(state: &State, since: u64, txid: u64) -> AcceptableChange {
    let subject = match state.role {
        Role::Window => "a window".into(),
        Role::Held => format!("`{}`", state.schema.definition),
        _ => format!("the state `{}`", state.name),
    };
    let message = match since {
        0 => format!("{subject} is new, and would miss the rows already read, up to txid {txid}"),
        _ => left_out(&subject, since, txid),
    };
    gap_refusal(message)
}

/// The sink has none of the batches after the txid `since`.
pub fn sink_missed_rows(sink: &SinkIdentity, since: u64, txid: u64) -> AcceptableChange {
    gap_refusal(left_out(&sink.to_string(), since, txid))
}

pub fn returning_sink_warning(sink: &SinkIdentity, since: u64, txid: u64) -> String {
    format!("{}; {IF_ANOTHER_PROGRAM}", left_out(&sink.to_string(), since, txid))
}

pub fn new_sink_warning(sink: &SinkIdentity, txid: u64) -> String {
    format!("{sink} is new, and misses the rows already read, up to txid {txid}; {IF_ANOTHER_PROGRAM}")
}

fn left_out(subject: &str, since: u64, txid: u64) -> String {
    format!("{subject} was left out of the program after txid {since}, and has missed the rows up to txid {txid}")
}

fn gap_refusal(message: String) -> AcceptableChange {
    let note = format!("accepted: {message}");
    let refusal = StateError::new(message)
        .help("`--accept-change` goes on from here without those rows")
        .help(IF_ANOTHER_PROGRAM)
        .help(START_AGAIN);
    AcceptableChange { refusal, note }
}

pub fn needs_checkpoint(store: &str) -> StateError {
    StateError::new(format!("a state in {store} cannot be written without a checkpoint"))
}
