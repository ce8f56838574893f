//! Sources that go on from where they were.
//!
//! The `ledger` has an entry for each file, with a `fingerprint` of what was read of it. A `survey` finds the files that
//! have changed (`listing`) and has them compared with the entries (`examine`), and `identify` decides which is which.
//! `files` then opens a `cursor` on each file that has rows waiting (`text_rows`), and the `reader` deals those rows, and
//! those of any pipe (`piped`), to batches. For a followed source, `watch` says when to look again.
//!
//! Every read goes through `opened`, which notices truncation, and all that depends on the format is in `format`.
//! `sample` chooses the source's `fields`, and `status` words what the user is told. In a cluster, another process may be
//! dealt a `piece` of a file.

mod cursor;
mod examine;
pub(super) mod fields;
mod files;
mod fingerprint;
mod format;
mod identify;
mod ledger;
mod listing;
mod opened;
mod piece;
mod piped;
mod reader;
mod sample;
mod status;
mod survey;
#[cfg(test)]
pub(super) mod tests;
mod text_rows;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use self::format::Format;
use self::ledger::{FileOffsets, Place};
use self::listing::{Seen, Wanted};
pub use self::piece::{FilePiece, PieceReader};
use self::reader::TrackedReader;
use self::sample::Choice;
use super::file::SourceFile;
use super::{Findings, ReadRequest, Reader};
use crate::plan::endpoint::{FileSource, STANDARD_STREAM, SourceField, Tracking};
use crate::support::IoError;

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
    let (pipes, paths): (Vec<&String>, Vec<&String>) = source.paths.iter().partition(|path| listing::is_pipe(path));
    let open = |path: &String| match path.as_str() {
        STANDARD_STREAM => Ok(Arc::new(SourceFile::standard_input())),
        _ => SourceFile::new(path.into()).map(Arc::new),
    };
    let tracked = Source {
        wanted: paths.into_iter().map(|path| Wanted::new(path)).collect(),
        pipes: pipes.into_iter().map(open).collect::<Result<_, _>>()?,
        tracking: tracking.clone(),
        never_read: Mutex::default(),
    };
    let choice = sample::choose_fields(source, &tracked, progress)?;
    let fields = choice.fields.known.iter().map(|known| known.source.clone()).collect();
    Ok(Box::new(Inspected { source: Arc::new(tracked), declared: source.clone(), choice, fields }))
}

/// A source that goes on from where it was.
pub trait TrackedInput: Send + Sync {
    fn fields(&self) -> &[SourceField];

    fn findings(&self) -> Findings;

    /// Progress that holds just its fields, for another process to take them from.
    fn remembered(&self) -> Progress;

    /// Whether a file written at this path, or into this directory, would be read now or later.
    /// No is a promise: the file is then never taken for a rotated one, however alike they are.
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
    /// Once it is set, a pipe ends with what has come, so that the batch in hand can.
    pub is_stopping: Arc<AtomicBool>,
    /// A followed source calls this, from any thread, when [`Reader::next_batch`] is worth calling again.
    pub wake: Wake,
}

impl Resume {
    /// For reading all that there is now, once.
    pub fn from_the_start() -> Resume {
        Resume {
            progress: Progress::new(),
            drains: true,
            accepts_change: false,
            is_stopping: Arc::default(),
            wake: Arc::new(|| {}),
        }
    }
}

type Wake = Arc<dyn Fn() + Send + Sync>;

#[derive(Clone, Debug, Default)]
pub struct Backlog {
    pub bytes: u64,
    /// The [`Reader::lane`] of each file that has whole rows waiting.
    pub lanes: Vec<u32>,
}

/// Where a source's rows come from.
struct Source {
    wanted: Vec<Wanted>,
    pipes: Vec<Arc<SourceFile>>,
    tracking: Tracking,
    /// The paths that [`TrackedInput::would_read`] has denied.
    never_read: Mutex<Vec<PathBuf>>,
}

impl Source {
    fn list(&self) -> Result<Vec<Seen>, IoError> {
        listing::list(&self.wanted, !self.tracking.by_path)
    }

    fn matches(&self, place: &Place) -> bool {
        self.wanted.iter().any(|wanted| wanted.matches(place.path()))
    }
}

struct Inspected {
    source: Arc<Source>,
    declared: FileSource,
    choice: Choice,
    fields: Vec<SourceField>,
}

impl TrackedInput for Inspected {
    fn fields(&self) -> &[SourceField] {
        &self.fields
    }

    fn findings(&self) -> Findings {
        self.choice.findings.clone()
    }

    fn remembered(&self) -> Progress {
        [self.choice.fields.to_entry()].into()
    }

    fn would_read(&self, path: &str) -> bool {
        let would_read = self.source.wanted.iter().any(|wanted| wanted.would_read(path));
        self.source.never_read.lock().extend((!would_read).then(|| path.into()));
        would_read
    }

    fn resume(&self, request: ReadRequest, resume: Resume) -> Result<Box<dyn Reader>, IoError> {
        let format = Format { request, ..Format::without_columns(&self.declared, self.choice.fields.clone()) };
        Ok(Box::new(TrackedReader::new(self.source.clone(), format, self.choice.to_remember.to_text(), resume)?))
    }

    fn status(&self, progress: &Progress) -> Result<Vec<String>, IoError> {
        let format = Format::without_columns(&self.declared, self.choice.fields.clone());
        status::describe(&self.source, &format, FileOffsets::load(progress)?)
    }
}
