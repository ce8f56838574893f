//! Runs every `planner-tests/RULE/CASE.trq`, and compares its plan before and after RULE with `CASE.snap`.
//!
//! A case's first line is `# fires: why` or `# stays: why`, and the test checks that too. A line `# after: a, b` names
//! rules that have run already.

use std::path::Path;

use crate::explain::logical_text;
use crate::optimize::rule_names;
use crate::runtime::{Program, Rules, parse};

fn cases_of(rule: &str) -> Vec<std::path::PathBuf> {
    glob::glob(&format!("planner-tests/{rule}/*.trq")).unwrap().map(Result::unwrap).collect()
}

fn fires(path: &Path) -> bool {
    let text = std::fs::read_to_string(path).unwrap();
    assert!(text.starts_with("# fires: ") || text.starts_with("# stays: "), "{path:?} does not say what to expect");
    text.starts_with("# fires")
}

fn check_case(rule: &str, path: &Path) {
    let text = std::fs::read_to_string(path).unwrap();
    let earlier: Vec<&str> =
        text.lines().filter_map(|line| line.strip_prefix("# after: ")).flat_map(|line| line.split(", ")).collect();
    let program = parse(&text, &[])
        .and_then(|parsed| Program::compile(&parsed))
        .unwrap_or_else(|error| panic!("{path:?}: {error:?}"));
    let before = logical_text(&Rules::matching(|name| earlier.contains(&name)).physical(program.logical.clone()).plan);
    let after =
        logical_text(&Rules::matching(|name| name == rule || earlier.contains(&name)).physical(program.logical).plan);
    assert_eq!(before != after, fires(path), "{path:?}\n{before}\n{after}");

    let shown =
        if before == after { format!("unchanged:\n{before}") } else { format!("before:\n{before}\nafter:\n{after}") };
    insta::with_settings!({snapshot_path => rule, prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(path.file_stem().unwrap().to_str().unwrap(), shown);
    });
}

#[test]
fn each_case_has_its_plans() {
    for rule in rule_names() {
        cases_of(rule).iter().for_each(|path| check_case(rule, path));
    }
}

#[test]
fn each_rule_has_a_case_that_fires_and_one_that_does_not() {
    for rule in rule_names() {
        let outcomes: Vec<bool> = cases_of(rule).iter().map(|path| fires(path)).collect();
        assert!(outcomes.contains(&true) && outcomes.contains(&false), "{rule} lacks cases");
    }
    assert_eq!(
        rule_names().iter().map(|rule| cases_of(rule).len()).sum::<usize>(),
        cases_of("*").len(),
        "a folder names no rule"
    );
}
