//! A join of two inputs that are both placed by their keys.
//!
//! A left row and a right row **match** if their keys are equal, the inequalities hold, and the condition is true. The
//! binder takes `on k where lo <= x and x < hi and a != b` apart as:
//!
//! | Part | Holds | Found by |
//! | --- | --- | --- |
//! | Keys | `k` | Hashing |
//! | Inequalities | `x >= lo`, `x < hi` | Searching sorted rows |
//! | Condition | `a != b` | Trying each pair that is left |

use super::state::StateId;
use super::{Combined, Expr, FieldId, Fields};
use crate::compute::functions::Comparison;
use crate::data::Type;

/// The ports of a join: the pipeline's own stream, and the other one.
pub const LEFT: usize = 0;
pub const RIGHT: usize = 1;

#[derive(Clone, Debug)]
pub struct Join {
    pub keys: Vec<Combined>,
    /// The fields that come from one side only. Some may be there just for the condition.
    pub others: Vec<Combined>,
    /// At most two.
    pub inequalities: Vec<Inequality>,
    /// It reads the fields that the join defines.
    pub condition: Option<Expr>,
    pub output: JoinOutput,
    /// For each side, whether its rows that match nothing are kept.
    pub keeps_unmatched: [bool; 2],
    /// The side that is expected to be smaller, which is therefore run first.
    pub first: usize,
    /// How many rows the other side is expected to have.
    pub second_rows: u64,
    /// Set if both sides are timed, so that the join spans batches. It then has no inequalities.
    pub timed: Option<JoinTiming>,
}

#[derive(Clone, Debug)]
pub struct JoinTiming {
    /// The time of each side's rows. A result has the left one, unless it is a right row alone.
    pub time: Combined,
    /// The least and the greatest that the right time less the left may be. An as-of join need not have a least.
    pub least: Option<i64>,
    pub greatest: i64,
    /// One for each of [`Join::held_types`], if the program has a checkpoint, and otherwise none.
    pub states: Vec<StateId>,
}

/// A field of the left input, compared with one of the right that has the same type.
#[derive(Clone, Debug)]
pub struct Inequality {
    pub sources: [FieldId; 2],
    pub comparison: Comparison,
}

/// What a join gives for a left row that has matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinOutput {
    /// A row for each match.
    Pairs,
    /// One row, for the match that is nearest by the join's one inequality. Only that pair is tried on the condition.
    Nearest,
    /// The left row, once: a semi join.
    LeftRow,
    /// Nothing: an anti join.
    Nothing,
}

impl JoinOutput {
    /// Whether it matters only that a left row has some match.
    pub fn tests_existence(self) -> bool {
        matches!(self, JoinOutput::LeftRow | JoinOutput::Nothing)
    }
}

impl Join {
    /// The fields that it reads at a port: the keys, those of the inequalities or the time, and then the others.
    pub fn reads(&self, port: usize) -> Vec<FieldId> {
        let mut fields: Vec<FieldId> = self.keys.iter().filter_map(|key| key.sources[port]).collect();
        fields.extend(self.inequalities.iter().map(|inequality| inequality.sources[port]));
        fields.extend(self.timed.as_ref().and_then(|timed| timed.time.sources[port]));
        fields.extend(self.others.iter().filter_map(|other| other.sources[port]));
        fields
    }

    /// Whether the rows that it holds are saved. No rule may then change which rows or fields those are.
    pub fn is_saved(&self) -> bool {
        self.timed.as_ref().is_some_and(|timed| !timed.states.is_empty())
    }

    /// Whether a timed join notes of each row that it holds of this side whether that has had a match.
    pub fn notes_matches(&self, port: usize) -> bool {
        self.output == JoinOutput::Pairs && self.keeps_unmatched[port]
    }

    /// The columns of each table that a timed join holds: one for each side, and for an as-of join a third, with the
    /// latest right row of each key. This is a stored format.
    pub fn held_types(&self, fields: &Fields) -> Vec<Vec<Type>> {
        let mut tables = Vec::new();
        for port in [LEFT, RIGHT] {
            let mut types = fields.types(&self.reads(port));
            if self.notes_matches(port) {
                types.push(Type::Bool);
            }
            tables.push(types);
        }
        if self.output == JoinOutput::Nearest {
            tables.push(tables[RIGHT].clone());
        }
        tables
    }

    /// How far the watermark must be past a row's time before a timed join is done with the row.
    pub fn longest_wait(&self) -> i64 {
        match &self.timed {
            Some(JoinTiming { least: Some(least), greatest, .. }) if self.output != JoinOutput::Nearest => {
                (*greatest).max(-least).max(0)
            }
            _ => 0,
        }
    }

    /// An expression over the join's fields as one over those of the input at `port`, if that has all that it reads.
    pub fn on_side(&self, expr: &Expr, port: usize, fields: &Fields) -> Option<Expr> {
        let Some(field) = expr.as_field() else {
            let args = expr.args.iter().map(|arg| self.on_side(arg, port, fields)).collect::<Option<_>>()?;
            return Some(Expr::new(expr.op.clone(), args, expr.ty.clone(), expr.span));
        };
        // Equal floats may differ in the sign of zero, and a key has the left one.
        let is_float = expr.ty.contains(&|part| *part == Type::Float);
        let keys = if is_float && port == RIGHT { &[] } else { &self.keys[..] };
        let source = keys.iter().chain(&self.others).find(|column| column.field == field)?.sources[port]?;
        Some(fields.read(source, expr.span))
    }
}
