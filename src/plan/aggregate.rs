//! The operators that aggregate, and a program's own aggregators with their types resolved.

use std::sync::Arc;

use super::state::StateId;
use super::{ContextParts, Expr, FieldId, Fields, Unpack};
use crate::compute::aggregates::{BuiltinAggregate, Holistic};
use crate::data::{Field, Type};
use crate::support::diagnostic::Span;

/// One row for each key of each partition. With no calls it is `distinct`.
#[derive(Clone, Debug)]
pub struct Aggregate {
    pub keys: Vec<FieldId>,
    pub calls: Vec<AggregateCall>,
    pub phase: Phase,
    pub scope: AggregateScope,
    pub resumes: Option<Resume>,
    pub commonest: Option<Commonest>,
}

/// Only the groups with the highest counts are wanted. A group may be left out if `limit` others of its partition have a
/// higher one.
#[derive(Clone, Copy, Debug)]
pub struct Commonest {
    /// The position of the `count` or `count_if` among the calls.
    pub call: usize,
    pub limit: usize,
}

/// Each group goes on from what a state holds for its key.
#[derive(Clone, Debug)]
pub struct Resume {
    pub state: StateId,
    /// One for each call.
    pub kept: Vec<StoredAs>,
}

/// Where a state keeps what a call needs in order to go on. Positions count the fields after the state's keys.
#[derive(Clone, Debug)]
pub enum StoredAs {
    /// Its partial result can be recovered from its result, which is at this position. That is so for a count.
    AsResult(usize),
    /// Its partial result is in hidden fields, from this position on. The aggregate gives those out too.
    Hidden(usize, Vec<FieldId>),
    /// Its partial result is a list of all its values. The latest are in the hidden field at this position, which the
    /// aggregate gives out too. The others are in the state `log`.
    Logged { position: usize, field: FieldId, log: StateId },
    /// It starts afresh in each batch. That is so for the time of a group's latest row, which `keep:` needs.
    Nothing,
}

/// How a `persistent_aggregate` makes a state's values. A migration needs it for the rows that were stored before a change.
#[derive(Debug)]
pub struct StateAggregation {
    pub keys: Vec<FieldId>,
    pub calls: Vec<StateCall>,
    /// In the order of the program's text.
    pub items: Vec<StateItem>,
}

#[derive(Debug)]
pub struct StateCall {
    pub function: AggregateFunction,
    pub argument_types: Vec<Type>,
    pub partial_parts: Vec<Field>,
    pub output: FieldId,
    pub output_type: Type,
    pub stored_as: StoredAs,
}

#[derive(Debug)]
pub struct StateItem {
    /// Among the state's values.
    pub position: usize,
    /// It reads the keys and the outputs of the calls, has the state's type, and is null where it would fail.
    pub value: Expr,
}

impl Resume {
    pub fn value_logs(&self) -> Vec<StateId> {
        let log_of = |kept: &StoredAs| if let StoredAs::Logged { log, .. } = kept { Some(*log) } else { None };
        self.kept.iter().filter_map(log_of).collect()
    }

