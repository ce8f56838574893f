//! `trq explain`.

use clap::{Args, ValueEnum};

use super::program::{ProgramArguments, Text};
use crate::explain;
use crate::runtime::Error;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
    /// Which plan to show
    #[arg(long, default_value = "physical")]
    plan: Which,
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Which {
    /// As the program is written
    Logical,
    /// After the rules
    Optimized,
    /// In stages, as it runs
    Physical,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn explain(arguments: &Arguments, text: &Text) -> Result<(), Error> {
    let program = arguments.program.compile(text)?;
    let physical = program.physical(&|rule| arguments.program.is_enabled(rule));
    let logical = match arguments.plan {
        Which::Logical => Some(&program.logical),
        Which::Optimized => Some(&physical.plan),
        Which::Physical => None,
    };
    super::print(&match arguments.format {
        Format::Text => logical.map_or_else(|| explain::physical_text(&physical), explain::logical_text),
        Format::Json => {
            format!("{:#}\n", logical.map_or_else(|| explain::physical_json(&physical), explain::logical_json))
        }
    })
}
