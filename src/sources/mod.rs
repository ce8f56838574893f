//! Where rows come from: files, pipes, Kafka, PostgreSQL, an embedding program, and the program's own text.
//!
//! There is one kind of source. It is a [`Source`] while the program is compiled, and gives a [`SplitReader`] for a run.
//! A **split** is a sequence of rows with a position: a file, a pipe, a partition of a topic. The reader only says which
//! split has rows next, and gives a slice of them. The [`Assigner`] alone decides where batches and partitions end:
//!
//! ```text
//! splits       a.csv ──────────────────── b.csv ──────────
//! slices       ├──────────┼──────────┼───┼──────┼────────┤
//! partitions   0          1          0          1            with `batch:` and two partitions
//! batches      1                     2
//! ```
//!
//! Between batches a reader gives the positions that have changed, as [`ProgressChanges`], and a checkpoint commits them
//! with the batch. A source with no checkpoint is the same, but its positions are forgotten.

mod assigner;
mod feed;
pub mod files;
pub mod generated;
pub mod kafka;
pub mod postgres;
mod progress;
mod stored_fields;
#[cfg(test)]
pub mod tests;
mod unread;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::{Deserialize, Serialize};

pub use self::assigner::{Assigner, Task};
pub use self::feed::open_feed;
use self::files::{FileSignature, PieceReader};
pub use self::progress::{Progress, ProgressChanges};
pub use self::unread::UnreadSplits;
use crate::formats::statistics::WantedField;
use crate::formats::{Findings, Limit, Morsels, ReadRequest, Slice};
use crate::plan::endpoint::SourceField;
use crate::plan::source::FolderFilter;
use crate::plan::statistics::FieldStatistics;
use crate::support::IoError;
use crate::support::diagnostic::Diagnostic;

/// A source whose fields are known.
pub trait Source: Send + Sync {
    fn fields(&self) -> &[SourceField];

    fn findings(&self) -> Findings;

    fn reader(&self, request: &ReadRequest, resume: Resume) -> Result<Box<dyn SplitReader>, IoError>;

    /// Whether its fields also suit the folders that these filters leave, of which the sample may have had only some.
    fn fits_folders(&self, _filters: &[FolderFilter]) -> bool {
        true
    }

    /// A rough count of its rows, if it is read whole.
    fn estimated_rows(&self) -> Option<u64> {
        None
    }

    /// What it can tell of these fields at little cost, by their positions.
    fn statistics(&self, _wanted: &[WantedField]) -> Vec<(usize, FieldStatistics)> {
        Vec::new()
    }

    /// The names of its files, if they were all listed and sampled when it was opened.
    fn listed_files(&self) -> Option<Vec<&str>> {
        None
    }

    /// Whether a file written at this path, or into this directory, would be read now or later.
    /// No is a promise: the file is then never taken for a rotated one, however alike they are.
    fn would_read(&self, _path: &str) -> bool {
        false
    }

    /// Whether another process could read it too.
    fn is_shareable(&self) -> bool {
        true
    }

    /// What another process needs to open a source that is shareable.
    fn description(&self) -> SourceDescription;

    fn status(&self, _progress: &Progress) -> Result<SourceStatus, IoError> {
        Ok(SourceStatus::default())
    }
}

/// How a tracked source stands between runs.
#[derive(Default)]
pub struct SourceStatus {
    /// Its position and its backlog, for people.
    pub lines: Vec<String>,
    pub backlog: u64,
    /// What the backlog counts, such as `bytes`.
    pub unit: &'static str,
    /// Why the next run would stop.
    pub refusal: Option<Diagnostic>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum SourceDescription {
    /// The files to list and sample in the same way.
    Files { files: Vec<FileSignature>, samples_all: bool },
    /// Progress that holds just the source's fields.
    Fields(Progress),
}

/// A source as one process of a run has it.
#[expect(clippy::large_enum_variant, reason = "a source has just one")]
pub enum SourceHandle {
    Open(Box<dyn Source>),
    /// Process 0 keeps track of its files, and may assign pieces of them to this process.
    Pieces(PieceReader),
    /// Only process 0 reads it.
    Elsewhere,
}

impl SourceHandle {
    pub fn source(&self) -> Option<&dyn Source> {
        match self {
            SourceHandle::Open(source) => Some(source.as_ref()),
            SourceHandle::Pieces(_) | SourceHandle::Elsewhere => None,
        }
    }
}

/// Where a reader starts, and how it ends.
#[derive(Clone)]
pub struct Resume {
    pub progress: Progress,
    /// The input is complete: unfinished last lines are read, and nothing is waited for.
    pub drains: bool,
    pub accepts_change: bool,
    /// `--quiet`: no notice is given of rows that only wait.
    pub is_quiet: bool,
    /// Once it is set, a pipe ends with what has come, so that the batch in hand can.
    pub is_stopping: Arc<AtomicBool>,
    /// A followed source calls this, from any thread, when [`SplitReader::start_batch`] is worth calling again.
    pub wake: Wake,
}

type Wake = Arc<dyn Fn() + Send + Sync>;

impl Resume {
    /// For reading all that there is now, once.
    pub fn from_the_start() -> Resume {
        Resume {
            progress: Progress::new(),
            drains: true,
            accepts_change: false,
            is_quiet: false,
            is_stopping: Arc::default(),
            wake: Arc::new(|| {}),
        }
    }
}

/// Gives a source's rows in order, a slice at a time. One thread at a time calls it, so it must do little.
pub trait SplitReader: Send {
    /// Says how much is waiting, or `None` if no batch is due. A followed source never waits here, and may be asked again.
    fn start_batch(&mut self) -> Result<Option<Waiting>, IoError>;

