//! A file held open, which others may rename, append to or truncate meanwhile.
//!
//! Only truncation can change the bytes that the handle gives. So whoever reads something asks [`OpenFile::is_intact`]
//! afterwards, and throws it away if the answer is no.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use super::fingerprint::Fingerprint;
use super::offsets::StoredPath;
use super::probe::Prober;
use crate::sources::files::hash_ends;
use crate::storage::{self, FileStat, InputFile, Object, Stream, unless_absent};
use crate::support::IoError;

const HASHED_BYTES: usize = 2048;

pub struct OpenFile {
    /// As it was when it was opened.
    pub file: Arc<InputFile>,
    pub snapshot: Snapshot,
    handle: Arc<dyn Object>,
}

/// Enough to tell later whether a file has done anything but grow.
#[derive(Clone, Copy)]
pub struct Snapshot {
    pub stat: FileStat,
    /// The hash of its first and last bytes.
    ends: u64,
}

impl OpenFile {
    /// `None` if it is not there, or is being truncated.
    pub fn open(path: &StoredPath, prober: &Prober) -> Result<Option<OpenFile>, IoError> {
        let path = path.path();
        let Some(handle) = unless_absent(storage::for_path(path).open(path), path)? else { return Ok(None) };
        let Some(stat) = unless_absent(handle.stat(), path)? else { return Ok(None) };
        let ends = match hash_ends::<HASHED_BYTES>(&*handle, stat.size) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => None,
            ends => unless_absent(ends, path)?,
        };
        let Some(ends) = ends else { return Ok(None) };
        // Otherwise the size could be that of one content, and the hash that of the next.
        if !handle.stat().is_ok_and(|now| now.size >= stat.size) {
            return Ok(None);
        }
        let file = prober.as_utf8(Arc::new(InputFile::held_open(path.into(), handle.clone(), stat.size)?));
        Ok(Some(OpenFile { file, snapshot: Snapshot { stat, ends }, handle }))
    }

    pub fn stat(&self) -> FileStat {
        self.snapshot.stat
    }

    pub fn is_intact(&self) -> bool {
        self.snapshot.matches(&*self.handle)
    }

    /// Up to `len` bytes of its content.
    pub fn read_at(&self, offset: u64, len: usize) -> Result<Vec<u8>, IoError> {
        self.read_next(&mut self.file.open_at(offset)?, len)
    }

    pub fn read_next(&self, stream: &mut impl Read, len: usize) -> Result<Vec<u8>, IoError> {
        let mut bytes = Vec::with_capacity(len);
        stream.take(len as u64).read_to_end(&mut bytes).map_err(|error| self.file.failed(error))?;
        Ok(bytes)
    }

    /// The content after the part that was `read` from `start` on, and the tail of that part. `None` unless both of its
    /// ends are as the fingerprint has them.
    pub fn open_after(
        &self,
        read: &Fingerprint,
        start: u64,
        head: &[u8],
    ) -> Result<Option<(Stream, Vec<u8>)>, IoError> {
        if !read.has_head(head) {
            return Ok(None);
        }
        let mut stream = self.file.open_at(start + read.len - read.end_len() as u64)?;
        let tail = self.read_next(&mut stream, read.end_len())?;
        Ok(if read.has_tail(&tail) { Some((stream, tail)) } else { None })
    }

    /// Whether it is compressed and stops before its proper end. This reads all of it.
    pub fn ends_early(&self) -> bool {
        if self.file.is_seekable() {
            return false;
        }
        let Ok(mut content) = self.file.open() else { return false };
        io::copy(&mut content, &mut io::sink()).is_err_and(|error| error.kind() == ErrorKind::UnexpectedEof)
    }
}

impl Snapshot {
    fn matches(&self, handle: &dyn Object) -> bool {
        hash_ends::<HASHED_BYTES>(handle, self.stat.size).is_ok_and(|ends| ends == self.ends)
    }

    /// Whether the file is still at this path, and has at most grown.
    pub fn is_still_at(&self, path: &StoredPath) -> bool {
        let (path, storage) = (path.path(), storage::for_path(path.path()));
        let Ok(now) = storage.metadata(path).map(|file| file.stat) else { return false };
        now == self.stat || now.has_grown_from(self.stat) && storage.open(path).is_ok_and(|file| self.matches(&*file))
    }
}
