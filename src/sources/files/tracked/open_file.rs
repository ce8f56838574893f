//! A file held open, which others may rename, append to or truncate meanwhile.
//!
//! Only truncation or overwriting can change the bytes that the handle gives. So whoever reads something asks [`OpenFile::is_intact`]
//! afterwards, and throws it away if the answer is no.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use super::decoding::Decoding;
use super::fingerprint::Fingerprint;
use super::offsets::StoredPath;
use super::probe::Prober;
use crate::storage::{self, FileStat, InputFile, Object, Snapshot, Stream, unless_absent};
use crate::support::IoError;

pub struct OpenFile {
    /// As it was when it was opened.
    pub file: Arc<InputFile>,
    pub snapshot: Snapshot,
    handle: Arc<dyn Object>,
    /// The same file before decoding.
    stored: Arc<InputFile>,
    /// Set if it was decoded as an entry says, and not by its sample.
    decoding: Option<Decoding>,
}

impl OpenFile {
    /// `None` if it is not there, or is being truncated.
    pub fn open(path: &StoredPath, prober: &Prober) -> Result<Option<OpenFile>, IoError> {
        OpenFile::open_as(path, prober, None)
    }

    /// As [`OpenFile::open`], with the decoding that the file's entry has, if any.
    pub fn open_as(
        path: &StoredPath,
        prober: &Prober,
        decoding: Option<Decoding>,
    ) -> Result<Option<OpenFile>, IoError> {
        let path = path.path();
        let Some(handle) = unless_absent(storage::for_path(path).open(path), path)? else { return Ok(None) };
        let Some(snapshot) = unless_absent(Snapshot::of(&*handle), path)? else { return Ok(None) };
        // Otherwise the size could be that of one content, and the hash that of the next.
        if !snapshot.is_complete() || !handle.stat().is_ok_and(|now| now.size >= snapshot.stat.size) {
            return Ok(None);
        }
        let stored = Arc::new(InputFile::held_open(path.into(), handle.clone(), snapshot.stat.size)?);
        let file = match decoding {
            Some(decoding) if prober.is_text() => decoding.apply(&stored),
            _ => prober.as_utf8(stored.clone()),
        };
        Ok(Some(OpenFile { file, snapshot, handle, stored, decoding }))
    }

    /// The same bytes, decoded another way.
    pub fn decoded_as(&self, decoding: Decoding) -> OpenFile {
        let (handle, stored) = (self.handle.clone(), self.stored.clone());
        OpenFile { file: decoding.apply(&stored), snapshot: self.snapshot, handle, stored, decoding: Some(decoding) }
    }

    /// The decoding that reading up to this offset has settled.
    pub fn decoding_before(&self, offset: u64) -> Option<Decoding> {
        let charset = self.file.charset();
        match self.decoding {
            None if charset.decided_at? < offset => Some(Decoding::of(charset)),
            stored => stored,
        }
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
