//! `trq rewind`.

use clap::Args;

use super::program::ProgramArguments;
use super::report;
use crate::compute::parse::parse_timestamp;
use crate::runtime::{self, Error, Program, ProgramText};
use crate::support::diagnostic::Diagnostic;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
    /// Such as 2024-01-31T10:00:00Z. It is in UTC if it has no offset
    time: Option<String>,
}

impl Arguments {
    /// With `-e`, what stands where the file would is the time.
    pub fn reassign_positionals(&mut self) {
        if self.time.is_none() {
            self.time = self.program.take_spare_positional();
        }
    }
}

pub fn rewind(arguments: &Arguments, text: &ProgramText) -> Result<(), Error> {
    let wrong = |message: String| {
        Error::wrong_program(Diagnostic::new(message).help("write it as in 2024-01-31T10:00:00Z, or as a date"))
    };
    let Some(written) = &arguments.time else {
        return Err(wrong("say which time to go back to: trq rewind PROGRAM TIME".into()));
    };
    let time = parse_timestamp(written.as_bytes()).ok_or_else(|| wrong(format!("{written:?} is not a time")))?;
    let program = Program::compile(&arguments.program.parse(text)?)?;
    let outcome = runtime::rewind(&program, time, arguments.program.settings(1))?;
    for note in &outcome.notes {
        report::note(note, text);
    }
    if let Some(warning) = &outcome.warning {
        report::warning(warning, text);
    }
    Ok(())
}
