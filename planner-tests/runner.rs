//! Golden tests of the planner. Each `CASE.trq` has a `CASE.snap` with the program, its plans and the rows that it
//! gives.
//!
//! `RULE/CASE.trq` shows the plan before and after one rule. Its first line is `# fires: why` or `# stays: why`, and
//! the test checks that too. A line `# after: a, b` names rules that have run already.
//!
//! `lower_CASE.trq` shows the logical, the optimized and the physical plan. A line `# processes: 3` distributes it.
//!
//! Either way the program is run with its first plan and with its last, and both must give the same rows.

use std::path::{Path, PathBuf};

use crate::explain::{self, View, logical_text};
use crate::generated_tests::{Mode, destination_name, run};
use crate::lower::distribute;
use crate::optimize::rule_names;
use crate::plan::distribution::Topology;
use crate::plan::endpoint::Sink;
use crate::plan::properties::{Arity, Dependence};
use crate::plan::{Plan, describe};
use crate::runtime::{Program, Rules, parse};

struct Case {
    path: PathBuf,
    text: String,
}

fn cases(pattern: &str) -> Vec<Case> {
    let paths = glob::glob(&format!("planner-tests/{pattern}.trq")).unwrap().map(Result::unwrap);
    paths.map(|path| Case { text: std::fs::read_to_string(&path).unwrap(), path }).collect()
}

impl Case {
    /// The rest of the line that starts with `# NAME: `.
    fn directive(&self, name: &str) -> Option<&str> {
        self.text.lines().find_map(|line| line.strip_prefix(&format!("# {name}: ")))
    }

    fn fires(&self) -> bool {
        let fires = self.text.starts_with("# fires: ");
        assert!(fires || self.text.starts_with("# stays: "), "{:?} does not say what to expect", self.path);
        fires
    }

    fn compile(&self) -> Program {
        let program = parse(&self.text, &[]).and_then(|parsed| Program::compile(&parsed));
        program.unwrap_or_else(|error| panic!("{:?}: {error:?}", self.path))
    }

    /// A section for each sink, with its field names and rows.
    fn rows(&self, program: &Program, mode: &Mode) -> String {
        let mut outputs = run(program, mode).unwrap_or_else(|error| panic!("{:?}: {error:?}", self.path));
        let is_ordered = has_defined_order(&program.logical);
        let mut text = String::new();
        for destination in program.logical.destinations().filter(|destination| *destination.sink != Sink::Discard) {
            let name = destination_name(destination.sink);
            let mut lines = Vec::new();
            for row in outputs.remove(name).unwrap_or_default() {
                let values = row.values.iter().zip(&destination.fields);
                let values: Vec<String> = values.map(|(value, field)| describe::value(value, &field.ty)).collect();
                lines.push(values.join(", ") + "\n");
            }
            if !is_ordered {
                lines.sort();
            }
            let names: Vec<&str> = destination.fields.iter().map(|field| field.name.as_str()).collect();
            let order = if is_ordered { "" } else { ", in any order" };
            text += &format!("\nrows to {name}{order}:\n{}\n{}", names.join(", "), lines.concat());
        }
        if text.is_empty() { "\nno rows go to a sink\n".into() } else { text }
    }

    fn assert_snapshot(&self, program: &Program, plans: &str, [first, last]: [Mode; 2]) {
        let rows = self.rows(program, &last);
        assert_eq!(self.rows(program, &first), rows, "the plans of {:?} give different rows", self.path);
        let shown = format!("program:\n{}\n\n{plans}{rows}", self.text.trim_end());
        let folder = self.path.parent().unwrap().strip_prefix("planner-tests").unwrap();
        let mut settings = insta::Settings::clone_current();
        settings.set_snapshot_path(Path::new(".").join(folder));
        settings.set_prepend_module_to_snapshot(false);
        settings.set_omit_expression(true);
        settings.bind(|| insta::assert_snapshot!(self.path.file_stem().unwrap().to_str().unwrap(), shown));
    }
}

/// The language leaves open the order of groups, and of a join's rows.
fn has_defined_order(plan: &Plan) -> bool {
    plan.upstream_first().into_iter().all(|id| {
        let properties = plan[id].op.properties();
        properties.arity != Arity::Two && !matches!(properties.depends_on, Dependence::Group([_, ..]))
    })
}

fn check_rule(rule: &'static str, case: &Case) {
    let listed: Vec<&str> = case.directive("after").into_iter().flat_map(|rules| rules.split(", ")).collect();
    let earlier: Vec<&str> = rule_names().into_iter().filter(|name| listed.contains(name)).collect();
    assert_eq!(earlier.len(), listed.len(), "{:?} names an unknown rule", case.path);
    let with_rule = [&earlier[..], &[rule]].concat();

    let program = case.compile();
    let plan_with = |rules: &[&str]| {
        logical_text(&Rules::matching(|name| rules.contains(&name)).physical(program.logical.clone()).plan)
    };
    let (before, after) = (plan_with(&earlier), plan_with(&with_rule));
    assert_eq!(before != after, case.fires(), "{:?}\n{before}\n{after}", case.path);
    let plans =
        if before == after { format!("unchanged:\n{before}") } else { format!("before:\n{before}\nafter:\n{after}") };
    case.assert_snapshot(&program, &plans, [Mode::serial(earlier, 1), Mode::serial(with_rule, 1)]);
}

fn check_lowering(case: &Case) {
    let processes = case.directive("processes").map_or(1, |count| count.parse().unwrap());
    let program = case.compile();
    let physical = distribute(
        Rules::matching(|_| true).physical(program.logical.clone()),
        Topology { processes, shares_sinks: false },
    );
    let plans = format!(
        "logical:\n{}\noptimized:\n{}\nphysical:\n{}",
        logical_text(&program.logical),
        logical_text(&physical.plan),
        explain::text(&View { estimated_rows: None, ..View::of_physical(&physical) }, &[]),
    );
    case.assert_snapshot(&program, &plans, [Mode::reference(), Mode::serial(rule_names(), processes)]);
}

#[test]
fn each_case_of_a_rule_has_its_plans_and_rows() {
    for rule in rule_names() {
        for case in cases(&format!("{rule}/*")) {
            check_rule(rule, &case);
        }
    }
}

#[test]
fn each_case_of_lowering_has_its_plans_and_rows() {
    let cases = cases("lower_*");
    assert!(!cases.is_empty());
    for case in cases {
        check_lowering(&case);
    }
}

#[test]
fn each_rule_has_a_case_that_fires_and_one_that_does_not() {
    let mut cases_of_rules = 0;
    for rule in rule_names() {
        let outcomes: Vec<bool> = cases(&format!("{rule}/*")).iter().map(Case::fires).collect();
        assert!(outcomes.contains(&true) && outcomes.contains(&false), "{rule} lacks cases");
        cases_of_rules += outcomes.len();
    }
    assert_eq!(cases_of_rules, cases("*/*").len(), "a folder names no rule");
}
