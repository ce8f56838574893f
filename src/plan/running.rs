//! `running`, which gives each row values from the rows around it in its group's order.

use super::aggregate::AggregateCall;
use super::{FieldId, Fields, SortKey, describe};

#[derive(Clone, Debug)]
pub struct Running {
    pub groups: Vec<FieldId>,
    /// Rows that tie keep the stream's order.
    pub order: Vec<SortKey>,
    pub frame: Frame,
    /// Each covers its row's frame.
    pub aggregates: Vec<AggregateCall>,
    pub positional: Vec<(FieldId, Positional)>,
}

/// The rows that an aggregate covers. They are of one group, and end with the row itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    Unbounded,
    Rows(u64),
    /// Those whose one key, a timestamp, is at most this many microseconds before the row's.
    Time(i64),
}

/// A function of a row's position in its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Positional {
    RowNumber,
    Rank,
    DenseRank,
    /// A field's value so many rows before, or after.
    Lag(FieldId, u64),
    Lead(FieldId, u64),
}

impl Positional {
    pub const NAMES: [&str; 5] = ["row_number", "rank", "dense_rank", "lag", "lead"];

    /// The call as a program would write it.
    pub fn describe(self, fields: &Fields) -> String {
        match self {
            Positional::RowNumber => "row_number()".into(),
            Positional::Rank => "rank()".into(),
            Positional::DenseRank => "dense_rank()".into(),
            Positional::Lag(field, rows) => format!("lag({}, {rows})", describe::field(field, fields)),
            Positional::Lead(field, rows) => format!("lead({}, {rows})", describe::field(field, fields)),
        }
    }

    pub fn argument(self) -> Option<FieldId> {
        match self {
            Positional::RowNumber | Positional::Rank | Positional::DenseRank => None,
            Positional::Lag(field, _) | Positional::Lead(field, _) => Some(field),
        }
    }
}

impl Running {
    /// The arguments of the aggregates, and then those of the positional functions.
    pub fn arguments(&self) -> Vec<FieldId> {
        let of_aggregates = self.aggregates.iter().flat_map(|call| call.arguments.iter().copied());
        of_aggregates.chain(self.positional.iter().filter_map(|(_, function)| function.argument())).collect()
    }

    pub fn reads(&self) -> Vec<FieldId> {
        let of_order = self.order.iter().flat_map(|key| key.value.fields());
        self.groups.iter().copied().chain(of_order).chain(self.arguments()).collect()
    }

    pub fn outputs(&self) -> Vec<FieldId> {
        self.aggregates.iter().map(|call| call.output).chain(self.positional.iter().map(|(field, _)| *field)).collect()
    }

    /// How many rows after a row its results depend on.
    pub fn rows_ahead(&self) -> u64 {
        let ahead =
            |(_, function): &(FieldId, Positional)| if let Positional::Lead(_, rows) = function { *rows } else { 0 };
        self.positional.iter().map(ahead).max().unwrap_or(0)
    }
}
