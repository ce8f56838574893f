//! A file held open, which others may rename, append to or truncate meanwhile.
//!
//! Only truncation can change the bytes that the handle gives. So whoever reads something asks [`OpenFile::is_intact`]
//! afterwards, and throws it away if the answer is no.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::offsets::StoredPath;
use super::probe::Prober;
use crate::storage::{self, FileStat, InputFile, Object, unless_absent};
use crate::support::IoError;

const GUARD_BYTES: usize = 2048;

pub struct OpenFile {
    /// As it was when it was opened.
    pub file: Arc<InputFile>,
    pub witness: Witness,
    handle: Arc<dyn Object>,
}

/// Enough to tell later whether a file has done anything but grow.
#[derive(Clone, Copy)]
pub struct Witness {
    pub stat: FileStat,
    /// The hash of its first and last bytes.
    guard: u64,
}

impl OpenFile {
    /// `None` if it is not there, or is being truncated.
    pub fn open(place: &StoredPath, prober: &Prober) -> Result<Option<OpenFile>, IoError> {
        let path = place.path();
        let Some(handle) = unless_absent(storage::for_path(path).open(path), path)? else { return Ok(None) };
        let Some(stat) = unless_absent(handle.stat(), path)? else { return Ok(None) };
        let guard = match guard(&*handle, stat.size) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => None,
            guard => unless_absent(guard, path)?,
        };
        let Some(guard) = guard else { return Ok(None) };
        // Otherwise the size could be that of one content, and the guard that of the next.
        if !handle.stat().is_ok_and(|now| now.size >= stat.size) {
            return Ok(None);
        }
        let file = prober.decoded(Arc::new(InputFile::held_open(path.into(), handle.clone(), stat.size)?));
        Ok(Some(OpenFile { file, witness: Witness { stat, guard }, handle }))
    }

    pub fn stat(&self) -> FileStat {
        self.witness.stat
    }

    pub fn is_intact(&self) -> bool {
        self.witness.fits(&*self.handle)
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
        !self.file.is_seekable()
            && self
                .file
                .open()
                .is_ok_and(|all| read_through(all).is_err_and(|error| error.kind() == ErrorKind::UnexpectedEof))
    }
}

impl Witness {
    fn fits(&self, handle: &dyn Object) -> bool {
        guard(handle, self.stat.size).is_ok_and(|guard| guard == self.guard)
    }

    /// Whether the file is still at this path, and has at most grown.
    pub fn is_at(&self, place: &StoredPath) -> bool {
        let (path, storage) = (place.path(), storage::for_path(place.path()));
        let Ok(now) = storage.metadata(path).map(|file| file.stat) else { return false };
        now == self.stat || now.has_grown_from(self.stat) && storage.open(path).is_ok_and(|file| self.fits(&*file))
    }
}

fn guard(handle: &dyn Object, size: u64) -> io::Result<u64> {
    let mut bytes = [0; 2 * GUARD_BYTES];
    let len = size.min(bytes.len() as u64) as usize;
    if len < bytes.len() {
        handle.read_exact_at(&mut bytes[..len], 0)?;
    } else {
        handle.read_exact_at(&mut bytes[..GUARD_BYTES], 0)?;
        handle.read_exact_at(&mut bytes[GUARD_BYTES..], size - GUARD_BYTES as u64)?;
    }
    Ok(xxh3_64(&bytes[..len]))
}
