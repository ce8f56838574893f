//! A file held open, which others may rename, append to or truncate meanwhile.
//!
//! Only truncation can change the bytes that the handle gives. So whoever reads something asks [`Opened::is_intact`]
//! afterwards, and throws it away if the answer is no.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::format::Format;
use super::ledger::{Place, Stamp};
use super::listing::if_there;
use crate::sources::file::{SourceFile, before_system_call};
use crate::support::IoError;

const GUARD_BYTES: usize = 2048;

pub struct Opened {
    /// As it was when it was opened.
    pub file: Arc<SourceFile>,
    pub witness: Witness,
    pub handle: Arc<File>,
}

/// Enough to tell later whether a file has done anything but grow.
#[derive(Clone, Copy)]
pub struct Witness {
    pub stamp: Stamp,
    /// The hash of its first and last bytes.
    guard: u64,
}

impl Opened {
    /// `None` if it is not there, or is being truncated.
    pub fn open(place: &Place, format: &Format) -> Result<Option<Opened>, IoError> {
        let path = place.path();
        before_system_call();
        let Some(handle) = if_there(File::open(path), path)?.map(Arc::new) else { return Ok(None) };
        before_system_call();
        let Some(stamp) = if_there(handle.metadata(), path)?.as_ref().map(Stamp::of) else { return Ok(None) };
        let guard = match guard(&handle, stamp.size) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => None,
            guard => if_there(guard, path)?,
        };
        // Otherwise the size could be that of one content, and the guard that of the next.
        let is_steady = |now: Stamp| now.size >= stamp.size;
        before_system_call();
        let Some(guard) = guard.filter(|_| handle.metadata().is_ok_and(|now| is_steady(Stamp::of(&now)))) else {
            return Ok(None);
        };
        let file = format.decoded(Arc::new(SourceFile::held_open(path.into(), handle.clone(), stamp.size)?));
        Ok(Some(Opened { file, witness: Witness { stamp, guard }, handle }))
    }

    pub fn stamp(&self) -> Stamp {
        self.witness.stamp
    }

    /// Whether any part of its content can be read at once.
    pub fn is_plain(&self) -> bool {
        self.file.plain_path().is_some()
    }

    pub fn is_intact(&self) -> bool {
        self.witness.fits(&self.handle)
    }

    /// The same file, with its content ending here if a length is given.
    pub fn cut_at(&self, len: Option<u64>) -> Arc<SourceFile> {
        let mut file = SourceFile::clone(&self.file);
        file.cut_at = len;
        Arc::new(file)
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

    /// Whether it is compressed and stops before its proper end. This reads all of it.
    pub fn ends_early(&self) -> bool {
        let read_through = |mut stream| io::copy(&mut stream, &mut io::sink());
        !self.is_plain() && self.file.open().is_ok_and(|all| read_through(all).is_err_and(|it| is_early_end(&it)))
    }
}

pub fn is_early_end(error: &io::Error) -> bool {
    error.kind() == ErrorKind::UnexpectedEof
}

impl Witness {
    fn fits(&self, handle: &File) -> bool {
        guard(handle, self.stamp.size).is_ok_and(|guard| guard == self.guard)
    }

    /// Whether the file is still at this path, and has at most grown.
    pub fn is_at(&self, place: &Place) -> bool {
        before_system_call();
        let Ok(now) = place.path().metadata().map(|file| Stamp::of(&file)) else { return false };
        before_system_call();
        now == self.stamp || now.has_grown_from(self.stamp) && File::open(place.path()).is_ok_and(|it| self.fits(&it))
    }
}

fn guard(handle: &File, size: u64) -> io::Result<u64> {
    let mut bytes = [0; 2 * GUARD_BYTES];
    let len = size.min(bytes.len() as u64) as usize;
    before_system_call();
    if len < bytes.len() {
        handle.read_exact_at(&mut bytes[..len], 0)?;
    } else {
        handle.read_exact_at(&mut bytes[..GUARD_BYTES], 0)?;
        before_system_call();
        handle.read_exact_at(&mut bytes[GUARD_BYTES..], size - GUARD_BYTES as u64)?;
    }
    Ok(xxh3_64(&bytes[..len]))
}
