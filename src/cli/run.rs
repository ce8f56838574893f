//! `trq run`.

use std::io::IsTerminal;

use clap::{Args, ValueEnum};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::program::{ProgramArguments, Text};
use crate::exec::Settings;
use crate::io::write::{self, StdoutFormat};
use crate::runtime::Error;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
    /// The format of standard output [default: table on a terminal, else csv]
    #[arg(long, overrides_with = "format")]
    format: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Csv,
    Tsv,
    Jsonl,
    Arrow,
}

pub fn run(arguments: &Arguments, text: &Text) -> Result<(), Error> {
    let format = match arguments.format {
        None if std::io::stdout().is_terminal() => StdoutFormat::Table,
        Some(Format::Table) => StdoutFormat::Table,
        None | Some(Format::Csv) => StdoutFormat::Csv,
        Some(Format::Tsv) => StdoutFormat::Tsv,
        Some(Format::Jsonl) => StdoutFormat::Jsonl,
        Some(Format::Arrow) => StdoutFormat::Arrow,
    };
    exit_on_signal();
    let program = arguments.program.compile(text)?;
    program.run(&program.physical(&|rule| arguments.program.is_enabled(rule)), format, Settings::default())
}

/// An interrupted run has no whole answer, so it leaves the old output files and nothing beside them.
fn exit_on_signal() {
    let Ok(mut signals) = Signals::new([SIGINT, SIGTERM]) else { return };
    std::thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            write::remove_staged_files();
            std::process::exit(128 + signal);
        }
    });
}
