//! The texts of `trq explain` and `trq check`, which the Rust API gives too.

use super::preflight::preflight;
use super::session::analyze;
use super::{Error, Program, Rules};
use crate::cluster::Link;
use crate::exec::{Peeks, Settings};
use crate::explain::{self, Trace, View};
use crate::plan::Plan;
use crate::plan::distribution::Topology;
use crate::plan::physical::PhysicalPlan;
use crate::support::diagnostic::Diagnostic;
use crate::{laws, lower};

/// The flags of `trq explain`. Start from the default, and set fields.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ExplainOptions {
    /// Which plan to show.
    pub plan: PlanKind,
    /// How to write it.
    pub format: ExplainFormat,
    /// Whether to show each rule that fired, with the change that it made.
    pub trace: bool,
    /// Whether to run the program, discarding its output, and show rows, time and memory.
    pub analyze: bool,
}

/// One of a program's plans.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PlanKind {
    /// As the program is written.
    Logical,
    /// After the rules.
    Optimized,
    /// In stages, as it runs.
    #[default]
    Physical,
}

/// A way to write a plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExplainFormat {
    /// For people. The layout may change between releases.
    #[default]
    Text,
    /// For programs.
    Json,
    /// A diagram for Graphviz.
    Dot,
    /// A diagram for Mermaid.
    Mermaid,
}

impl ExplainOptions {
    pub(crate) fn validate(self) -> Result<(), Error> {
        if self.analyze && self.plan == PlanKind::Logical {
            let error = Diagnostic::new("--analyze measures the plan that runs, which the logical plan is not");
            let help = "to measure the plan as it is written, add --no-optimize instead";
            return Err(Error::wrong_program(error.help(help)));
        }
        Ok(())
    }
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

/// The plan for these processes. The last three arguments serve only `analyze`.
pub fn explain(
    program: &Program,
    rules: &Rules,
    options: ExplainOptions,
    topology: Topology,
    peeks: Peeks,
    settings: Settings,
    link: Option<&Link>,
) -> Result<String, Error> {
    let mut trace = if options.trace { Some(Trace::new(&program.logical)) } else { None };
    let physical = rules.physical_traced(program.logical.clone(), &mut |rule, plan| {
        if let Some(trace) = &mut trace {
            trace.record(rule, plan);
        }
    });
    let physical = lower::distribute(physical, topology);
    let profile = if options.analyze { Some(analyze(program, &physical, rules, peeks, settings, link)?) } else { None };
    let view =
        View { profile: profile.as_ref(), trace: trace.as_ref(), ..options.plan.view(&program.logical, &physical) };

    let side_plans: Vec<_> =
        program.side_plans().map(|(title, logical)| (title, logical, rules.physical(logical.clone()))).collect();
    let side_views: Vec<(&str, View)> = side_plans
        .iter()
        .map(|(title, logical, physical)| (title.as_str(), options.plan.view(logical, physical)))
        .collect();
    Ok(match options.format {
        ExplainFormat::Text => explain::text(&view, &side_views),
        ExplainFormat::Json => explain::json(&view, &side_views),
        ExplainFormat::Dot => explain::dot(&view),
        ExplainFormat::Mermaid => explain::mermaid(&view),
    })
}

/// The fields of each source, output and query, and the warnings beyond those of compiling.
pub fn check(program: &Program, rules: &Rules) -> (String, Vec<Diagnostic>) {
    let warnings = [laws::warnings(&program.logical), preflight(program, rules)].concat();
    let mut text = String::new();
    for table in &program.tables {
        text += &explain::sources_text(&table.plan);
    }
    text += &explain::sources_text(&program.logical);
    text += &explain::outputs_text(&program.logical);
    for query in &program.queries {
        text += &explain::fields_text(&query.title(), query.sample.as_ref());
    }
    (text, warnings)
}
