//! Where rows come from and where they go, as a program states it.

mod format;

use std::sync::Arc;

pub use self::format::{FieldOrigin, FileFormat};
use super::kafka::TopicSink;
use crate::compute::functions::Comparison;
use crate::data::{Field, Value};

/// The path that stands for standard input or output.
pub const STANDARD_STREAM: &str = "-";

pub const S3_SCHEME: &str = "s3://";

pub fn is_web_url(path: &str) -> bool {
    path.starts_with("https://") || path.starts_with("http://")
}

/// Whether a path names something on a server.
pub fn is_remote(path: &str) -> bool {
    path.starts_with(S3_SCHEME) || is_web_url(path)
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileSource {
    pub format: FileFormat,
    /// Files, directories, globs, or [`STANDARD_STREAM`].
    pub paths: Vec<String>,
    /// Types for some or all fields. The rest are inferred.
    pub schema: Vec<Field>,
    pub options: ReadOptions,
}

/// How a source's files are read. What is `None` is detected in each file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReadOptions {
    pub encoding: Option<&'static encoding_rs::Encoding>,
    /// This and the quote are ASCII.
    pub delimiter: Option<u8>,
    /// `Some(None)` if no character quotes.
    pub quote: Option<Option<u8>>,
    pub header: Option<bool>,
    /// How many lines come before the table.
    pub skip: Option<usize>,
    /// How many rows at the end of each file are left out.
    pub skip_last: Option<u64>,
    /// Whether a backslash escapes a quote within quotes.
    pub has_escapes: Option<bool>,
    pub nulls: Option<Arc<[String]>>,
    pub decimal_comma: Option<bool>,
    pub date_format: Option<Arc<str>>,
    pub starts: Option<RecordStart>,
    /// Whether the `key=value` folders that the files lie in give fields.
    pub hive: Option<bool>,
    /// Whether the sample is of every such folder, because a few were not enough.
    pub samples_all_folders: bool,
    /// Whether reading goes on after a row that cannot be read.
    pub has_rejects: bool,
    /// `unknown: "ignore"`: a key of JSON that the source did not have at first is left out, and stops no run.
    pub ignores_unknown: bool,
    /// Whether the sample is all of each regular file, because its start was not enough.
    pub samples_all: bool,
    /// Whether the run has `--drain`, and so reads unfinished last rows as they are.
    pub is_drained: bool,
    /// The fields that a checkpoint has from earlier files.
    pub known_fields: Vec<Field>,
    pub inference: Inference,
}

/// What the first line of a record of several lines matches.
#[derive(Clone, Debug)]
pub struct RecordStart(pub regex::bytes::Regex);

impl PartialEq for RecordStart {
    fn eq(&self, other: &RecordStart) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

/// Where a source's types are not those that its sample shows, because the program needs others.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inference {
    /// Whether to infer types as the first release did, for a program that compiles only with those.
    pub is_former: bool,
    /// The types of single fields. Unlike those of `schema:`, they count as inferred.
    pub overrides: Arc<[Field]>,
}

impl Inference {
    /// Changes the inferred type of a field, if the program needs another.
    pub fn apply(&self, field: &mut Field) {
        if let Some(chosen) = self.overrides.iter().find(|chosen| chosen.name == field.name) {
            field.ty = chosen.ty.clone();
        } else if self.is_former {
            field.ty = field.ty.nulls_as_strings();
        }
    }
}

/// How a source is read when the program has a checkpoint, or when it is followed.
#[derive(Clone, Debug, PartialEq)]
pub struct Tracking {
    pub follows: bool,
    /// How long a followed source waits between batches that are not full.
    pub every: Option<std::time::Duration>,
    /// Whether files are known by their path, and not by their content.
    pub by_path: bool,
}

/// A field that a source offers.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceField {
    pub field: Field,
    /// Why it cannot be read. That is an error only for a program that needs it; a scan gives nulls for it.
    pub unreadable: Option<String>,
}

/// A test of a source's fields, which lets a reader skip rows that cannot pass it. A reader may give them all the same.
#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    /// The value is not null, and has the type of the field at this position.
    Compare(usize, Comparison, Value),
    IsNull(usize),
    IsNotNull(usize),
    All(Vec<Condition>),
    Any(Vec<Condition>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Sink {
    Stdout,
    Discard,
    File(FileSink),
    Kafka(TopicSink),
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileSink {
    pub format: FileFormat,
    /// A file, a directory (it ends in `/`), or [`STANDARD_STREAM`].
    pub path: String,
    /// The path as the program writes it, if it is computed, as in `$day + ".csv"`.
    pub path_expression: Option<String>,
    /// For CSV: keep a spreadsheet from reading text as a formula.
    pub spreadsheet: bool,
    /// The positions of the fields whose values name the folders that rows go to, outermost first.
    pub partition_by: Vec<usize>,
    pub roll: Option<Roll>,
}

/// When the batches that a directory sink has gathered become a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Roll {
    /// So long after the first of them.
    After(std::time::Duration),
    /// Once their rows take so many bytes in memory.
    AtBytes(usize),
}

impl FileSink {
    pub fn new(format: FileFormat, path: String) -> FileSink {
        FileSink { format, path, path_expression: None, spreadsheet: false, partition_by: Vec::new(), roll: None }
    }

    pub fn uses_folders(&self) -> bool {
        !self.partition_by.is_empty() || self.roll.is_some()
    }

    pub fn is_directory(&self) -> bool {
        self.path.ends_with(std::path::is_separator)
    }
}

impl Sink {
    /// Whether it writes to standard output.
    pub fn prints(&self) -> bool {
        matches!(self, Sink::Stdout) || matches!(self, Sink::File(file) if file.path == STANDARD_STREAM)
    }
}
