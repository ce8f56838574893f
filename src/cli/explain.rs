//! `trq explain`.

use std::sync::Arc;

use clap::{Args, ValueEnum};

use super::cluster::{ClusterArguments, DistributedCommand};
use super::program::ProgramArguments;
use crate::cluster::Link;
use crate::explain::{self, Trace, View};
use crate::lower;
use crate::plan::Plan;
use crate::plan::physical::PhysicalPlan;
use crate::runtime::{self, Error, ProgramText};
use crate::support::diagnostic::Diagnostic;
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
    plan: PlanKind,
    #[arg(long, default_value = "text")]
    format: Format,
    /// Show each rule that fired, with the change that it made
    #[arg(long)]
    trace: bool,
    /// Run the program, discarding its output, and show rows, time and memory
    #[arg(long)]
    analyze: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum PlanKind {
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

pub fn explain(arguments: &Arguments, text: &ProgramText) -> Result<(), Error> {
    if !arguments.analyze {
        return print_plans(arguments, text, None);
    }
    if arguments.plan == PlanKind::Logical {
        let error = Diagnostic::new("--analyze measures the plan that runs, which the logical plan is not");
        return Err(Error::wrong_program(
            error.help("to measure the plan as it is written, add --no-optimize instead"),
        ));
    }
    let parsed = arguments.program.parse(text)?;
    let command = DistributedCommand {
        name: "explain",
        program: &arguments.program,
        cluster: &arguments.cluster,
        parsed: &parsed,
        control: &Arc::default(),
    };
    command.run(text, |link| print_plans(arguments, text, link))
}

fn print_plans(arguments: &Arguments, text: &ProgramText, link: Option<&Link>) -> Result<(), Error> {
    let mut program = arguments.program.compile(text)?;
    program.gather_all_statistics();
    let rules = arguments.program.rules();
    let mut trace = if arguments.trace { Some(Trace::new(&program.logical)) } else { None };
    let physical = rules.physical_traced(program.logical.clone(), &mut |rule, plan| {
        if let Some(trace) = &mut trace {
            trace.record(rule, plan);
        }
    });
    let physical = lower::distribute(physical, arguments.cluster.process_count()?);
    let profile = if arguments.analyze {
        let settings = arguments.cluster.settings(&arguments.program);
        Some(runtime::analyze(&program, &physical, &rules, settings, link)?)
    } else {
        None
    };
    let view =
        View { profile: profile.as_ref(), trace: trace.as_ref(), ..arguments.plan.view(&program.logical, &physical) };

    let side_plans: Vec<_> =
        program.side_plans().map(|(title, logical)| (title, logical, rules.physical(logical.clone()))).collect();
    let side_views: Vec<(&str, View)> = side_plans
        .iter()
        .map(|(title, logical, physical)| (title.as_str(), arguments.plan.view(logical, physical)))
        .collect();
    super::print_report(&match arguments.format {
        Format::Text => fit_to_terminal(explain::text(&view, &side_views), arguments.trace),
        Format::Json => explain::json(&view, &side_views),
        Format::Dot => explain::dot(&view),
        Format::Mermaid => explain::mermaid(&view),
    })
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

impl PlanKind {
    fn view<'a>(self, logical: &'a Plan, physical: &'a PhysicalPlan) -> View<'a> {
        match self {
            PlanKind::Logical => View::of(logical),
            PlanKind::Optimized => View { physical: None, ..View::of_physical(physical) },
            PlanKind::Physical => View::of_physical(physical),
        }
    }
}
