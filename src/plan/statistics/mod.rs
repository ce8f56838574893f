//! Estimates of how many rows each operator gives, and of what their fields hold.
//!
//! A scan has the [`SourceStatistics`] that were gathered when its program was compiled. Every other operator's
//! [`Statistics`] follow from those of its inputs, on the usual assumptions: values are spread evenly, fields are
//! independent, and of two join keys, the one with fewer values has only values that the other has.
//!
//! ```text
//! scan orders                    1,000,000 rows    customer: 50,000 values    day: 365 values
//! filter day == "2024-06-01"     1,000,000 / 365
//! join customers on customer     2,740 × 50,000 / 50,000
//! ```
//!
//! An estimate may be wrong by any amount, so it may only choose among plans that give the same rows. All processes must
//! choose alike, so nothing here depends on the order of a hash table or on a platform's `powf`.

mod field;
mod joins;
mod operators;
mod selectivity;
#[cfg(test)]
mod tests;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

pub use self::field::{FieldStatistics, number_of, spacing_of};
pub use self::joins::key_selectivity;
use super::{FieldId, NodeId, Op, Plan};

/// A source of unknown size, such as standard input, is taken to be larger than any file.
const UNKNOWN_SOURCE_ROWS: f64 = 1e15;
/// Keeps the product of many sizes finite.
pub const MAX_ROWS: f64 = 1e30;

/// What was learned of a source beyond its fields and its size.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SourceStatistics {
    /// In all batches together. It takes the place of the source's own estimate.
    pub rows: Option<u64>,
    /// By position among the source's fields.
    pub fields: Vec<(usize, FieldStatistics)>,
}

/// What an operator is expected to give in one batch.
#[derive(Clone, Debug, Default)]
pub struct Statistics {
    pub rows: f64,
    /// Whether the size of some source before it is a mere guess.
    pub has_unknown_source: bool,
    pub fields: HashMap<FieldId, FieldStatistics>,
}

impl Statistics {
    pub fn field(&self, id: FieldId) -> FieldStatistics {
        self.fields.get(&id).copied().unwrap_or(FieldStatistics::unknown(self.rows))
    }
}

/// The statistics of all of a plan's operators.
pub struct Estimates {
    pub by_node: HashMap<NodeId, Statistics>,
    /// The rows after each of a node's steps.
    pub step_rows: HashMap<NodeId, Vec<u64>>,
}

impl Estimates {
    pub fn of(plan: &Plan) -> Estimates {
        let nodes = plan.upstream_first();
        let tested = TestedFields::of(plan, &nodes).all;
        let mut estimates = Estimates { by_node: HashMap::default(), step_rows: HashMap::default() };
        for id in nodes {
            let inputs: Vec<&Statistics> = plan.inputs(id).iter().map(|input| &estimates.by_node[input]).collect();
            let (mut last, mut rows) = (None, Vec::new());
            for step in plan[id].steps() {
                let output = match &last {
                    Some(input) => operators::estimate(step, &[input], &tested),
                    None => operators::estimate(step, &inputs, &tested),
                };
                rows.push(output.rows.round() as u64);
                last = Some(output);
            }
            estimates.by_node.insert(id, last.expect("a node has a step"));
            estimates.step_rows.insert(id, rows);
        }
        estimates
    }
}

/// The fields whose values bear on some estimate. No other field's statistics are gathered or carried.
#[derive(Default)]
pub struct TestedFields {
    pub all: HashSet<FieldId>,
    /// Those that become the keys of a join or of groups.
    pub keys: HashSet<FieldId>,
}

impl TestedFields {
    /// `nodes` is the plan's operators, upstream first.
    pub fn of(plan: &Plan, nodes: &[NodeId]) -> TestedFields {
        let mut tested = TestedFields::default();
        for step in nodes.iter().flat_map(|&id| plan[id].steps()).rev() {
            let mut keys = Vec::new();
            match &step.op {
                Op::Filter(condition) => tested.all.extend(condition.fields()),
                Op::Each(assignments) => {
                    for (field, value) in assignments.iter().rev() {
                        tested.trace(*field, || value.fields());
                    }
                }
                Op::Join(join) => {
                    keys.extend(join.keys.iter().flat_map(|key| key.sources.iter().flatten()));
                    tested.all.extend(join.condition.iter().flat_map(|condition| condition.fields()));
                }
                Op::Aggregate(aggregate) => keys.extend(&aggregate.keys),
                Op::Top(top) => keys.extend(&top.groups),
                _ => {}
            }
            tested.all.extend(&keys);
            tested.keys.extend(keys);
            for column in step.op.combined() {
                tested.trace(column.field, || column.sources.iter().flatten().copied().collect());
            }
        }
        tested
    }

    /// What is asked of a field is asked of those that it is made from.
    fn trace(&mut self, field: FieldId, sources: impl FnOnce() -> Vec<FieldId>) {
        if !self.all.contains(&field) {
            return;
        }
        let sources = sources();
        if self.keys.contains(&field) {
            self.keys.extend(&sources);
        }
        self.all.extend(sources);
    }
}
