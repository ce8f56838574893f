//! What a checkpoint stores of a source's files: an entry for each file that has rows, and a note of each that has none.
//!
//! Each is one key of the source's progress, such as `file:7`, so a batch commits only the entries that it changed.
//! `docs/stored-formats.md` describes them, and every later release must read them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::ops::{Index, Not};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fmt, mem};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use super::decoding::Decoding;
use super::fingerprint::{Fingerprint, FirstRow};
use super::probe::DataStart;
use crate::sources::progress::{Progress, ProgressChanges, damaged, parse, to_text};
use crate::storage::{self, FileStat};
use crate::support::IoError;

const VERSION: u32 = 1;
const VERSION_KEY: &str = "version";
const SKIPPED_KEY: &str = "skipped_until";
const NEXT_ID_KEY: &str = "next_file";
const FILE_PREFIX: &str = "file:";
const IGNORED_PREFIX: &str = "passed:";

/// How many files are remembered after they have gone, in case they come back.
pub const MAX_GONE: usize = 10_000;

pub type FileId = u64;

/// Whether a time in a stat is this close to now. Another machine's clock may be ahead.
pub fn is_recent(time: i64, within: Duration) -> bool {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    now.abs_diff(Duration::from_nanos(time.max(0) as u64)) < within
}

/// A path, stored with `%XX` for each byte that is not printable ASCII.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct StoredPath(OsString);

impl StoredPath {
    pub fn new(path: &Path) -> StoredPath {
        StoredPath(path.strip_prefix(".").unwrap_or(path).into())
    }

    pub fn path(&self) -> &Path {
        Path::new(&self.0)
    }

    pub fn name(&self) -> &[u8] {
        self.path().file_name().unwrap_or_default().as_encoded_bytes()
    }

    pub fn directory(&self) -> PathBuf {
        self.path().parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new(".")).into()
    }

    /// Whether its store shows a file only once it is complete.
    pub fn is_written_whole(&self) -> bool {
        storage::for_path(self.path()).has_immutable_objects()
    }

    /// Whether this is named as a rotation of `other` is, like `app.log.1` for `app.log`.
    pub fn is_named_after(&self, other: &StoredPath) -> bool {
        self != other && self.name().starts_with(other.name()) && self.path().parent() == other.path().parent()
    }
}

impl From<String> for StoredPath {
    fn from(text: String) -> StoredPath {
        StoredPath(OsString::from_vec(percent_decode_str(&text).collect()))
    }
}

impl From<StoredPath> for String {
    fn from(path: StoredPath) -> String {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        percent_encode(path.0.as_encoded_bytes(), ESCAPED).to_string()
    }
}

impl fmt::Display for StoredPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.path().display().fmt(f)
    }
}

/// A file that has been read, or is to be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileEntry {
    pub path: StoredPath,
    /// If the source does not match `path`: where the file was when it last did.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "was")]
    pub rotated_from: Option<StoredPath>,
    #[serde(rename = "stamp")]
    pub stat: FileStat,
    pub state: ReadState,
    /// Where its data starts, after any header.
    pub start: u64,
    pub first_row: FirstRow,
    /// Whether `first_row` is only as much of the row as has been written.
    #[serde(default, skip_serializing_if = "Not::not", rename = "is_stub")]
    pub is_row_partial: bool,
    /// Whether it has been rotated since its end was last reached, which finishes its last row.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_rotated: bool,
    pub read: Fingerprint,
    /// How many rows of a columnar file have been read. `read` is then of the whole file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    /// `None` while only ASCII has been read, and in an entry of a release that did not store it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decoding: Option<Decoding>,
    /// How many of the file's stored bytes are NULs before its text. No offset counts them.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub hole: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReadState {
    /// It may have rows to read.
    Waiting,
    Read,
    /// It is read but for an unfinished row of this many bytes.
    Held(u64),
    /// It is compressed, and is read up to where it ends early.
    CutShort,
    /// It is not where it was, and may yet be found.
    Lost,
    /// Files that went later have higher numbers.
    Gone(u64),
}

impl FileEntry {
    /// The last path of the file that the source matched.
    pub fn source_path(&self) -> &StoredPath {
        self.rotated_from.as_ref().unwrap_or(&self.path)
    }

