//! The `trq` command: one file for each subcommand, `examples` for their help, and `report` and `progress` for what
//! goes to standard error.

mod check;
mod cluster;
mod completions;
mod examples;
mod explain;
mod fmt;
mod format;
mod launch;
mod program;
mod progress;
mod query;
mod report;
mod reset;
mod run;
mod signals;
mod status;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::runtime::{self, Error};
use crate::support::IoError;
use program::ProgramArguments;
pub use program::Text;
pub use report::{failure_text, note_text, warning_text};

#[derive(Parser)]
#[command(name = "trq", version, about = "Count, group and reshape the rows of files, on every core")]
#[command(after_help = examples::TRQ)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run every pipeline until its input ends
    #[command(after_help = examples::RUN)]
    Run(run::Arguments),
    /// Print the plan, without running it
    #[command(after_help = examples::EXPLAIN)]
    Explain(explain::Arguments),
    /// Compile the program, and print each output's fields and types
    #[command(after_help = examples::CHECK)]
    Check(check::Arguments),
    /// Run a query against the committed state
    #[command(after_help = examples::QUERY)]
    Query(query::Arguments),
    /// Print the last txid, each source's position and backlog, and each state's size
    #[command(after_help = examples::STATUS)]
    Status(status::Arguments),
    /// Delete the program's checkpoint and states
    #[command(after_help = examples::RESET)]
    Reset(reset::Arguments),
    /// Format programs, keeping their comments
    #[command(after_help = examples::FMT)]
    Fmt(fmt::Arguments),
    /// Print a script that lets a shell complete trq's commands and flags
    #[command(after_help = examples::COMPLETIONS)]
    Completions(completions::Arguments),
}

/// Runs the command line of this process, and gives its exit status.
pub fn main() -> ExitCode {
    signals::outlive_file_size_limit();
    crate::support::outage::tell_through(report::note);
    ExitCode::from(match Cli::parse().command {
        Command::Run(arguments) => cluster::as_child("run", &arguments.program, &arguments.cluster)
            .unwrap_or_else(|| on_program(&arguments.program, |text| run::run(&arguments, text))),
        Command::Explain(arguments) => cluster::as_child("explain", &arguments.program, &arguments.cluster)
            .unwrap_or_else(|| on_program(&arguments.program, |text| explain::explain(&arguments, text))),
        Command::Check(arguments) => on_program(&arguments.program, |text| check::check(&arguments, text)),
        Command::Query(mut arguments) => {
            arguments.sort_positionals();
            on_program(&arguments.program, |text| query::query(&arguments, text))
        }
        Command::Status(arguments) => on_program(&arguments.program, |text| status::status(&arguments, text)),
        Command::Reset(arguments) => on_program(&arguments.program, |text| reset::reset(&arguments, text)),
        Command::Fmt(arguments) => runtime::on_threads(Some(1), || fmt::fmt(&arguments)).unwrap_or_else(failure),
        Command::Completions(arguments) => completions::completions(&arguments).map_or_else(failure, |()| 0),
    })
}

fn on_program(program: &ProgramArguments, command: impl FnOnce(&Text) -> Result<(), Error> + Send) -> u8 {
    program.read().map_or_else(failure, |text| {
        let outcome = runtime::on_threads(program.threads.map(usize::from), || command(&text));
        outcome.flatten().map_or_else(|error| report::failure(&error, &text), |()| 0)
    })
}

/// Reports an error that points into no program.
fn failure(error: Error) -> u8 {
    report::failure(&error, &Text::default())
}

fn print(text: &str) -> Result<(), Error> {
    std::io::stdout().write_all(text.as_bytes()).map_err(|source| match source.kind() {
        std::io::ErrorKind::BrokenPipe => IoError::ClosedPipe.into(),
        _ => IoError::System { action: "write", path: "standard output".into(), source }.into(),
    })
}
