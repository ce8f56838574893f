//! `trq explain`.

use std::sync::Arc;

use clap::{Args, ValueEnum};

use super::cluster::{ClusterArguments, DistributedCommand};
use super::program::ProgramArguments;
use crate::cluster::Link;
use crate::explain;
use crate::runtime::{self, Error, ExplainFormat, ExplainOptions, PlanKind, ProgramText};
use crate::support::printable::printable;

/// The width of `--trace` in a pipe or a file.
const DEFAULT_TRACE_COLUMNS: usize = 100;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
    #[command(flatten)]
    pub cluster: ClusterArguments,
    /// Which plan to show
    #[arg(long, default_value = "physical")]
    plan: Plan,
    #[arg(long, default_value = "text")]
    format: Format,
    /// Show each rule that fired, with the change that it made
    #[arg(long)]
    trace: bool,
    /// Run the program, discarding its output, and show rows, time and memory
    #[arg(long)]
    analyze: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Plan {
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
    Dot,
    Mermaid,
}

impl Arguments {
    fn options(&self) -> ExplainOptions {
        let plan = match self.plan {
            Plan::Logical => PlanKind::Logical,
            Plan::Optimized => PlanKind::Optimized,
            Plan::Physical => PlanKind::Physical,
        };
        let format = match self.format {
            Format::Text => ExplainFormat::Text,
            Format::Json => ExplainFormat::Json,
            Format::Dot => ExplainFormat::Dot,
            Format::Mermaid => ExplainFormat::Mermaid,
        };
        ExplainOptions { plan, format, trace: self.trace, analyze: self.analyze }
    }
}

pub fn explain(arguments: &Arguments, text: &ProgramText) -> Result<(), Error> {
    if !arguments.analyze {
        return print_plans(arguments, text, None);
    }
    arguments.options().validate()?;
    let parsed = arguments.program.parse(text)?;
    let command = DistributedCommand {
        name: "explain",
        program: &arguments.program,
        cluster: &arguments.cluster,
        parsed: &parsed,
        control: &Arc::default(),
        restarts: None,
        on_join: &|| {},
    };
    command.run(text, |link| print_plans(arguments, text, link))
}

fn print_plans(arguments: &Arguments, text: &ProgramText, link: Option<&Link>) -> Result<(), Error> {
    let mut program = arguments.program.compile(text)?;
    program.gather_all_statistics();
    let (rules, options) = (arguments.program.rules(), arguments.options());
    let (topology, settings) = (arguments.cluster.topology()?, arguments.cluster.settings(&arguments.program));
    let mut plans = runtime::explain(&program, &rules, options, topology, &runtime::peek_on_stderr, settings, link)?;
    if options.format == ExplainFormat::Text {
        plans = fit_to_terminal(plans, options.trace);
    }
    super::print_report(&plans)
}

/// Without a terminal, only a trace is wrapped, so that scripts find each operator on one line.
fn fit_to_terminal(text: String, has_trace: bool) -> String {
    let columns = match terminal_size::terminal_size_of(std::io::stdout()) {
        Some((width, _)) => usize::from(width.0),
        None if has_trace => DEFAULT_TRACE_COLUMNS,
        None => return text,
    };
    // Escapes take columns too.
    explain::wrap(&printable(&text), columns)
}
