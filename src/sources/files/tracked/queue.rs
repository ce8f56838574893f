//! The rows of all of a source's files, one file after another, with the offsets following what is given out.
//!
//! Files that have been started come first, and then the oldest, so `app.log.1` is finished before `app.log` begins. If a
//! file is not as its entry has it when its turn comes, the files are discovered again.
//!
//! That is also what happens if a file is truncated while it is read. After a rotation, reading goes on in the copy. If
//! there is none, a run that ends fails, since its answer would be from part of one content and all of another.

use std::collections::{HashSet, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::cursor::{TrackedCursor, overwritten};
use super::listing::{ListedFile, TrackedPaths};
use super::matcher::refresh;
use super::offsets::{FileEntry, FileId, FileOffsets, ReadState, StoredPath, is_recent};
use super::probe::Prober;
use super::status::{Notice, entry_notice, ignored_notices};
use crate::formats::{Found, Limit, Morsels, Slice};
use crate::sources::unread::first_rows;
use crate::sources::{Divisibility, Resume, Split, UnreadSplits};
use crate::storage::FileStat;
use crate::support::{IoError, clock};

/// How long the writer of a followed file has to finish its line after a rotation.
const ROTATION_GRACE: Duration = Duration::from_secs(1);
/// How often in a row the files may turn out to have changed, before that counts as a fault.
const MAX_RETRIES: usize = 200;
/// Stands for the files that have no entry yet, and so no id. The ids of pipes are above it.
pub const UNDECIDED_SPLIT: u32 = u32::MAX / 2;

pub struct FileQueue {
    paths: Arc<TrackedPaths>,
    prober: Arc<Prober>,
    pub offsets: FileOffsets,
    drains: bool,
    accepts_change: bool,
    is_quiet: bool,
    /// The files to read, in order, each with its waiting bytes. Some may have nothing left by their turn.
    queue: VecDeque<(FileId, u64)>,
    /// The sum of those bytes, and of the unfinished rows of other files. Each batch asks, so they are kept up to date.
    queued_bytes: u64,
    held_bytes: u64,
    current: Option<(FileId, TrackedCursor)>,
    /// The files that this run has opened to read.
    opened: HashSet<FileId>,
    /// The files that changed after this run had given some of their rows, as they were before.
    interrupted: Vec<(FileId, String, FileStat)>,
    /// Whether to discover again once the queue is empty.
    has_undecided: bool,
    /// The clock at the start of the last discovery, unless a directory was missing then.
    looked_at: Option<i64>,
    /// The files that were finished since `event_time` was last told. `None` if it must be told of all files again.
    newly_finished: Option<Vec<u32>>,
    links: Vec<StoredPath>,
    pub notices: Vec<String>,
    /// Each kind of notice is given once about a file.
    notified: HashSet<(StoredPath, &'static str)>,
}

impl FileQueue {
    pub fn new(paths: Arc<TrackedPaths>, prober: Arc<Prober>, resume: &Resume) -> Result<FileQueue, IoError> {
        Ok(FileQueue {
            paths,
            prober,
            offsets: FileOffsets::load(&resume.progress)?,
            drains: resume.drains,
            accepts_change: resume.accepts_change,
            is_quiet: resume.is_quiet,
            queue: VecDeque::new(),
            queued_bytes: 0,
            held_bytes: 0,
            current: None,
            opened: HashSet::new(),
            interrupted: Vec::new(),
            has_undecided: false,
            looked_at: None,
            newly_finished: None,
            links: Vec::new(),
            notices: Vec::new(),
            notified: HashSet::new(),
        })
    }

    /// Looks at all the files.
    pub fn discover(&mut self) -> Result<(), IoError> {
        self.save_position();
        let started_at = clock();
        let refreshed = refresh(&self.paths, &self.prober, &mut self.offsets, self.accepts_change)?;
        self.looked_at = if self.lacks_directory() { None } else { Some(started_at) };
        self.refuse_overwritten()?;
        self.opened.retain(|&id| self.offsets.get(id).is_some());
        (self.links, self.has_undecided) = (refreshed.links, refreshed.has_undecided);
        // The user has accepted what was there at the start, and not what a followed run meets days later.
        self.accepts_change &= self.has_undecided;
        // A file that has been deleted can still be read to its end through its handle.
        self.current.take_if(|(id, cursor)| {
            let has_inode = self.offsets.get(*id).is_some_and(|entry| entry.stat.inode == cursor.opened.stat().inode);
            !has_inode || !cursor.opened.is_intact()
        });
        let current = self.current_id();
        let lost = refreshed.gone_unread.iter().filter(|(id, _)| Some(*id) != current);
        self.notices.extend(refreshed.notices);
        self.notices.extend(lost.map(|(_, path)| format!("{path} went away before all of it was read")));
        self.rebuild_queue();

        let present: HashSet<&StoredPath> = self.offsets.present().map(|(_, entry)| &entry.path).collect();
        self.notified.retain(|(path, _)| present.contains(path) || self.offsets.ignored().contains_key(path));
        let idle = self.offsets.entries().filter(|(_, entry)| !self.has_work(entry));
        let notices = idle.filter_map(|(_, entry)| entry_notice(entry)).chain(ignored_notices(&self.offsets));
        self.notify(notices.collect::<Vec<_>>());
        Ok(())
    }

    /// Whether the files that were not found may only be out of reach. It costs no system call if all were found.
    fn lacks_directory(&self) -> bool {
        let present = self.offsets.present().count();
        if present > 0 && present == self.offsets.entries().count() {
            return false;
        }
        let has_held_files =
            |path: &Path| self.offsets.entries().any(|(_, entry)| entry.source_path().path().parent() == Some(path));
        self.paths.patterns.iter().any(|pattern| pattern.lacks_directory(has_held_files))
    }

    /// Fails unless each interrupted file was found whole, or may yet be.
    fn refuse_overwritten(&mut self) -> Result<(), IoError> {
        for (id, name, before) in std::mem::take(&mut self.interrupted) {
            match self.offsets.get(id) {
                Some(entry) if entry.state == ReadState::Lost => self.interrupted.push((id, name, before)),
                Some(entry)
                    if entry.is_present() && (entry.stat.inode != before.inode || entry.stat.size >= before.size) => {}
                _ => return Err(overwritten(name)),
            }
        }
        Ok(())
    }

    /// Takes note that these files were written to. Says whether they are all known files that have only grown.
    pub fn note_growth(&mut self, files: &[ListedFile]) -> bool {
        for file in files {
            let has_inode = |(_, entry): &(FileId, &FileEntry)| entry.stat.inode == file.stat.inode;
            let Some((id, entry)) = self.offsets.present().rfind(has_inode) else { return false };
            if file.stat.has_grown_from(entry.stat) && !entry.is_row_partial {
                // Opening it checks that it is the same file.
                self.offsets.update(id, |entry| (entry.stat, entry.state) = (file.stat, ReadState::Waiting));
            } else if file.stat != entry.stat {
                return false;
            }
        }
        if !files.is_empty() {
            self.rebuild_queue();
        }
        true
    }

    /// Whether nothing more will be written to the file, so that an unfinished last row is read as it is.
    fn is_final(&self, entry: &FileEntry) -> bool {
        let may_be_finished = self.paths.tracking.follows && is_recent(entry.stat.ctime, ROTATION_GRACE);
        self.drains || entry.path.is_written_whole() || entry.is_rotated && !may_be_finished
    }

    fn has_work(&self, entry: &FileEntry) -> bool {
        entry.state == ReadState::Waiting || matches!(entry.state, ReadState::Held(_)) && self.is_final(entry)
    }

    fn rebuild_queue(&mut self) {
        let (mut waiting, idle): (Vec<_>, Vec<_>) = self.offsets.entries().partition(|(_, entry)| self.has_work(entry));
        waiting.sort_by_key(|(_, entry)| (entry.is_unread(), entry.stat.mtime, &entry.path));
        // The current file is queued too, as it may have grown since it was opened. Its bytes are counted apart.
        let current = self.current_id();
        let bytes = |id, entry: &FileEntry| if Some(id) == current { 0 } else { entry.waiting_bytes() };
        self.queue = waiting.into_iter().map(|(id, entry)| (id, bytes(id, entry))).collect();
        self.queued_bytes = self.queue.iter().map(|(_, bytes)| bytes).sum();
        self.held_bytes = idle.iter().map(|(_, entry)| entry.held_bytes()).sum();
        self.newly_finished = None;
    }

    /// The file that has a row ready for [`FileQueue::take`], if any has.
    pub fn next_split(&mut self) -> Result<Option<Split>, IoError> {
        let mut retries = 0;
        loop {
            if let Some((id, cursor)) = &mut self.current {
                let id = *id;
                match cursor.find_row()? {
                    Found::Row => {
                        let file = &cursor.opened.file;
                        let divisibility =
                            if file.is_seekable() { Divisibility::Divisible } else { Divisibility::Whole };
                        return Ok(Some(Split::new(id as u32, file.name.clone(), divisibility)));
                    }
                    Found::End => self.finish(ReadState::Read),
                    Found::UnfinishedRow(bytes) => self.finish(ReadState::Held(bytes)),
                    Found::CutShort => self.finish(ReadState::CutShort),
                    Found::Truncated => {
                        // A followed log outlives its contents. The rows that it has lost are only reported.
                        if cursor.has_given_rows && (self.drains || !self.paths.tracking.follows) {
                            self.interrupted.push((id, cursor.opened.file.name.clone(), cursor.opened.stat()));
                        }
                        self.rediscover(id, &mut retries)?;
                    }
                }
            } else if let Some((id, bytes)) = self.queue.pop_front() {
                self.queued_bytes -= bytes;
                if !self.open(id)? {
                    self.rediscover(id, &mut retries)?;
                }
            } else if self.has_undecided && retries < MAX_RETRIES {
                retries += 1;
                self.discover()?;
            } else {
                return Ok(None);
            }
        }
    }

    /// Says whether the file is as its entry has it.
    fn open(&mut self, id: FileId) -> Result<bool, IoError> {
        let Some(entry) = self.offsets.get(id).filter(|entry| self.has_work(entry)) else { return Ok(true) };
        let Some(cursor) = TrackedCursor::open(entry, &self.prober, self.is_final(entry))? else { return Ok(false) };
        self.offsets.update(id, |entry| (entry.stat, entry.state) = (cursor.opened.stat(), ReadState::Waiting));
        self.current = Some((id, cursor));
        self.opened.insert(id);
        Ok(true)
    }

    /// Has the next discovery examine a file, although its stat may be the same.
    fn rediscover(&mut self, id: FileId, retries: &mut usize) -> Result<(), IoError> {
        *retries += 1;
        self.save_position();
        self.current = None;
        self.offsets.update(id, |entry| entry.stat.ctime -= 1);
        match self.offsets.get(id) {
            Some(entry) if *retries > MAX_RETRIES => {
                let message = "the file keeps changing in the part that has been read".into();
                Err(IoError::BadFile { path: entry.path.to_string(), message })
            }
            _ => self.discover(),
        }
    }

    fn finish(&mut self, state: ReadState) {
        self.save_position();
        let Some((id, mut cursor)) = self.current.take() else { return };
        self.notices.extend(cursor.take_notices());
        self.offsets.update(id, |entry| {
            if entry.stat == cursor.opened.stat() && entry.is_present() {
                entry.state = state;
                entry.is_rotated &= state != ReadState::Read || entry.rotated_from.is_some();
            }
        });
        self.held_bytes += self.offsets.get(id).map_or(0, FileEntry::held_bytes);
        self.notify(self.offsets.get(id).and_then(entry_notice));
        if !self.offsets.get(id).is_some_and(|entry| self.has_work(entry))
            && let Some(finished) = &mut self.newly_finished
        {
            finished.push(id as u32);
        }
    }

    pub fn take(&mut self, limit: Limit) -> Result<Slice, IoError> {
        self.current.as_mut().expect("a row was found").1.take(limit)
    }

    fn current_id(&self) -> Option<FileId> {
        self.current.as_ref().map(|(id, _)| *id)
    }

    /// The files that may be written to although no event in the source's directories would name them.
    pub fn unmatched_paths(&self) -> impl Iterator<Item = &Path> {
        let rotated = self.offsets.present().filter(|(_, entry)| entry.rotated_from.is_some());
        rotated.map(|(_, entry)| &entry.path).chain(&self.links).map(StoredPath::path)
    }

    /// Brings the current file's entry up to date.
    pub fn save_position(&mut self) {
        if let Some((id, cursor)) = &self.current {
            self.offsets.update(*id, |entry| cursor.save_position(entry));
        }
    }

    /// The bytes that are ready to be read.
    pub fn waiting_bytes(&self) -> u64 {
        let current = self.current_id().and_then(|id| self.offsets.get(id));
        self.queued_bytes + current.map_or(0, FileEntry::waiting_bytes)
    }

    /// The bytes of unfinished rows.
    pub fn held_bytes(&self) -> u64 {
        self.held_bytes
    }

    /// The files that have rows waiting, up to the first that this run has not opened.
    pub fn waiting_splits(&self) -> Vec<u32> {
        let current = self.current_id();
        let mut splits = Vec::from_iter(current.map(|id| id as u32));
        for &(id, _) in &self.queue {
            if Some(id) != current && self.offsets.get(id).is_some_and(|entry| self.has_work(entry)) {
                splits.push(id as u32);
                if !self.opened.contains(&id) {
                    break;
                }
            }
        }
        if self.has_undecided && !splits.is_empty() {
            splits.push(UNDECIDED_SPLIT);
        }
        splits
    }

    pub fn take_unread_splits(&mut self) -> UnreadSplits {
        let mut unread = UnreadSplits { looked_at: self.looked_at, ..UnreadSplits::default() };
        let current = self.current_id();
        if let Some(finished) = self.newly_finished.replace(Vec::new()) {
            unread.finished_files = finished;
        } else {
            let waiting = self.offsets.entries().filter(|(id, entry)| self.has_work(entry) && Some(*id) != current);
            unread.listed_files = Some(waiting.map(|(id, _)| id).chain(current).map(|id| id as u32).collect());
        }
        if self.has_undecided && (current.is_some() || !self.queue.is_empty()) {
            unread.others.insert(UNDECIDED_SPLIT);
        }
        unread
    }

    /// The name and the first rows of a file of which none has been read.
    pub fn preview(&self, id: FileId) -> Option<(String, Morsels)> {
        let entry = self.offsets.get(id).filter(|entry| entry.is_unread())?;
        let mut cursor = TrackedCursor::open(entry, &self.prober, self.is_final(entry)).ok()??;
        let name = cursor.opened.file.name.clone();
        let rows = first_rows(move |limit| match cursor.find_row()? {
            Found::Row => cursor.take(limit).map(Some),
            _ => Ok(None),
        });
        Some((name, rows))
    }

    fn notify(&mut self, notices: impl IntoIterator<Item = Notice>) {
        for (path, kind, text) in notices {
            if !self.is_quiet && self.notified.insert((path, kind)) {
                self.notices.push(text);
            }
        }
    }
}