    pub fn is_present(&self) -> bool {
        !matches!(self.state, ReadState::Lost | ReadState::Gone(_))
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.state, ReadState::Gone(_))
    }

    pub fn is_unread(&self) -> bool {
        self.read.len == 0
    }

    /// Too little is known of such a file to tell it from others.
    pub fn has_only_partial_row(&self) -> bool {
        self.is_row_partial && self.is_unread()
    }

    /// Where its next row is, after decompression.
    pub fn offset(&self) -> u64 {
        self.start + self.read.len
    }

    /// Exact for plain text. Any other file counts in full, once its position no longer says.
    pub fn waiting_bytes(&self) -> u64 {
        let size = self.stat.size.saturating_sub(self.hole);
        if size > self.offset() { size - self.offset() } else { size }
    }

    /// The bytes of an unfinished row that is held back.
    pub fn held_bytes(&self) -> u64 {
        match self.state {
            ReadState::Held(bytes) => bytes,
            _ => 0,
        }
    }
}

/// A file that gives no rows as it stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IgnoredFile {
    #[serde(rename = "stamp")]
    pub stat: FileStat,
    pub reason: IgnoreReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IgnoreReason {
    NoRows,
    /// It is compressed or columnar, and has no proper end yet.
    CutShort,
    /// It is a prefix of what was read of this file.
    #[serde(rename = "beginning")]
    Prefix(FileId),
    /// It starts with the `len` bytes that were read of a file that is still there.
    Copy {
        of: FileId,
        len: u64,
    },
}

/// The entries in memory, and which of them have changed.
#[derive(Default)]
pub struct FileOffsets {
    files: BTreeMap<FileId, FileEntry>,
    ignored: BTreeMap<StoredPath, IgnoredFile>,
    /// Rotations up to this modification time were missed, and the user has accepted that.
    skipped_until: Option<i64>,
    next_id: FileId,
    has_version: bool,
    changed_files: BTreeSet<FileId>,
    changes: ProgressChanges,
}

impl Index<FileId> for FileOffsets {
    type Output = FileEntry;

    fn index(&self, id: FileId) -> &FileEntry {
        &self.files[&id]
    }
}

impl FileOffsets {
    pub fn load(progress: &Progress) -> Result<FileOffsets, IoError> {
        let mut offsets = FileOffsets::default();
        if let Some(text) = progress.get(VERSION_KEY) {
            if parse::<u32>(VERSION_KEY, text)? > VERSION {
                return Err(damaged(VERSION_KEY, "a newer release of trq wrote it"));
            }
            offsets.has_version = true;
        }
        for (key, text) in progress {
            if let Some(id) = key.strip_prefix(FILE_PREFIX) {
                offsets.files.insert(parse(key, id)?, parse(key, text)?);
            } else if let Some(path) = key.strip_prefix(IGNORED_PREFIX) {
                offsets.ignored.insert(path.to_owned().into(), parse(key, text)?);
            } else if key == SKIPPED_KEY {
                offsets.skipped_until = Some(parse(key, text)?);
            } else if key == NEXT_ID_KEY {
                offsets.next_id = parse(key, text)?;
            }
        }
        offsets.next_id = offsets.next_id.max(offsets.files.last_key_value().map_or(0, |(id, _)| id + 1));
        Ok(offsets)
    }

