//! The operator that reads a source.

use std::sync::Arc;

use super::endpoint::{Condition, FileFormat, SourceField};
use super::kafka::Topic;
use super::state::StateId;
use super::statistics::SourceStatistics;
use super::{Expr, FieldId, SortKey};
use crate::data::{Field, Rows, TimeField, Type};

#[derive(Clone, Debug)]
pub struct Scan {
    pub source: Arc<Source>,
    /// An id for each of the source's fields. The scan decodes only those that its node gives out.
    pub offered: Arc<[FieldId]>,
    /// What a later filter will ask, so that the reader can skip what cannot pass.
    pub conditions: Vec<Condition>,
    /// Other parts of those filters, each with the one column that it reads. None can fail, or is true of a null.
    pub tests: Vec<(usize, Expr)>,
    /// The parts of those filters that read only the keys of folders.
    pub folder_filters: Vec<FolderFilter>,
    /// The joins that will drop a row unless their table has its key.
    pub joined: Vec<JoinedKey>,
    pub top: Option<ScanTop>,
    /// If its reader is a partial aggregate that footers can answer: what each field of that aggregate holds.
    pub summary: Vec<Statistic>,
    /// Whether the program would use a field that the source is not known to have.
    pub uses_new_fields: bool,
    pub usage: FieldUsage,
    /// Gathered only where a join or `explain` needs them.
    pub statistics: SourceStatistics,
}

/// A folder is not listed if this is not true of its keys.
#[derive(Clone, Debug, PartialEq)]
pub struct FolderFilter {
    pub condition: Expr,
    /// For each field that the condition reads, its position among the source's keys.
    pub keys: Vec<usize>,
}

/// How the program, as it was written, uses the fields of a source. Positions are among the fields offered, ascending.
#[derive(Clone, Debug, Default)]
pub struct FieldUsage {
    /// The fields that some result needs. If these are given, the scan decodes no others, whether the plan is optimized or not.
    pub used: Option<Vec<usize>>,
    /// The fields of whose records only named parts are used, as in `user.id`.
    pub used_in_part: Vec<usize>,
    /// The names of those parts, at any depth and in any record.
    pub part_names: Vec<String>,
    /// The names in the program that the source has only in another letter case. A key that is spelled so may not be ignored.
    pub inexact_names: Vec<String>,
}

impl Scan {
    /// Those of `offered` that the files have, without the [`Extras`].
    pub fn stored(&self) -> &[FieldId] {
        &self.offered[..self.offered.len() - self.source.extras.count()]
    }

    /// Those of `offered` that are the keys of folders.
    pub fn keys(&self) -> &[FieldId] {
        &self.offered[self.stored().len()..][..self.source.extras.key_count]
    }

    /// The position of a stored field that is neither a list nor a record, and so may have statistics.
    pub fn flat_column(&self, field: FieldId) -> Option<usize> {
        let column = self.stored().iter().position(|&stored| stored == field)?;
        let is_flat = !matches!(self.source.fields[column].field.ty, Type::Null | Type::List(_) | Type::Record(_));
        if is_flat { Some(column) } else { None }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct JoinedKey {
    /// Among the fields offered.
    pub column: usize,
    /// The join's own field for its first key, by which the join is known.
    pub key: FieldId,
    /// Which of the join's keys the column is.
    pub position: usize,
    /// The side of the join that the scan is on.
    pub port: usize,
    /// Whether an aggregate is on the way. The scan must then drop all the rows of a value, or none.
    pub is_grouped: bool,
}

/// The only rows of a scan that reach a result: the first `limit` in this order, of those that pass the filters.
/// The expressions read only stored fields, and cannot fail.
#[derive(Clone, Debug)]
pub struct ScanTop {
    pub filters: Vec<Expr>,
    pub order: Vec<SortKey>,
    pub limit: u64,
}

impl ScanTop {
    /// The fields that decide which rows those are, each once.
    pub fn reads(&self) -> Vec<FieldId> {
        let keys = self.order.iter().map(|key| &key.value);
        let mut fields: Vec<FieldId> = self.filters.iter().chain(keys).flat_map(Expr::fields).collect();
        fields.sort_unstable();
        fields.dedup();
        fields
    }
}

/// An aggregate that a footer may state for a row group. A position is among the fields offered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    Rows,
    Count(usize),
    Min(usize),
    Max(usize),
}

#[derive(Clone, Debug)]
pub struct Source {
    pub kind: SourceKind,
    /// How `explain` names it. It holds no secret.
    pub label: String,
    /// Its `name:`, or that of its `let`.
    pub name: Option<String>,
    /// Under which the checkpoint keeps how far it has been read, if there is one.
    pub progress_key: Option<String>,
    pub is_followed: bool,
    /// Whether it is a snapshot of a database, which gives its rows as Arrow.
    pub is_database: bool,
    /// Whether another process could read it too.
    pub is_shareable: bool,
    /// Those of its rows, and then those of `extras`.
    pub fields: Vec<SourceField>,
    pub time_fields: Vec<TimeField>,
    pub extras: Extras,
    /// How its files differ from clean ones.
    pub detected: Vec<String>,
    /// The most rows in a batch.
    pub batch_rows: Option<u64>,
    pub is_written_in_batches: bool,
    pub max_parallelism: Option<u32>,
    /// In all batches together.
    pub estimated_rows: Option<u64>,
}

/// The fields that a scan adds to those of its files, in this order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extras {
    /// The keys of the folders that the files lie in.
    pub key_count: usize,
    pub has_filename: bool,
    /// Then [`rejection_fields`] follow. They are null in a row that was read, and all others are in one that was not.
    pub has_rejects: bool,
}

pub fn rejection_fields() -> [Field; 4] {
    [("file", Type::String), ("line", Type::Int), ("error", Type::String), ("text", Type::String)]
        .map(|(name, ty)| Field::new(name, ty))
}

impl Extras {
    pub fn count(self) -> usize {
        self.key_count + usize::from(self.has_filename) + self.rejection_count()
    }

    pub fn rejection_count(self) -> usize {
        if self.has_rejects { rejection_fields().len() } else { 0 }
    }
}

#[derive(Clone, Debug)]
pub enum SourceKind {
    /// Rows that the program spells out, in their batches.
    Literal(Vec<Rows>),
    Range {
        start: i64,
        end: i64,
    },
    /// The number that the binder's catalog gave it.
    Files(usize, FileFormat),
    /// It too has a number from the catalog.
    Kafka(usize, Topic),
    /// The committed rows of a state.
    State(StateId),
}

impl Source {
    /// Whether its scan can skip rows by a filter's conditions and a join's keys.
    pub fn takes_predicates(&self) -> bool {
        matches!(self.kind, SourceKind::Files(_, format) if format.properties().takes_predicates)
    }

    pub fn has_several_batches(&self) -> bool {
        self.batch_rows.is_some() || self.is_written_in_batches || self.is_tracked()
    }

    /// Whether more of it may come, in this run or the next.
    pub fn is_tracked(&self) -> bool {
        self.is_followed || self.progress_key.is_some()
    }

    /// What `trq status` and the metrics call it.
    pub fn title(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.label)
    }
}
