//! The joins of a plan as trees, in the direction that the rows flow.
//!
//! ```text
//! ┌ orders.csv | filter
//! │ ┌ customers.csv
//! │ │ ┌ cities.csv · as cities
//! │ ├─┴ join on city · builds cities · as customers
//! ├─┴ join on customer · builds customers · as join_1
//! │ ┌ items.csv · as items
//! └─┴ join on item · builds items
//! ```
//!
//! The side that probes goes straight down, and the side that is built comes in from the right. So a chain of joins that
//! one stream passes through stays in one column. A join whose rows have several readers, or that would stand too far to
//! the right, gets a tree of its own, and later trees refer to it by name.

use foldhash::HashSet;

use super::figures::{Figures, bracketed, changes_row_count};
use super::operator::line;
use super::streams::{Stream, source_name};
use crate::plan::join::{LEFT, RIGHT};
use crate::plan::{NodeId, Op, Plan, Verb};

/// This also bounds the recursion.
const MAX_COLUMNS: usize = 8;
const MAX_VERBS_IN_LINE: usize = 6;

/// Nothing, if the plan has no join.
pub fn text(figures: &Figures) -> String {
    let plan = figures.view.plan;
    let mut writer = TreeWriter { figures, plan, shown: HashSet::default(), text: String::new() };
    let mut trees = Vec::new();
    for stream in figures.streams.all.iter().rev() {
        if writer.starts_with_join(stream) && !writer.shown.contains(&stream.first()) {
            writer.write_chain(stream, 0);
            trees.push(std::mem::take(&mut writer.text));
        }
    }
    trees.reverse();
    if trees.is_empty() { String::new() } else { format!("\njoins\n{}", trees.concat()) }
}

struct TreeWriter<'a> {
    figures: &'a Figures<'a>,
    plan: &'a Plan,
    /// The joins that are in a tree already.
    shown: HashSet<NodeId>,
    text: String,
}

impl<'a> TreeWriter<'a> {
    fn starts_with_join(&self, stream: &Stream) -> bool {
        matches!(self.plan[stream.first()].op, Op::Join(_))
    }

    fn is_shared(&self, stream: &Stream) -> bool {
        self.plan.sole_reader(stream.last()).is_none()
    }

    /// Whether a join's input is itself a join that belongs in the same tree.
    fn is_subtree(&self, input: &Stream) -> bool {
        self.starts_with_join(input) && !self.is_shared(input)
    }

    /// The input that goes straight down, and the one that comes in from the right.
    fn sides(&self, join: NodeId) -> [&'a Stream; 2] {
        let (inputs, built) = (self.plan.inputs(join), self.figures.build_side(join).unwrap_or(RIGHT));
        [inputs[1 - built], inputs[built]].map(|input| self.figures.streams.of(input))
    }

    /// Writes the join that `last` starts with, after all the joins that its probing side has passed through.
    fn write_chain(&mut self, last: &'a Stream, column: usize) {
        let mut chain = vec![last];
        let mut start = self.sides(last.first())[0];
        while self.is_subtree(start) {
            chain.push(start);
            start = self.sides(start.first())[0];
        }
        self.write_leaf(start, column);
        while let Some(stream) = chain.pop() {
            let built = self.sides(stream.first())[1];
            if self.is_subtree(built) && column + 2 < MAX_COLUMNS {
                self.write_chain(built, column + 1);
            } else {
                self.write_leaf(built, column + 1);
            }
            self.write_join(stream, column, column == 0 && chain.is_empty());
        }
    }

    fn write_leaf(&mut self, stream: &Stream, column: usize) {
        if self.starts_with_join(stream) || self.is_shared(stream) {
            // Its operators are shown once, elsewhere.
            return self.write_line(column, "┌", &stream.name, stream.last());
        }
        let mut origin = match &self.plan[stream.first()].op {
            Op::Scan(scan) => source_name(&scan.source, self.plan),
            Op::Merge(_) => stream.name.clone(),
            _ => self.figures.streams.name(self.plan.input(stream.first())).into(),
        };
        if origin == stream.base_name {
            origin = stream.name.clone();
        }
        let mut text = origin.clone();
        for verb in self.verbs_that_change_rows(stream) {
            text += &format!(" | {verb}");
        }
        if origin != stream.name {
            text += &format!(" · as {}", stream.name);
        }
        self.write_line(column, "┌", &text, stream.last());
    }

    /// Writes the join that a stream starts with, and what becomes of its rows before the next one.
    fn write_join(&mut self, stream: &Stream, column: usize, ends_tree: bool) {
        let id = stream.first();
        self.shown.insert(id);
        let mut text = line(&self.plan[id], self.plan);
        // The tree puts a built side on the right, so it must be said where that is the left one and sides matter.
        let is_symmetric = matches!(self.plan[id].verb, Verb::Join | Verb::CrossJoin | Verb::FullJoin);
        if !is_symmetric && self.figures.build_side(id) == Some(LEFT) {
            let [right, left] = self.sides(id);
            text += &format!(" · from {}, {}", left.name, right.name);
        }
        text += &self.figures.builds(id);
        if self.plan.readers(stream.last()).is_empty() {
            return self.write_line(column, "└─┴", &text, id);
        }
        let (name, verbs) = (format!(" · as {}", stream.name), self.verbs_that_change_rows(stream));
        if verbs.is_empty() {
            return self.write_line(column, if ends_tree { "└─┴" } else { "├─┴" }, &(text + &name), id);
        }
        self.write_line(column, "├─┴", &text, id);
        self.write_line(column, if ends_tree { "└" } else { "├" }, &(verbs.join(" | ") + &name), stream.last());
    }

    /// The steps of a stream, but for a scan, join or merge at its start, that give more or fewer rows than they get.
    fn verbs_that_change_rows(&self, stream: &Stream) -> Vec<&'static str> {
        let mut verbs = Vec::new();
        for step in stream.operators.iter().flat_map(|&id| self.plan[id].steps()) {
            let is_start = matches!(step.op, Op::Scan(_) | Op::Join(_) | Op::Merge(_));
            if !is_start && changes_row_count(step) {
                verbs.push(step.verb.name());
            }
        }
        verbs.dedup();
        if verbs.len() > MAX_VERBS_IN_LINE {
            verbs.truncate(MAX_VERBS_IN_LINE);
            verbs.push("…");
        }
        verbs
    }

    /// The line ends with the rows of the operator `id`.
    fn write_line(&mut self, column: usize, corner: &str, text: &str, id: NodeId) {
        let rows = bracketed(self.figures.in_tree(id));
        self.text += &format!("  {}{corner} {text}{rows}\n", "│ ".repeat(column));
    }
}
