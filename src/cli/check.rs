//! `trq check`.

use clap::Args;

use super::program::ProgramArguments;
use super::report;
use crate::runtime::{self, Error, ProgramText};
use crate::support::diagnostic::{Diagnostic, counted};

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
    let (output, warnings) = runtime::check(&program, &arguments.program.rules());
    report::warnings(&warnings, text);
    let printed = super::print_report(&output);
    let count = program.warnings.len() + warnings.len();
    if arguments.strict && count > 0 {
        return Err(Error::Data(Diagnostic::new(format!("{}, and `--strict` allows none", counted(count, "warning")))));
    }
    printed
}