    /// The split that has the next rows, or `None` if this batch can have no more.
    fn next_split(&mut self) -> Result<Option<Split>, IoError>;

    /// Some rows of the split that was just named.
    fn take(&mut self, limit: Limit) -> Result<Slice, IoError>;

    /// As [`SplitReader::take`], for rows that another process decodes.
    fn skip(&mut self, limit: Limit) -> Result<Slice, IoError> {
        self.take(limit)
    }

    fn end_batch(&mut self, _batch: &BatchSize) {}

    /// Whether every process of a cluster finds the same rows, and so must keep only its share of each batch.
    fn is_replicated(&self) -> bool {
        false
    }

    /// The positions that have changed since the last call. It is called only between batches, and covers just the rows given out.
    fn take_progress(&mut self) -> ProgressChanges {
        ProgressChanges::new()
    }

    /// What the user should be told, such as that a half-written line is held back. Each is given once.
    fn take_notices(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// What is known to wait, after the last slice that was given out.
    fn backlog(&self) -> Backlog {
        Backlog::default()
    }

    /// The bytes of [`SplitReader::backlog`], which may be quicker to tell than its splits.
    fn backlog_bytes(&self) -> u64 {
        self.backlog().bytes
    }

    /// As [`SplitReader::backlog`], for `event_time`, which must know of every split. It is called after each batch.
    fn take_unread_splits(&mut self) -> UnreadSplits;

    /// The name and the first rows of a file that has given none, if they can be read twice. It changes no position.
    fn preview(&self, _file: u32) -> Option<(String, Morsels)> {
        None
    }

    /// The splits that may have rows for any time at any moment, whatever the others have: the partitions of a topic.
    fn awaited_splits(&self) -> Vec<u32> {
        Vec::new()
    }

    /// The path of a file that is in the backlog.
    fn split_name(&self, _split: u32) -> Option<String> {
        None
    }

    /// Whether rows may come although [`SplitReader::start_batch`] has found none.
    fn is_followed(&self) -> bool {
        false
    }

    /// Whether it has taken rows from a pipe that it has not given out.
    fn holds_piped_rows(&self) -> bool {
        false
    }
}

/// How much a source has for a batch. Without `batch:`, each partition gets an equal share of it.
#[derive(Clone, Copy)]
pub enum Waiting {
    Bytes(u64),
    /// There may turn out to be more.
    Rows(u64),
    /// The batch ends after just these, and its partitions are as equal as they can be.
    ExactRows(u64),
}

pub struct Split {
    /// It stays the same through the run. Under a checkpoint it does so for good, and no other split that has given rows had it.
    pub id: u32,
    /// What messages and `filename:` call it.
    pub name: String,
    pub divisibility: Divisibility,
    /// The stored bytes before these rows that no slice has counted, such as those of a compressed file.
    pub uncounted_bytes: u64,
}

impl Split {
    fn new(id: u32, name: String, divisibility: Divisibility) -> Split {
        Split { id, name, divisibility, uncounted_bytes: 0 }
    }
}

/// Which partitions a split's rows may go to.
#[derive(Clone, Copy, PartialEq)]
pub enum Divisibility {
    /// It may be cut between any two rows.
    Divisible,
    /// Its rows of one batch stay together.
    Whole,
    /// Split P goes to partition `P % N`. The reader must give its splits in the order of those partitions.
    ById,
}

/// How much a batch has taken.
#[derive(Clone, Copy, Default)]
pub struct BatchSize {
    pub rows: u64,
    pub bytes: u64,
    /// Whether it has reached its limit on rows.
    pub is_full: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Backlog {
    /// With those of unfinished rows, which are held back.
    pub bytes: u64,
    /// The ids of the splits that have whole rows waiting. One that has given no row in this run stops the watermark of a
    /// window with `on:`, so the list may end there.
    pub splits: Vec<u32>,
}
