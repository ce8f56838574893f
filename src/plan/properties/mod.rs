//! What the rest of the engine needs to know about each operator, declared in one place.
//!
//! The optimizer, `lower`, the binder and the runtime ask questions such as "can a filter move before this?" or "must
//! its input arrive in order?". They read the answers from [`Properties`] and do not list operators themselves, so a
//! new operator is handled rightly everywhere once it has an arm in this folder's matches on [`Op`]. None has a wildcard.
//!
//! For example, `take 3` declares that it depends on its whole group, needs its input in order, and needs each group
//! in one process. From that, `push_filter` leaves a filter after it, `lower` keeps its input ordered, and `distribute`
//! brings its rows together.

mod fields;

use super::aggregate::{Aggregate, AggregateCall, AggregateScope, Emit, Phase};
use super::endpoint::Sink;
use super::event_time::EventTime;
use super::join::JoinOutput;
use super::state::Repeats;
use super::window::AssignTimestamps;
use super::{Combined, ContextParts, FieldId, Join, Node, Op, Repartition, Top, TopRole};

#[derive(Clone, Copy, Debug)]
pub struct Properties<'a> {
    pub arity: Arity,
    /// Whether it handles each row by itself within its partition, and so can be fused with its neighbours.
    pub is_row_by_row: bool,
    /// Whether it outputs nothing until its input has ended.
    pub is_blocking: bool,
    /// Whether it holds rows back for a later batch or reads the watermark, and so must know if a batch is the last.
    pub spans_batches: bool,
    pub reads_state: bool,
    /// Whether its input rows are shown, written or stored, so that no rule may take any of them away.
    pub has_side_effects: bool,
    /// Whether it shows its rows on standard error as they pass.
    pub logs_rows: bool,

    /// Whether its output may include its input's fields.
    pub passes_fields: bool,
    pub field_use: FieldUse,

    pub cardinality: Cardinality<'a>,
    pub depends_on: Dependence<'a>,
    /// Whether a row, or with [`Dependence::Group`] a whole group, may give no output at all.
    pub may_drop_input: bool,

    pub input_order: InputOrder,
    pub output_order: OutputOrder,
    /// Whether it reads its input partitions as one sequence: all of partition 0, then all of partition 1, and so on.
    pub concatenates_partitions: bool,

    /// Whether it has one input, and each output row stays in the partition of the input rows that it came from.
    pub keeps_partitioning: bool,
    /// What the operator itself can tell. This leaves out calls of `partition_index()` in its
    /// [expressions](Op::expressions).
    pub partition_use: PartitionUse,
    pub distribution: InputDistribution<'a>,
}

/// How many inputs an operator has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arity {
    Zero,
    One,
    Two,
    TwoOrMore,
}

/// Whether an operator would use a field of its input that the program does not name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldUse {
    NamedFields,
    WholeRow,
    /// It passes such a field on, so its readers decide.
    AsReaders,
}

/// How the number of output rows follows from the number of input rows.
#[derive(Clone, Copy, Debug)]
pub enum Cardinality<'a> {
    OnePerRow,
    Filtered,
    /// One row for each element of a list.
    Expanded,
    /// Each row goes to every partition.
    Broadcast,
    /// About one row for each distinct key.
    Grouped(&'a [FieldId]),
    OnePerPartition,
    AtMostPerPartition(u64),
    /// It follows from no simple rule.
    Unknown,
}

/// Which input rows decide whether an output row exists, and what it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dependence<'a> {
    OwnRow,
    /// The rows with the same values in these fields. With no fields, that is all rows of the partition.
    Group(&'a [FieldId]),
    AllRows,
}

/// Whether a result can tell the order of an operator's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputOrder {
    Ignored,
    /// The input's order shows in the output's, so it matters if a reader needs order.
    AsReaders,
    Needed,
}

/// Whether an operator outputs all of one partition before any of the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputOrder {
    Sequential,
    AsInput,
    Interleaved,
}

/// Whether a result can tell which partition an operator's input rows are in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartitionUse {
    Ignored,
    /// Only if a group is split over several partitions.
    SeesSplitGroups,
    Observed,
}

