//! The rules that fired, each with the lines of the plan that it changed.

use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

use super::logical_text;
use crate::plan::Plan;

pub struct Trace {
    /// The plan as the last rule left it.
    last: String,
    changes: Vec<Change>,
}

struct Change {
    rule: &'static str,
    /// Each line, and whether it was added or else removed.
    lines: Vec<(bool, String)>,
}

impl Trace {
    pub fn new(logical: &Plan) -> Trace {
        Trace { last: logical_text(logical), changes: Vec::new() }
    }

    pub fn record(&mut self, rule: &'static str, plan: &Plan) {
        let before = std::mem::replace(&mut self.last, logical_text(plan));
        let diff = TextDiff::from_lines(&before, &self.last);
        let changed = diff.iter_all_changes().filter(|change| change.tag() != ChangeTag::Equal);
        let lines =
            changed.map(|change| (change.tag() == ChangeTag::Insert, change.value().trim_end().to_owned())).collect();
        self.changes.push(Change { rule, lines });
    }

    pub(super) fn text(&self) -> String {
        let change = |change: &Change| {
            let lines =
                change.lines.iter().map(|(is_added, line)| format!("  {} {line}\n", if *is_added { '+' } else { '-' }));
            format!("rule {}\n{}", change.rule, lines.collect::<String>())
        };
        if self.changes.is_empty() { "no rule fired\n".into() } else { self.changes.iter().map(change).collect() }
    }

    pub(super) fn json(&self) -> Value {
        let change = |change: &Change| {
            let lines = |added: bool| {
                change.lines.iter().filter(|line| line.0 == added).map(|line| line.1.as_str()).collect::<Value>()
            };
            json!({"rule": change.rule, "removed": lines(false), "added": lines(true)})
        };
        self.changes.iter().map(change).collect()
    }
}
