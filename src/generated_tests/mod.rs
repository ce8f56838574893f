//! Seeded random programs, each of which must give the same rows with any rules, threads and morsel sizes.
//!
//! `program` writes one as text, operator by operator, with `sources`, `local`, `repartitions`, `aggregates`, `combine`
//! and `expressions`; `traps` adds the shapes that those seldom reach. A `stream` tracks what the language leaves open
//! at each point, so that no operator is written whose rows would depend on it. `run` runs the program and `compare`
//! compares just what is promised.
//!
//! `windows` runs random windows in the same ways, and compares them with a model. `saved_windows` adds restarts.
//!
//! For a longer run, or with a count of 1 to repeat a failure:
//!
//! ```text
//! TRQ_PROGRAMS=100000 TRQ_FIRST_SEED=0 cargo test --release --lib generated_programs -- --nocapture
//! ```

mod aggregates;
mod combine;
mod compare;
mod dice;
mod expressions;
mod kinds;
mod local;
mod program;
mod repartitions;
mod run;
mod saved_windows;
mod sources;
mod states;
mod stream;
mod traps;
mod windows;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use crate::optimize::rule_names;
use crate::runtime::Error;
use dice::Dice;
use program::Case;
use run::Mode;
pub use run::rows_in_chunks_of;

pub fn program_text(seed: u64) -> String {
    program::generate(&Dice::new(seed)).text
}

pub fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{variable} is no number")))
}

#[test]
fn generated_programs_give_the_same_rows_in_every_mode() {
    let (first, count) = (setting("TRQ_FIRST_SEED", 0), setting("TRQ_PROGRAMS", 400));
    let directory = tempfile::tempdir().unwrap();
    let (mut with_rows, mut failed) = (0, 0);
    for seed in first..first + count {
        let dice = Dice::new(seed);
        let case = program::generate(&dice);
        match check(&case, &dice, directory.path()) {
            Ok(Reference::Failed) => failed += 1,
            Ok(Reference::Gave { rows }) => with_rows += u64::from(rows > 0),
            Err(problem) => {
                let files: String = case.files.iter().map(|file| format!("{file}\n")).collect();
                panic!("\n{files}{}\n\nseed {seed}: {problem}", case.text)
            }
        }
    }
    println!("{count} programs agree: {with_rows} give rows, and {failed} stop with an error when no rule is applied");
    assert!(count < 100 || with_rows > count * 2 / 3, "too few programs give rows to compare");
}

enum Reference {
    Failed,
    Gave { rows: usize },
}

/// A rule may skip an error, but never adds one. So where the reference fails, the others must only not panic.
fn check(case: &Case, dice: &Dice, directory: &Path) -> Result<Reference, String> {
    let program = run::compile(case, directory).map_err(|error| format!("it does not compile: {error:?}"))?;
    let run = |mode: &Mode| {
        catch_unwind(AssertUnwindSafe(|| run::run(&program, mode))).map_err(|_| format!("it panics in {mode:?}"))
    };
    let reference = match run(&Mode::reference())? {
        Ok(seen) => Some(seen),
        Err(Error::Data(_)) => None,
        Err(error) => return Err(format!("it cannot be run: {error:?}")),
    };
    for mode in Mode::others(dice) {
        let problem = match (&reference, run(&mode)?) {
            (None, _) => None,
            (Some(_), Err(error)) => Some(format!("there is a new error: {error:?}")),
            (Some(expected), Ok(found)) => compare::difference(&case.promises, expected, &found),
        };
        if let Some(problem) = problem {
            return Err(format!("{problem}\nin {mode:?}"));
        }
    }
    Ok(reference.map_or(Reference::Failed, |seen| Reference::Gave { rows: seen.values().map(Vec::len).sum() }))
}

#[test]
fn every_rule_changes_some_generated_plans() {
    const PROGRAMS: u64 = 300;
    const ENOUGH: usize = 6;
    let directory = tempfile::tempdir().unwrap();
    let mut changed: BTreeMap<&str, usize> = rule_names().into_iter().map(|rule| (rule, 0)).collect();
    for seed in 0..PROGRAMS {
        let program = run::compile(&program::generate(&Dice::new(seed)), directory.path()).unwrap();
        let mut fired = BTreeSet::new();
        crate::runtime::Rules::matching(|_| true)
            .physical_traced(program.logical, &mut |rule, _| _ = fired.insert(rule));
        fired.into_iter().for_each(|rule| *changed.entry(rule).or_default() += 1);
    }
    println!("of {PROGRAMS} plans, each rule changes: {changed:?}");
    assert!(changed.values().all(|&plans| plans >= ENOUGH), "some rule changes too few plans: {changed:?}");
}