/// Where an operator needs its input rows when there are several processes.
#[derive(Clone, Copy, Debug)]
pub enum InputDistribution<'a> {
    Any,
    /// All in process 0, which has the sinks, the tables and the terminal.
    Leader,
    /// Each row in the process that owns these keys, where they are kept from batch to batch. With none, that is process 0.
    Owner(&'a [FieldId]),
    /// The same, whichever input the rows come from.
    CommonOwner(&'a [Combined]),
    /// Rows with equal values in these fields in one process. With no fields, each partition in one process.
    Grouped(&'a [FieldId]),
    /// Rows with equal keys in one process, whichever input they come from.
    CoGrouped(&'a [Combined]),
}

impl Properties<'_> {
    /// Whether its output for a row is a function of that row alone, and nothing else can tell that the row passed.
    pub fn is_pure(&self) -> bool {
        self.is_row_by_row && !self.has_side_effects && !self.reads_state
    }
}

/// An operator that computes one row from each row. The others are declared by how they differ from it.
const MAP: Properties = Properties {
    arity: Arity::One,
    is_row_by_row: true,
    is_blocking: false,
    spans_batches: false,
    reads_state: false,
    has_side_effects: false,
    logs_rows: false,
    passes_fields: true,
    field_use: FieldUse::AsReaders,
    cardinality: Cardinality::OnePerRow,
    depends_on: Dependence::OwnRow,
    may_drop_input: false,
    input_order: InputOrder::AsReaders,
    output_order: OutputOrder::AsInput,
    concatenates_partitions: false,
    keeps_partitioning: true,
    partition_use: PartitionUse::Ignored,
    distribution: InputDistribution::Any,
};

/// The same, for an operator that cannot be fused.
const UNFUSED: Properties = Properties { is_row_by_row: false, ..MAP };

impl Op {
    /// The parts of the context that may differ between a row's way in and its way out. No rule may move an expression
    /// that [reads](super::Expr::reads_context) one of them across the operator.
    pub fn changes_context(&self) -> ContextParts {
        ContextParts { batch: self.properties().spans_batches, placement: self.is_repartition() }
    }

    pub fn properties(&self) -> Properties<'_> {
        match self {
            Op::Scan(_) => Properties {
                arity: Arity::Zero,
                passes_fields: false,
                cardinality: Cardinality::Unknown,
                output_order: OutputOrder::Sequential,
                keeps_partitioning: false,
                ..UNFUSED
            },
            Op::Each(_) | Op::Project => MAP,
            Op::Filter(_) => Properties { cardinality: Cardinality::Filtered, may_drop_input: true, ..MAP },
            Op::Expand { .. } => Properties { cardinality: Cardinality::Expanded, may_drop_input: true, ..MAP },
            Op::Peek { .. } => Properties {
                has_side_effects: true,
                logs_rows: true,
                field_use: FieldUse::WholeRow,
                input_order: InputOrder::Needed,
                partition_use: PartitionUse::Observed,
                distribution: InputDistribution::Leader,
                ..MAP
            },
            Op::Lookup(_) => Properties { reads_state: true, ..MAP },
            Op::Persist(persist) => {
                let distribution = InputDistribution::Owner(persist.keys());
                Properties { spans_batches: persist.time().is_some(), distribution, ..of_persist(persist.repeats) }
            }
            Op::Fused(steps) => of_fused(steps),
            Op::Repartition(repartition) => of_repartition(repartition),
            Op::Aggregate(aggregate) => of_aggregate(aggregate),
            Op::Emit(emit) => of_emit(emit),
            Op::EventTime(event_time) => of_event_time(event_time),
            Op::Dedupe(dedupe) => Properties {
                cardinality: Cardinality::Unknown,
                may_drop_input: true,
                ..spanning_batches(of_analytic(&dedupe.keys, &[]), dedupe.state.is_some())
            },
            Op::AssignTimestamps(timestamps) => of_timestamps(timestamps),
            Op::Window(window) => Properties {
                spans_batches: true,
                has_side_effects: window.state.is_some(),
                cardinality: Cardinality::Unknown,
                depends_on: Dependence::Group(window.keys()),
                may_drop_input: true,
                distribution: InputDistribution::Owner(window.keys()),
                ..of_aggregate(&window.aggregate)
            },
            Op::Sort(_) => Properties {
                is_blocking: true,
                output_order: OutputOrder::Sequential,
                distribution: InputDistribution::Leader,
                ..UNFUSED
            },
            Op::Top(top) => of_top(top),
            Op::Skip(_) => Properties {
                cardinality: Cardinality::Unknown,
                may_drop_input: true,
                input_order: InputOrder::Needed,
                partition_use: PartitionUse::Observed,
                depends_on: Dependence::Group(&[]),
                distribution: InputDistribution::Grouped(&[]),
                ..UNFUSED
            },
            Op::Annotate(aggregate) => Properties {
                input_order: if aggregate.has_reducer() { InputOrder::Needed } else { InputOrder::AsReaders },
                ..of_analytic(&aggregate.keys, &aggregate.calls)
            },
            Op::Running(running) if running.timed.is_some() => {
                spanning_batches(of_analytic(&running.groups, &running.aggregates), running.is_saved())
            }
            Op::Running(running) => of_analytic(&running.groups, &running.aggregates),
            Op::Merge(_) => Properties {
                arity: Arity::TwoOrMore,
                passes_fields: false,
                output_order: OutputOrder::Interleaved,
                keeps_partitioning: false,
                ..UNFUSED
            },
            Op::Join(join) if join.timed.is_some() => spanning_batches(of_join(join), join.is_saved()),
            Op::Join(join) => of_join(join),
            Op::Sink(sink) if *sink == Sink::Discard => {
                Properties { field_use: FieldUse::NamedFields, input_order: InputOrder::Ignored, ..UNFUSED }
            }
            Op::Sink(_) => Properties {
                has_side_effects: true,
                field_use: FieldUse::WholeRow,
                input_order: InputOrder::Needed,
                concatenates_partitions: true,
                distribution: InputDistribution::Leader,
                ..UNFUSED
            },
        }
    }
}

fn of_persist(repeats: Repeats) -> Properties<'static> {
    let stores = Properties { has_side_effects: true, field_use: FieldUse::WholeRow, ..UNFUSED };
    match repeats {
        Repeats::Impossible | Repeats::Refused => stores,
        Repeats::LastWins => Properties {
            input_order: InputOrder::Needed,
            concatenates_partitions: true,
            partition_use: PartitionUse::Observed,
            ..stores
        },
    }
}

