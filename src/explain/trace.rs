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
    /// The lines that were inserted or deleted.
    lines: Vec<(ChangeTag, String)>,
}

impl Trace {
    pub fn new(logical: &Plan) -> Trace {
        Trace { last: logical_text(logical), changes: Vec::new() }
    }

    pub fn record(&mut self, rule: &'static str, plan: &Plan) {
        let before = std::mem::replace(&mut self.last, logical_text(plan));
        let diff = TextDiff::from_lines(&before, &self.last);
        let changed = diff.iter_all_changes().filter(|change| change.tag() != ChangeTag::Equal);
        let lines = changed.map(|change| (change.tag(), change.value().trim_end().to_owned())).collect();
        self.changes.push(Change { rule, lines });
    }

    pub(super) fn text(&self) -> String {
        if self.changes.is_empty() {
            return "no rule fired\n".into();
        }
        let mut text = String::new();
        for change in &self.changes {
            text += &format!("rule {}\n", change.rule);
            for (tag, line) in &change.lines {
                let sign = if *tag == ChangeTag::Insert { '+' } else { '-' };
                text += &format!("  {sign} {line}\n");
            }
        }
        text
    }

    pub(super) fn json(&self) -> Value {
        let change = |change: &Change| {
            let lines = |wanted: ChangeTag| -> Value {
                change.lines.iter().filter(|(tag, _)| *tag == wanted).map(|(_, line)| line.as_str()).collect()
            };
            json!({"rule": change.rule, "removed": lines(ChangeTag::Delete), "added": lines(ChangeTag::Insert)})
        };
        self.changes.iter().map(change).collect()
    }
}
