//! Seeded random programs, each of which must give the same rows with any rules, threads and morsel sizes.
//!
//! The language leaves some things open, such as the partition that `shuffle` picks, and two correct runs may differ in
//! them. So while a program is written, step by step, each stream tracks what is still guaranteed of it, and no step is
//! added whose rows would depend on anything else:
//!
//! ```text
//! from rows([…])                    placement and order are guaranteed
//! | shuffle | parallelism_hint 3    placement is open, so `partition_index()` may not follow
//! | global                          order is open, so `take 2` may not follow, but `take 2 by` every field may
//! ```
//!
//! The program is then run with no rules, and in several other modes, and the runs are compared in just what is
//! guaranteed.
//!
//! `windows` runs random windows in the same ways, and compares them with a model. `saved_windows` adds restarts.
//! `joins_model` and `frames_model` do the same for the joins, and for `annotate` and `running`. `timed_model` cuts timed
//! streams into batches and runs in several ways, and compares each with a program that has all rows in one batch.
//! `scans` runs what a Parquet scan can take over on files with every layout of row groups and pages.
//! `arithmetic` runs chains on numbers with and without block programs.
//!
//! For a longer run, or with a count of 1 to repeat a failure:
//!
//! ```text
//! TRQ_PROGRAMS=100000 TRQ_FIRST_SEED=0 cargo test --release --lib generated_programs -- --nocapture
//! ```

mod aggregates;
mod analytic;
mod arithmetic;
mod combine;
mod compare;
mod expressions;
mod frames_model;
mod joins_model;
mod kinds;
mod local;
mod near_misses;
mod program;
mod random;
mod repartitions;
mod run;
mod saved_windows;
mod scans;
mod several_joins;
mod sources;
mod states;
mod stream;
mod timed_model;
mod windows;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use crate::optimize::rule_names;
use crate::runtime::{Error, Program};
use program::GeneratedProgram;
use random::Random;
pub use run::Mode;
pub use run::{destination_name, rows_in_chunks_of, rows_in_morsels_of, run, run_live};

pub fn program_text(seed: u64) -> String {
    program::generate(&Random::new(seed)).text
}

pub fn setting(variable: &str, default: u64) -> u64 {
    let Ok(text) = std::env::var(variable) else { return default };
    text.parse().unwrap_or_else(|_| panic!("{variable} is no number"))
}

#[test]
fn generated_programs_give_the_same_rows_in_every_mode() {
    check_programs(program::generate, 400);
}

#[test]
fn generated_joins_give_the_same_rows_in_any_order() {
    check_programs(program::generate_joins, 100);
}

fn check_programs(generate: fn(&Random) -> GeneratedProgram, usual_count: u64) {
    let (first, count) = (setting("TRQ_FIRST_SEED", 0), setting("TRQ_PROGRAMS", usual_count));
    let directory = tempfile::tempdir().unwrap();
    let (mut with_rows, mut failed) = (0, 0);
    for seed in first..first + count {
        let random = Random::new(seed);
        let case = generate(&random);
        match check(&case, &random, directory.path()) {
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

/// How the run with no rules ended.
enum Reference {
    Failed,
    Gave { rows: usize },
}

/// A rule may skip an error, but never adds one. So where the reference fails, the others must only not panic.
fn check(case: &GeneratedProgram, random: &Random, directory: &Path) -> Result<Reference, String> {
    let mut program = run::compile(case, directory).map_err(|error| format!("it does not compile: {error:?}"))?;
    let run = |program: &Program, mode: &Mode| {
        catch_unwind(AssertUnwindSafe(|| run::run(program, mode))).map_err(|_| format!("it panics in {mode:?}"))
    };
    let reference = match run(&program, &Mode::reference())? {
        Ok(observed) => Some(observed),
        Err(Error::Data(_)) => None,
        Err(error) => return Err(format!("it cannot be run: {error:?}")),
    };
    for mode in Mode::others(random) {
        let problem = match (&reference, run(&program, &mode)?) {
            (None, _) => None,
            (Some(_), Err(error)) => Some(format!("there is a new error: {error:?}")),
            (Some(expected), Ok(found)) => compare::difference(&case.guarantees_by_output, expected, &found),
        };
        if let Some(problem) = problem {
            return Err(format!("{problem}\nin {mode:?}"));
        }
        // Only the first mode has true statistics. Wrong ones may cost time, and never a row.
        several_joins::falsify_statistics(&mut program.logical, random);
    }
    Ok(reference.map_or(Reference::Failed, |observed| Reference::Gave { rows: observed.values().map(Vec::len).sum() }))
}

#[test]
fn every_rule_changes_some_generated_plans() {
    const PROGRAMS: u64 = 300;
    const ENOUGH: usize = 6;
    let directory = tempfile::tempdir().unwrap();
    let mut changed: BTreeMap<&str, usize> = rule_names().into_iter().map(|rule| (rule, 0)).collect();
    for seed in 0..PROGRAMS {
        let program = run::compile(&program::generate(&Random::new(seed)), directory.path()).unwrap();
        let mut fired = BTreeSet::new();
        crate::runtime::Rules::matching(|_| true)
            .physical_traced(program.logical, &mut |rule, _| _ = fired.insert(rule));
        for rule in fired {
            *changed.entry(rule).or_default() += 1;
        }
    }
    println!("of {PROGRAMS} plans, each rule changes: {changed:?}");
    assert!(changed.values().all(|&plans| plans >= ENOUGH), "some rule changes too few plans: {changed:?}");
}
