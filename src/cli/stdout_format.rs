//! The flag that chooses the format of standard output.

use std::io::IsTerminal;

use clap::{Args, ValueEnum};

use crate::sinks::StdoutFormat;

#[derive(Args)]
pub struct StdoutFormatArgument {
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

impl StdoutFormatArgument {
    pub fn chosen(&self) -> StdoutFormat {
        match self.format {
            None if std::io::stdout().is_terminal() => StdoutFormat::Table,
            Some(Format::Table) => StdoutFormat::Table,
            None | Some(Format::Csv) => StdoutFormat::Csv,
            Some(Format::Tsv) => StdoutFormat::Tsv,
            Some(Format::Jsonl) => StdoutFormat::Jsonl,
            Some(Format::Arrow) => StdoutFormat::Arrow,
        }
    }
}
