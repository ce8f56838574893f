//! `trq status`.

use clap::Args;

use super::program::ProgramArguments;
use crate::runtime::{self, Error, Program, ProgramText};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
}

pub fn status(arguments: &Arguments, text: &ProgramText) -> Result<(), Error> {
    let program = Program::compile(&arguments.program.parse(text)?)?;
    let status = runtime::status(&program)?;
    super::print_report(&text.secrets.hide(&status))
}
