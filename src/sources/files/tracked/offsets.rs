//! The stored entries of a source of files. `docs/stored-formats.md` describes them, and every later release must read them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fmt, mem};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use super::fingerprint::{Fingerprint, FirstRow};
use crate::sources::progress::{Progress, ProgressChanges, damaged, parse, to_text};
use crate::storage::FileStat;
use crate::support::IoError;

const VERSION: u32 = 1;
const VERSION_KEY: &str = "version";
const SKIPPED_KEY: &str = "skipped_until";
const FILE_PREFIX: &str = "file:";
const PASSED_PREFIX: &str = "passed:";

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
    fn from(place: StoredPath) -> String {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        percent_encode(place.0.as_encoded_bytes(), ESCAPED).to_string()
    }
}

impl fmt::Display for StoredPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.path().display().fmt(f)
    }
}

/// A file that has been read, or is to be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrackedFile {
    pub path: StoredPath,
    /// If the source does not match `path`: where the file was when it last did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub was: Option<StoredPath>,
    #[serde(rename = "stamp")]
    pub stat: FileStat,
    pub state: ReadState,
    /// Where its data starts, after any header.
    pub start: u64,
    pub first_row: FirstRow,
    /// Whether `first_row` is only as much of the row as has been written.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_stub: bool,
    /// Whether it has been rotated since its end was last reached, which finishes its last row.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_rotated: bool,
    pub read: Fingerprint,
    /// How many rows of a columnar file have been read. `read` is then of the whole file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
}

fn is_false(flag: &bool) -> bool {
    !flag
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

impl TrackedFile {
    pub fn home(&self) -> &StoredPath {
        self.was.as_ref().unwrap_or(&self.path)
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
    pub fn is_unread_stub(&self) -> bool {
        self.is_stub && self.is_unread()
    }

    /// Where its next row is, after decompression.
    pub fn offset(&self) -> u64 {
        self.start + self.read.len
    }

    /// Exact for plain text. Any other file counts in full, once its position no longer says.
    pub fn waiting_bytes(&self) -> u64 {
        self.stat.size.checked_sub(self.offset()).filter(|&left| left > 0).unwrap_or(self.stat.size)
    }
}

/// A file that gives no rows as it stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IgnoredFile {
    #[serde(rename = "stamp")]
    pub stat: FileStat,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    NoRows,
    CutShort,
    /// It is a beginning of what was read of this file.
    Beginning(FileId),
    /// It starts with the `len` bytes that were read of a file that is still there.
    Copy {
        of: FileId,
        len: u64,
    },
}

/// The entries in memory, and which of them have changed.
#[derive(Default)]
pub struct FileOffsets {
    files: BTreeMap<FileId, TrackedFile>,
    passed: BTreeMap<StoredPath, IgnoredFile>,
    /// Rotations up to this modification time were missed, and the user has accepted that.
    skipped_until: Option<i64>,
    next_id: FileId,
    has_version: bool,
    changed_files: BTreeSet<FileId>,
    changes: ProgressChanges,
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
            } else if let Some(path) = key.strip_prefix(PASSED_PREFIX) {
                offsets.passed.insert(path.to_owned().into(), parse(key, text)?);
            } else if key == SKIPPED_KEY {
                offsets.skipped_until = Some(parse(key, text)?);
            }
        }
        offsets.next_id = offsets.files.last_key_value().map_or(0, |(id, _)| id + 1);
        Ok(offsets)
    }

    pub fn files(&self) -> &BTreeMap<FileId, TrackedFile> {
        &self.files
    }

    pub fn passed(&self) -> &BTreeMap<StoredPath, IgnoredFile> {
        &self.passed
    }

    pub fn skipped_until(&self) -> Option<i64> {
        self.skipped_until
    }

    pub fn add(&mut self, known: TrackedFile) {
        self.files.insert(self.next_id, known);
        self.changed_files.insert(self.next_id);
        self.next_id += 1;
    }

    pub fn update(&mut self, id: FileId, change: impl FnOnce(&mut TrackedFile)) {
        let Some(known) = self.files.get_mut(&id) else { return };
        let before = known.clone();
        change(known);
        if *known != before {
            self.changed_files.insert(id);
        }
    }

    pub fn forget(&mut self, id: FileId) {
        self.files.remove(&id);
        self.changed_files.insert(id);
    }

    /// Forgets up to `limit` of the files that went first, if too many have gone.
    pub fn prune(&mut self, limit: usize) {
        let order = |(&id, known): (&FileId, &TrackedFile)| match known.state {
            ReadState::Gone(order) => Some((order, id)),
            _ => None,
        };
        let mut gone: Vec<(u64, FileId)> = self.files.iter().filter_map(order).collect();
        gone.sort_unstable();
        gone[..gone.len().saturating_sub(MAX_GONE).min(limit)].iter().for_each(|&(_, id)| self.forget(id));
    }

    pub fn set_passed(&mut self, passed: BTreeMap<StoredPath, IgnoredFile>) {
        let key = |path: &StoredPath| format!("{PASSED_PREFIX}{}", String::from(path.clone()));
        for path in self.passed.keys().filter(|path| !passed.contains_key(path)) {
            self.changes.insert(key(path), None);
        }
        for (path, now) in passed.iter().filter(|(path, now)| self.passed.get(path) != Some(now)) {
            self.changes.insert(key(path), Some(to_text(now)));
        }
        self.passed = passed;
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
