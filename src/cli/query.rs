//! `trq query`.

use clap::Args;

use super::program::ProgramArguments;
use super::report;
use super::stdout_format::StdoutFormatArgument;
use crate::runtime::{self, Error, ProgramText, QueryRequest};
use crate::support::diagnostic::Diagnostic;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
    /// The query's name, and then its arguments. Put `--` before one that starts with `-`
    #[arg(value_name = "NAME [ARG]", allow_negative_numbers = true)]
    words: Vec<String>,
    #[command(flatten)]
    format: StdoutFormatArgument,
}

impl Arguments {
    /// With `-e`, what stands where the file would is the query's name.
    pub fn reassign_positionals(&mut self) {
        if let Some(name) = self.program.take_spare_positional() {
            self.words.insert(0, name);
        }
    }
}

pub fn query(arguments: &Arguments, text: &ProgramText) -> Result<(), Error> {
    let Some(request) = QueryRequest::from_words(&arguments.words) else {
        return Err(Error::wrong_program(Diagnostic::new("say which query to run: trq query PROGRAM NAME [ARG…]")));
    };
    runtime::answer_from_store(
        &arguments.program.parse(text)?,
        &request,
        &arguments.program.rules(),
        arguments.program.settings(1),
        &arguments.format.chosen(),
        &|warning| report::warning(warning, text),
    )
}
