//! `trq explain`.

use clap::{Args, ValueEnum};

use super::program::{ProgramArguments, Text};
use crate::diagnostic::Diagnostic;
use crate::explain::{self, Trace, View};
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
    let program = arguments.program.compile(text)?;
    let mut trace = arguments.trace.then(|| Trace::new(&program.logical));
    let physical = program.physical_traced(&|rule| arguments.program.is_enabled(rule), &mut |rule, plan| {
        trace.iter_mut().for_each(|trace| trace.record(rule, plan));
    });
    let profile = arguments.analyze.then(|| program.analyze(&physical)).transpose()?;
    let view = View {
        plan: if arguments.plan == Which::Logical { &program.logical } else { &physical.plan },
        physical: (arguments.plan == Which::Physical).then_some(&physical),
        profile: profile.as_ref(),
        trace: trace.as_ref(),
    };
    super::print(&match arguments.format {
        Format::Text => explain::text(&view),
        Format::Json => explain::json(&view),
        Format::Dot => explain::dot(&view),
        Format::Mermaid => explain::mermaid(&view),
    })
}
