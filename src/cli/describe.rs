//! `trq describe`.

use clap::{Args, ValueHint};

use super::report;
use super::stdout_format::StdoutFormatArgument;
use crate::runtime;

#[derive(Args)]
pub struct Arguments {
    /// A file, a folder or a glob; or a source with its options, such as 'csv("a.dat", header: false)'
    #[arg(value_name = "PATH", value_hint = ValueHint::AnyPath)]
    path: String,
    #[command(flatten)]
    format: StdoutFormatArgument,
}

pub fn describe(arguments: &Arguments) -> u8 {
    let text = match runtime::describing_program(&arguments.path) {
        Ok(text) => text,
        Err(error) => return report::failure_without_program(&error),
    };
    match runtime::describe(&text, &arguments.format.chosen()) {
        Ok(warnings) => {
            report::warnings(&warnings, &text);
            report::SUCCESS
        }
        Err(error) => report::failure(&error, &text),
    }
}
