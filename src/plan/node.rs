//! The operators of a plan. What each one does to rows, order and partitions is declared in `properties`.

use std::fmt;

use super::aggregate::{Aggregate, Emit};
use super::endpoint::Sink;
use super::event_time::{Dedupe, EventTime};
use super::running::Running;
use super::source::Scan;
use super::state::{Lookup, Persist};
use super::window::{AssignTimestamps, Window};
use super::{Expr, FieldId, Join};
use crate::support::diagnostic::Span;

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub verb: Verb,
    /// Its output: any of the fields that the operator defines, and of the input's fields if it passes those on.
    pub fields: Vec<FieldId>,
    /// How many partitions its output has. That is part of the program's meaning, and is fixed before any rule runs.
    pub partitions: u32,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum Op {
    Scan(Scan),
    /// Defines fields in order, each seeing those before it.
    Each(Vec<(FieldId, Expr)>),
    Filter(Expr),
    /// A copy of the row for each element of the list.
    Expand {
        list: Expr,
        into: Unpack,
        /// The list is `split(s)`, and only its words go on, to a grouping that takes them in any order.
        feeds_grouping: bool,
    },
    /// Only chooses and orders fields, as any operator can.
    Project,
    Peek {
        label: Option<String>,
        shown: Vec<FieldId>,
    },
    Lookup(Lookup),
    Persist(Persist),
    /// Row-by-row operators that run as one pass over each morsel.
    Fused(Vec<Node>),
    Repartition(Repartition),
    Aggregate(Aggregate),
    /// Runs an aggregator, which may emit any number of rows for a group.
    Emit(Emit),
    EventTime(EventTime),
    Dedupe(Dedupe),
    /// The first half of a window: gives each row its time, and sets late rows aside.
    AssignTimestamps(AssignTimestamps),
    Window(Window),
    /// A stable sort of each partition.
    Sort(Vec<SortKey>),
    Top(Top),
    /// Drops the first rows of each partition.
    Skip(u64),
    /// Gives every row, with the results of its whole group beside it.
    Annotate(Aggregate),
    Running(Running),
    /// Each input's rows in turn. A column's sources are its field in each input.
    Merge(Vec<Combined>),
    Join(Join),
    Sink(Sink),
}

/// An output field of a merge or a join. It has a new id, since two inputs that read one stream have the same ids.
#[derive(Clone, Debug)]
pub struct Combined {
    pub field: FieldId,
    /// For each input, the field that it comes from there.
    pub sources: Vec<Option<FieldId>>,
}

/// The fields that take a list's element.
#[derive(Clone, Debug)]
pub enum Unpack {
    Whole(FieldId),
    /// One for each field of a record, by position.
    Parts(Vec<FieldId>),
}

impl Unpack {
    pub fn fields(&self) -> &[FieldId] {
        match self {
            Unpack::Whole(field) => std::slice::from_ref(field),
            Unpack::Parts(fields) => fields,
        }
    }
}

/// How an exchange chooses each row's partition. Its expressions are evaluated in the sending stage.
#[derive(Clone, Debug, PartialEq)]
pub enum Repartition {
    Shuffle,
    Broadcast,
    By(Vec<Expr>),
    Global,
    BatchGlobal,
    Custom(Expr),
}

impl Repartition {
    /// The step that asks for this repartition outright.
    pub fn verb(&self) -> Verb {
        match self {
            Repartition::Shuffle => Verb::Shuffle,
            Repartition::Broadcast => Verb::Broadcast,
            Repartition::By(_) => Verb::PartitionBy,
            Repartition::Global => Verb::Global,
            Repartition::BatchGlobal => Verb::BatchGlobal,
            Repartition::Custom(_) => Verb::Partition,
        }
    }

    /// Whether a batch's rows all go to one partition.
    pub fn gathers(&self) -> bool {
        matches!(self, Repartition::Global | Repartition::BatchGlobal)
    }
}

/// Nulls come last in both directions.
#[derive(Clone, Debug, PartialEq)]
pub struct SortKey {
    pub value: Expr,
    pub descending: bool,
}