    /// The fields that hold partial results.
    pub fn hidden(&self) -> impl Iterator<Item = &FieldId> {
        self.kept.iter().flat_map(|kept| match kept {
            StoredAs::AsResult(_) | StoredAs::Nothing => &[],
            StoredAs::Hidden(_, fields) => &fields[..],
            StoredAs::Logged { field, .. } => std::slice::from_ref(field),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// From rows to results.
    Whole,
    /// From rows to partial results. It may give a key any number of times.
    Partial,
    /// From partial results to results.
    Final,
}

/// Which partitions answer when there are no keys, even if they got no rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AggregateScope {
    /// The one that `batch_global` sends to.
    Batch,
    /// The first, to which `global` sends.
    Global,
    /// All of them.
    Partition,
}

#[derive(Clone, Debug)]
pub struct AggregateCall {
    pub function: AggregateFunction,
    pub arguments: Vec<FieldId>,
    /// The fields of its partial result, once it is split.
    pub partial: Vec<FieldId>,
    pub output: FieldId,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum AggregateFunction {
    Builtin(BuiltinAggregate),
    Combiner(Arc<Combiner>),
    Reducer(Arc<Reducer>),
}

/// An expression over its own variables, such as `combine(a, b) = a + b`.
#[derive(Debug)]
pub struct Clause {
    pub variables: Vec<FieldId>,
    pub body: Expr,
}

#[derive(Debug)]
pub struct Combiner {
    pub name: String,
    /// Sees the arguments.
    pub init: Clause,
    pub combine: Clause,
    pub zero: Clause,
    pub finish: Clause,
}

#[derive(Debug)]
pub struct Reducer {
    pub name: String,
    pub init: Clause,
    /// Sees the accumulator, then the arguments.
    pub reduce: Clause,
    pub finish: Clause,
}

#[derive(Debug)]
pub struct Aggregator {
    pub name: String,
    pub init: Clause,
    pub begin: Option<Clause>,
    /// Sees the state, then the arguments, and so does `emit`.
    pub aggregate: Clause,
    pub emit: Option<Clause>,
    pub complete: Option<Clause>,
    /// The type of the elements that go out.
    pub element: Type,
}

/// Runs an aggregator, which may give any number of rows, for each key of each partition.
#[derive(Clone, Debug)]
pub struct Emit {
    pub keys: Vec<FieldId>,
    pub aggregator: Arc<Aggregator>,
    pub arguments: Vec<FieldId>,
    pub into: Unpack,
    pub scope: AggregateScope,
}

impl Aggregate {
    pub fn reads(&self) -> Vec<FieldId> {
        let is_final = self.phase == Phase::Final;
        let inputs = self.calls.iter().flat_map(|call| if is_final { &call.partial } else { &call.arguments });
        self.keys.iter().chain(inputs).copied().collect()
    }

    pub fn outputs(&self) -> Vec<FieldId> {
        let is_partial = self.phase == Phase::Partial;
        let results = self
            .calls
            .iter()
            .flat_map(|call| if is_partial { &call.partial[..] } else { std::slice::from_ref(&call.output) });
        self.keys.iter().chain(results).chain(self.resumes.iter().flat_map(Resume::hidden)).copied().collect()
    }

    /// Whether its result depends on the order of its rows.
    pub fn has_reducer(&self) -> bool {
        self.calls.iter().any(|call| !call.function.is_combiner())
    }
}

impl AggregateFunction {
    pub fn name(&self) -> &str {
        match self {
            AggregateFunction::Builtin(builtin) => builtin.definition.name,
            AggregateFunction::Combiner(combiner) => &combiner.name,
            AggregateFunction::Reducer(reducer) => &reducer.name,
        }
    }

    /// Whether it can take its rows in any order, and so be split around an exchange.
    pub fn is_combiner(&self) -> bool {
        match self {
            AggregateFunction::Builtin(builtin) => !builtin.definition.depends_on_order,
            AggregateFunction::Combiner(_) => true,
            AggregateFunction::Reducer(_) => false,
        }
    }

    /// `None` unless it keeps all its values to give one number.
    pub fn holistic(&self) -> Option<Holistic> {
        match self {
            AggregateFunction::Builtin(builtin) => builtin.definition.properties.holistic,
            AggregateFunction::Combiner(_) | AggregateFunction::Reducer(_) => None,
        }
    }

    /// Whether its partial result can be told from its result.
    pub fn result_is_partial(&self) -> bool {
        match self {
            AggregateFunction::Builtin(builtin) => builtin.definition.partial_from_result.is_some(),
            AggregateFunction::Combiner(combiner) => combiner.finish.body.as_field().is_some(),
            AggregateFunction::Reducer(reducer) => reducer.finish.body.as_field().is_some(),
        }
    }

    /// The context that its clauses read: all clauses, or only those that run before the results are made.
    pub fn reads_context(&self, in_any_clause: bool) -> ContextParts {
        let (folding, finishing) = match self {
            AggregateFunction::Builtin(_) => return ContextParts::default(),
            AggregateFunction::Combiner(combiner) => {
                ([&combiner.init, &combiner.combine], vec![&combiner.zero, &combiner.finish])
            }
            AggregateFunction::Reducer(reducer) => ([&reducer.init, &reducer.reduce], vec![&reducer.finish]),
        };
        let clauses = folding.into_iter().chain(if in_any_clause { finishing } else { Vec::new() });
        ContextParts::read_by(clauses.map(|clause| &clause.body))
    }
}

impl Aggregator {
    pub fn reads_context(&self) -> ContextParts {
        let outputs = [&self.begin, &self.emit, &self.complete].into_iter().flatten();
        ContextParts::read_by(outputs.chain([&self.init, &self.aggregate]).map(|clause| &clause.body))
    }
}

impl AggregateCall {
    /// The names and types of the fields of its partial result.
    pub fn partial_parts(&self, fields: &Fields) -> Vec<Field> {
        match &self.function {
            AggregateFunction::Builtin(builtin) => (builtin.definition.partial_fields)(&fields.types(&self.arguments)),
            AggregateFunction::Combiner(combiner) => vec![Field::new("acc", combiner.zero.body.ty.clone())],
            AggregateFunction::Reducer(reducer) => vec![Field::new("acc", reducer.init.body.ty.clone())],
        }
    }
}
