//! The local file system.

pub(super) mod output;
mod watch;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{self, Component, Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use super::output::OutputLocation;
use super::{Change, DirectoryEntry, DirectoryWatcher, FileStat, Kind, Metadata, Object, Storage, Stream};
use crate::support::IoError;

pub struct LocalStorage;

impl Storage for LocalStorage {
    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        before_system_call();
        let mut file = fs::symlink_metadata(path)?;
        let is_link = file.is_symlink();
        if is_link {
            file = fs::metadata(path)?;
        }
        let kind = if file.is_file() {
            Kind::File
        } else if file.is_dir() {
            Kind::Directory
        } else {
            Kind::Pipe
        };
        let age = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let created = age.map(|age| age.as_nanos() as i64);
        Ok(Metadata { kind, stat: stat_of(&file), device: file.dev(), is_link, created })
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<DirectoryEntry>> {
        before_system_call();
        let mut entries = Vec::new();
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let is_known_file = entry.file_type().is_ok_and(|kind| kind.is_file());
            let is_known_directory = entry.file_type().is_ok_and(|kind| kind.is_dir());
            entries.push(DirectoryEntry { path: entry.path(), is_known_file, is_known_directory });
        }
        Ok(entries)
    }

    fn glob(&self, pattern: &str) -> Result<Vec<PathBuf>, IoError> {
        before_system_call();
        let Ok(matches) = glob::glob(pattern) else { return Ok(Vec::new()) };
        let failed = |error: glob::GlobError| IoError::reading(error.path().to_owned().display(), error.into());
        matches.map(|path| path.map_err(failed)).collect()
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn Object>> {
        before_system_call();
        Ok(Arc::new(File::open(path)?))
    }

    fn open_stream(&self, path: &Path) -> io::Result<Stream> {
        Ok(Box::new(File::open(path)?))
    }

    fn locate_output(&self, path: &Path) -> io::Result<OutputLocation> {
        output::locate(path)
    }

    /// An absolute path, with links followed in as much of it as exists.
    fn resolve(&self, path: &Path) -> PathBuf {
        if let Ok(resolved) = path.canonicalize() {
            return resolved;
        }
        let absolute = path::absolute(Path::new(".").join(path)).unwrap_or_else(|_| path.into());
        let mut resolved = PathBuf::new();
        for component in absolute.components() {
            if component == Component::ParentDir {
                resolved.pop();
            } else {
                resolved.push(component);
            }
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
        resolved
    }

    fn watch(&self, on_change: Box<dyn Fn(Change) + Send>) -> Option<Box<dyn DirectoryWatcher>> {
        watch::start(on_change)
    }

    fn open_files(&self) -> Vec<PathBuf> {
        let descriptors = self.list(Path::new("/dev/fd")).unwrap_or_default();
        descriptors.into_iter().map(|entry| entry.path).collect()
    }
}

impl Object for File {
    fn stat(&self) -> io::Result<FileStat> {
        before_system_call();
        Ok(stat_of(&self.metadata()?))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        before_system_call();
        FileExt::read_at(self, buffer, offset)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        before_system_call();
        FileExt::read_exact_at(self, buffer, offset)
    }

    #[cfg(any(target_os = "linux", target_os = "macos"))]
    fn unallocated_start(&self) -> u64 {
        rustix::fs::seek(self, rustix::fs::SeekFrom::Data(0)).unwrap_or(0)
    }
}

fn stat_of(file: &fs::Metadata) -> FileStat {
    let nanos = |seconds: i64, nanos: i64| seconds.saturating_mul(1_000_000_000).saturating_add(nanos);
    FileStat {
        inode: file.ino(),
        size: file.len(),
        mtime: nanos(file.mtime(), file.mtime_nsec()),
        ctime: nanos(file.ctime(), file.ctime_nsec()),
    }
}

#[cfg(test)]
thread_local! {
    static INTERFERENCE: std::cell::RefCell<Option<Box<dyn FnMut()>>> = const { std::cell::RefCell::new(None) };
}

/// Calls `act` before each system call of `work`, where it may change the files as another process could.
#[cfg(test)]
pub fn with_interference<T>(act: impl FnMut() + 'static, work: impl FnOnce() -> T) -> T {
    INTERFERENCE.set(Some(Box::new(act)));
    let result = work();
    INTERFERENCE.set(None);
    result
}

#[inline]
fn before_system_call() {
    #[cfg(test)]
    INTERFERENCE.with_borrow_mut(|act| act.iter_mut().for_each(|act| act()));
}
