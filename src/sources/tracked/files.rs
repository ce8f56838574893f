//! The rows of all of a source's files, one file after another. The ledger follows what is given out.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::cursor::{FileCursor, Found, Room, Run};
use super::format::Format;
use super::identify::identify;
use super::ledger::{FileId, FileOffsets, Known, Place, State, is_recent};
use super::listing::Seen;
use super::survey::survey;
use super::{Backlog, Resume, Source, status};
use crate::support::IoError;

/// How long the writer of a followed file has to finish its line after a rotation.
const ROTATION_GRACE: Duration = Duration::from_secs(1);
/// How often in a row the files may turn out to have changed, before that counts as a fault.
const MAX_SETBACKS: usize = 200;

pub struct Files {
    source: Arc<Source>,
    format: Arc<Format>,
    pub ledger: FileOffsets,
    drains: bool,
    accepts_change: bool,
    /// The files to read, in order. Some may have nothing left by their turn.
    queue: VecDeque<FileId>,
    current: Option<(FileId, FileCursor)>,
    /// Whether to survey again once the queue is empty.
    has_undecided: bool,
    pub links: Vec<Place>,
    notices: Vec<String>,
    told: HashSet<(Place, &'static str)>,
}

impl Files {
    pub fn new(source: Arc<Source>, format: Arc<Format>, resume: &Resume) -> Result<Files, IoError> {
        Ok(Files {
            source,
            format,
            ledger: FileOffsets::load(&resume.progress)?,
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
    pub fn survey(&mut self) -> Result<(), IoError> {
        self.record();
        let mut survey = survey(&self.source, &self.format, &self.ledger)?;
        self.links = std::mem::take(&mut survey.links);
        let is_partial = survey.is_partial;
        let outcome = identify(survey, &self.format, &mut self.ledger, self.accepts_change)?;
        self.has_undecided = outcome.has_undecided || is_partial;
        // The user has accepted what was there at the start, and not what a followed run meets days later.
        self.accepts_change &= self.has_undecided;
        // A file that has been deleted can still be read to its end through its handle.
        self.current.take_if(|(id, cursor)| {
            let is_its_file =
                self.ledger.files().get(id).is_some_and(|it| it.stamp.inode == cursor.opened.stamp().inode);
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
    pub fn note_growth(&mut self, files: &[Seen]) -> bool {
        for file in files {
            let has_inode = |(_, it): &(&FileId, &Known)| it.is_present() && it.stamp.inode == file.stamp.inode;
            let Some((&id, known)) = self.ledger.files().iter().rev().find(has_inode) else { return false };
            if file.stamp.has_grown_from(known.stamp) && !known.is_stub {
                // Opening it checks that it is the same file.
                self.ledger.update(id, |known| (known.stamp, known.state) = (file.stamp, State::Waiting));
            } else if file.stamp != known.stamp {
                return false;
            }
        }
        if !files.is_empty() {
            self.line_up();
        }
        true
    }

    fn is_final(&self, known: &Known) -> bool {
        let may_be_finished = self.source.tracking.follows && is_recent(known.stamp.ctime, ROTATION_GRACE);
        self.drains || known.is_rotated && !may_be_finished
    }

    fn has_work(&self, known: &Known) -> bool {
        known.state == State::Waiting || matches!(known.state, State::Held(_)) && self.is_final(known)
    }

    fn line_up(&mut self) {
        let mut waiting: Vec<_> = self.ledger.files().iter().filter(|(_, known)| self.has_work(known)).collect();
        waiting.sort_by_key(|(_, known)| (known.is_unread(), known.stamp.mtime, &known.path));
        self.queue = waiting.into_iter().map(|(&id, _)| id).collect();
    }

    /// Says whether a row is ready for [`Files::take`].
    pub fn find_row(&mut self) -> Result<bool, IoError> {
        let mut setbacks = 0;
        loop {
            let disturbed = if let Some((id, cursor)) = &mut self.current {
                let id = *id;
                match cursor.find_row()? {
                    Found::Row => return Ok(true),
                    Found::End(state) => {
                        self.finish(state);
                        None
                    }
                    Found::Disturbed => Some(id),
                }
            } else if let Some(id) = self.queue.pop_front() {
                (!self.open(id)?).then_some(id)
            } else if self.has_undecided && setbacks < MAX_SETBACKS {
                setbacks += 1;
                self.survey()?;
                None
            } else {
                return Ok(false);
            };
            if let Some(id) = disturbed {
                setbacks += 1;
                self.doubt(id, setbacks)?;
            }
        }
    }

    /// Says whether the file is as its entry has it.
    fn open(&mut self, id: FileId) -> Result<bool, IoError> {
        let Some(known) = self.ledger.files().get(&id).filter(|known| self.has_work(known)) else { return Ok(true) };
        let Some(cursor) = FileCursor::open(known, &self.format, self.is_final(known))? else { return Ok(false) };
        self.ledger.update(id, |known| (known.stamp, known.state) = (cursor.opened.stamp(), State::Waiting));
        self.current = Some((id, cursor));
        Ok(true)
    }

    /// Has the next survey examine a file, although its stamp may be the same.
    fn doubt(&mut self, id: FileId, setbacks: usize) -> Result<(), IoError> {
        self.record();
        self.current = None;
        self.ledger.update(id, |known| known.stamp.ctime -= 1);
        match self.ledger.files().get(&id) {
            Some(known) if setbacks > MAX_SETBACKS => {
                let message = "the file keeps changing in the part that has been read".into();
                Err(IoError::BadFile { path: known.path.to_string(), message })
            }
            _ => self.survey(),
        }
    }

    fn finish(&mut self, state: State) {
        self.record();
        let Some((id, cursor)) = self.current.take() else { return };
        self.ledger.update(id, |known| {
            if known.stamp == cursor.opened.stamp() && known.is_present() {
                known.state = state;
                known.is_rotated &= state != State::Read || known.was.is_some();
            }
        });
        let remark =
            self.ledger.files().get(&id).and_then(|known| Some((known.path.clone(), status::of_known(known)?)));
        self.tell(remark);
    }

    pub fn take(&mut self, room: Room) -> Result<Run, IoError> {
        self.current.as_mut().expect("a row was found").1.take(room)
    }

    pub fn current_id(&self) -> Option<FileId> {
        self.current.as_ref().map(|(id, _)| *id)
    }

    /// Whether the rows of the current file may go to several partitions.
    pub fn may_split(&self) -> bool {
        self.current.as_ref().is_some_and(|(_, cursor)| cursor.opened.is_plain())
    }

    /// Brings the current file's entry up to date.
    pub fn record(&mut self) {
        if let Some((id, cursor)) = &self.current {
            self.ledger.update(*id, |known| cursor.record(known));
        }
    }

    pub fn backlog(&self) -> Backlog {
        let queued = self.queue.iter().copied().filter(|&id| Some(id) != self.current_id());
        let queued = queued.filter(|id| self.ledger.files().get(id).is_some_and(|known| self.has_work(known)));
        let ids: Vec<FileId> = self.current_id().into_iter().chain(queued).collect();
        let bytes = ids.iter().filter_map(|id| self.ledger.files().get(id)).map(Known::waiting_bytes).sum();
        Backlog { bytes, lanes: ids.into_iter().map(|id| id as u32).collect() }
    }

    fn tell_of_all(&mut self) {
        let idle = self.ledger.files().values().filter(|known| !self.has_work(known));
        let known = idle.filter_map(|known| Some((known.path.clone(), status::of_known(known)?)));
        let passed = self.ledger.passed().iter();
        let passed = passed.filter_map(|(path, it)| Some((path.clone(), status::of_passed(path, it, &self.ledger)?)));
        let remarks: Vec<_> = known.chain(passed).collect();
        let current: HashSet<&Place> =
            self.ledger.files().values().filter(|it| it.is_present()).map(|it| &it.path).collect();
        self.told.retain(|(path, _)| current.contains(path) || self.ledger.passed().contains_key(path));
        self.tell(remarks);
    }

    /// Each kind of remark is made once about a file.
    fn tell(&mut self, remarks: impl IntoIterator<Item = (Place, status::Remark)>) {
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
