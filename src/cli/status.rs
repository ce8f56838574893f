//! `trq status`.

use clap::Args;

use super::program::{ProgramArguments, Text};
use crate::runtime::{self, Error, Program};
use crate::support::secrets::hide;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
}

pub fn status(arguments: &Arguments, text: &Text) -> Result<(), Error> {
    super::print(&hide(&runtime::status(&Program::compile(&arguments.program.parse(text)?)?)?))
}
