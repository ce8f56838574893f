//! The rows of all of a source's files, one file after another. The offsets follows what is given out.

use std::collections::{HashSet, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::cursor::TrackedCursor;
use super::discovery::discover;
use super::listing::{ListedFile, TrackedPaths};
use super::matcher::identify;
use super::offsets::{FileId, FileOffsets, ReadState, StoredPath, TrackedFile, is_recent};
use super::probe::Prober;
use super::status;
use crate::formats::{Found, Limit, Slice};
use crate::sources::{Backlog, Placement, Resume, Split};
use crate::support::IoError;

/// How long the writer of a followed file has to finish its line after a rotation.
const ROTATION_GRACE: Duration = Duration::from_secs(1);
/// How often in a row the files may turn out to have changed, before that counts as a fault.
const MAX_SETBACKS: usize = 200;

pub struct FileQueue {
    paths: Arc<TrackedPaths>,
    prober: Arc<Prober>,
    pub offsets: FileOffsets,
    drains: bool,
    accepts_change: bool,
    /// The files to read, in order. Some may have nothing left by their turn.
    queue: VecDeque<FileId>,
    current: Option<(FileId, TrackedCursor)>,
    /// Whether to survey again once the queue is empty.
    has_undecided: bool,
    links: Vec<StoredPath>,
    notices: Vec<String>,
    told: HashSet<(StoredPath, &'static str)>,
}

impl FileQueue {
    pub fn new(paths: Arc<TrackedPaths>, prober: Arc<Prober>, resume: &Resume) -> Result<FileQueue, IoError> {
        Ok(FileQueue {
            paths,
            prober,
            offsets: FileOffsets::load(&resume.progress)?,
            drains: resume.drains,
            accepts_change: resume.accepts_change,
            queue: VecDeque::new(),
            current: None,
            has_undecided: false,
            links: Vec::new(),
            notices: Vec::new(),
            told: HashSet::new(),
        })
    }

    /// Looks at all the files.
    pub fn discover(&mut self) -> Result<(), IoError> {
        self.record();
        let mut survey = discover(&self.paths, &self.prober, &self.offsets)?;
        self.links = std::mem::take(&mut survey.links);
        let is_partial = survey.is_partial;
        let outcome = identify(survey, &self.prober, &mut self.offsets, self.accepts_change)?;
        self.has_undecided = outcome.has_undecided || is_partial;
        // The user has accepted what was there at the start, and not what a followed run meets days later.
        self.accepts_change &= self.has_undecided;
        // A file that has been deleted can still be read to its end through its handle.
        self.current.take_if(|(id, cursor)| {
            let is_its_file =
                self.offsets.files().get(id).is_some_and(|it| it.stat.inode == cursor.opened.stat().inode);
            !is_its_file || !cursor.opened.is_intact()
        });
        let lost = outcome.gone_unread.iter().filter(|(id, _)| Some(*id) != self.current_id());
        let lost: Vec<String> =
            lost.map(|(_, known)| format!("{} went away before all of it was read", known.path)).collect();
        self.notices.extend(outcome.notices.into_iter().chain(lost));
        self.line_up();
        self.tell_of_all();
        Ok(())
    }

    /// Takes note that these files were written to. Says whether they are all known files that have only grown.
    pub fn note_growth(&mut self, files: &[ListedFile]) -> bool {
        for file in files {
            let has_inode = |(_, it): &(&FileId, &TrackedFile)| it.is_present() && it.stat.inode == file.stat.inode;
            let Some((&id, known)) = self.offsets.files().iter().rev().find(has_inode) else { return false };
            if file.stat.has_grown_from(known.stat) && !known.is_stub {
                // Opening it checks that it is the same file.
                self.offsets.update(id, |known| (known.stat, known.state) = (file.stat, ReadState::Waiting));
            } else if file.stat != known.stat {
                return false;
            }
        }
        if !files.is_empty() {
            self.line_up();
        }
        true
    }

    fn is_final(&self, known: &TrackedFile) -> bool {
        let may_be_finished = self.paths.tracking.follows && is_recent(known.stat.ctime, ROTATION_GRACE);
        self.drains || known.is_rotated && !may_be_finished
    }

    fn has_work(&self, known: &TrackedFile) -> bool {
        known.state == ReadState::Waiting || matches!(known.state, ReadState::Held(_)) && self.is_final(known)
    }

    fn line_up(&mut self) {
        let mut waiting: Vec<_> = self.offsets.files().iter().filter(|(_, known)| self.has_work(known)).collect();
        waiting.sort_by_key(|(_, known)| (known.is_unread(), known.stat.mtime, &known.path));
        self.queue = waiting.into_iter().map(|(&id, _)| id).collect();
    }

    /// The file that has a row ready for [`FileQueue::take`], if any has.
    pub fn next_split(&mut self) -> Result<Option<Split>, IoError> {
        let mut setbacks = 0;
        loop {
            if let Some((id, cursor)) = &mut self.current {
                let id = *id;
                match cursor.find_row()? {
                    Found::Row => {
                        let file = &cursor.opened.file;
                        let placement = if file.is_seekable() { Placement::Divisible } else { Placement::Whole };
                        return Ok(Some(Split::new(id as u32, file.name.clone(), placement)));
                    }
                    Found::End => self.finish(ReadState::Read),
                    Found::UnfinishedRow(bytes) => self.finish(ReadState::Held(bytes)),
                    Found::CutShort => self.finish(ReadState::CutShort),
                    Found::Truncated => self.doubt(id, &mut setbacks)?,
                }
            } else if let Some(id) = self.queue.pop_front() {
                if !self.open(id)? {
                    self.doubt(id, &mut setbacks)?;
                }
            } else if self.has_undecided && setbacks < MAX_SETBACKS {
                setbacks += 1;
                self.discover()?;
            } else {
                return Ok(None);
            }
        }
    }

    /// Says whether the file is as its entry has it.
    fn open(&mut self, id: FileId) -> Result<bool, IoError> {
        let Some(known) = self.offsets.files().get(&id).filter(|known| self.has_work(known)) else { return Ok(true) };
        let Some(cursor) = TrackedCursor::open(known, &self.prober, self.is_final(known))? else { return Ok(false) };
        self.offsets.update(id, |known| (known.stat, known.state) = (cursor.opened.stat(), ReadState::Waiting));
        self.current = Some((id, cursor));
        Ok(true)
    }

    /// Has the next survey examine a file, although its stat may be the same.
    fn doubt(&mut self, id: FileId, setbacks: &mut usize) -> Result<(), IoError> {
        *setbacks += 1;
        self.record();
        self.current = None;
        self.offsets.update(id, |known| known.stat.ctime -= 1);
        match self.offsets.files().get(&id) {
            Some(known) if *setbacks > MAX_SETBACKS => {
                let message = "the file keeps changing in the part that has been read".into();
                Err(IoError::BadFile { path: known.path.to_string(), message })
            }
            _ => self.discover(),
        }
    }

    fn finish(&mut self, state: ReadState) {
        self.record();
        let Some((id, cursor)) = self.current.take() else { return };
        self.offsets.update(id, |known| {
            if known.stat == cursor.opened.stat() && known.is_present() {
                known.state = state;
                known.is_rotated &= state != ReadState::Read || known.was.is_some();
            }
        });
        let remark =
            self.offsets.files().get(&id).and_then(|known| Some((known.path.clone(), status::of_known(known)?)));
        self.tell(remark);
    }

    pub fn take(&mut self, limit: Limit) -> Result<Slice, IoError> {
        self.current.as_mut().expect("a row was found").1.take(limit)
    }

    fn current_id(&self) -> Option<FileId> {
        self.current.as_ref().map(|(id, _)| *id)
    }

    /// The files that may be written to although no event in the source's directories would name them.
    pub fn unmatched_paths(&self) -> impl Iterator<Item = &Path> {
        let rotated = self.offsets.files().values().filter(|known| known.is_present() && known.was.is_some());
        rotated.map(|known| &known.path).chain(&self.links).map(StoredPath::path)
    }

    /// Brings the current file's entry up to date.
    pub fn record(&mut self) {
        if let Some((id, cursor)) = &self.current {
            self.offsets.update(*id, |known| cursor.record(known));
        }
    }

    pub fn backlog(&self) -> Backlog {
        let queued = self.queue.iter().copied().filter(|&id| Some(id) != self.current_id());
        let queued = queued.filter(|id| self.offsets.files().get(id).is_some_and(|known| self.has_work(known)));
        let ids: Vec<FileId> = self.current_id().into_iter().chain(queued).collect();
        let bytes = ids.iter().filter_map(|id| self.offsets.files().get(id)).map(TrackedFile::waiting_bytes).sum();
        Backlog { bytes, splits: ids.into_iter().map(|id| id as u32).collect() }
    }

    fn tell_of_all(&mut self) {
        let idle = self.offsets.files().values().filter(|known| !self.has_work(known));
        let known = idle.filter_map(|known| Some((known.path.clone(), status::of_known(known)?)));
        let passed = self.offsets.passed().iter();
        let passed = passed.filter_map(|(path, it)| Some((path.clone(), status::of_passed(path, it, &self.offsets)?)));
        let remarks: Vec<_> = known.chain(passed).collect();
        let current: HashSet<&StoredPath> =
            self.offsets.files().values().filter(|it| it.is_present()).map(|it| &it.path).collect();
        self.told.retain(|(path, _)| current.contains(path) || self.offsets.passed().contains_key(path));
        self.tell(remarks);
    }

    /// Each kind of remark is made once about a file.
    fn tell(&mut self, remarks: impl IntoIterator<Item = (StoredPath, status::Remark)>) {
        for (path, remark) in remarks {
            if self.told.insert((path, remark.kind)) {
                self.notices.push(remark.text);
            }
        }
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }
}
