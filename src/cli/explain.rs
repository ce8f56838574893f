//! `trq explain`.

use clap::{Args, ValueEnum};

use super::cluster::{ClusterArguments, Work};
use super::program::{ProgramArguments, Text};
use crate::cluster::Link;
use crate::explain::{self, Trace, View};
use crate::lower;
use crate::plan::Plan;
use crate::plan::physical::PhysicalPlan;
use crate::runtime::{self, Error};
use crate::support::diagnostic::Diagnostic;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub program: ProgramArguments,
    #[command(flatten)]
    pub cluster: ClusterArguments,
    /// Which plan to show
    #[arg(long, default_value = "physical")]
    plan: Which,
    #[arg(long, default_value = "text")]
    format: Format,
    /// Show each rule that fired, with the change that it made
    #[arg(long)]
    trace: bool,
    /// Run the program, discarding its output, and show rows, bytes and time
    #[arg(long)]
    analyze: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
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
    Dot,
    Mermaid,
}

pub fn explain(arguments: &Arguments, text: &Text) -> Result<(), Error> {
    if arguments.analyze && arguments.plan == Which::Logical {
        let error = Diagnostic::new("--analyze measures the plan that runs, which the logical plan is not");
        return Err(Error::Program(vec![
            error.help("to measure the plan as it is written, add --no-optimize instead"),
        ]));
    }
    if !arguments.analyze {
        return show(arguments, text, None);
    }
    let (parsed, control) = (&*arguments.program.parse(text)?, &Default::default());
    let work = Work { name: "explain", program: &arguments.program, parsed, control };
    arguments.cluster.share(&work, text, |link| show(arguments, text, link))
}

fn show(arguments: &Arguments, text: &Text, link: Option<&Link>) -> Result<(), Error> {
    let program = arguments.program.compile(text)?;
    let mut trace = arguments.trace.then(|| Trace::new(&program.logical));
    let rules = arguments.program.rules();
    let physical = rules.physical_traced(program.logical.clone(), &mut |rule, plan| {
        trace.iter_mut().for_each(|trace| trace.record(rule, plan));
    });
    let physical = lower::distribute(physical, arguments.cluster.count()?);
    let profile = arguments
        .analyze
        .then(|| runtime::analyze(&program, &physical, &rules, arguments.cluster.settings(&arguments.program), link))
        .transpose()?;
    let view =
        View { profile: profile.as_ref(), trace: trace.as_ref(), ..arguments.plan.view(&program.logical, &physical) };
    let side_plans: Vec<_> =
        program.side_plans().map(|(title, plan)| (title, plan, rules.physical(plan.clone()))).collect();
    let sides: Vec<(&str, View)> = side_plans
        .iter()
        .map(|(title, logical, physical)| (title.as_str(), arguments.plan.view(logical, physical)))
        .collect();
    super::print(&match arguments.format {
        Format::Text => explain::text(&view, &sides),
        Format::Json => explain::json(&view, &sides),
        Format::Dot => explain::dot(&view),
        Format::Mermaid => explain::mermaid(&view),
    })
}

impl Which {
    fn view<'a>(self, logical: &'a Plan, physical: &'a PhysicalPlan) -> View<'a> {
        match self {
            Which::Logical => View::of(logical),
            Which::Optimized => View::of(&physical.plan),
            Which::Physical => View { physical: Some(physical), ..View::of(&physical.plan) },
        }
    }
}
