//! `trq check`.

use clap::Args;

use super::program::{ProgramArguments, Text};
use crate::explain;
use crate::runtime::Error;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
}

pub fn check(arguments: &Arguments, text: &Text) -> Result<(), Error> {
    super::print(&explain::outputs_text(&arguments.program.compile(text)?.logical))
}
