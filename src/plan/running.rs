//! `running`, which gives each row values from the rows around it in its group's order.

use super::aggregate::{AggregateCall, AggregateFunction};
use super::state::StateId;
use super::{FieldId, Fields, SortKey, describe};
use crate::compute::aggregates::Sliding;
use crate::data::Type;

#[derive(Clone, Debug)]
pub struct Running {
    pub groups: Vec<FieldId>,
    /// Rows that tie keep the stream's order.
    pub order: Vec<SortKey>,
    pub frame: Frame,
    /// Each covers its row's frame.
    pub aggregates: Vec<AggregateCall>,
    pub positional: Vec<(FieldId, Positional)>,
    /// Set if it goes by the time of a timed stream, and so spans batches. That time is then its one key.
    pub timed: Option<RunningTiming>,
}

#[derive(Clone, Debug)]
pub struct RunningTiming {
    pub time: FieldId,
    /// A row that comes more than this after its group's last one starts the group afresh.
    pub keep: Option<i64>,
    /// The fields that wait with a row, to be passed on.
    pub carried: Vec<FieldId>,
    /// One for each of [`Running::held_types`], if the program has a checkpoint, and otherwise none.
    pub states: Vec<StateId>,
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
    /// For each of those, the ways to call it and what it gives.
    pub const HELP: [(&[&str], &str); 5] = [
        (&["row_number()"], "The row's place in its group, from 1."),
        (&["rank()"], "The place of the first row that ties with this one."),
        (&["dense_rank()"], "How many different sort keys there have been, up to this row."),
        (&["lag(x)", "lag(x, n)"], "The value in the row before this one, or `n` rows before."),
        (&["lead(x)", "lead(x, n)"], "The value in the row after this one, or `n` rows after."),
    ];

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
        let carried = self.timed.iter().flat_map(|timed| timed.carried.iter().copied());
        self.groups.iter().copied().chain(of_order).chain(self.arguments()).chain(carried).collect()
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

    /// Whether the rows that it holds are saved. No rule may then change which rows or fields those are.
    pub fn is_saved(&self) -> bool {
        self.timed.as_ref().is_some_and(|timed| !timed.states.is_empty())
    }

    /// How far the watermark must be past a row's time before a timed `running` has surely given the row.
    pub fn longest_wait(&self) -> i64 {
        match &self.timed {
            Some(RunningTiming { keep: Some(keep), .. }) if self.has_lead() => *keep,
            _ => 0,
        }
    }

    pub fn has_lead(&self) -> bool {
        self.positional.iter().any(|(_, function)| matches!(function, Positional::Lead(..)))
    }

    /// Whether some function is a row's number or a rank.
    pub fn counts_rows(&self) -> bool {
        self.positional.iter().any(|(_, function)| function.argument().is_none())
    }

    /// The fields of a row that waits for the watermark: the groups, the time, and then each other that is needed.
    pub fn pending_fields(&self, timed: &RunningTiming) -> Vec<FieldId> {
        let mut fields = [&self.groups[..], &[timed.time]].concat();
        let mut seen: foldhash::HashSet<FieldId> = fields.iter().copied().collect();
        fields.extend(self.arguments().into_iter().chain(timed.carried.clone()).filter(|&field| seen.insert(field)));
        fields
    }

    /// The results that are known as soon as the watermark has passed a row: all but those of `lead`.
    pub fn outputs_without_leads(&self) -> Vec<FieldId> {
        let looks_back = self.positional.iter().filter(|(_, function)| !matches!(function, Positional::Lead(..)));
        self.aggregates.iter().map(|call| call.output).chain(looks_back.map(|(field, _)| *field)).collect()
    }

    /// The columns of each table that a timed `running` holds. This is a stored format.
    ///
    /// 1. The rows that wait for the watermark.
    /// 2. The earlier rows that later ones need: the groups, the time from which the row expires, its own time, its
    ///    number and ranks if any are wanted, the argument of each `lag`, and the elements of each aggregate.
    /// 3. With `lead`, the rows that wait for later ones, with their other results.
    pub fn held_types(&self, timed: &RunningTiming, fields: &Fields) -> Vec<Vec<Type>> {
        let pending = fields.types(&self.pending_fields(timed));
        let mut history = [fields.types(&self.groups), vec![Type::Timestamp; 2]].concat();
        if self.counts_rows() {
            history.extend([Type::Int, Type::Int, Type::Int]);
        }
        for (_, function) in &self.positional {
            if let Positional::Lag(field, _) = function {
                history.push(fields[*field].ty.clone());
            }
        }
        history.extend(self.aggregates.iter().flat_map(|call| element_types(call, self.frame, fields)));
        let mut tables = vec![pending.clone(), history];
        if self.has_lead() {
            tables.push([pending, fields.types(&self.outputs_without_leads())].concat());
        }
        tables
    }
}

/// What an aggregate keeps of an earlier row: a partial result, a reducer's accumulator, or else the arguments.
pub fn element_types(call: &AggregateCall, frame: Frame, fields: &Fields) -> Vec<Type> {
    let keeps_partials = match &call.function {
        AggregateFunction::Builtin(builtin) => {
            matches!(builtin.definition.properties.sliding, Sliding::Merges | Sliding::Adds)
        }
        AggregateFunction::Combiner(_) => true,
        AggregateFunction::Reducer(_) => frame == Frame::Unbounded,
    };
    if keeps_partials {
        call.partial_parts(fields).into_iter().map(|part| part.ty).collect()
    } else {
        fields.types(&call.arguments)
    }
}