/// A fused operator needs whatever one of its steps needs.
fn of_fused(steps: &[Node]) -> Properties<'_> {
    let mut fused = Properties { cardinality: Cardinality::Unknown, ..MAP };
    for step in steps.iter().map(|step| step.op.properties()) {
        fused.reads_state |= step.reads_state;
        fused.has_side_effects |= step.has_side_effects;
        fused.logs_rows |= step.logs_rows;
        fused.may_drop_input |= step.may_drop_input;
        if fused.field_use == FieldUse::AsReaders {
            fused.field_use = step.field_use;
        }
        if step.input_order == InputOrder::Needed {
            fused.input_order = InputOrder::Needed;
        }
        if step.partition_use == PartitionUse::Observed {
            fused.partition_use = PartitionUse::Observed;
        }
        if matches!(step.distribution, InputDistribution::Leader) {
            fused.distribution = InputDistribution::Leader;
        }
    }
    fused
}

fn of_repartition(repartition: &Repartition) -> Properties<'_> {
    let exchange = Properties {
        output_order: OutputOrder::Interleaved,
        concatenates_partitions: true,
        keeps_partitioning: false,
        ..UNFUSED
    };
    match repartition {
        Repartition::Shuffle | Repartition::By(_) => exchange,
        Repartition::Global | Repartition::BatchGlobal => {
            Properties { output_order: OutputOrder::Sequential, ..exchange }
        }
        Repartition::Broadcast => Properties { cardinality: Cardinality::Broadcast, ..exchange },
        // Its expression may give a list of any number of partitions.
        Repartition::Custom(_) => Properties { cardinality: Cardinality::Unknown, may_drop_input: true, ..exchange },
    }
}

/// What aggregates and aggregators have in common.
fn of_grouping(keys: &[FieldId], scope: AggregateScope, reads_placement: bool) -> Properties<'_> {
    let is_per_partition = scope == AggregateScope::Partition;
    Properties {
        passes_fields: false,
        field_use: FieldUse::NamedFields,
        cardinality: Cardinality::Unknown,
        depends_on: Dependence::Group(keys),
        // With no keys, every partition gives a row, even one that got none.
        keeps_partitioning: !(is_per_partition && keys.is_empty()),
        partition_use: if is_per_partition || reads_placement { PartitionUse::Observed } else { PartitionUse::Ignored },
        distribution: InputDistribution::Grouped(keys),
        ..UNFUSED
    }
}

fn of_aggregate(aggregate: &Aggregate) -> Properties<'_> {
    let reads_placement = aggregate.calls.iter().any(|call| call.function.reads_context(true).placement);
    let cardinality = match aggregate.phase {
        _ if aggregate.keys.is_empty() => Cardinality::OnePerPartition,
        Phase::Whole | Phase::Partial => Cardinality::Grouped(&aggregate.keys),
        // The partial aggregate has done the shrinking.
        Phase::Final => Cardinality::Unknown,
    };
    let distribution = match aggregate.phase {
        _ if aggregate.resumes.is_some() => InputDistribution::Owner(&aggregate.keys),
        Phase::Partial => InputDistribution::Any,
        Phase::Whole | Phase::Final => InputDistribution::Grouped(&aggregate.keys),
    };
    Properties {
        is_blocking: true,
        reads_state: aggregate.resumes.is_some(),
        cardinality,
        input_order: if aggregate.has_reducer() { InputOrder::Needed } else { InputOrder::Ignored },
        output_order: OutputOrder::Sequential,
        distribution,
        ..of_grouping(&aggregate.keys, aggregate.scope, reads_placement)
    }
}

