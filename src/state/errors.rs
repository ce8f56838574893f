//! The error of states and checkpoints, and the messages that several stores share.

use crate::data::{Field, Type};
use crate::plan::state::{Role, State, StateSchema};
use crate::support::IoError;

pub type Result<T> = std::result::Result<T, StateError>;

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    /// A store failed, or what it holds does not allow this run.
    #[error("{message}")]
    Store { message: String, help: Vec<String> },
    /// A store's server cannot be reached for now. A run that has started tries again.
    #[error("{0}")]
    Unreachable(String),
    #[error(transparent)]
    Io(#[from] IoError),
}

impl StateError {
    pub fn new(message: impl Into<String>) -> StateError {
        StateError::Store { message: message.into(), help: Vec::new() }
    }

    /// An error with the same message and help. It stands in for `Clone`, which the system's errors lack.
    pub fn duplicate(&self) -> StateError {
        let help = match self {
            StateError::Store { help, .. } => help.clone(),
            StateError::Unreachable(_) | StateError::Io(_) => Vec::new(),
        };
        StateError::Store { message: self.to_string(), help }
    }

    /// Adds a line of help to a [`StateError::Store`] that does not have that line yet.
    pub fn help(mut self, line: impl Into<String>) -> StateError {
        let line = line.into();
        if let StateError::Store { help, .. } = &mut self
            && !help.contains(&line)
        {
            help.push(line);
        }
        self
    }
}

/// The server has lost something since it was staged, as it may in a restart.
pub fn staged_changes_missing(store: &str) -> StateError {
    StateError::new(format!("{store} no longer has the changes that another process has put there"))
        .help("run again; the batch was not committed to it, and nothing is lost")
}

pub const START_AGAIN: &str = "`trq reset` deletes the checkpoint and its states, so that the next run starts again; move its output files away first";
pub const IF_ANOTHER_PROGRAM: &str =
    "if this is another program, give it a checkpoint of its own, or a `name:` in this one";

pub fn already_running(store: &str, owner: &str) -> StateError {
    StateError::new(format!("another run is using the checkpoint \"{owner}\" in {store}, and holds its lock"))
        .help("wait for it to end; `trq query` and `trq status` work meanwhile")
        .help(IF_ANOTHER_PROGRAM)
}

pub fn write_conflict(store: &str) -> StateError {
    StateError::new(format!("{store} has been changed by another run or restored, so this run cannot commit to it"))
}

pub fn newer_format(store: &str, found: i64, known: i64) -> StateError {
    StateError::new(format!("{store} is in format version {found}, which is newer than this trq's version {known}"))
        .help("use the release of trq that wrote it, or a later one")
}

/// `what` names the table, key or row that cannot be read.
pub fn damaged(store: &str, what: &str) -> StateError {
    StateError::new(format!("{store} is damaged: {what} holds something that trq did not write"))
        .help("restore it from a backup, with the program's other stores")
        .help(START_AGAIN)
}

pub fn state_missing(store: &str, state: &str) -> StateError {
    StateError::new(format!("the state `{state}` is missing from {store}, which was deleted, emptied or replaced"))
        .help("put it back as the last run left it")
        .help(START_AGAIN)
}

pub fn values_missing(log: &str) -> StateError {
    StateError::new(format!("a state is damaged: some of the values that it keeps in `{log}` are missing"))
        .help("restore its store from a backup, with the program's other stores")
        .help(START_AGAIN)
}

pub fn held_rows_damaged() -> StateError {
    StateError::new("the checkpoint is damaged: the rows that an operator holds cannot be read")
        .help("restore its store from a backup, with the program's other stores")
        .help(START_AGAIN)
}

pub fn owned_by_another(store: &str, state: &str, owner: &str) -> StateError {
    StateError::new(format!("the state `{state}` in {store} is owned by the program whose checkpoint is \"{owner}\""))
        .help("other programs may only read it; write to a state of another name")
}

pub fn schema_changed(store: &str, state: &State, stored: &StateSchema) -> StateError {
    let message = match state.role {
        Role::Window => format!("a window has changed since its open windows were saved in {store}"),
        Role::Held => format!("an operator has changed since the rows that it holds were saved in {store}"),
        _ => format!("the state `{}` in {store} no longer matches the program", state.name),
    };
    // The layout of held rows means nothing to a user, and is shown only if nothing else differs.
    let [old, new] = if state.role == Role::Held && stored.definition != state.schema.definition {
        [stored.definition.clone(), state.schema.definition.clone()]
    } else {
        [describe(stored, &state.schema), describe(&state.schema, stored)]
    };
    let error = StateError::new(message).help(format!("stored:  {old}")).help(format!("program: {new}"));
    match state.role {
        Role::Window => error.help("`--accept-change` discards the open windows, and goes on with the new ones"),
        Role::Held => {
            error.help("`--accept-change` discards those rows; to have them given first, change it back and `--drain`")
        }
        Role::Written | Role::Read | Role::Table | Role::ValueLog | Role::Expiry(_) => error,
    }
}

/// Describes `schema`. Its hidden fields are shown only if nothing else differs from `other`.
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
