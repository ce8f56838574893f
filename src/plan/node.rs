//! The operators of a plan.

use super::aggregate::{Aggregate, Emit};
use super::endpoint::Sink;
use super::source::Scan;
use super::state::{Lookup, Persist};
use super::window::{Stamp, Window};
use super::{Expr, FieldId};
use crate::support::diagnostic::Span;

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    /// The word of the program that it came from: `map` and `rename` both become an [`Op::Each`].
    pub verb: &'static str,
    /// What it gives out: any of the fields that it defines or, if it passes rows on, of its input's.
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
    Emit(Emit),
    Stamp(Stamp),
    Window(Window),
    /// A stable sort of each partition.
    Sort(Vec<SortKey>),
    Top(Top),
    /// Each input's rows in turn. A column's sources are its field in each input.
    Merge(Vec<Combined>),
    Join(Join),
    Sink(Sink),
}

/// A new field of an operator that has several inputs. Those may share ids, if they read one stream.
#[derive(Clone, Debug)]
pub struct Combined {
    pub field: FieldId,
    /// For each input, the field that it comes from there.
    pub sources: Vec<Option<FieldId>>,
}

/// A hash join of two inputs that are both placed by their keys.
#[derive(Clone, Debug)]
pub struct Join {
    pub keys: Vec<Combined>,
    /// The fields that come from one side only.
    pub others: Vec<Combined>,
    /// For each side, whether its rows that match nothing are kept.
    pub keeps_unmatched: [bool; 2],
    /// The side that is expected to be smaller, which is therefore run first.
    pub first: usize,
    /// How many rows the other side is expected to have.
    pub second_rows: u64,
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

/// Its expressions stand in the sending stage.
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
    pub fn name(&self) -> &'static str {
        match self {
            Repartition::Shuffle => "shuffle",
            Repartition::Broadcast => "broadcast",
            Repartition::By(_) => "partition_by",
            Repartition::Global => "global",
            Repartition::BatchGlobal => "batch_global",
            Repartition::Custom(_) => "partition",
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
    /// It thins the rows before an exchange, after which they are decided.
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
    /// Whether it handles each row by itself, and so can be fused.
    pub fn is_row_by_row(&self) -> bool {
        matches!(
            self,
            Op::Each(_)
                | Op::Filter(_)
                | Op::Expand { .. }
                | Op::Project
                | Op::Peek { .. }
                | Op::Lookup(_)
                | Op::Fused(_)
        )
    }

    /// Whether its output may have its input's fields.
    pub fn passes_fields(&self) -> bool {
        !matches!(self, Op::Scan(_) | Op::Aggregate(_) | Op::Window(_) | Op::Emit(_) | Op::Merge(_) | Op::Join(_))
    }

    /// The aggregate that it is, or that it applies to each window.
    pub fn aggregate(&self) -> Option<&Aggregate> {
        if let Op::Aggregate(aggregate) | Op::Window(Window { aggregate, .. }) = self { Some(aggregate) } else { None }
    }

    pub fn aggregate_mut(&mut self) -> Option<&mut Aggregate> {
        if let Op::Aggregate(aggregate) | Op::Window(Window { aggregate, .. }) = self { Some(aggregate) } else { None }
    }

    pub fn expressions(&self) -> Vec<&Expr> {
        match self {
            Op::Each(assignments) => assignments.iter().map(|(_, value)| value).collect(),
            Op::Filter(expr) | Op::Expand { list: expr, .. } | Op::Repartition(Repartition::Custom(expr)) => vec![expr],
            Op::Repartition(Repartition::By(keys)) => keys.iter().collect(),
            Op::Sort(order) | Op::Top(Top { order, .. }) => order.iter().map(|key| &key.value).collect(),
            Op::Fused(steps) => steps.iter().flat_map(|step| step.op.expressions()).collect(),
            _ => Vec::new(),
        }
    }

    /// The same, for an operator that is not fused.
    pub fn expressions_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Op::Each(assignments) => assignments.iter_mut().map(|(_, value)| value).collect(),
            Op::Filter(expr) | Op::Expand { list: expr, .. } | Op::Repartition(Repartition::Custom(expr)) => vec![expr],
            Op::Repartition(Repartition::By(keys)) => keys.iter_mut().collect(),
            Op::Sort(order) | Op::Top(Top { order, .. }) => order.iter_mut().map(|key| &mut key.value).collect(),
            _ => Vec::new(),
        }
    }

    /// The fields of a merge or a join.
    pub fn combined(&self) -> impl Iterator<Item = &Combined> {
        let (first, rest): (&[Combined], &[Combined]) = match self {
            Op::Merge(columns) => (columns, &[]),
            Op::Join(join) => (&join.keys, &join.others),
            _ => (&[], &[]),
        };
        first.iter().chain(rest)
    }

    /// The fields of the input at `port` that it looks at, as against those that it only passes on. Some may be ones that it defines.
    pub fn reads(&self, port: usize) -> Vec<FieldId> {
        match self {
            Op::Merge(_) | Op::Join(_) => self.combined().filter_map(|column| column.sources[port]).collect(),
            Op::Peek { shown, .. } => shown.clone(),
            Op::Lookup(lookup) => lookup.keys.clone(),
            Op::Persist(persist) => persist.columns.clone(),
            Op::Fused(steps) => steps.iter().flat_map(|step| step.op.reads(port)).collect(),
            Op::Aggregate(aggregate) | Op::Window(Window { aggregate, .. }) => aggregate.reads(),
            Op::Stamp(stamp) => stamp.reads(),
            Op::Emit(emit) => [&emit.keys[..], &emit.arguments].concat(),
            Op::Top(top) => top.order.iter().flat_map(|key| key.value.fields()).chain(top.groups.clone()).collect(),
            _ => self.expressions().into_iter().flat_map(Expr::fields).collect(),
        }
    }

    /// The fields that it can give out, other than those that it passes on, in the order that it computes them.
    pub fn defines(&self) -> Vec<FieldId> {
        match self {
            Op::Scan(scan) => scan.offered.to_vec(),
            Op::Each(assignments) => assignments.iter().map(|(field, _)| *field).collect(),
            Op::Expand { into, .. } => into.fields().to_vec(),
            Op::Lookup(lookup) => lookup.values.clone(),
            Op::Fused(steps) => steps.iter().flat_map(|step| step.op.defines()).collect(),
            Op::Aggregate(aggregate) => aggregate.outputs(),
            Op::Stamp(stamp) => vec![stamp.time, stamp.pane],
            Op::Window(window) => window.outputs(),
            Op::Merge(_) | Op::Join(_) => self.combined().map(|column| column.field).collect(),
            Op::Emit(emit) => [&emit.keys[..], emit.into.fields()].concat(),
            _ => Vec::new(),
        }
    }
}

impl Node {
    /// The operators that it is made of: itself, unless it is fused.
    pub fn steps(&self) -> &[Node] {
        if let Op::Fused(steps) = &self.op { steps } else { std::slice::from_ref(self) }
    }
}
