//! `trq query`.

use clap::Args;

use super::format::FormatArgument;
use super::program::{ProgramArguments, Text};
use super::report;
use crate::runtime::{self, Error, Request};
use crate::support::diagnostic::Diagnostic;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
    /// The query's name, and then its arguments. Put `--` before one that starts with `-`
    #[arg(value_name = "NAME [ARG]", allow_negative_numbers = true)]
    words: Vec<String>,
    #[command(flatten)]
    format: FormatArgument,
}

impl Arguments {
    /// With `-e`, what stands where the file would is the query's name.
    pub fn sort_positionals(&mut self) {
        self.words.splice(..0, self.program.take_spare_positional());
    }
}

pub fn query(arguments: &Arguments, text: &Text) -> Result<(), Error> {
    let Some((query, rest)) = arguments.words.split_first() else {
        return Err(Error::Program(vec![Diagnostic::new("say which query to run: trq query PROGRAM NAME [ARG…]")]));
    };
    let (program, request) = (&arguments.program, Request { query: query.clone(), arguments: rest.to_vec() });
    let warn = |warning: &Diagnostic| report::warning(warning, text);
    runtime::answer_from_store(
        &program.parse(text)?,
        &request,
        &program.rules(),
        program.settings(),
        &arguments.format.chosen(),
        &warn,
    )
}
