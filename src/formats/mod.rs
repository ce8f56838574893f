//! Bytes to rows, and back. A format knows no path and no checkpoint: it is given open files, or messages.
//!
//! Each format is a folder with one [`Format`], and a line in [`of`]. The compiler knows it only by its entry in
//! `plan::endpoint::format`. Reading has two steps:
//!
//! ```text
//! files ─Format::infer→ fields for the compiler ─InferredFiles::bodies→ a Body for each ─FileCursor::take→ slices
//! a later file, and the fields already chosen   ─Format::open────────→ its Body
//! ```
//!
//! A [`Slice`] is some rows that are not yet decoded. Taking one is cheap and goes in order, and decoding it is left to
//! any thread. A format need not cut slices itself, as its [`Body`] is one of two kinds. For `text` it says where records
//! end and decodes a chunk of them. For `columnar` files it lists parts, such as row groups, that decode on their own.
//! The other direction is an [`Encoder`].

mod arrow;
mod avro;
pub mod columnar;
mod csv;
mod cursor;
pub mod hive;
mod json;
mod lines;
pub mod messages;
pub mod nested;
mod parquet;
pub mod pushdown;
pub mod statistics;
#[cfg(test)]
mod tests;
pub mod text;
pub mod write;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use self::columnar::ColumnarFile;
pub use self::cursor::{FileCursor, Found, Limit, RowLocator, Slice};
use self::pushdown::Pushdown;
use self::text::TextFile;
use self::write::{Encoder, WriteOptions};
use crate::data::{Field, Rows, Share, TimeField};
use crate::plan::endpoint::{Condition, FileFormat, FileSource, ReadOptions, SourceField};
use crate::plan::source::{FieldUsage, FolderFilter};
use crate::storage::InputFile;
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;

pub fn of(format: FileFormat) -> &'static dyn Format {
    match format {
        FileFormat::Csv => &csv::Csv,
        FileFormat::Jsonl => &json::Json,
        FileFormat::Parquet => &parquet::PARQUET,
        FileFormat::Arrow => &arrow::ARROW,
        FileFormat::Avro => &avro::AVRO,
        FileFormat::Lines => &lines::Lines,
    }
}

/// The files that a text format is given are UTF-8 already.
pub trait Format: Sync {
    /// Chooses a source's fields from a sample of each of its files.
    fn infer(&self, files: Vec<Arc<InputFile>>, source: &FileSource) -> Result<Box<dyn InferredFiles>, IoError>;

    /// As [`Format::infer`], for the rest of each file from the offset of a record on. It passes over bad rows.
    /// `None` if only the start of a file can name fields.
    fn infer_rests(
        &self,
        _rests: &mut dyn Iterator<Item = (Arc<InputFile>, u64)>,
        _source: &FileSource,
    ) -> Option<Box<dyn InferredFiles>> {
        None
    }

    /// Opens a file that was not sampled, for fields that are already chosen.
    fn open(&self, file: Arc<InputFile>, reading: KnownSchema) -> Result<OpenedFile, IoError>;

    /// As [`Format::open`], for a file that may still be being written. `None` if too little of it is there to open it.
    /// `whole_text` is all of a text file so far, if that is short.
    fn open_growing(
        &self,
        file: Arc<InputFile>,
        _whole_text: Option<&[u8]>,
        reading: KnownSchema,
    ) -> Result<Option<OpenedFile>, IoError> {
        self.open(file, reading).map(Some)
    }

    /// Refuses fields that the format cannot hold.
    fn encoder(&self, fields: &[Field], options: &WriteOptions) -> io::Result<Box<dyn Encoder>>;
}

/// As [`Format::infer`], after deciding the encoding of each text file.
pub fn infer(source: &FileSource, mut files: Vec<Arc<InputFile>>) -> Result<Box<dyn InferredFiles>, IoError> {
    if source.format.is_text() {
        let sample_bytes = text::sample_bytes(files.len());
        files = files.par_iter().map(|file| file.as_text(&source.options, sample_bytes)).collect();
    }
    of(source.format).infer(files, source)
}

/// Files that have been sampled, and the fields that were chosen from them.
pub trait InferredFiles: Send + Sync {
    fn fields(&self) -> &[SourceField];

    /// A rough count of rows, from sizes and the sample.
    fn estimated_rows(&self) -> Option<u64>;

    /// The files that may have rows, in order.
    fn bodies(&self, request: &ReadRequest) -> Vec<Body>;

    fn findings(&self) -> Findings {
        Findings::default()
    }

    /// What else the sample showed of a field, which a checkpoint keeps as [`KnownField::details`].
    fn details(&self, _column: usize) -> serde_json::Value {
        serde_json::Value::Null
    }
}

/// What the samples of a source's files showed, besides its fields.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// How the files differ from clean ones, where no option said so.
    pub detected: Vec<String>,
    /// Whether some file goes on past its sample, so that `samples_all` might show more.
    pub is_partial: bool,
    /// The fields that have had no value, wholly or in part.
    pub blank_fields: Vec<String>,
    pub time_fields: Vec<TimeField>,
    /// The guesses that would lose a row or change a value if they were wrong.
    pub warnings: Vec<Diagnostic>,
    /// Whether some file's first row was guessed to be data.
    pub lacks_header: bool,
    /// How many of the fields, at their end, are the keys of folders.
    pub key_count: usize,
    /// Whether the sample leaves out some `key=value` folders, so that `samples_all_folders` might show more.
    pub has_unsampled_folders: bool,
}

