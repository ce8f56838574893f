//! `trq check`.

use clap::Args;

use super::program::ProgramArguments;
use super::report;
use crate::runtime::{self, Error, ProgramText};
use crate::support::diagnostic::{Diagnostic, counted};
use crate::{explain, laws};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
    /// Exit with 1 if there is any warning
    #[arg(long, overrides_with = "strict")]
    strict: bool,
}

pub fn check(arguments: &Arguments, text: &ProgramText) -> Result<(), Error> {
    let program = arguments.program.compile(text)?;
    let warnings =
        [laws::warnings(&program.logical), runtime::preflight(&program, &arguments.program.rules())].concat();
    report::warnings(&warnings, text);
    let mut output = String::new();
    for table in &program.tables {
        output += &explain::sources_text(&table.plan);
    }
    output += &explain::sources_text(&program.logical);
    output += &explain::outputs_text(&program.logical);
    for query in &program.queries {
        output += &explain::fields_text(&query.title(), query.sample.as_ref());
    }
    let printed = super::print_report(&output);
    let count = program.warnings.len() + warnings.len();
    if arguments.strict && count > 0 {
        return Err(Error::Data(Diagnostic::new(format!("{}, and `--strict` allows none", counted(count, "warning")))));
    }
    printed
}
