//! The examples, and the programs in the README and the manual, print what is shown beside them.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{MODES, Outcome, entries, trq};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// With a rule's name, the kind of a block that shows what the rule does.
const RULE: &str = "text rule ";

fn at_root(arguments: &[&str]) -> Outcome {
    Outcome::of(&mut trq(Path::new(ROOT), arguments), b"")
}

fn files(directory: &str, extension: &str) -> Vec<PathBuf> {
    let mut paths = entries(&Path::new(ROOT).join(directory));
    paths.retain(|path| path.extension().is_some_and(|own| own == extension));
    assert!(!paths.is_empty(), "there is no {directory}/*.{extension}");
    paths
}

#[test]
fn every_example_prints_the_csv_file_beside_it() {
    for program in files("examples", "trq") {
        let expected = program.with_extension("csv");
        let expected = fs::read_to_string(&expected).unwrap_or_else(|error| panic!("{}: {error}", expected.display()));
        for mode in MODES {
            let outcome = at_root(&[&["run", program.to_str().unwrap()], mode].concat());
            assert_eq!(outcome.text(), expected, "from {} {mode:?}", program.display());
        }
    }
}

struct Shown<'a> {
    program: &'a str,
    /// The words after the output's opening fence.
    kind: &'a str,
    output: &'a str,
}

/// Each `trq` block that has another block straight after it.
fn shown_programs(page: &str) -> impl Iterator<Item = Shown<'_>> {
    page.split("```trq\n").skip(1).filter_map(|rest| {
        let (program, rest) = rest.split_once("```")?;
        let (kind, rest) = rest.trim_start().strip_prefix("```")?.split_once('\n')?;
        Some(Shown { program, kind, output: rest.split_once("```")?.0 })
    })
}

/// Every rule has a folder of planner tests.
fn rules() -> Vec<String> {
    let mut folders = entries(&Path::new(ROOT).join("planner-tests"));
    folders.retain(|path| path.is_dir() && !path.ends_with("data"));
    folders.iter().map(|path| path.file_name().unwrap().display().to_string()).collect()
}

/// The plan as written, and with this rule alone.
fn before_and_after(program: &str, rule: &str) -> String {
    let others = rules().into_iter().filter(|other| other != rule);
    let flags: Vec<String> = others.map(|other| format!("--disable-rule={other}")).collect();
    let flags: Vec<&str> = flags.iter().map(String::as_str).collect();
    let plan = |which| at_root(&[&["explain", "--plan", which, "-e", program], &flags[..]].concat()).text().to_owned();
    format!("before:\n{}after:\n{}", plan("logical"), plan("optimized"))
}

fn output_of(shown: &Shown) -> String {
    match shown.kind {
        "csv" | "jsonl" => at_root(&["run", "--format", shown.kind, "-e", shown.program]).text().into(),
        "text explain" => at_root(&["explain", "-e", shown.program]).text().into(),
        "text check" => at_root(&["check", "-e", shown.program]).text().into(),
        "text warning" => at_root(&["check", "-e", shown.program]).stderr,
        "text error" => at_root(&["run", "-e", shown.program]).stderr,
        "mermaid" => at_root(&["explain", "--format", "mermaid", "-e", shown.program]).text().into(),
        "text trace" => at_root(&["explain", "--trace", "-e", shown.program]).text().into(),
        kind if kind.starts_with(RULE) => before_and_after(shown.program, &kind[RULE.len()..]),
        kind => panic!("`{kind}` is not a kind of output, after:\n{}", shown.program),
    }
}

#[test]
fn every_program_in_the_manual_prints_what_is_shown() {
    let mut checked = 0;
    for path in [files(".", "md"), files("docs", "md")].concat() {
        for shown in shown_programs(&fs::read_to_string(&path).unwrap()) {
            assert_eq!(output_of(&shown), shown.output, "in {}:\n{}", path.display(), shown.program);
            checked += 1;
        }
    }
    assert!(checked > 0);
}

#[test]
fn the_manual_shows_every_rule() {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/optimizer.md")).unwrap();
    let mut shown: Vec<&str> = shown_programs(&page).filter_map(|shown| shown.kind.strip_prefix(RULE)).collect();
    shown.sort_unstable();
    assert_eq!(shown, rules());
}