fn of_emit(emit: &Emit) -> Properties<'_> {
    let is_one_group = emit.keys.is_empty() && emit.scope == AggregateScope::Batch;
    Properties {
        may_drop_input: true,
        input_order: InputOrder::Needed,
        output_order: if is_one_group { OutputOrder::Sequential } else { OutputOrder::Interleaved },
        ..of_grouping(&emit.keys, emit.scope, emit.aggregator.reads_context().placement)
    }
}

/// The form of an operator that holds rows from batch to batch.
fn spanning_batches(within_batch: Properties, is_saved: bool) -> Properties {
    let distribution = match within_batch.distribution {
        InputDistribution::Grouped(keys) => InputDistribution::Owner(keys),
        InputDistribution::CoGrouped(keys) => InputDistribution::CommonOwner(keys),
        other => other,
    };
    Properties { is_blocking: true, spans_batches: true, has_side_effects: is_saved, distribution, ..within_batch }
}

fn of_event_time(event_time: &EventTime) -> Properties<'_> {
    let writes_late_rows = event_time.kept_late().is_some();
    Properties {
        has_side_effects: writes_late_rows || event_time.state.is_some(),
        field_use: if writes_late_rows { FieldUse::WholeRow } else { FieldUse::AsReaders },
        cardinality: Cardinality::Unknown,
        // Any row may make later ones late.
        depends_on: Dependence::AllRows,
        may_drop_input: true,
        input_order: InputOrder::Needed,
        distribution: InputDistribution::Leader,
        ..UNFUSED
    }
}

fn of_timestamps(timestamps: &AssignTimestamps) -> Properties<'_> {
    let writes_late_rows = timestamps.kept_late().is_some();
    let (numbers_rows, needs_input_order) = (timestamps.counts_rows(), timestamps.needs_input_order());
    Properties {
        has_side_effects: writes_late_rows,
        field_use: if writes_late_rows { FieldUse::WholeRow } else { FieldUse::NamedFields },
        cardinality: Cardinality::Unknown,
        // Any row may move the watermark, which makes other rows late.
        depends_on: Dependence::AllRows,
        may_drop_input: true,
        input_order: if needs_input_order { InputOrder::Needed } else { InputOrder::AsReaders },
        output_order: if numbers_rows { OutputOrder::Sequential } else { OutputOrder::AsInput },
        concatenates_partitions: numbers_rows,
        partition_use: if needs_input_order { PartitionUse::Observed } else { PartitionUse::Ignored },
        distribution: InputDistribution::Leader,
        ..UNFUSED
    }
}

fn of_top(top: &Top) -> Properties<'_> {
    let is_grouped = !top.groups.is_empty();
    Properties {
        is_blocking: !top.is_prefix(),
        cardinality: if is_grouped { Cardinality::Unknown } else { Cardinality::AtMostPerPartition(top.limit) },
        depends_on: Dependence::Group(&top.groups),
        may_drop_input: top.limit == 0,
        input_order: InputOrder::Needed,
        output_order: if top.is_prefix() { OutputOrder::AsInput } else { OutputOrder::Sequential },
        partition_use: if is_grouped { PartitionUse::SeesSplitGroups } else { PartitionUse::Observed },
        distribution: match top.role {
            TopRole::Partial => InputDistribution::Any,
            TopRole::Whole | TopRole::StopsSource => InputDistribution::Grouped(&top.groups),
        },
        ..UNFUSED
    }
}

/// What `annotate` and `running` have in common.
fn of_analytic<'a>(groups: &'a [FieldId], calls: &[AggregateCall]) -> Properties<'a> {
    let reads_placement = calls.iter().any(|call| call.function.reads_context(true).placement);
    let sees_only_groups = !groups.is_empty() && !reads_placement;
    Properties {
        is_blocking: true,
        depends_on: Dependence::Group(groups),
        input_order: InputOrder::Needed,
        output_order: OutputOrder::Interleaved,
        partition_use: if sees_only_groups { PartitionUse::SeesSplitGroups } else { PartitionUse::Observed },
        distribution: InputDistribution::Grouped(groups),
        ..UNFUSED
    }
}

fn of_join(join: &Join) -> Properties<'_> {
    Properties {
        arity: Arity::Two,
        passes_fields: false,
        cardinality: Cardinality::Unknown,
        depends_on: Dependence::AllRows,
        may_drop_input: true,
        // Of several matches that are equally near, the last one wins.
        input_order: if join.output == JoinOutput::Nearest { InputOrder::Needed } else { InputOrder::Ignored },
        output_order: OutputOrder::Interleaved,
        keeps_partitioning: false,
        partition_use: PartitionUse::Observed,
        distribution: InputDistribution::CoGrouped(&join.keys),
        ..UNFUSED
    }
}

#[cfg(test)]
mod tests;
