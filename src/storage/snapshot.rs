//! Noticing that a file was overwritten while it is being read.
//!
//! A [`Snapshot`] is taken when a file is found. Appending to the file or renaming it leaves the bytes of the snapshot as
//! they were, and anything else makes them a mix of two contents. A [`GuardedFile`] checks after every read, so no byte
//! of another content gets to a format. That costs one `fstat` for as long as nobody writes to the file.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use super::{FileStat, Kind, Object, for_path};

const HASHED_BYTES: usize = 2048;

/// An append sets the modification time before the size, so for a moment it looks like an edit.
const APPEND_POLLS: usize = 50;
const APPEND_POLL: Duration = Duration::from_millis(10);

const SHORTER: &str = "the file became shorter while it was being read";
pub const OVERWRITTEN: &str = "the file was overwritten while it was being read";

/// A hash of the first and the last `N` of a file's `size` bytes: a cheap test that it is still the same file.
pub fn hash_ends<const N: usize>(object: &dyn Object, size: u64) -> io::Result<u64> {
    let mut ends = [[0; N]; 2];
    let bytes = &mut ends.as_flattened_mut()[..size.min(2 * N as u64) as usize];
    if bytes.len() < 2 * N {
        object.read_exact_at(bytes, 0)?;
    } else {
        object.read_exact_at(&mut bytes[..N], 0)?;
        object.read_exact_at(&mut bytes[N..], size - N as u64)?;
    }
    Ok(xxhash_rust::xxh3::xxh3_64(bytes))
}

/// Enough to tell later whether a file has done anything but grow.
#[derive(Clone, Copy)]
pub struct Snapshot {
    pub stat: FileStat,
    /// The hash of its first and last bytes. `None` if it had fewer bytes than its size said.
    ends: Option<u64>,
}

impl Snapshot {
    pub fn of(object: &dyn Object) -> io::Result<Snapshot> {
        let stat = object.stat()?;
        if object.is_immutable() {
            return Ok(Snapshot { stat, ends: Some(0) });
        }
        let ends = match hash_ends::<HASHED_BYTES>(object, stat.size) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => None,
            ends => Some(ends?),
        };
        Ok(Snapshot { stat, ends })
    }

    pub fn is_complete(&self) -> bool {
        self.ends.is_some()
    }

    /// Whether the open file still has the bytes that it had.
    pub fn matches(&self, object: &dyn Object) -> bool {
        if object.is_immutable() {
            return object.stat().is_ok_and(|now| now == self.stat);
        }
        self.has_same_ends(object) && object.stat().is_ok_and(|now| !self.is_written_in_place(now))
    }

    /// Whether the file is still at this path, and has at most grown.
    pub fn is_still_at(&self, path: &Path) -> bool {
        let storage = for_path(path);
        let Ok(now) = storage.metadata(path).map(|file| file.stat) else { return false };
        now == self.stat || now.has_grown_from(self.stat) && storage.open(path).is_ok_and(|file| self.matches(&*file))
    }

    fn has_same_ends(&self, object: &dyn Object) -> bool {
        hash_ends::<HASHED_BYTES>(object, self.stat.size).ok() == self.ends
    }

    fn is_written_in_place(&self, now: FileStat) -> bool {
        now.size == self.stat.size && now.mtime != self.stat.mtime
    }

    /// What has happened to the open file, unless that is harmless.
    fn find_change(&self, object: &dyn Object) -> io::Result<Option<&'static str>> {
        for _ in 0..APPEND_POLLS {
            let now = object.stat()?;
            if now == self.stat {
                return Ok(None);
            } else if now.size < self.stat.size {
                return Ok(Some(SHORTER));
            } else if !self.has_same_ends(object) {
                break;
            } else if !self.is_written_in_place(now) {
                return Ok(None);
            }
            thread::sleep(APPEND_POLL);
        }
        Ok(Some(OVERWRITTEN))
    }
}

/// A file that is opened by its path again and again, and must give the bytes of one snapshot each time.
pub struct GuardedFile {
    path: PathBuf,
    snapshot: Snapshot,
    change: OnceLock<&'static str>,
    /// An object that cannot change needs no guarding, and is opened just once.
    immutable: Option<Arc<dyn Object>>,
}

impl GuardedFile {
    pub fn new(path: PathBuf, snapshot: Snapshot, object: &Arc<dyn Object>) -> Arc<GuardedFile> {
        let immutable = if object.is_immutable() { Some(object.clone()) } else { None };
        Arc::new(GuardedFile { path, snapshot, change: OnceLock::new(), immutable })
    }

    /// Why reading fails, once it does. Libraries wrap the error of a read, and would call the file damaged.
    pub fn change(&self) -> Option<&'static str> {
        self.change.get().copied()
    }

    pub fn open(self: &Arc<Self>) -> io::Result<Arc<dyn Object>> {
        if let Some(object) = &self.immutable {
            return Ok(object.clone());
        }
        let at_path = for_path(&self.path).open(&self.path);
        let object = match at_path {
            Ok(object) if self.is_same_file(object.stat()?) => object,
            Ok(_) => self.open_renamed().ok_or_else(|| self.fail(OVERWRITTEN))?,
            Err(error) => self.open_renamed().ok_or(error)?,
        };
        Ok(Arc::new(GuardedObject { object, file: self.clone() }))
    }

    /// Some file systems give a file another inode each time.
    fn is_same_file(&self, now: FileStat) -> bool {
        let before = self.snapshot.stat;
        now.inode == before.inode || (now.size, now.mtime, now.ctime) == (before.size, before.mtime, before.ctime)
    }

    /// Looks for the file under another name in its directory, as after a rotation.
    fn open_renamed(&self) -> Option<Arc<dyn Object>> {
        let storage = for_path(&self.path);
        let entries = storage.list(storage.resolve(&self.path).parent()?).ok()?;
        let has_inode = |stat: FileStat| stat.inode == self.snapshot.stat.inode;
        let renamed = entries.iter().find(|entry| {
            storage.metadata(&entry.path).is_ok_and(|file| file.kind == Kind::File && has_inode(file.stat))
        })?;
        storage.open(&renamed.path).ok().filter(|object| object.stat().is_ok_and(has_inode))
    }

    fn check(&self, object: &dyn Object) -> io::Result<()> {
        if let Some(change) = self.change() {
            return Err(self.fail(change));
        }
        match self.snapshot.find_change(object)? {
            Some(change) => Err(self.fail(change)),
            None => Ok(()),
        }
    }

    fn fail(&self, change: &'static str) -> io::Error {
        io::Error::other(*self.change.get_or_init(|| change))
    }
}

struct GuardedObject {
    object: Arc<dyn Object>,
    file: Arc<GuardedFile>,
}

impl Object for GuardedObject {
    fn stat(&self) -> io::Result<FileStat> {
        self.object.stat()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let result = self.object.read_at(buffer, offset);
        self.file.check(&*self.object)?;
        result
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let result = self.object.read_exact_at(buffer, offset);
        self.file.check(&*self.object)?;
        result
    }

    fn unallocated_start(&self) -> u64 {
        self.object.unallocated_start()
    }
}
