//! The examples, and the programs in the README and the manual, print what is shown beside them.
//!
//! A page shows a program in a `trq` block. If another block comes straight after it, that block is the expected
//! output, and its kind says which command gives it: `csv` for `trq run`, `text explain` for `trq explain`, and so on.
//! A program with no output shown must still run. One that needs a service is only parsed here, and
//! `tests/services/test_manual.py` runs it.

mod coverage;
mod examples;
mod layers;
mod pages;
mod readme;
mod sessions;

use std::fs;
use std::path::Path;

use crate::support::{Folder, MODES, entries};
use pages::{ROOT, all_pages, files, programs, read};

/// A block of the kind `text rule NAME` shows the plans before and after that optimizer rule.
const RULE_KIND_PREFIX: &str = "text rule ";

/// The files that the manual's programs read, besides those under `examples/`.
const IMAGINED_FILES: &[(&str, &str)] = &[
    ("logs/monday.txt", "The cow jumped\nover the moon\n"),
    ("visits/year=2023/a.csv", "n\n1\n"),
    ("visits/year=2024/a.csv", "n\n2\n"),
];

/// A temporary folder with the examples' data. It stands in for the checkout's root, so that programs may write in it.
fn workplace() -> Folder {
    let folder = Folder::with(IMAGINED_FILES);
    for file in entries(&Path::new(ROOT).join("examples/data")) {
        folder.write(&format!("examples/data/{}", file.file_name().unwrap().display()), fs::read(&file).unwrap());
    }
    folder
}

#[test]
fn every_example_has_a_test_that_passes() {
    let results = workplace().trq(&["test", &format!("{ROOT}/examples")]);
    for program in [files("examples", "trq"), files("examples/services", "trq")].concat() {
        assert!(results.text().contains(&format!("ok       {} ", program.display())), "{}", program.display());
    }
}

#[test]
fn a_run_of_an_example_prints_the_rows_of_its_snapshot() {
    for program in files("examples", "trq") {
        let snapshot = read(program.with_extension("sample.snap"));
        let printed = snapshot.split("\n\n").find(|part| part.starts_with("sink stdout")).unwrap();
        let mut expected: Vec<&str> = printed.lines().map(str::trim).filter(|line| line.starts_with('{')).collect();
        expected.sort_unstable();
        for mode in MODES {
            let outcome =
                workplace().trq(&[&["run", program.to_str().unwrap(), "--drain", "--format=jsonl"], mode].concat());
            let mut rows: Vec<&str> = outcome.text().lines().collect();
            rows.sort_unstable();
            assert_eq!(rows, expected, "from {} {mode:?}", program.display());
        }
    }
}

/// The names of the optimizer's rules, taken from their folders of planner tests.
fn rules() -> Vec<String> {
    let mut folders = entries(&Path::new(ROOT).join("planner-tests"));
    folders.retain(|path| path.is_dir() && !path.ends_with("data"));
    folders.iter().map(|path| path.file_name().unwrap().display().to_string()).collect()
}

/// The plan as written, and with this rule alone.
fn before_and_after(folder: &Folder, program: &str, rule: &str) -> String {
    let others = rules().into_iter().filter(|other| other != rule);
    let flags: Vec<String> = others.map(|other| format!("--disable-rule={other}")).collect();
    let flags: Vec<&str> = flags.iter().map(String::as_str).collect();
    let plan =
        |which| folder.trq(&[&["explain", "--plan", which, "-e", program], &flags[..]].concat()).text().to_owned();
    format!("before:\n{}after:\n{}", plan("logical"), plan("optimized"))
}

/// What a block of this kind must show after the program.
fn output_of(program: &str, kind: &str) -> String {
    let folder = workplace();
    // The one rule that needs a Parquet file is shown on the planner tests' own.
    let parquet = "planner-tests/data/sales.parquet";
    folder.write(parquet, fs::read(Path::new(ROOT).join(parquet)).unwrap());
    if let Some(rule) = kind.strip_prefix(RULE_KIND_PREFIX) {
        return before_and_after(&folder, program, rule);
    }
    let trq = |arguments: &[&str]| folder.trq(&[arguments, &["-e", program]].concat());
    match kind {
        "csv" | "jsonl" => trq(&["run", "--format", kind]).text().into(),
        "text explain" => trq(&["explain"]).text().into(),
        "text check" => trq(&["check"]).text().into(),
        "text warning" => trq(&["check"]).stderr,
        "text error" => trq(&["run"]).stderr,
        "mermaid" => trq(&["explain", "--format", "mermaid"]).text().into(),
        "text trace" => trq(&["explain", "--trace"]).text().into(),
        _ => panic!("`{kind}` is not a kind of output, after:\n{program}"),
    }
}

/// `--drain` ends a program that follows its source. A program that has only queries can only be compiled.
fn compiles_and_runs(program: &str) {
    let folder = workplace();
    folder.trq(&["check", "-e", program]).exits(0, &[]);
    let outcome = folder.run_with(program, &["--drain"]);
    if !outcome.stderr.contains("no pipeline to run") {
        outcome.exits(0, &[]);
    }
}

fn needs_a_service(program: &str) -> bool {
    ["kafka(", "postgres(", "redis("].iter().any(|call| program.contains(call))
}

/// Parses with `trq fmt`, since even `trq check` would connect to the program's service.
fn parses(program: &str) {
    Folder::with(&[("program.trq", program)]).trq(&["fmt", "program.trq"]).exits(0, &[]);
}

#[test]
fn the_examples_that_need_a_service_are_formatted() {
    for program in files("examples/services", "trq") {
        Folder::new().trq(&["fmt", "--check", program.to_str().unwrap()]).exits(0, &[]);
    }
}

#[test]
fn the_port_from_trident_is_the_example() {
    assert!(read("docs/trident.md").contains(&read("examples/services/word_count.trq")));
}

#[test]
fn every_program_in_the_manual_runs_and_prints_what_is_shown() {
    let mut checked = 0;
    for page in all_pages() {
        for (program, shown) in programs(&read(&page)) {
            match shown {
                Some(shown) => {
                    assert_eq!(output_of(program, shown.kind), shown.text, "in {}:\n{program}", page.display())
                }
                None if needs_a_service(program) => parses(program),
                None => compiles_and_runs(program),
            }
            checked += 1;
        }
    }
    assert!(checked > 0);
}

#[test]
fn the_manual_shows_every_rule() {
    let page = read("docs/optimizer.md");
    let outputs = programs(&page).into_iter().filter_map(|(_, output)| output);
    let mut shown: Vec<&str> = outputs.filter_map(|output| output.kind.strip_prefix(RULE_KIND_PREFIX)).collect();
    shown.sort_unstable();
    assert_eq!(shown, rules());
}
