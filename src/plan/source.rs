//! The operator that reads a source.

use std::sync::Arc;

use super::FieldId;
use super::endpoint::SourceField;
use crate::data::Rows;

#[derive(Clone, Debug)]
pub struct Scan {
    pub source: Arc<Source>,
    /// An id for each of the source's fields. The scan decodes only those that its node gives out.
    pub offered: Arc<[FieldId]>,
}

#[derive(Debug)]
pub struct Source {
    pub kind: SourceKind,
    /// How `explain` names it. It holds no secret.
    pub label: String,
    pub fields: Vec<SourceField>,
    /// The most rows in a batch.
    pub batch_rows: Option<u64>,
    pub max_parallelism: Option<u32>,
}

#[derive(Debug)]
pub enum SourceKind {
    /// Rows that the program spells out, in their batches.
    Literal(Vec<Rows>),
    Range {
        start: i64,
        end: i64,
    },
    /// The number that the binder's catalog gave it.
    Files(usize),
}
