//! `trq forget`: deleting one key of a state. No source is opened.

use super::catalog::LiveCatalog;
use super::{Error, Stores};
use crate::bind::{self, Parsed};
use crate::checkpoint::{self, committed};
use crate::plan::state::State;
use crate::support::diagnostic::{Diagnostic, name_list};

/// `key` has a text for each of the state's keys. Says whether the state had that key.
pub fn forget(parsed: &Parsed, name: &str, key: &[String]) -> Result<bool, Error> {
    let Stores { checkpoint, states } = Stores::of(parsed)?;
    let Some(state) = states.iter().find(|state| state.name == name) else {
        let names = || states.iter().map(|state| state.name.as_str());
        let mut error = Diagnostic::new(format!("the program writes no state `{name}`")).suggest(name, names());
        if !states.is_empty() {
            error = error.help(format!("it writes {}", name_list(names())));
        }
        return Err(Error::wrong_program(error));
    };
    let Some(checkpoint) = checkpoint else {
        let message = format!("`{name}` is in memory and has no checkpoint, so it is empty outside a run");
        return Err(Error::wrong_program(Diagnostic::new(message)));
    };
    let Some(schema) = committed::schema(Some(&checkpoint), state)? else { return Ok(false) };
    let state = State { schema, ..state.clone() };
    let key = bind::bind_key(parsed, &state, key, &mut LiveCatalog::default())?;
    Ok(checkpoint::forget(&checkpoint, &state, &key)?)
}