    pub fn get(&self, id: FileId) -> Option<&FileEntry> {
        self.files.get(&id)
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = (FileId, &FileEntry)> {
        self.files.iter().map(|(&id, entry)| (id, entry))
    }

    pub fn present(&self) -> impl DoubleEndedIterator<Item = (FileId, &FileEntry)> {
        self.entries().filter(|(_, entry)| entry.is_present())
    }

    /// The entries whose files have gone, each after the number that orders them.
    pub fn gone(&self) -> impl Iterator<Item = (u64, FileId)> {
        self.entries().filter_map(|(id, entry)| match entry.state {
            ReadState::Gone(order) => Some((order, id)),
            _ => None,
        })
    }

    pub fn ignored(&self) -> &BTreeMap<StoredPath, IgnoredFile> {
        &self.ignored
    }

    pub fn skipped_until(&self) -> Option<i64> {
        self.skipped_until
    }

    pub fn add(&mut self, path: StoredPath, stat: FileStat, start: DataStart) {
        let entry = FileEntry {
            path,
            rotated_from: None,
            stat,
            state: ReadState::Waiting,
            start: start.offset,
            first_row: start.first_row,
            is_row_partial: start.is_row_partial,
            is_rotated: false,
            read: Fingerprint::default(),
            rows: None,
            decoding: None,
            hole: start.hole,
        };
        self.files.insert(self.next_id, entry);
        self.changed_files.insert(self.next_id);
        self.next_id += 1;
    }

    pub fn update(&mut self, id: FileId, change: impl FnOnce(&mut FileEntry)) {
        let Some(entry) = self.files.get_mut(&id) else { return };
        let before = entry.clone();
        change(entry);
        if *entry != before {
            self.changed_files.insert(id);
        }
    }

    pub fn remove(&mut self, id: FileId) {
        // `event_time` may have saved a time under the id of a file that gave rows, so no later run may use that id again.
        if self.files.remove(&id).is_some_and(|entry| !entry.is_unread()) {
            self.set(NEXT_ID_KEY, to_text(&self.next_id));
        }
        self.changed_files.insert(id);
    }

    /// Forgets up to `limit` of the files that went first, if too many have gone.
    pub fn prune(&mut self, limit: usize) {
        let mut gone: Vec<(u64, FileId)> = self.gone().collect();
        gone.sort_unstable();
        gone[..gone.len().saturating_sub(MAX_GONE).min(limit)].iter().for_each(|&(_, id)| self.remove(id));
    }

    pub fn set_ignored(&mut self, ignored: BTreeMap<StoredPath, IgnoredFile>) {
        let key = |path: &StoredPath| format!("{IGNORED_PREFIX}{}", String::from(path.clone()));
        for path in self.ignored.keys().filter(|path| !ignored.contains_key(path)) {
            self.changes.insert(key(path), None);
        }
        for (path, now) in ignored.iter().filter(|(path, now)| self.ignored.get(path) != Some(now)) {
            self.changes.insert(key(path), Some(to_text(now)));
        }
        self.ignored = ignored;
    }

    pub fn skip_until(&mut self, mtime: i64) {
        self.skipped_until = Some(mtime);
        self.set(SKIPPED_KEY, to_text(&mtime));
    }

    pub fn set(&mut self, key: &str, text: String) {
        self.changes.insert(key.into(), Some(text));
    }

    pub fn take_changes(&mut self) -> ProgressChanges {
        for id in mem::take(&mut self.changed_files) {
            self.changes.insert(format!("{FILE_PREFIX}{id}"), self.files.get(&id).map(to_text));
        }
        if !self.changes.is_empty() && !mem::replace(&mut self.has_version, true) {
            self.set(VERSION_KEY, to_text(&VERSION));
        }
        mem::take(&mut self.changes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_of_a_file_that_was_read_is_not_used_again() {
        let entry = concat!(
            r#"{"path":"a","stamp":{"inode":1,"size":2,"mtime":3,"ctime":4},"state":"read","start":0,"#,
            r#""first_row":{"len":1,"hash":5},"read":{"len":2,"crc":null,"head":0,"tail":0,"last":0,"marks":""}}"#,
        );
        let mut offsets = FileOffsets::load(&[("file:7".to_owned(), entry.to_owned())].into()).unwrap();
        offsets.remove(7);
        let progress = offsets.take_changes().into_iter().filter_map(|(key, text)| Some((key, text?))).collect();
        assert_eq!(FileOffsets::load(&progress).unwrap().next_id, 8);
    }

    /// Checkpoints hold these keys, whatever the fields are called here.
    #[test]
    fn entries_keep_their_stored_names() {
        let entry = concat!(
            r#"{"path":"a.1","was":"a","stamp":{"inode":1,"size":2,"mtime":3,"ctime":4},"state":{"held":2},"start":0,"#,
            r#""first_row":{"len":2,"hash":5},"is_stub":true,"is_rotated":true,"#,
            r#""read":{"len":0,"crc":null,"head":0,"tail":0,"last":0,"marks":""},"rows":1,"#,
            r#""decoding":{"encoding":"windows-1252","is_given":true,"keeps_hole":true},"hole":9}"#,
        );
        assert_eq!(to_text(&parse::<FileEntry>("file:0", entry).unwrap()), entry);
        assert_eq!(to_text(&IgnoreReason::Prefix(7)), r#"{"beginning":7}"#);
    }
}