/// A field whose type was chosen before the file or the message in hand was seen.
#[derive(Clone, Debug)]
pub struct KnownField {
    pub source: SourceField,
    /// Whether its type is from `schema:`.
    pub is_declared: bool,
    /// What [`InferredFiles::details`] gave for the field. Only the format understands it.
    pub details: serde_json::Value,
}

impl KnownField {
    pub fn inferred(field: Field) -> KnownField {
        let source = SourceField { field, unreadable: None };
        KnownField { source, is_declared: false, details: serde_json::Value::Null }
    }
}

/// How to read input that was not sampled.
#[derive(Clone, Copy)]
pub struct KnownSchema<'a> {
    pub fields: &'a [KnownField],
    pub options: &'a ReadOptions,
    pub request: &'a ReadRequest,
}

impl KnownSchema<'_> {
    /// The fields whose types are from `schema:`.
    fn declared(&self) -> Vec<Field> {
        let declared = self.fields.iter().filter(|known| known.is_declared);
        declared.map(|known| known.source.field.clone()).collect()
    }

    /// With `rejects:`, the positions of the fields that a row must fit: those that are declared, and those that are used.
    fn checked(&self) -> Vec<usize> {
        let used = self.request.usage.used.as_ref().unwrap_or(&self.request.columns);
        let is_checked = |at: &usize| self.fields[*at].is_declared || used.binary_search(at).is_ok();
        if self.options.has_rejects { (0..self.fields.len()).filter(is_checked).collect() } else { Vec::new() }
    }
}

pub struct OpenedFile {
    pub body: Body,
    /// The fields that the file states and the source lacks, and the records that are used whole and have gained
    /// a field, with the types that would hold them.
    pub new_fields: Vec<Field>,
}

/// The rows of one file, and what to decode of them.
#[derive(Clone)]
pub enum Body {
    Text(TextFile),
    Columnar(ColumnarFile),
}

impl Body {
    pub fn file(&self) -> &Arc<InputFile> {
        match self {
            Body::Text(text) => &text.file,
            Body::Columnar(columnar) => &columnar.table.file,
        }
    }
}

/// Numbers the rows of columnar files on from one file to the next.
pub fn number_rows(bodies: &mut [Body]) {
    let mut rows_before = 0u64;
    for body in bodies {
        if let Body::Columnar(file) = body {
            file.rows_before = rows_before;
            rows_before = rows_before.saturating_add(file.table.rows.unwrap_or(0));
        }
    }
}

/// What a scan asks of its source.
#[derive(Clone, Debug)]
pub struct ReadRequest {
    /// The positions among the source's fields to decode, ascending. With none, rows are still checked and counted.
    pub columns: Vec<usize>,
    /// All must hold of a row that is wanted. Positions are among the source's fields, and need not be in `columns`.
    /// A row that is skipped still takes its place in its batch and partition.
    pub conditions: Vec<Condition>,
    pub folder_filters: Vec<FolderFilter>,
    pub pushdown: Pushdown,
    /// Whether the program would use a field that the source is not known to have, so that one may not be ignored.
    pub uses_new_fields: bool,
    pub usage: FieldUsage,
    pub warning: ReadWarning,
    /// The most rows in a batch. Without it the whole source is one batch.
    pub batch_rows: Option<u64>,
    /// How many partitions each batch is divided among.
    pub partitions: u32,
    /// Of a source that several processes read, the part that is this one's.
    pub share: Share,
    /// The most rows that a task gives out at once.
    pub morsel_rows: usize,
    /// About how much text goes into one task. It may be as little as 1, and no row depends on it.
    pub chunk_bytes: usize,
}

impl ReadRequest {
    /// Whether the program would see a field that a record gains in the field at this position.
    fn uses_whole(&self, column: usize) -> bool {
        self.columns.binary_search(&column).is_ok() && self.usage.used_in_part.binary_search(&column).is_err()
    }
}

/// The one warning that decoding may give in a run of a scan. Its clones share it, on any thread.
#[derive(Clone, Debug, Default)]
pub struct ReadWarning(Arc<(OnceLock<String>, AtomicBool)>);

impl ReadWarning {
    fn is_given(&self) -> bool {
        self.0.0.get().is_some()
    }

    fn give(&self, message: String) {
        self.0.0.get_or_init(|| message);
    }

    /// The warning, the first time that this is called after it was given.
    pub fn take(&self) -> Option<String> {
        let (message, is_taken) = &*self.0;
        let message = message.get()?;
        if is_taken.swap(true, Relaxed) { None } else { Some(message.clone()) }
    }
}

/// Asks for no column, a row at a time: enough to look at a file.
impl Default for ReadRequest {
    fn default() -> ReadRequest {
        ReadRequest {
            columns: Vec::new(),
            conditions: Vec::new(),
            folder_filters: Vec::new(),
            pushdown: Pushdown::default(),
            uses_new_fields: false,
            usage: FieldUsage::default(),
            warning: ReadWarning::default(),
            batch_rows: None,
            partitions: 1,
            share: Share::ALL,
            morsel_rows: 1,
            chunk_bytes: 1,
        }
    }
}

/// Decodes some rows, a morsel at a time, on whichever thread takes it.
pub type Morsels = Box<dyn Iterator<Item = Result<Rows, IoError>> + Send>;
