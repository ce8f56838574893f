//! `trq forget`.

use clap::Args;

use super::program::ProgramArguments;
use super::report;
use crate::runtime::{self, Error, ProgramText};
use crate::support::diagnostic::Diagnostic;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
    /// The state's name, and then a value for each of its keys. Put `--` before one that starts with `-`
    #[arg(value_name = "STATE KEY", allow_negative_numbers = true)]
    words: Vec<String>,
}

impl Arguments {
    /// With `-e`, what stands where the file would is the state's name.
    pub fn reassign_positionals(&mut self) {
        if let Some(name) = self.program.take_spare_positional() {
            self.words.insert(0, name);
        }
    }
}

pub fn forget(arguments: &Arguments, text: &ProgramText) -> Result<(), Error> {
    let Some((state, key)) = arguments.words.split_first() else {
        return Err(Error::wrong_program(Diagnostic::new("say what to delete: trq forget PROGRAM STATE KEY…")));
    };
    let parsed = arguments.program.parse(text)?;
    if runtime::forget(&parsed, state, key)? {
        report::note(&format!("deleted the key from `{state}`"), text);
    } else {
        report::note(&format!("`{state}` has no such key, so nothing was deleted"), text);
    }
    Ok(())
}
