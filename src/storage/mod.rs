//! Where bytes are kept. This module knows no format and no row.
//!
//! A [`Storage`] lists objects and opens them, and an [`Object`] gives any range of its bytes to any thread. New
//! objects are staged and then published, as `output` describes. The stores are the local file system, S3 and the web.
//! [`for_path`] picks the store of a path, so no other module opens a file for a source or a sink.
//!
//! Readers seldom want the bytes as they are stored. An [`InputFile`] gives them decompressed and, for text, as UTF-8:
//!
//! ```text
//! "sales.csv.gz" ─Storage::open→ gzip bytes ─compression→ Windows-1252 ─encoding→ UTF-8
//! ```
//!
//! It also leaves out the `hole` that truncation leaves in a log, and fails if the file no longer fits its `snapshot`.

mod compression;
pub mod encoding;
mod hole;
mod input;
mod local;
pub mod output;
mod pipe;
mod remote;
mod snapshot;
#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::compression::Compression;
pub use self::input::{HAS_OPENED_PIPE, InputFile, is_pipe};
#[cfg(test)]
pub use self::local::with_interference;
use self::output::OutputLocation;
pub use self::snapshot::{OVERWRITTEN, Snapshot, hash_ends};
use crate::plan::endpoint::{S3_SCHEME, is_web_url};
use crate::support::IoError;

/// Bytes that are read from their start to their end.
pub type Stream = Box<dyn Read + Send>;

/// The store that holds a path.
pub fn for_path(path: impl AsRef<Path>) -> &'static dyn Storage {
    match path.as_ref().to_str() {
        Some(path) if path.starts_with(S3_SCHEME) => &remote::S3Storage,
        Some(path) if is_web_url(path) => &remote::WebStorage,
        _ => &local::LocalStorage,
    }
}

pub trait Storage: Sync {
    /// Follows links.
    fn metadata(&self, path: &Path) -> io::Result<Metadata>;

    /// As `metadata`, for a path that was just listed or looked at. A store that is slow to ask may answer as it did then.
    fn listed_metadata(&self, path: &Path) -> io::Result<Metadata> {
        self.metadata(path)
    }

    /// Whether a file appears only once it is complete, and is never written to afterwards.
    fn has_immutable_objects(&self) -> bool {
        false
    }

    /// What is directly in a directory, in no particular order.
    fn list(&self, directory: &Path) -> io::Result<Vec<DirectoryEntry>>;

    /// The files and directories that a glob matches, hidden ones included. A malformed glob matches nothing.
    fn glob(&self, pattern: &str) -> Result<Vec<PathBuf>, IoError>;

    /// Opens a regular file.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn Object>>;

    /// Opens what can be read only in order, such as a pipe.
    fn open_stream(&self, path: &Path) -> io::Result<Stream>;

    /// What a sink that is given this path writes to.
    fn locate_output(&self, path: &Path) -> io::Result<OutputLocation>;

    /// The one spelling of a path, which need not exist. Two paths name the same file if they resolve alike.
    fn resolve(&self, path: &Path) -> PathBuf;

    /// `None` if the store sends no events, so that its directories must be polled.
    fn watch(&self, _on_change: Box<dyn Fn(Change) + Send>) -> Option<Box<dyn DirectoryWatcher>> {
        None
    }

    /// The files that this process has open, where closing one of them again could drop the process's locks on it.
    fn open_files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    fn kind(&self, path: &Path) -> Option<Kind> {
        Some(self.metadata(path).ok()?.kind)
    }
}

/// An open file. It goes on giving the same file's bytes if that is renamed or deleted.
pub trait Object: Send + Sync {
    fn stat(&self) -> io::Result<FileStat>;

    /// Gives the number of bytes read, which is 0 only at the end.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// Whether its bytes cannot change. It then holds no descriptor either, and may be kept for as long as is useful.
    fn is_immutable(&self) -> bool {
        false
    }

    /// Says that these ranges are about to be read, each from its start.
    fn prefetch(&self, _ranges: &[Range<u64>]) {}

    /// How many of its first bytes the store knows to be zeros without reading them, as in a sparse file.
    fn unallocated_start(&self) -> u64 {
        0
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Metadata {
    pub kind: Kind,
    pub stat: FileStat,
    /// With the inode, this tells one file from another for as long as both exist.
    pub device: u64,
    pub is_link: bool,
    /// When it was created, in nanoseconds since 1970, if the store knows. A new file may get the inode of a deleted one.
    pub created: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    File,
    Directory,
    /// A named pipe or a device, which can be read only once.
    Pipe,
}

pub struct DirectoryEntry {
    pub path: PathBuf,
    /// Whether the listing itself showed a regular file, or a directory. If neither, only [`Storage::metadata`] can tell.
    pub is_known_file: bool,
    pub is_known_directory: bool,
}

/// While this stays the same, a file is taken to be unchanged. Checkpoints store it, so it leaves out the device, whose
/// number may not last.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileStat {
    pub inode: u64,
    pub size: u64,
    /// Nanoseconds since 1970.
    pub mtime: i64,
    pub ctime: i64,
}

impl FileStat {
    pub fn has_grown_from(self, before: FileStat) -> bool {
        self.inode == before.inode && self.size > before.size
    }
}

pub trait DirectoryWatcher: Send {
    /// Says whether the directory is now watched.
    fn watch(&mut self, directory: &Path) -> bool;

    fn unwatch(&mut self, directory: &Path);
}

/// What happened in a watched directory.
pub enum Change {
    /// Bytes were written to these files. With `is_closed`, their writer has closed them.
    Written { paths: Vec<PathBuf>, is_closed: bool },
    /// These files or directories were created, renamed, deleted or otherwise changed.
    Listing { paths: Vec<PathBuf>, is_new_directory: bool },
    /// Events were lost, so anything may have happened.
    Unknown,
}

/// Whether an error says only that nothing is at a path.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::StaleNetworkFileHandle)
}

/// `None` if nothing is at the path. Any other error is one of reading it.
pub fn unless_absent<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>, IoError> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if is_absent(&error) => Ok(None),
        Err(error) => Err(IoError::reading(path.display(), error)),
    }
}
