//! `trq check`.

use clap::Args;

use super::program::ProgramArguments;
use super::report;
use crate::runtime::{Error, ProgramText};
use crate::{explain, laws};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
}

pub fn check(arguments: &Arguments, text: &ProgramText) -> Result<(), Error> {
    let program = arguments.program.compile(text)?;
    report::warnings(&laws::warnings(&program.logical), text);
    let mut output = String::new();
    for table in &program.tables {
        output += &explain::sources_text(&table.plan);
    }
    output += &explain::sources_text(&program.logical);
    output += &explain::outputs_text(&program.logical);
    for query in &program.queries {
        output += &explain::fields_text(&query.title(), query.sample.as_ref());
    }
    super::print_report(&output)
}
