//! `trq check`.

use clap::Args;

use super::program::{ProgramArguments, Text};
use super::report;
use crate::runtime::Error;
use crate::{explain, laws};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
}

pub fn check(arguments: &Arguments, text: &Text) -> Result<(), Error> {
    let plan = arguments.program.compile(text)?.logical;
    laws::warnings(&plan).iter().for_each(|warning| report::warning(warning, text));
    super::print(&explain::outputs_text(&plan))
}