/// From each group of each partition, the first rows of a stable sort: `take`, `min_by` and `max_by`.
#[derive(Clone, Debug)]
pub struct Top {
    pub groups: Vec<FieldId>,
    pub order: Vec<SortKey>,
    pub limit: u64,
    pub role: TopRole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopRole {
    Whole,
    /// Drops the rows that cannot win before an exchange. Another `Top` after the exchange picks the winners.
    Partial,
    /// Once it has its rows, nothing needs the rest of its source.
    StopsSource,
}

impl Top {
    /// A plain `take`, which needs no row but the first ones.
    pub fn is_prefix(&self) -> bool {
        self.groups.is_empty() && self.order.is_empty()
    }
}

impl Op {
    pub fn is_repartition(&self) -> bool {
        matches!(self, Op::Repartition(_))
    }

    /// The aggregate that this operator is, or that it applies to each window.
    pub fn aggregate(&self) -> Option<&Aggregate> {
        if let Op::Aggregate(aggregate) | Op::Window(Window { aggregate, .. }) = self { Some(aggregate) } else { None }
    }

    pub fn aggregate_mut(&mut self) -> Option<&mut Aggregate> {
        if let Op::Aggregate(aggregate) | Op::Window(Window { aggregate, .. }) = self { Some(aggregate) } else { None }
    }
}

impl Node {
    /// The operators that this node is made of: itself, unless it is fused.
    pub fn steps(&self) -> &[Node] {
        if let Op::Fused(steps) = &self.op { steps } else { std::slice::from_ref(self) }
    }
}

/// The step of the program that a node came from. One [`Op`] serves several, as `Each` does `map` and `rename`.
///
/// A repartition that a step implies has the verb of that step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Scan,
    /// The filter that sets aside the rows which a scan could not read.
    Rejects,
    Each,
    Filter,
    Map,
    FlatMap,
    Project,
    Drop,
    Rename,
    /// A conversion to a wider type, which the binder adds.
    Widen,
    Peek,
    Fused,
    StateQuery,
    /// The second half of `persistent_aggregate`, which stores the results.
    Persist,
    PartitionPersist,
    Table,
    Shuffle,
    Broadcast,
    PartitionBy,
    Global,
    BatchGlobal,
    Partition,
    Aggregate,
    PartitionAggregate,
    Distinct,
    EventTime,
    Dedupe,
    AssignTimestamps,
    Window,
    Sort,
    Take,
    MinBy,
    MaxBy,
    Skip,
    Unpivot,
    Annotate,
    Running,
    Merge,
    Join,
    LeftJoin,
    RightJoin,
    FullJoin,
    SemiJoin,
    AntiJoin,
    CrossJoin,
    AsofJoin,
    Sink,
}

impl Verb {
    /// The word that a printed plan has for it.
    pub fn name(self) -> &'static str {
        match self {
            Verb::Scan => "scan",
            Verb::Rejects => "rejects",
            Verb::Each => "each",
            Verb::Filter => "filter",
            Verb::Map => "map",
            Verb::FlatMap => "flat_map",
            Verb::Project => "project",
            Verb::Drop => "drop",
            Verb::Rename => "rename",
            Verb::Widen => "widen",
            Verb::Peek => "peek",
            Verb::Fused => "fused",
            Verb::StateQuery => "state_query",
            Verb::Persist => "persist",
            Verb::PartitionPersist => "partition_persist",
            Verb::Table => "table",
            Verb::Shuffle => "shuffle",
            Verb::Broadcast => "broadcast",
            Verb::PartitionBy => "partition_by",
            Verb::Global => "global",
            Verb::BatchGlobal => "batch_global",
            Verb::Partition => "partition",
            Verb::Aggregate => "aggregate",
            Verb::PartitionAggregate => "partition_aggregate",
            Verb::Distinct => "distinct",
            Verb::EventTime => "event_time",
            Verb::Dedupe => "dedupe",
            Verb::AssignTimestamps => "stamp",
            Verb::Window => "window",
            Verb::Sort => "sort",
            Verb::Take => "take",
            Verb::MinBy => "min_by",
            Verb::MaxBy => "max_by",
            Verb::Skip => "skip",
            Verb::Unpivot => "unpivot",
            Verb::Annotate => "annotate",
            Verb::Running => "running",
            Verb::Merge => "merge",
            Verb::Join => "join",
            Verb::LeftJoin => "left_join",
            Verb::RightJoin => "right_join",
            Verb::FullJoin => "full_join",
            Verb::SemiJoin => "semi_join",
            Verb::AntiJoin => "anti_join",
            Verb::CrossJoin => "cross_join",
            Verb::AsofJoin => "asof_join",
            Verb::Sink => "sink",
        }
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
