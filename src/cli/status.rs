//! `trq status`.

use clap::Args;

use super::program::ProgramArguments;
use crate::runtime::{self, Error, ProgramText};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
}

pub fn status(arguments: &Arguments, text: &ProgramText) -> Result<(), Error> {
    let status = runtime::status(&arguments.program.parse(text)?)?;
    super::print_report(&text.secrets.hide(&status))
}
