//! Sources that go on from where they were.

use super::{ReadRequest, Reader};
use crate::io::IoError;
use crate::plan::endpoint::{FileSource, SourceField, Tracking};

/// How far a source has been read: entries that only its reader understands.
pub type Progress = std::collections::BTreeMap<String, String>;

/// The entries that have changed. `None` removes one.
pub type ProgressChanges = std::collections::BTreeMap<String, Option<String>>;

/// As [`super::inspect`], for a source that is checkpointed or followed. The types in `progress` are kept, unless `schema:`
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

#[derive(Clone, Debug, Default)]
pub struct Backlog {
    pub bytes: u64,
    /// The [`Reader::lane`] of each file that has whole rows waiting.
    pub lanes: Vec<u32>,
}
