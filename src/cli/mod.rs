//! The `trq` command: one file for each subcommand, and `report` for what goes to standard error.

mod check;
mod explain;
mod format;
mod program;
mod query;
mod report;
mod reset;
mod run;
mod signals;
mod status;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::io::IoError;
use crate::runtime::{self, Error};
pub use program::Text;
pub use report::{failure_text, note_text, warning_text};

#[derive(Parser)]
#[command(name = "trq", version, about = "Count, group and reshape the rows of files, on every core")]
#[command(after_help = r#"Examples:
  trq run report.trq --param day=2024-01-31
  trq run -e 'from csv("sales.csv") | group_by city | aggregate total = sum(amount)'
  trq explain report.trq"#)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run every pipeline until its input ends
    Run(run::Arguments),
    /// Print the plan, without running it
    Explain(explain::Arguments),
    /// Compile the program, and print each output's fields and types
    Check(check::Arguments),
    /// Run a query against the committed state
    Query(query::Arguments),
    /// Print the last txid, each source's position and backlog, and each state's size
    Status(status::Arguments),
    /// Delete the program's checkpoint and states
    Reset(reset::Arguments),
}

/// Runs the command line of this process, and gives its exit status.
pub fn main() -> ExitCode {
    let mut command = Cli::parse().command;
    if let Command::Query(arguments) = &mut command {
        arguments.sort_positionals();
    }
    let program = match &command {
        Command::Run(arguments) => &arguments.program,
        Command::Explain(arguments) => &arguments.program,
        Command::Check(arguments) => &arguments.program,
        Command::Query(arguments) => &arguments.program,
        Command::Status(arguments) => &arguments.program,
        Command::Reset(arguments) => &arguments.program,
    };
    let text = match program.read() {
        Ok(text) => text,
        Err(error) => return report::failure(&error, &Text::default()),
    };
    let outcome = runtime::on_threads(program.threads.map(usize::from), || match &command {
        Command::Run(arguments) => run::run(arguments, &text),
        Command::Explain(arguments) => explain::explain(arguments, &text),
        Command::Check(arguments) => check::check(arguments, &text),
        Command::Query(arguments) => query::query(arguments, &text),
        Command::Status(arguments) => status::status(arguments, &text),
        Command::Reset(arguments) => reset::reset(arguments, &text),
    });
    outcome.flatten().map_or_else(|error| report::failure(&error, &text), |()| ExitCode::SUCCESS)
}

fn print(text: &str) -> Result<(), Error> {
    std::io::stdout().write_all(text.as_bytes()).map_err(|source| match source.kind() {
        std::io::ErrorKind::BrokenPipe => IoError::ClosedPipe.into(),
        _ => IoError::System { action: "write", path: "standard output".into(), source }.into(),
    })
}
