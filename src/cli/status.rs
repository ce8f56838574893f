//! `trq status`.

use clap::Args;

use super::program::ProgramArguments;
use crate::runtime::{self, Error, Program, ProgramText, Stores};
use crate::support::IoError;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
}

pub fn status(arguments: &Arguments, text: &ProgramText) -> Result<(), Error> {
    let parsed = arguments.program.parse(text)?;
    let status = match Program::compile(&parsed) {
        Err(Error::Io(reason @ (IoError::NoMatch(_) | IoError::NoDataYet(_)))) => {
            Stores::of(&parsed)?.status_without_input(&reason)?
        }
        program => runtime::status(&program?)?,
    };
    super::print_report(&text.secrets.hide(&status))
}
