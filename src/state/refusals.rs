//! What the user is told when the stores do not allow a run.

use super::StateError;
use crate::data::{Field, Type};
use crate::plan::state::{Role, State, StateSchema};

pub const START_AGAIN: &str = "`trq reset` deletes the checkpoint and its states, so that the next run starts again";
pub const IF_ANOTHER_PROGRAM: &str =
    "if this is another program, give it a checkpoint of its own, or a `name:` in this one";

pub fn already_running(store: &str, owner: &str) -> StateError {
    StateError::new(format!("another run is using the checkpoint \"{owner}\" in {store}, and holds its lock"))
        .help("wait for it to end; `trq query` and `trq status` work meanwhile")
        .help(IF_ANOTHER_PROGRAM)
}

pub fn overtaken(store: &str) -> StateError {
    StateError::new(format!("{store} has been changed by another run or restored, so this run cannot commit to it"))
}

pub fn newer_format(store: &str, found: i64, known: i64) -> StateError {
    StateError::new(format!("{store} is in format version {found}, which is newer than this trq's version {known}"))
        .help("use the release of trq that wrote it, or a later one")
}

pub fn damaged(store: &str, what: &str) -> StateError {
    StateError::new(format!("{store} is damaged: {what} holds something that trq did not write"))
        .help("restore it from a backup, with the program's other stores")
        .help(START_AGAIN)
}

pub fn state_gone(store: &str, state: &str) -> StateError {
    StateError::new(format!("the state `{state}` is missing from {store}, which was deleted, emptied or replaced"))
        .help("put it back as the last run left it")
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

pub fn checkpoint_is_elsewhere(store: &str, owner: &str, home: &str) -> StateError {
    StateError::new(format!("{store} holds states of the checkpoint \"{owner}\", which is kept in {home}"))
        .help("name that store in the `checkpoint` statement, or give this program's checkpoint another `name:`")
}

pub fn owned_by_another(store: &str, state: &str, owner: &str) -> StateError {
    StateError::new(format!("the state `{state}` in {store} is owned by the program whose checkpoint is \"{owner}\""))
        .help("other programs may only read it; write to a state of another name")
}

pub fn foreign_table(store: &str, state: &str) -> StateError {
    StateError::new(format!("{store} already has a table `{state}`, which trq did not create"))
        .help("give the state another name, or rename the table")
}

pub fn target_changed(target: &str, txid: u64) -> StateError {
    StateError::new(format!("txid {txid} is still pending for {target}, which the program no longer writes"))
        .help("run the program once as it was, to finish that commit, and then change it")
}

pub fn changed(store: &str, state: &State, stored: &StateSchema) -> StateError {
    let message = match state.role {
        Role::Window => format!("a window has changed since its open windows were saved in {store}"),
        _ => format!("the state `{}` in {store} no longer matches the program", state.name),
    };
    let error = StateError::new(message)
        .help(format!("stored:  {}", describe(stored, &state.schema)))
        .help(format!("program: {}", describe(&state.schema, stored)));
    match state.role {
        Role::Window => error.help("`--accept-change` discards the open windows, and goes on with the new ones"),
        Role::Written => error.help("change the program back, or give the state another name").help(START_AGAIN),
        Role::Read | Role::Table => error,
    }
}

/// Hidden fields are shown only where nothing else differs.
fn describe(schema: &StateSchema, other: &StateSchema) -> String {
    let record = |fields: &[Field]| Type::record(fields.to_vec());
    let mut text = format!("key: {}, value: {}", record(&schema.keys), record(&schema.values));
    if !schema.definition.is_empty() {
        text = format!("{} ({text})", schema.definition);
    }
    if (&schema.keys, &schema.values, &schema.definition) == (&other.keys, &other.values, &other.definition) {
        text += &format!(", computed through {}", record(&schema.hidden));
    }
    text
}

/// The state has none of the batches after `since`.
pub fn misses_rows(state: &State, since: u64, txid: u64) -> StateError {
    let subject = if state.role == Role::Window { "a window".into() } else { format!("the state `{}`", state.name) };
    let message = match since {
        0 => format!("{subject} is new, and would miss the rows already read, up to txid {txid}"),
        _ => format!(
            "{subject} was left out of the program after txid {since}, and has missed the rows up to txid {txid}"
        ),
    };
    StateError::new(message)
        .help("`--accept-change` goes on from here without those rows")
        .help(IF_ANOTHER_PROGRAM)
        .help(START_AGAIN)
}
