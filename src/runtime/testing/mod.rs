//! Runs a program's `test` statements. Each gives a text, its **snapshot**, which the command compares with a file.
//!
//! A test is a dry run of the program with its stand-ins. It is run again in ways that must not matter: with no rules, and in
//! other batches. So a snapshot is of the program's meaning, and not of how one run happened to go.

mod order;
mod outputs;

use std::path::Path;
use std::sync::Arc;

use self::outputs::{CapturedSinks, Output};
use super::program::{parse_statements, unbound};
use super::session::dry_run;
use super::{Error, Program, ProgramText, Rules};
use crate::bind::{Parsed, Purpose, StandIns};
use crate::exec::Settings;
use crate::explain::{self, View};
use crate::plan::source::SourceKind;
use crate::plan::{Op, Plan};
use crate::support::diagnostic::Diagnostic;
use crate::syntax::ast::{Statement, TestDefinition};

/// 2000-01-01T00:00:00Z
const CLOCK: i64 = 946_684_800_000_000;
/// A large source is cut into larger batches, so that a test stays quick.
const MAX_BATCHES: u64 = 500;

pub struct TestOutcome {
    pub snapshot: String,
    /// The first run that gave other rows, although it may not.
    pub disagreement: Option<Disagreement>,
}

pub struct Disagreement {
    /// As in "with no rules".
    pub how: String,
    pub expected: String,
    pub found: String,
}

fn tests(statements: &[Statement]) -> impl Iterator<Item = &TestDefinition> {
    statements.iter().filter_map(|statement| if let Statement::Test(test) = statement { Some(test) } else { None })
}

/// Each is a part of a file's name.
pub fn test_names(text: &ProgramText) -> Result<Vec<String>, Error> {
    let (statements, mut names) = (parse_statements(text)?, Vec::<String>::new());
    for TestDefinition { name, .. } in tests(&statements) {
        let problem = if name.text.is_empty() || !name.text.chars().all(|c| c.is_alphanumeric() || " _-".contains(c)) {
            "a test's name may have only letters, digits, spaces, `_` and `-`".to_owned()
        } else if names.iter().any(|other| other.to_lowercase() == name.text.to_lowercase()) {
            format!("two tests are called `{}`", name.text)
        } else {
            names.push(name.text.clone());
            continue;
        };
        return Err(Error::wrong_program(Diagnostic::at(name.span, problem)));
    }
    Ok(names)
}

/// `folder` is that of the program's file.
pub fn run_test(text: &ProgramText, name: &str, folder: &Path) -> Result<TestOutcome, Error> {
    let mut statements = parse_statements(text)?;
    let test = tests(&statements).find(|test| test.name.text == name).expect("the name is of a test").clone();
    let stand_ins = StandIns::apply(&mut statements, &test, folder, &|_| true).map_err(Error::wrong_program)?;
    let parsed = Arc::new(Parsed { purpose: Purpose::Test, stand_ins, ..unbound(text, statements) });

    let all_rules = Rules::matching(|_| true);
    let mut program = Program::compile(&parsed)?;
    let outputs = loop {
        match run(&program, program.logical.clone(), &all_rules) {
            Ok(outputs) => break outputs,
            Err(error) => match program.samples_after_mismatch(&error) {
                Some(samples) => program = program.recompile_after_mismatch(samples, &error)?,
                None => return Err(error),
            },
        }
    };
    let mut snapshot = format!("# What the test {name} gives. `trq test --update` writes this file.\n\nplan\n");
    snapshot
        .extend(plan_text(&program, &all_rules).lines().map(|line| format!("  {line}").trim_end().to_owned() + "\n"));
    snapshot.extend(outputs.iter().map(|output| format!("\n{}", output.text())));
    let disagreement = without_rules(&program, &outputs).or_else(|| in_other_batches(&program, &all_rules, &outputs));
    Ok(TestOutcome { snapshot, disagreement })
}

/// As `trq explain --plan optimized` shows it.
fn plan_text(program: &Program, rules: &Rules) -> String {
    let optimized = |plan: &Plan| rules.physical(plan.clone()).plan;
    let sides: Vec<(String, Plan)> = program.side_plans().map(|(title, plan)| (title, optimized(plan))).collect();
    let sides: Vec<(&str, View)> = sides.iter().map(|(title, plan)| (title.as_str(), View::of(plan))).collect();
    explain::text(&View::of(&optimized(&program.logical)), &sides)
}

fn run(program: &Program, mut plan: Plan, rules: &Rules) -> Result<Vec<Output>, Error> {
    let ordered = order::settle(&mut plan);
    let physical = rules.physical(plan);
    let (sinks, writers) = CapturedSinks::open(&physical.plan);
    let settings = Settings { fixed_clock: Some(CLOCK), ..Settings::default() };
    let run = dry_run(program, &physical, rules, &writers, &|_| {}, settings, None)?;
    let mut outputs = sinks.into_outputs(&program.logical, &ordered);
    if let Some(coordinator) = run.coordinator {
        outputs.extend(outputs::of_states(&program.logical, &coordinator.snapshot()?)?);
    }
    Ok(outputs)
}

fn without_rules(program: &Program, expected: &[Output]) -> Option<Disagreement> {
    // The rules drop work that no output uses, and so any error in it.
    let found = run(program, program.logical.clone(), &Rules::matching(|_| false)).ok()?;
    compare("with no rules".into(), expected.iter().zip(&found))
}

fn in_other_batches(program: &Program, rules: &Rules, expected: &[Output]) -> Option<Disagreement> {
    if expected.iter().all(|output| output.depends_on_batches) {
        return None;
    }
    let most_rows = program.logical.sources().filter_map(|source| source.estimated_rows).max().unwrap_or(0);
    let least = most_rows.div_ceil(MAX_BATCHES).max(1);
    for rows in [least, 3 * least] {
        let how = format!("in batches of {rows}");
        let disagreement = match run(program, with_batches_of(rows, program.logical.clone()), rules) {
            Ok(found) => compare(how, expected.iter().zip(&found).filter(|(output, _)| !output.depends_on_batches)),
            // The error may be on the way to an output that does depend on them.
            Err(_) if expected.iter().any(|output| output.depends_on_batches) => None,
            Err(error) => Some(Disagreement { how, expected: String::new(), found: format!("error: {error}\n") }),
        };
        if disagreement.is_some() {
            return disagreement;
        }
    }
    None
}

fn with_batches_of(rows: u64, mut plan: Plan) -> Plan {
    for id in plan.upstream_first() {
        if let Op::Scan(scan) = &mut plan[id].op
            && !matches!(scan.source.kind, SourceKind::State(_))
        {
            Arc::make_mut(&mut scan.source).batch_rows = Some(rows);
        }
    }
    plan
}

fn compare<'a>(how: String, pairs: impl Iterator<Item = (&'a Output, &'a Output)>) -> Option<Disagreement> {
    let mut texts = pairs.map(|(expected, found)| (expected.text_in_any_order(), found.text_in_any_order()));
    let (expected, found) = texts.find(|(expected, found)| expected != found)?;
    Some(Disagreement { how, expected, found })
}
