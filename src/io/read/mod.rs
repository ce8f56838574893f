//! Reading files: first their fields, for the compiler, and then their rows.

mod columnar;
mod csv;
mod file;
mod jsonl;
mod lines;
mod paths;
mod pipe;
mod text;

use std::path::PathBuf;

use crate::data::Rows;
use crate::io::IoError;
use crate::plan::endpoint::{Condition, FileFormat, FileSource, SourceField, Tracking};

/// Finds a source's files and learns their fields from a sample of each.
pub fn inspect(source: &FileSource) -> Result<Box<dyn Input>, IoError> {
    let files = paths::find_files(&source.paths)?;
    match source.format {
        FileFormat::Csv => csv::inspect(files, &source.schema),
        FileFormat::Lines => lines::inspect(files, &source.schema),
        FileFormat::Jsonl => jsonl::inspect(files, &source.schema),
        FileFormat::Parquet => columnar::inspect_parquet(files, &source.schema),
        FileFormat::Arrow => columnar::inspect_arrow(files, &source.schema),
    }
}

/// How far a source has been read: entries that only its reader understands.
pub type Progress = std::collections::BTreeMap<String, String>;

/// The entries that have changed. `None` removes one.
pub type ProgressChanges = std::collections::BTreeMap<String, Option<String>>;

/// As [`inspect`], for a source that is checkpointed or followed. The types in `progress` are kept, unless `schema:`
/// overrides them, and files that it knows to be unchanged are not opened.
pub fn inspect_tracked(
    source: &FileSource,
    tracking: &Tracking,
    progress: &Progress,
) -> Result<Box<dyn TrackedInput>, IoError> {
    todo!()
}

/// A source that goes on from where it was.
pub trait TrackedInput: Send + Sync {
    fn fields(&self) -> &[SourceField];

    /// Whether a file written at this path, or into this directory, would be read now or later.
    fn would_read(&self, path: &str) -> bool;

    /// The reader is between batches: [`Reader::next_batch`] starts the first. That never waits, says whether there
    /// are rows now, and may be called again after it has said no.
    fn resume(&self, request: ReadRequest, resume: Resume) -> Result<Box<dyn Reader>, IoError>;

    /// Lines for `trq status`: the position, the backlog, and the files that are copies.
    fn status(&self, progress: &Progress) -> Result<Vec<String>, IoError>;
}

#[derive(Clone)]
pub struct Resume {
    pub progress: Progress,
    /// The input is complete: unfinished last lines are read, and nothing is waited for.
    pub drains: bool,
    pub accepts_change: bool,
    /// A followed source calls this, from any thread, when [`Reader::next_batch`] is worth calling again.
    pub wake: std::sync::Arc<dyn Fn() + Send + Sync>,
}

/// A source whose files and fields are known.
pub trait Input: Send + Sync {
    fn fields(&self) -> &[SourceField];

    /// The files that will be read, in order. Standard input is not among them.
    fn files(&self) -> Vec<PathBuf>;

    /// A rough count of rows, from sizes and the sample.
    fn estimated_rows(&self) -> Option<u64>;

    fn reader(&self, request: ReadRequest) -> Result<Box<dyn Reader>, IoError>;
}

#[derive(Clone, Debug)]
pub struct ReadRequest {
    /// The positions among [`Input::fields`] to decode, ascending. With none, rows are still checked and counted.
    pub columns: Vec<usize>,
    /// All must hold of a row that is wanted. Positions are among [`Input::fields`], and need not be in `columns`.
    /// A row that is skipped still takes its place in its batch and partition.
    pub conditions: Vec<Condition>,
    /// The most rows in a batch. Without it the whole source is one batch.
    pub batch_rows: Option<u64>,
    /// How many partitions each batch is dealt to, in consecutive runs.
    pub partitions: u32,
    /// The most rows that a task gives out at once.
    pub morsel_rows: usize,
    /// About how much text goes into one task. It may be as little as 1, and no row depends on it.
    pub chunk_bytes: usize,
}

/// Cuts a source into batches and tasks. One thread at a time calls it, so it must do little.
pub trait Reader: Send {
    /// The next piece of the current batch, or `None` at its end, and from then on until [`Reader::next_batch`].
    fn next_task(&mut self) -> Result<Option<Task>, IoError>;

    /// Called at the end of a batch. Starts another if any row is left, and says whether it did.
    fn next_batch(&mut self) -> Result<bool, IoError>;

    /// What has changed since this was last asked. It is asked only between batches, and covers just the rows given out.
    fn take_progress(&mut self) -> ProgressChanges {
        ProgressChanges::new()
    }

    /// What the user should be told, such as that a half-written line is held back. Each is given once.
    fn take_notices(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// What is known to wait, after the last task that was given out.
    fn backlog(&self) -> Backlog {
        Backlog::default()
    }

    /// Whether rows may come although [`Reader::next_batch`] has found none.
    fn is_followed(&self) -> bool {
        false
    }

    /// The file of the task that was last given out, as a number that stays the same through the run.
    fn lane(&self) -> u32 {
        0
    }
}

#[derive(Clone, Debug, Default)]
pub struct Backlog {
    pub bytes: u64,
    /// The [`Reader::lane`] of each file that has whole rows waiting.
    pub lanes: Vec<u32>,
}

/// Decodes some rows, a morsel at a time, on whichever thread takes it.
pub type Morsels = Box<dyn Iterator<Item = Result<Rows, IoError>> + Send>;

pub struct Task {
    /// Never less than that of the batch's task before.
    pub partition: u32,
    pub morsels: Morsels,
}
