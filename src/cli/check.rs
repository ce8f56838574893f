//! `trq check`.

use clap::Args;

use super::program::{ProgramArguments, Text};
use super::report;
use crate::bind::Query;
use crate::runtime::Error;
use crate::{explain, laws};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
}

pub fn check(arguments: &Arguments, text: &Text) -> Result<(), Error> {
    let program = arguments.program.compile(text)?;
    laws::warnings(&program.logical).iter().for_each(|warning| report::warning(warning, text));
    let query = |query: &Query| explain::fields_text(&query.title(), query.sample.as_ref());
    let plans = program.tables.iter().map(|table| &table.plan).chain([&program.logical]);
    let sources: String = plans.map(explain::sources_text).collect();
    super::print(
        &(sources + &explain::outputs_text(&program.logical) + &program.queries.iter().map(query).collect::<String>()),
    )
}
