//! The `trq` command: a thin front on `runtime`, with a file for each subcommand.
//!
//! A subcommand is a clap `Arguments` struct and one function, which gets the program's text and returns a `Result`.
//! This module reads the text, starts the threads, and turns an error into a message and an exit status.
//!
//! All that belongs to the process as a whole is here and nowhere below: the terminal, signals, child processes and
//! exiting. A doc comment on a flag is its `--help`.

mod allocator;
mod check;
mod cluster;
mod completions;
mod describe;
mod examples;
mod explain;
mod fmt;
mod forget;
mod launch;
mod lsp;
mod program;
mod progress;
mod query;
mod report;
mod reset;
mod restart;
mod rewind;
mod run;
mod signals;
mod status;
mod stdout_format;
mod test;
mod tls;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{Parser, Subcommand};

use crate::runtime::{self, Error, ProgramText};
use crate::support::IoError;
use crate::support::printable::printable;
use crate::support::secrets::mask_passwords;
use program::ProgramArguments;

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
    /// Compile the program, print each output's fields and types, and warn of what a run would refuse
    #[command(after_help = examples::CHECK)]
    Check(check::Arguments),
    /// Run the programs' tests, and compare their plans and rows with snapshots
    #[command(after_help = examples::TEST)]
    Test(test::Arguments),
    /// Print each field's type, nulls, distinct count, and least, greatest and commonest values
    #[command(after_help = examples::DESCRIBE)]
    Describe(describe::Arguments),
    /// Run a query against the committed state
    #[command(after_help = examples::QUERY)]
    Query(query::Arguments),
    /// Print the last txid, each source's position and backlog, each watermark, and each state's size
    #[command(after_help = examples::STATUS)]
    Status(status::Arguments),
    /// Delete the program's checkpoint and states
    #[command(after_help = examples::RESET)]
    Reset(reset::Arguments),
    /// Set the saved watermarks back to a time, after a row with a wrong clock
    #[command(after_help = examples::REWIND)]
    Rewind(rewind::Arguments),
    /// Delete one key from a state, between runs
    #[command(after_help = examples::FORGET)]
    Forget(forget::Arguments),
    /// Format programs, keeping their comments
    #[command(after_help = examples::FMT)]
    Fmt(fmt::Arguments),
    /// Serve an editor, as a language server on standard input and output
    #[command(after_help = examples::LSP)]
    Lsp(lsp::Arguments),
    /// Print a script that lets a shell complete trq's commands and flags
    #[command(after_help = examples::COMPLETIONS)]
    Completions(completions::Arguments),
}

/// Runs the command line of this process, and gives its exit status.
pub fn main() -> ExitCode {
    ExitCode::from(run_command_line(std::env::args_os()))
}

/// As [`main`], in a process that an interpreter runs. `script` has the path of the script that was started, and then the
/// command's arguments.
pub fn main_in_script(interpreter: OsString, script: Vec<OsString>) -> u8 {
    launch::set_interpreted(interpreter, script.clone());
    let status = run_command_line(std::iter::once("trq".into()).chain(script.into_iter().skip(1)));
    // Only a Rust executable does this when it ends.
    let _ = std::io::stdout().flush();
    status
}

fn run_command_line(arguments: impl Iterator<Item = OsString>) -> u8 {
    signals::ignore_file_size_signal();
    match Cli::try_parse_from(arguments).unwrap_or_else(|error| without_secrets(error).exit()).command {
        Command::Run(arguments) if launch::is_child() => {
            cluster::run_as_child("run", &arguments.program, &arguments.cluster)
        }
        Command::Explain(arguments) if launch::is_child() => {
            cluster::run_as_child("explain", &arguments.program, &arguments.cluster)
        }
        Command::Run(arguments) => with_program(&arguments.program, |text| run::run(&arguments, text)),
        Command::Explain(arguments) => with_program(&arguments.program, |text| explain::explain(&arguments, text)),
        Command::Check(arguments) => with_program(&arguments.program, |text| check::check(&arguments, text)),
        Command::Query(mut arguments) => {
            arguments.reassign_positionals();
            with_program(&arguments.program, |text| query::query(&arguments, text))
        }
        Command::Status(arguments) => with_program(&arguments.program, |text| status::status(&arguments, text)),
        Command::Reset(arguments) => with_program(&arguments.program, |text| reset::reset(&arguments, text)),
        Command::Rewind(mut arguments) => {
            arguments.reassign_positionals();
            with_program(&arguments.program, |text| rewind::rewind(&arguments, text))
        }
        Command::Forget(mut arguments) => {
            arguments.reassign_positionals();
            with_program(&arguments.program, |text| forget::forget(&arguments, text))
        }
        Command::Fmt(arguments) => with_threads(Some(1), || fmt::fmt(&arguments)),
        // On one thread, a test's rows are the same on every machine.
        Command::Test(arguments) => with_threads(Some(1), || test::test(&arguments)),
        Command::Describe(arguments) => with_threads(None, || describe::describe(&arguments)),
        Command::Lsp(arguments) => with_threads(None, || lsp::lsp(&arguments)),
        Command::Completions(arguments) => match completions::completions(&arguments) {
            Ok(()) => report::SUCCESS,
            Err(error) => report::failure_without_program(&error),
        },
    }
}

/// Clap quotes the argument that it refuses, and a param's value may be a password.
fn without_secrets(mut error: clap::Error) -> clap::Error {
    let is_param =
        matches!(error.get(ContextKind::InvalidArg), Some(ContextValue::String(flag)) if flag.starts_with("--param"));
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue] {
        let Some(ContextValue::String(quoted)) = error.get(kind) else { continue };
        let hides_all = is_param && kind == ContextKind::InvalidValue && !quoted.is_empty();
        let shown = if hides_all { "…".to_owned() } else { mask_passwords(quoted).into_owned() };
        error.insert(kind, ContextValue::String(shown));
    }
    error
}

/// For a command that reports its own errors, and returns its exit status.
fn with_threads(threads: Option<usize>, command: impl FnOnce() -> u8 + Send) -> u8 {
    runtime::on_threads(threads, command).unwrap_or_else(|error| report::failure_without_program(&error))
}

/// Reads the program, runs the command on the threads that were asked for, and returns the exit status.
fn with_program(program: &ProgramArguments, command: impl FnOnce(&ProgramText) -> Result<(), Error> + Send) -> u8 {
    let text = match program.read() {
        Ok(text) => text,
        Err(error) => return report::failure_without_program(&error),
    };
    report::note_outages(&text);
    allocator::fit_to_limit(program.settings(1).memory_limit);
    match runtime::on_threads(program.threads(), || command(&text)).flatten() {
        Ok(()) => report::SUCCESS,
        Err(error) => report::failure(&error, &text),
    }
}

/// Prints text that quotes the names of fields or files.
fn print_report(text: &str) -> Result<(), Error> {
    print(&printable(text))
}

fn print(text: &str) -> Result<(), Error> {
    std::io::stdout().write_all(text.as_bytes()).map_err(|source| match source.kind() {
        std::io::ErrorKind::BrokenPipe => IoError::ClosedPipe.into(),
        _ => IoError::System { action: "write", path: "standard output".into(), source }.into(),
    })
}
